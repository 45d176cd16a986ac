//! Browsers and page floods against the real gate, on 1 to 8 pods, in simulated time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod harm;
mod learned;
mod scaling;
mod signatures;
mod table;
mod world;
