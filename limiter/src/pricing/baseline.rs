//! What one pod has learned of the app, for a new pod that may have no calm time to learn in.

use super::route_keys::UNSEEN;
use super::{CALM_MEMORY, DEAREST, FIRST_ANSWERS, Pricing, ROUTE_SAMPLES, Route};
use crate::fleet::{Baseline, MAX_ROUTES};
use crate::{Moment, Seed};

impl Pricing {
    pub(crate) fn baseline(&self, seed: &Seed) -> Option<Baseline> {
        let is_learned =
            |(slot, route): &(u64, &Route)| *slot != UNSEEN && route.samples >= ROUTE_SAMPLES;
        let mut routes: Vec<_> = self.routes.iter().filter(is_learned).collect();
        routes.sort_by(|a, b| b.1.samples.total_cmp(&a.1.samples));
        let routes = routes.into_iter().take(MAX_ROUTES);
        (self.answers >= FIRST_ANSWERS).then(|| Baseline {
            latency: self.latency,
            demand: self.demand.calm_rates(),
            routes: routes.map(|(slot, route)| (seed.tag(slot), route.calm_cost as f32)).collect(),
        })
    }

    /// It counts as a few samples, so what this pod then sees for itself soon outweighs it.
    pub(crate) fn adopt(&mut self, baseline: &Baseline, seed: &Seed, now: Moment) {
        if self.answers >= FIRST_ANSWERS {
            return;
        }
        self.answers = FIRST_ANSWERS;
        (self.latency, self.recent_latency) = (baseline.latency, baseline.latency);
        self.latency_weight.add(FIRST_ANSWERS as f64, CALM_MEMORY, now);
        self.demand.adopt(baseline.demand);
        self.update_unit();
        let unit = self.unit;
        for (tag, cost) in baseline.routes.iter().take(MAX_ROUTES) {
            let calm_cost = f64::from(*cost).min(DEAREST);
            *self.routes.entry(seed.slot(*tag), |route| route.samples) = Route {
                samples: ROUTE_SAMPLES,
                latency: calm_cost * unit,
                calm_cost,
                last_used: now,
            };
        }
    }
}
