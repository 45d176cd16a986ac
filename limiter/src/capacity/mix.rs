//! The usual traffic, and which routes stand so far from it that they may only be waiting.

use super::QUICKEST;
use super::route::{ENOUGH_CALLS, Route};
use crate::Moment;

/// A page's price is that of this quantile of pages.
const PAGE_QUANTILE: f64 = 0.75;
/// A long route takes so many times the mean of all cheaper ones.
const LONG_FACTOR: f64 = 16.0;

/// Prices are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mix {
    /// The answers that it is drawn from.
    pub(super) answers: f64,
    pub(super) mean: f64,
    /// It is never under `mean`.
    pub(super) page: f64,
    /// The mean price of the calls that are in the seats at any moment.
    pub(super) seated: f64,
    /// The factor by which samples have moved its prices since the last survey.
    pub(super) drift: f64,
    /// The same for the typical call's price, which a few dear routes hardly move.
    pub(super) typical_drift: f64,
}

/// Forgets all uses but the latest `memory`. Routes that only wait are left out of the mix.
pub(super) fn survey<'a>(
    routes: impl Iterator<Item = &'a mut Route>,
    memory: f64,
    now: Moment,
) -> Option<Mix> {
    let used = routes.filter(|route| route.uses > 0.0);
    let mut routes = Vec::from_iter(used.filter_map(|route| Some((route.price(now)?, route))));
    let kept = (memory / routes.iter().map(|(_, route)| route.uses).sum::<f64>()).min(1.0);
    routes.sort_by(|a, b| a.0.total_cmp(&b.0));

    let mut sums = Sums::default();
    routes.retain_mut(|(price, route)| {
        route.uses *= kept;
        route.page_uses *= kept;
        let stands_out = *price >= route.long() && *price * sums.uses > LONG_FACTOR * sums.prices;
        route.is_long = stands_out && route.seen >= ENOUGH_CALLS && now >= route.is_work_until;
        if !route.is_long {
            route.free = route.free.min(route.in_flight);
            sums.add(*price, route);
        }
        !route.is_long
    });

    let mut pages = PAGE_QUANTILE * sums.page_uses;
    let page = routes.iter().find(|(_, route)| {
        pages -= route.page_uses;
        pages < 0.0
    });
    let mean = (sums.prices / sums.uses).max(QUICKEST);
    (sums.prices > 0.0).then(|| Mix {
        answers: sums.uses,
        mean,
        page: page.map_or(mean, |(price, _)| price.max(mean)),
        seated: sums.squared_prices / sums.prices,
        drift: sums.prices / sums.earlier_prices,
        typical_drift: (sums.log_drifts / sums.uses).exp(),
    })
}

/// Over routes, each weighed by its uses.
#[derive(Default)]
struct Sums {
    uses: f64,
    page_uses: f64,
    prices: f64,
    squared_prices: f64,
    earlier_prices: f64,
    log_drifts: f64,
}

impl Sums {
    fn add(&mut self, price: f64, route: &mut Route) {
        let earlier = route.surveyed_price.replace(price).unwrap_or(price);
        self.uses += route.uses;
        self.page_uses += route.page_uses;
        self.prices += route.uses * price;
        self.squared_prices += route.uses * price.powi(2);
        self.earlier_prices += route.uses * earlier;
        self.log_drifts += route.uses * (price / earlier).ln();
    }
}
