//! Every number of the app, its visitors and the floods.

use rand::Rng;
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::sim::exponential;

/// Times are in seconds, and rates are per second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Model {
    /// Of all pods together.
    pub workers: u32,
    pub page_time: f64,
    pub asset_time: f64,
    pub costly_time: f64,
    pub api_time: f64,
    /// The standard deviation of those times, as a share of them. At most 1.
    pub jitter: f64,
    /// How many ordinary pages the site has. The nth is asked for 1/n as often as the first.
    pub site_pages: u32,

    /// The share of the app's time that people ask for.
    pub people_share: f64,
    /// The mean.
    pub pages_per_visit: f64,
    /// The mean time between clicks.
    pub pause: f64,
    pub first_assets: u32,
    pub later_assets: u32,
    /// The share of people's pages that are costly.
    pub costly_share: f64,
    /// From an answer to the request that follows from it.
    pub round_trip: f64,
    /// How long a phone takes over a puzzle.
    pub solve_time: f64,
    pub api_clients: u32,
    pub api_interval: f64,

    /// The time before the flood.
    pub calm: f64,
    /// The time that the flood is scored for.
    pub length: f64,
    pub botnet_addresses: u32,
    pub botnet_rate: f64,
    pub crawler_rate: f64,
    /// The share of the app's time that an endless crawler asks for in the calm.
    pub endless_share: f64,
    pub headless_browsers: u32,
    pub headless_rate: f64,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            workers: 8,
            page_time: 0.06,
            asset_time: 0.004,
            costly_time: 0.3,
            api_time: 0.01,
            jitter: 0.25,
            site_pages: 1000,
            people_share: 0.25,
            pages_per_visit: 4.0,
            pause: 10.0,
            first_assets: 20,
            later_assets: 4,
            costly_share: 0.02,
            round_trip: 0.01,
            solve_time: 1.0,
            api_clients: 20,
            api_interval: 1.0,
            calm: 20.0,
            length: 30.0,
            botnet_addresses: 5000,
            botnet_rate: 2400.0,
            crawler_rate: 200.0,
            endless_share: 0.5,
            headless_browsers: 1500,
            headless_rate: 480.0,
        }
    }
}

impl Model {
    /// How long a worker takes on average.
    pub fn mean_time(&self, kind: Kind) -> f64 {
        match kind {
            Kind::Page => self.page_time,
            Kind::Asset => self.asset_time,
            Kind::Costly => self.costly_time,
            Kind::Api => self.api_time,
        }
    }

    /// How long a worker takes this once. It has a floor and a long tail, as real times do.
    pub fn draw_time(&self, kind: Kind, random: &mut impl Rng) -> f64 {
        self.mean_time(kind) * (1.0 + self.jitter.min(1.0) * (exponential(random) - 1.0))
    }

    /// The mean over a person's documents, some of which are costly.
    pub(super) fn document_time(&self) -> f64 {
        self.page_time + self.costly_share * (self.costly_time - self.page_time)
    }

    /// The requests of a mean visit, and the app's time for them.
    pub(super) fn visit(&self) -> (f64, f64) {
        let pages = self.pages_per_visit.max(1.0);
        let assets = f64::from(self.first_assets) + (pages - 1.0) * f64::from(self.later_assets);
        (pages + assets, pages * self.document_time() + assets * self.asset_time)
    }
}
