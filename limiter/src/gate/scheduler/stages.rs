//! A request's way through the pod's bucket and queue.

use std::sync::Arc;
use std::time::Duration;

use super::Scheduler;
use crate::capacity::{Capacity, Kind};
use crate::class::{Class, Need, Position, Rung};
use crate::gate::rules::{Receipt, Rules};
use crate::gate::verdict::{Candidate, Outcome, Visit};
use crate::insight::{Example, Ledger};
use crate::limits::refusal::{Refusal, Refuser};
use crate::plan::{LONGEST_WAIT, Mode};
use crate::queue::{Claim, Conditions, Exit, Offer, Queue, Scale, Ticket};
use crate::request::Tag;
use crate::table::share::most_waiting;
use crate::visitors::{Assessment, Purpose};
use crate::{Cost, Moment};

/// A page that has waited this long gets a cookie, or its assets would wait as long on other pods.
const LONG_WAIT: Duration = Duration::from_millis(250);

/// A request that the pod's stages have taken on, and what it has spent.
pub(in crate::gate) struct Pending {
    pub(in crate::gate) visit: Visit,
    pub(in crate::gate) claim: Claim,
    pub(in crate::gate) receipt: Receipt,
    /// Those that gave the receipt. Newer ones may be in force by the time that it leaves.
    pub(in crate::gate) rules: Arc<Rules>,
}

impl Pending {
    fn refund(&self) {
        self.rules.refund(&self.receipt);
        refund_tokens(&self.rules, &self.claim);
    }
}

fn refund_tokens(rules: &Rules, claim: &Claim) {
    rules.pod.iter().filter(|_| !claim.owes_tokens).for_each(|pod| pod.refund(claim.tokens));
}

impl<W> Scheduler<W> {
    fn with_queue<T>(
        &mut self,
        now: Moment,
        act: impl FnOnce(&mut Queue<(W, Pending)>, Conditions) -> T,
    ) -> T {
        let is_overloaded = self.is_overloaded();
        let pace = self.queue.pace();
        // With no queue to wait in, the lack of a seat is a refusal. Only a stranger in an overload gets that.
        let minds_seats = pace.has_queue() || pace.concurrency.is_some();
        let needs_seat = |claim: &Claim| minds_seats || is_overloaded && !claim.standing.is_usual();
        let room = match pace.is_wait_written {
            true => pace.capacity,
            false => Cost::of(self.short_wait().as_secs_f64() * self.rate()).thousandths(),
        };
        let patience = Duration::from_secs_f64(self.patience(self.rate()));
        let longest_wait = (4 * patience).max(LONGEST_WAIT);
        let capacity: &Capacity = &self.capacity;
        let may_reload = self.next_reload <= now;
        let conditions = Conditions {
            is_overloaded,
            keeps_reserve: is_overloaded && self.reputations.has_regulars,
            has_seat: &|claim| {
                if claim.is_reload {
                    may_reload
                } else {
                    !needs_seat(claim) || capacity.has_seat(claim.want())
                }
            },
            scale: Scale { seats: capacity.limit(), latency: capacity.latency() },
            has_unpriced: capacity.has_unpriced(),
            tokens: self.rules.pod.as_ref(),
            room,
            longest_wait,
            hanging_wait: patience,
            most_waiting: most_waiting(),
        };
        act(&mut self.queue, conditions)
    }

