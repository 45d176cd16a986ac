//! A lock-free histogram of durations, to two significant digits.
//!
//! The buckets are decimal, so round bounds such as 2.5 ms fall on their edges.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Microseconds: 10 to 99, 100 to 990, and so on up to 990 s.
const BUCKETS: usize = 8 * 90;

#[derive(Debug)]
pub(crate) struct Histogram {
    buckets: [AtomicU64; BUCKETS],
    sum_micros: AtomicU64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    counts: Vec<u64>,
    pub(crate) sum: Duration,
}

fn bucket(micros: u64) -> usize {
    let micros = micros.max(10);
    let decade = micros.ilog10() - 1;
    (decade as usize * 90 + (micros / 10u64.pow(decade)) as usize - 10).min(BUCKETS - 1)
}

fn lower_edge(bucket: usize) -> Duration {
    Duration::from_micros((bucket as u64 % 90 + 10) * 10u64.pow(bucket as u32 / 90))
}

impl Default for Histogram {
    fn default() -> Self {
        Self { buckets: [const { AtomicU64::new(0) }; BUCKETS], sum_micros: AtomicU64::new(0) }
    }
}

impl Histogram {
    pub(crate) fn record(&self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.buckets[bucket(micros)].fetch_add(1, Relaxed);
        self.sum_micros.fetch_add(micros, Relaxed);
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            counts: self.buckets.iter().map(|count| count.load(Relaxed)).collect(),
            sum: Duration::from_micros(self.sum_micros.load(Relaxed)),
        }
    }
}

impl Snapshot {
    pub(crate) fn count_below(&self, bound: Duration) -> u64 {
        let below = |(bucket, _): &(usize, &u64)| lower_edge(*bucket) < bound;
        self.counts.iter().enumerate().take_while(below).map(|(_, count)| count).sum()
    }

    /// Of what was recorded after `earlier`.
    pub(crate) fn percentile_since(&self, percent: u64, earlier: &Self) -> Option<Duration> {
        let counts = || self.counts.iter().zip(&earlier.counts).map(|(now, then)| now - then);
        let rank = (counts().sum::<u64>() * percent).div_ceil(100);
        let mut seen = 0;
        let bucket = counts().position(|count| {
            seen += count;
            seen >= rank.max(1)
        });
        bucket.map(lower_edge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_covers_only_its_interval() {
        let histogram = Histogram::default();
        histogram.record(Duration::MAX);
        let before = histogram.snapshot();
        assert_eq!(before.percentile_since(95, &before), None);
        (1..=100).for_each(|millis| histogram.record(Duration::from_millis(millis)));
        let after = histogram.snapshot();
        assert_eq!(after.percentile_since(95, &before), Some(Duration::from_millis(95)));
        assert_eq!(after.count_below(Duration::from_millis(25)), 24);
    }
}
