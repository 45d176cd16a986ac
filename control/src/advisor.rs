//! From one pod's reports to advice on its policy. Each piece names the field to change.
//!
//! Advice goes into status, so it must be steady: a piece keeps its first wording, and stays for a
//! while after its cause has gone.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;

use weir_limiter::{Basis, Learned, LimitReport, NormalUser, Plan, Refuser, Report};
use weir_plan::{Algorithm, Dimension, LARGE_PAGE, Mode, PACE, When};

/// In seconds: how long advice stays, and how far back episodes and states are counted.
const STAYS_FOR: f64 = 600.0;
const EPISODE_MEMORY: f64 = 300.0;
const STATE_MEMORY: f64 = 20.0;
/// Episodes that are no longer chance. With fading, it takes four or more.
const OFTEN: f64 = 3.0;
/// The share of recent seconds in which a state must have held.
const MOSTLY: f64 = 0.6;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    UntrustedProxy,
    RefusingWhileIdle,
    RouteHangs,
    QueueFull,
    OverBudget,
    AppPauses,
    BurstSpent(String),
    PerIpLimit,
    WrittenCapacity,
    NeverVerified,
}

/// Runs of seconds in which something happened.
#[derive(Clone, Debug, Default)]
struct Episodes {
    count: f64,
    is_on: bool,
}

#[derive(Clone, Debug, Default)]
struct Burst {
    episodes: Episodes,
    consumed: f64,
    refused: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Advisor {
    /// With the seconds that each has left.
    advice: BTreeMap<Topic, (String, f64)>,
    /// The share of recent seconds in which each held.
    states: BTreeMap<Topic, f64>,
    bursts: BTreeMap<String, Burst>,
    pauses: Episodes,
    /// Of the last Q that was shown against the written one.
    basis: Basis,
    /// In seconds, at the 99th percentile.
    usual_latency: Option<f64>,
}

impl Episodes {
    fn note(&mut self, is_on: bool, left: f64) -> bool {
        let begins = !std::mem::replace(&mut self.is_on, is_on) && is_on;
        self.count = self.count * left + f64::from(begins);
        begins && self.count >= OFTEN
    }
}

fn is_built_in(refuser: &str) -> bool {
    Refuser::BUILT_IN.iter().any(|built_in| built_in.name() == refuser)
}

fn rate_field(refuser: &str) -> String {
    match is_built_in(refuser) {
        true => format!("capacity.perPod or {refuser}.rate"),
        false => format!("limits[{refuser}].rate"),
    }
}

impl Advisor {
    pub fn advice(&self) -> impl Iterator<Item = (&Topic, &str)> {
        self.advice.iter().map(|(topic, (text, _))| (topic, text.as_str()))
    }

    /// `cpu_limit` is the app's, in cores. Says whether the advice has changed.
    pub fn observe(
        &mut self,
        plan: &Plan,
        report: &Report,
        cpu_limit: Option<f64>,
        pods: usize,
    ) -> bool {
        let seconds = report.interval.as_secs_f64().min(STATE_MEMORY);
        let stages = plan.stages_at(report.capacity.map(|learned| learned.in_force()));
        let mut found = self.states_of((plan, &stages), report, cpu_limit);
        let step = seconds / STATE_MEMORY;
        self.states.values_mut().for_each(|share| *share *= 1.0 - step);
        found.retain(|(topic, _)| {
            let share = self.states.entry(topic.clone()).or_default();
            *share += step;
            *share >= MOSTLY
        });
        found.extend(self.episodes_of((plan, &stages), report, 1.0 - seconds / EPISODE_MEMORY));
        if report.held_routes > 0 {
            let text = "a route's calls have stopped coming back and held up the other routes, so it \
                        is given few seats until it answers again: `weir top --by path` shows its \
                        refusals. Give the dependency that it waits for a timeout";
            found.push((Topic::RouteHangs, text.into()));
        }
        let lacks_limit = !plan.limits.iter().any(|limit| limit.key.per.contains(&Dimension::Ip));
        let user = report.normal_user.filter(|_| lacks_limit && report.untrusted_proxy.is_none());
        found.extend(user.map(|user| (Topic::PerIpLimit, per_ip_limit(user, pods))));

        let shown = report.capacity.zip(plan.derived.from).filter(|_| plan.learning.is_none());
        if let Some((shown, written)) = shown {
            // A measurement replaces the little that could be said before it.
            if std::mem::replace(&mut self.basis, shown.basis) < shown.basis {
                self.advice.remove(&Topic::WrittenCapacity);
            }
            found.push((Topic::WrittenCapacity, correction(shown, written)));
        }

        let before = self.advice.len();
        self.advice.retain(|_, (_, left)| {
            *left -= seconds;
            *left > 0.0
        });
        let kept = self.advice.len();
        for (topic, text) in found.into_iter().filter(|_| plan.mode != Mode::Bypass) {
            self.advice.entry(topic).or_insert((text, 0.0)).1 = STAYS_FOR;
        }
        kept != before || kept != self.advice.len()
    }

