//! One number that a run comes to, and what Weir must reach in it.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    pub bound: Bound,
}

impl Figure {
    pub(crate) fn at_least(name: &'static str, value: f64, least: f64) -> Self {
        Self { name, value, bound: Bound::AtLeast(least) }
    }

    pub(crate) fn at_most(name: &'static str, value: f64, most: f64) -> Self {
        Self { name, value, bound: Bound::AtMost(most) }
    }

    /// By how much it misses its bound. 0 or less if it holds.
    pub fn shortfall(&self) -> f64 {
        match self.bound {
            Bound::AtLeast(least) => least - self.value,
            Bound::AtMost(most) => self.value - most,
        }
    }
}

pub(crate) fn percent(part: f64, whole: f64) -> f64 {
    100.0 * part / whole.max(f64::MIN_POSITIVE)
}
