//! Weir's decisions, with no I/O, no async and no clock: `now` is always an argument.
//!
//! A [`Gate`] enforces a [`Plan`] in two stages, token buckets and then a leaky queue.
//! A [`Tuner`] turns each [`Report`] of load into a [`Tuning`] that scales the plan.

mod bucket;
mod client;
mod cost;
mod gate;
mod key;
mod keyed_buckets;
mod limit;
mod matcher;
mod moment;
mod networks;
mod path;
pub mod plan;
mod queue;
mod report;
mod request;
mod rules;
mod tuner;
mod window;

pub use cost::Cost;
pub use gate::{Gate, GateCounts, Outcome, Refusal, Refuser, Verdict};
pub use key::Seed;
pub use limit::LimitCounts;
pub use matcher::compile_path_regex;
pub use moment::Moment;
pub use plan::{Plan, PlanError, Tuning};
pub use queue::Ticket;
pub use report::Report;
pub use tuner::{Reason, Retune, Tuner};
