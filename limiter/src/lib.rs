//! Weir's decisions, with no I/O, no async and no clock: `now` is always an argument.
//!
//! A [`Gate`] enforces a [`Plan`] in two stages, token buckets and then a leaky queue. Under
//! pressure both know each caller's [`Class`]. Each [`Report`] of load goes to `weir-control`, which
//! answers with a [`Tuning`] that scales the plan.
//!
//! Imports point one way. Each of these uses only those before it: the small types at the top,
//! `request`, `limits`, `capacity`, `load`, `visitors`, `line`, `queue`, `fleet`, `insight`, `gate`.

mod capacity;
mod class;
mod cost;
mod fading;
pub mod fleet;
mod gate;
pub mod insight;
mod limits;
mod line;
mod load;
mod queue;
mod request;
mod spreading;
mod table;
mod visitors;

/// What a caller can prove, and what Weir offers one that it turns away.
pub mod caller {
    pub use crate::visitors::{
        COOKIE_NAME, Cookie, PASS_NAME, PUZZLE_BITS, PUZZLE_PARTS, Page, Puzzle, Reply,
        SIGNING_KEY, Scope, Secrets, SetCookie, VOUCH_HEADER, brand_url, is_own_cookie, seal,
        solve,
    };
}

/// The arithmetic that a pod's limits and the operator's accounts share.
pub mod counting {
    pub use crate::fading::Fading;
    pub use crate::limits::bucket::{Level, Refill};
    pub use crate::limits::shares::is_quota;
    pub use crate::limits::window::{Log, Window};
    pub use crate::table::Table;
}

pub use capacity::CpuWindow;
pub use capacity::{Basis, Learned, LimitReport, NormalUser, Report};
pub use class::{Class, PerClass};
pub use cost::Cost;
pub use gate::{Answer, Bill, Ending, Gate, GateCounts, Outcome, Reporter, Usage, Verdict, Visit};
pub use gate::{BodyTerms, HangingRoutes, HeaderTerms, Hold, PeerTerms};
pub use limits::refusal::{Allowance, PlaceInLine, Refusal, Refuser};
pub use limits::tally::{BURST_USE_BOUNDS, LimitCounts};
pub use limits::window::end_of_month;
pub use queue::Ticket;
pub use request::client::{is_cdn_header, is_private_address};
pub use request::pattern::compile_path_regex;
pub use request::well_known::Checker;
pub use request::{Fields, Head, RawHead, Seed, Tag, is_id, name_hash};
pub use table::share::{set_table_memory, table_memory};
pub use visitors::MAX_CLIENTS;
pub use weir_plan as plan;
pub use weir_plan::{Moment, Plan, PlanError, Tuning};
