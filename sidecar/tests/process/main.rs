//! The real binary on loopback, between raw sockets.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod lifecycle;
mod proxying;
mod refusals;
mod rig;
