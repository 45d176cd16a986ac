//! What requests cost the app, how much it can take, and the feedback that retunes the pod.
//!
//! A request costs its route's price over the *unit*, the time of one of the requests that Q
//! counts. Q does not say what it was measured on, so the knee picks the unit. A Q that is
//! learned counts requests of the usual mix.

mod in_flight;
mod knee;
mod learner;
mod learning;
mod prices;
mod report;
mod route_keys;
mod sampled_cpu;
mod surge;
mod tuner;

use std::time::Duration;

pub(crate) use self::in_flight::Release;
use self::in_flight::{Count, InFlight, in_time};
use self::knee::Knee;
use self::learner::Learner;
pub use self::learner::{Basis, Learned};
use self::prices::{Grade, Mix, Prices, Sample};
pub use self::report::{Demand, LimitReport, NormalUser, Report};
pub(crate) use self::route_keys::RouteKeys;
pub use self::sampled_cpu::{CpuSample, CpuWindow, SampledCpu};
use self::surge::Surge;
pub use self::tuner::{Reason, Retune, Tuner};
use crate::request::{Seed, Tag};
use crate::{Cost, Moment};

/// In a [`Baseline`]: the most used ones.
pub const MAX_ROUTES: usize = 512;
/// Answers that make a first mix, even in a flood.
const FIRST_ANSWERS: f64 = 32.0;
/// No request costs more than this, or less than its inverse.
const DEAREST: f64 = 100.0;
/// Seconds of work that may wait for each of the app's workers, since timers release in batches.
const BACKLOG: f64 = 0.01;

/// How far past its known workers an app that keeps up is tried.
const STEP: f64 = 1.1;

/// How the app and its users behave in calm times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    /// The time of a request that costs 1, in seconds.
    pub latency: f64,
    /// Requests a second: at learned costs, and at 1 each.
    pub demand: (f64, f64),
    /// Routes, and their cost against that time.
    pub routes: Vec<(Tag, f32)>,
    /// The cost of a page, by which a visitor's pace is judged.
    pub page: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Half a page or less.
    Cheap,
    Ordinary,
    Costly,
    /// Never answered so far.
    Unseen,
    /// Its latency says nothing of its work: it is so configured, or so slow.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quote {
    pub(crate) kind: Kind,
    seconds: f64,
    /// Its price in pages, and in requests of the usual mix.
    pub(crate) pages: f64,
    pub(crate) requests: f64,
    /// By the generous reading of Q, and never above 1: a slow route may only be waiting.
    pub(crate) calm: Cost,
    /// The same by the reading in use. The app has shown that it can take such demand.
    pub(crate) usual: Cost,
    pub(crate) full: Cost,
    /// For a stage whose rate the user wrote.
    pub(crate) plain: Cost,
}

impl Quote {
    pub(crate) fn fixed(cost: Cost) -> Self {
        let (pages, requests) = (cost.requests(), cost.requests());
        let (calm, usual, full, plain) = (cost, cost, cost, cost);
        Self { kind: Kind::Opaque, seconds: 0.0, pages, requests, calm, usual, full, plain }
    }

    /// How many such requests may be with the app for each of its workers.
    pub(crate) fn per_worker(&self) -> f64 {
        if self.seconds > 0.0 { 1.0 + BACKLOG / self.seconds } else { 2.0 }
    }
}

/// What is known of an answer, or of a caller who left without one.
#[derive(Clone, Copy)]
pub(crate) struct Observation {
    pub(crate) route: Option<RouteKeys>,
    pub(crate) seconds: f64,
    pub(crate) is_success: Option<bool>,
    pub(crate) is_page: bool,
    /// Of the kind that calm times bring.
    pub(crate) is_usual: bool,
    pub(crate) is_contended: bool,
    pub(crate) has_waiters: bool,
}

#[derive(Debug)]
pub(crate) struct Capacity {
    pub(crate) surge: Surge,
    /// The pod has found that it began in a flood. For the scheduler to take.
    pub(crate) was_calm_false: bool,
    prices: Prices,
    knee: Knee,
    /// With the written Q that it began from.
    learner: Option<(Option<f64>, Learner)>,
    in_flight: InFlight,
    q: f64,
    /// What the pod's stages let through, and the fraction that feedback has left of that.
    rate: f64,
    tuning: f64,
    mix: Option<Mix>,
    /// In seconds. It is zero while there is no mix.
    unit: f64,
    /// The same by the knee alone, whatever Q can have meant.
    knee_unit: f64,
    /// Of the latest request that was counted as work, in seconds.
    latency: f64,
    surging_until: Moment,
    swamped_until: Moment,
    surveyed_at: Moment,
    unsurveyed: usize,
}

