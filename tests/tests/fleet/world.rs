//! Pods and an operator. Each pod does what the sidecar's control stream does, a step late.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode, Uri};
use k8s_openapi::jiff::Timestamp;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use weir_drill::{Fate, Jar, Role, Score, Shot, Site};
use weir_limiter::caller::{COOKIE_NAME, SIGNING_KEY};
use weir_limiter::fleet::{Demand, Shares};
use weir_limiter::{Answer, Gate, Moment, Outcome, Refusal, Report, Seed, Verdict, Visit};
use weir_operator::fleet::{
    Attachment, Fleet, Injection, Name, PodId, PodObject, PolicyObject, Sidecar,
};
use weir_policy::status::RateLimitPolicyStatus;
use weir_protocol::bootstrap::Capture;
use weir_protocol::{FromSidecar, Hello, ToSidecar, VERSION, decode_plan};
use weir_sidecar::NEWS_GAP;

const START: Moment = Moment::from_nanos(1_800_000_000 * 1_000_000_000);
const INGRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 8, 1));
const STEP: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// An app takes this long for a request that is not heavy.
const LATENCY: Duration = Duration::from_millis(10);

type Waiter = (Shot, Parts);

pub(crate) struct Pod {
    pub(crate) gate: Gate<Waiter>,
    stream: Option<Attachment>,
    /// It says only what the test makes it say.
    pub(crate) is_lying: bool,
    has_shares: bool,
    epoch: u64,
    next_report: Moment,
    next_batch: Moment,
    reported: (Demand, Vec<(String, f64)>),
    workers: BinaryHeap<Reverse<Moment>>,
    in_app: Vec<(Moment, Shot, Visit)>,
    /// Of what was sent to this pod.
    pub(crate) score: Score,
}

pub(crate) struct World {
    pub(crate) fleet: Fleet,
    pub(crate) pods: BTreeMap<usize, Pod>,
    pub(crate) now: Moment,
    /// Requests that reached an app.
    pub(crate) admitted: u64,
    /// What the app answers with.
    pub(crate) response: HeaderMap,
    /// A sidecar starts before its app, and no balancer sends to it meanwhile.
    pub(crate) is_newest_ready: bool,
    pub(crate) policy: PolicyObject,
    /// Of each new pod, by its number. Pods take turns among so many workloads.
    pub(crate) workers: fn(usize) -> usize,
    pub(crate) workloads: usize,
    /// Workers that all pods use in place of their own.
    database: Option<BinaryHeap<Reverse<Moment>>>,
    pods_made: usize,
    jars: HashMap<usize, Jar>,
    random: SmallRng,
}

pub(crate) fn pod_object(number: usize) -> PodObject {
    PodObject {
        id: PodId { namespace: "shop".into(), uid: number.to_string() },
        name: number.to_string(),
        labels: [("app".into(), "shop".into())].into(),
        is_ready: true,
        sidecar: Injection::Present(Sidecar {
            capture: Capture::Port,
            ports: Vec::new(),
            sees_app: false,
            is_behind_mesh: false,
            may_lose_peer: false,
        }),
        ..PodObject::default()
    }
}

fn timestamp(now: Moment) -> Timestamp {
    Timestamp::from_nanosecond(now.as_nanos().into()).unwrap()
}

pub(crate) fn address(client: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0b00_0000 + client as u32)
}

impl World {
    pub(crate) fn new(pods: usize, spec: Value) -> Self {
        let name = Name { namespace: "shop".into(), name: "shop".into() };
        let mut world = Self {
            fleet: Fleet::default(),
            pods: BTreeMap::new(),
            now: START,
            admitted: 0,
            response: HeaderMap::new(),
            policy: PolicyObject { name, uid: "shop".into(), ..PolicyObject::default() },
            workers: |_| 10,
            workloads: 1,
            database: None,
            pods_made: 0,
            is_newest_ready: true,
            jars: HashMap::new(),
            random: SmallRng::seed_from_u64(1),
        };
        world.fleet.tick(timestamp(START));
        world.edit(spec);
        world.scale_to(pods);
        world.wait(1.0);
        world
    }

