//! What the stages learn as the app answers a request, or its caller leaves.

use http::StatusCode;

use super::Scheduler;
use crate::capacity::{Exit, Kind};
use crate::class::Class;
use crate::gate::verdict::{Candidate, Ending, Visit};
use crate::load::{PATIENCE, State};
use crate::visitors::{FollowUp, Purpose};
use crate::{Cost, Moment};

/// A caller has had a real wait after so many times its route's price.
const REAL_WAIT: f64 = 2.0;
/// In seconds.
const STRANGERS_REAL_WAIT: f64 = 1.0;

impl<W> Scheduler<W> {
    /// A page's assets may follow from its head on.
    pub(in crate::gate) fn hear(&mut self, visit: &mut Visit, now: Moment) {
        self.free_slot(visit, now);
        if let Some(candidate) = visit.candidate.as_ref().filter(|it| it.purpose == Purpose::Page) {
            self.reputations.note_page(&candidate.caller, candidate.renewal.is_none(), now);
        }
    }

    fn free_slot(&mut self, visit: &mut Visit, now: Moment) {
        if std::mem::take(&mut visit.takes_slot) {
            self.queue.free_slot(now);
        }
    }

    /// The app is no longer working on it.
    pub(in crate::gate) fn free_seat(&mut self, visit: &mut Visit, ending: Ending, now: Moment) {
        self.free_slot(visit, now);
        let Some(candidate) = &mut visit.candidate else { return };
        let Some(seat) = candidate.seat.take() else { return };
        candidate.freed_at = Some(now);
        let exit = match ending {
            Ending::Whole if visit.status == Some(StatusCode::SERVICE_UNAVAILABLE) => Exit::Shed,
            Ending::Whole => {
                let is_success = visit.status.is_some_and(|status| status.is_success());
                Exit::Answered { is_page: candidate.purpose == Purpose::Page && is_success }
            }
            Ending::Closed => Exit::Dropped,
            Ending::Unseen => Exit::Unseen,
        };
        self.capacity.end(seat, exit, now);
        let position = candidate.assessment.position;
        if let Some(tenure) = candidate.tenure.take() {
            self.queue.waiting.free_seat(tenure, &position, now.seconds_since(visit.began));
        }
        if candidate.quote.kind == Kind::Unseen
            && candidate.assessment.follow_up == Some(FollowUp::Asset)
        {
            let requests = now.seconds_since(visit.began) / self.capacity.latency().max(1e-3);
            self.reputations.charge(
                &candidate.caller,
                0.0,
                (requests - 1.0).max(0.0),
                position.priority,
            );
        }
    }

    pub(in crate::gate) fn finish(&mut self, visit: &mut Visit, ending: Ending, now: Moment) {
        self.free_seat(visit, ending, now);
        let Some(candidate) = &visit.candidate else { return };
        if !visit.has_left {
            candidate.note_answer(&mut self.harm, visit.status, ending == Ending::Whole, now);
        }
        if let Some(status) = visit.status {
            let has_failed = StatusCode::is_client_error(&status);
            self.reputations.note_answer(
                &candidate.caller,
                candidate.url,
                candidate.quote.served_pages(),
                has_failed,
            );
        }
    }

    /// Its caller has gone, from the queue or while the app has it.
    pub(in crate::gate) fn note_departure(&mut self, visit: &Visit, now: Moment) {
        let Some(candidate) = &visit.candidate else { return };
        candidate.note_departure(&mut self.harm, now);
        if let Some(seat) = candidate.seat.filter(|_| visit.status.is_none()) {
            self.capacity.note_unheard(seat, now);
        }
        if let Some(seat) = candidate.seat.filter(|_| candidate.purpose == Purpose::Page) {
            self.capacity.note_left_page(seat, now);
        }
        let is_hung = candidate.quote.kind == Kind::Hanging
            || candidate.seat.is_some_and(|seat| self.capacity.is_hung(&seat));
        if candidate.quote.kind == Kind::Waiting || candidate.freed_at.is_some() || is_hung {
            return;
        }
        let waited = now.seconds_since(candidate.arrived);
        self.patience.note_departure(candidate.caller.flow(), waited, now);
        if candidate.seat.is_some() && now.seconds_since(visit.began) > waited / 2.0 {
            self.capacity.note_departure(waited, now);
        }
        self.note_miss(candidate, now);
    }

    /// It has become too late for its caller.
    pub(super) fn note_miss(&mut self, candidate: &Candidate, now: Moment) {
        let waited = now.seconds_since(candidate.arrived);
        let is_late = waited > candidate.quote.seconds && self.state != State::Calm;
        if is_late && candidate.is_call() {
            self.load.note_miss(candidate.quote.requests, now);
        }
        // A pod that has had no calm knows no caller, and its prices may have a queue in them.
        let position = candidate.assessment.position;
        let real_wait = REAL_WAIT * candidate.quote.seconds;
        let queued = candidate.seat.map_or(now, |seat| seat.began).seconds_since(candidate.arrived);
        let counts = match self.capacity.is_priced() {
            true if position.class <= Class::Known || position.flow.is_some() => waited > real_wait,
            // Anyone can hang up, so a stranger counts only from a queue that has stood for a while.
            true => queued > real_wait.max(STRANGERS_REAL_WAIT),
            false => waited > real_wait.min(PATIENCE),
        };
        let is_own_fault =
            self.state == State::Calm && self.capacity.is_priced() && !self.capacity.is_late(now);
        if counts && !is_own_fault {
            let caller = &candidate.caller;
            // A gateway or one large caller may be all that an API has.
            let is_anyone = caller.is_hidden || candidate.is_call() && self.capacity.is_deserted();
            // Arrivals count each asset of the pages that were served.
            let is_page = candidate.purpose == Purpose::Page;
            let requests = if is_page { self.backlog(candidate).max(1.0) } else { 1.0 };
            self.load.note_departure((!is_anyone).then_some(caller.client), requests, now);
        }
    }

    /// For an admitted request that is refused after all, and had taken so much from each stage.
    pub(in crate::gate) fn undo(
        &mut self,
        visit: &mut Visit,
        (tokens, cost): (Cost, Cost),
        now: Moment,
    ) {
        self.free_seat(visit, Ending::Closed, now);
        self.give_back(tokens, cost);
        self.refused[visit.class] += 1;
    }
}
