//! A sum that forgets: a rate over the recent past, with no window to store.

use crate::Moment;

/// In place of zero, for a running mean. One that tends to zero turns subnormal, which is slow.
pub(crate) const NEARLY_NONE: f64 = 1e-12;

/// What is left of 1 after `elapsed`, when it falls by a factor of e in each `memory`.
#[inline(always)]
pub(crate) fn fade(elapsed: f64, memory: f64) -> f64 {
    let share = elapsed * (1.0 / memory);
    // Requests mostly come close together, where the series is exact enough and far cheaper.
    if share < 0.01 { 1.0 - share } else { fade_far(share) }
}

/// The first terms of e to the power of minus `x`, in halves that do not wait for each other.
#[inline(always)]
fn series(x: f64) -> f64 {
    let square = x * x;
    1.0 - x + square * (0.5 - x * (1.0 / 6.0) + square * (1.0 / 24.0))
}

fn fade_far(share: f64) -> f64 {
    match share {
        ..0.1 => series(share),
        // Within 0.02%.
        ..4.0 => series(share * (1.0 / 16.0)).powi(16),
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

#[cfg(test)]
mod tests {
    #[test]
    fn what_fades_and_what_is_left_are_both_close_to_the_exponential() {
        for share in (-60..=25).map(|step| 1.15f64.powi(step)) {
            let (ours, exact) = (super::fade(share, 1.0), (-share).exp());
            assert!((ours / exact - 1.0).abs() < 2e-4, "{share}");
            assert!(((1.0 - ours) / (1.0 - exact) - 1.0).abs() < 5.1e-3, "{share}");
        }
    }
}
