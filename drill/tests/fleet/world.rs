//! Sends single requests and whole scenarios to a fleet in the simulator.

use std::collections::{BTreeMap, HashMap};
use std::iter::Peekable;
use std::net::Ipv4Addr;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use http::{HeaderMap, HeaderName, Response, Uri};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use weir_drill::sim::{self, App, Call, End, Ended, INGRESS, Job, exponential};
use weir_drill::{Fate, Jar, Role, Score, Shot, Site};
use weir_limiter::Refusal;

/// Seconds that the app takes for a request that is not heavy.
const LATENCY: f64 = 0.01;

pub(crate) struct World {
    sim: sim::World<Shot>,
    /// What the app answers with.
    pub(crate) response: HeaderMap,
    /// Of what was sent to each pod.
    pub(crate) scores: BTreeMap<usize, Score>,
    jars: HashMap<usize, Jar>,
    random: SmallRng,
}

impl Deref for World {
    type Target = sim::World<Shot>;

    fn deref(&self) -> &Self::Target {
        &self.sim
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.sim
    }
}

pub(crate) fn address(client: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0b00_0000 + client as u32)
}

impl World {
    pub(crate) fn new(pods: usize, spec: Value) -> Self {
        Self::of(App::with_workers(10), pods, spec)
    }

    pub(crate) fn of(app: App, pods: usize, spec: Value) -> Self {
        let mut world = Self {
            sim: sim::World::new(app, pods, Some(&spec), 1).unwrap(),
            response: HeaderMap::new(),
            scores: BTreeMap::new(),
            jars: HashMap::new(),
            random: SmallRng::seed_from_u64(1),
        };
        world.wait(1.0);
        world
    }

    pub(crate) fn edit(&mut self, spec: Value) {
        self.sim.apply(&spec).unwrap();
    }

    pub(crate) fn scale_to(&mut self, pods: usize) {
        self.sim.scale_to(pods).unwrap();
    }

    pub(crate) fn demand_pods(&self) -> f64 {
        self.operator.demand_pods().unwrap()
    }

    pub(crate) fn wait(&mut self, seconds: f64) {
        let end = self.now() + seconds;
        while let Some(ended) = self.sim.next_end(end) {
            self.hear(ended);
        }
    }

    /// To the first pod with the chance `first_gets`, and otherwise to any other. With `None`, to any.
    pub(crate) fn pick(&mut self, first_gets: Option<f64>) -> usize {
        let ready = self.pods.values().filter(|pod| pod.is_ready).count();
        let index = match first_gets {
            Some(chance) if self.random.random_bool(chance) => 0,
            _ => self.random.random_range(usize::from(first_gets.is_some())..ready),
        };
        *self.pods.keys().nth(index).unwrap()
    }

    /// One client's requests, at random times. Returns how many reached an app meanwhile.
    pub(crate) fn offer(&mut self, rate: f64, seconds: f64, first_gets: Option<f64>) -> f64 {
        let before = self.forwarded;
        let end = self.now() + seconds;
        loop {
            let gap = exponential(&mut self.random) / rate;
            let left = end - self.now();
            self.wait(gap.min(left));
            if gap >= left {
                return (self.forwarded - before) as f64;
            }
            let pod = self.pick(first_gets);
            self.passes(pod, 1);
        }
    }

    pub(crate) fn passes(&mut self, pod: usize, client: usize) -> bool {
        self.refusal(pod, client).is_none()
    }

    /// `None` unless it is refused at once.
    pub(crate) fn refusal(&mut self, pod: usize, client: usize) -> Option<Refusal> {
        let shot = Shot {
            at: self.now(),
            actor: client,
            role: Role::Regular,
            address: address(client),
            is_heavy: false,
            keeps_cookies: false,
            looks_like_browser: true,
        };
        self.wait(0.0);
        self.fire(pod, shot);
        let ended = self.sim.next_end(shot.at)?;
        let End::Refused(refusal, _) = self.hear(ended) else { return None };
        Some(refusal)
    }

    pub(crate) fn give_cookie(&mut self, client: usize, cookie: &str) {
        self.jars.entry(client).or_default().keep(cookie);
    }

    /// Sends those that are due before `end`, each to any pod. Their times count from `start`.
    pub(crate) fn play(
        &mut self,
        shots: &mut Peekable<impl Iterator<Item = Shot>>,
        start: f64,
        end: f64,
    ) {
        while let Some(shot) = shots.next_if(|shot| shot.at < end) {
            self.wait(start + shot.at - self.now());
            let pod = self.pick(None);
            self.fire(pod, shot);
        }
    }

    fn fire(&mut self, pod: usize, shot: Shot) {
        let site = Site {
            page: Uri::from_static("/"),
            heavy_page: Uri::from_static("/report/7"),
            address_header: HeaderName::from_static("x-forwarded-for"),
        };
        let head = shot.request(&site, self.jars.get(&shot.actor)).into_parts().0;
        let job = Job::of_work(LATENCY * if shot.is_heavy { 10.0 } else { 1.0 });
        let mut response = Response::new(()).into_parts().0;
        response.headers = self.response.clone();
        let call =
            Call { response: Some(Rc::new(response)), ..Call::new(head, INGRESS, job, shot) };
        self.sim.send_to(pod, call);
    }

    fn hear(&mut self, Ended { tag: shot, pod, sent, end, .. }: Ended<Shot>) -> End {
        let fate = if end.is_served() { Fate::Served(self.now() - sent) } else { Fate::Refused };
        self.scores.entry(pod).or_default().note(&shot, 0.0, fate);
        if let Some(cookie) = end.cookie().filter(|_| shot.keeps_cookies) {
            self.give_cookie(shot.actor, &cookie);
        }
        end
    }
}
