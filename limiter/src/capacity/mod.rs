//! What requests cost the app, and how many it can work on at once.
//!
//! A *seat* is one request that the app is working on. A route's *price* is its mean time in a seat
//! while the app has no queue. Q is the seats that are busy in a full app, over the usual mix's price.

mod dear_flows;
mod first_calls;
mod hangs;
mod learned;
mod meter;
mod mix;
mod quote;
mod record;
mod report;
mod route;
mod route_keys;
mod routes;
mod seat;
mod seats;
mod sharing;
mod standing;

use std::collections::BTreeMap;

use self::dear_flows::DearFlows;
use self::first_calls::FirstCalls;
use self::hangs::{Hangs, Void};
pub use self::learned::{Baseline, Basis, Learned, MAX_ROUTES};
use self::meter::Meter;
use self::mix::Mix;
use self::quote::Eager;
pub(crate) use self::quote::{Kind, Quote};
use self::record::Record;
pub use self::report::{CpuWindow, Demand, LimitReport, NormalUser, Report};
pub(crate) use self::route_keys::RouteKeys;
use self::routes::Routes;
pub(crate) use self::seat::{Exit, Seat};
use self::seats::{Fullness, Seats};
use self::standing::Holders;
pub(crate) use self::standing::{Standing, Want};
use crate::Moment;

/// Answers that make a first mix, even in a flood.
const FIRST_ANSWERS: f64 = 32.0;
/// Fewer make only a rough price.
const FEW_ANSWERS: f64 = 8.0;
/// The mix is of the answers of about so many seconds, and at least of so many.
const MIX_SECONDS: f64 = 60.0;
const MIX_ANSWERS: f64 = 1024.0;
/// Seconds between two surveys of the mix, and between two looks for endless calls.
const SURVEY_EVERY: f64 = 0.25;
const FREE_EVERY: f64 = 1.0;
/// Seconds. Under this, a latency tells more of the node's scheduler than of the route.
const QUICKEST: f64 = 1e-5;

/// The parts of the policy and of the pod's state that bear on the seats.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Setting {
    pub(crate) is_overloaded: bool,
    pub(crate) has_overloaded_peer: bool,
    /// Callers have lately missed their deadlines.
    pub(crate) is_hurried: bool,
    /// A limit that the user wrote.
    pub(crate) concurrency: Option<u32>,
    pub(crate) written_q: Option<f64>,
    pub(crate) is_enforced: bool,
    /// Feedback has cut the pod's rate.
    pub(crate) is_rate_cut: bool,
    /// Someone waits who asks for more than usual, or the pod is overloaded.
    pub(crate) is_pushed: bool,
    /// Requests wait, or would if there were a queue to wait in.
    pub(crate) has_waiters: bool,
    /// Newcomers wait in line, and are let in as fast as the app is thought to have room.
    pub(crate) has_line: bool,
}

impl Setting {
    /// A queue inside the app would hold up regulars: this pod's, or those of one with the same database.
    fn keeps_to_knee(self) -> bool {
        self.is_overloaded || self.has_overloaded_peer || self.is_hurried
    }

    /// Weir sets the limit, and keeps requests beyond it from the app.
    fn can_cut(self) -> bool {
        self.is_enforced && self.concurrency.is_none()
    }
}

/// The Q of a full app.
#[derive(Clone, Copy, Debug)]
struct Measured {
    q: f64,
    /// `None` for one that this pod was told of.
    at: Option<Moment>,
}

#[derive(Debug)]
pub(crate) struct Capacity {
    routes: Routes,
    seats: Seats,
    holders: Holders,
    hangs: Hangs,
    dear_flows: DearFlows,
    seats_begun: u64,
    first_calls: FirstCalls,
    setting: Setting,
    /// Seats whose end cannot be seen, by when they are taken to be free.
    unseen: BTreeMap<(Moment, u32), Seat>,
    mix: Option<Mix>,
    measured: Option<Measured>,
    meter: Meter,
    record: Record,
    surveyed_at: Moment,
    freed_at: Moment,
    /// When the app last answered, or was idle.
    moved_at: Moment,
}

