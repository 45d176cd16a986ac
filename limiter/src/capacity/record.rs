//! The best that the app has done in calm times. Advice never goes by a bad spell.

use crate::fading::fade;

/// Calm seconds that it is remembered for.
const MEMORY: f64 = 3600.0;

#[derive(Debug, Default)]
pub(super) struct Record {
    seconds: f64,
    price_seconds: f64,
    /// The most requests of the usual mix that it has answered in a second.
    pub(super) throughput: f64,
}

impl Record {
    pub(super) fn note(&mut self, seconds: f64, price: f64, throughput: f64) {
        let kept = fade(seconds, MEMORY);
        self.seconds = self.seconds * kept + seconds;
        self.price_seconds = self.price_seconds * kept + seconds * price;
        self.throughput = (self.throughput * kept).max(throughput);
    }

    /// The mean price of the usual mix.
    pub(super) fn price(&self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.price_seconds / self.seconds)
    }
}
