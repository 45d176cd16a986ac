//! How many requests the app may have at once.
//!
//! This file keeps the accounts of calls, and [`time`] those of time. [`judge`] decides, round by
//! round, which [`Phase`] comes next, and [`limit`] gives the seats in each.

mod departures;
mod judge;
mod knee;
mod limit;
mod round;
mod shedding;
mod silence;
mod spread;
mod time;
mod usual;

use self::departures::Departures;
pub(super) use self::judge::Fullness;
use self::knee::Knee;
use self::round::{Figures, LATE, Round};
use self::shedding::Shedding;
use self::silence::Silence;
use self::spread::Spread;
use self::usual::Usual;
use super::Setting;
use super::mix::Mix;
use crate::Moment;

/// Seats for each that is busy, as in TCP's BBR.
const GAIN: f64 = 2.0;
/// Under this share of the knee, the app is taken to have no queue.
const CLEAR: f64 = 0.7;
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
    pub(super) began: Moment,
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
    was_cut: bool,
    /// The last time that its errors turned out not to come from load.
    refuted: Option<Shedding>,
    usual: Usual,
    /// The usual work when answers were last on time. It falls as an app slows, and demand does not.
    timely_work: f64,
    spread: Spread,
    mix: Mix,
    /// Fading sums of the prices of the calls that have begun, and of their squares.
    begun: f64,
    begun_squares: f64,
    quickest: f64,
    departures: Departures,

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
    silence: Silence,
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
            was_cut: false,
            refuted: None,
            usual: Usual::default(),
            timely_work: 0.0,
            spread: Spread::default(),
            mix: Mix::default(),
            begun: 0.0,
            begun_squares: 0.0,
            quickest: f64::MAX,
            departures: Departures::default(),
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
            silence: Silence::new(now),
            calm_at: now,
            stalls: 0,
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

    pub(super) fn is_deserted(&self) -> bool {
        self.departures.are_most()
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

    /// It has been neither calm nor full.
    fn is_new(&self) -> bool {
        !self.is_priced && self.knee.is_none()
    }

    fn is_starting(&self) -> bool {
        self.is_open() && self.is_new() && self.spread.samples < FIRST_SAMPLES
    }

    /// A queue holds up every call. A run of slow calls leaves the typical one as it was.
    fn holds_up_all(&self, round: Figures) -> bool {
        round.typical_stretch > LATE * self.spread.typical_stretch()
    }

    /// Where a few slow calls take most of the time, the load swings with them and not with a queue.
    /// Quick calls end first, so samples under the usual load alone would leave early prices low.
    fn swinging_load(&self) -> Option<f64> {
        /// The mean stretch is so many times the typical one.
        const SKEWED: f64 = 1.5;
        let round = self.last_round;
        let has_been_full = self.is_priced && self.knee.is_some() || self.setting.keeps_to_knee();
        let has_queue = has_been_full || round.is_limited || self.holds_up_all(round);
        let is_skewed = round.stretch() > SKEWED * round.typical_stretch;
        (round.is_complete && is_skewed && !has_queue).then_some(round.load)
    }

    /// How far the time of a call that begins now will tell its route's price. `answers` are those
    /// that the price has so far, and `None` for a route that needs a first sample at any load.
    /// `new_answers` are those of its section, if that is new.
    pub(super) fn sample_weight(&self, answers: Option<f64>, new_answers: Option<f64>) -> f64 {
        let swing = self.swinging_load();
        let usual = self.usual.load().max(swing.unwrap_or(0.0));
        let clear = match self.knee.filter(|_| swing.is_none()) {
            Some(knee) => (CLEAR * knee.busy).round(),
            None if self.is_calm() && self.spread.samples < EARLY_SAMPLES => EARLY_LOAD * usual,
            None => usual,
        };
        // Other pods may fill a shared database while this one has few calls in it.
        let is_contended = self.setting.keeps_to_knee() && self.was_limited;
        // A flood on a new section never lets the seats clear, and one answer makes a poor price.
        let is_at_knee = self.is_held()
            && self.setting.is_overloaded
            && new_answers.is_some_and(|answers| answers < ENOUGH_SAMPLES);
        let is_wanted = |answers: f64| {
            let is_rough = answers < ENOUGH_SAMPLES * (1.0 + self.variance());
            // Behind a line the seats are often clear. If the knee were too high, samples would
            // raise the prices, and those the knee.
            let is_clear =
                (self.taken.all < clear.max(1.0) || self.is_starting()) && !self.setting.has_line;
            is_clear && (!is_contended || is_rough) || is_at_knee
        };
        let clear = (EARLY_LOAD * usual).max(CLEAR * self.knee().unwrap_or(0.0));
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

    pub(super) fn typical_stretch(&self) -> f64 {
        self.spread.typical_stretch()
    }

    /// Calls that hang have left the seats, and what the round has seen of them is void.
    pub(super) fn begin_anew(&mut self, taken: Taken) {
        self.taken = taken;
        self.round = Round::after_settling(taken.priced, self.at);
        self.moved_at = self.at;
    }

    pub(super) fn note_arrival(&mut self, price: f64, is_eager: bool) {
        self.round.note_arrival(price, is_eager);
    }

    pub(super) fn note_begin(&mut self, price: f64, taken: Taken) {
        /// The sums are over about 50 calls.
        const KEPT: f64 = 0.98;
        self.taken = taken;
        self.silence.note_begin();
        self.begun = self.begun * KEPT + price;
        self.begun_squares = self.begun_squares * KEPT + price.powi(2);
    }

    pub(super) fn note_answer(&mut self, Work { price, time, began, share, is_sample }: Work) {
        self.end_silence(began);
        self.departures.note_answer(time);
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

    pub(super) fn note_departure(&mut self, waited: f64) {
        self.departures.note(waited);
        self.round.note_departure();
    }

    /// Where samples have moved the prices, the same throughput keeps more or fewer seats busy.
    pub(super) fn note_mix(&mut self, mix: Mix) {
        self.mix = mix;
        self.busy *= mix.drift;
        self.round.follow(mix);
        self.reprice(mix.drift);
        if let Phase::Raised { before, .. } | Phase::Cut { before, .. } = &mut self.phase {
            *before = before.following(mix);
        }
    }

    fn reprice(&mut self, factor: f64) {
        self.usual.reprice(factor);
        self.timely_work *= factor;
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
