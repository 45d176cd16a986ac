//! Who may take a seat. The limit is for strangers, and better callers have a few seats beyond it.

use super::seats::Seats;
use super::{Kind, Quote};
use crate::Moment;
use crate::plan::{LARGE_PAGE, Priority};

/// Seconds of work that may wait inside the app for each busy seat, since nobody feels so little.
/// It spares a very quick app a queue in Weir at each burst.
const SLACK: f64 = 0.05;
/// The same for an app that has been full, is overloaded, or whose prices are not known.
const TIGHT_SLACK: f64 = 0.002;
/// Calls that only look quick must not get more than this, for each busy seat.
const MOST_SLACK_WHEN_HELD: f64 = 0.5;
/// Regulars have this share of the busy seats beyond the limit, and at least one.
const REGULARS_SHARE: f64 = 0.25;
/// Costly calls hold a seat for long, so they leave regulars this much more than those use.
const COSTLY_MARGIN: f64 = 0.5;
/// Regulars who take every seat still leave strangers this share of the limit.
const STRANGERS_SHARE: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Standing {
    Stranger,
    Known,
    /// It asks for no more than it did in calm times.
    Regular,
    /// It belongs to a page that was let in.
    Asset,
}

impl Standing {
    pub(crate) fn is_usual(self) -> bool {
        self >= Self::Regular
    }
}

/// A request for a seat.
#[derive(Clone, Copy)]
pub(crate) struct Want<'a> {
    pub(crate) standing: Standing,
    pub(crate) priority: Priority,
    pub(crate) quote: &'a Quote,
    /// Its caller cannot wait for a queue inside the app.
    pub(crate) is_hurried: bool,
}

/// The seats that the calls of each standing hold.
#[derive(Debug, Default)]
pub(super) struct Holders {
    counts: [u32; 4],
    /// The mean of those that regulars and assets hold, as of `at`.
    usual_mean: f64,
    at: Moment,
}

impl Holders {
    pub(super) fn add(&mut self, standing: Standing) {
        self.counts[standing as usize] += 1;
    }

    pub(super) fn remove(&mut self, standing: Standing) {
        self.counts[standing as usize] -= 1;
    }

    fn of(&self, standing: Standing) -> f64 {
        self.counts[standing as usize].into()
    }

    pub(super) fn pass_time(&mut self, seats: &Seats, now: Moment) {
        let usual = self.of(Standing::Regular) + self.of(Standing::Asset);
        let weight = now.seconds_since(self.at) / (2.0 * seats.seated_price());
        self.usual_mean += (usual - self.usual_mean) * weight.min(1.0);
        self.at = self.at.max(now);
    }

    pub(super) fn has_seat(
        &self,
        Want { standing, priority, quote, is_hurried }: Want,
        seats: &Seats,
        mut taken: f64,
        is_overloaded: bool,
    ) -> bool {
        let limit = seats.limit();
        let is_slow = quote.seconds > seats.seated_price() / 2.0;
        if is_overloaded
            && seats.is_held()
            && is_slow
            && !standing.is_usual()
            && self.of(standing) > 0.0
        {
            // Slow calls would fill each seat that a regular leaves for a moment.
            let others = (self.of(Standing::Stranger) + self.of(Standing::Known)).min(taken);
            let kept =
                self.usual_mean + if quote.kind == Kind::Costly { COSTLY_MARGIN } else { 0.0 };
            taken = taken.max(others + kept.min(limit / 2.0).floor());
        }
        if is_overloaded && seats.is_held() && priority == Priority::Low && !standing.is_usual() {
            // What matters more must find a free worker, and arrivals stray by about their root.
            taken += self.usual_mean.sqrt().round().min(limit - 1.0);
        }
        if taken < limit || seats.is_strict() || is_hurried {
            return taken < limit;
        }
        let busy = seats.busy().max(1.0);
        let own = REGULARS_SHARE * busy + if is_overloaded { 1.0 } else { 2.0 + busy.sqrt() };
        let extra = match standing {
            Standing::Asset if !is_overloaded => own.max(LARGE_PAGE - limit),
            Standing::Asset | Standing::Regular => own,
            Standing::Known if !is_overloaded && quote.eager.is_none() => own,
            Standing::Stranger if self.of(standing) < STRANGERS_SHARE * limit => own,
            Standing::Known | Standing::Stranger => 0.0,
        };
        taken < limit + extra + slack(quote, seats, is_overloaded)
    }
}

/// In seats.
fn slack(quote: &Quote, seats: &Seats, is_overloaded: bool) -> f64 {
    if quote.kind == Kind::Unseen {
        return 0.0;
    }
    let is_full = seats.knee().is_some();
    let seconds = if seats.is_priced() && !is_full && !is_overloaded { SLACK } else { TIGHT_SLACK };
    let most = if is_full && is_overloaded { MOST_SLACK_WHEN_HELD } else { f64::MAX };
    (seats.busy().max(1.0) * (seconds / quote.seconds).min(most)).floor()
}
