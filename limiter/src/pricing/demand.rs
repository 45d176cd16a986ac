//! How much is asked of the pod now, against calm times.

use super::{CALM_MEMORY, Quote};
use crate::Moment;
use crate::fading::fade;
use crate::plan::PAGE_LOAD;

/// Demand surges above this multiple of its calm level.
const SURGE: f64 = 1.5;

#[derive(Debug, Default)]
pub(crate) struct Demand {
    /// The pod's, per second.
    pub(super) rate: f64,
    /// Seconds, for the next three sums.
    memory: f64,
    /// As of the last request: at calm prices, and at current ones.
    recent: f64,
    priced: f64,
    /// The part of `recent` whose clients are each in line with their history.
    usual: f64,
    /// Sums over calm times: demand at calm prices and with nothing learned, and the seconds.
    calm: f64,
    calm_plain: f64,
    calm_seconds: f64,
    last_request: Option<Moment>,
}

impl Demand {
    pub(super) fn set_rate(&mut self, rate: f64) {
        // A small pod takes longer to see enough requests.
        (self.rate, self.memory) = (rate, (100.0 / rate).max(0.2));
    }

    fn elapsed(&self, now: Moment) -> f64 {
        now.seconds_since(self.last_request.unwrap_or(now))
    }

    /// What is left of one of the recent sums.
    fn faded(&self, sum: f64, now: Moment) -> f64 {
        sum * fade(self.elapsed(now), self.memory)
    }

    /// For each request that reaches the pod's stages, whether or not it passes them.
    #[inline(always)]
    pub(crate) fn note(&mut self, quote: Quote, is_usual: bool, is_pressed: bool, now: Moment) {
        let (elapsed, calm) = (self.elapsed(now), quote.calm.requests());
        let left = fade(elapsed, self.memory);
        self.recent = self.recent * left + calm;
        self.priced = self.priced * left + quote.current.requests();
        self.usual = self.usual * left + if is_usual { calm } else { 0.0 };
        self.last_request = self.last_request.max(Some(now));
        if !is_pressed {
            let left = fade(elapsed, CALM_MEMORY);
            self.calm = self.calm * left + calm;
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

    fn is_above_calm(&self, demand: f64, now: Moment) -> bool {
        self.faded(demand, now) / self.memory > self.calm_rate() * SURGE + self.rate / 50.0
    }

    pub(super) fn is_surging(&self, now: Moment) -> bool {
        self.is_above_calm(self.recent, now)
    }

    /// Clients that are each in line can still add up to more than calm times showed.
    pub(crate) fn usual_is_surging(&self, now: Moment) -> bool {
        self.is_above_calm(self.usual, now)
    }

    /// A surge that is more than one visitor.
    pub(super) fn is_bursting(&self, now: Moment) -> bool {
        self.is_surging(now)
            && self.faded(self.recent, now) > self.calm_rate() * self.memory + PAGE_LOAD
    }

    /// Whether refusals would go on if the usual mix cost 1 on average. If not, pressure must be
    /// let end, or the prices that it brings would keep it alive.
    pub(crate) fn is_overload(&self, now: Moment) -> bool {
        let usual_price = (self.calm / self.calm_plain.max(1.0)).max(1.0);
        self.faded(self.priced, now) / self.memory / usual_price > 0.9 * self.rate
    }
}
