//! What the operator and a sidecar tell each other: the control stream, and a pod's bootstrap.

pub mod bootstrap;
mod codec;
mod document;
pub mod inspect;
mod message;
mod news;
mod samples;

/// Generated from `proto/control.proto`.
pub mod wire {
    #![allow(clippy::all, unreachable_pub)]
    tonic::include_proto!("weir.control.v1");
}

pub use document::{decode_plan, encode_plan};
pub use message::{FromSidecar, Hello, Push, SigningKey, ToSidecar};

/// This build's, which a sidecar states when it attaches.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The audience of the token that a sidecar shows. It is worthless to the API server.
pub const AUDIENCE: &str = "weir.dev";
/// Bytes in a message to a sidecar. A plan is no larger than its objects and its packed lists.
pub const MAX_PUSH_BYTES: usize = 8 << 20;
/// Bytes in a message from a sidecar.
pub const MAX_REPORT_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);
