//! What requests cost the app, learned from its latency, and how many it can work on at once.
//!
//! Q is measured on the usual mix of requests, so in calm times each counts as 1. What is learned
//! here applies only once demand has surged, and only to demand that calm times did not show.

mod baseline;
mod demand;
mod route_keys;
mod workload;

use std::time::Duration;

use self::demand::Demand;
pub(crate) use self::route_keys::RouteKeys;
use self::route_keys::{RecentRoutes, UNSEEN};
pub(crate) use self::workload::Release;
use self::workload::{Kind, Workload};
use crate::fading::{Fading, NEARLY_NONE};
use crate::table::Table;
use crate::{Cost, Moment};

const MAX_ROUTES: usize = 4096;
/// Samples that a route's latency is the mean of.
const ROUTE_MEMORY: f64 = 32.0;
/// With fewer samples, a coarser route is the better guide.
const ROUTE_SAMPLES: f64 = 3.0;
/// Answers that make a first baseline, even in a flood.
const FIRST_ANSWERS: u64 = 32;
/// Prices err high. An app that is kept exactly full makes regulars wait for a worker.
const MARKUP: f64 = 1.2;
/// Over the requests that the app has at once when it is served at its rate.
const HEADROOM: f64 = 1.5;

// In seconds.
const CALM_MEMORY: f64 = 60.0;
/// A fast app may be given this much work at once, since timers release it in batches.
pub(crate) const HARMLESS_BACKLOG: f64 = 0.018;
const STALL: f64 = 0.3;
const FORGET_ROUTES_AFTER: f64 = 3600.0;
/// Below this, latency says more about the scheduler than about the app.
const SHORTEST_UNIT: f64 = 0.003;

// In units of the mean calm latency.
/// Up to this, a route costs 1.
const ORDINARY: f64 = 1.5;
const QUICK: f64 = 2.0;
/// A request's part in the mean stops here, or a few long polls would make all else look free.
const OUTLIER: f64 = 8.0;
const OPAQUE: f64 = 16.0;
const DEAREST: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default)]
struct Route {
    samples: f64,
    /// The recent mean, with any wait inside the app. So prices rise as the app falls behind.
    latency: f64,
    /// In units, from times when the app kept up.
    calm_cost: f64,
    last_used: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quote {
    /// With nothing learned.
    pub(crate) plain: Cost,
    pub(crate) calm: Cost,
    pub(crate) current: Cost,
    pub(crate) kind: Kind,
}

impl Quote {
    pub(crate) fn fixed(cost: Cost) -> Self {
        Self { plain: cost, calm: cost, current: cost, kind: Kind::Opaque }
    }
}

#[derive(Debug)]
pub(crate) struct Pricing {
    pub(crate) demand: Demand,
    pub(crate) workload: Workload,
    pub(crate) recent_routes: RecentRoutes,
    routes: Table<Route>,
    answers: u64,
    /// The mean calm latency, and the weight of the samples in it.
    latency: f64,
    latency_weight: Fading,
    /// The same, over the last few answers.
    recent_latency: f64,
    /// The seconds that cost 1.
    unit: f64,
    concurrency: Option<u32>,
}

fn price(units: f64) -> Cost {
    if units <= ORDINARY {
        return Cost::ONE;
    }
    // The ramp joins 1 at `ORDINARY` to the true cost at twice the usual.
    Cost::of(units.min(1.0 + (units - ORDINARY) * 2.0).clamp(1.0, DEAREST))
}

impl Pricing {
    pub(crate) fn new(rate: f64) -> Self {
        let mut pricing = Self {
            demand: Demand::default(),
            workload: Workload::default(),
            routes: Table::new(MAX_ROUTES),
            recent_routes: RecentRoutes::default(),
            answers: 0,
            latency: 0.0,
            latency_weight: Fading::default(),
            recent_latency: 0.0,
            unit: 0.0,
            concurrency: None,
        };
        pricing.set_rate(rate);
        pricing
    }

    pub(crate) fn set_rate(&mut self, rate: f64) {
        self.demand.set_rate(rate);
        self.update_unit();
    }

    /// After a change to the rate, the calm latency or the count of answers.
    fn update_unit(&mut self) {
        // Even an app with one worker takes its rate of shorter requests.
        self.unit = self.latency.max(SHORTEST_UNIT).max(0.85 / self.demand.rate);
        let usual = (self.demand.rate * (HEADROOM * self.unit).max(HARMLESS_BACKLOG)) as u32;
        self.concurrency = (self.answers >= FIRST_ANSWERS).then_some(usual.saturating_add(2));
    }

    /// The finest route with enough samples, or else the finest that has any.
    fn guide(&self, keys: RouteKeys) -> Option<&Route> {
        let mut routes = keys.distinct().filter_map(|key| self.routes.get(key)).peekable();
        let finest = routes.peek().copied();
        routes.find(|route| route.samples >= ROUTE_SAMPLES).or(finest)
    }

