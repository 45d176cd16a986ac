//! The one place where the limiter's time is read.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::Instant;
use weir_limiter::Moment;

/// Monotonic, and anchored once at the wall clock so that pods agree on fixed windows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    started: Instant,
    started_at: Moment,
}

impl Clock {
    pub(crate) fn start() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { started: Instant::now(), started_at: Moment::default() + since_epoch }
    }

    pub(crate) fn now(&self) -> Moment {
        self.started_at + self.started.elapsed()
    }

    pub(crate) fn instant(&self, moment: Moment) -> Instant {
        self.started + moment.since(self.started_at)
    }
}
