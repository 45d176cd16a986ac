//! Drives the gate with a clock and a timer, and keeps its accounts right when a caller vanishes.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tracing::{info, warn};
use weir_limiter::caller::Invitation;
use weir_limiter::fleet::Shares;
use weir_limiter::{
    Allowance, Answer, Bill, Gate, GateCounts, Outcome, Plan, PlanError, Refusal, Refuser,
};
use weir_limiter::{Hold, Moment, Seed, Ticket, Tuning, Verdict, Visit};
use weir_protocol::SigningKey;

use crate::clock::Clock;
use crate::load::Stats;
use crate::sampled_log::SampledLog;
use crate::secrets::SecretFolder;
use crate::store::Store;

const READ_SECRETS_EVERY: Duration = Duration::from_secs(1);
/// The clock picks one decision in so many to be timed.
const TIME_ONE_IN: u64 = 61;

pub(crate) struct Admission {
    pub(crate) gate: Gate<oneshot::Sender<Outcome>>,
    clock: Clock,
    /// Tells the pacer that its next deadline may have moved.
    changed: Notify,
    /// Tells the control stream that the gate has urgent news.
    news: Notify,
    pub(crate) store: Arc<Store>,
    /// The plan with its amendments, and when the gate must next be given it anew.
    amended: Mutex<(Arc<Plan>, Option<Moment>)>,
    refusal_log: SampledLog,
    secrets: Mutex<SecretFolder>,
    stats: Arc<Stats>,
}

/// A place in the app, given up on drop.
pub(crate) struct Permit<'a> {
    admission: &'a Admission,
    visit: Option<Visit>,
}

/// A place in the queue, given up on drop.
struct Place<'a> {
    admission: &'a Admission,
    ticket: Option<Ticket>,
    outcome: oneshot::Receiver<Outcome>,
}

impl Admission {
    /// Lets everything through until a plan is installed.
    pub(crate) fn new(stats: Arc<Stats>, secrets: Option<PathBuf>) -> anyhow::Result<Self> {
        let mut seed = Seed([0; 16]);
        getrandom::fill(&mut seed.0).map_err(anyhow::Error::msg)?;
        let clock = Clock::start();
        let gate = Gate::new(Arc::default(), seed, clock.now())?;
        let secrets = Mutex::new(SecretFolder::new(secrets));
        let (changed, news, store, amended, refusal_log) = Default::default();
        Ok(Self { gate, clock, changed, news, store, amended, refusal_log, secrets, stats })
    }

    pub(crate) fn install(&self, amended: Arc<Plan>, tuning: Tuning) -> Result<(), PlanError> {
        let now = self.clock.now();
        self.enact(Arc::new(amended.at(now)), tuning)?;
        *self.amended.lock() = (amended.clone(), amended.next_expiry(now));
        Ok(())
    }

    pub(crate) fn retune(&self, tuning: Tuning) -> Result<(), PlanError> {
        let (plan, before) = self.in_force();
        self.stats.retunes.add(u64::from(tuning != before));
        self.enact(plan, tuning)
    }

    fn expire_amendments(&self) {
        let (plan, expiry) = self.amended.lock().clone();
        if expiry.is_some_and(|at| at <= self.clock.now()) {
            match self.install(plan, self.in_force().1) {
                Ok(()) => info!("an override has ended"),
                Err(error) => warn!(%error, "cannot end an override"),
            }
        }
    }

    fn enact(&self, plan: Arc<Plan>, tuning: Tuning) -> Result<(), PlanError> {
        // Secrets come first, so that no verified caller is a stranger in between.
        self.read_secrets(&[&self.in_force().0, &plan]);
        self.gate.install(plan, tuning, self.clock.now())?;
        self.changed.notify_one();
        self.report_secrets();
        Ok(())
    }

    pub(crate) fn now(&self) -> Moment {
        self.clock.now()
    }

    pub(crate) fn set_shares(&self, shares: Shares) {
        self.gate.set_shares(shares, self.clock.now());
        self.changed.notify_one();
    }

