//! Weir's decisions, with no I/O, no async and no clock: `now` is always an argument.
//!
//! A [`Gate`] enforces a [`Plan`] in two stages, token buckets and then a leaky queue. Under
//! pressure both know each caller's [`Class`]. A [`Tuner`] turns each [`Report`] of load into a
//! [`Tuning`] that scales the plan.
//!
//! Imports point one way. Each of these uses only those before it: the small types at the top,
//! `plan`, `request`, `limits`, `capacity`, `visitors`, `queue`, `fleet`, `insight`, `gate`.

mod capacity;
mod class;
mod cost;
mod fading;
pub mod fleet;
mod gate;
pub mod insight;
mod limits;
mod moment;
pub mod plan;
mod queue;
mod request;
mod table;
mod visitors;

/// What a caller can prove, and what Weir offers one that it turns away.
pub mod caller {
    pub use crate::visitors::{
        COOKIE_LIFETIME, COOKIE_NAME, Cookie, PASS_NAME, PUZZLE_BITS, PUZZLE_PARTS, Page, Reply,
        SIGNING_KEY, Secrets, SetCookie, VOUCH_HEADER, is_own_cookie, solve,
    };
}

pub use capacity::{Basis, Learned, LimitReport, NormalUser, Reason, Report, Retune, Tuner};
pub use capacity::{CpuSample, CpuWindow, SampledCpu};
pub use class::{Class, PerClass};
pub use cost::Cost;
pub use gate::{Answer, Bill, Gate, GateCounts, Outcome, Reporter, Usage, Verdict, Visit};
pub use gate::{BodyTerms, HeaderTerms, Hold, PeerTerms};
pub use insight::advisor::{Advisor, Topic};
pub use limits::refusal::{Allowance, Refusal, Refuser};
pub use limits::tally::{BURST_USE_BOUNDS, LimitCounts};
pub use limits::window::end_of_month;
pub use moment::Moment;
pub use plan::{Plan, PlanError, Tuning};
pub use queue::Ticket;
pub use request::client::{is_cdn_header, is_private_address};
pub use request::pattern::compile_path_regex;
pub use request::{Head, RawHead, Seed, Tag};
pub use table::share::{set_table_memory, table_memory};
pub use visitors::MAX_CLIENTS;
