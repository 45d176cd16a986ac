//! The gate and the tuner, in simulated time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod advice;
mod callers;
mod classes;
mod costs;
mod feedback;
mod inputs;
mod limits;
mod properties;
mod queue;
mod rig;
mod tags;
