//! What limits an app: workers that take requests in turn, or cores that all requests share.

use std::collections::BTreeMap;

use serde::Serialize;

use super::agenda::{Agenda, Key};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Bound {
    Workers,
    Cpu,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct App {
    pub bound: Bound,
    /// Workers or cores: of each pod, or of all pods where they share a database.
    pub servers: usize,
    pub shares_database: bool,
    /// It stops work for a caller who has left.
    pub cancels: bool,
    /// Where it goes on with that work, it closes the connection first, as Node.js does.
    pub hangs_up: bool,
    /// It sends the head of a response before it does the work.
    pub sends_head_first: bool,
    /// It has no queue, and answers 503 while all its servers are busy.
    pub sheds: bool,
    /// The share of calls that it answers with a 503 at any load.
    pub fails: f64,
    /// Its sidecars can read its CPU.
    pub shows_cpu: bool,
    /// The mean delay of a sidecar's timers and reads, as on a busy node.
    pub noise: f64,
}

impl App {
    pub fn with_workers(servers: usize) -> Self {
        Self {
            bound: Bound::Workers,
            servers,
            shares_database: false,
            cancels: false,
            hangs_up: false,
            sends_head_first: false,
            sheds: false,
            fails: 0.0,
            shows_cpu: false,
            noise: 0.0,
        }
    }
}

/// The seconds that a request takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Job {
    /// Of a server.
    pub work: f64,
    /// Afterwards, holding nothing.
    pub wait: f64,
}

impl Job {
    pub fn of_work(work: f64) -> Self {
        Self { work, wait: 0.0 }
    }
}

/// One set of servers. Calls are named by numbers.
pub(super) struct Servers {
    pub(super) count: usize,
    /// Seconds of work that one server does in a second.
    pub(super) speed: f64,
    /// Seconds for which they have been busy, added up.
    pub(super) busy_time: f64,
    bound: Bound,
    /// The work that a call would have been given by `at`, had it run from the start.
    progress: f64,
    at: f64,
    /// By the `progress` at which each ends.
    running: Agenda<u64>,
    keys: foldhash::HashMap<u64, Place>,
    /// Each call with its work, by order of arrival.
    waiting: BTreeMap<u64, (u64, f64)>,
    arrivals: u64,
}

#[derive(Clone, Copy)]
enum Place {
    Running(Key),
    Waiting(u64),
}

impl Servers {
    pub(super) fn new(app: &App) -> Self {
        Self {
            count: app.servers,
            speed: 1.0,
            busy_time: 0.0,
            bound: app.bound,
            progress: 0.0,
            at: 0.0,
            running: Agenda::default(),
            keys: foldhash::HashMap::default(),
            waiting: BTreeMap::new(),
            arrivals: 0,
        }
    }

    pub(super) fn are_busy(&self) -> bool {
        self.running.len() >= self.count
    }

    fn rate(&self) -> f64 {
        self.speed * (self.count as f64 / self.running.len() as f64).min(1.0)
    }

    /// Call it before any change.
    pub(super) fn run_until(&mut self, now: f64) {
        self.progress += (now - self.at) * self.rate();
        self.busy_time += (now - self.at) * self.running.len().min(self.count) as f64;
        self.at = now;
    }

    pub(super) fn add(&mut self, call: u64, work: f64) {
        self.arrivals += 1;
        self.waiting.insert(self.arrivals, (call, work));
        self.keys.insert(call, Place::Waiting(self.arrivals));
        self.start();
    }

    pub(super) fn start(&mut self) {
        while (self.bound == Bound::Cpu || !self.are_busy())
            && let Some((_, (call, work))) = self.waiting.pop_first()
        {
            self.keys.insert(call, Place::Running(self.running.add(self.progress + work, call)));
        }
    }

    pub(super) fn cancel(&mut self, call: u64) {
        match self.keys.remove(&call) {
            Some(Place::Running(key)) => _ = self.running.remove(key),
            Some(Place::Waiting(arrival)) => _ = self.waiting.remove(&arrival),
            None => {}
        }
        self.start();
    }

    pub(super) fn next_end(&self) -> f64 {
        self.at + (self.running.next_due() - self.progress).max(0.0) / self.rate()
    }

    /// The call that ends at [`Self::next_end`].
    pub(super) fn pop(&mut self) -> Option<u64> {
        let call = self.running.pop()?;
        self.keys.remove(&call);
        self.start();
        Some(call)
    }
}
