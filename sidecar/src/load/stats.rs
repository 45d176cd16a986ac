//! Counts that the request path keeps, with no locks.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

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
    pub(crate) rejected_plans: Count,
    pub(crate) latency: Histogram,
    pub(crate) queue_wait: Histogram,
    /// Cores, in the last report.
    pub(crate) app_cpu: Mutex<Option<f64>>,
    pub(crate) is_attached: AtomicBool,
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
