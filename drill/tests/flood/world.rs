//! A pod: the gate, compiled from a real policy, in front of an app with a pool of workers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode, Uri};
use serde_json::{Value, json};
use weir_drill::{Fate, Jar, Role, Scenario, Schedule, Score, Shot, Site, Summary};
use weir_limiter::caller::{COOKIE_NAME, PASS_NAME, Page, Reply, solve};
use weir_limiter::{Answer, Gate, GateCounts, Moment, Outcome, Refusal, Seed, Verdict, Visit};

const START: Moment = Moment::from_nanos(1_800_000_000 * 1_000_000_000);
const INGRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 8, 1));
/// Seconds for a phone to solve a challenge.
const SOLVING: f64 = 1.0;
/// As a real timer does, the pacer's fires on whole milliseconds.
const TIMER_STEP: u64 = 1_000_000;

/// Q is `workers / latency`, for requests that are not heavy.
#[derive(Clone, Debug)]
pub(crate) struct App {
    pub(crate) workers: usize,
    pub(crate) latency: f64,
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
            heavy_factor: 10.0,
            heavy_is_idle: false,
            heavy_page: "/report/7",
            slowdown: 1.0,
        }
    }
}

enum Event {
    Answer(Shot, Box<Visit>),
    Solved(usize, String),
}

pub(crate) struct World {
    gate: Gate<(Shot, Parts)>,
    app: App,
    site: Site,
    calm: f64,
    now: Moment,
    pacer: Option<Moment>,
    /// When each worker is next free.
    workers: BinaryHeap<Reverse<Moment>>,
    events: BTreeMap<(Moment, u64), Event>,
    events_made: u64,
    jars: HashMap<usize, Jar>,
    solving: Vec<usize>,
    pub(crate) score: Score,
    /// Requests that reached the app after the calm.
    pub(crate) forwarded: u64,
    /// The queue waits of those, in seconds.
    pub(crate) waits: Vec<f64>,
}

fn moment(seconds: f64) -> Moment {
    START + Duration::from_secs_f64(seconds)
}

impl World {
    /// The policy has only `capacity.perPod`, `trustedProxies` and the fields of `extra`.
    pub(crate) fn new(scenario: &Scenario, app: &App, extra: &Value) -> Self {
        let mut spec = json!({
            "selector": {"matchLabels": {"app": "shop"}},
            "capacity": {"perPod": format!("{}/s", scenario.capacity)},
            "client": {"trustedProxies": ["10.0.8.0/24"]},
        });
        spec.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
        let plan = weir_policy::compile_json("shop", &spec).unwrap().plan;
        let address_header = HeaderName::from_static("x-forwarded-for");
        Self {
            gate: Gate::new(Arc::new(plan), Seed([scenario.seed as u8 | 64; 16]), START).unwrap(),
            site: Site {
                page: Uri::from_static("/"),
                heavy_page: Uri::from_static(app.heavy_page),
                address_header,
            },
            app: app.clone(),
            calm: scenario.calm,
            now: START,
            pacer: None,
            workers: vec![Reverse(START); app.workers].into(),
            events: BTreeMap::new(),
            events_made: 0,
            jars: HashMap::new(),
            solving: Vec::new(),
            score: Score::default(),
            forwarded: 0,
            waits: Vec::new(),
        }
    }

    pub(crate) fn counts(&self) -> GateCounts {
        self.gate.counts(self.now)
    }

    /// Sends every shot, and waits for the last answer.
    pub(crate) fn play(&mut self, shots: impl IntoIterator<Item = Shot>) -> Summary {
        for shot in shots {
            self.run_until(moment(shot.at));
            self.now = self.now.max(moment(shot.at));
            let head = shot.request(&self.site, self.jars.get(&shot.actor)).into_parts().0;
            match self.gate.admit(&head, INGRESS, self.now, || (shot, head.clone())) {
                Verdict::Admitted(visit) => self.forward(shot, visit),
                Verdict::Queued(_) => self.pace(),
                Verdict::Refused(refusal) => self.refuse(shot, &head, &refusal),
                Verdict::Unmetered => panic!("nobody is exempt"),
            }
        }
        self.run_until(Moment::from_nanos(u64::MAX));
        self.score.summary()
    }

