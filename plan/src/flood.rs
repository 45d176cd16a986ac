//! The parts of a plan that say who gets through under pressure, and what requests cost.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Match, is_default};

/// Each class's share of the queue under pressure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Weights {
    pub trusted: u32,
    pub known: u32,
    pub unknown: u32,
    pub suspect: u32,
}

impl Default for Weights {
    fn default() -> Self {
        Self { trusted: 16, known: 8, unknown: 2, suspect: 1 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Route {
    pub name: String,
    pub r#match: Match,
    /// Learned when absent.
    pub cost: Option<RouteCost>,
    pub priority: Priority,
    pub long_lived: bool,
    /// In place of the plan's. `Never` also keeps the waiting page from reloading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<When>,
    #[serde(skip_serializing_if = "is_default")]
    pub action: RouteAction,
    /// The share of the pod that is kept for it.
    #[serde(skip_serializing_if = "is_default")]
    pub reserve: Option<f64>,
    /// It does not apply to a verified caller, or to a request that has a reserve.
    #[serde(skip_serializing_if = "is_default")]
    pub spare_trusted: bool,
    /// For an override's route, which leaves what it does not name to the routes after it.
    #[serde(skip_serializing_if = "is_default")]
    pub overlay: Option<Overlay>,
}

/// Which an override's route names, of the fields that always have a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Overlay {
    pub r#match: bool,
    pub priority: bool,
    pub long_lived: bool,
    pub action: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RouteAction {
    #[default]
    Allow,
    Deny,
}

/// The sum of these parts, in typical requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RouteCost {
    pub base: f64,
    pub per_kib: f64,
    pub per_second: f64,
    pub from_header: Option<String>,
}

// The first is the least in order, and is served first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Behavior {
    pub action: Action,
    pub ban_for: Duration,
}

impl Default for Behavior {
    fn default() -> Self {
        Self { action: Action::default(), ban_for: Duration::from_secs(600) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    #[default]
    Deprioritize,
    Throttle,
    Ban,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Challenge {
    /// `None` where the policy does not say. The waiting page then runs it when that is needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<When>,
    pub valid_for: Duration,
}

impl Default for Challenge {
    fn default() -> Self {
        Self { when: None, valid_for: Duration::from_secs(3600) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum When {
    Never,
    UnderPressure,
    Always,
}
