//! The chart, the operator and sidecars in real pods. Run under `tests/cluster/with`, one at a time.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod capture;
mod edits;
mod feedback;
mod operator;
mod validation;

/// An app whose requests cost next to nothing, so that feedback stays out of the way.
fn cheap(example: String) -> String {
    example.replace(", --cpu=4ms", "")
}