impl Capacity {
    pub(crate) fn new(now: Moment) -> Self {
        Self {
            routes: Routes::new(),
            seats: Seats::new(now),
            holders: Holders::default(),
            hangs: Hangs::default(),
            dear_flows: DearFlows::new(),
            seats_begun: 0,
            first_calls: FirstCalls::default(),
            setting: Setting::default(),
            unseen: BTreeMap::new(),
            mix: None,
            measured: None,
            meter: Meter::default(),
            record: Record::default(),
            surveyed_at: now,
            freed_at: now,
            moved_at: now,
        }
    }

    pub(crate) fn quote(&self, keys: RouteKeys, now: Moment) -> Quote {
        let guide = self.routes.guide(keys);
        let hanging = guide.and_then(|(key, _)| self.hangs.price(key));
        if let Some((price, mix)) = hanging.zip(self.mix) {
            return Quote { kind: Kind::Hanging, ..Quote::of(price, mix) };
        }
        let route = guide.map(|(_, route)| route);
        if route.is_some_and(|route| route.in_flight < route.free) {
            return Quote::POLL;
        }
        let Some(mix) = self.mix else { return Quote::UNKNOWN };
        match route.and_then(|route| route.price(now)) {
            Some(price) if route.is_some_and(|route| route.is_long) => {
                Quote { kind: Kind::Long, ..Quote::of(price, mix) }
            }
            Some(price) => {
                let is_rough = route.is_some_and(|route| route.answers < FEW_ANSWERS);
                Quote { is_rough, route: guide.map_or(0, |it| it.0), ..Quote::of(price, mix) }
            }
            None => Quote {
                kind: Kind::Unseen,
                ..Quote::of(self.routes.unseen_price(now).unwrap_or(mix.mean), mix)
            },
        }
    }

    /// For a call of a flow that asks for far more than it used to.
    pub(crate) fn quote_for_eager(&self, quote: Quote, flow: u64, now: Moment) -> Quote {
        let factor = if quote.is_watched() { self.dear_flows.factor(flow, now) } else { 1.0 };
        let dearer =
            self.mix.filter(|_| factor > 1.0).map(|mix| Quote::of(factor * quote.seconds, mix));
        Quote { route: quote.route, eager: Some(Eager { flow, factor }), ..dearer.unwrap_or(quote) }
    }

    fn taken(&self) -> f64 {
        self.routes.taken().all
    }

    /// Some seats are held by calls that may only be waiting.
    pub(crate) fn has_unpriced(&self) -> bool {
        self.taken() > self.routes.taken().priced
    }

    /// For a stranger's request.
    pub(crate) fn limit(&self) -> f64 {
        self.setting.concurrency.map_or_else(|| self.seats.limit(), f64::from)
    }

    pub(crate) fn has_seat(&self, want: Want) -> bool {
        let quote = want.quote;
        match self.setting.concurrency {
            _ if quote.kind == Kind::Waiting => true,
            Some(most) if self.taken() + f64::from(self.hangs.hung) >= most.into() => false,
            _ if quote.kind == Kind::Hanging => self.hangs.has_seat(),
            Some(_) => true,
            None => {
                let taken = self.taken_for(quote);
                self.holders.has_seat(want, &self.seats, taken, self.setting.is_overloaded)
            }
        }
    }

    /// Calls that may only be waiting must not keep out those that are known to be work.
    fn taken_for(&self, quote: &Quote) -> f64 {
        // Its route may have become long while it waited, and then it would add no priced seat.
        let is_passing =
            self.has_unpriced() && quote.is_work() && !self.routes.is_long(quote.route);
        if is_passing { self.routes.taken().priced } else { self.taken() }
    }

