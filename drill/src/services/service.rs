//! A service from a seed.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde::Serialize;

use crate::sim::{App, Bound, Job, exponential};

/// How a route's times are spread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
pub enum Shape {
    /// Within a tenth of the mean.
    Even,
    Exponential,
    /// Log-normal, up to 15 times the mean.
    LongTailed,
    /// Four in five hit a cache, and a miss takes 60 times as long.
    HitOrMiss,
    /// A power law, up to 30 times the mean.
    Pareto,
    /// Memory, a database, or a search: each takes eight times as long as the last.
    ThreeTiers,
    /// One in a hundred takes 25 times the mean.
    RareStalls,
}

impl Shape {
    pub(crate) const ALL: [Self; 7] = {
        use Shape::*;
        [Even, Exponential, LongTailed, HitOrMiss, Pareto, ThreeTiers, RareStalls]
    };

    /// With a mean of about 1.
    pub fn draw(self, random: &mut impl Rng) -> f64 {
        let chance: f64 = random.random();
        match self {
            Self::Even => 0.9 + 0.2 * chance,
            Self::Exponential => exponential(random),
            Self::LongTailed => {
                let normal =
                    (2.0 * exponential(random)).sqrt() * (chance * std::f64::consts::TAU).cos();
                (1.2 * normal - 0.72).exp().min(15.0)
            }
            Self::HitOrMiss if chance < 0.2 => 4.68,
            Self::HitOrMiss => 0.08,
            Self::Pareto => (0.36 / (1.0 - chance).powf(1.0 / 1.5)).min(30.0),
            Self::ThreeTiers => {
                let tier = [0.5, 0.9].iter().filter(|bound| chance >= **bound).count();
                0.099 * 8_f64.powi(tier as i32) * random.random_range(0.7..1.3)
            }
            Self::RareStalls if chance < 0.01 => 25.0,
            Self::RareStalls => random.random_range(0.5..1.02),
        }
    }
}

/// Which services are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Range {
    /// One pod of 15 to 100/s, with calls of 20 ms to a second in four shapes.
    Common,
    /// 2 to 5,000/s, calls of 2 ms to a minute, all shapes, noisy clocks, and several pods.
    Wide,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub seed: u64,
    pub range: Range,
    pub app: App,
    pub pods: usize,
    /// Its workers are a pool of connections, which its quickest calls do not need.
    pub is_pool: bool,
    pub shape: Shape,
    /// The mean time of a call.
    pub seconds: f64,
    /// Each with its share of the calls, and its time against the mean.
    pub routes: &'static [(f64, f64)],
    pub users: u32,
    /// Long polls that are open at all times.
    pub polls: u32,
    /// In seconds. See [`Self::beat`].
    pub least_beat: f64,
}

const ONE_ROUTE: &[(f64, f64)] = &[(1.0, 1.0)];
const THREE_ROUTES: &[(f64, f64)] = &[(0.6, 0.25), (0.3, 1.5), (0.1, 4.0)];
const FIVE_ROUTES: &[(f64, f64)] =
    &[(0.5, 0.1), (0.25, 0.6), (0.15, 2.0), (0.08, 3.75), (0.02, 10.0)];

/// A run's cost grows with Q and with the time of a call. Larger services are drawn less often.
const MOST_CALLS_IN_A_BEAT: f64 = 300.0;
const LARGE_SHARE: f64 = 0.1;

pub(crate) fn pick<T: Copy>(random: &mut SmallRng, choices: &[T]) -> T {
    choices.choose(random).copied().unwrap_or(choices[0])
}

