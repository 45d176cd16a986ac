//! How a plan's stages follow a Q that is learned.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Plan;

/// The Q of a pod that has never been full: no rate holds anything back.
pub const OPEN_CAPACITY: f64 = 1e6;
/// That any request waits.
pub const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The stages are compiled for [`Derived::from`](super::Derived::from), and scale from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Learning {
    /// The written Q, which holds until the app has been measured.
    pub start: Option<f64>,
    pub scales_burst: bool,
    pub wait: Wait,
}

/// The queue's longest wait: a time, or what so many requests take, whichever is longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wait {
    pub time: Duration,
    pub requests: f64,
}

impl Wait {
    /// `rate` is the queue's, per second.
    pub fn at(self, rate: f64) -> Duration {
        self.time.max(Duration::from_nanos((self.requests / rate * 1e9).ceil() as u64))
    }
}

impl Plan {
    /// It learns its Q, and has none yet.
    pub fn is_open(&self) -> bool {
        self.learning.is_some() && self.derived.from == Some(OPEN_CAPACITY)
    }

    /// The plan as if `q` had been written. One that does not learn stays as it is.
    pub fn with_capacity(&self, q: f64) -> Self {
        let mut plan = self.clone();
        let (Some(learning), Some(from)) = (self.learning, self.derived.from) else { return plan };
        let scale = |follows: bool| if follows { q / from } else { 1.0 };
        if let Some(bucket) = &mut plan.token_bucket {
            bucket.rate *= scale(self.derived.token_rate);
            bucket.burst = (bucket.burst * scale(learning.scales_burst)).max(1.0);
        }
        if let Some(queue) = &mut plan.leaky_bucket {
            queue.rate *= scale(self.derived.leak_rate);
            queue.max_wait = learning.wait.at(queue.rate).min(LONGEST_WAIT);
        }
        plan.derived.from = Some(q);
        plan
    }

    /// Only its rates, at `q` if there is one. It copies no list.
    pub fn stages_at(&self, q: Option<f64>) -> Self {
        let Self { token_bucket, leaky_bucket, fleet_rate, derived, learning, .. } = *self;
        let stages =
            Self { token_bucket, leaky_bucket, fleet_rate, derived, learning, ..Self::default() };
        q.map_or(stages.clone(), |q| stages.with_capacity(q))
    }
}