    pub(crate) fn edit(&mut self, mut spec: Value) {
        let fields = spec.as_object_mut().unwrap();
        fields.entry("selector").or_insert(json!({"matchLabels": {"app": "shop"}}));
        fields.retain(|_, field| !field.is_null());
        spec["client"]["trustedProxies"] = json!(["10.0.8.0/24"]);
        weir_policy::compile_json("shop", &spec).unwrap();
        (self.policy.spec, self.policy.generation) = (spec, self.policy.generation + 1);
        self.fleet.apply_policy(self.policy.clone());
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.now.since(START).as_secs_f64()
    }

    /// The newest pods go first.
    pub(crate) fn scale_to(&mut self, count: usize) {
        while self.pods.len() > count {
            let (number, _) = self.pods.pop_last().unwrap();
            self.fleet.remove_pod(&pod_object(number).id);
        }
        while self.pods.len() < count {
            let number = self.pods_made;
            self.pods_made += 1;
            let plan = self.fleet.starting_plan("shop", &pod_object(number).labels).plan.clone();
            let gate = Gate::new(Arc::new(plan), Seed([number as u8 | 64; 16]), self.now).unwrap();
            gate.install_secrets(&[(SIGNING_KEY.into(), b"shared".into())].into());
            let pod = Pod {
                gate,
                stream: None,
                is_lying: false,
                has_shares: false,
                epoch: 0,
                next_report: self.now + SECOND.mul_f64(self.random.random()),
                next_batch: self.now,
                reported: Default::default(),
                workers: vec![Reverse(START); (self.workers)(number)].into(),
                in_app: Vec::new(),
                score: Score::default(),
            };
            self.pods.insert(number, pod);
            // A sidecar attaches before its app is ready.
            let workload = Some(format!("Deployment/{}", number % self.workloads));
            let object = PodObject { workload, ..pod_object(number) };
            self.fleet.apply_pod(PodObject { is_ready: false, ..object.clone() });
            self.attach(number);
            self.fleet.apply_pod(object);
        }
    }

    pub(crate) fn share_workers(&mut self, count: usize) {
        self.database = Some(vec![Reverse(START); count].into());
    }

    /// Writes it to the API server too.
    pub(crate) fn status(&mut self) -> RateLimitPolicyStatus {
        let updates = self.fleet.take_statuses(false, timestamp(self.now));
        self.policy.status =
            updates.into_iter().next().map(|it| it.status).or(self.policy.status.take());
        self.policy.status.clone().unwrap()
    }

    pub(crate) fn attach(&mut self, number: usize) {
        let pod = self.pods.get_mut(&number).unwrap();
        let hello = Hello {
            version: VERSION.into(),
            shares: pod.gate.shares().of.clone(),
            has_regulars: pod.gate.demand().1,
            ..Hello::default()
        };
        pod.stream = self.fleet.attach(pod_object(number).id, hello);
        pod.has_shares = false;
    }

    /// Another replica takes its place, and knows only what the API server tells it.
    pub(crate) fn lose_leader(&mut self) {
        self.fleet = Fleet::default();
        self.fleet.apply_policy(self.policy.clone());
        for (number, pod) in &mut self.pods {
            self.fleet.apply_pod(pod_object(*number));
            pod.stream = None;
            pod.gate.set_shares(
                Shares { is_stale: true, ..Shares::clone(&pod.gate.shares()) },
                self.now,
            );
        }
        self.fleet.stand_by(timestamp(self.now));
    }

    pub(crate) fn say(&mut self, pod: usize, message: FromSidecar) {
        let session = &self.pods[&pod].stream.as_ref().unwrap().session;
        let message = FromSidecar::from_wire(message.into_wire()).unwrap();
        self.fleet.receive(session, message, timestamp(self.now));
    }

    pub(crate) fn demand_pods(&self) -> f64 {
        self.fleet.demand_pods().next().unwrap().1
    }

