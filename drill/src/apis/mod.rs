//! Programs that call a service, and overload it themselves.
//!
//! A [`Case`] and a generated service give a [`Script`] of calls. It is played in simulated time
//! here, or by anything else that can say what became of each call, and is scored by its [`Figure`](crate::Figure)s.

mod case;
mod connections;
mod figures;
mod run;
mod script;

pub use self::case::Case;
pub use self::connections::Connections;
pub use self::figures::{Fate, Played};
pub use self::run::{compare, play};
pub use self::script::{DEADLINE_HEADER, KEY_HEADER, PRIORITY_HEADER, Planned, Script};
