//! Keeps a flood from being a flood of logs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::time::{ClockId, clock_gettime};

/// One for each kind of line. It lets through one a second.
#[derive(Debug, Default)]
pub(crate) struct SampledLog {
    second: AtomicU64,
    unlogged: AtomicU64,
}

impl SampledLog {
    /// If a line is due, the number that were left out before it.
    pub(crate) fn due(&self) -> Option<u64> {
        let second = clock_gettime(ClockId::MonotonicCoarse).tv_sec as u64 + 1;
        if self.second.load(Relaxed) == second || self.second.swap(second, Relaxed) == second {
            self.unlogged.fetch_add(1, Relaxed);
            return None;
        }
        Some(self.unlogged.swap(0, Relaxed))
    }

    pub(crate) fn is_due(&self) -> bool {
        self.due().is_some()
    }
}
