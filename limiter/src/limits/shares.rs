//! A pod's part of the budgets that its fleet shares.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::plan::{Algorithm, Limit};

/// The name in [`Shares`] of the budget from `capacity.total`. No limit can have it.
pub const TOTAL: &str = "/total";
/// A window up to this long is kept across pods as a rate. Reports are too coarse for its edges.
const SHORT_WINDOW: Duration = Duration::from_secs(5);

/// One pod's part in the fleet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shares {
    /// How many there are. It is 0 for a sidecar with no operator.
    pub pods: u32,
    /// Of [`TOTAL`] and of each unkeyed limit, in (0, 1].
    pub of: BTreeMap<String, f64>,
    /// The operator does not hear from every pod, so nothing but these shares holds the fleet to its budgets.
    pub is_stale: bool,
}

impl Shares {
    pub fn even(&self) -> f64 {
        1.0 / f64::from(self.pods.max(1))
    }

    pub fn get(&self, budget: &str) -> f64 {
        self.of.get(budget).copied().unwrap_or(self.even())
    }

    /// For when the operator has stayed away, and demand may have moved: none is under an even one.
    pub fn loosened(mut self) -> Self {
        let even = self.even();
        self.of.values_mut().for_each(|share| *share = share.max(even));
        self
    }
}

/// Whether a limit is a count for a long period, more than it is a rate.
pub fn is_quota(limit: &Limit) -> bool {
    limit.algorithm != Algorithm::TokenBucket && limit.period > SHORT_WINDOW
}

/// Whether a spend still counts by the time that another pod or operator could hear of it.
pub(crate) fn has_long_memory(limit: &Limit) -> bool {
    limit.burst / limit.per_second() >= 10.0
}
