//! The limit in each phase, and the most that the app could keep busy.

use super::knee::Knee;
use super::{GAIN, Phase, Seats, open_limit};

/// In an overload, strangers fill this share of the knee, so that little waits inside the app.
const HELD: f64 = 0.95;
/// A small app loses more by a seat too few than by one too many, so its limit is rounded up by this.
const SPARE: f64 = 0.3;
/// Seconds. Regulars feel a queue inside the app where its calls take longer than this.
const FELT: f64 = 0.05;
/// A pod that has more than the others keeps this share of it in an experiment.
const KEPT_OF_OWN: f64 = 0.65;

impl Seats {
    pub(in crate::capacity) fn limit(&self) -> f64 {
        match (self.phase, self.knee) {
            (Phase::Raised { .. }, _) => self.floor,
            (Phase::Cut { seats, .. }, _) => seats,
            (Phase::Shedding(shedding), _) => shedding.limit(),
            (Phase::Held, Some(knee)) if self.keeps_to_knee() => {
                let busy = knee.at_most(0.5).max(self.fleet_knee.min(GAIN * knee.busy));
                (HELD * busy + SPARE).round().max(1.0)
            }
            (Phase::Held, Some(knee)) => open_limit(self.fair_share(knee)),
            _ => open_limit(self.busy).max(self.floor),
        }
    }

    /// A written Q that the app bears out is proof enough that it is full, overload or not.
    fn keeps_to_knee(&self) -> bool {
        let is_as_written = self.setting.written_q.is_some() && self.seated_price() > FELT;
        self.setting.keeps_to_knee() || is_as_written
    }

    /// The seats that a written Q would keep busy.
    pub(super) fn written_busy(&self) -> Option<f64> {
        self.setting.written_q.map(|q| q * self.mix.mean)
    }

    /// Pods that share a database keep whatever shares they have, unless each moves toward the rest.
    pub(super) fn fair_share(&self, knee: Knee) -> f64 {
        match self.fleet_knee > 0.0 {
            true => self.fleet_knee.max(KEPT_OF_OWN * knee.busy).min(GAIN * knee.busy),
            false => knee.busy,
        }
    }

    /// The most that the app has shown it can keep busy. Every doubt goes upward.
    pub(in crate::capacity) fn most_busy(&self) -> f64 {
        match (self.knee, self.phase) {
            (Some(knee), _) => knee.at_most(1.5),
            (None, Phase::Raised { before, .. }) => self.busy.max(before.busy).max(1.0),
            _ => self.busy.max(1.0),
        }
    }

    /// The most that it could keep busy. `None` for an app that has given no sign of being full.
    pub(in crate::capacity) fn ceiling(&self) -> Option<f64> {
        /// What one pod has shown may be this far under the truth.
        const DOUBT: f64 = 3.0;
        /// Seconds without calm that are a sign in themselves, or the time of so many calls.
        const UNDECIDED: (f64, f64) = (8.0, 12.0);
        let shown = self.most_busy();
        match (self.knee, self.phase) {
            (Some(_), _) => Some(self.fleet_knee.min(DOUBT * shown).max(shown)),
            (None, Phase::Cut { before, .. }) => Some(before.busy),
            (None, Phase::Raised { .. }) if self.is_priced => Some(DOUBT * shown),
            // Calls that are far dearer than they look can keep every round from showing anything.
            _ if self.is_priced
                && self.is_limited
                && self.at.seconds_since(self.calm_at)
                    > UNDECIDED.0.max(UNDECIDED.1 * self.mix.seated) =>
            {
                Some(DOUBT * shown)
            }
            _ => None,
        }
    }
}
