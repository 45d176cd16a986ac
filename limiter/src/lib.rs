//! Weir's decisions, with no I/O, no async and no clock: `now` is always an argument.
//!
//! A [`Gate`] enforces a [`Plan`] in two stages, token buckets and then a leaky queue. Under
//! pressure both know each caller's [`Class`]. A [`Tuner`] turns each [`Report`] of load into a
//! [`Tuning`] that scales the plan.

mod advisor;
mod bucket;
pub mod caller;
mod class;
mod client;
mod cost;
mod fading;
pub mod fleet;
mod gate;
mod head;
mod hints;
pub mod insight;
mod key;
mod keyed_buckets;
mod lanes;
mod limit;
mod looks;
mod matcher;
mod meter;
mod moment;
mod networks;
mod pace;
mod path;
pub mod plan;
mod pod_bucket;
mod pricing;
mod queue;
mod report;
mod request;
mod route;
mod rules;
mod standing;
mod table;
mod tag;
mod tally;
mod terms;
mod triage;
mod tuner;
mod verdict;
mod window;

pub use advisor::{Advisor, Topic};
pub use class::{Class, PerClass};
pub use cost::Cost;
pub use gate::{Gate, GateCounts};
pub use head::{Head, RawHead};
pub use key::Seed;
pub use matcher::compile_path_regex;
pub use moment::Moment;
pub use plan::{Plan, PlanError, Tuning};
pub use queue::Ticket;
pub use report::{LimitReport, NormalUser, Report};
pub use standing::MAX_CLIENTS;
pub use tag::Tag;
pub use tally::{BURST_USE_BOUNDS, LimitCounts};
pub use terms::{BodyTerms, HeaderTerms, Hold, PeerTerms};
pub use tuner::{Reason, Retune, Tuner};
pub use verdict::{Allowance, Answer, Bill, Outcome, Refusal, Refuser, Verdict, Visit};