    /// Brings all that time alone changes up to `now`. Call it before anything that follows.
    pub(crate) fn tick(&mut self, setting: Setting, now: Moment) {
        self.setting = setting;
        let taken = self.routes.taken();
        self.seats.pass_time(taken, setting, now);
        if self.hangs.is_blocking() {
            self.seats.begin_anew(taken);
        }
        self.holders.pass_time(&self.seats, now);
        if taken.all > taken.priced
            && now.seconds_since(self.freed_at) >= FREE_EVERY
            && !self.is_late(now)
        {
            self.freed_at = now;
            self.routes.free_calls(|route| route.is_endless(now));
            self.note_free_calls(taken.all);
        }
        if self.hangs.is_due(self.latency(), now) {
            self.look_for_hangs(now);
        }
        if self.seats.needs_review() {
            self.review(now);
        }
        while let Some(first) = self.unseen.first_entry().filter(|first| first.key().0 <= now) {
            let seat = first.remove();
            self.end(seat, Exit::Answered { is_page: false }, now);
        }
    }

    fn look_for_hangs(&mut self, now: Moment) {
        let Some(mix) = self.mix.filter(|_| self.is_priced()) else { return };
        let rate = self.usual_throughput() / mix.answers;
        let usual = hangs::Usual {
            work: self.seats.usual_work(),
            throughput: self.usual_throughput(),
            rate: &|route| rate * self.routes.in_mix(route).0,
            work_beside: &|route| {
                let (uses, price) = self.routes.in_mix(route);
                rate * (mix.answers * mix.mean - uses * price)
            },
        };
        let Some(void) = self.hangs.look(usual, now) else { return };
        let (Void::Hung(calls) | Void::Blocked(calls)) = &void;
        for (seat, _) in calls {
            if let Void::Hung(_) = void {
                self.routes.end(seat.entry, None, now);
                seat.standing.into_iter().for_each(|it| self.holders.remove(it));
            } else {
                self.routes.end_samples(seat.entry, false, now);
            }
        }
        // The oldest call of each route has the last word.
        for (seat, price) in calls.iter().rev() {
            self.routes.restore_price(seat.entry.route, *price, now);
        }
        self.survey(now);
        self.seats.begin_anew(self.routes.taken());
    }

    /// By its latest answers, and by the calls that it has.
    pub(crate) fn is_late(&self, now: Moment) -> bool {
        self.hangs.is_app_late(now)
    }

    /// It changes when the routes that hang do.
    pub(crate) fn hangs_version(&self) -> u64 {
        self.hangs.version
    }

    /// The routes that hang, and whether they are held back.
    pub(crate) fn hanging_routes(&self) -> (usize, bool) {
        (self.hangs.count(), self.hangs.is_held())
    }

    /// The seconds that a quick answer of this price takes.
    pub(crate) fn quick_time(&self, quote: &Quote) -> f64 {
        const MARGIN: f64 = 0.9;
        let is_sure = self.is_priced() && !quote.is_guess();
        if is_sure { MARGIN * quote.seconds * self.seats.typical_stretch().powi(2) } else { 0.0 }
    }

    /// When a seat is next freed by time alone.
    pub(crate) fn next_change(&self) -> Option<Moment> {
        self.unseen.first_key_value().map(|((at, _), _)| *at)
    }

    pub(crate) fn note_arrival(&mut self, quote: &Quote) {
        self.seats.note_arrival(quote.work_seconds(), quote.eager.is_some());
    }

    fn review(&mut self, now: Moment) {
        let Some(finding) = self.seats.review() else { return };
        self.routes.withdraw_free_calls(finding.is_late && finding.was_cut, now);
        if !finding.is_late && self.routes.taken().all > self.routes.taken().priced {
            let before = self.taken();
            self.routes.free_calls(|route| route.only_waits(now));
            self.note_free_calls(before);
        }
        if let Some(factor) = finding.reprice {
            self.routes.reprice(factor, now);
            self.survey(now);
        }
        if finding.has_changed {
            self.meter = Meter::default();
        }
        match finding.fullness {
            Fullness::Full(stint) => {
                self.meter.note(stint, now);
                self.measured = self.meter.q(now).map(|q| Measured { q, at: Some(now) });
            }
            Fullness::HasRoom => (self.measured, self.meter) = Default::default(),
            Fullness::Unknown => {}
        }
    }

