//! How long a round lasts, and when one is judged with no answer.

use crate::capacity::seats::{Phase, Seats};

/// Seconds. A shorter round would mostly measure the node's scheduler.
const SHORTEST_ROUND: f64 = 0.1;
/// A round has the time of so many calls in a row, up to so many seconds. A cut sets every price, so
/// it has all of them.
const CALLS_IN_A_ROW: f64 = 3.0;
const CAREFUL_ROUND: f64 = 0.5;
/// Between two experiments nothing is urgent, and a longer round gives a steadier knee.
const STEADY_ROUND: f64 = 1.0;
/// Turnovers after which the calls in raised seats are overdue.
const OVERDUE: f64 = 4.0;
/// A calm with so many times the knee in the app had a queue, and so have its prices.
const CROWDED: f64 = 1.2;

impl Seats {
    /// The seconds that a round takes: a turnover, or the time for enough answers.
    fn round_time(&self) -> f64 {
        const ANSWERS: f64 = 16.0;
        self.turnover().max(ANSWERS * self.seated_price() / self.busy.max(self.fleet_knee).max(1.0))
    }

    pub(super) fn is_resting(&self) -> bool {
        self.knee.is_some_and(|knee| knee.is_resting(self.round_time(), self.at))
    }

    /// Cores that all calls share can be so full that none ends.
    pub(super) fn is_overdue(&self) -> bool {
        let is_raised = matches!(self.phase, Phase::Raised { .. });
        is_raised
            && self.round.is_settling
            && self.at.seconds_since(self.round.began)
                > (OVERDUE * self.expected_turnover()).max(0.5)
    }

    /// A cut is due on the clock, or the app was found full with doubtful prices.
    pub(super) fn awaits_cut(&self) -> bool {
        let may_cut = self.setting.is_overloaded && self.setting.can_cut() && !self.is_cut();
        let Some(knee) = self.knee.filter(|_| may_cut) else { return false };
        let round = self.last_round;
        let is_doubtful = !self.is_priced || self.has_shrunk();
        let had_no_room = !self.was_cut && self.usual.load() > CROWDED * knee.busy;
        !self.is_held() && is_doubtful && round.is_late()
            || matches!(self.phase, Phase::Held) && had_no_room && round.is_limited
            || self.is_priced
                && !self.is_shedding()
                && knee.is_cut_due(self.round_time(), self.calm_at, self.at)
                && (round.is_limited || round.is_late())
    }

    /// The first experiment is overtaken by an overload, in which the round before it is proof enough.
    pub(super) fn is_overtaken(&self) -> bool {
        let is_raised = matches!(self.phase, Phase::Raised { before, .. } if self.is_rush(before));
        is_raised && self.setting.is_overloaded && self.is_priced && self.knee.is_none()
    }

    /// There may be a decision to make though no answer has come.
    pub(in crate::capacity) fn needs_review(&self) -> bool {
        self.is_overdue() || self.awaits_cut() || self.is_overtaken()
    }

    /// The seconds that a complete round lasts at least.
    pub(super) fn shortest_round(&self) -> f64 {
        if self.is_held() && self.is_confirmed() && self.is_resting() {
            STEADY_ROUND
        } else if self.is_cut() && self.is_priced {
            CAREFUL_ROUND
        } else {
            (CALLS_IN_A_ROW * self.seated_price()).clamp(SHORTEST_ROUND, CAREFUL_ROUND)
        }
    }
}
