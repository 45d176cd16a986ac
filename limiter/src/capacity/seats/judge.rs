//! What a round shows, and which phase follows it.
//!
//! Late answers mean a full app or a slow one. In a rush they mean a full one. Otherwise only an
//! experiment tells: with more seats, a full app answers slower and a slow one answers more.

use std::f64::consts::SQRT_2;

use super::knee::Knee;
use super::round::{Figures, LATE, Scale};
use super::{CLEAR, GAIN, Phase, Seats};
use crate::Moment;
use crate::capacity::meter::Stint;

/// Seconds. A shorter round would mostly measure the node's scheduler.
const SHORTEST_ROUND: f64 = 0.1;
/// A round has the time of so many calls in a row, up to so many seconds. A cut sets every price, so
/// it has all of them.
const CALLS_IN_A_ROW: f64 = 3.0;
const CAREFUL_ROUND: f64 = 0.5;
/// Between two experiments nothing is urgent, and a longer round gives a steadier knee.
const STEADY_ROUND: f64 = 1.0;
/// With twice the load, a queue doubles the time in a seat and a slow app leaves it. This is halfway.
const SLOWER: f64 = SQRT_2;
/// The same for an app whose prices are not known, where it takes more to be sure.
const SLOWER_UNPRICED: f64 = 1.5;
/// Throughput under this share of what the app has done before has fallen.
const FALLEN: f64 = 0.8;
/// Demand of so many times the usual is a rush.
const RUSH: f64 = 2.0;
/// A stretch that leaves no doubt of a queue in a rush: once settled, and of typical answers before.
const PLAIN_STRETCH: f64 = 2.0;
const PLAIN_TYPICAL_STRETCH: f64 = 3.0;
/// A stretch, or a fall in throughput, that is acted on without waiting for its turn.
const URGENT: f64 = 1.5;
/// An experiment aims at so many times the seats that the demand needs. It multiplies them by at
/// most so much at first, and by so much once the app has shown room.
const HEADROOM: f64 = 1.5;
const FIRST_RAISE: f64 = 4.0;
const LATER_RAISE: f64 = 8.0;
/// An app that has shown no more than this may have one worker.
const FEW_SEATS: f64 = 6.0;
/// Seconds for which raised seats wait for the load to fill them.
const RAISED_FOR: f64 = 8.0;
/// Turnovers after which the calls in raised seats are overdue.
const OVERDUE: f64 = 4.0;
/// An experiment has at least so many times the load before it.
const LEAST_RAISE: f64 = 1.6;
/// Throughput at this factor of a knee is clearly over it.
const OUTGROWN: f64 = 1.15;
/// Prices are off beyond this factor.
const OFF: f64 = 1.1;
/// Each cut keeps this share of the seats, while the app may have a long queue.
const DEEP_CUT: f64 = 0.4;
/// A cut that keeps this share of the throughput may have left a queue.
const KEPT: f64 = 0.85;

/// What a round has shown.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::capacity) struct Finding {
    /// Most answers were late, and not just a few by far.
    pub(in crate::capacity) is_late: bool,
    pub(in crate::capacity) was_cut: bool,
    pub(in crate::capacity) has_changed: bool,
    /// Every route takes so many times its price.
    pub(in crate::capacity) reprice: Option<f64>,
    pub(in crate::capacity) fullness: Fullness,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::capacity) enum Fullness {
    #[default]
    Unknown,
    HasRoom,
    Full(Stint),
}

/// One decision. Each rule returns the next phase, or `None` to let the round go on.
struct Judge<'a> {
    seats: &'a mut Seats,
    round: Figures,
    finding: Finding,
    was_measured: bool,
}

impl Seats {
    /// The seconds that a round takes: a turnover, or the time for enough answers.
    fn round_time(&self) -> f64 {
        const ANSWERS: f64 = 16.0;
        self.turnover().max(ANSWERS * self.seated_price() / self.busy.max(self.fleet_knee).max(1.0))
    }

