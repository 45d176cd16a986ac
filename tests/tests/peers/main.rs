//! Real clients and servers on either side of the sidecar. Run these under `tests/with-peers`.
#![allow(clippy::unwrap_used, clippy::panic)]

mod arrival;
mod browser;
mod django;
mod grpc;
mod http;
mod journeys;
mod kernel;
mod learning;
mod monitoring;
mod redis;
mod signatures;
mod stores;
mod system_calls;
mod tab;
mod websocket;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use weir_tests::cluster::output;
use weir_tests::programs::{built, sidecar_in_process};

const ROOMY: &str = "capacity: {perPod: 10000/s}";

/// From `WEIR_PROGRAMS` if that is set, so that a release can be tried.
fn weir(name: &str) -> Command {
    let folder = std::env::var_os("WEIR_PROGRAMS").map_or_else(|| built(""), PathBuf::from);
    Command::new(folder.join(name))
}

/// What a client says, whether or not it succeeds.
fn said(program: &str, arguments: &[&str], input: &str) -> String {
    let mut command = Command::new(program);
    output(command.args(arguments).env("no_proxy", "*"), input).unwrap_or_else(|error| error)
}

/// Checks that `exchange` sees the same direct and through a sidecar, and that it has `expected`.
fn is_transparent(app: SocketAddr, expected: &str, exchange: impl Fn(SocketAddr) -> String) {
    let folder = tempfile::tempdir().unwrap();
    let sidecar = sidecar_in_process(ROOMY, app, folder.path());
    let (direct, proxied) = (exchange(app), exchange(sidecar.addresses()[0]));
    assert!(direct.contains(expected), "no {expected:?} in:\n{direct:.2000}");
    assert!(direct == proxied, "direct:\n{direct:.2000}\nproxied:\n{proxied:.2000}");
}
