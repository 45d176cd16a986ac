//! Routes whose calls have stopped coming back, while other routes' still do.
//!
//! Their calls may hold the app's workers, or nothing at all, and only trying tells. So they leave
//! the seats, and have an [`Allowance`] of their own.

mod allowance;
mod evidence;

use std::collections::VecDeque;

use self::allowance::{Allowance, Others};
use self::evidence::{Answers, Evidence};
use super::Seat;
use crate::Moment;

/// A call is overdue after so many times its price, or the mix's, and longer where times vary.
const OVERDUE: f64 = 4.0;
/// A price from few calls may be far off, so its patience grows by this times the price's own variance.
const DOUBT: f64 = 16.0;
/// However much times vary, it is overdue after this part of the time that callers have waited.
const OF_CALLERS_PATIENCE: f64 = 1.0 / 3.0;
/// Another route's call is stuck once it has stayed so many times as long as that.
const STUCK: f64 = 1.5;
/// In an app that has fallen silent, its last answers' lateness counts for so many times less.
const SILENCE: f64 = 2.0;
/// Routes that can hang at once. If more do, it is the app.
const MAX_ROUTES: usize = 16;
/// So it is too if they had more than this share of its usual work.
const MOST_OF_WORK: f64 = 0.9;
/// A hang is certain once a call has stayed so many times as long as that.
const CONFIRMED: f64 = 2.0;
/// Answers in time that end a hang.
const RECOVERY: u32 = 3;
/// Seconds between two looks: at least, and for each call that they go through.
const LOOK_EVERY: f64 = 0.002;
const LOOK_PER_CALL: f64 = 2e-5;

/// A call that the app has, whose route has a price.
#[derive(Clone, Copy, Debug)]
struct Call {
    seat: Seat,
    price: f64,
    /// Seconds after which it is overdue.
    patience: f64,
    /// Its number among the calls that were not hung when they began, and among its route's.
    serial: u32,
    turn: u32,
    /// Its caller asks for no more than usual, or came in calm times.
    is_telling: bool,
    is_hung: bool,
}

impl Call {
    fn route(&self) -> u64 {
        self.seat.entry.route
    }

    /// Its age, over its patience.
    fn lateness(&self, now: Moment) -> f64 {
        now.seconds_since(self.seat.began) / self.patience
    }

    /// One of a route's first calls that stays on and on, with no hang found, had too low a price.
    fn is_overdue(&self, now: Moment) -> bool {
        const FIRST_CALLS: u32 = 32;
        let lateness = self.lateness(now);
        lateness > 1.0 && (self.is_hung || self.turn >= FIRST_CALLS || lateness < 2.0 * CONFIRMED)
    }
}

#[derive(Debug)]
struct Hang {
    route: u64,
    /// From before it hung: its price, and the seats that it kept busy.
    price: f64,
    usual: f64,
    /// In a row.
    timely_answers: u32,
    /// One of its calls has stayed so long that no slowness of the whole app explains it.
    is_confirmed: bool,
}

/// What the app does in calm times.
#[derive(Clone, Copy)]
pub(super) struct Usual<'a> {
    /// The seats that it keeps busy.
    pub(super) work: f64,
    /// All calls in a second, and one route's.
    pub(super) throughput: f64,
    pub(super) rate: &'a dyn Fn(u64) -> f64,
    /// The seats that all routes but this one keep busy.
    pub(super) work_beside: &'a dyn Fn(u64) -> f64,
}

/// What is expected of a call as it begins.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    /// Its route's price, and the mix's.
    pub(super) price: f64,
    pub(super) latency: f64,
    pub(super) variance: f64,
    /// Its number among its route's calls.
    pub(super) turn: u32,
    pub(super) is_telling: bool,
}

/// Calls whose time says nothing of their routes' prices, each with the price that it began at.
pub(super) enum Void {
    /// They have left the seats.
    Hung(Vec<(Seat, f64)>),
    /// They wait behind those.
    Blocked(Vec<(Seat, f64)>),
}

#[derive(Debug, Default)]
pub(super) struct Hangs {
    /// The oldest first.
    calls: VecDeque<Call>,
    serial: u32,
    routes: Vec<Hang>,
    /// The calls of routes that hang, or did while they were in flight.
    pub(super) hung: u32,
    allowance: Allowance,
    answers: Answers,
    looked_at: Moment,
    is_blocking: bool,
    /// That of a call of the usual mix.
    patience: f64,
    /// The seconds after which a caller last gave up on a call that was far over its price.
    callers_patience: Option<f64>,
    /// It changes when the routes that hang do.
    pub(super) version: u64,
}

impl Hangs {
    /// From before it hung. `None` unless it hangs.
    pub(super) fn price(&self, route: u64) -> Option<f64> {
        self.routes.iter().find(|hang| hang.route == route).map(|hang| hang.price)
    }

    pub(super) fn hangs(&self, route: u64) -> bool {
        self.price(route).is_some()
    }