    fn note_free_calls(&mut self, taken_before: f64) {
        if self.taken() < taken_before {
            self.seats.note_freed(Moment::default(), self.routes.taken());
        }
    }

    fn has_mix(&self) -> bool {
        self.mix.is_some_and(|mix| mix.answers >= FIRST_ANSWERS)
    }

    fn survey(&mut self, now: Moment) {
        let seconds = now.seconds_since(std::mem::replace(&mut self.surveyed_at, now));
        let memory = (MIX_SECONDS * self.throughput().unwrap_or_default()).max(MIX_ANSWERS);
        let Some(mix) = self.routes.survey(memory, now) else { return };
        self.seats.note_mix(mix);
        if let Some(busy) = self.seats.calm_busy() {
            self.record.note(seconds, mix.mean, busy / mix.mean);
        }
        // Another pod's mix stands until this one has its own.
        if mix.answers >= FIRST_ANSWERS || !self.has_mix() {
            self.mix = Some(mix);
        }
    }

    /// Requests of the usual mix that the app can answer in a second, as far as it has shown.
    pub(crate) fn throughput(&self) -> Option<f64> {
        self.mix.map(|mix| self.seats.most_busy() / mix.mean)
    }

    /// The most that it could answer. `None` for an app that may have room for anything.
    pub(crate) fn ceiling(&self) -> Option<f64> {
        let written = self.setting.concurrency.map(f64::from);
        let busy = self.seats.ceiling().into_iter().chain(written).reduce(f64::min)?;
        Some(busy / self.mix?.mean)
    }

    /// Requests of the usual mix that the app answers in a second of calm.
    pub(crate) fn usual_throughput(&self) -> f64 {
        self.mix.map_or(0.0, |mix| self.seats.usual_work() / mix.mean)
    }

    /// Requests that the app has beyond the limit, where nothing keeps them out.
    pub(crate) fn excess(&self) -> f64 {
        (self.taken() - self.limit()).max(0.0)
    }

    /// The app has been seen with no queue, so its prices can be trusted.
    pub(crate) fn is_priced(&self) -> bool {
        self.seats.is_priced()
    }

    /// All its answers may have stood in a queue from before the policy came.
    pub(crate) fn has_had_no_calm(&self) -> bool {
        self.latency() > route::LONG && !self.is_priced()
    }

    /// Of a call's time over its route's price.
    pub(crate) fn variance(&self) -> f64 {
        self.seats.variance()
    }

    /// The mean price of the calls that have lately had the seats, in seconds.
    pub(crate) fn seated_price(&self) -> f64 {
        self.seats.seated_price()
    }

    /// The mean time of the calls that usually have the seats, in seconds.
    pub(crate) fn turnover(&self) -> f64 {
        self.seats.turnover()
    }

    /// The mean price of the usual mix, in seconds.
    pub(crate) fn latency(&self) -> f64 {
        self.mix.map_or(0.0, |mix| mix.mean)
    }

    /// A page's price, in requests of the usual mix. `None` until the app has answered enough.
    pub(crate) fn requests_per_page(&self) -> Option<f64> {
        self.mix.filter(|_| self.has_mix()).map(|mix| mix.page / mix.mean)
    }

    pub(crate) fn is_measured(&self) -> bool {
        self.measured.is_some()
    }

    /// `None` until the app has been full.
    pub(crate) fn workers(&self) -> Option<f64> {
        Some(self.measured?.q * self.mix?.mean)
    }

    /// Under half of the seats are taken.
    pub(crate) fn is_idle(&self) -> bool {
        self.taken() < self.limit() / 2.0
    }

    /// The app has stopped answering. One late answer says little, since a request may just be slow.
    pub(crate) fn is_stuck(&self, now: Moment) -> bool {
        let grace = if self.taken() > 1.0 { 0.3 } else { 1.0 };
        self.taken() > 0.0 && now.seconds_since(self.moved_at) > grace + 1.5 * self.latency()
    }
}
