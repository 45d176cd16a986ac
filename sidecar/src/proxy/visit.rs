//! A request's time with the app, counted on drop so that a caller who leaves is counted too.

use std::time::Instant;

use crate::load::Stats;

pub(super) struct Visit<'a> {
    stats: &'a Stats,
    began: Instant,
    /// Its latency would be taken for overload.
    pub(super) is_long_lived: bool,
    pub(super) ended_as: Ending,
}

pub(super) enum Ending {
    Completed,
    Failed,
    Abandoned,
}

impl<'a> Visit<'a> {
    pub(super) fn begin(stats: &'a Stats, is_long_lived: bool) -> Self {
        stats.forwarded.add(1);
        Self { stats, began: Instant::now(), is_long_lived, ended_as: Ending::Abandoned }
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if !self.is_long_lived {
            self.stats.latency.record(self.began.elapsed());
        }
        match self.ended_as {
            Ending::Completed => self.stats.completed.add(1),
            Ending::Failed => self.stats.failed.add(1),
            Ending::Abandoned => self.stats.abandoned.add(1),
        }
    }
}