    pub(crate) fn wait(&mut self, seconds: f64) {
        (0..(seconds * 1e3).round() as u64).for_each(|_| self.step());
    }

    pub(crate) fn step(&mut self) {
        self.now = self.now + STEP;
        if self.now.as_nanos().is_multiple_of(100_000_000) {
            self.fleet.tick(timestamp(self.now));
        }
        for number in self.pods.keys().copied().collect::<Vec<_>>() {
            self.serve(number);
            let pod = self.pods.get_mut(&number).unwrap();
            let messages = pod.converse(self.now);
            if !pod.is_lying {
                messages.into_iter().for_each(|message| self.say(number, message));
            }
        }
    }

    /// To the first pod with the chance `first_gets`, and otherwise to any other. With `None`, to any.
    pub(crate) fn pick(&mut self, first_gets: Option<f64>) -> usize {
        let index = match first_gets {
            Some(chance) if self.random.random_bool(chance) => 0,
            _ => self.random.random_range(
                usize::from(first_gets.is_some())
                    ..self.pods.len() - usize::from(!self.is_newest_ready),
            ),
        };
        *self.pods.keys().nth(index).unwrap()
    }

    /// One client's requests, at random times. Returns how many reached an app meanwhile.
    pub(crate) fn offer(&mut self, rate: f64, seconds: f64, first_gets: Option<f64>) -> f64 {
        let (before, start) = (self.admitted, self.seconds());
        let mut at = start;
        loop {
            at -= self.random.random::<f64>().ln() / rate;
            self.wait(at.min(start + seconds) - self.seconds());
            if at >= start + seconds {
                return (self.admitted - before) as f64;
            }
            let pod = self.pick(first_gets);
            self.passes(pod, 1);
        }
    }

    pub(crate) fn passes(&mut self, pod: usize, client: usize) -> bool {
        self.refusal(pod, client).is_none()
    }

    pub(crate) fn refusal(&mut self, pod: usize, client: usize) -> Option<Refusal> {
        let shot = Shot {
            at: self.seconds(),
            actor: client,
            role: Role::Regular,
            address: address(client),
            is_heavy: false,
            keeps_cookies: false,
            looks_like_browser: true,
        };
        self.send(pod, shot)
    }

    pub(crate) fn give_cookie(&mut self, client: usize, cookie: &str) {
        self.jars.entry(client).or_default().keep(cookie);
    }

    /// Sends those that are due before `end`, each to any pod. Their times count from `start`.
    pub(crate) fn play(
        &mut self,
        shots: &mut std::iter::Peekable<impl Iterator<Item = Shot>>,
        start: f64,
        end: f64,
    ) {
        while let Some(shot) = shots.next_if(|shot| shot.at < end) {
            self.wait(start + shot.at - self.seconds());
            let pod = self.pick(None);
            self.send(pod, Shot { at: self.seconds(), ..shot });
        }
    }

    fn send(&mut self, pod: usize, shot: Shot) -> Option<Refusal> {
        let site = Site {
            page: Uri::from_static("/"),
            heavy_page: Uri::from_static("/report/7"),
            address_header: HeaderName::from_static("x-forwarded-for"),
        };
        let head = shot.request(&site, self.jars.get(&shot.actor)).into_parts().0;
        let outcome =
            match self.pods[&pod].gate.admit(&head, INGRESS, self.now, || (shot, head.clone())) {
                Verdict::Admitted(visit) => Outcome::Admitted(visit),
                Verdict::Refused(refusal) => Outcome::Refused(refusal),
                Verdict::Queued(_) => return None,
                Verdict::Unmetered => panic!("nobody is exempt"),
            };
        self.settle(pod, (shot, head), outcome)
    }

