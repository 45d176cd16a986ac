//! Stage 1's bucket for the whole pod, with a reserve that low classes cannot draw under pressure.

use std::sync::Arc;
use std::time::Duration;

use crate::class::{Class, Lane, Position};
use crate::limits::bucket::{Bucket, Refill};
use crate::limits::tally::Tally;
use crate::plan::TokenBucket;
use crate::{Cost, Moment};

pub(crate) struct PodBucket {
    refill: Refill,
    burst: Cost,
    balance: Arc<Bucket>,
    pub(crate) tally: Arc<Tally>,
}

impl PodBucket {
    pub(crate) fn new(plan: TokenBucket, previous: Option<&Self>, now: Moment) -> Self {
        let refill = Refill::new(plan.rate, plan.burst, now);
        Self {
            refill: previous.map_or(refill, |previous| refill.continuing(&previous.refill)),
            tally: previous.map(|previous| previous.tally.clone()).unwrap_or_default(),
            burst: Cost::of(plan.burst.max(1.0)),
            balance: previous.map(|previous| previous.balance.clone()).unwrap_or_default(),
        }
    }

    /// The tokens that extra demand must leave. With a queue, that does the ranking, and one step of
    /// reserve will do. With none, each lower position leaves one more.
    pub(crate) fn reserve(&self, position: Position, has_queue: bool) -> Cost {
        let steps = match (position.class, position.lane) {
            _ if has_queue => 1,
            (Class::Trusted, _)
            | (Class::Unknown, Lane::Visit | Lane::Renders | Lane::Calls | Lane::Cookie) => 1,
            (Class::Known | Class::Unknown, _) => 2,
            (Class::Suspect, _) => 3,
        };
        Cost::of((self.burst.requests() / 6.0).min(16.0) * f64::from(steps))
    }

    /// No request leaves the pod in debt, since everyone else would pay for it.
    pub(crate) fn payable(&self, cost: Cost) -> Cost {
        cost.min(self.burst)
    }

    pub(crate) fn wait(&self, cost: Cost, reserve: Cost, now: Moment) -> Option<Duration> {
        self.refill.at(now).spend(self.balance.mark(), cost + reserve).err()
    }

    pub(crate) fn take(&self, cost: Cost, reserve: Cost, now: Moment) -> Result<(), Duration> {
        let level = self.refill.at(now);
        if reserve > Cost::default() {
            level.spend(self.balance.mark(), cost + reserve)?;
        }
        let mark = self.balance.take(&level, self.payable(cost))?;
        self.tally.note_spend(self.payable(cost), level.spent(mark), self.burst);
        Ok(())
    }

    /// Takes `cost` even from an empty bucket. Those who come after wait the debt off.
    pub(crate) fn borrow(&self, cost: Cost, now: Moment) {
        let (level, cost) = (self.refill.at(now), self.payable(cost));
        self.tally.note_spend(cost, level.spent(self.balance.charge(&level, cost)), self.burst);
    }

    pub(crate) fn refund(&self, cost: Cost) {
        self.balance.refund(self.payable(cost));
        self.tally.note_refund(self.payable(cost));
    }

    /// Takes up to `cost`, for work that the app has already done.
    pub(crate) fn charge(&self, cost: Cost, now: Moment) {
        if cost > Cost::default() {
            let level = self.refill.at(now);
            self.tally.note_spend(cost, level.spent(self.balance.drain(&level, cost)), self.burst);
        }
    }

    /// Saved tokens would let the old rate go on after a cut.
    pub(crate) fn forfeit_savings(&self, now: Moment) {
        self.balance.forfeit(&self.refill.at(now), Cost::ONE);
    }
}
