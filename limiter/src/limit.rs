//! One named limit: its parameters, and the balances that it hands on to its successor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::fleet::stake::{Stake, Taken};
use crate::fleet::{Draw, Shares};
use crate::key::{HashedKey, Keyer};
use crate::matcher::Matcher;
use crate::meter::Meter;
use crate::plan::{self, Scope, Tier};
use crate::{Cost, Moment, PlanError, Tag};

pub(crate) struct Limit {
    pub(crate) name: Arc<str>,
    pub(crate) plan: plan::Limit,
    pub(crate) matcher: Matcher,
    pub(crate) keyer: Keyer,
    pub(crate) tally: Arc<Tally>,
    /// The pod's own count.
    meter: Meter,
    /// `None` unless the limit counts across pods.
    pub(crate) stake: Option<Arc<Mutex<Stake>>>,
}

/// Who has a say in a `Workload` limit, besides the pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Say {
    Nobody,
    Operator,
    Store,
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) refused: AtomicU64,
    pub(crate) shadowed: AtomicU64,
    /// In thousandths, refused requests too. It is kept only while other pods have a say.
    pub(crate) asked: AtomicU64,
}

impl Tally {
    pub(crate) fn note_refusal(&self, is_shadow: bool) {
        if is_shadow { &self.shadowed } else { &self.refused }.fetch_add(1, Relaxed);
    }
}

/// Totals since a limit of this name first appeared.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitCounts {
    pub name: Arc<str>,
    pub refused: u64,
    /// Requests that would have been refused, but for `Shadow` mode.
    pub shadowed: u64,
    /// Requests counted with their whole network, because the limit's table was full.
    pub overflows: u64,
}

impl Limit {
    /// Takes over the balances and counts of `previous`, the limit that had this name.
    pub(crate) fn new(
        plan: &plan::Limit,
        tiers: &[Tier],
        previous: Option<&Self>,
        now: Moment,
    ) -> Result<Self, PlanError> {
        PlanError::unless_positive("a limit's rate", plan.per_second())?;
        let meter = Meter::new(plan, previous.map(|limit| &limit.meter), now);
        Ok(Self {
            name: plan.name.as_str().into(),
            plan: plan.clone(),
            stake: (plan.scope == Scope::Workload).then(|| {
                let old = previous.and_then(|limit| limit.stake.clone());
                old.unwrap_or_else(|| Arc::new(Mutex::new(Stake::new(plan, now))))
            }),
            matcher: Matcher::new(&plan.r#match, tiers)?,
            keyer: Keyer::new(&plan.key)?,
            tally: previous.map(|limit| limit.tally.clone()).unwrap_or_default(),
            meter,
        })
    }

    pub(crate) fn set_shares(&self, shares: &Shares, now: Moment) {
        self.stake.iter().for_each(|stake| stake.lock().set_terms(&self.plan, shares, now));
    }

    fn stake(&self, say: Say) -> Option<&Mutex<Stake>> {
        self.stake.as_deref().filter(|_| say != Say::Nobody)
    }

    pub(crate) fn take(
        &self,
        key: HashedKey,
        cost: Cost,
        say: Say,
        now: Moment,
    ) -> Result<Taken, Duration> {
        let taken = self.meter.take(key, cost, now);
        let Some(stake) = self.stake(say) else { return taken.map(|()| Taken::default()) };
        let cost = self.meter.counted(cost);
        self.tally.asked.fetch_add(cost.thousandths(), Relaxed);
        let is_exact = say == Say::Store;
        let mut stake = stake.lock();
        taken.map_err(|wait| wait.max(stake.wait(key.exact, is_exact, now).unwrap_or_default()))?;
        (stake.take(key.exact, cost, || self.meter.spent(key, now), is_exact, now))
            .inspect_err(|_| self.meter.refund(key, cost, now))
    }

    /// How long until [`Self::take`] would succeed, if it would not now.
    pub(crate) fn wait(
        &self,
        key: HashedKey,
        cost: Cost,
        say: Say,
        now: Moment,
    ) -> Option<Duration> {
        let fleet = self.stake(say).and_then(|s| s.lock().wait(key.exact, say == Say::Store, now));
        self.meter.wait(key, cost, now).max(fleet)
    }

    pub(crate) fn refund(&self, key: HashedKey, cost: Cost, taken: Taken, taken_at: Moment) {
        self.meter.refund(key, cost, taken_at);
        if let Some(stake) = self.stake.as_ref().filter(|_| taken != Taken::default()) {
            stake.lock().refund(key.exact, self.meter.counted(cost), taken);
        }
    }

    /// For a cost that came to light afterwards. The caller waits it off.
    pub(crate) fn charge(&self, key: HashedKey, cost: Cost, now: Moment) {
        let cost = self.meter.charged(cost);
        self.meter.charge(key, cost, now);
        self.stake.iter().for_each(|stake| stake.lock().charge(key.exact, cost));
    }

    pub(crate) fn draw(&self, key: Tag, cost: Cost, is_afterwards: bool, is_shadow: bool) -> Draw {
        let (count, period) = self.meter.window().unwrap_or((self.plan.count, self.plan.period));
        let cost = if is_afterwards { self.meter.charged(cost) } else { self.meter.counted(cost) };
        let (algorithm, burst) = (self.plan.algorithm, self.plan.burst.max(1.0));
        Draw {
            limit: self.name.clone(),
            key,
            algorithm,
            count,
            period,
            burst,
            cost: cost.requests(),
            is_shadow,
        }
    }

    /// Spares the store further requests that it would refuse. A cheaper one might fit sooner.
    pub(crate) fn note_stored_refusal(
        &self,
        key: HashedKey,
        cost: Cost,
        wait: Duration,
        now: Moment,
    ) {
        let dearer_by = cost.saturating_sub(Cost::ONE).requests() / self.plan.per_second();
        let wait = match self.meter {
            Meter::Windows(..) if cost > Cost::ONE => Duration::ZERO,
            _ => wait.saturating_sub(Duration::try_from_secs_f64(dearer_by).unwrap_or(wait)),
        };
        self.stake.iter().for_each(|stake| stake.lock().refuse(key.exact, wait, now));
    }

    /// Each key's spends that still count in this pod, with their ages.
    pub(crate) fn spends(&self, now: Moment) -> Vec<(u64, Cost, Duration)> {
        self.meter.spends(now)
    }

    pub(crate) fn counts(&self) -> LimitCounts {
        LimitCounts {
            name: self.name.clone(),
            refused: self.tally.refused.load(Relaxed),
            shadowed: self.tally.shadowed.load(Relaxed),
            overflows: self.meter.overflows(),
        }
    }
}