    pub(super) fn count(&self) -> usize {
        self.routes.len()
    }

    /// Other routes were late, so those that hang are held back.
    pub(super) fn is_held(&self) -> bool {
        self.allowance.is_held()
    }

    /// Other routes get no answers, so the app shows nothing of its capacity.
    pub(super) fn is_blocking(&self) -> bool {
        self.is_blocking
    }

    /// The latest answers were late, or calls that no answer has overtaken are.
    pub(super) fn is_app_late(&self, now: Moment) -> bool {
        let first = self.calls.partition_point(|call| call.seat.began <= self.answers.last_work);
        let unheard = self.calls.range(first..).filter(|call| !call.is_hung).take(2);
        self.answers.are_late() && !self.answers.is_silent(self.patience, now)
            || unheard.filter(|call| call.lateness(now) > 0.5).count() == 2
    }

    pub(super) fn has_seat(&self) -> bool {
        self.allowance.has_seat(self.hung)
    }

    pub(super) fn begin(&mut self, seat: Seat, expected: Expected) {
        let Expected { price, latency, variance, turn, is_telling } = expected;
        self.patience = OVERDUE * (1.0 + variance) * latency;
        let doubt = 1.0 + DOUBT * variance / f64::from(turn.max(1));
        let longest = self.callers_patience.map_or(f64::MAX, |it| OF_CALLERS_PATIENCE * it);
        let patience = (self.patience * (price / latency).max(1.0) * doubt)
            .min(longest.max(OVERDUE * price.max(latency)));
        let is_telling = is_telling && !self.is_blocking();
        let is_hung = self.hangs(seat.entry.route);
        self.hung += u32::from(is_hung);
        self.serial = self.serial.wrapping_add(u32::from(!is_hung));
        let serial = self.serial;
        self.calls.push_back(Call { seat, price, patience, serial, turn, is_telling, is_hung });
    }

    /// Returns the seat as the accounts have it. `None` if it was hung, and so has left them.
    /// `typical` is a usual answer's time over its price.
    pub(super) fn end(
        &mut self,
        seat: Seat,
        is_answered: bool,
        typical: f64,
        now: Moment,
    ) -> Option<Seat> {
        let found = self.calls.binary_search_by_key(&seat.number, |call| call.seat.number);
        let Some(call) = found.ok().and_then(|index| self.calls.remove(index)) else {
            return Some(seat);
        };
        if !call.is_hung {
            if is_answered {
                self.answers.note(&call, typical, now);
            } else if call.is_telling {
                self.note_unanswered(&call, now);
            }
            return Some(call.seat);
        }
        self.hung -= 1;
        let is_timely = is_answered && call.lateness(now) < 1.0;
        for hang in self.routes.iter_mut().filter(|hang| hang.route == call.route()) {
            hang.timely_answers = if is_timely { hang.timely_answers + 1 } else { 0 };
        }
        if !is_timely {
            self.allowance.note_end(self.hung, now.seconds_since(seat.began), is_answered, now);
        }
        None
    }

    fn note_unanswered(&mut self, call: &Call, now: Moment) {
        let waited = now.seconds_since(call.seat.began);
        if waited > CONFIRMED * OVERDUE * call.price
            && self.callers_patience.replace(waited).is_none()
        {
            for call in &mut self.calls {
                call.patience = call.patience.min((waited / CONFIRMED).max(OVERDUE * call.price));
            }
        }
    }

    pub(super) fn is_due(&self, latency: f64, now: Moment) -> bool {
        let every = (latency / 2.0).max(LOOK_EVERY).max(LOOK_PER_CALL * self.calls.len() as f64);
        let is_old = |call: &Call| now.seconds_since(call.seat.began) > OVERDUE * latency;
        (!self.routes.is_empty() || self.calls.front().is_some_and(is_old))
            && now.seconds_since(self.looked_at) >= every
    }