    fn run_until(&mut self, end: Moment) {
        loop {
            let event = self.events.first_key_value().map(|((at, _), _)| *at);
            let Some(next) = event.into_iter().chain(self.pacer).min().filter(|at| *at <= end)
            else {
                return;
            };
            self.now = self.now.max(next);
            if event != Some(next) {
                self.pace();
                continue;
            }
            match self.events.pop_first().unwrap().1 {
                Event::Solved(actor, pass) => {
                    self.jars.entry(actor).or_default().keep(&format!("{PASS_NAME}={pass}"))
                }
                Event::Answer(shot, visit) => {
                    self.score.note(&shot, self.calm, Fate::Served(self.since(shot.at)));
                    let answer = Answer { status: StatusCode::OK, headers: &HeaderMap::new() };
                    let cookie = self.gate.cookie(&visit, answer, self.now);
                    cookie.into_iter().for_each(|cookie| self.keep(&shot, &cookie.value));
                    if self.gate.finish(*visit, Some(answer), self.now).0 {
                        self.pace();
                    }
                }
            }
        }
    }

    fn since(&self, seconds: f64) -> f64 {
        self.now.since(moment(seconds)).as_secs_f64()
    }

    fn pace(&mut self) {
        let mut ended = Vec::new();
        let due = self.gate.advance(self.now, |waiter, outcome| ended.push((waiter, outcome)));
        self.pacer = due.map(|due| {
            Moment::from_nanos((due.max(self.now).as_nanos() / TIMER_STEP + 1) * TIMER_STEP)
        });
        for ((shot, head), outcome) in ended {
            match outcome {
                Outcome::Admitted(visit) => self.forward(shot, visit),
                Outcome::Refused(refusal) => self.refuse(shot, &head, &refusal),
            }
        }
    }

    fn schedule(&mut self, at: Moment, event: Event) {
        self.events_made += 1;
        self.events.insert((at, self.events_made), event);
    }

    fn forward(&mut self, shot: Shot, visit: Visit) {
        let mut work = self.app.latency;
        if shot.at >= self.calm {
            self.forwarded += 1;
            self.waits.push(self.since(shot.at));
            work *= self.app.slowdown;
        }
        let whole = work * if shot.is_heavy { self.app.heavy_factor } else { 1.0 };
        let busy = if self.app.heavy_is_idle { work } else { whole };
        let start = self.workers.pop().unwrap().0.max(self.now);
        self.workers.push(Reverse(start + Duration::from_secs_f64(busy)));
        self.schedule(start + Duration::from_secs_f64(whole), Event::Answer(shot, Box::new(visit)));
    }

    fn keep(&mut self, shot: &Shot, cookie: &str) {
        if shot.keeps_cookies {
            self.jars.entry(shot.actor).or_default().keep(&format!("{COOKIE_NAME}={cookie}"));
        }
    }

    fn refuse(&mut self, shot: Shot, head: &Parts, refusal: &Refusal) {
        self.score.note(&shot, self.calm, Fate::Refused);
        match shot.keeps_cookies.then(|| self.gate.reply(refusal, head, INGRESS, self.now)) {
            Some(Reply { cookie: Some(cookie), .. }) => self.keep(&shot, &cookie.value),
            Some(Reply { page: Some(Page::Puzzle { puzzle, .. }), .. })
                if shot.role != Role::Attacker && !self.solving.contains(&shot.actor) =>
            {
                self.solving.push(shot.actor);
                let solved = Event::Solved(shot.actor, solve(&puzzle).unwrap());
                self.schedule(self.now + Duration::from_secs_f64(SOLVING), solved);
            }
            _ => {}
        }
    }
}

/// A small pod sees few requests, so its figures are the sum of several runs.
pub(crate) fn run(scenario: &Scenario, app: &App, extra: &Value) -> Summary {
    let runs = (12_000.0 / scenario.capacity / scenario.length).ceil().min(40.0) as u64;
    let mut score = Score::default();
    for seed in scenario.seed..scenario.seed + runs {
        let scenario = Scenario { seed, ..scenario.clone() };
        let mut world = World { score, ..World::new(&scenario, app, extra) };
        world.play(Schedule::new(&scenario));
        score = world.score;
    }
    score.summary()
}
