//! Feedback: from one pod's reports to the fractions of its rate and burst that it may use.
//!
//! Feed it only reports that began after its last change. It then acts at most once a second.

use std::time::Duration;

use weir_limiter::{Basis, Moment, Plan, Report, Tuning};
use weir_plan::{Cpu, Feedback, Mode};

// Loads are fractions of their threshold: 1 is at the threshold.
/// Up to this load, one report may be noise, and a cut takes two in a row.
const CERTAIN_OVERLOAD: f64 = 1.25;
/// What such reports must add up to, above the threshold. Barely crossing it is not worth a cut.
const CERTAIN_EXCESS: f64 = 0.06;
/// The rate rises only below this load. The gap up to 1 is the hysteresis.
const RECOVER_BELOW: f64 = 0.88;
const SMALL_STEP: f64 = 1.04;
/// Below this load a larger step is safe.
const IDLE_BELOW: f64 = 0.65;
const LARGE_STEP: f64 = 1.12;
/// The app is working off a backlog when it answers this much more than it is sent.
const DRAINING: f64 = 1.1;
/// With no latency threshold, latency is normal up to this, or three times its calm value.
const NORMAL_LATENCY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    CpuHigh,
    LatencyHigh,
    ConnectionsHigh,
    Recovering,
    Recovered,
    CutsIneffective,
    SignalMissing,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CpuHigh => "CpuHigh",
            Self::LatencyHigh => "LatencyHigh",
            Self::ConnectionsHigh => "ConnectionsHigh",
            Self::Recovering => "Recovering",
            Self::Recovered => "Recovered",
            Self::CutsIneffective => "CutsIneffective",
            Self::SignalMissing => "SignalMissing",
        }
    }

    pub fn is_cut(self) -> bool {
        matches!(self, Self::CpuHigh | Self::LatencyHigh | Self::ConnectionsHigh)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Retune {
    pub reason: Reason,
    pub message: String,
}

/// Where things stood before a run of CPU cuts, to judge whether they work.
#[derive(Clone, Copy, Debug)]
struct Trial {
    rate: f64,
    cpu: f64,
    throughput: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Tuner {
    tuning: Tuning,
    /// Summed over the latest reports, as far as all were above the threshold.
    excess: f64,
    /// A moving average since the last cut, scaled to the rate now in force.
    usual_load: Option<f64>,
    calm_latency: Option<Duration>,
    trial: Option<Trial>,
    /// The CPU is busy with something other than requests.
    cpu_is_unrelated: bool,
    /// The end of the last window of CPU that led to a cut. Each leads to one at most.
    cut_for: Option<Moment>,
    /// The pod's rate before feedback, at the last report.
    configured: Option<f64>,
}

/// One report, measured against the thresholds.
struct Signals {
    cpu: Option<f64>,
    /// The CPU's load as it was measured, the throughput at that time, and the end of that window if it is past.
    measured: Option<(f64, f64)>,
    window: Option<Moment>,
    latency: Option<f64>,
    latency_is_normal: bool,
    throughput: f64,
    /// The share of the app's work that new requests account for; under 1 while a backlog drains.
    fresh_share: f64,
}

impl Tuner {
    /// Goes on from a tuning that is already in force.
    pub fn resuming(tuning: Tuning) -> Self {
        Self { tuning, ..Self::default() }
    }

    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// Carries the tuning over an edit. A cut rate stays where it is in requests per second,
    /// since the app is no faster for a larger number in the policy.
    pub fn replan(&mut self, old: &Plan, new: &Plan) {
        let (Some(before), Some(after), Mode::Enforce) = (old.pod_rate(), new.pod_rate(), new.mode)
        else {
            *self = Self::default();
            return;
        };
        // With a learned Q, the next report tells what the rate is.
        if self.tuning.rate < 1.0 && old.learning.or(new.learning).is_none() {
            self.tuning.rate =
                (self.tuning.rate * before / after).max(new.feedback.min_rate).min(1.0);
        }
        self.trial = None;
    }

    /// `cpu_limit` is the app's, in cores. Returns the changes made, at most one each for rate
    /// and burst.
    pub fn observe(&mut self, plan: &Plan, report: &Report, cpu_limit: Option<f64>) -> Vec<Retune> {
        let learned = report.capacity.filter(|_| plan.learning.is_some());
        let rate = plan.stages_at(learned.map(|learned| learned.in_force())).pod_rate();
        let (Some(configured), Mode::Enforce) = (rate, plan.mode) else {
            return Vec::new();
        };
        if learned.is_some_and(|learned| learned.basis == Basis::LowerBound) {
            return Vec::new();
        }
        // As over an edit, a cut rate stays where it is when Q moves.
        let moved = learned.and(self.configured.replace(configured)).map(|old| old / configured);
        let kept = self.tuning.rate;
        if let Some(moved) = moved.filter(|moved| kept < 1.0 && !(0.8..1.25).contains(moved)) {
            self.tuning.rate = (kept * moved).max(plan.feedback.min_rate).min(1.0);
        }
        let signals = self.signals(&plan.feedback, report, cpu_limit);
        let before = self.tuning.rate;
        let reason = self.tune_rate(&plan.feedback, &signals, configured);
        let rate = reason.or((before != kept).then_some(Reason::Recovering)).map(|reason| {
            let cause = describe(reason, &plan.feedback, report, cpu_limit);
            let (from, to) = (before * configured, self.tuning.rate * configured);
            Retune { reason, message: format!("{cause}: rate {} -> {}/s", round(from), round(to)) }
        });
        rate.into_iter().chain(self.tune_burst(&plan.feedback, report)).collect()
    }

    fn signals(&mut self, feedback: &Feedback, report: &Report, cpu_limit: Option<f64>) -> Signals {
        let threshold = feedback.cpu_above.cores(cpu_limit.unwrap_or(report.node_cores.into()));
        let load = |cores: Option<f64>| Some(cores.filter(|_| threshold > 0.0)? / threshold);
        let (measured, window) = (load(report.cpu), report.cpu_window.map(|window| window.ended));
        let estimated = load(report.cpu_now());
        let highest = measured.zip(estimated).map(|(then, now)| then.max(now));
        let answers = report.per_second(report.completed);
        let answers_then = report.cpu_window.map_or(answers, |window| window.completed);
        let reading = report.reading.unwrap_or(1.0);
        let latency = report.latency.unwrap_or_default();
        if report.latency.is_some() && highest.is_some_and(|load| load < RECOVER_BELOW) {
            let calm = self.calm_latency.unwrap_or(latency);
            self.calm_latency = Some(calm.mul_f64(0.9) + latency.mul_f64(0.1));
        }
        let usual = NORMAL_LATENCY.max(self.calm_latency.unwrap_or_default().saturating_mul(3));
        let is_stuck = report.completed == 0 && report.in_flight > 0;
        let (forwarded, completed) = (report.forwarded as f64, report.completed as f64);
        let latency_is_normal = !is_stuck && latency <= feedback.latency_above.unwrap_or(usual);
        // An app that struggles answers less for the same CPU.
        let cpu = if latency_is_normal { estimated } else { highest };
        // An estimate can hold the rate where it is. Only what was measured cuts it.
        let is_spent = window.is_some() && window == self.cut_for;
        let most = measured.filter(|_| !is_spent).unwrap_or(1.0).max(1.0);
        Signals {
            cpu: cpu.map(|load| load.min(most)),
            measured: measured.map(|load| (load, answers_then / reading)),
            window,
            latency: feedback.latency_above.map(|above| latency.div_duration_f64(above)),
            latency_is_normal,
            throughput: answers / reading,
            fresh_share: if completed > forwarded * DRAINING { forwarded / completed } else { 1.0 },
        }
    }

    fn tune_rate(&mut self, feedback: &Feedback, now: &Signals, configured: f64) -> Option<Reason> {
        if now.cpu.is_none() && now.latency.is_none() {
            return self.set_rate(1.0, Reason::SignalMissing);
        }
        if let Some(rate) = self.judge_cpu_cuts(now, feedback) {
            return self.set_rate(rate, Reason::CutsIneffective);
        }
        let cpu = now.cpu.filter(|_| !self.cpu_is_unrelated).unwrap_or_default();
        let latency = now.latency.unwrap_or_default();
        // A backlog keeps CPU and latency up for a while after a cut that was deep enough.
        let lasting_latency = if now.fresh_share < 1.0 { 0.0 } else { latency };
        let lasting_cpu = cpu * now.fresh_share;
        let load = lasting_cpu.max(lasting_latency);
        let was_overloaded = self.excess > 0.0;
        self.excess = if load > 1.0 { self.excess + load - 1.0 } else { 0.0 };

        if load > CERTAIN_OVERLOAD || was_overloaded && self.excess > CERTAIN_EXCESS {
            self.usual_load = None;
            let start = self.tuning.rate.min(now.throughput / configured);
            if now.latency_is_normal && start < feedback.min_rate {
                // Too few requests to be the cause, and no cut could make them fewer.
                return None;
            }
            if now.latency_is_normal {
                let (cpu, throughput) = now.measured.unwrap_or((cpu, now.throughput));
                self.trial.get_or_insert(Trial { rate: self.tuning.rate, cpu, throughput });
            }
            self.cut_for = now.window;
            let rate = (start * (1.0 - feedback.reduce_rate)).max(feedback.min_rate);
            let reason = if lasting_cpu >= load { Reason::CpuHigh } else { Reason::LatencyHigh };
            return self.set_rate(rate.min(self.tuning.rate), reason);
        }
        let load = cpu.max(latency);
        let usual = self.usual_load.get_or_insert(load.min(1.0));
        *usual += (load.min(1.0) - *usual) / 4.0;
        // The average keeps odd quiet seconds from walking the rate up to the threshold.
        if load >= IDLE_BELOW && load.max(*usual) >= RECOVER_BELOW {
            return None;
        }
        let step = if load < IDLE_BELOW { LARGE_STEP } else { SMALL_STEP };
        *usual *= step;
        let rate = (self.tuning.rate * step).min(1.0);
        self.set_rate(rate, if rate < 1.0 { Reason::Recovering } else { Reason::Recovered })
    }

    /// The rate to go back to, once it is clear that shedding requests does not lower the CPU.
    fn judge_cpu_cuts(&mut self, now: &Signals, feedback: &Feedback) -> Option<f64> {
        let Some((cpu, throughput)) =
            now.measured.filter(|(load, _)| *load > RECOVER_BELOW && now.latency_is_normal)
        else {
            (self.trial, self.cpu_is_unrelated) = (None, false);
            return None;
        };
        let trial = self.trial?;
        let shed = 1.0 - throughput / trial.throughput;
        // A window's average has little noise, and the next one is long in coming.
        let is_telling = now.window.is_some() || self.tuning.rate <= feedback.min_rate;
        let enough_shed = if is_telling { 0.05 } else { 0.3 };
        if shed < enough_shed || 1.0 - cpu / trial.cpu > shed / 4.0 {
            return None;
        }
        (self.trial, self.cpu_is_unrelated, self.excess) = (None, true, 0.0);
        Some(trial.rate)
    }

    fn set_rate(&mut self, rate: f64, reason: Reason) -> Option<Reason> {
        (std::mem::replace(&mut self.tuning.rate, rate) != rate).then_some(reason)
    }

    /// The burst is cut once, and stays cut while connections are high.
    fn tune_burst(&mut self, feedback: &Feedback, report: &Report) -> Option<Retune> {
        let (open, before) = (report.connections, self.tuning.burst);
        let (burst, reason, cause) = match feedback.connections_above {
            Some(above) if open > above => {
                let cause = format!("{open} open connections are above {above}");
                (1.0 - feedback.reduce_burst, Reason::ConnectionsHigh, cause)
            }
            Some(above) if f64::from(open) > f64::from(above) * RECOVER_BELOW => return None,
            _ => {
                let burst = (before * LARGE_STEP).min(1.0);
                let reason = if burst < 1.0 { Reason::Recovering } else { Reason::Recovered };
                (burst, reason, format!("{open} connections are open"))
            }
        };
        self.tuning.burst = burst;
        let message = format!("{cause}: burst {:.0}% -> {:.0}%", before * 100.0, burst * 100.0);
        (burst != before).then_some(Retune { reason, message })
    }
}

fn round(rate: f64) -> String {
    format!("{rate:.0$}", if rate < 10.0 { 2 } else { 0 })
}

fn describe(
    reason: Reason,
    feedback: &Feedback,
    report: &Report,
    cpu_limit: Option<f64>,
) -> String {
    let used = report.cpu.unwrap_or_default();
    let cpu = match cpu_limit {
        Some(limit) => format!("{:.0}% of its {:.0}m limit", used / limit * 100.0, limit * 1e3),
        None => {
            let cores = report.node_cores.max(1);
            format!("{:.0}% of the node's {cores} cores", used / f64::from(cores) * 100.0)
        }
    };
    let latency = report.latency.unwrap_or_default().as_millis();
    match (reason, feedback.cpu_above) {
        (Reason::CpuHigh, Cpu::Share(share)) => {
            format!("the app's CPU is at {cpu}, above {:.0}%", share * 100.0)
        }
        (Reason::CpuHigh, Cpu::Cores(cores)) => {
            format!("the app's CPU is at {:.0}m, above {:.0}m", used * 1e3, cores * 1e3)
        }
        (Reason::LatencyHigh, _) => {
            let above = feedback.latency_above.unwrap_or_default().as_millis();
            format!("the app's p95 latency is {latency}ms, above {above}ms")
        }
        (Reason::CutsIneffective, _) => {
            format!("cuts left the app's CPU at {cpu}, and its latency is normal")
        }
        (Reason::SignalMissing, _) => "the app's CPU cannot be read".into(),
        _ if report.cpu.is_some() => format!("the app's CPU is at {cpu}"),
        _ => format!("the app's p95 latency is {latency}ms"),
    }
}
