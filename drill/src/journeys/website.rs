//! A website from a seed: its app, and what each path costs.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::Serialize;

use crate::services::{Shape, pick};
use crate::sim::{App, Bound, Job};

/// The pages of a purchase. A form follows the last.
pub(super) const SHOP: [&str; 4] = ["/event", "/seats", "/cart", "/checkout"];
/// Against an ordinary page.
const ASSET: f64 = 1.0 / 15.0;
const COSTLY: f64 = 5.0;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Website {
    pub seed: u64,
    pub pods: usize,
    pub app: App,
    pub shape: Shape,
    /// The mean time of an ordinary page.
    pub seconds: f64,
    /// Of a visit's first page. Later ones have a quarter as many.
    pub assets: u32,
    /// These three are against an ordinary page.
    pub shop: [f64; SHOP.len()],
    pub form: f64,
    pub call: f64,
    /// The least and the most seconds between two steps.
    pub pause: (f64, f64),
    /// The mean seconds for which a person stays in a line.
    pub stay: f64,
}

impl Website {
    /// Odd seeds have one pod, and even ones four.
    pub fn generate(seed: u64) -> Self {
        let pods = if seed % 2 == 1 { 1 } else { 4 };
        let random = &mut SmallRng::seed_from_u64(seed);
        let workers: usize = pick(random, &[4, 8, 16]);
        let pages_a_second = pick(random, &[20.0, 40.0]);
        let servers = (workers / pods).max(2);
        Self {
            seed,
            pods,
            app: App {
                bound: pick(random, &[Bound::Workers, Bound::Workers, Bound::Cpu]),
                sends_head_first: random.random_bool(0.3),
                cancels: random.random_bool(0.3),
                ..App::with_workers(servers)
            },
            shape: pick(random, &Shape::ALL[..4]),
            seconds: (servers * pods) as f64 / pages_a_second,
            assets: pick(random, &[0, 8, 20]),
            shop: [(); _].map(|()| pick(random, &[0.4, 1.0, 1.0, 2.0])),
            form: pick(random, &[1.0, 2.0, 4.0]),
            call: pick(random, &[0.3, 0.6, 1.0]),
            pause: pick(random, &[(3.0, 9.0), (5.0, 25.0)]),
            stay: pick(random, &[900.0, f64::INFINITY]),
        }
    }

    /// The seconds of work that all its pods do in a second.
    pub(super) fn workers(&self) -> f64 {
        (self.app.servers * self.pods) as f64
    }

    /// In seconds.
    pub(super) fn mean_time(&self, is_form: bool, path: &str) -> f64 {
        let shop = SHOP.iter().position(|page| *page == path).map(|step| self.shop[step]);
        let pages = match path.split('/').nth(1).unwrap_or_default() {
            "static" | "packages" => ASSET,
            "diff" => COSTLY,
            "repo.git" if path.ends_with("pack") => 2.0,
            "api" => self.call,
            _ if is_form => self.form,
            _ => shop.unwrap_or(1.0),
        };
        pages * self.seconds
    }

    pub(super) fn job(&self, is_form: bool, path: &str, random: &mut impl Rng) -> Job {
        Job::of_work(self.mean_time(is_form, path) * self.shape.draw(random))
    }
}
