//! One pod's side of a limit that the fleet shares.
//!
//! Each key has a *floor* here: half of an even share of the rate. What fits in it is light, and is
//! let through whatever other pods say, so no liar can starve a caller. The rest is reported.

use std::time::Duration;

use foldhash::HashMap;

use super::shares::{Shares, has_long_memory, is_quota};
use crate::limits::bucket::Refill;
use crate::plan::Limit;
use crate::table::Table;
use crate::{Cost, Moment};

/// At 48 bytes each: 3 MiB.
const MAX_KEYS: usize = 1 << 16;
/// Keys with spending that is yet to be reported.
const MAX_PENDING: usize = 4096;
/// Per second. A slower limit has no floor, since one request more on each pod would matter.
const SLOWEST_FLOOR: f64 = 0.2;
const FLOOR_SECONDS: f64 = 2.0;
/// A key is reported in full, and paced, for this long after the operator last spoke of it.
const WATCH: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    /// Marks of the floor, and of the bucket that keeps a key from making up for a pause at once.
    floor: u64,
    pace: u64,
    paused_until: Moment,
    watched_until: Moment,
    /// By Redis.
    refused_until: Moment,
}

/// What a request took, so that it can be given back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Taken {
    is_light: bool,
    is_reported: bool,
    pub(crate) is_preflight: bool,
}

impl Taken {
    pub(crate) const PREFLIGHT: Self =
        Self { is_light: false, is_reported: false, is_preflight: true };

    /// Whether the operator should hear of it ahead of the next report.
    pub(crate) fn is_urgent(self) -> bool {
        self.is_reported && !self.is_light
    }
}

#[derive(Debug)]
pub(crate) struct FleetPart {
    limit: Limit,
    has_peers: bool,
    /// Until when nothing but its share holds an unkeyed limit.
    unaccounted_until: Moment,
    floor: Option<Refill>,
    /// What an unkeyed quota always admits here in each period, in place of a floor.
    guaranteed: Cost,
    pace: Refill,
    entries: Table<Entry>,
    /// In thousandths.
    pending: HashMap<u64, i64>,
}

fn entry(entries: &mut Table<Entry>, floor: Option<Refill>, key: u64, now: Moment) -> &mut Entry {
    entries.entry(key, |entry| {
        let left = entry.watched_until.max(entry.refused_until).seconds_since(now);
        left + floor.map_or(0.0, |floor| floor.at(now).spent(entry.floor).requests() * 1e-3)
    })
}

impl FleetPart {
    pub(crate) fn new(limit: &Limit, now: Moment) -> Self {
        Self {
            limit: limit.clone(),
            has_peers: false,
            unaccounted_until: Moment::default(),
            floor: None,
            guaranteed: Cost::default(),
            pace: Refill::new(limit.per_second(), limit.burst, now),
            entries: Table::new(MAX_KEYS),
            pending: HashMap::default(),
        }
    }

    pub(crate) fn set_terms(&mut self, limit: &Limit, shares: &Shares, now: Moment) {
        if *limit != self.limit {
            // Waits were worked out from the old numbers. The next spend brings a new one.
            self.entries.values_mut().for_each(|entry| *entry = Entry::default());
            self.limit = limit.clone();
        }
        // A pod that is alone may get company, or a successor, while a slow limit still counts.
        self.has_peers = shares.pods > u32::from(!has_long_memory(limit));
        self.unaccounted_until = match shares.is_stale {
            true => now + Duration::MAX,
            false => self.unaccounted_until.min(now + WATCH),
        };
        let is_keyed = limit.is_keyed();
        let share = if is_keyed { 1.0 } else { shares.get(&limit.name) };
        let rate = limit.per_second();
        self.pace = Refill::new(rate * share, limit.burst * share, now).continuing(&self.pace);

        // A quota gets no refill to pay a floor from, so its floor is a tenth of the usual.
        let part = share.min(shares.even() / if is_quota(limit) { 20.0 } else { 2.0 });
        let floor = Refill::new(rate * part, (rate * part * FLOOR_SECONDS).min(limit.burst), now);
        if self.floor.is_none() && rate * part >= SLOWEST_FLOOR {
            // Any marks are from an earlier odometer.
            self.entries.values_mut().for_each(|entry| entry.floor = 0);
        }
        let floor = self.floor.map_or(floor, |old| floor.continuing(&old));
        self.floor = (rate * part >= SLOWEST_FLOOR).then_some(floor);
        let is_guaranteed = is_quota(limit) && !is_keyed;
        let guaranteed = if is_guaranteed { limit.count * shares.even() / 2.0 } else { 0.0 };
        self.guaranteed = Cost::of(guaranteed.floor());
    }

