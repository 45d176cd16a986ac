//! A sum that forgets: a rate over the recent past, with no window to store.

use crate::Moment;

/// What is left of 1 after `elapsed`, when it falls by a factor of e in each `memory`.
pub(crate) fn fade(elapsed: f64, memory: f64) -> f64 {
    (-elapsed / memory).exp()
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Fading {
    sum: f64,
    at: Moment,
}

impl Fading {
    /// `memory` is in seconds. At a steady rate, the sum is that rate times `memory`.
    pub fn sum(&self, memory: f64, now: Moment) -> f64 {
        self.sum * fade(now.seconds_since(self.at), memory)
    }

    pub fn add(&mut self, amount: f64, memory: f64, now: Moment) -> f64 {
        *self = Self { sum: self.sum(memory, now) + amount, at: now.max(self.at) };
        self.sum
    }
}
