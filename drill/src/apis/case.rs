//! What the callers do in each case. Each has its sizes drawn from the service's seed.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde::Serialize;
use serde_json::json;
use weir_limiter::plan::Priority;

use super::script::{DEADLINE_HEADER, Traffic, Work};
use super::{Connections, Script, play};
use crate::services::{Service, Shape, pick};
use crate::sim::{App, Bound, Job};

// In the service's beats.
const CALM: f64 = 25.0;
const SCORED: f64 = 30.0;
const TENANTS: u32 = 100;
/// The work of a cheap call and of a costly one, against the service's mean.
const CHEAP: f64 = 0.25;
const COSTLY: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Case {
    /// Known callers' Low calls jump to 12 times the capacity, beside High and Normal ones that fit
    Priority,
    /// One caller's High calls jump to 5 times the capacity
    HighRunaway,
    /// Up to 10 times the capacity, from callers who wait 4 to 20 latencies
    Deadlines,
    /// The same, from callers who say how long they wait
    StatedDeadlines,
    /// Such callers ask for 70% of the capacity, and must lose nothing to Weir
    HarmlessDeadlines,
    /// The app stalls for 10 s at 90%, and callers retry three times
    Stall,
    /// One of 100 tenants behind one address asks for 5 times the capacity
    Tenant,
    /// Three of them each ask for twice the capacity: in cheap calls, costly ones, and costly bodies
    GreedyTenants,
    /// One route hangs, and its calls hold the app's workers
    Hang,
    /// One route hangs, and its calls hold nothing
    HarmlessHang,
    /// Three tenants ask a server of streamed tokens for three times its slots
    Streams,
    /// Callers keep their connections to a full pod, while four more pods come
    Pinned,
    /// Callers keep their connections, and every pod is full
    AllFull,
    /// Known callers grow fivefold, with an HPA on demand
    Growth,
}

impl Case {
    pub fn all() -> &'static [Self] {
        clap::ValueEnum::value_variants()
    }

    pub fn name(self) -> String {
        crate::table::name_of(&self)
    }

    pub fn script(self, service: &Service) -> Script {
        let mut random = SmallRng::seed_from_u64(service.seed << 8 | self as u64);
        let service = self.adapt(service, &mut random);
        let beats = |calls: f64, least: f64| least.max(calls / (service.q() * service.beat()));
        // Each tenant must have been seen, and shares of time are means over many costly calls.
        let (calm, scored) = match self {
            Self::Tenant => (beats(16.0 * f64::from(TENANTS), CALM), SCORED),
            Self::GreedyTenants => (beats(16.0 * f64::from(TENANTS), CALM), beats(8000.0, SCORED)),
            Self::Streams => (CALM, beats(3000.0, SCORED)),
            _ => (CALM, SCORED),
        };
        let calm = calm * service.beat();
        let mut writer = Writer { script: Script::new(self, service, calm, scored), random };
        match self {
            Self::Priority => writer.priority(),
            Self::HighRunaway => writer.high_runaway(),
            Self::Deadlines | Self::StatedDeadlines | Self::HarmlessDeadlines => writer.deadlines(),
            Self::Stall => writer.stall(),
            Self::Tenant | Self::GreedyTenants => writer.tenants(),
            Self::Hang | Self::HarmlessHang => writer.hang(),
            Self::Streams => writer.streams(),
            Self::Pinned | Self::AllFull => writer.pinned(),
            Self::Growth => writer.growth(),
        }
        writer.script
    }

    /// The service, with what the case needs it to be.
    fn adapt(self, service: &Service, random: &mut SmallRng) -> Service {
        let mut service = service.clone();
        let has_own_pods = matches!(self, Self::Pinned | Self::AllFull | Self::Growth);
        if has_own_pods && std::mem::take(&mut service.app.shares_database) {
            service.app.servers /= service.pods;
        }
        match self {
            Self::Pinned | Self::Growth => service.pods = 1,
            Self::AllFull => service.pods = 3,
            // With fewer workers, a hang takes them all before anything tells it from a slow spell.
            Self::Hang => {
                let sets = if service.app.shares_database { service.pods } else { 1 };
                service.app.bound = Bound::Workers;
                service.app.servers = service.app.servers.max(8 * sets);
            }
            Self::Streams => {
                let slots = pick(random, &[2, 4, 8, 16, 32]);
                service.app =
                    App { sends_head_first: true, cancels: true, ..App::with_workers(slots) };
                service.seconds = pick(random, &[1.0, 3.0, 8.0, 20.0]);
                service.shape = pick(random, &[Shape::Even, Shape::Exponential, Shape::LongTailed]);
                service.is_pool = false;
            }
            _ => {}
        }
        service.app.shows_cpu &= service.app.bound == Bound::Cpu;
        service
    }
}