    /// Both stages. Says whether the request goes at once; if not, [`Self::park`] it.
    pub(in crate::gate) fn enter(
        &mut self,
        claim: &mut Claim,
        candidate: &Candidate,
        deadline: impl Fn() -> Option<Duration>,
        now: Moment,
    ) -> Result<bool, Refuser> {
        // In calm times a deadline is the app's business, and is not even read.
        let has_queue = self.queue.len() > 0;
        if has_queue || self.is_hurried(now) {
            self.set_deadline(claim, candidate, deadline());
        }
        if has_queue && claim.too_late_at.is_some_and(|at| at <= now) {
            return Err(Refuser::Queue);
        }
        self.take_tokens(claim, now).inspect_err(|_| self.load.note_refusal(now))?;
        let is_shadow = self.rules.plan.mode == Mode::Shadow;
        loop {
            let offer = self.with_queue(now, |queue, conditions| match is_shadow {
                true if queue.rehearse(claim.cost, conditions, now) || claim.is_reserved => {
                    Offer::Pass
                }
                true => Offer::Full,
                false => queue.offer(claim, conditions, now),
            });
            match offer {
                Offer::Pass => return Ok(true),
                Offer::Wait => {
                    if !has_queue {
                        self.set_deadline(claim, candidate, deadline());
                    }
                    return Ok(false);
                }
                Offer::Evict(ticket) => {
                    self.evictions += 1;
                    if let Some((waiter, pending)) = self.queue.waiting.remove(ticket) {
                        self.turn_out(ticket, waiter, pending, now);
                    }
                }
                Offer::Full => {
                    refund_tokens(&self.rules, claim);
                    self.load.note_refusal(now);
                    return Err(Refuser::Queue);
                }
            }
        }
    }

    fn take_tokens(&self, claim: &mut Claim, now: Moment) -> Result<(), Refuser> {
        let Some(pod) = self.rules.pod.as_ref().filter(|_| claim.tokens > Cost::default()) else {
            return Ok(());
        };
        let pace = self.queue.pace();
        if claim.is_reserved {
            // With a queue, it is first in line for the next tokens.
            if !claim.owes_tokens {
                pod.borrow(claim.tokens, now);
            }
            return Ok(());
        }
        let keeps_reserve = self.is_overloaded() && self.reputations.has_regulars;
        let reserve = claim.reserve(pod, keeps_reserve, pace.has_queue());
        let has_tokens = if claim.owes_tokens {
            let wait = pod.wait(claim.tokens, reserve, now);
            !self.is_overloaded()
                || wait.is_none_or(|wait| wait <= claim.timeout.max(pace.max_wait))
        } else if pod.take(claim.tokens, reserve, now).is_ok() {
            true
        } else {
            // A burst and a wait that Weir chose refuse nobody short of an overload.
            let is_chosen =
                pace.has_queue() && !pace.is_wait_written && self.rules.plan.derived.burst;
            claim.owes_tokens = is_chosen && !self.is_overloaded();
            claim.owes_tokens
        };
        if has_tokens { Ok(()) } else { Err(Refuser::TokenBucket) }
    }

    pub(in crate::gate) fn park(&mut self, waiter: W, pending: Pending, now: Moment) -> Ticket {
        let ticket = self.queue.waiting.next_ticket();
        self.park_as(ticket, waiter, pending, now);
        ticket
    }

    pub(super) fn park_as(&mut self, ticket: Ticket, waiter: W, pending: Pending, now: Moment) {
        let claim = pending.claim;
        self.with_queue(now, |queue, conditions| {
            queue.push((ticket, (waiter, pending)), claim, conditions, now)
        });
    }

    /// For a request that has lost its place in the queue.
    fn turn_out(&mut self, ticket: Ticket, waiter: W, pending: Pending, now: Moment) {
        if pending
            .visit
            .candidate
            .as_ref()
            .is_some_and(|it| self.may_linger(it, &pending.claim, now))
        {
            self.lingering.insert(ticket, (waiter, pending));
        } else {
            pending.refund();
            self.evicted.push((waiter, pending));
        }
    }

