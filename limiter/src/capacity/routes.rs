//! What each route takes an app that has no queue, and the seats that its calls hold.

use std::time::Duration;

use super::mix::{Mix, survey};
use super::route::{ENOUGH_CALLS, LONG, Route};
use super::route_keys::{RouteKeys, UNSEEN};
use super::seats::Taken;
use crate::Moment;
use crate::table::Table;

const MAX_ROUTES: usize = 4096;
/// Another pod's price counts as so many answers, so this pod's own soon outweigh it.
const ADOPTED_ANSWERS: f64 = 8.0;
/// Seconds for which a route that is not used stays worth its place.
const KEPT_FOR: f64 = 3600.0;
const STAYS_WORK_FOR: Duration = Duration::from_secs(3600);
/// A route's stretch is the mean of so many answers. A poll takes as long under any load, so one
/// with a larger stretch than this is work.
const STRETCH_ANSWERS: f64 = 8.0;
const WORK_STRETCH: f64 = 1.3;

/// One call's part in the accounts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) keys: RouteKeys,
    /// The route among whose calls in flight it counts.
    pub(super) route: u64,
    /// As a sample of its route's price. 0 for a call that is none.
    pub(super) weight: f64,
    is_unseen: bool,
}

impl Entry {
    /// For a call that the accounts leave out.
    pub(super) fn apart(keys: RouteKeys, route: u64) -> Self {
        Self { keys, route, weight: 0.0, is_unseen: false }
    }
}

/// What the end of a call has done to the seats.
pub(super) struct Ended {
    /// The part of a seat's work that it stands for.
    pub(super) share: f64,
    /// Its route has become work, and has one call fewer that needs no seat.
    pub(super) has_withdrawn_call: bool,
}

#[derive(Debug)]
pub(super) struct Routes {
    table: Table<Route>,
    /// The seats that all calls in flight hold, and those of them that are known to be work.
    seats: u32,
    priced_seats: u32,
}

fn take_for_work(route: &mut Route, now: Moment) {
    (route.is_work_until, route.is_long, route.free) = (now + STAYS_WORK_FOR, false, 0);
}

impl Routes {
    pub(super) fn new() -> Self {
        Self { table: Table::new(MAX_ROUTES), seats: 0, priced_seats: 0 }
    }

    pub(super) fn taken(&self) -> Taken {
        Taken { all: self.seats.into(), priced: self.priced_seats.into() }
    }

    /// The finest route that has had enough calls, or else the coarsest.
    pub(super) fn guide(&self, keys: RouteKeys) -> Option<(u64, &Route)> {
        let mut routes = keys.distinct().filter_map(|key| Some((key, self.table.get(key)?)));
        routes.find(|(key, route)| route.seen >= ENOUGH_CALLS || *key == keys.coarsest())
    }

    pub(super) fn route(&self, keys: RouteKeys) -> Option<&Route> {
        self.guide(keys).map(|(_, route)| route)
    }

    pub(super) fn is_long(&self, key: u64) -> bool {
        self.table.get(key).is_some_and(|route| route.is_long)
    }

    /// What routes have cost when they were first seen.
    pub(super) fn unseen_price(&self, now: Moment) -> Option<f64> {
        self.table.get(UNSEEN)?.price(now).filter(|price| *price < LONG)
    }

    fn entry(&mut self, key: u64, now: Moment) -> &mut Route {
        let worth = |route: &Route| match route.is_in_use() {
            true => f64::MAX,
            false => (1.0 + route.samples) * (KEPT_FOR - now.seconds_since(route.at)),
        };
        self.table.entry(key, worth).update(now)
    }

    pub(super) fn section(&self, keys: RouteKeys) -> Option<&Route> {
        self.table.get(keys.coarsest())
    }

    pub(super) fn begin(
        &mut self,
        keys: RouteKeys,
        weight: f64,
        is_pushed: bool,
        is_priced: bool,
        now: Moment,
    ) -> Entry {
        let guide = self.guide(keys);
        let entry = Entry {
            keys,
            route: guide.map_or(keys.coarsest(), |(key, _)| key),
            weight,
            is_unseen: guide.is_none(),
        };
        if entry.is_unseen {
            self.entry(UNSEEN, now).begin_sample(weight);
        }
        for key in keys.distinct() {
            let route = self.entry(key, now);
            route.is_new |= is_priced && route.seen == 0;
            route.seen = route.seen.saturating_add(1);
            if weight > 0.0 {
                route.begin_sample(weight);
            }
        }
        self.change(entry.route, |route| {
            route.in_flight += 1;
            route.is_pushed = is_pushed;
        });
        entry
    }

    /// Keeps the sums of seats right, and returns the route as it was.
    fn change(&mut self, key: u64, change: impl FnOnce(&mut Route)) -> Option<Route> {
        let route = self.table.get_mut(key)?;
        let before = *route;
        change(route);
        self.seats = (self.seats + route.seats()).saturating_sub(before.seats());
        self.priced_seats =
            (self.priced_seats + route.priced_seats()).saturating_sub(before.priced_seats());
        Some(before)
    }

    pub(super) fn end_samples(&mut self, entry: Entry, is_answered: bool, now: Moment) {
        let keys = entry.keys.distinct().chain(entry.is_unseen.then_some(UNSEEN));
        for key in keys.filter(|_| entry.weight > 0.0) {
            self.change(key, |route| route.update(now).end_sample(entry.weight, is_answered));
        }
    }

