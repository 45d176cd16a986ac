//! Browsers that load whole pages, beside API clients and a flood.
//!
//! A [`Crowd`] says which requests are due, is told each [`Reply`], and keeps the [`Score`].

mod browser;
mod crowd;
mod flood;
mod headers;
mod log;
mod model;
mod reply;
mod report;
mod score;
mod setup;
mod simulation;
mod site;
mod table;
mod visits;

use crate::url;
pub use crate::url::resolve;
pub(crate) use browser::{Abilities, Fetch, Load, Step};
pub use crowd::{Action, Crowd, Ticket};
pub use flood::Flood;
pub(crate) use headers::{Identity, Purpose};
pub use log::Log;
pub use model::Model;
pub use reply::{Refresh, Reply};
pub use report::{heading, line};
pub use score::{Pages, Phase, Progress, Score, Summary};
pub use setup::{PATIENCE, Reading, Setup};
pub(crate) use simulation::pass_for;
pub use simulation::{Options, Simulation, simulate};
pub(crate) use site::Page;
pub use site::{Kind, Names, Resource, Site};
pub use table::{Row, TABLE, Targets};
