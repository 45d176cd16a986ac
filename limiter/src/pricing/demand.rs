//! How much is asked of the pod now, against calm times.

use super::{CALM_MEMORY, Quote};
use crate::Moment;
use crate::fading::{Fading, fade};
use crate::plan::PAGE_LOAD;

/// Demand surges above this multiple of its calm level.
const SURGE: f64 = 1.5;

#[derive(Debug, Default)]
pub(crate) struct Demand {
    /// The pod's, per second.
    pub(crate) rate: f64,
    /// At calm prices, and at current ones.
    recent: Fading,
    priced: Fading,
    /// The part of `recent` whose clients are each in line with their history.
    usual: Fading,
    /// Sums over calm times: demand at calm prices and with nothing learned, and the seconds.
    calm: f64,
    calm_plain: f64,
    calm_seconds: f64,
    last_request: Option<Moment>,
}

impl Demand {
    /// Seconds. A small pod takes longer to see enough requests.
    fn memory(&self) -> f64 {
        (100.0 / self.rate).max(0.2)
    }

    /// For each request that reaches the pod's stages, whether or not it passes them.
    pub(crate) fn note(&mut self, quote: Quote, is_usual: bool, is_pressed: bool, now: Moment) {
        let memory = self.memory();
        self.recent.add(quote.calm.requests(), memory, now);
        self.priced.add(quote.current.requests(), memory, now);
        if is_usual {
            self.usual.add(quote.calm.requests(), memory, now);
        }
        let elapsed = now.seconds_since(self.last_request.unwrap_or(now));
        self.last_request = self.last_request.max(Some(now));
        if !is_pressed {
            let left = fade(elapsed, CALM_MEMORY);
            self.calm = self.calm * left + quote.calm.requests();
            self.calm_plain = self.calm_plain * left + quote.plain.requests();
            self.calm_seconds = self.calm_seconds * left + CALM_MEMORY * (1.0 - left);
        }
    }

    fn calm_rate(&self) -> f64 {
        self.calm / self.calm_seconds.max(1.0)
    }

    /// Per second: at calm prices, and with nothing learned.
    pub(super) fn calm_rates(&self) -> (f64, f64) {
        (self.calm_rate(), self.calm_plain / self.calm_seconds.max(1.0))
    }

    pub(super) fn adopt(&mut self, (priced, plain): (f64, f64)) {
        self.calm_seconds = CALM_MEMORY / 4.0;
        self.calm = priced.min(2.0 * self.rate) * self.calm_seconds;
        self.calm_plain = plain.min(self.rate) * self.calm_seconds;
    }

    fn is_above_calm(&self, demand: &Fading, now: Moment) -> bool {
        demand.sum(self.memory(), now) / self.memory() > self.calm_rate() * SURGE + self.rate / 50.0
    }

    pub(super) fn is_surging(&self, now: Moment) -> bool {
        self.is_above_calm(&self.recent, now)
    }

    /// Clients that are each in line can still add up to more than calm times showed.
    pub(crate) fn usual_is_surging(&self, now: Moment) -> bool {
        self.is_above_calm(&self.usual, now)
    }

    /// A surge that is more than one visitor.
    pub(super) fn is_bursting(&self, now: Moment) -> bool {
        let memory = self.memory();
        self.is_surging(now) && self.recent.sum(memory, now) > self.calm_rate() * memory + PAGE_LOAD
    }

    /// Whether refusals would go on if the usual mix cost 1 on average. If not, pressure must be
    /// let end, or the prices that it brings would keep it alive.
    pub(crate) fn is_overload(&self, now: Moment) -> bool {
        let usual_price = (self.calm / self.calm_plain.max(1.0)).max(1.0);
        self.priced.sum(self.memory(), now) / self.memory() / usual_price > 0.9 * self.rate
    }
}
