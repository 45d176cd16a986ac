//! What happened in a flood, who was hurt, and what tells the flood from real users.
//!
//! A [`Journal`] is fed sidecars' reports, and keeps [`Incident`]s. It does no I/O and reads no clock.

mod analyst;
mod journal;
mod record;
pub mod rule;
mod search;
mod signature;
mod users;

pub use journal::{Change, Journal, KEPT, timestamp, whole_seconds};
pub use record::{Incident, Point, Retuned, Unnamed, describe_harm};
pub use signature::{Condition, Signature, percent};
