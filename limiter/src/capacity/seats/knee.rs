//! The seats that useful work keeps busy in a full app.

use crate::Moment;

/// The least weight of a new measurement, so that the mean follows a slow change.
const LEAST_WEIGHT: f64 = 0.2;
/// Measurements agree within two standard errors and this share.
const TOLERANCE: f64 = 0.1;
/// Between two experiments there are at least so many seconds, and so many rounds.
const SHORTEST_PERIOD: u64 = 8;
const ROUNDS_IN_A_PERIOD: f64 = 8.0;
/// Prices can drift in an overload, so every other period begins with a cut, and at most one in so
/// many seconds.
const SHORTEST_BETWEEN_CUTS: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Knee {
    pub(super) busy: f64,
    /// The standard error of `busy`, as a share of it.
    pub(super) error: f64,
    /// The last two measurements agree.
    pub(super) is_confirmed: bool,
    pub(super) tested_at: Moment,
}

/// In seconds. Periods are powers of two and begin on the clock, so pods that share a database make
/// their experiments together, and each finds only its own share.
fn period(round_time: f64) -> u64 {
    SHORTEST_PERIOD
        .max((ROUNDS_IN_A_PERIOD * round_time).min(u32::MAX.into()) as u64)
        .next_power_of_two()
}

impl Knee {
    /// Measurements that agree are averaged. One that does not may be chance, so it takes two to
    /// replace a confirmed knee.
    pub(super) fn measured(old: Option<Self>, busy: f64, error: f64) -> Self {
        let tested_at = old.map(|old| old.tested_at).unwrap_or_default();
        let agrees =
            |old: &Self| (busy / old.busy).ln().abs() < 2.0 * old.error.hypot(error) + TOLERANCE;
        let Some(old) = old.filter(agrees) else {
            let confirmed = old.filter(|old| old.is_confirmed);
            let busy = confirmed.map_or(busy, |old| (busy * old.busy).sqrt());
            return Self { busy, error, is_confirmed: false, tested_at };
        };
        let weight = (old.error / old.error.hypot(error)).powi(2).max(LEAST_WEIGHT);
        let busy = old.busy + (busy - old.busy) * weight;
        Self { busy, error: error * weight.sqrt(), is_confirmed: true, tested_at }
    }

    /// The next experiment is not due yet. A rest lasts at least half a period, and a knee that is
    /// not confirmed has periods of half the length.
    pub(super) fn is_resting(&self, round_time: f64, now: Moment) -> bool {
        let period = period(round_time) / if self.is_confirmed { 1 } else { 2 };
        now.unix_seconds()
            < (self.tested_at.unix_seconds() + period / 2 + 1).next_multiple_of(period)
    }

    /// One pod's cut leaves a shared database's queue as it is, and would put that queue in its prices.
    /// So all cut at the same moment. Prices from a recent calm need no cut.
    pub(super) fn is_cut_due(&self, round_time: f64, calm_at: Moment, now: Moment) -> bool {
        let (period, now) = (period(round_time), now.unix_seconds());
        let since = now % (2 * period).max(SHORTEST_BETWEEN_CUTS);
        since < period / 2
            && self.tested_at.unix_seconds() < now - since
            && calm_at.unix_seconds() + 2 * period < now
    }

    /// So many standard errors above what was measured.
    pub(super) fn at_most(&self, errors: f64) -> f64 {
        self.busy * (errors * self.error).exp()
    }
}
