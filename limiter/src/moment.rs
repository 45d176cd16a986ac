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

    /// These three spare the request path the conversions of a `Duration`.
    pub(crate) fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub(crate) fn later_by(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    pub(crate) fn earlier_by(self, nanos: u64) -> Self {
        Self(self.0.saturating_sub(nanos))
    }

    pub(crate) fn seconds_since(self, earlier: Self) -> f64 {
        // From a signed number it is one instruction.
        (self.0.wrapping_sub(earlier.0) as i64).max(0) as f64 * 1e-9
    }

    pub(crate) fn unix_seconds(self) -> u64 {
        self.0 / 1_000_000_000
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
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
