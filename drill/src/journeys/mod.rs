//! People and programs with something to finish, in floods and in crowds.
//!
//! A [`Case`] is played on a generated [`Website`] in simulated time, and is scored by the journeys
//! that were finished.

mod case;
mod figures;
mod party;
mod run;
mod website;

pub use self::case::{Case, compare};
pub use self::website::Website;
