//! What a pod tells other pods of its app, and what it takes from them.

use super::mix::Mix;
use super::quote::DEAREST;
use super::{Baseline, Basis, Capacity, FIRST_ANSWERS, Learned, MAX_ROUTES, Measured, QUICKEST};
use crate::{Moment, Seed};

/// Seconds for which the pod's own Q stands against the one that all pods have measured.
const FRESH: f64 = 40.0;
/// Prices of so many times the usual ones are of a bad spell, and not of chance.
const SLOW: f64 = 1.5;
/// Seconds. A baseline with a longer mean price is not believed.
const SLOWEST: f64 = 3600.0;

impl Measured {
    fn is_fresh(&self, now: Moment) -> bool {
        self.at.is_some_and(|at| now.seconds_since(at) < FRESH)
    }
}

impl Capacity {
    pub(crate) fn learned(&self) -> Learned {
        match self.measured {
            Some(measured) => Learned {
                per_pod: measured.q,
                basis: Basis::Measured,
                when_full: self
                    .seats
                    .busy_when_full()
                    .zip(self.mix)
                    .map(|(busy, mix)| busy / mix.mean),
            },
            None => {
                let per_pod = self.mix.map_or(0.0, |mix| self.seats.busy() / mix.mean);
                Learned { per_pod, basis: Basis::LowerBound, when_full: None }
            }
        }
    }

    /// The Q of the app at its best. `None` unless that is well measured, and it is as good as in its past.
    pub(crate) fn best_q(&self, now: Moment) -> Option<f64> {
        let measured =
            self.measured.filter(|it| it.is_fresh(now) && self.seats.is_well_measured())?;
        let is_slow = self.record.price().is_some_and(|usual| self.latency() > SLOW * usual);
        (!is_slow && measured.q >= self.record.throughput).then_some(measured.q)
    }

    /// The most requests of the usual mix that the app has answered in a second, in calm times.
    pub(crate) fn best_throughput(&self) -> f64 {
        self.record.throughput
    }

    /// What all pods have measured stands until this one knows better.
    pub(crate) fn adopt_q(&mut self, q: f64, now: Moment) {
        self.seats.adopt_knee(q * self.latency());
        if !self.measured.is_some_and(|own| own.is_fresh(now)) {
            self.measured = Some(Measured { q, at: None });
        }
    }

    pub(crate) fn forget_q(&mut self) {
        self.measured = None;
    }

    pub(crate) fn baseline(&self, seed: &Seed, now: Moment) -> Option<Baseline> {
        let mix = self.mix.filter(|_| self.has_mix())?;
        let routes = self.routes.prices(now).into_iter().take(MAX_ROUTES);
        Some(Baseline {
            latency: mix.mean,
            busy: self.seats.busy(),
            page: mix.page / mix.mean,
            routes: routes.map(|(key, price)| (seed.tag(key), (price / mix.mean) as f32)).collect(),
        })
    }

    pub(crate) fn adopt(&mut self, baseline: &Baseline, seed: &Seed, now: Moment) {
        let mean = baseline.latency;
        if self.has_mix() || !(QUICKEST..SLOWEST).contains(&mean) {
            return;
        }
        let page = mean * baseline.page.clamp(1.0, DEAREST);
        let mix = Mix {
            answers: FIRST_ANSWERS,
            mean,
            page,
            seated: page,
            drift: 1.0,
            typical_drift: 1.0,
        };
        self.mix = Some(mix);
        self.seats.adopt(mix, baseline.busy);
        for (tag, cost) in baseline.routes.iter().take(MAX_ROUTES).filter(|(_, cost)| *cost > 0.0) {
            self.routes.adopt(seed.slot(*tag), f64::from(*cost) * mean, now);
        }
    }
}
