//! When a pod's rate and burst are cut, and by how much.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{LeakyBucket, TokenBucket, is_default};

/// When to retune. Fractions run from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Feedback {
    pub cpu_above: Cpu,
    /// `cpu_above` is written, though it has the default's value.
    #[serde(skip_serializing_if = "is_default")]
    pub restates_default: bool,
    pub latency_above: Option<Duration>,
    pub reduce_rate: f64,
    pub min_rate: f64,
    pub connections_above: Option<u32>,
    pub reduce_burst: f64,
}

impl Feedback {
    /// A threshold is written, so a cut holds back trusted and known callers too.
    pub fn cuts_all(&self) -> bool {
        let is_cpu_written = self.restates_default || self.cpu_above != Self::default().cpu_above;
        is_cpu_written || self.latency_above.is_some()
    }
}

impl Default for Feedback {
    fn default() -> Self {
        Self {
            cpu_above: Cpu::Share(0.7),
            restates_default: false,
            latency_above: None,
            reduce_rate: 0.2,
            min_rate: 0.1,
            connections_above: None,
            reduce_burst: 0.5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cpu {
    /// Of the app's CPU limit, or else of the node's cores.
    Share(f64),
    Cores(f64),
}

impl Cpu {
    /// `whole` is the cores that a share is of.
    pub fn cores(self, whole: f64) -> f64 {
        match self {
            Self::Share(share) => share * whole,
            Self::Cores(cores) => cores,
        }
    }
}

/// What feedback has done to a plan: the fractions of its pod rate and burst that are in force.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    pub rate: f64,
    pub burst: f64,
}

impl Tuning {
    pub const NONE: Self = Self { rate: 1.0, burst: 1.0 };

    /// `None` unless both fractions are in (0, 1].
    pub fn new(rate: f64, burst: f64) -> Option<Self> {
        [rate, burst].iter().all(|part| *part > 0.0 && *part <= 1.0).then_some(Self { rate, burst })
    }

    pub fn token_bucket(self, bucket: TokenBucket) -> TokenBucket {
        TokenBucket { rate: bucket.rate * self.rate, burst: (bucket.burst * self.burst).max(1.0) }
    }

    /// The longest wait stays, so the queue's capacity shrinks with its rate.
    pub fn leaky_bucket(self, queue: LeakyBucket) -> LeakyBucket {
        LeakyBucket { rate: queue.rate * self.rate, ..queue }
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self::NONE
    }
}
