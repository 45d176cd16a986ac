//! Users and bots who come at random times, in the simulator.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::rc::Rc;

use http::Request;
use http::request::Parts;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use weir_drill::sim::{self, Call, End, Ended, Job, exponential};
use weir_limiter::Learned;
use weir_policy::Rate;
use weir_policy::status::CapacityStatus;

/// Seconds in which an answer is in time.
const PATIENCE: f64 = 3.0;
const GIVES_UP: f64 = 15.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bound {
    Workers,
    /// Each request also waits 20 ms for something else.
    Cpu,
    /// Four pods share the workers.
    Database,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct App {
    pub(crate) bound: Bound,
    /// The true Q of one pod.
    pub(crate) q: f64,
    /// Of one pod.
    pub(crate) servers: usize,
    /// The standard deviation of a request's work, as a share of the mean.
    pub(crate) jitter: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) users: u32,
    pub(crate) in_time: u32,
    pub(crate) refused: u32,
    pub(crate) answers: u32,
    /// Their sum, in seconds.
    pub(crate) latency: f64,
}

pub(crate) struct World {
    pub(crate) app: App,
    /// A call's tag says whether it is a user's.
    pub(crate) sim: sim::World<bool>,
    /// Seconds that each request waits afterwards, holding nothing.
    pub(crate) wait: f64,
    /// Seconds of work in each of the bots' requests, over that in a user's.
    pub(crate) bots_cost: f64,
    /// Bots that each ask again as soon as they have an answer, or soon after a refusal.
    eager_bots: u32,
    retries: VecDeque<f64>,
    head: Rc<Parts>,
    /// Every call comes from this address.
    ingress: Option<Ipv4Addr>,
    random: SmallRng,
    counts: Counts,
}

/// Every kind, from 20/s to 5,000/s.
pub(crate) fn apps() -> impl Iterator<Item = App> {
    let sizes = [(20.0, 1), (20.0, 8), (200.0, 4), (1000.0, 1), (5000.0, 2), (5000.0, 100)];
    // Four pods together are as large as one of the others.
    let of_pod = |bound, q: f64| if bound == Bound::Database && q > 200.0 { q / 4.0 } else { q };
    let bounds = [Bound::Workers, Bound::Cpu, Bound::Database];
    let of = move |bound| {
        sizes.map(|(q, servers)| App { bound, q: of_pod(bound, q), servers, jitter: 0.5 })
    };
    bounds.into_iter().flat_map(of)
}

impl World {
    pub(crate) fn new(app: App, spec: Value, seed: u64) -> Self {
        let pods = if app.bound == Bound::Database { 4 } else { 1 };
        let servers = sim::App {
            bound: if app.bound == Bound::Cpu { sim::Bound::Cpu } else { sim::Bound::Workers },
            shares_database: true,
            ..sim::App::with_workers(app.servers * pods)
        };
        Self {
            app,
            sim: sim::World::new(servers, pods, Some(&spec), seed).unwrap(),
            wait: if app.bound == Bound::Cpu { 0.02 } else { 0.0 },
            bots_cost: 1.0,
            eager_bots: 0,
            retries: VecDeque::new(),
            head: Rc::new(Request::new(()).into_parts().0),
            ingress: None,
            random: SmallRng::seed_from_u64(seed),
            counts: Counts::default(),
        }
    }

    /// With nothing but a selector, after some calm.
    pub(crate) fn calm(app: App, seed: u64) -> Self {
        let mut world = Self::new(app, json!({}), seed);
        world.play(0.3, 0.0, 20.0);
        world
    }

    /// As many as keep the app busy for so many seconds.
    pub(crate) fn add_eager_bots(&mut self, seconds: f64) {
        self.eager_bots = (seconds * self.app.q) as u32 * self.sim.pods.len() as u32;
        let begins = |bot| self.sim.now() + f64::from(bot) / f64::from(self.eager_bots);
        self.retries.extend((0..self.eager_bots).map(begins));
    }

    /// The policy does not name it, so it hides who the callers are.
    pub(crate) fn add_ingress(&mut self) {
        let request = Request::builder().header("x-forwarded-for", "192.0.2.1").body(());
        self.head = Rc::new(request.unwrap().into_parts().0);
        self.ingress = Some(Ipv4Addr::new(10, 0, 0, 1));
    }

    /// As status shows it.
    pub(crate) fn learned(&mut self) -> Learned {
        let CapacityStatus { per_pod, basis, .. } = self.sim.status().capacity.unwrap();
        Learned { per_pod: per_pod.parse::<Rate>().unwrap().per_second(), basis, when_full: None }
    }

    /// `users` and `bots` are multiples of the Q that the app began with.
    pub(crate) fn play(&mut self, users: f64, bots: f64, seconds: f64) -> Counts {
        let end = self.sim.now() + seconds;
        let whole = self.app.q * self.sim.pods.len() as f64;
        let mut arrival = self.sim.now() + exponential(&mut self.random) / (whole * (users + bots));
        loop {
            let next = self.retries.iter().take(1).fold(arrival.min(end), |a, b| a.min(*b));
            if let Some(ended) = self.sim.next_end(next) {
                self.hear(ended);
            } else if next == end {
                return std::mem::take(&mut self.counts);
            } else if next == arrival {
                arrival += exponential(&mut self.random) / (whole * (users + bots));
                let is_user = self.random.random_bool(users / (users + bots));
                self.send(is_user.then_some(whole * users));
            } else {
                self.retries.pop_front();
                self.send(None);
            }
        }
    }

    /// Each user asks every other second, and each bot once.
    fn send(&mut self, users_rate: Option<f64>) {
        let clients = users_rate.map_or(1 << 20..1 << 24, |rate| 0..(2.0 * rate) as u32 + 1);
        let address = Ipv4Addr::from_bits(0x0b00_0000 + self.random.random_range(clients));
        let address = self.ingress.unwrap_or(address);
        let is_user = users_rate.is_some();
        self.counts.users += u32::from(is_user);
        let mean =
            self.app.servers as f64 / self.app.q * if is_user { 1.0 } else { self.bots_cost };
        let work = mean * (1.0 + self.app.jitter * (exponential(&mut self.random) - 1.0));
        let call =
            Call::new(self.head.clone(), address.into(), Job { work, wait: self.wait }, is_user);
        self.sim.send(Call { timeout: Some(GIVES_UP), ..call });
    }

    fn hear(&mut self, Ended { tag: is_user, sent, end, .. }: Ended<bool>) {
        let now = self.sim.now();
        let is_eager = self.eager_bots > 0 && !is_user;
        if matches!(end, End::Refused(..)) {
            self.counts.refused += u32::from(is_user);
            return self.retries.extend(is_eager.then_some(now + 0.5));
        }
        self.counts.answers += u32::from(end.is_served());
        self.counts.latency += now - sent;
        self.counts.in_time += u32::from(is_user && end.is_served() && now - sent <= PATIENCE);
        if is_eager {
            self.send(None);
        }
    }
}

impl App {
    /// Each pod's share of the database is found from under a hundred answers.
    pub(crate) fn is_sparse(&self) -> bool {
        self.bound == Bound::Database && self.q <= 20.0
    }
}

impl std::fmt::Display for App {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {}/s on {}", self.bound, self.q, self.servers)
    }
}

impl Counts {
    pub(crate) fn mean_latency(&self) -> f64 {
        self.latency / f64::from(self.answers)
    }

    pub(crate) fn served(&self) -> f64 {
        f64::from(self.in_time) / f64::from(self.users)
    }
}
