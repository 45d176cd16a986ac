//! Rounds of an app that has no queue, and so is never late. Errors are its sign of being full.

use super::Judge;
use crate::capacity::seats::Phase;
use crate::capacity::seats::shedding::Shedding;

impl Judge<'_> {
    pub(super) fn begins_to_shed(&self) -> bool {
        let (seats, round) = (&*self.seats, self.round);
        round.is_shedding
            && round.is_complete
            && seats.is_priced
            && seats.is_rush(round)
            && !seats.refuted.is_some_and(|it| it.is_recent(seats.at))
    }

    pub(super) fn shed(&mut self) -> Phase {
        let busy = self.round.most_busy();
        self.note_full(busy, self.round.error);
        Phase::Shedding(Shedding::new(busy, self.seats.round.errors_per_answer(), self.seats.at))
    }

    pub(super) fn shedding(&mut self, shedding: Shedding) -> Option<Phase> {
        let (round, now) = (self.round, self.seats.at);
        let is_wanted = round.is_limited || self.seats.setting.is_overloaded;
        if shedding.is_refuted(now) {
            self.seats.refuted = Some(shedding);
            self.note_room();
            Some(Phase::Open)
        } else if !round.is_complete {
            None
        } else if round.is_late() || !is_wanted || shedding.is_stale(now) {
            Some(Phase::Open)
        } else {
            if round.is_limited && !round.is_shedding {
                self.note_full(round.most_busy(), round.error);
            }
            Some(self.seats.phase)
        }
    }
}