struct Writer {
    script: Script,
    random: SmallRng,
}

impl Writer {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.random, choices)
    }

    fn add(&mut self, traffic: Traffic) {
        self.script.add(traffic, &mut self.random);
    }

    fn add_in_calm(&mut self, traffic: &Traffic) {
        self.add(traffic.during(0.0..self.script.begins));
    }

    fn add_after_calm(&mut self, traffic: &Traffic) {
        self.add(traffic.during(self.script.begins..self.script.ends));
    }

    /// It is multiplied by `factor` when the calm ends.
    fn add_growing(&mut self, traffic: Traffic, factor: f64) {
        self.add_in_calm(&traffic);
        self.add_after_calm(&traffic.times(factor));
    }

    /// A small or busy app fails some calls by chance alone, with no Weir and no event.
    fn play_undisturbed(&mut self) {
        let played = play(&self.script, false).unwrap_or_default();
        let calls = self.script.calls.iter().zip(&played.fates);
        let scored = calls.filter(|(call, _)| call.at >= self.script.settled);
        self.script.undisturbed = scored.filter(|(_, fate)| fate.answered_at.is_some()).count();
    }

    fn priority(&mut self) {
        let callers = self.pick(&[1, 3, 12, 40]);
        let is_apart = self.pick(&[false, true]);
        for (priority, share) in [(Priority::High, 0.2), (Priority::Normal, 0.3)] {
            let mut traffic = self.script.traffic(share, callers);
            traffic.like.priority = priority;
            self.add(traffic);
        }
        let mut low = self.script.traffic(0.1, callers).in_group(1);
        low.like.priority = Priority::Low;
        if is_apart {
            low.callers = callers..2 * callers;
        }
        self.add_growing(low, 120.0);
        let senders = if is_apart { "others" } else { "they too" };
        self.script.summary = format!("{callers} callers, and {senders} send Low");
    }

    fn high_runaway(&mut self) {
        let priority = self.pick(&[Priority::Normal, Priority::Low]);
        let mut others = self.script.traffic(0.4, 20);
        others.like.priority = priority;
        self.add(others);
        let mut runaway = Traffic { callers: 20..21, ..self.script.traffic(0.1, 1).in_group(1) };
        runaway.like.priority = Priority::High;
        self.add_growing(runaway, 50.0);
        self.script.summary = format!("the others are {priority:?}");
    }

    fn deadlines(&mut self) {
        const IN_CALM: f64 = 0.5;
        let case = self.script.case;
        let is_harmless = case == Case::HarmlessDeadlines;
        let load = if is_harmless { 0.7 } else { self.pick(&[1.0, 1.3, 2.0, 4.0, 10.0]) };
        let latencies = self.pick(&[4.0, 6.0, 10.0, 20.0]);
        let callers = self.pick(&[1, 4, 40]);
        let header =
            self.pick(&["grpc-timeout", "x-envoy-expected-rq-timeout-ms", DEADLINE_HEADER]);
        let mut traffic = self.script.traffic(IN_CALM, callers);
        traffic.like.timeout = latencies * self.script.service.seconds;
        let is_stated = case == Case::StatedDeadlines || is_harmless && self.pick(&[false, true]);
        traffic.like.states_timeout = is_stated.then_some(header);
        self.add_growing(traffic, load / IN_CALM);
        if is_harmless {
            self.play_undisturbed();
        }
        self.script.summary = format!("{callers} callers, {load} times Q, {latencies} latencies");
    }

    fn stall(&mut self) {
        const LOAD: f64 = 0.9;
        let callers = self.pick(&[1, 4, 40]);
        let script = &mut self.script;
        let moment = script.service.moment();
        script.settled = script.begins + 20.0 * moment;
        script.ends = script.settled + SCORED * script.service.beat();
        let mut traffic = script.traffic(LOAD, callers);
        let timeout = (20.0 * script.service.seconds).max(1.0);
        traffic.like.timeout = timeout;
        self.add(traffic);
        // A call that outlasts its timeout by itself would be done four times over, stall or not.
        let Script { calls, service, ends, .. } = &mut self.script;
        calls.iter_mut().for_each(|call| call.job.work = call.job.work.min(timeout / 3.0));
        let work = calls.iter().map(|call| call.job.work).sum::<f64>();
        let scale = LOAD * service.q() * service.seconds * *ends / work;
        calls.iter_mut().for_each(|call| call.job.work *= scale);
        self.play_undisturbed();
        self.script.calls.iter_mut().for_each(|call| call.retries = 3);
        self.script.stall = 10.0 * moment;
        self.script.summary = format!("{callers} callers");
    }

    fn tenants(&mut self) {
        let kinds = [
            ("cheap calls", Work::Route("/lookup", CHEAP), CHEAP),
            ("costly calls", Work::Route("/export", COSTLY), COSTLY),
            ("costly bodies", Work::Mix(COSTLY), COSTLY),
        ];
        let one = [self.pick(&kinds)];
        let (runaways, share) = match self.script.case {
            Case::Tenant => (&one[..], 5.0),
            _ => (&kinds[..], 2.0),
        };
        let all = Traffic { has_keys: true, ..self.script.traffic(0.5, TENANTS) };
        self.add_in_calm(&all);
        self.add_after_calm(&Traffic { callers: runaways.len() as u32..TENANTS, ..all.clone() });
        for (key, (_, work, cost)) in (0..).zip(runaways) {
            let rate = share * self.script.service.q() / cost;
            let runaway = Traffic { rate, callers: key..key + 1, work: *work, ..all.clone() };
            self.add_after_calm(&runaway.in_group(1 + key as u8));
        }
        self.script.summary = Vec::from_iter(runaways.iter().map(|(name, ..)| *name)).join(", ");
    }

    fn hang(&mut self) {
        let share = self.pick(&[0.03, 0.1, 0.2]);
        let gives_up = self.pick(&[false, true]);
        let script = &mut self.script;
        let seconds = (200.0 * script.service.seconds).max(10.0);
        script.settled = script.begins + 1.5 * seconds;
        script.ends = script.begins + 5.0 * seconds;
        let mut healthy = script.traffic(0.3, 40);
        healthy.like.timeout = 0.3 * seconds;
        let mut pay = script.traffic(share, 40).in_group(1);
        pay.like.timeout = if gives_up { 0.3 * seconds } else { 1.5 * seconds };
        let job = match script.case {
            Case::Hang => Job::of_work(seconds),
            _ => Job { work: 0.0, wait: seconds },
        };
        self.add(healthy);
        self.add_in_calm(&Traffic { work: Work::Route("/pay", 1.0), ..pay.clone() });
        self.add_after_calm(&Traffic { work: Work::Fixed("/pay", job), ..pay });
        let callers = if gives_up { "give up" } else { "wait" };
        self.script.summary = format!("the route has {share} of Q, and its callers {callers}");
    }

    fn streams(&mut self) {
        const IN_CALM: f64 = 0.12;
        for (key, length) in (0..).zip([0.5, 1.0, 2.0]) {
            let tenant = Traffic {
                callers: key..key + 1,
                has_keys: true,
                work: Work::Route("/v1/completions", length),
                ..self.script.traffic(IN_CALM / length, 1).in_group(1 + key as u8)
            };
            self.add_growing(tenant, 1.0 / IN_CALM);
        }
        if self.pick(&[false, true]) {
            let work = Work::Fixed("/v1/models", Job { work: 0.0, wait: 0.002 });
            self.add(Traffic { work, callers: 1..2, ..self.script.traffic(0.5, 1) });
            self.script.summary = "with a quick route".into();
        }
    }

    fn pinned(&mut self) {
        const IN_CALM: f64 = 0.4;
        let is_pinned = self.script.case == Case::Pinned;
        // Quick refusals draw a pool's calls to one pod, so with keep-alive not every pod stays full.
        let connections =
            self.pick(&[Connections::Http2, Connections::KeepAlive][..1 + usize::from(is_pinned)]);
        let callers = if is_pinned { self.pick(&[2, 2, 8]) } else { 30 };
        self.add_growing(self.script.traffic(IN_CALM, callers), 3.0 / IN_CALM);
        self.script.connections = connections;
        self.script.grows_to = is_pinned.then_some(5);
        self.script.summary = format!("{callers} callers, {connections:?}");
    }

    fn growth(&mut self) {
        /// Seconds that an HPA gets for its steps.
        const SCALING: f64 = 90.0;
        let callers = self.pick(&[2, 12, 40]);
        let is_fallback = self.pick(&[false, true]);
        let script = &mut self.script;
        script.settled += SCALING;
        script.ends += SCALING;
        script.target = Some(0.7);
        if is_fallback {
            script.spec["fallback"] = json!(true);
        }
        self.add_growing(self.script.traffic(0.6, callers), 5.0);
        let policy = if is_fallback { "a fallback" } else { "its own policy" };
        self.script.summary = format!("{callers} callers, {policy}");
    }
}
