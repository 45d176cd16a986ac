//! The clock, and the pods as they come and go.

mod calls;

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use weir_limiter::{Moment, Seed};
use weir_policy::status::RateLimitPolicyStatus;
use weir_protocol::FromSidecar;

use self::calls::{Event, Open};
use super::app::Servers;
use super::operator::timestamp;
use super::{Agenda, App, Ended, Operator, Pod, PolicyError, pod_object};

/// A whole hour, so that fixed windows open with a run.
pub const START: Moment = Moment::from_nanos(1_800_000_000 * 1_000_000_000);
/// A peer that the policy trusts.
pub const INGRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 8, 1));
/// As the operator's own timer.
const TICK: f64 = 0.1;
/// The step of a real timer, and the time that a control message takes.
const MILLISECOND: f64 = 0.001;

pub struct World<T> {
    /// A change holds for the pods that are made afterwards.
    pub app: App,
    pub operator: Operator,
    /// By number. Each new pod gets the next.
    pub pods: BTreeMap<usize, Pod>,
    /// Calls that have reached the app.
    pub forwarded: u64,
    now: f64,
    /// By the number of their pod. Where pods share a database, there is one set.
    servers: Vec<Servers>,
    paused_until: f64,
    calls: foldhash::HashMap<u64, Open<T>>,
    calls_made: u64,
    pods_made: usize,
    agenda: Agenda<Event>,
    ended: VecDeque<Ended<T>>,
    next_tick: f64,
    next_delivery: f64,
    random: SmallRng,
}

impl<T> World<T> {
    /// `spec` is a policy's. With none, there is no Weir: each call goes straight to the app.
    pub fn new(
        app: App,
        pods: usize,
        spec: Option<&Value>,
        seed: u64,
    ) -> Result<Self, PolicyError> {
        let mut world = Self {
            app,
            operator: Operator::new(START),
            pods: BTreeMap::new(),
            forwarded: 0,
            now: 0.0,
            servers: Vec::new(),
            paused_until: 0.0,
            calls: foldhash::HashMap::default(),
            calls_made: 0,
            pods_made: 0,
            agenda: Agenda::default(),
            ended: VecDeque::new(),
            next_tick: TICK,
            next_delivery: 0.0,
            random: SmallRng::seed_from_u64(seed),
        };
        world.apply(spec.unwrap_or(&json!({"mode": "Bypass"})))?;
        world.scale_to(pods)?;
        Ok(world)
    }

    pub fn now(&self) -> f64 {
        self.now
    }

    pub fn moment(&self) -> Moment {
        START + Duration::from_secs_f64(self.now)
    }

    /// The spec gets a selector, and trusts [`INGRESS`], unless it says otherwise. Null leaves a field out.
    pub fn apply(&mut self, spec: &Value) -> Result<(), PolicyError> {
        self.deliver_soon();
        self.operator.apply(spec)
    }

    /// The newest pods go first, with the calls that they have.
    pub fn scale_to(&mut self, count: usize) -> Result<(), PolicyError> {
        while self.pods.len() > count
            && let Some((number, _)) = self.pods.pop_last()
        {
            self.operator.fleet.remove_pod(&pod_object(number).id);
        }
        while self.pods.len() < count {
            let number = self.pods_made;
            let seed = Seed(self.random.random());
            let plan = self.operator.starting_plan();
            self.pods.insert(number, Pod::new(plan, seed, self.random.random(), self.moment())?);
            self.pods_made += 1;
            if self.servers.is_empty() || !self.app.shares_database {
                self.servers.push(Servers::new(&self.app));
            }
            // A sidecar attaches before its app is ready.
            self.operator.note_pod(number, false);
            self.attach(number);
            self.operator.note_pod(number, true);
        }
        Ok(())
    }

    pub fn attach(&mut self, number: usize) {
        self.pods.get_mut(&number).into_iter().for_each(|pod| self.operator.attach(number, pod));
        self.deliver_soon();
    }