    /// Safe to cancel.
    pub(crate) async fn urgent_news(&self) {
        while !self.gate.has_urgent_news() {
            self.news.notified().await;
        }
    }

    fn pass_on_news(&self) {
        if self.gate.has_urgent_news() {
            self.news.notify_one();
        }
    }

    pub(crate) async fn tend_store(self: Arc<Self>) {
        self.store.tend(|is_up| self.gate.set_store_is_up(is_up)).await;
    }

    pub(crate) fn set_signing_key(&self, key: SigningKey) {
        self.gate.install_secrets(&self.secrets.lock().set_signing_key(key));
    }

    fn read_secrets(&self, plans: &[&Plan]) {
        if let Some(secrets) = self.secrets.lock().refresh(plans) {
            self.gate.install_secrets(&secrets);
        }
    }

    fn report_secrets(&self) {
        self.store.aim(self.secrets.lock().store(&self.in_force().0));
        let trouble = self.gate.secret_trouble();
        let before = std::mem::replace(&mut *self.stats.secret_trouble.lock(), trouble.clone());
        match trouble {
            trouble if trouble == before => {}
            Some(trouble) => warn!("some callers cannot be verified: {trouble}"),
            None => info!("the secrets are usable"),
        }
    }

    /// Overrides end, and the kubelet updates a mounted Secret in place.
    pub(crate) async fn keep_current(self: Arc<Self>) {
        loop {
            tokio::time::sleep(READ_SECRETS_EVERY).await;
            self.expire_amendments();
            self.read_secrets(&[&self.in_force().0]);
            self.report_secrets();
        }
    }

    pub(crate) fn in_force(&self) -> (Arc<Plan>, Tuning) {
        self.gate.in_force()
    }

    pub(crate) fn counts(&self) -> GateCounts {
        self.gate.counts(self.clock.now())
    }

    pub(crate) fn hold(&self, holders: usize, senders: usize) -> Hold {
        self.gate.hold(holders, senders, self.clock.now())
    }

    pub(crate) fn invite(
        &self,
        refusal: &Refusal,
        head: &Parts,
        peer: IpAddr,
    ) -> Option<Invitation> {
        self.gate.invite(refusal, head, peer, self.clock.now())
    }

