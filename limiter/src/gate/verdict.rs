//! What the gate answers, and what it is told back.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::rules::{Receipt, Rules};
use crate::capacity::{Kind, Quote, RouteKeys, Seat, Standing};
use crate::class::{Footing, Lane, Need};
use crate::limits::refusal::{Allowance, Refusal};
use crate::limits::store::Draw;
use crate::plan::Priority;
use crate::queue::{Tenure, Ticket};
use crate::request::Tag;
use crate::visitors::{Assessment, Caller, FollowUp, Purpose, Renewal, SetCookie};
use crate::{Class, Cost, Moment};

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each request an allocation")]
pub enum Verdict {
    /// Forward it; the gate keeps no account of it.
    Unmetered,
    /// Forward it. Call [`Gate::hear_answer`](crate::Gate::hear_answer) at the head of the app's response, and
    /// [`Gate::finish`](crate::Gate::finish) at its end.
    Admitted(Visit),
    /// [`Gate::advance`](crate::Gate::advance) will hand back its waiter. Call
    /// [`Gate::leave`](crate::Gate::leave) if the caller goes first.
    Queued(Ticket),
    /// Answer it with [`Gate::reply`](crate::Gate::reply).
    Refused(Refusal),
}

/// How a wait in the queue ended.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each request an allocation")]
pub enum Outcome {
    /// As [`Verdict::Admitted`].
    Admitted(Visit),
    Refused(Refusal),
}

/// A request that the app has been given.
#[derive(Debug)]
#[must_use]
pub struct Visit {
    pub class: Class,
    /// It is on a `longLived` route, so its latency says nothing of the app's load.
    pub is_long_lived: bool,
    pub allowance: Option<Allowance>,
    /// Its address.
    pub(crate) client: Tag,
    pub(crate) began: Moment,
    /// It counts against a written concurrency, until the head of its response.
    pub(crate) takes_slot: bool,
    /// Of the app's response, once that has begun.
    pub(crate) status: Option<StatusCode>,
    pub(crate) has_left: bool,
    pub(crate) session: Option<Tag>,
    /// Its solution, renewed.
    pub(crate) pass: Option<Box<SetCookie>>,
    pub(crate) candidate: Option<Candidate>,
    pub(crate) bill: Option<Box<Bill>>,
    pub(crate) voucher: Option<Box<Voucher>>,
}

impl Visit {
    /// When it was let go to the app.
    pub fn began(&self) -> Moment {
        self.began
    }

    /// Whether it counts as the app's work.
    pub fn has_seat(&self) -> bool {
        self.candidate
            .as_ref()
            .is_some_and(|it| it.seat.is_some() && it.quote.kind != Kind::Waiting)
    }

    pub(super) fn take_bill(&mut self) -> Option<Box<Bill>> {
        let mut bill = self.bill.take()?;
        bill.began = self.began;
        Some(bill)
    }

    /// Whether part of its cost is known only afterwards.
    pub fn is_metered(&self) -> bool {
        self.bill.as_ref().is_some_and(|bill| bill.route.is_some())
    }

    /// Takes out its allowance, with any refund that this answer brings.
    pub fn allowance_after(&mut self, status: StatusCode) -> Option<Allowance> {
        let mut allowance = self.allowance.take()?;
        if let Some(Bill { rules, receipt, .. }) = self.bill.as_deref()
            && rules
                .refundable(receipt)
                .any(|it| it.name == allowance.limit && !it.plan.counts(status.as_u16()))
        {
            allowance.remaining =
                allowance.remaining.saturating_add(receipt.cost.requests() as u32);
        }
        Some(allowance)
    }

    /// Whether [`Gate::cookie`](crate::Gate::cookie) may have one for its response.
    pub fn may_set_cookie(&self) -> bool {
        self.pass.is_some() || self.candidate.as_ref().is_some_and(|it| it.renewal.is_some())
    }

    /// For draws that are all in shadow, and are not waited for. The store is taken to count them.
    pub fn assume_stored(&mut self, draws: &[Draw]) {
        self.bill
            .iter_mut()
            .for_each(|bill| bill.stored = draws.iter().map(|it| it.limit.clone()).collect());
    }

    /// Whether a shared store has the last word. See [`Gate::draws`](crate::Gate::draws).
    pub fn needs_store(&self) -> bool {
        self.voucher.is_some()
    }
}