    /// Each pod goes on alone until it is [attached](Self::attach) to the new leader.
    pub fn lose_leader(&mut self) {
        let now = self.moment();
        self.pods.values_mut().for_each(|pod| pod.detach(now));
        self.operator.fail_over(self.pods.keys().copied(), now);
    }

    /// Sends the operator a message in a pod's name.
    pub fn say(&mut self, pod: usize, message: FromSidecar) {
        let now = self.moment();
        if let Some(pod) = self.pods.get(&pod) {
            self.operator.hear(pod, message, now);
        }
        self.deliver_soon();
    }

    pub fn status(&mut self) -> RateLimitPolicyStatus {
        self.operator.status(self.moment())
    }

    /// Work takes the app so many times as long from now on.
    pub fn set_slowness(&mut self, slowness: f64) {
        for servers in &mut self.servers {
            servers.run_until(self.now);
            servers.speed = 1.0 / slowness;
        }
    }

    pub fn set_servers(&mut self, count: usize) {
        self.app.servers = count;
        for servers in &mut self.servers {
            servers.run_until(self.now);
            servers.count = count;
            servers.start();
        }
    }

    /// The app begins no call for so long.
    pub fn pause(&mut self, seconds: f64) {
        self.paused_until = self.now + seconds;
    }

    /// Runs until a call ends. If none does by `until`, the clock stops there.
    pub fn next_end(&mut self, until: f64) -> Option<Ended<T>> {
        while self.ended.is_empty() && self.step(until) {}
        self.ended.pop_front()
    }

    fn step(&mut self, until: f64) -> bool {
        let by_time = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0);
        let never = (f64::INFINITY, 0);
        let ends = self.servers.iter().map(Servers::next_end).zip(0..);
        let (end, servers) = ends.min_by(by_time).unwrap_or(never);
        let timers = self.pods.iter().map(|(number, pod)| (pod.timer, *number));
        let (timer, pod) = timers.min_by(by_time).unwrap_or(never);
        let event = self.agenda.next_due();
        let next = end.min(timer).min(event).min(self.next_delivery);
        self.now = self.now.max(next.min(until));
        if next > until {
            return false;
        } else if next == end {
            self.end_work(servers);
        } else if next == event {
            self.agenda.pop().into_iter().for_each(|event| self.handle(event));
        } else if next == timer {
            self.advance(pod);
        } else {
            self.deliver();
        }
        true
    }

    fn deliver_soon(&mut self) {
        self.next_delivery = self.next_delivery.min(self.now + MILLISECOND);
    }

    fn expect_message(&mut self, pod: usize) {
        if let Some(at) = self.pods.get(&pod).and_then(Pod::next_message) {
            let due = at.since(START).as_secs_f64().max(self.now) + MILLISECOND;
            self.next_delivery = self.next_delivery.min(due);
        }
    }

    /// Carries control messages both ways.
    fn deliver(&mut self) {
        let now = self.moment();
        if self.now >= self.next_tick {
            self.next_tick += TICK;
            self.operator.fleet.tick(timestamp(now));
        }
        self.next_delivery = self.next_tick;
        for number in Vec::from_iter(self.pods.keys().copied()) {
            let index = self.servers_of(number);
            let Some(pod) = self.pods.get_mut(&number) else { continue };
            if self.app.shows_cpu {
                let servers = &mut self.servers[index];
                servers.run_until(self.now);
                pod.load.cpu = Some((servers.busy_time, servers.count));
            }
            let messages = pod.converse(now);
            let is_changed = !messages.is_empty();
            if !pod.is_lying {
                messages.into_iter().for_each(|message| self.say(number, message));
            }
            if is_changed {
                self.advance(number);
            }
            self.expect_message(number);
        }
    }

    fn servers_of(&self, pod: usize) -> usize {
        pod.min(self.servers.len() - 1)
    }
}
