//! Rigs that the tests and benchmarks share. They panic on any failure, with its cause.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod cluster;
pub mod counted;
pub mod fixtures;
pub mod hosts;
pub mod node;
pub mod programs;
pub mod publisher;
pub mod redis;
pub mod stream;

use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `attempt` succeeds. Its error is what was seen instead.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "never saw {what}; last saw: {seen}"),
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// For [`eventually`].
pub fn check(holds: bool, seen: impl std::fmt::Debug) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{seen:?}")) }
}