    /// `stretch` is its time over its price, if it was answered.
    pub(super) fn end(&mut self, entry: Entry, stretch: Option<f64>, now: Moment) -> Ended {
        self.end_samples(entry, stretch.is_some(), now);
        let mut has_withdrawn_call = false;
        let before = self.change(entry.route, |route| {
            route.in_flight = route.in_flight.saturating_sub(1);
            route.left_pages = route.left_pages.saturating_sub(1);
            route.stretch += stretch.map_or(0.0, |it| (it - route.stretch) / STRETCH_ANSWERS);
            if route.has_queue() {
                take_for_work(route, now);
            }
            has_withdrawn_call = route.free > 0 && !route.only_waits(now);
            route.free -= u32::from(has_withdrawn_call);
        });
        let share = match before.filter(|route| route.in_flight > 0) {
            Some(route) => f64::from(route.priced_seats()) / f64::from(route.in_flight),
            // Its route was pushed out by others that were all in use too.
            None => {
                self.seats = self.seats.saturating_sub(1);
                1.0
            }
        };
        Ended { share, has_withdrawn_call }
    }

    pub(super) fn note_page(&mut self, entry: Entry) {
        self.change(entry.route, |route| route.is_page = true);
    }

    /// A download or a stream ends once its caller has left. Pages that go on are work.
    pub(super) fn note_left_page(&mut self, entry: Entry, now: Moment) {
        self.change(entry.route, |route| {
            route.left_pages += 1;
            if route.left_pages >= ENOUGH_CALLS.max(route.in_flight / 2) {
                take_for_work(route, now);
            }
        });
    }

    /// Each route that `is_waiting` may have twice its present calls with no seat.
    pub(super) fn free_calls(&mut self, is_waiting: impl Fn(&Route) -> bool) {
        self.table
            .values_mut()
            .filter(|route| is_waiting(route) && !route.is_pushed)
            .for_each(|route| route.free = route.free.max(2 * route.in_flight));
        self.count_seats();
    }

    /// A route that was taken to be waiting is work if its own calls have become late, or if it
    /// keeps growing in an app that `stays_late` under a cut.
    pub(super) fn withdraw_free_calls(&mut self, stays_late: bool, now: Moment) {
        let is_work =
            |route: &Route| route.stretch > WORK_STRETCH || stays_late && route.seats() > 0;
        for route in
            self.table.values_mut().filter(|it| it.free > 0 && it.only_waits(now) && is_work(it))
        {
            route.is_work_until = now + STAYS_WORK_FOR;
            route.free = route.free.min(route.in_flight);
        }
    }

    pub(super) fn take_all_for_work(&mut self, now: Moment) {
        for route in self.table.values_mut() {
            (route.is_work_until, route.free) = (now + STAYS_WORK_FOR, 0);
        }
        self.count_seats();
    }

    fn count_seats(&mut self) {
        self.seats = self.table.iter().map(|(_, route)| route.seats()).sum();
        self.priced_seats = self.table.iter().map(|(_, route)| route.priced_seats()).sum();
    }

    /// Every route takes so many times as long as its price says.
    pub(super) fn reprice(&mut self, factor: f64, now: Moment) {
        for route in self.table.values_mut().filter(|route| route.answers > 0.0 && route.free == 0)
        {
            route.update(now).reprice(factor);
        }
    }

    /// For a route whose calls have hung, and so say nothing of its price.
    pub(super) fn restore_price(&mut self, key: u64, price: f64, now: Moment) {
        self.change(key, |route| route.update(now).set_price(price));
    }

    /// Its calls in the usual mix, and their price there. A long route's counts for nothing.
    pub(super) fn in_mix(&self, key: u64) -> (f64, f64) {
        let route = self.table.get(key);
        let price =
            |route: &Route| route.surveyed_price.map(|it| if route.is_long { 0.0 } else { it });
        route.and_then(|route| Some((route.uses, price(route)?))).unwrap_or_default()
    }

    /// Counts a call as part of the usual mix.
    pub(super) fn note_use(&mut self, entry: Entry, is_page: bool) {
        if let Some(route) = self.table.get_mut(entry.route) {
            route.uses += 1.0;
            route.page_uses += f64::from(is_page);
        }
    }

    pub(super) fn survey(&mut self, memory: f64, now: Moment) -> Option<Mix> {
        let mix = survey(self.table.values_mut(), memory, now);
        self.count_seats();
        mix
    }

    /// Keys and prices, the most used first.
    pub(super) fn prices(&self, now: Moment) -> Vec<(u64, f64)> {
        let mut routes = Vec::from_iter(self.table.iter().filter(|(key, _)| *key != UNSEEN));
        routes.sort_by(|(_, a), (_, b)| (b.uses + b.answers).total_cmp(&(a.uses + a.answers)));
        routes.into_iter().filter_map(|(key, route)| Some((key, route.price(now)?))).collect()
    }

    pub(super) fn adopt(&mut self, key: u64, price: f64, now: Moment) {
        self.entry(key, now);
        self.change(key, |route| route.assume(price, ADOPTED_ANSWERS));
    }
}
