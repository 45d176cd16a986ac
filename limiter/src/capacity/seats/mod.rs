//! How many requests the app may have at once.
//!
//! This file keeps the accounts and gives the limit. [`judge`] decides, round by round, which
//! [`Phase`] comes next.

mod judge;
mod knee;
mod round;
mod shedding;
mod spread;
mod usual;

pub(super) use self::judge::Fullness;
use self::knee::Knee;
use self::round::{Figures, Round};
use self::shedding::Shedding;
use self::spread::Spread;
use self::usual::Usual;
use super::Setting;
use super::mix::Mix;
use crate::Moment;
use crate::fading::fade;

/// Seats for each that is busy, as in TCP's BBR.
const GAIN: f64 = 2.0;
/// In an overload, strangers fill this share of the knee, so that little waits inside the app.
const HELD: f64 = 0.95;
/// A small app loses more by a seat too few than by one too many, so its limit is rounded up by this.
const SPARE: f64 = 0.3;
/// Seconds. Regulars feel a queue inside the app where its calls take longer than this.
const FELT: f64 = 0.05;
/// Under this share of the knee, the app is taken to have no queue.
const CLEAR: f64 = 0.7;
/// Seconds for which the most that the app has kept busy is remembered.
const BUSY_MEMORY: f64 = 600.0;
/// Seats that are no longer used fade over so many seconds, or so many turnovers if that is more.
const FLOOR_MEMORY: f64 = 3.0;
const FLOOR_TURNOVERS: f64 = 8.0;
/// A new pod begins with few seats, so that its first prices have no queue in them. It adds more
/// without an experiment up to this many, until it has so many samples.
const FIRST_SEATS: f64 = 3.0;
const MOST_FIRST_SEATS: f64 = 32.0;
const FIRST_SAMPLES: f64 = 32.0;
/// It adds one for each answer within this factor of the quickest, and doubles them after so many
/// seconds with no answer.
const QUICK: f64 = 1.5;
const FIRST_SILENCE: f64 = 0.4;
/// Until there are so many samples, a calm call is one up to this factor of the usual load.
const EARLY_SAMPLES: f64 = 100.0;
const EARLY_LOAD: f64 = 1.5;
/// In an overload, a price takes no more samples than this, and more where times vary.
const ENOUGH_SAMPLES: f64 = 16.0;
/// Seconds with every seat taken and none given back, beyond two turnovers, that double the limit.
const STALL: f64 = 1.0;
/// Some held seats are kept for regulars, so strangers wait once this share is taken.
const NEARLY_FULL: f64 = 0.75;
/// A change of the limit by this factor begins a new round.
const STEP: f64 = 1.2;
/// A pod that has more than the others keeps this share of it in an experiment.
const KEPT_OF_OWN: f64 = 0.65;

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The limit is twice what is busy.
    Open,
    /// It is at least doubled, to see whether answers come slower than `before`.
    Raised { before: Figures, since: Moment },
    /// It is under what was busy, to measure the prices.
    Cut { seats: f64, before: Figures },
    /// The app is full. In an overload, the limit is at its knee.
    Held,
    /// It is full, and turns away what it has no room for.
    Shedding(Shedding),
}

/// The seats that are taken now.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Taken {
    pub(super) all: f64,
    /// Those whose work is known, and which rounds are therefore judged by.
    pub(super) priced: f64,
}

/// An answer that was work for the app.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) price: f64,
    pub(super) time: f64,
    /// The part of a seat that it stands for.
    pub(super) share: f64,
    pub(super) is_sample: bool,
}

#[derive(Debug)]
pub(super) struct Seats {
    phase: Phase,
    /// The most that useful work has lately kept busy.
    busy: f64,
    /// While the phase is open or raised, the limit is no lower.
    floor: f64,
    knee: Option<Knee>,
    /// The knee that all pods have measured, or 0.
    fleet_knee: f64,
    /// The app has been seen with no queue, so its prices can be trusted.
    is_priced: bool,
    /// The last time that its errors turned out not to come from load.
    refuted: Option<Shedding>,
    usual: Usual,
    spread: Spread,
    mix: Mix,
    /// Fading sums of the prices of the calls that have begun, and of their squares.
    begun: f64,
    begun_squares: f64,
    quickest: f64,

    round: Round,
    round_limit: f64,
    last_round: Figures,
    /// A new round begins once the app is down to the limit.
    is_draining: bool,
    /// Every seat is taken and more are wanted: now, and at any time in this round or the last.
    is_limited: bool,
    was_limited: bool,