    pub(super) fn look(&mut self, usual: Usual, now: Moment) -> Option<Void> {
        self.looked_at = now;
        let evidence = Evidence::gather(&self.calls, &self.answers, now);
        self.end_recovered(&evidence, now);
        let hanging = self.routes.iter().map(|hang| hang.usual).sum::<f64>();
        let is_silent = |it: &Evidence| self.answers.is_silent(it.patience / 2.0, now);
        let own = |it: &Evidence| (usual.rate)(it.route) * it.price;
        let all = |it: &Evidence| own(it) + (usual.work_beside)(it.route);
        let is_first = self.routes.is_empty();
        let is_certain = |it: &Evidence| {
            // Workers go by the routes' work in an app that runs, and by their calls in one that stalls.
            let share = (own(it) / all(it)).max((usual.rate)(it.route) / usual.throughput);
            it.is_plain(own(it)) || is_first && is_silent(it) && it.has_taken_workers(share)
        };
        let is_likely = |it: &Evidence| {
            it.lateness > self.stretch(now)
                && (it.stands_out(own(it)) || is_first && is_silent(it) && it.blocks(own(it)))
        };
        let found = evidence.iter().filter(|it| !self.hangs(it.route)).filter(|it| {
            self.routes.len() < MAX_ROUTES
                && (is_certain(it) || is_likely(it))
                && own(it) + hanging < MOST_OF_WORK * all(it)
        });
        let found = found.max_by(|a, b| (a.overdue / own(a)).total_cmp(&(b.overdue / own(b))));
        if let Some(it) = found {
            let hang = Hang {
                route: it.route,
                price: it.price,
                usual: own(it),
                timely_answers: 0,
                is_confirmed: is_certain(it),
            };
            return Some(self.set_apart(hang, it.patience));
        } else if self.routes.is_empty() {
            return None;
        }
        let was_blocking = self.is_blocking();
        let others = self.others(usual.work - hanging, now);
        self.is_blocking =
            others.stuck_since.is_some() && self.answers.is_silent(self.patience, now);
        self.allowance.review(self.hung, others, now);
        (self.is_blocking() && !was_blocking).then(|| self.void_samples())
    }

    /// How far the whole app is late, which explains as much of one route.
    fn stretch(&self, now: Moment) -> f64 {
        let is_silent = self.answers.is_silent(self.patience / 2.0, now);
        (self.answers.stretch() / if is_silent { SILENCE } else { 1.0 }).max(1.0)
    }

    fn end_recovered(&mut self, evidence: &[Evidence], now: Moment) {
        let stretch = self.stretch(now);
        let before = self.routes.len();
        self.routes.retain_mut(|hang| {
            let own = evidence.iter().find(|it| it.route == hang.route);
            let lateness = own.map_or(0.0, |it| it.lateness) / stretch;
            hang.is_confirmed |= lateness > CONFIRMED;
            let has_recovered = hang.timely_answers >= RECOVERY
                && own.is_none_or(|it| it.overdue <= hang.usual / 2.0);
            !has_recovered && (hang.is_confirmed || lateness > 0.5)
        });
        self.version += (before - self.routes.len()) as u64;
        if self.routes.is_empty() {
            self.allowance = Allowance::default();
            self.is_blocking = false;
        }
    }

    fn set_apart(&mut self, hang: Hang, patience: f64) -> Void {
        let route = hang.route;
        self.routes.push(hang);
        self.version += 1;
        let calls = self.calls.iter_mut().filter(|call| call.route() == route && !call.is_hung);
        let seats = Vec::from_iter(calls.map(|call| {
            call.is_hung = true;
            call.patience = patience;
            (call.seat, call.price)
        }));
        self.hung += seats.len() as u32;
        Void::Hung(seats)
    }

    fn void_samples(&mut self) -> Void {
        let calls = self.calls.iter_mut().filter(|call| !call.is_hung);
        Void::Blocked(Vec::from_iter(calls.map(|call| {
            let before = (call.seat, call.price);
            call.seat.entry.weight = 0.0;
            call.is_telling = false;
            before
        })))
    }

    /// `usual` is the seats that the routes which do not hang usually keep busy.
    fn others(&self, usual: f64, now: Moment) -> Others {
        let prompt = self.answers.last_prompt(None);
        let calls = || self.calls.iter().filter(|call| !call.is_hung);
        let hung = || self.calls.iter().filter(|call| call.is_hung);
        let stuck = |call: &&Call| call.lateness(now) > STUCK;
        let is_piling = |count: usize| count as f64 > 2.0 * usual + usual.sqrt() + 1.0;
        let unheard = calls().filter(|call| call.seat.began > prompt);
        let age = hung().next().map_or(0.0, |call| now.seconds_since(call.seat.began));
        let piled = self.routes.iter().map(|hang| hang.usual * (age / hang.price).max(1.0));
        let is_piled_up = is_piling(calls().filter(stuck).count());
        // A cache's quick answers can go on while no worker is free.
        let last_served = if is_piled_up {
            calls().find(stuck).map_or(prompt, |it| it.seat.began.min(prompt))
        } else {
            prompt
        };
        Others {
            prompt,
            are_idle: unheard.clone().next().is_none(),
            hung_for: age,
            served_beside: hung().filter(|call| call.seat.began < self.answers.last_work).count()
                as f64,
            are_held_up: is_piling(calls().count())
                && calls().any(|call| call.lateness(now) > 0.25)
                || unheard.clone().any(|call| call.lateness(now) > 0.5),
            stuck_since: (is_piled_up
                || unheard.take(2).filter(stuck).count() == 2
                    && self.answers.is_silent(self.patience, now))
            .then(|| calls().rfind(stuck).map(|call| call.seat.began))
            .flatten(),
            answered_at: self.answers.at,
            beside: hung().filter(|call| call.seat.began < last_served).count() as f64,
            usual_hung: piled.sum(),
            least: self.routes.iter().map(|hang| hang.usual + 1.0).sum(),
        }
    }
}
