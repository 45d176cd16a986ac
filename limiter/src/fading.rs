//! A sum that forgets: a rate over the recent past, with no window to store.

use crate::Moment;

/// In place of zero, for a running mean. One that tends to zero turns subnormal, which is slow.
pub(crate) const NEARLY_NONE: f64 = 1e-12;

/// What is left of 1 after `elapsed`, when it falls by a factor of e in each `memory`.
#[inline(always)]
pub(crate) fn fade(elapsed: f64, memory: f64) -> f64 {
    let share = elapsed * (1.0 / memory);
    // Requests mostly come close together, where the series is exact enough and far cheaper.
    if share < 1e-3 { 1.0 - share } else { fade_far(share) }
}

fn fade_far(share: f64) -> f64 {
    match share {
        ..0.1 => 1.0 - share * (1.0 - share * (0.5 - share * (1.0 / 6.0 - share * (1.0 / 24.0)))),
        50.0.. => 0.0,
        _ => (-share).exp(),
    }
}

/// The steady rate that each 1 of a sum stands for, when it has been kept for only `age`.
#[inline(always)]
pub(crate) fn rate_of_one(age: f64, memory: f64) -> f64 {
    let share = age * (1.0 / memory);
    match share {
        // Within 0.1% of the other.
        ..2.0 => {
            1.0 / age
                + (0.5 + share * (1.0 / 12.0 - share * share * (1.0 / 720.0))) * (1.0 / memory)
        }
        _ => 1.0 / (memory * (1.0 - fade_far(share))),
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fading {
    sum: f64,
    at: Moment,
}

impl Fading {
    /// `memory` is in seconds. At a steady rate, the sum is that rate times `memory`.
    pub(crate) fn sum(&self, memory: f64, now: Moment) -> f64 {
        self.sum * fade(now.seconds_since(self.at), memory)
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, amount: f64, memory: f64, now: Moment) -> f64 {
        *self = Self { sum: self.sum(memory, now) + amount, at: now.max(self.at) };
        self.sum
    }
}