    /// What holds in this one report, and would be worth saying if it went on.
    fn states_of(
        &self,
        (plan, stages): (&Plan, &Plan),
        report: &Report,
        cpu_limit: Option<f64>,
    ) -> Vec<(Topic, String)> {
        let mut found = Vec::new();
        if let Some(peer) = report.untrusted_proxy {
            let bits = match (peer.is_ipv4(), peer.is_loopback()) {
                (true, true) => 32,
                (true, false) => 24,
                (false, true) => 128,
                (false, false) => 64,
            };
            let range = IpNet::new(peer, bits).map_or(peer.into(), |range| range.trunc());
            let text = format!(
                "nearly all requests come through {peer} or its like, with a forwarding header that is \
                 not believed: if that is your ingress, add its range to client.trustedProxies, as in \
                 client: {{trustedProxies: [\"{range}\"]}}"
            );
            found.push((Topic::UntrustedProxy, text));
        }
        if report.never_verifies {
            let text = "callers show sessions, but none has been verified, so no tier applies: if a word such \
     as APIKEY comes before the key, set client.session.scheme; else check the keys, issuer and audience";
            found.push((Topic::NeverVerified, text.into()));
        }
        let threshold =
            plan.feedback.cpu_above.cores(cpu_limit.unwrap_or(report.node_cores.into()));
        let has_rate =
            |limit: &&LimitReport| !["deny", "behavior", "challenge"].contains(&&*limit.name);
        // A learned Q is what the app has shown, however idle its CPU is.
        let is_written =
            |limit: &&LimitReport| plan.learning.is_none() || !is_built_in(&limit.name);
        let worst = report
            .limits
            .iter()
            .filter(has_rate)
            .filter(is_written)
            .max_by_key(|limit| limit.refused);
        if let Some(worst) = worst.filter(|worst| worst.refused * 4 > report.forwarded.max(1))
            && report.cpu.zip(report.cpu_now()).is_some_and(|(a, b)| a.max(b) < threshold / 2.0)
        {
            let text = format!(
                "many requests are refused while the app's CPU is idle: unless this is an attack, raise {}",
                rate_field(&worst.name)
            );
            found.push((Topic::RefusingWhileIdle, text));
        }
        let Some(queue) = stages.leaky_bucket else { return found };
        let wait = report.queue_wait_p99.unwrap_or_default();
        let turns_browsers_away = 10.0 * report.demand.refused_browsers > report.forwarded as f64;
        if turns_browsers_away && plan.challenge.when == Some(When::Never) {
            let text = "real browsers are turned away, and nothing tells bots among them from new \
                        visitors: in an attack set challenge.when: UnderPressure, and else add pods";
            found.push((Topic::QueueFull, text.into()));
        } else if wait >= queue.max_wait.mul_f64(0.7) {
            let or = ", or if the app has room, raise capacity.perPod or leakyBucket.rate";
            let or = if plan.learning.is_some() && plan.derived.leak_rate { "" } else { or };
            let text = "the queue stays near full, so its rate is behind the demand: add pods";
            found.push((Topic::QueueFull, format!("{text}{or}")));
        }
        let whole = wait + report.latency_p99.unwrap_or_default();
        if let Some(budget) = plan.feedback.latency_above.filter(|budget| whole > *budget) {
            let field = if wait >= whole / 4 { "leakyBucket.maxWait" } else { "tokenBucket.burst" };
            let text = format!(
                "p99 latency with the wait is {}ms, over the {}ms of feedback.latency.above: lower {field}",
                whole.as_millis(),
                budget.as_millis()
            );
            found.push((Topic::OverBudget, text));
        }
        found
    }

