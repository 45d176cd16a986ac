//! The chart, the operator and sidecars in real pods. Run under `tests/cluster/with`, one at a time.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod autoscaling;
mod capture;
mod edits;
mod feedback;
mod fleet;
mod kernel;
mod lifecycle;
mod monitoring;
mod on_call;
mod on_node;
mod operator;
mod release;
mod secrets;
mod validation;

const RESTRICTED: &str = "pod-security.kubernetes.io/enforce=restricted";

/// Also lets each pod finish what it is sent while its endpoint is removed.
fn graceful(example: String) -> String {
    cheap(example).replace(
        "        ports:",
        "        lifecycle: {preStop: {sleep: {seconds: 3}}}\n        ports:",
    )
}

/// An app whose requests cost next to nothing, so that feedback stays out of the way.
fn cheap(example: String) -> String {
    example.replace(", --cpu=4ms", "")
}
