//! Who waits, by when they came. It is counted from the waiting pages that are about to reload,
//! so nothing is kept for any one visitor, and the counts of several pods add up.

use std::collections::BTreeMap;

use crate::Moment;
use crate::class::Tier;
use crate::fading::fade;
use crate::plan::Stamp;

/// For each tier, in a [`Census`].
pub const MAX_COHORTS: usize = 256;
/// A cohort holds at most this share of those who came before it.
const COHORT_SHARE: f64 = 0.08;
/// For each tier, of a pod's own counts. Beyond this, a visitor is counted with the next ones.
const MAX_COUNTS: usize = 1 << 13;
/// A time of arrival is rounded up, to so many bits of its distance from the front.
const PRECISION: u32 = 5;
/// Seconds over which departures are counted.
const MEMORY: f64 = 120.0;

/// Those of one tier.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waiters {
    /// So many came after the cohort before, and by this time. The oldest are first.
    pub cohorts: Vec<(Stamp, f32)>,
    /// Lately so many did not come back, in so many seconds of all their waiting. One pod's count
    /// can be below zero, since another's visitors come back to it.
    pub left: f64,
    pub waited: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census {
    /// From the lowest.
    pub tiers: [Waiters; Tier::ALL.len()],
    /// Newcomers a second that there is room for.
    pub pace: f64,
    /// How many of the oldest are called at once.
    pub window: f64,
}

impl Waiters {
    pub(super) fn count(&self) -> f64 {
        self.cohorts.iter().map(|(_, count)| f64::from(*count)).sum()
    }

    /// When the last of the oldest `count` came. `None` if there are no more than that.
    pub(super) fn time_of(&self, count: f64) -> Option<Stamp> {
        let mut left = count;
        let found = self.cohorts.iter().find(|(_, own)| {
            left -= f64::from(*own);
            left < 0.0
        });
        found.map(|(at, _)| *at)
    }

    pub(super) fn ahead_of(&self, came: Stamp) -> f64 {
        let (mut ahead, mut before) = (0.0, None);
        for &(at, count) in &self.cohorts {
            if at.seconds_since(came) >= 0.0 {
                let part = |before| came.seconds_since(before) / at.seconds_since(before);
                return ahead + f64::from(count) * before.map_or(1.0, part);
            }
            (ahead, before) = (ahead + f64::from(count), Some(at));
        }
        ahead
    }

    /// The seconds until so many have gone in at this `pace`, or have left.
    pub(super) fn time_for(&self, count: f64, pace: f64) -> f64 {
        let (leaving, seconds) = (self.left / self.waited, count / pace);
        if leaving > 0.0 { (leaving * seconds).ln_1p() / leaving } else { seconds }
    }

    fn sort_and_merge(&mut self) {
        let Some(&(any, _)) = self.cohorts.first() else { return };
        self.cohorts.sort_by(|a, b| a.0.seconds_since(any).total_cmp(&b.0.seconds_since(any)));
        let (mut merged, mut ahead) = (Vec::<(Stamp, f32)>::new(), 0.0);
        for &(at, count) in &self.cohorts {
            let is_full = merged.len() == MAX_COHORTS;
            match merged.last_mut() {
                Some(last)
                    if last.0 == at
                        || is_full
                        || f64::from(last.1 + count) <= COHORT_SHARE * ahead =>
                {
                    *last = (at, last.1 + count)
                }
                _ => merged.push((at, count)),
            }
            ahead += f64::from(count);
        }
        self.cohorts = merged;
    }
}

impl Census {
    pub fn is_empty(&self) -> bool {
        self.tiers.iter().all(|tier| tier.cohorts.is_empty())
    }

    pub fn sum<'a>(pods: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for pod in pods {
            all.pace += pod.pace;
            all.window += pod.window;
            for (all, own) in all.tiers.iter_mut().zip(&pod.tiers) {
                all.cohorts.extend(&own.cohorts);
                all.left += own.left;
                all.waited += own.waited;
            }
        }
        all.tiers.iter_mut().for_each(Waiters::sort_and_merge);
        all
    }
}

/// One tier's visitors whom this pod has told to come back.
#[derive(Debug, Default)]
pub(super) struct Expected {
    /// By the second at which they are due, and by when they came.
    counts: BTreeMap<(u64, u32), f32>,
    front: Option<Stamp>,
    left: f64,
    waited: f64,
}

impl Expected {
    pub(super) fn add(&mut self, came: Stamp, weight: f64, due: Moment) {
        let front = *self.front.get_or_insert(came);
        let distance = (came.0.wrapping_sub(front.0) as i32).unsigned_abs();
        let coarse = (1 << (u32::BITS - distance.leading_zeros()).saturating_sub(PRECISION)) - 1;
        let mut key = (due.unix_seconds() + 1, came.0 | coarse);
        if self.counts.len() >= MAX_COUNTS {
            let near = self.counts.range(key..).next().or(self.counts.last_key_value());
            key = near.map_or(key, |(key, _)| *key);
        }
        *self.counts.entry(key).or_default() += weight as f32;
    }

    pub(super) fn note_return(&mut self, weight: f64) {
        self.left -= weight;
    }

    /// `elapsed` is the seconds since the last one.
    pub(super) fn survey(&mut self, elapsed: f64, now: Moment) -> Waiters {
        while let Some(due) =
            self.counts.first_entry().filter(|it| it.key().0 <= now.unix_seconds())
        {
            self.left += f64::from(due.remove());
        }
        let cohorts = self.counts.iter().map(|((_, came), count)| (Stamp(*came), *count)).collect();
        // A visitor comes back before the end of their second, by half of one at the mean.
        let next = self.counts.range(..(now.unix_seconds() + 2, 0));
        let early: f64 = next.map(|(_, count)| f64::from(*count) / 2.0).sum();
        let mut waiters = Waiters { cohorts, left: self.left + early, waited: self.waited };
        waiters.sort_and_merge();
        self.front = waiters.cohorts.first().map(|(at, _)| *at);
        self.left *= fade(elapsed, MEMORY);
        self.waited = self.waited * fade(elapsed, MEMORY) + waiters.count() * elapsed;
        waiters
    }
}
