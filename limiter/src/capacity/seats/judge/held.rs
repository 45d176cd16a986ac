//! Rounds of an app that is full.

use super::{FALLEN, Judge, OFF, URGENT};
use crate::capacity::seats::knee::Knee;
use crate::capacity::seats::round::LATE;
use crate::capacity::seats::{CLEAR, GAIN, Phase};

/// An experiment has at least so many times the load before it.
const LEAST_RAISE: f64 = 1.6;
/// Throughput at this factor of a knee is clearly over it.
const OUTGROWN: f64 = 1.15;

impl Judge<'_> {
    pub(super) fn held(&mut self) -> Option<Phase> {
        let (seats, round) = (&*self.seats, self.round);
        let Some(knee) = seats.knee else { return Some(Phase::Open) };
        let is_overloaded = seats.setting.is_overloaded;
        let busy = round.most_busy();
        if !round.is_complete {
            return None;
        } else if !round.is_late() && round.is_over(busy / knee.busy, OUTGROWN) {
            self.seats.busy = busy;
            return self.on_time();
        } else if !round.is_limited {
            return Some(if is_overloaded && !round.is_late() { Phase::Held } else { Phase::Open });
        } else if round.is_over(knee.busy.min(round.load).min(seats.usual.work()) / busy, URGENT) {
            // A smaller fall can wait for the next experiment, which all pods make together.
            return Some(if is_overloaded { self.cut(round) } else { self.raise(round) });
        }
        if self.shows_knee(knee) {
            self.measure(busy, round.error);
            // On time, it shows only that the knee is no lower.
            let is_confirmable = knee.is_confirmed || round.is_late();
            self.seats.knee.iter_mut().for_each(|new| new.is_confirmed &= is_confirmable);
        }
        // An app that has a queue and its usual throughput is full, with no experiment.
        let is_shown = is_overloaded
            && round.is_late()
            && round.load > LATE * knee.busy + 1.0
            && !self.has_fallen(round);
        let is_as_written = self.seats.written_busy().is_some_and(|written| busy > CLEAR * written)
            && round.typical_stretch > OFF * self.seats.spread.typical_stretch();
        if self.seats.is_resting() {
            return Some(Phase::Held);
        } else if is_shown || is_as_written {
            self.note_tested();
            return Some(Phase::Held);
        }
        self.seats.floor =
            (GAIN * self.seats.fair_share(knee)).max(LEAST_RAISE * round.load).round().max(GAIN);
        Some(Phase::Raised { before: round, since: self.seats.at })
    }

    /// Whether a held round measures the knee. Other pods' experiments can move its throughput, so
    /// a knee that is well known is left to the common ones.
    fn shows_knee(&self, knee: Knee) -> bool {
        const WELL_KNOWN: f64 = 0.06;
        let (seats, round) = (&*self.seats, self.round);
        let busy = round.most_busy();
        if !round.is_late() {
            return round.is_over(busy / knee.busy, 1.0);
        }
        let is_open_wide = !seats.setting.keeps_to_knee()
            && (FALLEN * seats.usual.work()..1.2 * knee.busy.max(seats.fleet_knee)).contains(&busy);
        let is_wanted = !knee.is_confirmed
            || knee.error > WELL_KNOWN && !round.is_over(knee.busy / busy, 1.0 / FALLEN);
        let has_more = seats.fleet_knee > 0.0 && busy > OUTGROWN * seats.fleet_knee;
        has_more || is_open_wide || is_wanted && round.load > 1.1 * knee.busy + 1.0
    }
}