    /// For a request that the pod's own count has passed. `spent` is that count.
    /// While Redis answers, its word holds and the operator's does not.
    pub(crate) fn take(
        &mut self,
        key: u64,
        cost: Cost,
        spent: Cost,
        is_exact: bool,
        now: Moment,
    ) -> Result<Taken, Duration> {
        let refusal = |entry: &Entry| match now < entry.refused_until {
            true => Err(entry.refused_until.since(now)),
            false => Ok(Taken::default()),
        };
        if !self.has_peers {
            return self.entries.get(key).map_or(Ok(Taken::default()), refusal);
        }
        let entry = entry(&mut self.entries, self.floor, key, now);
        refusal(entry)?;
        let floor = self.floor.map(|floor| floor.at(now).spend(entry.floor, cost));
        let is_light = matches!(floor, Some(Ok(_)));
        let is_free =
            is_light || is_exact || self.guaranteed > Cost::default() && spent <= self.guaranteed;
        let (is_watched, is_keyed) = (now < entry.watched_until, self.limit.is_keyed());
        let is_unaccounted = !is_keyed && now < self.unaccounted_until;
        let is_paced = is_watched && !is_quota(&self.limit) || is_unaccounted;
        let pace = self.pace.at(now);
        if is_unaccounted && !has_long_memory(&self.limit) && !pace.is_half_full(entry.pace) {
            // A new operator has not seen the burst spent, and would hand it out again.
            self.unaccounted_until = self.unaccounted_until.max(now + WATCH);
        }
        if !is_free && now < entry.paused_until {
            return Err(entry.paused_until.since(now));
        } else if !is_free && is_paced {
            entry.pace = pace.spend(entry.pace, cost)?;
        } else {
            entry.pace = pace.drain(entry.pace, cost);
        }
        entry.floor = floor.and_then(Result::ok).unwrap_or(entry.floor);
        let is_reported = !is_light || is_watched || !is_keyed;
        if is_reported {
            self.report(key, cost.thousandths() as i64);
        }
        Ok(Taken { is_light, is_reported, is_preflight: false })
    }

    /// How long the fleet's word would keep a key waiting.
    pub(crate) fn wait(&self, key: u64, is_exact: bool, now: Moment) -> Option<Duration> {
        let entry = self.entries.get(key)?;
        let paused_until = if is_exact { Moment::default() } else { entry.paused_until };
        Some(entry.refused_until.max(paused_until).since(now)).filter(|wait| !wait.is_zero())
    }

    fn report(&mut self, key: u64, thousandths: i64) {
        if self.pending.len() < MAX_PENDING || self.pending.contains_key(&key) {
            let sum = self.pending.entry(key).or_default();
            *sum = sum.saturating_add(thousandths);
            if *sum == 0 {
                self.pending.remove(&key);
            }
        }
    }

    pub(crate) fn refund(&mut self, key: u64, cost: Cost, taken: Taken) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.pace = entry.pace.saturating_sub(cost.thousandths());
            if taken.is_light {
                entry.floor = entry.floor.saturating_sub(cost.thousandths());
            }
        }
        if taken.is_reported {
            self.report(key, -(cost.thousandths() as i64));
        }
    }

    pub(crate) fn charge(&mut self, key: u64, cost: Cost) {
        if self.has_peers {
            self.report(key, cost.thousandths() as i64);
        }
    }

    /// Takes out the `most` heaviest spends. While more wait, the lightest half are given up, so
    /// that a crowd of small spenders cannot keep a large one out.
    pub(crate) fn take_pending(&mut self, most: usize) -> Vec<(u64, i64)> {
        let mut all: Vec<_> = std::mem::take(&mut self.pending).into_iter().collect();
        all.sort_unstable_by_key(|(key, amount)| (std::cmp::Reverse(amount.unsigned_abs()), *key));
        self.pending.extend(all.drain(most.min(all.len())..).take(MAX_PENDING / 2));
        all
    }

    /// What is yet to be reported of each key, in thousandths.
    pub(crate) fn pending(&self) -> HashMap<u64, i64> {
        self.pending.clone()
    }

    pub(crate) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn pause(&mut self, key: u64, wait: Duration, now: Moment) {
        let entry = entry(&mut self.entries, self.floor, key, now);
        let was_paused = std::mem::replace(&mut entry.paused_until, now + wait) > now;
        entry.watched_until = now + wait + WATCH;
        if was_paused || !wait.is_zero() {
            entry.pace = self.pace.at(now + wait).mark_holding(Cost::ONE);
        }
    }

    /// Redis has refused this key, and need not be asked again for so long.
    pub(crate) fn refuse(&mut self, key: u64, wait: Duration, now: Moment) {
        entry(&mut self.entries, self.floor, key, now).refused_until = now + wait;
    }
}