    /// For a request that both stages have let through.
    pub(in crate::gate) fn release(&mut self, pending: Pending, now: Moment) -> Outcome {
        let Pending { mut visit, claim, receipt, rules } = pending;
        let Some(candidate) = &mut visit.candidate else { return Outcome::Admitted(visit) };
        self.note_entry(candidate, now);
        if candidate.purpose == Purpose::Reload {
            let Assessment { rung, asked, follow_up, .. } = candidate.assessment;
            self.reputations.note_page(&candidate.caller, false, now);
            // One that no waiting page led to pays its limits, or it could use up places for free.
            if follow_up.is_some() || !self.is_overloaded() {
                rules.refund(&receipt);
            }
            self.send_on(&claim, now);
            return Outcome::Refused(Refusal {
                class: visit.class,
                rung,
                asked,
                ..Refusal::detour()
            });
        }
        candidate.seat = candidate
            .route
            .map(|route| self.capacity.begin(route, claim.standing, &claim.quote, now));
        if let Some(seat) = candidate.seat.filter(|_| candidate.purpose == Purpose::Page) {
            self.capacity.note_page(seat);
        }
        let has_waited = now > candidate.arrived;
        let is_work = candidate.seat.is_some() && claim.quote.kind != Kind::Waiting;
        if is_work && (has_waited || self.queue.len() > 0) {
            candidate.tenure = self.queue.waiting.take_seat(&claim);
        }
        // One who comes just before a line forms may have their next page on another pod.
        let is_needed = self.is_overloaded() || self.line.has_surge() && self.rules.shares.pods > 1;
        candidate.renewal =
            candidate.renewal.filter(|_| is_needed || now.since(candidate.arrived) >= LONG_WAIT);
        self.admitted[visit.class] += 1;
        visit.began = now;
        Outcome::Admitted(visit)
    }

    /// A reload is sent on to its own URL. In an overload it keeps its place in the schedule, or all
    /// who wait would be sent on at once.
    fn send_on(&mut self, claim: &Claim, now: Moment) {
        if claim.takes_slot {
            self.queue.free_slot(now);
        }
        if self.is_overloaded() {
            let time = self.capacity.throughput().map_or(0.0, |rate| claim.quote.requests / rate);
            self.next_reload = now + Duration::from_secs_f64(time.min(1.0));
        } else {
            self.give_back(claim.tokens, claim.cost);
        }
    }

    pub(super) fn give_back(&mut self, tokens: Cost, cost: Cost) {
        self.queue.unbook(cost);
        self.rules.pod.iter().for_each(|pod| pod.refund(tokens));
    }

    /// Counts a refusal, and lengthens its wait to one that both of the pod's stages will honour.
    pub(in crate::gate) fn refuse(
        &mut self,
        refusal: Refusal,
        candidate: &Candidate,
        now: Moment,
    ) -> Refusal {
        let Assessment { position: Position { class, .. }, rung, asked, sanction, .. } =
            candidate.assessment;
        self.refused[class] += 1;
        let lacks_room = matches!(refusal.by, Refuser::TokenBucket | Refuser::Queue);
        if lacks_room {
            self.spreading.note_refusal(now);
            // This refusal may have begun an overload.
            self.tick(now);
        }
        if lacks_room && candidate.need == Some(Need::StrangersPage) {
            self.harm.note_refused_stranger();
        }
        if lacks_room && candidate.purpose != Purpose::Other {
            self.harm.note_refused_page(now.seconds_since(candidate.arrived));
        }
        self.sampler.refused +=
            u64::from(candidate.example(self.state, self.has_crawler(now)) == Some(Example::Flood));
        self.demand.refused_browsers += f64::from(lacks_room && rung == Rung::Renders);
        let refusal = if lacks_room { self.turn_away(refusal, candidate, now) } else { refusal };
        let retry_after = match refusal.place {
            Some(place) => Duration::from_secs(place.reload_after.into()),
            None => self.time_until_room(candidate, now).max(sanction.unwrap_or_default()),
        };
        Refusal {
            retry_after: retry_after.max(refusal.retry_after),
            class,
            rung,
            is_pressed: self.is_overloaded(),
            asked,
            loss: candidate.loss(),
            ..refusal
        }
    }

