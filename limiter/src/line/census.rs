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
/// One pod is believed to have no more than so many times as many waiting as the median one.
const MOST_OF_MEDIAN: f64 = 4.0;
/// Seconds over which departures are counted.
const MEMORY: f64 = 120.0;
/// In a new line, chance outweighs departures. So each visitor is taken to have stayed so many seconds more.
const STAYED: f64 = 20.0;
/// Of those who wait, the share that is taken to have come back before it was due.
const MOST_EARLY: f64 = 0.05;
/// Seconds until a newcomer has climbed to their tier and is counted.
const COUNTED_AFTER: f64 = 5.0;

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
    /// The factor by which more are called, while those who were do not come.
    pub stretch: f64,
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

    /// The latest to come are not counted yet, so they are taken to be as many as those just before.
    pub(super) fn expected_ahead_of(&self, came: Stamp, now: Stamp) -> f64 {
        let counted = now.earlier_by(COUNTED_AFTER);
        let uncounted = came.seconds_since(counted).max(0.0) / COUNTED_AFTER;
        let [all, earlier] =
            [counted, counted.earlier_by(COUNTED_AFTER)].map(|at| self.ahead_of(at));
        self.ahead_of(came).max(if uncounted > 0.0 {
            all + uncounted * (all - earlier)
        } else {
            0.0
        })
    }

    fn ahead_of(&self, came: Stamp) -> f64 {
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
        let (leaving, seconds) = (self.left / (self.waited + STAYED * self.count()), count / pace);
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

    pub(super) fn count(&self) -> f64 {
        self.tiers.iter().map(Waiters::count).sum()
    }

    /// For all of an app's pods, with `None` for one that has nobody waiting. Visitors come to all
    /// alike, so no one pod can make a line for the others, or hold it up.
    pub fn sum(pods: &[Option<&Self>]) -> Self {
        let nth = |mut values: Vec<f64>, index: fn(usize) -> usize| {
            values.sort_by(f64::total_cmp);
            values.get(index(values.len())).copied().unwrap_or_default()
        };
        let counts = pods.iter().map(|pod| pod.map_or(0.0, Self::count)).collect();
        let most = MOST_OF_MEDIAN * nth(counts, |len| len.saturating_sub(1) / 2);
        let stretch = nth(pods.iter().flatten().map(|pod| pod.stretch).collect(), |len| len / 2);
        let mut all = Self { stretch, ..Self::default() };
        for pod in pods.iter().flatten().filter(|_| most > 0.0) {
            let part = (most / pod.count()).min(1.0);
            all.pace += pod.pace;
            all.window += pod.window;
            for (all, own) in all.tiers.iter_mut().zip(&pod.tiers) {
                all.cohorts
                    .extend(own.cohorts.iter().map(|(at, count)| (*at, count * part as f32)));
                all.left += own.left * part;
                all.waited += own.waited * part;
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
        let mut waiters = Waiters { cohorts, left: self.left, waited: self.waited };
        waiters.sort_and_merge();
        waiters.left += early.min(MOST_EARLY * waiters.count());
        self.front = waiters.cohorts.first().map(|(at, _)| *at);
        self.left *= fade(elapsed, MEMORY);
        self.waited = self.waited * fade(elapsed, MEMORY) + waiters.count() * elapsed;
        waiters
    }
}
