//! What a sidecar saw in one interval.

use std::time::Duration;

use crate::fleet::Demand;

/// Counts cover `interval`, which lies wholly after the sidecar's last change of plan or tuning.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub interval: Duration,
    /// Requests sent on to the app.
    pub forwarded: u64,
    /// Requests that the app answered.
    pub completed: u64,
    pub refused: u64,
    /// Requests that the app has now.
    pub in_flight: u32,
    pub connections: u32,
    /// The app's time to its response head, at the 95th percentile.
    pub latency: Option<Duration>,
    /// At the 95th percentile.
    pub queue_wait: Option<Duration>,
    /// Cores that the app used. `None` when the sidecar cannot see the app's processes.
    pub cpu: Option<f64>,
    pub node_cores: u32,
    /// Why callers cannot be verified.
    pub secret_trouble: Option<String>,
    /// A protected port that was lately sent something other than HTTP, and what.
    pub foreign_traffic: Option<String>,
    pub demand: Demand,
    /// What each unkeyed `Workload` limit was asked for, in requests.
    pub asked: Vec<(String, f64)>,
    pub is_pressed: bool,
    /// It knows clients that a new pod should hear of.
    pub has_regulars: bool,
    /// Why Redis is not used.
    pub store_trouble: Option<String>,
}

impl Report {
    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.interval.as_secs_f64().max(1e-3)
    }
}
