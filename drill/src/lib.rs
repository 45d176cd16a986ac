//! Real users and floods as seeded, open-loop schedules of requests, with no I/O and no clock.
//!
//! `weir drill` plays a [`Scenario`] against a real target, and the tests play the same ones in
//! simulated time. They count requests; [`pages`] has browsers, and counts whole pages, and
//! [`journeys`] what people came to do.
//! [`access`] reads the logs that real traffic comes from.

pub mod access;
pub mod apis;
mod cast;
mod figure;
pub mod journeys;
pub mod pages;
mod scenario;
mod score;
pub mod services;
mod shot;
pub mod sim;
mod table;
mod url;

pub use cast::Schedule;
pub use figure::{Bound, Figure};
pub use scenario::{Attack, Scenario};
pub use score::{Fate, Figures, Score, Summary};
pub use shot::{Jar, Role, Shot, Site};
pub use table::{Comparison, Row, Table};