    #[inline(always)]
    pub(crate) fn quote(&self, keys: RouteKeys) -> Quote {
        let own = self.routes.get(keys.finest()).filter(|route| route.samples >= ROUTE_SAMPLES);
        let own = own.or_else(|| self.guide(keys));
        let kind = match own.map(|route| route.calm_cost) {
            None => Kind::Unseen,
            Some(..=ORDINARY) => Kind::Ordinary,
            Some(..=OPAQUE) => Kind::Costly,
            Some(_) => Kind::Opaque,
        };
        let Some(route) = own.or_else(|| self.routes.get(UNSEEN)) else {
            return Quote { kind, ..Quote::fixed(Cost::ONE) };
        };
        let marked_up = route.latency * MARKUP;
        // The common case takes no division.
        let is_dear = marked_up > ORDINARY * self.unit;
        let current = if is_dear { price(marked_up / self.unit) } else { Cost::ONE };
        Quote { plain: Cost::ONE, calm: price(route.calm_cost), current, kind }
    }

    /// For demand that calm times did not show.
    pub(crate) fn extra_cost(&self, quote: Quote, is_pressed: bool, now: Moment) -> Cost {
        let is_due =
            || matches!(quote.kind, Kind::Ordinary | Kind::Costly) && self.demand.is_bursting(now);
        if quote.current == quote.plain || is_pressed || is_due() {
            quote.current
        } else {
            quote.plain
        }
    }

    /// The requests that the app can work on at once. It errs high.
    pub(crate) fn concurrency(&self) -> Option<u32> {
        self.concurrency
    }

    /// New demand has given the app more than it can work on, and it is falling behind. An app that
    /// is slow for other reasons, or is holding long polls, is not swamped.
    #[inline(always)]
    pub(crate) fn is_swamped(&self, in_flight: u32, now: Moment) -> bool {
        let Some(most) = self.concurrency().filter(|most| in_flight >= *most) else { return false };
        let unit = self.unit;
        self.workload.is_congested(unit, now)
            && (self.demand.is_surging(now) || self.workload.count(Kind::Unseen, unit, now) >= most)
    }

    pub(crate) fn is_stalled(&self, now: Moment) -> bool {
        self.workload.is_congested(self.unit, now)
            && self.workload.awaited(self.unit, now).is_some_and(|waited| waited > STALL)
    }

    /// Whether extra demand must wait for the app.
    #[inline(always)]
    pub(crate) fn is_full(&self, in_flight: u32, now: Moment) -> bool {
        let Some(most) = self.concurrency().filter(|most| in_flight.saturating_mul(2) >= *most)
        else {
            return false;
        };
        let [ordinary, costly] =
            [Kind::Ordinary, Kind::Costly].map(|kind| self.workload.count(kind, self.unit, now));
        // Costly requests count twice, since a wait behind them would be long.
        let is_busy = 2 * costly >= most && self.demand.is_surging(now)
            || ordinary + 2 * costly >= most && self.demand.is_bursting(now);
        is_busy || self.is_swamped(in_flight, now)
    }

    #[inline(always)]
    pub(crate) fn note_release(&mut self, quote: Quote, now: Moment) -> Release {
        self.workload.note_release(quote.kind, self.unit, now)
    }

    pub(crate) fn is_slow(&self, latency: Duration, quote: Quote) -> bool {
        self.answers > 0 && latency.as_secs_f64() > quote.current.requests() * self.unit
    }

    /// Returns what the request cost, where its latency was its own doing.
    pub(crate) fn note_answer(
        &mut self,
        keys: RouteKeys,
        release: Release,
        latency: Duration,
        is_strained: bool,
        now: Moment,
    ) -> Option<Cost> {
        let latency = latency.as_secs_f64() + NEARLY_NONE;
        let unit = if self.answers == 0 { self.unit.max(latency) } else { self.unit };
        let is_congested = self.workload.is_congested(unit, now);
        if latency <= QUICK * unit {
            self.workload.note_quick_answer();
        }
        self.answers += 1;
        let sample = latency.min(OUTLIER * unit);
        self.recent_latency += (sample - self.recent_latency) / self.answers.min(64) as f64;
        if self.answers <= FIRST_ANSWERS || !(is_strained && self.demand.is_surging(now)) {
            self.latency +=
                (sample - self.latency) / self.latency_weight.add(1.0, CALM_MEMORY, now);
            self.update_unit();
        }

        if release.is_bystander && is_strained && latency > QUICK * unit {
            return None;
        }
        // When the whole app slows down, no route has become dearer than another.
        let is_calm = !is_congested && !is_strained && self.recent_latency < ORDINARY * unit;
        let recent_unit = unit.max(self.recent_latency);
        let latency = latency.min(DEAREST * unit);
        let is_unseen = self.routes.get(keys.coarsest()).is_none();
        let worth = |route: &Route| {
            route.samples * (1.0 - now.seconds_since(route.last_used) / FORGET_ROUTES_AFTER)
        };
        for key in keys.distinct().chain(is_unseen.then_some(UNSEEN)) {
            let route = self.routes.entry(key, worth);
            route.last_used = now;
            route.samples = (route.samples + 1.0).min(ROUTE_MEMORY);
            route.latency += (latency - route.latency) / route.samples;
            if route.samples <= ROUTE_SAMPLES {
                route.calm_cost = route.latency / recent_unit;
            } else if is_calm {
                route.calm_cost += (latency / unit - route.calm_cost) / route.samples;
            }
        }
        (!is_congested).then(|| price(latency / recent_unit))
    }
}
