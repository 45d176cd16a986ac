//! Plays a scenario's requests in the simulator, on one pod.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use http::{HeaderName, Uri};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::{Value, json};
use weir_drill::services::Shape;
use weir_drill::sim::{self, Call, End, Ended, INGRESS, Job};
use weir_drill::{Attack, Fate, Jar, Role, Scenario, Schedule, Score, Shot, Site, Summary};
use weir_limiter::GateCounts;
use weir_limiter::caller::{PASS_NAME, Page, Reply, solve};

/// Seconds for a phone to solve a challenge.
const SOLVING: f64 = 1.0;

/// Q is `workers / latency`, for requests that are not heavy.
#[derive(Clone, Debug)]
pub(crate) struct App {
    pub(crate) workers: usize,
    pub(crate) latency: f64,
    /// With none, every request of a route takes the same time.
    pub(crate) shape: Option<Shape>,
    pub(crate) heavy_factor: f64,
    /// The heavy path waits on something else, and takes no worker meanwhile.
    pub(crate) heavy_is_idle: bool,
    pub(crate) heavy_page: &'static str,
    /// What latency is multiplied by once the calm is over.
    pub(crate) slowdown: f64,
}

impl App {
    /// With 10 ms a request, or less where that would leave it with under one worker.
    pub(crate) fn of_capacity(capacity: f64) -> Self {
        let workers = (capacity / 100.0).ceil();
        Self::new(workers as usize, workers / capacity)
    }

    pub(crate) fn new(workers: usize, latency: f64) -> Self {
        Self {
            workers,
            latency,
            shape: None,
            heavy_factor: 10.0,
            heavy_is_idle: false,
            heavy_page: "/report/7",
            slowdown: 1.0,
        }
    }
}

pub(crate) struct World {
    world: sim::World<Shot>,
    app: App,
    site: Site,
    scenario: Scenario,
    /// Of real users, and of bots.
    open: [usize; 2],
    jars: HashMap<usize, Jar>,
    /// By actor: its solution, and when it has that.
    solutions: BTreeMap<usize, (String, f64)>,
    random: SmallRng,
    pub(crate) score: Score,
    /// The queue waits of the requests that reached the app after the calm, in seconds.
    pub(crate) waits: Vec<f64>,
    times: Times,
}

/// The milliseconds that regulars' requests took, as far as they were served.
#[derive(Debug, Default)]
pub(crate) struct Times {
    pub(crate) calm: Vec<f64>,
    pub(crate) attack: Vec<f64>,
}

pub(crate) fn percentile(times: &mut [f64], percent: usize) -> f64 {
    *times.select_nth_unstable_by(times.len() * percent / 100, f64::total_cmp).1
}

/// Its callers never give up, and its bots send however many requests are unanswered.
pub(crate) fn unbounded(capacity: f64, attack: Option<Attack>) -> Scenario {
    Scenario { timeout: f64::INFINITY, max_open: usize::MAX, ..Scenario::new(capacity, attack) }
}

/// Each request comes from a new address, so nobody has a history.
pub(crate) fn anonymous(scenario: &Scenario) -> impl Iterator<Item = Shot> {
    let shots = Schedule::new(scenario).zip(0xf000_0000..);
    shots.map(|(shot, number)| Shot { address: Ipv4Addr::from_bits(number), ..shot })
}

impl World {
    /// The policy has only `capacity.perPod`, `trustedProxies` and the fields of `extra`.
    pub(crate) fn new(scenario: &Scenario, app: &App, extra: &Value) -> Self {
        let mut spec = json!({"capacity": {"perPod": format!("{}/s", scenario.capacity)}});
        spec.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
        let servers = sim::App::with_workers(app.workers);
        Self {
            world: sim::World::new(servers, 1, Some(&spec), scenario.seed).unwrap(),
            site: Site {
                page: Uri::from_static("/"),
                heavy_page: Uri::from_static(app.heavy_page),
                address_header: HeaderName::from_static("x-forwarded-for"),
            },
            app: app.clone(),
            scenario: scenario.clone(),
            open: [0; 2],
            jars: HashMap::new(),
            solutions: BTreeMap::new(),
            random: SmallRng::seed_from_u64(scenario.seed),
            score: Score::default(),
            waits: Vec::new(),
            times: Times::default(),
        }
    }

