//! A second look at a browser's call that has found no room.
//!
//! A single-page app's first view is several calls at once, and a flood on one of their routes looks
//! like that call. The others begin a visit for its address, perhaps later or on another pod. So the
//! call is refused only after they have had time to.

use std::time::Duration;

use super::{Pending, Scheduler};
use crate::Moment;
use crate::class::{Class, Footing, Lane, Need, Position};
use crate::gate::verdict::Candidate;
use crate::plan::Mode;
use crate::queue::{Claim, Ticket};
use crate::table::share::most_waiting;

/// From its arrival. News from another pod takes up to half a second.
const LINGER: Duration = Duration::from_millis(750);

impl<W> Scheduler<W> {
    pub(in crate::gate) fn may_linger(
        &self,
        candidate: &Candidate,
        claim: &Claim,
        now: Moment,
    ) -> bool {
        let pace = self.queue.pace();
        candidate.may_have_siblings
            && self.is_overloaded()
            && self.rules.plan.mode == Mode::Enforce
            && (claim.owes_tokens && !pace.is_wait_written)
            && claim.too_late_at.is_none_or(|at| at > now + LINGER)
            && self.lingering.len() + self.queue.len() < most_waiting() / 2
    }

    pub(in crate::gate) fn linger(&mut self, waiter: W, pending: Pending) -> Ticket {
        let ticket = self.queue.waiting.next_ticket();
        self.lingering.insert(ticket, (waiter, pending));
        ticket
    }

    pub(super) fn next_look(&self) -> Option<Moment> {
        let (_, (_, first)) = self.lingering.first_key_value()?;
        Some(first.visit.candidate.as_ref().map_or(Moment::default(), |it| it.arrived + LINGER))
    }

    /// Queues or turns out those whose time is up. Returns one that may go at once.
    pub(super) fn look_again(&mut self, now: Moment) -> Option<(W, Pending)> {
        while self.next_look()? <= now {
            let (ticket, (waiter, mut pending)) = self.lingering.pop_first()?;
            let takes_slot = pending.visit.takes_slot;
            let entered = pending.visit.candidate.as_mut().and_then(|candidate| {
                candidate.may_have_siblings = false;
                self.reputations.has_fresh_visit(candidate.caller.client, now).then_some(())?;
                let it = &mut candidate.assessment;
                it.position =
                    Position { class: Class::Unknown, lane: Lane::Calls, rank: 0, ..it.position };
                (it.footing, candidate.need) =
                    (Footing::Inside { is_paced: false }, Some(Need::Fetch));
                pending.visit.class = Class::Unknown;
                pending.claim = self.claim(candidate, takes_slot);
                self.enter(&mut pending.claim, candidate, || None, now).ok()
            });
            match entered {
                Some(true) => return Some((waiter, pending)),
                Some(false) => self.park_as(ticket, waiter, pending, now),
                None => {
                    pending.rules.refund(&pending.receipt);
                    self.evicted.push((waiter, pending));
                }
            }
        }
        None
    }
}
