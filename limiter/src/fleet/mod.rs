//! What makes many pods act as one, with no network call on the request path.
//!
//! Each pod enforces every limit in full, and tells the operator of its heavy spenders. The
//! operator adds them up in accounts, and pauses a key that is over its limit on all pods. A
//! budget that all callers share is also split by demand.

mod news;

pub use self::news::*;
pub use crate::capacity::{Baseline, Demand, MAX_ROUTES};
pub use crate::limits::shares::{Shares, TOTAL};
pub use crate::limits::store::{Draw, Drawn};
pub use crate::line::{Census, MAX_COHORTS, Waiters};
pub use crate::visitors::{Ban, Regular, Vouch};
