//! One request's way through the gate, with the accounts kept right if its caller vanishes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tokio::sync::oneshot;
use weir_limiter::caller::SetCookie;
use weir_limiter::{
    Allowance, Answer, Bill, Ending, Head, Moment, Outcome, Refusal, Refuser, Ticket, Verdict,
    Visit,
};

use super::Admission;
use crate::gauge::Counted;

/// The clock picks one decision in so many to be timed.
const TIME_ONE_IN: u64 = 61;

pub(crate) enum Entry<'a> {
    In(Permit<'a>),
    Out(Refusal),
    Later(Waiting<'a>),
}

pub(crate) struct Waiting<'a> {
    admission: &'a Arc<Admission>,
    arrived: Moment,
    /// In the queue, or else already past it and waiting only for Redis.
    place: Result<Place<'a>, Permit<'a>>,
}

/// A seat in the app. If it is dropped before its [end](Self::end), the app may still be at work.
pub(crate) struct Permit<'a> {
    admission: &'a Admission,
    visit: Option<Visit>,
    is_forwarded: bool,
    /// From when it is forwarded until its head, with when that was, unless its latency says nothing of load.
    in_flight: Option<(Counted, Option<Moment>)>,
}

/// What follows from the head of the app's response.
#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) allowance: Option<Allowance>,
    pub(crate) cookie: Option<SetCookie>,
    /// For [`Admission::settle`], at the end of the response.
    pub(crate) bill: Option<Box<Bill>>,
}

/// A place in the queue, given up on drop.
struct Place<'a> {
    admission: &'a Admission,
    ticket: Option<Ticket>,
    outcome: oneshot::Receiver<Outcome>,
}

impl Admission {
    /// Asks both stages.
    pub(crate) fn try_enter<'a>(
        self: &'a Arc<Self>,
        head: Head,
        peer: IpAddr,
        arrived: Moment,
    ) -> Entry<'a> {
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
        let later = |place| Entry::Later(Waiting { admission: self, arrived, place });
        match (verdict, receiver) {
            (Verdict::Admitted(visit), _) if visit.needs_store() => {
                later(Err(self.permit(Some(visit))))
            }
            (Verdict::Admitted(visit), _) => {
                self.stats.queue_wait.record(Duration::ZERO);
                Entry::In(self.permit(Some(visit)))
            }
            (Verdict::Refused(refusal), _) => Entry::Out(refusal),
            (Verdict::Queued(ticket), Some(outcome)) => {
                self.changed.notify_one();
                later(Ok(Place { admission: self, ticket: Some(ticket), outcome }))
            }
            (Verdict::Unmetered | Verdict::Queued(_), _) => Entry::In(self.permit(None)),
        }
    }

    fn permit(&self, visit: Option<Visit>) -> Permit<'_> {
        Permit { admission: self, visit, is_forwarded: false, in_flight: None }
    }

    /// With no answer, the pod's own verdict stands.
    async fn consult_store(self: &Arc<Self>, mut visit: Visit) -> Outcome {
        let draws = self.gate.draws(&visit);
        if draws.iter().all(|draw| draw.is_shadow) {
            // What is only being tried out delays nothing.
            visit.assume_stored(&draws);
            let admission = self.clone();
            tokio::spawn(async move {
                let answers = admission.store.spend(&draws, false).await;
                admission.gate.note_shadow(&draws, &answers.unwrap_or_default());
            });
            return Outcome::Admitted(visit);
        }
        // The caller may leave meanwhile.
        let mut permit = self.permit(Some(visit));
        let answers = self.store.spend(&draws, false).await.unwrap_or_default();
        let outcome = match permit.visit.take() {
            Some(visit) => self.gate.conclude(visit, &answers, self.clock.now()),
            None => lost(),
        };
        if matches!(outcome, Outcome::Refused(_)) {
            self.changed.notify_one();
        }
        outcome
    }
}

impl<'a> Waiting<'a> {
    pub(crate) fn is_queued(&self) -> bool {
        self.place.is_ok()
    }