/// A price that is 1 but for noise is 1, so that uniform requests get exactly the pod's rate.
fn bounded(units: f64) -> f64 {
    if (0.9..1.1).contains(&units) { 1.0 } else { units.clamp(1.0 / DEAREST, DEAREST) }
}

impl Capacity {
    pub(crate) fn new() -> Self {
        let (surge, knee, in_flight, surveyed_at) = Default::default();
        let prices = Prices::new();
        Self {
            surge,
            prices,
            knee,
            in_flight,
            learner: None,
            was_calm_false: false,
            q: 1.0,
            rate: 0.0,
            tuning: 1.0,
            mix: None,
            unit: 0.0,
            knee_unit: 0.0,
            surveyed_at,
            unsurveyed: 0,
            latency: 0.0,
            surging_until: Moment::default(),
            swamped_until: Moment::default(),
        }
    }

    /// `rate` is what the pod's stages let through.
    pub(crate) fn set_rate(&mut self, q: f64, rate: f64, tuning: f64) {
        (self.q, self.rate, self.surge.rate, self.tuning) = (q, rate, rate, tuning);
        self.follow_learner();
    }

    pub(crate) fn quote(&self, keys: RouteKeys, now: Moment) -> Quote {
        let Some(mix) = self.mix else {
            return Quote { kind: Kind::Unseen, ..Quote::fixed(Cost::ONE) };
        };
        let (price, page) =
            (self.prices.of(keys, 2.0 * self.knee.busy.max(4.0), now), mix.generous());
        let seconds = price.or(self.prices.of_unseen()).unwrap_or(mix.mean);
        let kind = match price.map(|price| price / page) {
            None => Kind::Unseen,
            Some(_) if mix.is_long_poll(seconds) => Kind::Opaque,
            Some(..=0.5) => Kind::Cheap,
            Some(..=1.5) => Kind::Ordinary,
            Some(_) => Kind::Costly,
        };
        // What costly requests are let off is spread over the rest, so the mix adds up as it is.
        let capped = (seconds + mix.excess).min(page);
        Quote {
            kind,
            seconds,
            pages: bounded(seconds / page),
            requests: seconds / mix.mean,
            calm: Cost::of(bounded(capped / page)),
            usual: Cost::of(bounded(capped / self.unit)),
            full: Cost::of(bounded(seconds / self.unit)),
            plain: Cost::ONE,
        }
    }

    /// See [`Report::reading`].
    pub(crate) fn reading(&self) -> Option<f64> {
        self.mix.filter(|mix| mix.answers >= FIRST_ANSWERS).map(|mix| self.unit / mix.mean)
    }

    pub(crate) fn requests_per_page(&self) -> f64 {
        self.mix.map_or(1.0, |mix| mix.generous() / mix.mean)
    }

    /// The pages that the app can work on at once.
    pub(crate) fn concurrency(&self) -> Option<u32> {
        let mix = self.mix.filter(|mix| mix.answers >= FIRST_ANSWERS && !self.is_open())?;
        Some((self.workers() * (1.0 + BACKLOG / mix.generous())).ceil() as u32)
    }

    /// Those that the pod's rate keeps busy.
    fn workers(&self) -> f64 {
        let (rate, unit) = (self.rate, self.least_unit());
        self.learner().map_or(rate * unit, |it| it.workers(rate, unit))
    }

    fn least_unit(&self) -> f64 {
        self.unit.min(self.knee_unit)
    }

    /// How long a request may have to wait for a busy worker.
    pub(crate) fn turnover(&self) -> Duration {
        Duration::from_secs_f64(2.0 * self.knee.job)
    }

