//! One route's price, and its calls that only wait.

use super::QUICKEST;
use crate::Moment;

/// Answers that a price is the mean of. With them, a route whose times spread by twice their mean
/// is priced within an eighth.
const MEMORY: f64 = 256.0;
/// A route with many calls in flight remembers so many answers for each, or their unfinished time
/// would outweigh the answers.
const MEMORY_PER_CALL: f64 = 32.0;
/// A route has more calls than usual beyond this factor, and a queue if they take so many times as long.
const USUAL_LOAD: f64 = 1.5;
const QUEUE_STRETCH: f64 = 1.8;
/// Calls from which a route is judged by itself, and not by a coarser one.
pub(super) const ENOUGH_CALLS: u32 = 3;
/// Seconds. A route whose calls stay this long may only be waiting.
pub(super) const LONG: f64 = 2.0;
/// The same for a page that has had few answers. It is far likelier to be costly, and a flood of it
/// that needed no seats would leave the app minutes of work.
const LONG_PAGE: f64 = 10.0;

/// Its price is by Little's law: all the time that its samples were in flight, over their answers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Route {
    /// Sums over its samples, each by its weight, as of `at`.
    seconds: f64,
    pub(super) samples: f64,
    pub(super) answers: f64,
    open_samples: u32,
    open_weight: f64,
    pub(super) at: Moment,
    /// All its calls so far.
    pub(super) seen: u32,
    pub(super) in_flight: u32,
    /// At least so many of them are pages whose callers have left.
    pub(super) left_pages: u32,
    /// Its part in the usual mix: as any request, and as a page.
    pub(super) uses: f64,
    pub(super) page_uses: f64,
    pub(super) surveyed_price: Option<f64>,
    /// Its price stands far above the rest of the mix.
    pub(super) is_long: bool,
    /// So many of its calls may be in flight and hold no seat.
    pub(super) free: u32,
    /// More of its calls have made the app late, so it is work until then.
    pub(super) is_work_until: Moment,
    /// The mean time of its last few answers, over its price.
    pub(super) stretch: f64,
    /// The calls in flight that its samples have begun beside.
    load: f64,
    /// Its last call was of a flow that overloads the pod.
    pub(super) is_pushed: bool,
    /// Browsers have asked for it as a page.
    pub(super) is_page: bool,
    /// Its first call came when the usual routes had their prices.
    pub(super) is_new: bool,
}

impl Route {
    fn seconds(&self, now: Moment) -> f64 {
        self.seconds + self.open_weight * now.seconds_since(self.at)
    }

    /// `None` until it has been answered. Calls that are dropped with no answer can at most double it.
    pub(super) fn price(&self, now: Moment) -> Option<f64> {
        (self.answers > 0.0)
            .then(|| (self.seconds(now) / self.answers.max(self.samples / 2.0)).max(QUICKEST))
    }

    /// Rounds follow prices only at each survey, so their answers count at the price of the last.
    pub(super) fn price_in_rounds(&self, now: Moment) -> Option<f64> {
        self.surveyed_price.or_else(|| self.price(now))
    }

    /// The seconds from which its calls may only be waiting.
    pub(super) fn long(&self) -> f64 {
        if self.is_page && self.answers < ENOUGH_CALLS.into() { LONG_PAGE } else { LONG }
    }

    /// Its calls stay, and none has ever ended.
    pub(super) fn is_endless(&self, now: Moment) -> bool {
        let stays = self.samples > 0.0 && self.seconds(now) >= self.long() * self.samples;
        self.answers == 0.0 && self.in_flight >= ENOUGH_CALLS && stays && now >= self.is_work_until
    }

    pub(super) fn only_waits(&self, now: Moment) -> bool {
        self.is_long || self.is_endless(now)
    }

    pub(super) fn seats(&self) -> u32 {
        self.in_flight.saturating_sub(self.free)
    }

    /// Those of them that are known to be work.
    pub(super) fn priced_seats(&self) -> u32 {
        if self.answers > 0.0 && !self.is_long { self.seats() } else { 0 }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.in_flight > 0 || self.open_samples > 0
    }

    /// Call it before any change to its samples.
    pub(super) fn update(&mut self, now: Moment) -> &mut Self {
        self.seconds = self.seconds(now);
        self.at = self.at.max(now);
        self
    }

    /// The seats do not show a queue of calls that hold none. So where it has more of those than
    /// usual, a new one says less of its price.
    pub(super) fn sample_weight(&self) -> f64 {
        let crowding = f64::from(self.in_flight + 1) / (USUAL_LOAD * self.load + 2.0);
        if self.is_long && crowding > 1.0 { crowding.powi(-4) } else { 1.0 }
    }

    /// It takes longer with more calls, which one that only waits does not.
    pub(super) fn has_queue(&self) -> bool {
        self.is_long && self.stretch > QUEUE_STRETCH && self.sample_weight() < 1.0
    }

    pub(super) fn begin_sample(&mut self, weight: f64) {
        self.load += (f64::from(self.in_flight) - self.load) * weight / (self.samples + weight);
        self.open_weight += weight;
        self.open_samples += 1;
        self.samples += weight;
    }

    pub(super) fn end_sample(&mut self, weight: f64, is_answered: bool) {
        self.open_samples = self.open_samples.saturating_sub(1);
        self.open_weight = if self.open_samples > 0 { self.open_weight - weight } else { 0.0 };
        if !is_answered {
            return;
        }
        if self.answers >= MEMORY.max(MEMORY_PER_CALL * f64::from(self.open_samples)) {
            let kept = 1.0 - 1.0 / self.answers;
            self.seconds *= kept;
            self.samples *= kept;
            self.answers *= kept;
        }
        self.answers += weight;
    }

    /// The factor is of [`Self::price_in_rounds`].
    pub(super) fn reprice(&mut self, factor: f64) {
        let drift =
            self.price(self.at).zip(self.surveyed_price).map_or(1.0, |(new, old)| new / old);
        self.seconds *= factor / drift;
        self.surveyed_price = self.surveyed_price.map(|price| price * factor);
    }

    pub(super) fn set_price(&mut self, price: f64) {
        self.samples = self.answers;
        self.seconds = price * self.answers;
    }

    /// Adds a price from elsewhere, as if it were the mean of so many answers.
    pub(super) fn assume(&mut self, price: f64, answers: f64) {
        self.seconds += price * answers;
        self.samples += answers;
        self.answers += answers;
        self.seen = self.seen.max(ENOUGH_CALLS);
    }
}
