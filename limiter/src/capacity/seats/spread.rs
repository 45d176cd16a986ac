//! How much calls' times vary, and so how long the app must be watched.

/// Samples that the variance is the mean of.
const MEMORY: f64 = 1024.0;
/// Until samples outweigh so many, times are taken to vary as an exponential distribution does.
const PRIOR_SAMPLES: f64 = 8.0;
/// A sample that is off by more prices than this, or a larger variance, comes from a pause or a
/// change in the app.
const LARGEST_ERROR: f64 = 30.0;
const LARGEST_VARIANCE: f64 = 6.0;

/// Fading sums over calls that met no queue.
#[derive(Debug, Default)]
pub(super) struct Spread {
    pub(super) samples: f64,
    squared_errors: f64,
    logs: f64,
}

impl Spread {
    pub(super) fn note(&mut self, time: f64, price: f64) {
        let kept = 1.0 - 1.0 / MEMORY;
        let error = (time / price - 1.0).min(LARGEST_ERROR);
        self.samples = self.samples * kept + 1.0;
        self.squared_errors = self.squared_errors * kept + error.powi(2);
        self.logs = self.logs * kept + (time / price).ln();
    }

    /// The typical stretch of calls that meet no queue. It is far under 1 where a few take most time.
    pub(super) fn typical_stretch(&self) -> f64 {
        (self.logs / self.samples.max(1.0)).exp().min(1.0)
    }

    /// Of a call's time over its route's price.
    pub(super) fn variance(&self) -> f64 {
        let variance = (self.squared_errors + PRIOR_SAMPLES) / (self.samples + PRIOR_SAMPLES);
        variance.min(LARGEST_VARIANCE)
    }
}
