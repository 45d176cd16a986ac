//! A point in time, as the caller's clock tells it.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds on a monotonic clock. Anchor it at the Unix epoch, so that fixed windows open on
/// the minute and on the hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// Zero when `earlier` is in fact later, as it may be when another thread read the clock.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    pub fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub fn later_by(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    pub fn earlier_by(self, nanos: u64) -> Self {
        Self(self.0.saturating_sub(nanos))
    }

    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.nanos_since(earlier) as f64 * 1e-9
    }

    pub fn unix_seconds(self) -> u64 {
        self.0 / 1_000_000_000
    }
}

/// A moment in four bytes, for tables and cookies. It wraps in eight years.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp(pub u32);

impl Stamp {
    const PER_SECOND: u64 = 16;
    /// How far ahead one can be told from the past.
    pub const FARTHEST: Duration = Duration::from_secs(3 * 365 * 86_400);

    pub fn of(moment: Moment) -> Self {
        Self((moment.0 / (1_000_000_000 / Self::PER_SECOND)) as u32)
    }

    /// Below zero if `other` is the later one.
    pub fn seconds_since(self, other: Self) -> f64 {
        f64::from(self.0.wrapping_sub(other.0) as i32) / Self::PER_SECOND as f64
    }

    pub fn earlier_by(self, seconds: f64) -> Self {
        Self(self.0.wrapping_sub((seconds * Self::PER_SECOND as f64) as u32))
    }
}

pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        self.later_by(nanos(duration))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        self.earlier_by(nanos(duration))
    }
}
