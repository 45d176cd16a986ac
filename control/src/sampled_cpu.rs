//! The app's CPU as the cluster's metrics API gives it: an average over a window that ended a while ago.

use std::collections::VecDeque;
use std::time::Duration;

use weir_limiter::{CpuWindow, Moment, Report};

/// Metrics servers sample every 15 to 60 seconds.
const STALE_AFTER: Duration = Duration::from_secs(180);
/// Enough for the longest window of the oldest sample, at one a second.
const MAX_REPORTS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuSample {
    pub cores: f64,
    pub ended: Moment,
    pub window: Duration,
}

/// One pod's latest sample, and what its app was doing then.
#[derive(Debug, Default)]
pub struct SampledCpu {
    latest: Option<CpuSample>,
    completed: VecDeque<(Moment, f64)>,
}

impl SampledCpu {
    pub fn hear(&mut self, sample: CpuSample) {
        self.latest = Some(sample);
    }

    /// Give it every report of a sidecar that cannot see its app. It fills in the CPU, if that is known.
    pub fn fill(&mut self, report: &mut Report, now: Moment) {
        if self.completed.len() >= MAX_REPORTS {
            self.completed.pop_front();
        }
        self.completed.push_back((now, report.per_second(report.completed)));
        let Some(CpuSample { cores, ended, window }) = self.latest else { return };
        let within =
            self.completed.iter().filter(|(at, _)| *at <= ended && ended.since(*at) < window);
        let (count, sum) = within.fold((0.0, 0.0), |(count, sum), it| (count + 1.0, sum + it.1));
        if count > 0.0 && now.since(ended) < STALE_AFTER {
            report.cpu = Some(cores);
            report.cpu_window = Some(CpuWindow { ended, completed: sum / count });
        }
    }
}
