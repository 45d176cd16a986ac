//! What the app does while nothing is held back from it.

use crate::fading::fade;

/// Seconds that the means are over, or two turnovers if that is more.
const MEMORY: f64 = 20.0;
/// Calm answers that give prices which can be trusted.
const ENOUGH_ANSWERS: u32 = 24;

/// Fading sums, on a clock that runs only in calm times.
#[derive(Debug, Default)]
pub(super) struct Usual {
    seconds: f64,
    seat_seconds: f64,
    prices: f64,
    answers: u32,
}

impl Usual {
    pub(super) fn note_time(&mut self, seconds: f64, taken: f64, turnover: f64) {
        let kept = fade(seconds, MEMORY.max(2.0 * turnover));
        self.seconds = self.seconds * kept + seconds;
        self.seat_seconds = self.seat_seconds * kept + seconds * taken;
        self.prices *= kept;
    }

    pub(super) fn note_answer(&mut self, price: f64) {
        self.prices += price;
        self.answers = self.answers.saturating_add(1);
    }

    pub(super) fn reprice(&mut self, factor: f64) {
        self.prices *= factor;
    }

    /// For an app that can no longer do what it used to, or whose calm had a queue in it.
    pub(super) fn lower_to(&mut self, seats: f64) {
        self.prices = self.prices.min(seats * self.seconds);
        self.seat_seconds = self.seat_seconds.min(seats * self.seconds);
    }

    pub(super) fn is_known(&self, turnover: f64) -> bool {
        self.answers >= ENOUGH_ANSWERS && self.seconds >= turnover
    }

    /// The seats that are taken.
    pub(super) fn load(&self) -> f64 {
        self.seat_seconds / self.seconds.max(f64::MIN_POSITIVE)
    }

    /// The seats that the usual throughput needs, at today's prices.
    pub(super) fn work(&self) -> f64 {
        self.prices / self.seconds.max(f64::MIN_POSITIVE)
    }

    /// The seats that useful work has kept busy.
    pub(super) fn busy(&self) -> f64 {
        self.work().min(self.load())
    }
}
