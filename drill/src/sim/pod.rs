//! A sidecar without its sockets: a gate, and its side of the control stream.

use std::sync::Arc;
use std::time::Duration;

use weir_limiter::caller::SIGNING_KEY;
use weir_limiter::fleet::{NEWS_GAP, Shares};
use weir_limiter::{Gate, Moment, Plan, Report, Reporter, Seed};
use weir_operator::fleet::Attachment;
use weir_protocol::{FromSidecar, Hello, ToSidecar, VERSION, decode_plan};

use super::PolicyError;

pub(crate) const SIGNING_SECRET: &[u8] = b"one key for all";
const REPORT_EVERY: Duration = Duration::from_secs(1);

pub struct Pod {
    /// A waiter is the number of its call.
    pub gate: Gate<u64>,
    /// It says only what [`World::say`](super::World::say) makes it say.
    pub is_lying: bool,
    /// The balancer sends to it.
    pub is_ready: bool,
    /// When the gate must next be advanced.
    pub(super) timer: f64,
    pub(super) load: Load,
    pub(super) stream: Option<Attachment>,
    reporter: Reporter,
    epoch: u64,
    next_report: Moment,
    /// `None` until the operator has sent shares.
    next_news: Option<Moment>,
}

/// What a proxy counts beside its gate, since the last report.
#[derive(Default)]
pub(super) struct Load {
    pub(super) in_flight: u32,
    pub(super) refused: u64,
    /// Of each request that was forwarded, and of each that was answered.
    pub(super) waits: Vec<f64>,
    pub(super) latencies: Vec<f64>,
    /// The seconds of CPU that the app has used in all, where those can be read, and its cores.
    pub(super) cpu: Option<(f64, usize)>,
    cpu_before: f64,
}

fn percentile(times: &mut [f64], percent: usize) -> Option<Duration> {
    let index = (times.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(Duration::from_secs_f64(*times.select_nth_unstable_by(index, f64::total_cmp).1))
}

impl Load {
    fn restart(&mut self) {
        self.refused = 0;
        self.waits.clear();
        self.latencies.clear();
        self.cpu_before = self.cpu.map_or(0.0, |(used, _)| used);
    }

    fn add_to(&mut self, report: Report) -> Report {
        let seconds = report.interval.as_secs_f64();
        Report {
            forwarded: self.waits.len() as u64,
            completed: self.latencies.len() as u64,
            refused: self.refused,
            in_flight: self.in_flight,
            latency: percentile(&mut self.latencies, 95),
            latency_p99: percentile(&mut self.latencies, 99),
            queue_wait: percentile(&mut self.waits, 95),
            queue_wait_p99: percentile(&mut self.waits, 99),
            cpu: self.cpu.map(|(used, _)| (used - self.cpu_before) / seconds),
            node_cores: self.cpu.map_or(0, |(_, cores)| cores as u32),
            ..report
        }
    }
}

impl Pod {
    /// Pods do not report together. `phase` is the part of a second until its first report.
    pub(super) fn new(
        plan: Plan,
        seed: Seed,
        phase: f64,
        now: Moment,
    ) -> Result<Self, PolicyError> {
        let gate = Gate::new(Arc::new(plan), seed, now).map_err(PolicyError::of)?;
        gate.install_secrets(&[(SIGNING_KEY.into(), SIGNING_SECRET.into())].into());
        Ok(Self {
            reporter: Reporter::new(&gate, now),
            gate,
            is_lying: false,
            is_ready: true,
            timer: f64::INFINITY,
            load: Load::default(),
            stream: None,
            epoch: 0,
            next_report: now + REPORT_EVERY.mul_f64(phase),
            next_news: None,
        })
    }

    pub(super) fn hello(&mut self) -> Hello {
        self.next_news = None;
        Hello {
            version: VERSION.into(),
            tuning: self.gate.in_force().1,
            shares: self.gate.shares().of.clone(),
            has_regulars: self.gate.demand().1,
        }
    }

    pub(super) fn detach(&mut self, now: Moment) {
        self.stream = None;
        self.gate.set_shares(Shares { is_stale: true, ..Shares::clone(&self.gate.shares()) }, now);
    }

    /// Since the last one. A pod that is attached to the operator makes its own.
    pub fn report(&mut self, now: Moment) -> Report {
        let report = self.load.add_to(self.reporter.report(&self.gate, now));
        self.load.restart();
        report
    }

    /// When it next has something to say by itself.
    pub(super) fn next_message(&self) -> Option<Moment> {
        let urgent = self.next_news.filter(|_| self.gate.has_urgent_news());
        self.stream.as_ref().map(|_| urgent.map_or(self.next_report, |at| at.min(self.next_report)))
    }

    /// Acts on what the operator has sent, and returns what goes back.
    pub(super) fn converse(&mut self, now: Moment) -> Vec<FromSidecar> {
        let mut messages = self.listen(now);
        let is_due = self.next_message().is_some_and(|at| at <= now);
        if is_due && self.next_report <= now {
            self.next_report = now + REPORT_EVERY;
            messages.push(FromSidecar::Report { epoch: self.epoch, report: self.report(now) });
        }
        if is_due && self.next_news.is_some() {
            let news = self.gate.take_news();
            if !news.is_empty() {
                self.next_news = Some(now + NEWS_GAP);
                messages.push(FromSidecar::News(news));
            }
        }
        messages
    }

    fn listen(&mut self, now: Moment) -> Vec<FromSidecar> {
        let mut answers = Vec::new();
        let gate = &self.gate;
        let Some(stream) = &mut self.stream else { return answers };
        if stream.desired.has_changed().unwrap_or_default()
            && let Some(desired) = stream.desired.borrow_and_update().clone()
        {
            let plan = decode_plan(&desired.plan.document).map_err(PolicyError::of);
            let install = |plan| gate.install(Arc::new(plan), desired.tuning, now);
            let error = plan.and_then(|plan| install(plan).map_err(PolicyError::of)).err();
            answers.push(FromSidecar::Ack { epoch: desired.epoch, error: error.map(|it| it.0) });
            self.epoch = desired.epoch;
            self.reporter.restart(gate, now);
            self.load.restart();
            self.next_report = self.next_report.max(now + REPORT_EVERY);
        }
        if stream.shares.has_changed().unwrap_or_default() {
            let (serial, shares) = stream.shares.borrow_and_update().clone();
            gate.set_shares(shares, now);
            if self.next_news.is_none() {
                self.next_news = Some(now);
                answers.extend(gate.recap(now).into_iter().map(FromSidecar::News));
            }
            answers.push(FromSidecar::SharesAck(serial));
        }
        while let Ok(message) = stream.mail.try_recv() {
            match ToSidecar::from_wire(message.into_wire()) {
                Ok(Some(ToSidecar::News(news))) => gate.hear(&news, now),
                Ok(Some(ToSidecar::Brief(most))) => {
                    answers
                        .extend(gate.brief(most as usize, now).into_iter().map(FromSidecar::News));
                }
                _ => {}
            }
        }
        answers
    }
}
