//! Counts that the request path keeps, with no locks.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Histogram;

#[derive(Debug, Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Why the sidecar closed a connection, or gave up on a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cut {
    Max,
    PerIp,
    RatePerIp,
    SlowHead,
    SlowBody,
    SlowReader,
    Memory,
    NotHttp,
    FrameFlood,
}

impl Cut {
    pub(crate) const ALL: [Self; 9] = [
        Self::Max,
        Self::PerIp,
        Self::RatePerIp,
        Self::SlowHead,
        Self::SlowBody,
        Self::SlowReader,
        Self::Memory,
        Self::NotHttp,
        Self::FrameFlood,
    ];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Max => "max",
            Self::PerIp => "perIP",
            Self::RatePerIp => "ratePerIP",
            Self::SlowHead => "slowHead",
            Self::SlowBody => "slowBody",
            Self::SlowReader => "slowReader",
            Self::Memory => "memory",
            Self::NotHttp => "notHTTP",
            Self::FrameFlood => "frameFlood",
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Stats {
    pub(crate) forwarded: Count,
    pub(crate) refused: Count,
    /// Forwarded requests end as one of these three.
    pub(crate) completed: Count,
    pub(crate) failed: Count,
    pub(crate) abandoned: Count,
    pub(crate) connections_opened: Count,
    pub(crate) connections_closed: Count,
    pub(crate) cuts: [Count; Cut::ALL.len()],
    /// Bodies that are slow to come, and are being kept from the app meanwhile.
    pub(crate) trickling: AtomicU64,
    pub(crate) rejected_plans: Count,
    pub(crate) latency: Histogram,
    pub(crate) queue_wait: Histogram,
    /// Cores, in the last report.
    pub(crate) app_cpu: Mutex<Option<f64>>,
    pub(crate) latency_p95: Mutex<Option<Duration>>,
    /// Of a sample of the gate's decisions, at a thousand times their length.
    pub(crate) decision_time: Histogram,
    pub(crate) retunes: Count,
    pub(crate) streams_opened: Count,
    pub(crate) advice: Mutex<Vec<String>>,
    /// `None` unless the kernel was asked to drop.
    pub(crate) kernel: Mutex<Option<weir_kernel::State>>,
    pub(crate) is_attached: AtomicBool,
    pub(crate) secret_trouble: Mutex<Option<String>>,
    /// The last time that a port was sent something other than HTTP, and what.
    pub(crate) foreign_traffic: Mutex<Option<(Instant, String)>>,
}

impl Stats {
    pub(crate) fn in_flight(&self) -> u64 {
        let ended = self.completed.get() + self.failed.get() + self.abandoned.get();
        self.forwarded.get().saturating_sub(ended)
    }

    pub(crate) fn connections(&self) -> u64 {
        let closed = self.connections_closed.get();
        self.connections_opened.get().saturating_sub(closed)
    }
}
