//! One pod's own count for each key of a limit, by either kind of algorithm.

use std::sync::Arc;
use std::time::Duration;

use crate::limits::bucket::Refill;
use crate::limits::keyed_buckets::KeyedBuckets;
use crate::limits::keyed_windows::KeyedWindows;
use crate::limits::window::Window;
use crate::plan::{Algorithm, Limit};
use crate::request::HashedKey;
use crate::{Cost, Moment};

pub(crate) enum Meter {
    Buckets(Refill, Arc<KeyedBuckets>),
    Windows(Window, Arc<KeyedWindows>),
}

/// A key's count just after a spend.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Count {
    pub(crate) spent: Cost,
    /// For a window. A bucket refills all the time.
    pub(crate) falls_in: Option<Duration>,
}

impl Meter {
    /// Takes over the balances of `previous`.
    pub(crate) fn new(limit: &Limit, previous: Option<&Self>, now: Moment) -> Self {
        match limit.algorithm {
            Algorithm::TokenBucket => {
                Self::buckets(Refill::new(limit.per_second(), limit.burst, now), previous, now)
            }
            windowed => {
                let sliding = windowed == Algorithm::SlidingWindow;
                Self::windows(Window::new(limit.count, limit.period, sliding), previous, now)
            }
        }
    }

    pub(crate) fn buckets(refill: Refill, previous: Option<&Self>, now: Moment) -> Self {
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
                table.charge(HashedKey { exact: key }, &window, spent.rounded_up(), now);
            }
        }
        Self::Windows(window, Arc::new(table))
    }

    /// A window's whole count, and its period.
    pub(crate) fn window(&self) -> Option<(f64, Duration)> {
        let Self::Windows(window, _) = self else { return None };
        let (count, period) = window.terms();
        Some((count as f64, period))
    }

    /// For a window, how long a request made now counts.
    pub(crate) fn counts_for(&self, now: Moment) -> Option<Duration> {
        let Self::Windows(window, _) = self else { return None };
        Some(window.end(now).since(now))
    }

    /// What a request's cost counts as.
    pub(crate) fn counted(&self, cost: Cost) -> Cost {
        match self {
            Self::Buckets(..) => cost,
            Self::Windows(..) => Cost::from_thousandths(cost.rounded_up().saturating_mul(1000)),
        }
    }

    /// What a cost that came to light afterwards counts as.
    pub(crate) fn charged(&self, cost: Cost) -> Cost {
        match self {
            Self::Buckets(..) => cost,
            Self::Windows(..) => Cost::of(cost.requests().round()),
        }
    }

    pub(crate) fn take(&self, key: HashedKey, cost: Cost, now: Moment) -> Result<Count, Duration> {
        match self {
            Self::Buckets(refill, table) => {
                let level = refill.at(now);
                Ok(Count { spent: level.spent(table.take(key, &level, cost)?), falls_in: None })
            }
            Self::Windows(window, table) => {
                let (count, falls_in) = table.take(key, window, cost.rounded_up(), now)?;
                Ok(Count { spent: Cost::of(count as f64), falls_in: Some(falls_in) })
            }
        }
    }

    pub(crate) fn wait(&self, key: HashedKey, cost: Cost, now: Moment) -> Option<Duration> {
        match self {
            Self::Buckets(refill, table) => refill.at(now).spend(table.mark(key), cost).err(),
            Self::Windows(window, table) => table.wait(key, window, cost.rounded_up(), now),
        }
    }

    pub(crate) fn refund(&self, key: HashedKey, cost: Cost, taken_at: Moment) {
        match self {
            Self::Buckets(_, table) => table.refund(key, cost),
            Self::Windows(window, table) => table.refund(key, window, cost.rounded_up(), taken_at),
        }
    }

    pub(crate) fn charge(&self, key: HashedKey, cost: Cost, now: Moment) {
        match self {
            Self::Buckets(refill, table) => table.charge(key, &refill.at(now), cost),
            Self::Windows(window, table) => table.charge(key, window, cost.rounded_up(), now),
        }
    }

    pub(crate) fn spent(&self, key: HashedKey, now: Moment) -> Cost {
        match self {
            Self::Buckets(refill, table) => refill.at(now).spent(table.mark(key)),
            Self::Windows(window, table) => Cost::of(table.counted(key, window, now) as f64),
        }
    }

    /// A window's come in the reverse of its table's order.
    pub(crate) fn spends(
        &self,
        now: Moment,
    ) -> Box<dyn Iterator<Item = (u64, Cost, Duration)> + '_> {
        match self {
            Self::Buckets(refill, table) => Box::new(
                table.spenders(refill.at(now)).map(|(key, spent)| (key, spent, Duration::ZERO)),
            ),
            Self::Windows(window, table) => {
                let entries = table.entries(window, now).into_iter().rev();
                Box::new(
                    entries
                        .map(move |(key, count, at)| (key, Cost::of(count as f64), now.since(at))),
                )
            }
        }
    }

    pub(crate) fn fill(&self, now: Moment) -> f64 {
        match self {
            Self::Buckets(refill, table) => table.fill(refill.at(now)),
            Self::Windows(window, table) => table.fill(window),
        }
    }

    pub(crate) fn overflows(&self) -> u64 {
        match self {
            Self::Buckets(_, table) => table.overflows(),
            Self::Windows(_, table) => table.overflows(),
        }
    }
}