/// What the pod's stages made of a request, and need in order to learn from its answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(super) caller: Caller,
    pub(super) purpose: Purpose,
    /// It is a navigation that the browser will not repeat by itself.
    pub(super) is_form: bool,
    /// It is a page that no page of the site has led to.
    pub(super) is_entry: bool,
    /// It may yet turn out to belong to a visit that another call begins.
    pub(super) may_have_siblings: bool,
    /// It has left the puzzle unsolved, and those that do are taken for a crawler just now.
    pub(super) is_doubted: bool,
    /// The line has called it.
    pub(super) has_had_turn: bool,
    pub(super) url: u64,
    pub(super) arrived: Moment,
    /// `None` on a `longLived` route.
    pub(super) route: Option<RouteKeys>,
    /// What its route says that it costs, in place of its price.
    pub(super) configured: Option<Cost>,
    pub(super) quote: Quote,
    pub(super) assessment: Assessment,
    /// For a page that is admitted under pressure.
    pub(super) renewal: Option<Renewal>,
    pub(super) seat: Option<Seat>,
    /// For a seat that others have waited for.
    pub(super) tenure: Option<Tenure>,
    /// When it gave that back.
    pub(super) freed_at: Option<Moment>,
    /// It is within a share that is kept for it.
    pub(super) is_reserved: bool,
    pub(super) need: Option<Need>,
}

impl Candidate {
    pub(super) fn standing(&self) -> Standing {
        let Assessment { position, footing, follow_up, .. } = self.assessment;
        // A crawler's browser has a first page too, but no second.
        let goes_on = footing == Footing::Inside { is_paced: true }
            && !matches!(follow_up, Some(FollowUp::Redirect(_) | FollowUp::Asset));
        match position.lane {
            Lane::Assets => Standing::Asset,
            _ if self.assessment.is_usual || self.is_reserved => Standing::Regular,
            _ if goes_on => Standing::Regular,
            Lane::Regular => Standing::Known,
            _ => Standing::Stranger,
        }
    }
}

/// How the app's work on a request has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It has sent the whole of its response.
    Whole,
    /// It has closed the connection or reset the stream, or was never reached.
    Closed,
    /// The proxy has let go, and the app may still be at it.
    Unseen,
}

/// The head of the app's response.
#[derive(Clone, Copy, Debug)]
pub struct Answer<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
}

/// The part of a request's cost that is known only at its end. Hand it to
/// [`Gate::settle`](crate::Gate::settle) then.
#[must_use]
pub struct Bill {
    pub(crate) rules: Arc<Rules>,
    /// `None` if only its answer matters.
    pub(crate) route: Option<usize>,
    pub(crate) receipt: Receipt,
    pub(crate) caller: Caller,
    pub(crate) priority: Priority,
    pub(crate) began: Moment,
    pub(crate) declared_bytes: u64,
    /// What the pod's stages were paid in advance for this part.
    pub(crate) advance: Cost,
    pub(crate) stated: Cost,
    /// The limits for which a shared store has counted it.
    pub(crate) stored: Vec<Arc<str>>,
    pub(crate) refunds: Vec<Draw>,
}

impl Bill {
    pub(super) fn hear(&mut self, answer: Answer, now: Moment) {
        let route = self.route.map(|index| &self.rules.routes()[index]);
        self.stated = route.map(|route| route.stated_cost(answer.headers)).unwrap_or_default();
        let refunded = self.rules.refund_answer(&mut self.receipt, answer.status.as_u16());
        let back = |draw: Draw| Draw { cost: -draw.cost, age: now.since(refunded.at), ..draw };
        let draws = self.rules.draws(&refunded, None).into_iter();
        self.refunds = draws.filter(|draw| self.stored.contains(&draw.limit)).map(back).collect();
    }

    /// What a shared store must give back for the app's answer. Send it at once.
    pub fn take_refunds(&mut self) -> Vec<Draw> {
        std::mem::take(&mut self.refunds)
    }
}

impl std::fmt::Debug for Bill {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bill").field("route", &self.route).finish_non_exhaustive()
    }
}

/// What a request has spent in the pod, to be given back if the store refuses it.
pub(crate) struct Voucher {
    pub(crate) rules: Arc<Rules>,
    pub(crate) receipt: Receipt,
    /// From the pod's bucket, and from its queue.
    pub(crate) taken: (Cost, Cost),
}

impl std::fmt::Debug for Voucher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Voucher").finish_non_exhaustive()
    }
}