    fn time_until_room(&self, candidate: &Candidate, now: Moment) -> Duration {
        let pace = self.queue.pace();
        let (tokens, cost) = self.costs(candidate);
        let for_tokens = self.rules.pod.as_ref().and_then(|pod| {
            let worst = Position { class: Class::Suspect, ..Position::default() };
            let keeps_reserve = self.is_overloaded() && self.reputations.has_regulars;
            let reserve =
                if keeps_reserve { pod.reserve(worst, pace.has_queue()) } else { Cost::default() };
            let wait = pod.wait(tokens, reserve, now)?;
            // Those who wait have yet to take theirs.
            let owed = Duration::try_from_secs_f64(self.queue.cost(now) / self.rules.rate?).ok()?;
            Some(if self.queue.len() > 0 { wait + owed + pace.max_wait } else { wait })
        });
        let mut for_place = self.queue.wait_for_place(now).unwrap_or_default();
        if self.is_overloaded() {
            for_place += self.short_wait() + pace.deposit(cost);
        }
        for_place.max(for_tokens.unwrap_or_default())
    }

    pub(in crate::gate) fn advance(
        &mut self,
        now: Moment,
        mut resume: impl FnMut(W, Tag, Outcome),
    ) -> Option<Moment> {
        while let Some((_, pending)) = self.queue.waiting.next_overdue(Ledger::PATIENCE, now) {
            pending.visit.candidate.iter_mut().for_each(|it| it.note_overdue(&mut self.harm, now));
        }
        loop {
            self.tick(now);
            if let Some((waiter, pending)) = self.look_again(now) {
                resume(waiter, pending.visit.client, self.release(pending, now));
                continue;
            }
            let Some((waiter, pending)) = self.evicted.pop() else {
                match self.with_queue(now, |queue, conditions| queue.pop(conditions, now)) {
                    None => return self.next_exit(now),
                    Some(Exit::Released((waiter, pending))) if self.has_filled(&pending) => {
                        self.give_back(pending.claim.tokens, pending.claim.cost);
                        if pending.claim.takes_slot {
                            self.queue.free_slot(now);
                        }
                        pending.rules.refund(&pending.receipt);
                        self.evicted.push((waiter, pending));
                    }
                    Some(Exit::Released((waiter, pending))) => {
                        resume(waiter, pending.visit.client, self.release(pending, now));
                    }
                    Some(Exit::Expired(ticket, (waiter, pending))) => {
                        self.turn_out(ticket, waiter, pending, now);
                    }
                }
                continue;
            };
            let mut refusal = Refusal::new(Refuser::Queue, Duration::ZERO);
            if let Some(candidate) = &pending.visit.candidate {
                match pending.claim {
                    claim if claim.quote.kind == Kind::Hanging => {}
                    // Its caller chose that deadline, so it says as little as a departure.
                    Claim { too_late_at: Some(at), .. } if at <= now => {
                        self.note_miss(candidate, now)
                    }
                    _ => self.load.note_refusal(now),
                }
                refusal = self.refuse(refusal, candidate, now);
            }
            resume(waiter, pending.visit.client, Outcome::Refused(refusal));
        }
    }

    fn next_exit(&mut self, now: Moment) -> Option<Moment> {
        let due = self.with_queue(now, |queue, conditions| queue.next_exit(conditions, now));
        let due = due.into_iter().chain(self.next_look()).min()?;
        let reload = Some(self.next_reload).filter(|at| *at > now);
        Some(self.capacity.next_change().into_iter().chain(reload).fold(due, Moment::min))
    }

    pub(in crate::gate) fn leave(&mut self, ticket: Ticket, now: Moment) -> Option<W> {
        let (waiter, pending) =
            self.queue.waiting.remove(ticket).or_else(|| self.lingering.remove(&ticket))?;
        pending.refund();
        self.note_departure(&pending.visit, now);
        Some(waiter)
    }
}
