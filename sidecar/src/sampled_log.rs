//! Keeps a flood from being a flood of logs.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const GAP: Duration = Duration::from_secs(1);

/// One for each kind of line.
#[derive(Debug, Default)]
pub(crate) struct SampledLog(Mutex<Option<Instant>>);

impl SampledLog {
    pub(crate) fn is_due(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|at| at.elapsed() >= GAP);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