    pub(crate) fn tick(&mut self, now: Moment) {
        self.learner.iter_mut().for_each(|(_, learner)| learner.tick(now));
        let round = (2 * self.turnover()).max(Duration::from_secs(1));
        // What waits in a deep queue inside the app is no long poll.
        self.in_flight.age(round.max(Duration::from_secs_f64(self.latency.min(10.0))), now);
        let Count { all, unseen, .. } = self.in_flight.count();
        let is_new_demand = self.surge.may_overload() || f64::from(unseen) > self.workers();
        if is_new_demand && f64::from(all) > self.workers() + 1.0 {
            self.surging_until = now + round;
            if self.overdue(now) > 0.0 {
                self.swamped_until = now + round;
            }
        }
    }

    pub(crate) fn overdue(&self, now: Moment) -> f64 {
        self.in_flight.overdue(now)
    }

    /// The app has stopped answering. One late answer says little, since a request may just be slow.
    pub(crate) fn is_stuck(&self, now: Moment) -> bool {
        self.overdue(now) > if self.in_flight.count().all > 1 { 0.3 } else { 1.0 }
    }

    /// New demand has put the app behind. One that is slow for its own reasons is not swamped.
    pub(crate) fn is_swamped(&self, now: Moment) -> bool {
        now < self.swamped_until
    }

    /// The requests with the app, for each worker that it may be given work for. A request that
    /// calm times did not show waits while this is at its [`Quote::per_worker`].
    pub(crate) fn crowding(&self, is_pressed: bool, now: Moment) -> f64 {
        let workers = match is_pressed || self.is_swamped(now) {
            _ if self.mix.is_none() => return 0.0,
            _ if self.learner().is_some_and(Learner::holds_load) => self.workers(),
            true if self.overdue(now) > 0.0 => self.workers(),
            // An app that keeps up is given more, so that the knee can find what it has.
            true => STEP * self.workers(),
            // As in TCP's slow start: a surge may go only so far past what has been answered in time.
            false if now < self.surging_until => {
                STEP * self.workers().max(self.in_flight.proven()) + 1.0
            }
            false => return 0.0,
        };
        f64::from(self.in_flight.count().all) / workers
    }

    /// The part of [`Self::crowding`] that is demand that calm times did not show.
    pub(crate) fn extra_share(&self) -> f64 {
        let Count { all, extra, .. } = self.in_flight.count();
        f64::from(extra) / f64::from(all.max(1))
    }

    /// `None` for a request that is not counted as work.
    pub(crate) fn begin(
        &mut self,
        quote: &Quote,
        is_extra: bool,
        is_contended: bool,
        now: Moment,
    ) -> Option<Release> {
        let price = (quote.kind != Kind::Unseen).then_some(quote.seconds);
        let is_work = quote.kind != Kind::Opaque || is_extra && quote.seconds > 0.0;
        is_work.then(|| self.in_flight.begin(price, is_extra, is_contended, now))
    }

    /// For a request that never reached the app after all.
    pub(crate) fn cancel(&mut self, release: Option<Release>) {
        release.into_iter().for_each(|release| self.in_flight.end(release, true));
    }

    /// Returns its latency in requests of the usual mix.
    pub(crate) fn end(
        &mut self,
        quote: &Quote,
        release: Option<Release>,
        seen: Observation,
        now: Moment,
    ) -> f64 {
        // Below this, latency says more about the node's scheduler than about the route.
        let seconds = seen.seconds.max((0.1 / self.q).min(0.002));
        self.latency = release.map_or(self.latency, |_| seconds);
        let is_priced = !matches!(quote.kind, Kind::Unseen | Kind::Opaque);
        let is_late = seconds > in_time(quote.seconds);
        let is_in_time = is_priced && !is_late && seen.is_success.is_some();
        let others = self.in_flight.count().all;
        release.into_iter().for_each(|release| self.in_flight.end(release, is_in_time));
        if let Some(release) = release.filter(|_| is_priced && quote.kind != Kind::Costly) {
            self.in_flight.note_probe(release, is_in_time);
        }
        if release.is_some() && seen.route.is_some() && seen.is_success.is_none() {
            self.tell_learner(others, |learner| learner.note_departure(seconds, others, now));
        }
        // A caller who leaves at once must not make a costly route look cheap.
        let Some(route) = seen.route.filter(|_| seen.is_success.is_some() || is_late) else {
            return 0.0;
        };
        let Release { load, is_troubled, .. } = release.unwrap_or_default();
        let is_free = f64::from(load) <= (0.8 * self.knee.busy).max(1.0);
        let sample = Sample {
            seconds,
            load: load.into(),
            is_free,
            grade: Grade {
                is_success: seen.is_success == Some(true),
                is_sure: is_free || !is_troubled,
            },
        };
        // The first answers on a route are all that an open pod knows of the app's room.
        if let Some(release) =
            release.filter(|it| it.is_unseen && self.is_open() && self.reading().is_none())
        {
            let is_in_time =
                self.prices.surveyed_of(route).is_none_or(|price| seconds <= in_time(price));
            self.in_flight.note_probe(
                Release { load: others, ..release },
                is_in_time && sample.grade.is_success,
            );
        }
        self.prices.learn(route, sample, !(seen.is_contended && self.surge.is_on()), now);
        // A learned Q is in terms of the mix, and must not drift with who gets through a flood.
        let is_usual = match self.learner {
            Some(_) => !seen.is_contended && !self.surge.is_on(),
            None => !seen.is_contended || seen.is_usual,
        };
        if is_usual || self.reading().is_none() {
            self.prices.note_use(route, seen.is_page && sample.grade.is_success);
        }
        if let Some(price) = self.prices.sure_of(route).filter(|_| quote.kind != Kind::Opaque) {
            let (supposed, is_late) = (self.q * self.least_unit(), seconds > in_time(price));
            self.knee.note_answer((price, seconds), is_late, seen.is_contended, supposed, now);
        }
        if load > 0 && seen.is_success.is_some() {
            self.measure(route, sample, others, &seen, now);
        }
        self.survey(now);
        self.mix.map_or(1.0, |mix| seconds / mix.mean)
    }

