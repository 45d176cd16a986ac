//! The chart, the operator and sidecars in real pods. Run under `tests/cluster/with`, one at a time.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod capture;
mod edits;
mod feedback;
mod lifecycle;
mod operator;
mod secrets;
mod validation;

const RESTRICTED: &str = "pod-security.kubernetes.io/enforce=restricted";

/// An app whose requests cost next to nothing, so that feedback stays out of the way.
fn cheap(example: String) -> String {
    example.replace(", --cpu=4ms", "")
}
