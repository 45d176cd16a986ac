//! Floods against the real gate and a model of an app, in simulated time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod attacks;
mod harm;
mod world;
