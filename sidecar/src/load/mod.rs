//! What the sidecar measures: counts on the request path, and a report of them each second.

mod cpu;
mod histogram;
mod sampler;
mod stats;

pub(crate) use histogram::Histogram;
pub(crate) use sampler::Sampler;
pub(crate) use stats::{Count, Cut, Stats};