impl Service {
    /// Odd seeds give common services, and even ones the wide range.
    pub fn generate(seed: u64) -> Self {
        let random = &mut SmallRng::seed_from_u64(seed);
        let seconds = pick(random, &[0.02, 0.06, 0.06, 0.2, 0.2, 1.0]);
        let rate: f64 = pick(random, &[15.0, 40.0, 80.0]);
        let (bound, is_pool) = pick(
            random,
            &[
                (Bound::Workers, false),
                (Bound::Workers, false),
                (Bound::Cpu, false),
                (Bound::Workers, true),
            ],
        );
        let common = Self {
            seed,
            range: Range::Common,
            app: App {
                bound,
                sends_head_first: random.random_bool(0.3),
                cancels: random.random_bool(0.3),
                ..App::with_workers((rate * seconds).round().max(2.0) as usize)
            },
            pods: 1,
            is_pool,
            shape: pick(random, &Shape::ALL[..4]),
            seconds,
            routes: pick(random, &[ONE_ROUTE, THREE_ROUTES]),
            users: 40,
            polls: pick(random, &[0, 0, 60]),
            least_beat: 1.0,
        };
        if seed % 2 == 1 { common } else { common.widened(random) }
    }

    fn widened(mut self, random: &mut SmallRng) -> Self {
        self.range = Range::Wide;
        self.shape = pick(random, &Shape::ALL);
        self.routes = pick(random, &[ONE_ROUTE, THREE_ROUTES, FIVE_ROUTES]);
        self.users = pick(random, &[10, 20, 40]);
        self.pods = pick(random, &[1, 1, 2, 4]);
        self.app.noise = pick(random, &[0.0, 0.0005, 0.003]);
        self.app.shows_cpu = self.app.bound == Bound::Cpu && random.random();
        self.app.shares_database =
            self.pods > 1 && self.app.bound == Bound::Workers && random.random();
        let most = if random.random_bool(LARGE_SHARE) { 5000.0 } else { MOST_CALLS_IN_A_BEAT };
        loop {
            self.seconds = pick(random, &[0.002, 0.01, 0.05, 0.2, 0.5, 2.0, 5.0, 20.0, 60.0]);
            let rate: f64 = pick(random, &[2.0, 5.0, 20.0, 60.0, 250.0, 1000.0, 5000.0]);
            let sets = if self.app.shares_database { self.pods } else { 1 };
            self.app.servers = (rate * self.seconds).round().max(1.0) as usize * sets;
            if (most / 20.0..=most).contains(&(self.q() * self.beat())) {
                self.app.hangs_up = random.random();
                return self;
            }
        }
    }

    /// What all its pods together can answer in a second.
    pub fn q(&self) -> f64 {
        let sets = if self.app.shares_database { 1 } else { self.pods };
        (self.app.servers * sets) as f64 / self.seconds
    }

    /// It costs little to play.
    pub fn is_small(&self) -> bool {
        self.q() * self.beat() <= MOST_CALLS_IN_A_BEAT
    }

    /// The unit in which a run is timed: a second, or longer where calls are long or few.
    pub fn beat(&self) -> f64 {
        self.seconds.max(15.0 * self.pods as f64 / self.q()).max(self.least_beat)
    }

    /// The unit of a pause or a spike: a second, or the time of a call.
    pub fn moment(&self) -> f64 {
        self.seconds.max(1.0)
    }

    /// The seconds that a patient caller waits.
    pub(crate) fn timeout(&self) -> f64 {
        (40.0 * self.seconds).max(10.0)
    }

    /// The index of a route, and what the call takes.
    pub(crate) fn draw(&self, random: &mut impl Rng) -> (usize, Job) {
        let mut chance: f64 = random.random();
        let is_it = |(share, _): &(f64, f64)| {
            chance -= share;
            chance < 0.0
        };
        let route = self.routes.iter().position(is_it).unwrap_or_default();
        let time = self.seconds * self.routes[route].1 * self.shape.draw(random);
        (route, self.job(time))
    }

    /// For a call that takes so many seconds.
    pub(crate) fn job(&self, time: f64) -> Job {
        let skips_pool = self.is_pool && time < 0.1 * self.seconds;
        if skips_pool { Job { work: 0.0, wait: time } } else { Job::of_work(time) }
    }
}
