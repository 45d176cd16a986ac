//! A sidecar on its own: it follows a policy file, does its own retuning, and keeps its own incidents.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::{error, info, warn};
use weir_control::{Advisor, Tuner};
use weir_incident::timestamp;
use weir_limiter::Report;

use crate::admission::Admission;
use crate::load::Sampler;
use crate::stamp::{Stamp, stamp};

/// Polling follows renames, symlink swaps and network file systems alike.
const POLL: Duration = Duration::from_millis(250);
/// A file must rest this long before it is read, since half of a policy can be a valid one.
const SETTLE: Duration = Duration::from_millis(40);

pub(super) struct FileControl {
    path: PathBuf,
    stamp: Stamp,
    cpu_limit: Option<f64>,
    admission: Arc<Admission>,
    sampler: Sampler,
    tuner: Tuner,
    advisor: Advisor,
}

impl FileControl {
    pub(super) fn new(
        path: PathBuf,
        cpu_limit: Option<f64>,
        admission: Arc<Admission>,
        sampler: Sampler,
    ) -> Result<Self> {
        let (stamp, tuner) = (stamp(&path), Tuner::default());
        let mut control =
            Self { path, stamp, cpu_limit, admission, sampler, tuner, advisor: Advisor::default() };
        control.load()?;
        Ok(control)
    }

    pub(super) async fn run(mut self) {
        let mut poll = interval(POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = poll.tick() => self.reload_if_changed().await,
                mut report = self.sampler.next_report() => {
                    self.keep_journal(&mut report);
                    self.retune(&report);
                }
            }
        }
    }

    async fn reload_if_changed(&mut self) {
        let seen = stamp(&self.path);
        if seen == self.stamp {
            return;
        }
        sleep(SETTLE).await;
        if stamp(&self.path) != seen {
            return;
        }
        self.stamp = seen;
        if let Err(error) = self.load() {
            self.sampler.stats.rejected_plans.add(1);
            error!("{error}; the last good plan stays in force");
        }
    }

    fn load(&mut self) -> Result<()> {
        let policy = weir_policy::read_file(&self.path)?.only_policy()?;
        let plan = Arc::new(policy.plan);
        let mut tuner = self.tuner.clone();
        tuner.replan(&self.admission.in_force().0, &plan.at(self.admission.now()));
        self.admission.install(plan.clone(), tuner.tuning())?;
        (self.tuner, self.advisor) = (tuner, Advisor::default());
        self.sampler.stats.advice.lock().clear();
        self.sampler.restart();
        policy.warnings.iter().for_each(|warning| warn!("{warning}"));
        plan.missing_lists().for_each(|list| {
            warn!(list, "the file has no networks for this AddressList, so it matches nothing")
        });
        info!(policy = ?plan.policy, mode = ?plan.mode, "plan in force");
        Ok(())
    }

    fn keep_journal(&self, report: &mut Report) {
        let (mut journal, now) =
            (self.sampler.stats.journal.lock(), timestamp(self.admission.now()));
        journal.observe("", report, now);
        for change in journal.tick(now) {
            journal.incidents().last().into_iter().for_each(|it| info!("{}", change.describe(it)));
        }
    }

    fn retune(&mut self, report: &Report) {
        let (plan, _) = self.admission.in_force();
        if self.advisor.observe(&plan, report, self.cpu_limit, 1) {
            let advice: Vec<String> = self.advisor.advice().map(|(_, text)| text.into()).collect();
            let old = std::mem::replace(&mut *self.sampler.stats.advice.lock(), advice.clone());
            advice
                .iter()
                .filter(|text| !old.contains(text))
                .for_each(|text| info!("advice: {text}"));
        }
        let retunes = self.tuner.observe(&plan, report, self.cpu_limit);
        if !retunes.is_empty()
            && let Err(error) = self.admission.retune(self.tuner.tuning())
        {
            error!(%error, "cannot retune");
        }
        for retune in retunes {
            self.sampler.stats.journal.lock().note_retune(
                "",
                &retune,
                timestamp(self.admission.now()),
            );
            info!(reason = retune.reason.as_str(), "{}", retune.message);
        }
    }
}