    /// Seldom enough that its walk through the routes costs each answer little.
    fn survey(&mut self, now: Moment) {
        self.unsurveyed += 1;
        if self.unsurveyed * 4 < self.prices.len() || now.seconds_since(self.surveyed_at) < 0.02 {
            return;
        }
        (self.unsurveyed, self.surveyed_at) = (0, now);
        let mix = self.prices.survey(30.0 * self.q + 8.0 * FIRST_ANSWERS);
        // Another pod's mix stands until this one has its own.
        let is_better = |mix: &Mix| mix.answers >= FIRST_ANSWERS || self.reading().is_none();
        let mix = mix.filter(is_better);
        self.mix = mix.or(self.mix);
        if let (Some(mix), Some((_, learner))) = (mix, &mut self.learner) {
            self.prices.accept_survey();
            learner.remix(mix.cheapening);
            (self.unit, self.knee_unit) = (mix.mean, mix.mean);
        } else if let (Some(mix), None) = (self.mix, &self.learner) {
            self.knee_unit = self.knee.workers(self.q * mix.strict(), now) / self.q;
            self.unit = self.knee_unit.max(mix.cheap).min(mix.generous());
        }
    }

    pub(crate) fn baseline(&self, seed: &Seed) -> Option<Baseline> {
        let calm = self.surge.calm_rate();
        let routes = self.prices.learned().into_iter().take(MAX_ROUTES);
        self.mix.filter(|_| self.reading().is_some()).map(|mix| Baseline {
            page: mix.generous() / self.unit,
            latency: self.learner().map_or(self.unit, |learner| learner.price(self.unit)),
            demand: (calm, calm),
            routes: routes
                .map(|(key, price)| (seed.tag(key), (price / self.unit) as f32))
                .collect(),
        })
    }

    /// For a new pod, which may have no calm time to learn in.
    pub(crate) fn adopt(&mut self, baseline: &Baseline, seed: &Seed, now: Moment) {
        if self.reading().is_some() || !(1e-6..3600.0).contains(&baseline.latency) {
            return;
        }
        let unit = baseline.latency;
        self.mix = Some(Mix {
            answers: FIRST_ANSWERS,
            mean: unit,
            cheap: unit,
            page: unit * baseline.page.clamp(1.0, DEAREST),
            ..Mix::default()
        });
        (self.unit, self.knee_unit) = (unit, unit);
        self.knee.adopt(self.q * unit);
        self.learner.iter_mut().for_each(|(_, learner)| learner.adopt_latency(unit));
        self.surge.adopt(baseline.demand.0);
        for (tag, cost) in baseline.routes.iter().take(MAX_ROUTES).filter(|(_, cost)| *cost > 0.0) {
            self.prices.adopt(seed.slot(*tag), bounded(f64::from(*cost)) * unit, now);
        }
    }
}
