//! The proxy that enforces a plan in front of one app. It calls no Kubernetes API.
//!
//! Requests run on their own threads. Plans, load reports and the admin port share one more, so
//! that a flood cannot starve them.
//!
//! On the request path, each of these uses only those before it: `memory`, `connection`, `exchange`,
//! `codec`, `upstream`, `tunnel`, `downstream`, `server`.

mod admin;
mod admission;
mod app;
mod capture;
mod clock;
mod codec;
mod command;
mod config;
mod connection;
mod control;
mod downstream;
mod exchange;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod gauge;
mod kernel;
mod listener;
mod load;
mod memory;
mod network;
mod pages;
mod probe;
mod sampled_log;
mod secrets;
mod server;
mod stamp;
pub mod store;
mod tunnel;
mod upstream;

pub use app::{Sidecar, raise_open_file_limit};
pub use command::main;
pub use config::{AppProcesses, Config, Forward, InPod, OperatorLink, Source};
pub use control::Connector;