    /// What has now happened often. `left` is what remains of earlier counts.
    fn episodes_of(
        &mut self,
        (plan, stages): (&Plan, &Plan),
        report: &Report,
        left: f64,
    ) -> Vec<(Topic, String)> {
        let mut found = Vec::new();
        let of = |name: &str| report.limits.iter().find(|limit| limit.name == name);
        let buckets = plan.limits.iter().filter(|limit| limit.algorithm == Algorithm::TokenBucket);
        for name in
            buckets.map(|limit| &*limit.name).chain(plan.token_bucket.map(|_| "tokenBucket"))
        {
            let (consumed, refused) =
                of(name).map_or((0.0, 0), |seen| (seen.consumed, seen.refused));
            if refused > 0 && !self.bursts.contains_key(name) {
                self.bursts.insert(name.into(), Burst::default());
            }
            let Some(burst) = self.bursts.get_mut(name) else { continue };
            burst.consumed = burst.consumed * left + consumed;
            burst.refused = burst.refused * left + refused as f64;
            // With more refusals than that, it is the rate that is short.
            if burst.episodes.note(refused > 0, left) && burst.refused < burst.consumed / 2.0 {
                let field =
                    if name == "tokenBucket" { name.into() } else { format!("limits[{name}]") };
                let text = format!(
                    "short peaks often spend the whole burst, and are refused: raise {field}.burst"
                );
                found.push((Topic::BurstSpent(name.into()), text));
            }
        }

        let latency = report.latency_p99.as_ref().map(Duration::as_secs_f64);
        let is_stuck = report.completed == 0 && report.in_flight > 0;
        let is_slow = latency.zip(self.usual_latency).is_some_and(|(now, usual)| now > 3.0 * usual);
        let has_room = stages
            .pod_rate()
            .is_some_and(|rate| report.per_second(report.demand.all() as u64) < rate);
        let overflows = of("leakyBucket").is_some_and(|queue| queue.refused > 0);
        if self.pauses.note(overflows && has_room && (is_slow || is_stuck), left) {
            let text = "the queue overflows in spikes while the app pauses, as for garbage collection: \
                        mend the pauses, or raise leakyBucket.maxWait to ride them out";
            found.push((Topic::AppPauses, text.into()));
        }
        if let Some(latency) = latency.filter(|_| !overflows) {
            let usual = self.usual_latency.get_or_insert(latency);
            *usual += (latency.min(*usual * 2.0) - *usual) / 10.0;
        }
        found
    }
}

/// The stages keep to a share of Q. The number is such that they let through all that was shown.
fn correction(Learned { per_pod, basis, .. }: Learned, written: f64) -> String {
    let how = match basis {
        Basis::Measured => "is full at about",
        _ if per_pod > written => "has answered at least",
        _ => {
            return format!(
                "capacity.perPod is {}/s, but an overload has not borne that out: to find what the app \
                 can take, set learnCapacity: true",
                rate(written)
            );
        }
    };
    format!(
        "capacity.perPod is {}/s, but the app {how} {}/s: set it to {}/s, or set learnCapacity: true",
        rate(written),
        rate(per_pod),
        rate(per_pod / PACE)
    )
}

fn rate(per_second: f64) -> String {
    format!("{per_second:.0$}", if per_second < 10.0 { 2 } else { 0 })
}

/// A pod sees only its part of a user's requests, if they are spread. So this errs high.
fn per_ip_limit(user: NormalUser, pods: usize) -> String {
    let per_minute = user.rate * 60.0 * pods.max(1) as f64;
    let rate = (2.5 * per_minute / 10.0).ceil() * 10.0;
    let burst = (2.5 * user.burst * (pods.max(1) as f64).sqrt()).max(LARGE_PAGE).ceil();
    format!(
        "a busy user sends up to {per_minute:.0} requests a minute; to limit each address, try \
         limits: [{{name: per-ip, per: [IP], rate: {rate}/min, burst: {burst}, mode: Shadow}}]"
    )
}
