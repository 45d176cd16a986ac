//! Drives the gate with a clock and a timer, and keeps its accounts right when a caller vanishes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::sync::{Notify, oneshot};
use weir_limiter::{Gate, GateCounts, Outcome, Plan, PlanError, Refusal, Refuser, Seed};
use weir_limiter::{Ticket, Tuning, Verdict};

use crate::clock::Clock;
use crate::load::Stats;

pub(crate) struct Admission {
    gate: Gate<oneshot::Sender<Outcome>>,
    clock: Clock,
    /// Tells the pacer that its next deadline may have moved.
    changed: Notify,
    stats: Arc<Stats>,
}

/// A place in the app. Drop it once the app has answered.
pub(crate) struct Permit<'a>(Option<&'a Admission>);

/// A place in the queue, given up on drop.
struct Place<'a> {
    admission: &'a Admission,
    ticket: Option<Ticket>,
    outcome: oneshot::Receiver<Outcome>,
}

impl Admission {
    /// Lets everything through until a plan is installed.
    pub(crate) fn new(stats: Arc<Stats>) -> anyhow::Result<Self> {
        let mut seed = Seed([0; 16]);
        getrandom::fill(&mut seed.0).map_err(anyhow::Error::msg)?;
        let clock = Clock::start();
        let gate = Gate::new(Arc::default(), seed, clock.now())?;
        Ok(Self { gate, clock, changed: Notify::new(), stats })
    }

    pub(crate) fn install(&self, plan: Arc<Plan>, tuning: Tuning) -> Result<(), PlanError> {
        self.gate.install(plan, tuning, self.clock.now())?;
        self.changed.notify_one();
        Ok(())
    }

    pub(crate) fn in_force(&self) -> (Arc<Plan>, Tuning) {
        self.gate.in_force()
    }

    pub(crate) fn counts(&self) -> GateCounts {
        self.gate.counts()
    }

    /// Passes both stages, waiting in the queue if need be.
    pub(crate) async fn enter(&self, head: &Parts, peer: IpAddr) -> Result<Permit<'_>, Refusal> {
        let arrived = self.clock.now();
        let mut receiver = None;
        let verdict = self.gate.admit(head, peer, arrived, || {
            let (sender, outcome) = oneshot::channel();
            receiver = Some(outcome);
            sender
        });
        let (outcome, waited) = match (verdict, receiver) {
            (Verdict::Admitted, _) => (Outcome::Admitted, Duration::ZERO),
            (Verdict::Refused(refusal), _) => (Outcome::Refused(refusal), Duration::ZERO),
            (Verdict::Queued(ticket), Some(outcome)) => {
                self.changed.notify_one();
                let place = Place { admission: self, ticket: Some(ticket), outcome };
                (place.wait().await, self.clock.now().since(arrived))
            }
            (Verdict::Unmetered | Verdict::Queued(_), _) => return Ok(Permit(None)),
        };
        match outcome {
            Outcome::Admitted => {
                self.stats.queue_wait.record(waited);
                Ok(Permit(Some(self)))
            }
            Outcome::Refused(refusal) => {
                self.stats.refused.add(1);
                Err(refusal)
            }
        }
    }

    fn finish(&self) {
        if self.gate.finish(self.clock.now()) {
            self.changed.notify_one();
        }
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

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Some(admission) = self.0 {
            admission.finish();
        }
    }
}

impl Place<'_> {
    async fn wait(mut self) -> Outcome {
        let outcome = (&mut self.outcome).await;
        self.ticket = None;
        outcome.unwrap_or(Outcome::Refused(Refusal {
            by: Refuser::Queue,
            retry_after: Duration::ZERO,
        }))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        if self.admission.gate.leave(ticket).is_some() {
            self.admission.changed.notify_one();
        } else if self.outcome.try_recv() == Ok(Outcome::Admitted) {
            self.admission.finish();
        }
    }
}