    pub(crate) async fn end(self) -> Result<Permit<'a>, Refusal> {
        let Self { admission, arrived, place } = self;
        let outcome = match place {
            Ok(place) => place.wait().await,
            Err(mut permit) => permit.visit.take().map_or_else(lost, Outcome::Admitted),
        };
        let waited = admission.now().since(arrived);
        let outcome = match outcome {
            Outcome::Admitted(visit) if visit.needs_store() => admission.consult_store(visit).await,
            outcome => outcome,
        };
        match outcome {
            Outcome::Admitted(visit) => {
                admission.stats.queue_wait.record(waited);
                Ok(admission.permit(Some(visit)))
            }
            Outcome::Refused(refusal) => Err(refusal),
        }
    }
}

/// For a place that is no more, which cannot happen.
fn lost() -> Outcome {
    Outcome::Refused(Refusal::new(Refuser::Queue, Duration::ZERO))
}

impl Permit<'_> {
    /// Counts it as being with the app, and returns since when.
    pub(crate) fn forward(&mut self) -> Moment {
        let began = self.visit.as_ref().map_or_else(|| self.admission.now(), Visit::began);
        let stats = &self.admission.stats;
        stats.forwarded.add(1);
        self.is_forwarded = true;
        self.in_flight = Some((stats.in_flight.count(), (!self.is_long_lived()).then_some(began)));
        began
    }

    pub(crate) fn is_long_lived(&self) -> bool {
        self.visit.as_ref().is_some_and(|visit| visit.is_long_lived)
    }

    pub(crate) fn has_seat(&self) -> bool {
        self.visit.as_ref().is_some_and(Visit::has_seat)
    }

    /// For a request that goes on, but not as the app's work.
    pub(crate) fn free_seat(&mut self, now: Moment) {
        self.in_flight.iter_mut().for_each(|(_, began)| *began = None);
        if self.visit.as_mut().is_some_and(|visit| self.admission.gate.free_seat(visit, now)) {
            self.admission.changed.notify_one();
        }
    }

    /// Its client has gone. The seat stays taken.
    pub(crate) fn abandon(&mut self, now: Moment) {
        self.visit.iter_mut().for_each(|visit| self.admission.gate.abandon(visit, now));
    }

    /// The head of the app's response has come. It is parsed into `headers` only if they matter.
    pub(crate) fn hear(
        &mut self,
        status: StatusCode,
        is_vouched: bool,
        headers: impl FnOnce() -> HeaderMap,
        now: Moment,
    ) -> Heard {
        self.admission.stats.completed.add(1);
        self.record_latency(now);
        let Some(visit) = &mut self.visit else { return Heard::default() };
        let gate = &self.admission.gate;
        let needs_headers = visit.is_metered() || visit.may_set_cookie() || is_vouched;
        let answer = Answer { status, headers: &needs_headers.then(headers).unwrap_or_default() };
        let cookie = gate.cookie(visit, answer, now);
        let allowance = visit.allowance_after(status);
        let (has_waiters, mut bill) = gate.hear_answer(visit, answer, now);
        if let Some(bill) = &mut bill {
            self.admission.send_to_store(bill.take_refunds());
        }
        if has_waiters {
            self.admission.changed.notify_one();
        }
        self.admission.pass_on_news();
        Heard { allowance, cookie, bill }
    }

    fn record_latency(&mut self, now: Moment) {
        if let Some((_, Some(began))) = self.in_flight.take() {
            self.admission.stats.latency.record(now.since(began));
        }
    }

    /// Only the first call does anything.
    pub(crate) fn end(&mut self, ending: Ending, now: Moment) {
        self.record_latency(now);
        let Some(visit) = self.visit.take() else { return };
        let (has_waiters, bill) = self.admission.gate.finish(visit, ending, now);
        // A caller who leaves still pays for the time that it held the app.
        bill.iter().for_each(|bill| self.admission.settle(bill, 0));
        if has_waiters {
            self.admission.changed.notify_one();
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.visit.is_some() || self.in_flight.is_some() {
            let ending = if self.is_forwarded { Ending::Unseen } else { Ending::Closed };
            self.end(ending, self.admission.now());
        }
    }
}

impl Place<'_> {
    async fn wait(mut self) -> Outcome {
        let outcome = (&mut self.outcome).await;
        self.ticket = None;
        outcome.unwrap_or_else(|_| lost())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        if self.admission.gate.leave(ticket, self.admission.now()).is_some() {
            self.admission.changed.notify_one();
        } else if let Ok(Outcome::Admitted(visit)) = self.outcome.try_recv() {
            drop(self.admission.permit(Some(visit)));
        }
    }
}
