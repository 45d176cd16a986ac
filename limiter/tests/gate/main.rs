//! The gate and the tuner, in simulated time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod advice;
mod callers;
mod calm;
mod classes;
mod costs;
mod examples;
mod feedback;
mod hangs;
mod inputs;
mod limits;
mod line;
mod machines;
mod programs;
mod properties;
mod queue;
mod rig;
mod rules;
mod samples;
mod site;
mod tags;
mod visits;