    fn is_resting(&self) -> bool {
        self.knee.is_some_and(|knee| knee.is_resting(self.round_time(), self.at))
    }

    /// Cores that all calls share can be so full that none ends.
    fn is_overdue(&self) -> bool {
        let is_raised = matches!(self.phase, Phase::Raised { .. });
        is_raised
            && self.round.is_settling
            && self.at.seconds_since(self.round.began)
                > (OVERDUE * self.expected_turnover()).max(0.5)
    }

    /// A cut is due on the clock, or the app was found full before the overload with doubtful prices.
    fn awaits_cut(&self) -> bool {
        let may_cut = self.setting.is_overloaded && self.setting.can_cut() && !self.is_cut();
        let Some(knee) = self.knee.filter(|_| may_cut) else { return false };
        let round = self.last_round;
        let is_doubtful = !self.is_priced || knee.busy < FALLEN * self.usual.work();
        self.is_open() && is_doubtful && round.is_late()
            || self.is_priced
                && !self.sheds
                && knee.is_cut_due(self.round_time(), self.calm_at, self.at)
                && (round.is_limited || round.is_late())
    }

    /// The first experiment is overtaken by an overload, in which the round before it is proof enough.
    fn is_overtaken(&self) -> bool {
        let is_raised = matches!(self.phase, Phase::Raised { before, .. } if before.demand > RUSH * self.usual.work());
        is_raised && self.setting.is_overloaded && self.is_priced && self.knee.is_none()
    }

    /// There may be a decision to make though no answer has come.
    pub(in crate::capacity) fn needs_review(&self) -> bool {
        self.is_overdue() || self.awaits_cut() || self.is_overtaken()
    }

    /// The seconds that a complete round lasts at least.
    fn shortest_round(&self) -> f64 {
        if self.is_held() && self.is_confirmed() && self.is_resting() {
            STEADY_ROUND
        } else if self.is_cut() && self.is_priced {
            CAREFUL_ROUND
        } else {
            (CALLS_IN_A_ROW * self.seated_price()).clamp(SHORTEST_ROUND, CAREFUL_ROUND)
        }
    }

    /// Ends the round, if it has shown enough.
    pub(in crate::capacity) fn review(&mut self) -> Option<Finding> {
        let awaits_cut = self.awaits_cut();
        let scale = Scale {
            seated_price: self.seated_price(),
            variance: self.variance(),
            shortest: self.shortest_round(),
        };
        let round = if awaits_cut { self.last_round } else { self.round.figures(scale, self.at) };
        let finding = Finding {
            is_late: round.is_late() && round.typical_stretch > LATE,
            was_cut: self.is_cut(),
            ..Finding::default()
        };
        let mut judge = Judge { seats: self, round, finding, was_measured: false };
        let next = if awaits_cut { judge.cut(round) } else { judge.decide()? };
        if let Some(stint) = judge.stint().filter(|_| !awaits_cut) {
            judge.finding.fullness = Fullness::Full(stint);
        }
        let finding = judge.finding;
        self.was_limited = round.is_limited;
        self.last_round = round.repriced(finding.reprice.unwrap_or(1.0));
        self.enter(next);
        Some(finding)
    }
}

