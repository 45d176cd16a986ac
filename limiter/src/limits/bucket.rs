//! Token bucket arithmetic, and a lock-free bucket.
//!
//! A [`Refill`] is an odometer that counts every token ever produced. A bucket is one integer, its
//! *mark*: the reading at which it was empty. Its balance is the reading less the mark, capped at
//! the burst. A new rate continues the odometer from its current reading, so every balance carries
//! over with no bucket touched, and a larger burst gives a drained bucket nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::{Cost, Moment};

/// Per second. No pod reaches this, and at this rate the odometer lasts for over 50 years.
const FASTEST: f64 = 1e7;
/// In thousandths of a token. The odometer starts here, so a mark of zero is a full bucket.
const LARGEST_BURST: u64 = 1 << 50;

#[derive(Clone, Copy, Debug)]
pub struct Refill {
    origin: Moment,
    reading_at_origin: u64,
    /// Thousandths of a token per nanosecond, with 64 fractional bits.
    speed: u128,
    burst: u64,
}

impl Refill {
    pub fn new(per_second: f64, burst: f64, now: Moment) -> Self {
        let per_nano = per_second.min(FASTEST) * Cost::ONE.thousandths() as f64 / 1e9;
        // Rounded up: at 1 per 3 s, the token must be whole after exactly 3 s.
        let speed = (per_nano * (1.0 + 1e-14) * 2f64.powi(64)) as u128 + 1;
        let burst = Cost::of(burst.max(1.0)).thousandths().min(LARGEST_BURST);
        Self { origin: now, reading_at_origin: LARGEST_BURST, speed, burst }
    }

    /// These parameters, on the odometer of `previous`.
    pub fn continuing(self, previous: &Self) -> Self {
        if self.speed == previous.speed {
            // Moving the origin drops a fraction of a unit, which would starve a very slow rate.
            return Self { burst: self.burst, ..*previous };
        }
        Self { reading_at_origin: previous.reading(self.origin), ..self }
    }

    fn reading(&self, now: Moment) -> u64 {
        let (elapsed, whole, fraction) =
            (now.nanos_since(self.origin), (self.speed >> 64) as u64, self.speed as u64);
        let part = ((u128::from(elapsed) * u128::from(fraction)) >> 64) as u64;
        self.reading_at_origin.saturating_add(elapsed.saturating_mul(whole)).saturating_add(part)
    }

    pub fn at(&self, now: Moment) -> Level {
        Level { reading: self.reading(now), speed: self.speed, burst: self.burst }
    }
}

/// A [`Refill`] read at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    reading: u64,
    speed: u128,
    burst: u64,
}

impl Level {
    fn mark_when_full(&self) -> u64 {
        self.reading - self.burst
    }

    /// The mark after spending `cost`, or how long until the bucket holds that much.
    /// A cost above the burst needs a full bucket, and leaves it in debt.
    pub fn spend(&self, mark: u64, cost: Cost) -> Result<u64, Duration> {
        let mark = mark.max(self.mark_when_full());
        let needed = mark.saturating_add(cost.thousandths().min(self.burst));
        if needed <= self.reading {
            return Ok(mark.saturating_add(cost.thousandths()));
        }
        Err(self.time_for(needed - self.reading))
    }

    fn time_for(&self, thousandths: u64) -> Duration {
        let wait = (u128::from(thousandths) << 64).div_ceil(self.speed);
        Duration::from_nanos(u64::try_from(wait).unwrap_or(u64::MAX))
    }

    /// The mark after a cost that cannot be refused. The debt stops at ten bursts.
    pub fn charge(&self, mark: u64, cost: Cost) -> u64 {
        let deepest = self.reading.saturating_add(self.burst.saturating_mul(10)).max(mark);
        mark.max(self.mark_when_full()).saturating_add(cost.thousandths()).min(deepest)
    }

    /// The mark after taking `cost`, or as much of it as there is.
    pub fn drain(&self, mark: u64, cost: Cost) -> u64 {
        self.charge(mark, cost).min(self.reading.max(mark))
    }

    pub(crate) fn mark_holding(&self, balance: Cost) -> u64 {
        self.reading.saturating_sub(balance.thousandths())
    }

    /// How far the bucket is from full.
    pub fn spent(&self, mark: u64) -> Cost {
        Cost::from_thousandths(mark.saturating_sub(self.mark_when_full()))
    }

    pub(crate) fn is_full(&self, mark: u64) -> bool {
        mark <= self.mark_when_full()
    }

    pub(crate) fn is_half_full(&self, mark: u64) -> bool {
        mark <= self.reading - self.burst / 2
    }

    pub(crate) fn mark_after(&self, spent: Cost) -> u64 {
        self.mark_when_full() + spent.thousandths().min(self.burst)
    }
}

/// A bucket that any number of threads can spend from. It starts full.
#[derive(Debug, Default)]
pub(crate) struct Bucket(AtomicU64);

impl Bucket {
    pub(crate) fn mark(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn take(&self, level: &Level, cost: Cost) -> Result<u64, Duration> {
        self.change(|mark| level.spend(mark, cost))
    }

    /// Returns the new mark.
    pub(crate) fn change(
        &self,
        spend: impl Fn(u64) -> Result<u64, Duration>,
    ) -> Result<u64, Duration> {
        let mut mark = self.mark();
        loop {
            let after = spend(mark)?;
            match self.0.compare_exchange_weak(mark, after, Relaxed, Relaxed) {
                Ok(_) => return Ok(after),
                Err(current) => mark = current,
            }
        }
    }

    pub(crate) fn refund(&self, cost: Cost) {
        self.0.update(Relaxed, Relaxed, |mark| mark.saturating_sub(cost.thousandths()));
    }

    /// Takes `cost` even where that leaves a debt. Returns the new mark.
    pub(crate) fn charge(&self, level: &Level, cost: Cost) -> u64 {
        level.charge(self.0.update(Relaxed, Relaxed, |mark| level.charge(mark, cost)), cost)
    }

    /// Takes `cost`, or as much of it as there is. Returns the new mark.
    pub(crate) fn drain(&self, level: &Level, cost: Cost) -> u64 {
        level.drain(self.0.update(Relaxed, Relaxed, |mark| level.drain(mark, cost)), cost)
    }

    /// Brings the balance down to `kept`, if it is higher.
    pub(crate) fn forfeit(&self, level: &Level, kept: Cost) {
        self.0.fetch_max(level.mark_holding(kept), Relaxed);
    }
}
