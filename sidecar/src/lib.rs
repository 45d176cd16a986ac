//! The proxy that enforces a plan in front of one app. It calls no Kubernetes API.
//!
//! Requests run on their own threads. Plans, load reports and the admin port share one more, so
//! that a flood cannot starve them.

mod admin;
mod admission;
mod app;
mod capture;
mod clock;
mod command;
mod config;
mod control;
mod listener;
mod load;
mod proxy;

pub use app::Sidecar;
pub use command::main;
pub use config::{AppProcesses, Config, Forward, OperatorLink, Source};
pub use control::Connector;
