//! Which rate to try next, and where the knee is. It has no I/O and no clock.
//!
//! The rate doubles until the target falls behind, and the last gap is then halved a few times.

use serde::Serialize;

/// The search ends when the knee is known to within this factor.
const CLOSE_ENOUGH: f64 = 1.06;
/// Per second. Below this there is nothing to protect.
const SLOWEST: f64 = 0.5;
const MAX_FAILING: f64 = 0.01;
// In seconds.
const SHORTEST_STEP: f64 = 2.0;
const LONGEST_STEP: f64 = 20.0;
const NOTICEABLE_WAIT: f64 = 0.02;
const HARMLESS_BACKLOG: f64 = 0.2;

/// What came of one rate. Latencies are in seconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Step {
    pub(super) rate: f64,
    pub(super) p50: f64,
    pub(super) p95: f64,
    /// The median of the last third. It shows a backlog that is still growing.
    pub(super) closing: f64,
    pub(super) failed_share: f64,
    /// It was stopped early, for the target's sake.
    pub(super) was_cut_short: bool,
    pub(super) is_overload: bool,
}

impl Step {
    /// `latencies` are in the order of sending, and `None` for a request that failed.
    pub(super) fn of(rate: f64, latencies: &[Option<f64>], was_cut_short: bool) -> Self {
        let percentile = |part: &[Option<f64>], share: f64| {
            let mut sorted: Vec<_> = part.iter().flatten().copied().collect();
            sorted.sort_by(f64::total_cmp);
            sorted.get((sorted.len() as f64 * share) as usize).copied().unwrap_or_default()
        };
        Self {
            rate,
            p50: percentile(latencies, 0.5),
            p95: percentile(latencies, 0.95),
            closing: percentile(&latencies[latencies.len() * 2 / 3..], 0.5),
            failed_share: latencies.iter().filter(|one| one.is_none()).count() as f64
                / latencies.len().max(1) as f64,
            was_cut_short,
            is_overload: false,
        }
    }
}

/// How a step is to be run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    pub(super) rate: f64,
    pub(super) requests: usize,
    /// With more than this many unanswered, or failed, it must stop.
    pub(super) most_outstanding: usize,
    pub(super) most_failures: usize,
}

pub(super) struct Search {
    /// Of one request to an idle target.
    idle_latency: f64,
    range: (f64, f64),
    pub(super) steps: Vec<Step>,
}

impl Search {
    pub(super) fn new(idle_latency: f64, from: f64, up_to: f64) -> Self {
        Self { idle_latency, range: (from.min(up_to), up_to), steps: Vec::new() }
    }

    /// The highest rate that it kept up with, and the lowest that it did not.
    pub(super) fn bounds(&self) -> (Option<f64>, Option<f64>) {
        let rates = |is_overload| {
            self.steps.iter().filter(move |s| s.is_overload == is_overload).map(|s| s.rate)
        };
        (rates(false).reduce(f64::max), rates(true).reduce(f64::min))
    }

    pub(super) fn next(&self) -> Option<Trial> {
        let rate = match self.bounds() {
            (None, None) => self.range.0,
            (Some(good), None) => (good < self.range.1).then(|| (good * 2.0).min(self.range.1))?,
            (None, Some(bad)) => Some(bad / 2.0).filter(|rate| *rate >= SLOWEST)?,
            (Some(good), Some(bad)) => (bad / good > CLOSE_ENOUGH).then(|| (good * bad).sqrt())?,
        };
        // A slight overload takes many latencies to show. Near the knee it is given longer.
        let care = if self.bounds().1.is_some() { 2.0 } else { 1.0 };
        let seconds = care * (SHORTEST_STEP.max(15.0 * self.idle_latency)).min(LONGEST_STEP);
        let requests = (rate * seconds).ceil().max(6.0) as usize;
        let most_outstanding = (rate * (2.0 * self.idle_latency + HARMLESS_BACKLOG)) as usize + 3;
        Some(Trial { rate, requests, most_outstanding, most_failures: 3 + requests / 50 })
    }

    pub(super) fn record(&mut self, step: Step) {
        let calm =
            self.steps.iter().filter(|old| !old.is_overload).map(|old| old.p50).reduce(f64::min);
        let calm = calm.unwrap_or(self.idle_latency);
        let is_behind = step.closing > calm + calm.max(NOTICEABLE_WAIT);
        let is_overload = step.was_cut_short || step.failed_share > MAX_FAILING || is_behind;
        self.steps.push(Step { is_overload, ..step });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An app with so many workers, which fails what would wait for longer than `patience`.
    fn play(trial: Trial, workers: usize, latency: f64, patience: f64) -> (Step, f64) {
        let (mut free, mut ends, mut latencies) = (vec![0.0; workers], Vec::new(), Vec::new());
        for number in 0..trial.requests {
            let at = number as f64 / trial.rate;
            ends.retain(|end| *end > at);
            if ends.len() > trial.most_outstanding {
                break;
            }
            let worker = free.iter_mut().min_by(|a: &&mut f64, b| a.total_cmp(b)).unwrap();
            let is_served = *worker - at <= patience;
            if is_served {
                *worker = worker.max(at) + latency * [0.7, 1.0, 1.3][number % 3];
                ends.push(*worker);
            }
            latencies.push(is_served.then_some(*worker - at));
        }
        let worst = latencies.iter().flatten().copied().fold(0.0, f64::max);
        (Step::of(trial.rate, &latencies, latencies.len() < trial.requests), worst)
    }

    #[test]
    fn the_knee_is_found_within_a_tenth_and_no_request_waits_long() {
        let apps = [(1, 0.02), (1, 0.4), (20, 0.01), (4, 0.0005), (100, 0.3), (7, 0.033)];
        for ((workers, latency), patience) in
            apps.into_iter().flat_map(|app| [(app, 60.0), (app, 0.3 * app.1)])
        {
            let (mut search, capacity) =
                (Search::new(latency, 5.0, 50_000.0), workers as f64 / latency);
            while let Some(trial) = search.next() {
                let (step, worst) = play(trial, workers, latency, patience);
                assert!(worst < 0.6 + 12.0 * latency, "{worst} s at {trial:?}");
                search.record(step);
            }
            let found = search.bounds().0.unwrap() / capacity;
            assert!(
                (0.9..=1.1).contains(&found),
                "{found} of {capacity}/s, with patience {patience}"
            );
        }
    }
}
