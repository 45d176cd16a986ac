//! Gates and the operator's fleet together, in simulated time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod defence;
mod learning;
mod limits;
mod scaling;
mod world;
