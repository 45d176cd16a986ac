//! One named limit: its parameters, and the balances that it hands on to its successor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::bucket::Refill;
use crate::key::{HashedKey, Keyer};
use crate::keyed_buckets::KeyedBuckets;
use crate::matcher::Matcher;
use crate::plan::{self, Algorithm, Mode, Tier};
use crate::window::{KeyedWindows, Window};
use crate::{Cost, Moment, PlanError};

pub(crate) struct Limit {
    pub(crate) name: Arc<str>,
    pub(crate) mode: Mode,
    pub(crate) matcher: Matcher,
    pub(crate) keyer: Keyer,
    pub(crate) tally: Arc<Tally>,
    meter: Meter,
}

enum Meter {
    Buckets(Refill, Arc<KeyedBuckets>),
    Windows(Window, Arc<KeyedWindows>),
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) refused: AtomicU64,
    pub(crate) shadowed: AtomicU64,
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
        let per_second = plan.count / plan.period.as_secs_f64();
        PlanError::unless_positive("a limit's rate", per_second)?;
        let previous_meter = previous.map(|limit| &limit.meter);
        let meter = match plan.algorithm {
            Algorithm::TokenBucket => {
                Meter::buckets(Refill::new(per_second, plan.burst, now), previous_meter, now)
            }
            windowed => {
                let sliding = windowed == Algorithm::SlidingWindow;
                Meter::windows(Window::new(plan.count, plan.period, sliding), previous_meter, now)
            }
        };
        Ok(Self {
            name: plan.name.as_str().into(),
            mode: plan.mode,
            matcher: Matcher::new(&plan.r#match, tiers)?,
            keyer: Keyer::new(&plan.key)?,
            tally: previous.map(|limit| limit.tally.clone()).unwrap_or_default(),
            meter,
        })
    }

    pub(crate) fn take(&self, key: HashedKey, cost: Cost, now: Moment) -> Result<(), Duration> {
        match &self.meter {
            Meter::Buckets(refill, table) => table.take(key, &refill.at(now), cost),
            Meter::Windows(window, table) => table.take(key, window, cost.rounded_up(), now),
        }
    }

    /// How long until [`Self::take`] would succeed, if it would not now.
    pub(crate) fn wait(&self, key: HashedKey, cost: Cost, now: Moment) -> Option<Duration> {
        match &self.meter {
            Meter::Buckets(refill, table) => refill.at(now).spend(table.mark(key), cost).err(),
            Meter::Windows(window, table) => table.wait(key, window, cost.rounded_up(), now),
        }
    }

    pub(crate) fn refund(&self, key: HashedKey, cost: Cost, taken_at: Moment) {
        match &self.meter {
            Meter::Buckets(_, table) => table.refund(key, cost),
            Meter::Windows(window, table) => table.refund(key, window, cost.rounded_up(), taken_at),
        }
    }

    /// For a cost that came to light afterwards. The caller waits it off.
    pub(crate) fn charge(&self, key: HashedKey, cost: Cost, now: Moment) {
        match &self.meter {
            Meter::Buckets(refill, table) => table.charge(key, &refill.at(now), cost),
            Meter::Windows(window, table) => {
                table.charge(key, window, cost.requests().round() as u64, now)
            }
        }
    }

    pub(crate) fn counts(&self) -> LimitCounts {
        LimitCounts {
            name: self.name.clone(),
            refused: self.tally.refused.load(Relaxed),
            shadowed: self.tally.shadowed.load(Relaxed),
            overflows: match &self.meter {
                Meter::Buckets(_, table) => table.overflows(),
                Meter::Windows(_, table) => table.overflows(),
            },
        }
    }
}

impl Meter {
    fn buckets(refill: Refill, previous: Option<&Self>, now: Moment) -> Self {
        match previous {
            Some(Self::Buckets(old, table)) => Self::Buckets(refill.continuing(old), table.clone()),
            Some(Self::Windows(window, old)) => {
                let (table, level) = (KeyedBuckets::default(), refill.at(now));
                for (key, count) in old.spenders(window, now) {
                    table.add(key, level.mark_after(Cost::of(count as f64)), &level);
                }
                Self::Buckets(refill, Arc::new(table))
            }
            None => Self::Buckets(refill, Arc::default()),
        }
    }

    fn windows(window: Window, previous: Option<&Self>, now: Moment) -> Self {
        if let Some(Self::Windows(_, table)) = previous {
            return Self::Windows(window, table.clone());
        }
        let table = KeyedWindows::new();
        if let Some(Self::Buckets(refill, old)) = previous {
            for (key, spent) in old.spenders(refill.at(now)) {
                table.add(key, spent.requests().ceil() as u64, &window, now);
            }
        }
        Self::Windows(window, Arc::new(table))
    }
}