    pub(crate) fn now(&self) -> f64 {
        self.world.now()
    }

    pub(crate) fn counts(&self) -> GateCounts {
        self.world.pods[&0].gate.counts(self.world.moment())
    }

    /// Sends every shot, and waits for the last answer.
    pub(crate) fn play(&mut self, shots: impl IntoIterator<Item = Shot>) -> Summary {
        for shot in shots {
            while let Some(ended) = self.world.next_end(shot.at) {
                self.hear(ended);
            }
            self.send(shot);
        }
        while self.open != [0; 2] {
            let ended = self.world.next_end(f64::INFINITY).unwrap();
            self.hear(ended);
        }
        self.score.summary()
    }

    fn send(&mut self, shot: Shot) {
        let is_bot = shot.role == Role::Attacker;
        if is_bot && self.open[1] >= self.scenario.max_open {
            return;
        }
        if let Some((pass, _)) = self.solutions.get(&shot.actor).filter(|(_, at)| *at <= shot.at) {
            self.jars.entry(shot.actor).or_default().keep(&format!("{PASS_NAME}={pass}"));
        }
        let head = shot.request(&self.site, self.jars.get(&shot.actor)).into_parts().0;
        let App { latency, shape, heavy_factor, heavy_is_idle, slowdown, .. } = self.app;
        let light = latency
            * shape.map_or(1.0, |shape| shape.draw(&mut self.random))
            * if shot.at >= self.scenario.calm { slowdown } else { 1.0 };
        let whole = light * if shot.is_heavy { heavy_factor } else { 1.0 };
        let work = if heavy_is_idle { light } else { whole };
        self.open[usize::from(is_bot)] += 1;
        let call = Call::new(head, INGRESS, Job { work, wait: whole - work }, shot);
        let timeout = Some(self.scenario.timeout).filter(|it| it.is_finite());
        self.world.send(Call { timeout, ..call });
    }

    fn hear(&mut self, Ended { tag: shot, forwarded, end, .. }: Ended<Shot>) {
        self.open[usize::from(shot.role == Role::Attacker)] -= 1;
        let now = self.world.now();
        let fate = if end.is_served() { Fate::Served(now - shot.at) } else { Fate::Refused };
        self.score.note(&shot, self.scenario.calm, fate);
        if shot.role == Role::Regular && end.is_served() {
            let took = 1000.0 * (now - shot.at);
            let Times { calm, attack } = &mut self.times;
            if shot.at < self.scenario.calm { calm } else { attack }.push(took);
        }
        self.waits
            .extend(forwarded.filter(|_| shot.at >= self.scenario.calm).map(|at| at - shot.at));
        if !shot.keeps_cookies {
            return;
        }
        end.cookie().iter().for_each(|line| self.jars.entry(shot.actor).or_default().keep(line));
        if let End::Refused(_, Reply { page: Some(Page::Puzzle { puzzle, .. }), .. }) = end
            && shot.role != Role::Attacker
        {
            self.solutions
                .entry(shot.actor)
                .or_insert_with(|| (solve(&puzzle.text).unwrap(), now + SOLVING));
        }
    }
}

pub(crate) fn run(scenario: &Scenario, app: &App, extra: &Value) -> Summary {
    run_timed(scenario, app, extra).0
}

/// A small pod sees few requests, so its figures are the sum of several runs.
pub(crate) fn run_timed(scenario: &Scenario, app: &App, extra: &Value) -> (Summary, Times) {
    let runs = (12_000.0 / scenario.capacity / scenario.length).ceil().min(40.0) as u64;
    let mut score = Score::default();
    let mut times = Times::default();
    for seed in scenario.seed..scenario.seed + runs {
        let scenario = Scenario { seed, ..scenario.clone() };
        let mut world = World { score, times, ..World::new(&scenario, app, extra) };
        world.play(Schedule::new(&scenario));
        score = world.score;
        times = world.times;
    }
    (score.summary(), times)
}
