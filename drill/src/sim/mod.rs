//! The simulator: the real limiter and the real operator logic before a model of an app.
//!
//! A driver sends each [`Call`] into a [`World`], and takes from it each that has [`Ended`]. Times
//! are seconds from the start, and rates are per second.

mod agenda;
mod app;
mod call;
mod operator;
mod pod;
mod world;

pub(crate) use self::agenda::Agenda;
pub use self::app::{App, Bound, Job};
pub use self::call::{Call, End, Ended};
pub use self::operator::{Operator, pod_object};
pub use self::pod::Pod;
pub(crate) use self::pod::SIGNING_SECRET;
pub use self::world::{INGRESS, START, World};

/// The policy cannot be compiled or enforced.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(String);

impl PolicyError {
    fn of(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// With a mean of 1.
pub fn exponential(random: &mut impl rand::Rng) -> f64 {
    -(1.0 - random.random::<f64>()).ln()
}
