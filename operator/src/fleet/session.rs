//! One sidecar's stream: what it has been told, what it has acknowledged, and its tuner.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use weir_control::{Advisor, Retune, SampledCpu, Tuner};
use weir_limiter::fleet::Shares;
use weir_limiter::{Report, Tuning};
use weir_protocol::{Hello, ToSidecar, VERSION};

use super::{Attachment, Planned, SessionId};

/// Messages that can wait for a slow sidecar. Past this, it misses news.
const MAILBOX: usize = 256;

/// The way to a sidecar that takes part in its fleet, and what it came with.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub(super) number: u64,
    pub(super) held: BTreeMap<String, f64>,
    pub(super) has_regulars: bool,
    shares: watch::Sender<(u64, Shares)>,
    mail: mpsc::Sender<Box<ToSidecar>>,
}

impl Line {
    pub(super) fn send(&self, message: ToSidecar) {
        _ = self.mail.try_send(Box::new(message));
    }

    pub(super) fn set_shares(&self, serial: u64, shares: Shares) {
        self.shares.send_replace((serial, shares));
    }
}

/// What a sidecar should be enforcing.
#[derive(Clone, Debug)]
pub struct Desired {
    pub epoch: u64,
    pub plan: Arc<Planned>,
    pub tuning: Tuning,
    pub is_terminating: bool,
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) number: u64,
    pub(super) version: String,
    desired: watch::Sender<Option<Desired>>,
    /// `None` for a sidecar that is older than its operator. It gets plans, and nothing else.
    pub(super) line: Option<Line>,
    tuner: Tuner,
    pub(super) sampled_cpu: SampledCpu,
    pub(super) advisor: Advisor,
    is_terminating: bool,
    pub(super) acknowledged: Option<Desired>,
    /// Why it cannot enforce the plan that it was last sent.
    pub(super) rejection: Option<String>,
    pub(super) last_report: Option<Report>,
    /// It follows the reports in steps, so that status is steady.
    pub(super) reading: Option<f64>,
}

/// A version's major and minor numbers. Builds that differ only after them work together.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// The parts of a report that show in status.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Complaints {
    pub(super) cannot_read_cpu: bool,
    pub(super) secret_trouble: Option<String>,
    pub(super) foreign_traffic: Option<String>,
    pub(super) store_trouble: Option<String>,
    pub(super) kernel_trouble: Option<String>,
    pub(super) bypass: Option<String>,
    pub(super) app_trouble: Option<String>,
    pub(super) capture_trouble: Option<String>,
}

impl Session {
    pub(super) fn open(id: SessionId, hello: Hello) -> (Self, Attachment) {
        let (number, (desired, receiver)) = (id.number, watch::channel(None));
        let (shares, mail) = (watch::channel(Default::default()), mpsc::channel(MAILBOX));
        let (held, has_regulars) = (hello.shares, hello.has_regulars);
        let line = Line { number, held, has_regulars, shares: shares.0, mail: mail.0 };
        let session = Self {
            line: (release(&hello.version) >= release(VERSION)).then_some(line),
            number,
            version: hello.version,
            desired,
            tuner: Tuner::resuming(hello.tuning),
            sampled_cpu: SampledCpu::default(),
            advisor: Advisor::default(),
            is_terminating: false,
            acknowledged: None,
            rejection: None,
            last_report: None,
            reading: None,
        };
        (session, Attachment { session: id, desired: receiver, shares: shares.1, mail: mail.1 })
    }

    pub(super) fn tuning(&self) -> Tuning {
        self.tuner.tuning()
    }

    pub(super) fn desired(&self) -> Option<Desired> {
        self.desired.borrow().clone()
    }

    pub(super) fn is_old(&self) -> bool {
        self.line.is_none()
    }

    /// Pushes only on a real change.
    pub(super) fn assign(&mut self, planned: &Arc<Planned>) {
        let previous = self.desired();
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(&previous.plan, planned)) {
            return;
        }
        let old_plan = previous.as_ref().map_or(&planned.plan, |previous| &previous.plan.plan);
        self.tuner.replan(old_plan, &planned.plan);
        // It was about the old plan, and may well have been taken.
        (self.rejection, self.advisor) = (None, Advisor::default());
        self.push(planned.clone());
    }

    pub(super) fn note_terminating(&mut self) {
        if !std::mem::replace(&mut self.is_terminating, true)
            && let Some(desired) = self.desired()
        {
            self.push(desired.plan);
        }
    }

    fn push(&mut self, plan: Arc<Planned>) {
        let epoch = self.desired().map_or(1, |desired| desired.epoch + 1);
        let (tuning, is_terminating) = (self.tuner.tuning(), self.is_terminating);
        self.desired.send_replace(Some(Desired { epoch, plan, tuning, is_terminating }));
    }

    pub(super) fn acknowledge(&mut self, epoch: u64, error: Option<String>) {
        let Some(desired) = self.desired().filter(|desired| desired.epoch == epoch) else { return };
        match error {
            Some(error) => self.rejection = Some(error),
            None => self.acknowledged = Some(desired),
        }
    }

    /// A report from before the last change says nothing about that change, and is ignored.
    pub(super) fn observe(
        &mut self,
        epoch: u64,
        report: Report,
        cpu_limit: Option<f64>,
    ) -> Vec<Retune> {
        let report = self.last_report.insert(report);
        let current = self.desired.borrow().clone().filter(|desired| desired.epoch == epoch);
        let Some(desired) = current else { return Vec::new() };
        let retunes = self.tuner.observe(&desired.plan.plan, report, cpu_limit);
        if !retunes.is_empty() {
            self.push(desired.plan);
        }
        retunes
    }

    /// Says whether its advice or its reading has changed.
    pub(super) fn advise(&mut self, report: &Report, cpu_limit: Option<f64>, pods: usize) -> bool {
        let ratio = report.reading.zip(self.reading).map(|(new, old)| new / old);
        let has_moved =
            ratio.map_or(report.reading != self.reading, |it| !(0.8..1.25).contains(&it));
        if has_moved {
            self.reading = report.reading;
        }
        let planned = self.acknowledged.as_ref().map(|acknowledged| &acknowledged.plan.plan);
        has_moved | planned.is_some_and(|plan| self.advisor.observe(plan, report, cpu_limit, pods))
    }

    pub(super) fn complaints(&self) -> Complaints {
        let Some(report) = &self.last_report else { return Complaints::default() };
        Complaints {
            cannot_read_cpu: report.cpu.is_none(),
            secret_trouble: report.secret_trouble.clone(),
            foreign_traffic: report.foreign_traffic.clone(),
            kernel_trouble: report.kernel_trouble.clone(),
            store_trouble: report.store_trouble.clone(),
            bypass: report.bypass.clone(),
            app_trouble: report.app_trouble.clone(),
            capture_trouble: report.capture_trouble.clone(),
        }
    }
}
