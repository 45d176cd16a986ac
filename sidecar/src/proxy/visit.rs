//! A request's time with the app, counted on drop so that a caller who leaves is counted too.

use weir_limiter::Moment;

use crate::admission::Admission;
use crate::load::Stats;

pub(super) struct Visit<'a> {
    stats: &'a Stats,
    admission: &'a Admission,
    began: Moment,
    /// Its latency would be taken for overload.
    pub(super) is_long_lived: bool,
    has_ended: bool,
}

pub(super) enum Ending {
    Completed,
    Failed,
    Abandoned,
}

impl<'a> Visit<'a> {
    pub(super) fn begin(
        stats: &'a Stats,
        admission: &'a Admission,
        is_long_lived: bool,
        began: Moment,
    ) -> Self {
        stats.forwarded.add(1);
        Self { stats, admission, began, is_long_lived, has_ended: false }
    }

    pub(super) fn end(&mut self, ending: Ending, now: Moment) {
        self.has_ended = true;
        if !self.is_long_lived {
            self.stats.latency.record(now.since(self.began));
        }
        match ending {
            Ending::Completed => self.stats.completed.add(1),
            Ending::Failed => self.stats.failed.add(1),
            Ending::Abandoned => self.stats.abandoned.add(1),
        }
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.end(Ending::Abandoned, self.admission.now());
        }
    }
}