    pub(crate) fn settle(&self, bill: &Bill, body_bytes: u64) {
        let mut draws = self.gate.settle(bill, body_bytes, self.clock.now());
        draws.retain(|draw| draw.cost > 0.0);
        if !draws.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let store = self.store.clone();
            runtime.spawn(async move { store.spend(&draws, true).await });
        }
    }

    /// Passes both stages. `on_queued` is called if that takes a wait.
    pub(crate) async fn enter(
        self: &Arc<Self>,
        head: &Parts,
        peer: IpAddr,
        on_queued: impl FnOnce(),
    ) -> Result<Permit<'_>, Refusal> {
        let arrived = self.clock.now();
        let mut receiver = None;
        let verdict = self.gate.admit(head, peer, arrived, || {
            let (sender, outcome) = oneshot::channel();
            receiver = Some(outcome);
            sender
        });
        if arrived.as_nanos().is_multiple_of(TIME_ONE_IN) {
            self.stats.decision_time.record(self.clock.now().since(arrived) * 1000);
        }
        self.pass_on_news();
        let (outcome, waited) = match (verdict, receiver) {
            (Verdict::Admitted(visit), _) => (Outcome::Admitted(visit), Duration::ZERO),
            (Verdict::Refused(refusal), _) => (Outcome::Refused(refusal), Duration::ZERO),
            (Verdict::Queued(ticket), Some(outcome)) => {
                on_queued();
                self.changed.notify_one();
                let place = Place { admission: self, ticket: Some(ticket), outcome };
                (place.wait().await, self.clock.now().since(arrived))
            }
            (Verdict::Unmetered | Verdict::Queued(_), _) => {
                return Ok(Permit { admission: self, visit: None });
            }
        };
        let outcome = match outcome {
            Outcome::Admitted(visit) if visit.needs_store() => {
                Box::pin(self.consult_store(visit)).await
            }
            outcome => outcome,
        };
        match outcome {
            Outcome::Admitted(visit) => {
                self.stats.queue_wait.record(waited);
                Ok(Permit { admission: self, visit: Some(visit) })
            }
            Outcome::Refused(refusal) => {
                self.stats.refused.add(1);
                if let Some(unlogged) = self.refusal_log.due() {
                    let (limit, class, path) =
                        (refusal.by.name(), refusal.class.as_str(), head.uri.path());
                    let (client, path) =
                        (self.gate.client(head, peer), path.get(..200).unwrap_or(path));
                    let retry_after_ms = refusal.retry_after.as_millis() as u64;
                    info!(limit, class, %client, method = %head.method, path, retry_after_ms, unlogged, "refused");
                }
                Err(refusal)
            }
        }
    }

    /// With no answer, the pod's own verdict stands.
    async fn consult_store(self: &Arc<Self>, visit: Visit) -> Outcome {
        let draws = self.gate.draws(&visit);
        if draws.iter().all(|draw| draw.is_shadow) {
            // What is only being tried out delays nothing.
            let admission = self.clone();
            tokio::spawn(async move {
                let answers = admission.store.spend(&draws, false).await;
                admission.gate.note_shadow(&draws, &answers.unwrap_or_default());
            });
            return Outcome::Admitted(visit);
        }
        // The caller may leave meanwhile.
        let mut permit = Permit { admission: self, visit: Some(visit) };
        let answers = self.store.spend(&draws, false).await.unwrap_or_default();
        let outcome = match permit.visit.take() {
            Some(visit) => self.gate.conclude(visit, &answers, self.clock.now()),
            None => Outcome::Refused(Refusal::new(Refuser::Queue, Duration::ZERO)),
        };
        if matches!(outcome, Outcome::Refused(_)) {
            self.changed.notify_one();
        }
        outcome
    }

    /// Ends waits as they fall due. It sleeps while the queue is empty.
    pub(crate) async fn pace(self: Arc<Self>) {
        loop {
            // A send cannot fail: a place is taken out of the queue before its receiver is dropped.
            let next =
                self.gate.advance(self.clock.now(), |waiter, outcome| _ = waiter.send(outcome));
            match next.map(|moment| self.clock.instant(moment)) {
                Some(due) => _ = tokio::time::timeout_at(due, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
        }
    }
}

impl Permit<'_> {
    pub(crate) fn take_allowance(&mut self) -> Option<Allowance> {
        self.visit.as_mut()?.allowance.take()
    }

    pub(crate) fn is_long_lived(&self) -> bool {
        self.visit.as_ref().is_some_and(|visit| visit.is_long_lived)
    }

    /// For a request that turns out to be long-lived.
    pub(crate) fn give_up_place(&mut self) {
        if let Some(visit) = &mut self.visit {
            self.admission.gate.prolong(visit, self.admission.clock.now());
            self.admission.changed.notify_one();
        }
    }

    /// A bill is for [`Admission::settle`], at the end of the response.
    pub(crate) fn finish(&mut self, answer: Option<Answer>) -> Option<Box<Bill>> {
        let Admission { gate, clock, changed, .. } = self.admission;
        let (has_waiters, bill) = gate.finish(self.visit.take()?, answer, clock.now());
        if has_waiters {
            changed.notify_one();
        }
        self.admission.pass_on_news();
        bill
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        // A caller who leaves still pays for the time that it held the app.
        if let Some(bill) = self.finish(None) {
            self.admission.settle(&bill, 0);
        }
    }
}

impl Place<'_> {
    async fn wait(mut self) -> Outcome {
        let outcome = (&mut self.outcome).await;
        self.ticket = None;
        outcome.unwrap_or(Outcome::Refused(Refusal::new(Refuser::Queue, Duration::ZERO)))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        if self.admission.gate.leave(ticket).is_some() {
            self.admission.changed.notify_one();
        } else if let Ok(Outcome::Admitted(visit)) = self.outcome.try_recv() {
            drop(Permit { admission: self.admission, visit: Some(visit) });
        }
    }
}
