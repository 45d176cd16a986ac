//! What a pod tells others of its app.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Tag;
use crate::plan::OPEN_CAPACITY;

/// Where a Q comes from.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Basis {
    #[default]
    Written,
    LowerBound,
    Measured,
}

/// What a pod knows of its capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Learned {
    /// Q, in requests of the usual mix a second.
    pub per_pod: f64,
    pub basis: Basis,
    /// What the app answers in a second, if it is full just now.
    pub when_full: Option<f64>,
}

impl Learned {
    /// The Q that the stages are derived from.
    pub fn in_force(&self) -> f64 {
        if self.basis == Basis::LowerBound { OPEN_CAPACITY } else { self.per_pod }
    }
}

impl std::fmt::Display for Basis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Written => "written",
            Self::LowerBound => "a lower bound",
            Self::Measured => "measured",
        })
    }
}

/// In a [`Baseline`]: the most used ones.
pub const MAX_ROUTES: usize = 512;

/// What a new pod starts from, since it may have no calm time to learn in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    /// The mean price of the usual mix, in seconds.
    pub latency: f64,
    /// The seats that the app has kept busy.
    pub busy: f64,
    /// Routes and a page, each with its price against `latency`.
    pub routes: Vec<(Tag, f32)>,
    pub page: f64,
}