    setting: Setting,
    taken: Taken,
    at: Moment,
    moved_at: Moment,
    calm_at: Moment,
    /// Stalls since the last answer.
    stalls: i32,
}

/// Chance fills it seldom: arrivals stray from their mean by about its root.
fn open_limit(busy: f64) -> f64 {
    GAIN * busy + busy.sqrt() + 1.0
}

impl Seats {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            phase: Phase::Open,
            busy: 0.0,
            floor: FIRST_SEATS,
            knee: None,
            fleet_knee: 0.0,
            is_priced: false,
            refuted: None,
            usual: Usual::default(),
            spread: Spread::default(),
            mix: Mix::default(),
            begun: 0.0,
            begun_squares: 0.0,
            quickest: f64::MAX,
            round: Round::new(0.0, now),
            round_limit: FIRST_SEATS,
            last_round: Figures::default(),
            is_draining: false,
            is_limited: false,
            was_limited: false,
            setting: Setting::default(),
            taken: Taken::default(),
            at: now,
            moved_at: now,
            calm_at: now,
            stalls: 0,
        }
    }

    pub(super) fn limit(&self) -> f64 {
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
    fn written_busy(&self) -> Option<f64> {
        self.setting.written_q.map(|q| q * self.mix.mean)
    }

    /// Pods that share a database keep whatever shares they have, unless each moves toward the rest.
    fn fair_share(&self, knee: Knee) -> f64 {
        match self.fleet_knee > 0.0 {
            true => self.fleet_knee.max(KEPT_OF_OWN * knee.busy).min(GAIN * knee.busy),
            false => knee.busy,
        }
    }

    pub(super) fn busy(&self) -> f64 {
        self.busy
    }

    /// The seats that are usually busy. `None` unless the app is calm now.
    pub(super) fn calm_busy(&self) -> Option<f64> {
        (self.is_calm() && self.usual.is_known(self.turnover())).then(|| self.usual.busy())
    }

    /// What the app has just kept busy, if it is full and more is wanted of it.
    pub(super) fn busy_when_full(&self) -> Option<f64> {
        let round = self.last_round;
        (self.knee.is_some() && self.setting.has_waiters && round.is_limited)
            .then(|| round.most_busy())
    }

    pub(super) fn usual_work(&self) -> f64 {
        self.usual.work()
    }

    pub(super) fn knee(&self) -> Option<f64> {
        self.knee.map(|knee| knee.busy)
    }

    /// The most that the app has shown it can keep busy. Every doubt goes upward.
    pub(super) fn most_busy(&self) -> f64 {
        match (self.knee, self.phase) {
            (Some(knee), _) => knee.at_most(1.5),
            (None, Phase::Raised { before, .. }) => self.busy.max(before.busy).max(1.0),
            _ => self.busy.max(1.0),
        }
    }

    /// The most that it could keep busy. `None` for an app that has given no sign of being full.
    pub(super) fn ceiling(&self) -> Option<f64> {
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

    pub(super) fn is_well_measured(&self) -> bool {
        const LARGEST_ERROR: f64 = 0.1;
        self.knee.is_some_and(|knee| knee.is_confirmed && knee.error < LARGEST_ERROR)
    }

    fn is_confirmed(&self) -> bool {
        self.knee.is_some_and(|knee| knee.is_confirmed)
    }

    pub(super) fn is_priced(&self) -> bool {
        self.is_priced
    }

    /// Nobody may go beyond the limit: prices are being measured, or the app would turn them away.
    pub(super) fn is_strict(&self) -> bool {
        self.is_cut() || self.is_shedding()
    }

    fn is_shedding(&self) -> bool {
        matches!(self.phase, Phase::Shedding(_))
    }

    fn is_cut(&self) -> bool {
        matches!(self.phase, Phase::Cut { .. })
    }

    pub(super) fn is_held(&self) -> bool {
        matches!(self.phase, Phase::Held | Phase::Shedding(_))
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    fn is_calm(&self) -> bool {
        self.is_open() && !self.is_limited && !self.setting.is_overloaded
    }

    fn is_starting(&self) -> bool {
        self.is_open()
            && !self.is_priced
            && self.knee.is_none()
            && self.spread.samples < FIRST_SAMPLES
    }

    /// How far the time of a call that begins now will tell its route's price. `answers` are those
    /// that the price has so far, and `None` for a route that needs a first sample at any load.
    pub(super) fn sample_weight(&self, answers: Option<f64>) -> f64 {
        let clear = match self.knee {
            Some(knee) => (CLEAR * knee.busy).round(),
            None if self.is_calm() && self.spread.samples < EARLY_SAMPLES => {
                EARLY_LOAD * self.usual.load()
            }
            None => self.usual.load(),
        };
        // Other pods may fill a shared database while this one has few calls in it.
        let is_contended = self.setting.keeps_to_knee() && self.was_limited;
        let is_wanted = |answers: f64| {
            (self.taken.all < clear.max(1.0) || self.is_starting())
                && (!is_contended || answers < ENOUGH_SAMPLES * (1.0 + self.variance()))
        };
        let clear = (EARLY_LOAD * self.usual.load()).max(CLEAR * self.knee().unwrap_or(0.0));
        let weight = ((clear.max(1.0) + 1.0) / (self.taken.all + 2.0)).min(1.0).powi(2);
        if answers.is_none_or(is_wanted) { weight } else { 0.0 }
    }

    pub(super) fn variance(&self) -> f64 {
        self.spread.variance()
    }

    /// The mean price of the calls that have lately had the seats. Dear calls fill the seats, so it
    /// is well over the mean price where prices vary.
    pub(super) fn seated_price(&self) -> f64 {
        (self.begun_squares / self.begun.max(f64::MIN_POSITIVE)).max(1e-6)
    }

    /// The mean time of the calls that usually have the seats, in seconds.
    pub(super) fn turnover(&self) -> f64 {
        self.mix.seated * (1.0 + self.variance())
    }

    /// The seats have been `taken` since the last call.
    pub(super) fn pass_time(&mut self, taken: Taken, setting: Setting, now: Moment) {
        let seconds = now.seconds_since(self.at);
        self.setting = setting;
        self.taken = taken;
        let share = if self.is_held() && setting.is_overloaded { NEARLY_FULL } else { 1.0 };
        let is_limited =
            setting.has_waiters && taken.all >= (share * self.limit()).floor().max(1.0);
        if seconds > 0.0 {
            self.is_limited = is_limited;
        }
        if self.is_calm() {
            self.pass_calm_time(seconds);
        }
        self.pass_round_time(is_limited, now);
        self.at = self.at.max(now);
        if self.is_cut() && !setting.is_overloaded {
            self.enter(Phase::Open);
        }
        if taken.all == 0.0 {
            self.moved_at = now;
        } else if is_limited {
            self.check_for_stall();
        }
    }

    fn pass_calm_time(&mut self, seconds: f64) {
        let turnover = self.turnover();
        self.calm_at = self.at;
        self.usual.note_time(seconds, self.taken.all, turnover);
        self.busy *= fade(seconds, BUSY_MEMORY);
        let is_on_time = self.last_round.is_complete && !self.last_round.is_late();
        if !self.is_priced && self.usual.is_known(turnover) && is_on_time {
            self.is_priced = true;
            // It was found with prices that could not be trusted.
            self.knee = None;
        }
        if self.is_priced {
            self.busy = self.busy.max(self.usual.busy());
        }
        if self.is_priced && self.floor > GAIN * self.taken.all {
            self.floor *= fade(seconds, FLOOR_MEMORY.max(FLOOR_TURNOVERS * turnover));
        }
    }

    fn pass_round_time(&mut self, is_limited: bool, now: Moment) {
        self.follow_limit();
        let is_filling =
            self.is_open() || matches!(self.phase, Phase::Raised { .. }) && self.round.is_settling;
        let has_filled = is_filling && is_limited && !self.was_limited;
        // The time before would hide what the app does at the limit.
        if has_filled || self.is_draining && self.has_drained() {
            self.is_draining = false;
            self.round = Round::after_settling(self.taken.priced, self.at);
        }
        self.was_limited |= is_limited;
        self.round.note_time(now.seconds_since(self.at), self.taken.priced, is_limited);
    }

    /// Regulars may go beyond any limit but a cut.
    fn has_drained(&self) -> bool {
        let limit = self.limit();
        self.taken.priced <= if self.is_cut() { limit } else { 1.5 * limit + 2.0 }
    }

    /// Calls that hang or only wait may have taken every seat of an app that has room.
    fn check_for_stall(&mut self) {
        let silence = self.at.seconds_since(self.moved_at);
        let patience = STALL * 2_f64.powi(self.stalls) + 2.0 * self.expected_turnover();
        if self.is_starting() && self.limit() < MOST_FIRST_SEATS && silence > FIRST_SILENCE {
            self.floor = GAIN * self.limit();
            self.moved_at = self.at;
        } else if silence > patience && !matches!(self.phase, Phase::Raised { .. }) {
            self.stalls += 1;
            self.floor = (GAIN * self.limit()).max(self.taken.all + 1.0);
            self.enter(Phase::Open);
        }
    }

    /// At the pace of the last round.
    fn expected_turnover(&self) -> f64 {
        /// A round that was judged with no answer has no stretch to speak of.
        const MOST_STRETCH: f64 = 1000.0;
        let round = self.last_round;
        self.turnover()
            * if round.busy > 0.0 { round.stretch().clamp(1.0, MOST_STRETCH) } else { 1.0 }
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.round = Round::new(self.taken.priced, self.at);
        if self.is_cut() || self.is_held() {
            self.floor = 0.0;
        }
        self.follow_limit();
        self.is_draining = self.is_cut() || self.is_draining && !self.has_drained();
    }

    fn follow_limit(&mut self) {
        let change = self.limit() / self.round_limit;
        if (1.0 / STEP..STEP).contains(&change) {
            return;
        }
        self.round_limit = self.limit();
        self.is_draining = change < 1.0 && self.setting.can_cut() && !self.has_drained();
        if self.was_limited {
            self.round = Round::after_settling(self.taken.priced, self.at);
        }
        self.was_limited &= change < 1.0;
    }

    pub(super) fn note_arrival(&mut self, price: f64) {
        self.round.note_arrival(price);
    }

    pub(super) fn note_begin(&mut self, price: f64, taken: Taken) {
        /// The sums are over about 50 calls.
        const KEPT: f64 = 0.98;
        self.taken = taken;
        self.begun = self.begun * KEPT + price;
        self.begun_squares = self.begun_squares * KEPT + price.powi(2);
    }

    pub(super) fn note_answer(&mut self, Work { price, time, share, is_sample }: Work) {
        self.moved_at = self.at;
        if std::mem::take(&mut self.stalls) > 0 {
            self.round = Round::after_settling(self.taken.priced, self.at);
        }
        self.quickest = self.quickest.min(time);
        let is_quick = time < QUICK * self.quickest;
        if is_quick && self.is_starting() && self.is_limited && self.limit() < MOST_FIRST_SEATS {
            self.floor = self.limit() + 1.0;
        }
        match &mut self.phase {
            Phase::Raised { before, .. } if time < before.typical_time => {
                self.round.note_quick_answer(share)
            }
            Phase::Shedding(shedding) => shedding.note_answer(self.at),
            _ => {}
        }
        self.round.note_answer(price, time, share);
        if self.is_calm() {
            self.usual.note_answer(share * price);
        }
        if is_sample {
            self.spread.note(time, price);
        }
    }

    /// Calls from `began` have given up their seats, and have left `taken`.
    pub(super) fn note_freed(&mut self, began: Moment, taken: Taken) {
        self.round.note_end(began, self.taken.all - taken.all, taken.priced, self.at);
        self.taken = taken;
    }

    /// A call that held no seat has ended, and the next of its route will hold one.
    pub(super) fn add_seat(&mut self) {
        self.busy += 1.0;
    }

    pub(super) fn note_shed(&mut self, began: Moment) {
        if let Phase::Shedding(shedding) = &mut self.phase {
            shedding.note_error(began, self.at);
        }
        self.round.note_shed();
    }

    /// Seats that the app gives back are not stuck, though it answers nothing.
    pub(super) fn note_drop(&mut self) {
        self.moved_at = self.at;
    }

    pub(super) fn note_departure(&mut self) {
        self.round.note_departure();
    }

    /// Where samples have moved the prices, the same throughput keeps more or fewer seats busy.
    pub(super) fn note_mix(&mut self, mix: Mix) {
        self.mix = mix;
        self.busy *= mix.drift;
        self.round.reprice(mix.drift);
        self.reprice(mix.drift);
        if let Phase::Raised { before, .. } | Phase::Cut { before, .. } = &mut self.phase {
            *before = before.repriced(mix.drift);
        }
    }

    fn reprice(&mut self, factor: f64) {
        self.usual.reprice(factor);
        self.fleet_knee *= factor;
        self.begun_squares *= factor;
        self.last_round = self.last_round.repriced(factor);
        self.knee.iter_mut().for_each(|knee| knee.busy *= factor);
        // Prices that fall once a flood has gone were of its calls, and so was the knee.
        if self.is_held()
            && self.last_round.is_complete
            && !self.last_round.is_limited
            && factor < CLEAR
        {
            self.knee = None;
        }
    }

    pub(super) fn adopt_knee(&mut self, busy: f64) {
        self.fleet_knee = busy;
    }

    /// Starts from what another pod has seen in calm times.
    pub(super) fn adopt(&mut self, mix: Mix, busy: f64) {
        self.mix = mix;
        self.busy = self.busy.max(busy);
        self.is_priced = true;
    }
}