    fn settle(&mut self, pod: usize, (shot, head): Waiter, outcome: Outcome) -> Option<Refusal> {
        let pod = self.pods.get_mut(&pod).unwrap();
        match outcome {
            Outcome::Admitted(visit) => {
                self.admitted += 1;
                let workers = self.database.as_mut().unwrap_or(&mut pod.workers);
                let start = workers.pop().unwrap().0.max(self.now);
                let end = start + LATENCY * if shot.is_heavy { 10 } else { 1 };
                workers.push(Reverse(end));
                pod.in_app.push((end, shot, visit));
                None
            }
            Outcome::Refused(refusal) => {
                pod.score.note(&shot, 0.0, Fate::Refused);
                let reply =
                    shot.keeps_cookies.then(|| pod.gate.reply(&refusal, &head, INGRESS, self.now));
                if let Some(cookie) = reply.and_then(|reply| reply.cookie) {
                    self.give_cookie(shot.actor, &format!("{COOKIE_NAME}={}", cookie.value));
                }
                Some(refusal)
            }
        }
    }

    fn serve(&mut self, number: usize) {
        let (now, seconds) = (self.now, self.seconds());
        let pod = self.pods.get_mut(&number).unwrap();
        for (_, shot, visit) in pod.in_app.extract_if(.., |(end, ..)| *end <= now) {
            pod.score.note(&shot, 0.0, Fate::Served(seconds - shot.at));
            pod.gate.finish(
                visit,
                Some(Answer { status: StatusCode::OK, headers: &self.response }),
                now,
            );
        }
        let mut ended = Vec::new();
        pod.gate.advance(now, |waiter, outcome| ended.push((waiter, outcome)));
        ended.into_iter().for_each(|(waiter, outcome)| _ = self.settle(number, waiter, outcome));
    }
}

impl Pod {
    /// Acts on what has come down, and returns what goes up.
    fn converse(&mut self, now: Moment) -> Vec<FromSidecar> {
        let (mut up, gate) = (Vec::new(), &self.gate);
        let Some(stream) = &mut self.stream else { return up };
        if stream.desired.has_changed().unwrap() {
            let desired = stream.desired.borrow_and_update().clone().unwrap();
            gate.install(
                Arc::new(decode_plan(&desired.plan.document).unwrap()),
                desired.tuning,
                now,
            )
            .unwrap();
            self.epoch = desired.epoch;
            up.push(FromSidecar::Ack { epoch: desired.epoch, error: None });
        }
        if stream.shares.has_changed().unwrap() {
            let (serial, shares) = stream.shares.borrow_and_update().clone();
            let needs_recap = !self.has_shares;
            gate.set_shares(shares, now);
            self.has_shares = true;
            up.extend(
                needs_recap.then(|| gate.recap(now)).into_iter().flatten().map(FromSidecar::News),
            );
            up.push(FromSidecar::SharesAck(serial));
        }
        while let Ok(message) = stream.mail.try_recv() {
            match ToSidecar::from_wire(message.into_wire()).unwrap().unwrap() {
                ToSidecar::News(news) => gate.hear(&news, now),
                ToSidecar::Brief(most) => {
                    up.extend(gate.brief(most as usize, now).into_iter().map(FromSidecar::News))
                }
                other => panic!("{other:?}"),
            }
        }
        let is_report_due = now >= self.next_report;
        if is_report_due {
            let ((demand, has_regulars), asked) = (gate.demand(), gate.asked());
            let (demand_then, asked_then) =
                std::mem::replace(&mut self.reported, (demand, asked.clone()));
            let before =
                asked_then.into_iter().map(|(_, total)| total).chain(std::iter::repeat(0.0));
            let report = Report {
                interval: SECOND,
                demand: demand.since(demand_then),
                asked: asked
                    .into_iter()
                    .zip(before)
                    .map(|((name, now), then)| (name, now - then))
                    .collect(),
                is_pressed: gate.is_under_pressure(now),
                has_regulars,
                capacity: gate.capacity(now),
                ..Report::default()
            };
            up.push(FromSidecar::Report { epoch: self.epoch, report });
            self.next_report = now + SECOND;
        }
        if self.has_shares && (is_report_due || gate.has_urgent_news() && now >= self.next_batch) {
            let news = gate.take_news();
            if !news.is_empty() {
                self.next_batch = now + NEWS_GAP;
                up.push(FromSidecar::News(news));
            }
        }
        up
    }
}