impl Judge<'_> {
    fn decide(&mut self) -> Option<Phase> {
        let (seats, round) = (&*self.seats, self.round);
        let is_deserted = seats.setting.is_overloaded && seats.round.is_deserted();
        match seats.phase {
            Phase::Open | Phase::Raised { .. } if is_deserted => {
                let busy = round.busy.max(seats.busy);
                Some(self.cut(Figures { busy, ..self.round }))
            }
            _ if round.is_shedding
                && round.is_complete
                && seats.is_priced
                && self.is_rush(self.round) =>
            {
                self.shedding()
            }
            Phase::Raised { before, .. } if seats.is_overtaken() => Some(self.full(before)),
            Phase::Raised { before, since } => self.raised(before, since),
            _ if !round.is_telling || seats.is_draining => None,
            Phase::Open | Phase::Held if self.is_overpriced() => Some(self.lower_prices()),
            Phase::Open => self.open(),
            _ if !round.is_settled => None,
            Phase::Cut { before, .. } => self.after_cut(before),
            Phase::Held => self.held(),
        }
    }

    /// What the round adds to the measure of Q. A cut keeps the app from doing what it can, so the
    /// knee that it has found stands in for it.
    fn stint(&self) -> Option<Stint> {
        let (seats, round) = (&*self.seats, self.round);
        let knee = seats.knee.filter(|_| seats.is_priced)?;
        let was_cut = self.finding.was_cut;
        let busy = match was_cut {
            true => knee.busy / self.finding.reprice.unwrap_or(1.0),
            false => round.busy,
        };
        (self.was_measured || round.is_limited && !was_cut).then_some(Stint {
            seconds: round.seconds,
            answers: busy * round.seconds / seats.mix.mean,
            had_queue: round.is_late() && !was_cut,
        })
    }

    /// No queue makes a call quicker than its price. One round may be chance, so it takes two.
    fn is_overpriced(&self) -> bool {
        // Short of an overload there are samples, which follow a small change.
        let bound = if self.seats.setting.keeps_to_knee() { OFF } else { URGENT };
        let is_early =
            |round: Figures| round.is_complete && round.is_over(1.0 / round.stretch(), bound);
        is_early(self.round) && is_early(self.seats.last_round)
    }

    fn lower_prices(&mut self) -> Phase {
        let factor = self.round.stretch().max(self.seats.last_round.stretch());
        self.reprice(factor);
        self.seats.busy = self.seats.knee().unwrap_or(self.seats.busy * factor);
        self.seats.phase
    }

    /// An app with no queue is never late. Errors are its sign of being full, if they come with a rush.
    fn shedding(&mut self) -> Option<Phase> {
        self.seats.sheds = true;
        Some(self.hold(Figures { busy: self.round.most_busy(), ..self.round }))
    }

    fn open(&mut self) -> Option<Phase> {
        /// The largest error of a round that a new pod's first experiment is compared with.
        const FIRST_ERROR: f64 = 0.3;
        let (seats, round) = (&*self.seats, self.round);
        let is_urgent = seats.is_priced
            && round.is_limited
            && round.is_over(round.stretch(), URGENT)
            && round.seconds > 2.0 * seats.seated_price();
        if !round.is_settled && !is_urgent {
            None
        } else if !seats.is_priced && seats.knee.is_none() && round.is_limited {
            // Its prices may have a queue in them, so being on time says nothing.
            (round.is_complete || round.error <= FIRST_ERROR).then(|| self.raise(round))
        } else if round.is_late() {
            self.late()
        } else {
            self.on_time()
        }
    }

    fn on_time(&mut self) -> Option<Phase> {
        let round = self.round;
        if !round.is_complete {
            return None;
        }
        let is_outgrown =
            |knee: &&mut Knee| round.is_over(round.most_busy() / knee.busy, 1.0 / FALLEN);
        match self.seats.knee.as_mut().filter(is_outgrown) {
            // One round may be chance.
            Some(knee) if knee.is_confirmed => knee.is_confirmed = false,
            Some(_) => self.note_room(),
            None => {}
        }
        if round.is_limited {
            // The highest of many rounds is high by chance.
            self.seats.busy = self.seats.busy.max(round.most_busy() / (1.0 + round.error / 2.0));
        }
        Some(Phase::Open)
    }

    fn late(&mut self) -> Option<Phase> {
        let (seats, round) = (&*self.seats, self.round);
        let is_overloaded = seats.setting.is_overloaded;
        let is_rush = is_overloaded
            || seats.is_priced
                && self.is_rush(round)
                && round.is_limited
                && !self.has_fallen(round);
        let is_plain = round.typical_stretch > PLAIN_TYPICAL_STRETCH
            || seats.setting.written_q.is_some_and(|q| round.load > q * seats.mix.page)
            || round.is_settled
                && (is_overloaded && round.is_limited
                    || round.is_over(round.stretch(), PLAIN_STRETCH));
        let has_halved =
            |knee: Knee| round.is_over(knee.busy.min(seats.usual.work()) / round.busy, 2.0);
        let is_resting = seats.is_resting() && !seats.knee.is_some_and(has_halved);
        // A pod that is late with far more than the others get has their share of a database.
        let has_too_much = seats.fleet_knee > 0.0
            && seats.setting.keeps_to_knee()
            && round.is_complete
            && round.is_over(round.busy / seats.fleet_knee, URGENT);
        if has_too_much || is_rush && is_plain && (round.is_limited || round.is_complete) {
            // Before it has settled, the answers to the rush have yet to come.
            let busy =
                if round.is_settled { round.busy } else { round.busy.max(seats.usual.busy()) };
            let written = seats
                .written_busy()
                .filter(|_| !round.is_complete)
                .map_or(0.0, |busy| FALLEN * busy);
            let busy = busy.max(written.min(round.load));
            Some(self.full(Figures { busy, ..round }))
        } else if !round.is_limited || is_resting {
            round.is_complete.then_some(Phase::Open)
        } else {
            (round.is_settled || !is_rush || self.has_fallen(round)).then(|| self.raise(round))
        }
    }

    fn is_rush(&self, round: Figures) -> bool {
        round.demand > RUSH * self.seats.usual.work()
    }

    fn confirmed_knee(&self) -> f64 {
        self.seats.knee.filter(|knee| knee.is_confirmed).map_or(0.0, |knee| knee.busy)
    }

    fn has_fallen(&self, round: Figures) -> bool {
        self.is_under_usual(round)
            || round.is_over(self.confirmed_knee() / round.busy, 1.0 / FALLEN)
    }

    fn is_under_usual(&self, round: Figures) -> bool {
        let usual = self.seats.usual.work();
        round.is_over(usual / round.busy, 1.0 / FALLEN)
            || round.is_complete && round.busy < FALLEN * usual
    }

    /// A slow app gets the seats for its usual throughput, and a new one those for all that comes.
    fn raise(&mut self, before: Figures) -> Phase {
        let is_rush = self.is_rush(before);
        let seats = &mut *self.seats;
        let (needed, least) = match seats.is_priced {
            // The rush may be of calls that only look cheap, and more of those would cost users dear.
            true if is_rush => (0.0, GAIN),
            true => (seats.usual.work() * before.likely_stretch(), GAIN),
            // Its first rounds have few answers, so it takes a larger step to show anything.
            false => (before.demand * before.stretch(), GAIN + 1.0),
        };
        let most = match seats.phase {
            Phase::Raised { .. } => LATER_RAISE,
            // A small app that is full would take seconds to work off any more.
            _ if before.load < FEW_SEATS && !seats.is_priced => least,
            _ => FIRST_RAISE,
        };
        let gain = (HEADROOM * needed / before.load).max(least).min(most);
        seats.floor = gain * before.load.max(seats.limit());
        Phase::Raised { before, since: seats.at }
    }

    fn raised(&mut self, before: Figures, since: Moment) -> Option<Phase> {
        let (seats, round) = (&*self.seats, self.round);
        let growth = round.load / before.load;
        let of_typical = round.typical_stretch / before.typical_stretch;
        let of_mean = round.stretch() / before.likely_stretch();
        // A new pod's slow calls are still coming in, and they raise the mean with no queue at all.
        let is_new = !seats.is_priced && seats.knee.is_none();
        let slowing = if is_new { of_mean.min(of_typical) } else { of_mean.max(of_typical) };
        let is_late = round.is_late() || !seats.is_priced;
        let is_slower = is_late
            && growth > 1.3
            && match (seats.is_priced, round.is_limited) {
                (true, true) => slowing > growth.sqrt().clamp(LATE, SLOWER),
                (true, false) => slowing > SLOWER,
                (false, _) => round.is_over(slowing, SLOWER_UNPRICED),
            };
        let is_overdue = seats.is_overdue() && (round.is_silent || of_typical > SLOWER);
        let is_readable = round.is_telling && !seats.round.is_settling;
        let is_plain = |bound| round.is_limited && round.is_over(slowing, bound);
        // The first measurement is worth a hurry, and a good one needs only to be borne out.
        let is_enough = round.is_complete
            || seats.knee.is_none()
                && is_plain(if seats.is_priced { SLOWER.max(growth.sqrt()) } else { SLOWER });
        let is_borne_out = seats.is_well_measured()
            && is_plain(SLOWER)
            && !self.has_fallen(round)
            && FALLEN * round.busy < self.confirmed_knee();
        if is_readable && is_slower && is_borne_out && !round.is_complete {
            self.note_tested();
            Some(Phase::Held)
        } else if is_overdue || is_readable && is_slower && is_enough {
            // A full app answers as much at any load, whatever a short round says.
            let busy = round.busy.max(FALLEN * before.most_busy()).min(round.load);
            Some(self.full(Figures { busy, ..round }))
        } else if is_readable
            && round.is_settled
            && !seats.is_priced
            && !round.is_limited
            && growth < SLOWER
        {
            Some(Phase::Open)
        } else if !is_readable || !round.is_complete {
            None
        } else if !is_late {
            self.on_time()
        } else if growth > SLOWER || round.is_limited {
            Some(self.no_slower(before, slowing))
        } else {
            Some(if seats.at.seconds_since(since) < RAISED_FOR { seats.phase } else { Phase::Open })
        }
    }

    /// The app is late, and as late with more seats as it was `before`.
    fn no_slower(&mut self, before: Figures, slowing: f64) -> Phase {
        /// What it takes to be sure that the app is slow: growth of the load, and precision before.
        const GROWTH: f64 = 1.8;
        const ERROR: f64 = 0.6;
        let round = self.round;
        let is_priced = self.seats.is_priced;
        let is_rush = self.is_rush(before) || self.is_rush(round);
        let has_enough = is_rush && before.is_settled && round.busy > self.seats.usual.work();
        let was_full = self.seats.knee.is_some() || round.is_over(round.stretch(), PLAIN_STRETCH);
        if is_priced && has_enough && was_full && round.is_limited {
            // It may only have taken more of a database from other pods, so it waits for its next turn.
            return self.hold(round);
        }
        let is_sure = round.load > GROWTH * before.load
            && before.error < ERROR
            && slowing > 1.0 / SLOWER
            && !is_rush;
        let mut factor = 1.0;
        if is_sure || !is_priced {
            let earlier = before.likely_stretch();
            factor = round.stretch().min(if is_priced { earlier } else { 3.0 * earlier }).max(1.0);
            self.note_room();
            self.reprice(factor);
        }
        let round = round.repriced(factor);
        self.seats.busy = self.seats.busy.max(round.most_busy());
        if round.is_limited { self.raise(round) } else { Phase::Open }
    }

    /// `round` is of an app that had a queue.
    fn full(&mut self, round: Figures) -> Phase {
        // Other pods on one database can take a little of the knee. That can wait for the common cut.
        let has_fallen =
            self.is_under_usual(round) || round.is_over(self.confirmed_knee() / round.busy, URGENT);
        if !self.seats.is_priced || has_fallen { self.cut(round) } else { self.hold(round) }
    }

    fn hold(&mut self, round: Figures) -> Phase {
        self.note_full(round.busy, round.error);
        Phase::Held
    }

    /// A cut costs throughput, so short of an overload the limit only goes back to where it was.
    fn cut(&mut self, before: Figures) -> Phase {
        let setting = self.seats.setting;
        if !setting.is_overloaded || !setting.can_cut() {
            self.note_full(before.busy, before.error);
            if let Phase::Raised { before, .. } = self.seats.phase {
                self.seats.floor = before.load;
            }
            return Phase::Open;
        }
        let shown =
            if self.seats.is_confirmed() { self.confirmed_knee() } else { self.seats.usual.load() };
        let busy = before.busy.max(shown).min(before.load);
        let share = if self.seats.is_priced { CLEAR } else { DEEP_CUT };
        Phase::Cut { seats: (share * busy).round().max(1.0), before }
    }

    fn after_cut(&mut self, before: Figures) -> Option<Phase> {
        /// A round that is not complete is believed with at most this error. Quick calls end first.
        const EARLY_RISE: f64 = 0.15;
        const EARLY_FALL: f64 = 0.35;
        let round = self.round;
        let stretch = round.stretch();
        let is_off = |bound| round.is_over(stretch.max(1.0 / stretch), bound);
        let most_error = if stretch < 1.0 { EARLY_FALL } else { EARLY_RISE };
        if !(round.is_complete || is_off(SLOWER) && round.error < most_error) {
            return None;
        }
        let is_mispriced = is_off(OFF) || !self.seats.is_priced;
        if is_mispriced
            && (round.busy > KEPT * before.busy || stretch < 1.0 / SLOWER)
            && round.load > 1.5
        {
            let factor = stretch.min(1.0);
            self.reprice(factor);
            self.seats.knee = None;
            self.seats.busy = round.busy * factor;
            return Some(Phase::Cut {
                seats: (DEEP_CUT * round.load).round().max(1.0),
                before: round.repriced(factor),
            });
        }
        let factor = if is_mispriced { stretch } else { 1.0 };
        if is_off(SLOWER) {
            self.seats.knee = None;
            self.finding.has_changed = true;
        }
        self.reprice(factor);
        self.seats.is_priced = true;
        let had_queue = before.is_late() || before.stretch() > 1.2 * stretch;
        if had_queue || self.seats.knee.is_none() {
            self.measure(before.repriced(factor).most_busy().max(round.load), before.error);
        }
        self.note_tested();
        let knee = self.seats.knee().unwrap_or_default();
        self.seats.usual.lower_to(knee);
        self.seats.busy = knee;
        Some(Phase::Held)
    }

    fn held(&mut self) -> Option<Phase> {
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
        }
        // An app that has a queue and its usual throughput is full, with no experiment.
        let is_shown = is_overloaded
            && round.is_late()
            && round.load > LATE * knee.busy
            && !self.has_fallen(round);
        let is_as_written = self.seats.written_busy().is_some_and(|written| busy > CLEAR * written);
        if self.seats.is_resting() || is_shown || is_as_written {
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
        has_more || is_open_wide || is_wanted && round.load > 1.1 * knee.busy
    }

    fn reprice(&mut self, factor: f64) {
        self.finding.reprice = Some(factor);
        self.seats.reprice(factor);
    }

    fn note_room(&mut self) {
        self.seats.knee = None;
        self.seats.sheds = false;
        self.finding.fullness = Fullness::HasRoom;
    }

    fn measure(&mut self, busy: f64, error: f64) {
        let knee = Knee::measured(self.seats.knee, busy, error);
        self.seats.knee = Some(knee);
        self.seats.busy = knee.busy.max(self.seats.usual.busy());
        self.was_measured = true;
    }

    fn note_full(&mut self, busy: f64, error: f64) {
        self.measure(busy, error);
        self.note_tested();
    }

    fn note_tested(&mut self) {
        let now = self.seats.at;
        self.seats.knee.iter_mut().for_each(|knee| knee.tested_at = now);
    }
}
