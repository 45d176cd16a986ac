//! Stage 2: a leaky queue that releases at a steady rate, and never beyond the app's concurrency.
//!
//! In calm times it is first in, first out. Under pressure [`Lanes`] give the order, and decide
//! who makes room. Releases follow a schedule and not the timer that drives them, so a late timer
//! costs no rate.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::class::Standing;
use crate::lanes::{Lanes, Loser};
use crate::moment::nanos;
use crate::pace::Pace;
use crate::pod_bucket::PodBucket;
use crate::pricing::HARMLESS_BACKLOG;
use crate::{Cost, Moment};

/// Requests that can wait, whatever the plan says.
const MAX_WAITING: usize = 50_000;

/// Names one place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) cost: Cost,
    pub(crate) standing: Standing,
    /// It counts against the app's concurrency.
    pub(crate) takes_slot: bool,
    /// Calm times have not shown that the app can take it.
    pub(crate) is_extra: bool,
    /// It came under pressure, and takes its tokens only when it is released. So the queue
    /// chooses who gets them, also where they are what is scarce.
    pub(crate) owes_tokens: bool,
}

/// What the queue must heed at this moment, besides its pace.
#[derive(Clone, Copy, Default)]
pub(crate) struct Conditions<'a> {
    pub(crate) is_pressed: bool,
    /// Under pressure, where there are regulars to keep one for.
    pub(crate) keeps_reserve: bool,
    /// The app is at its learned concurrency, which binds only extra demand.
    pub(crate) app_is_full: bool,
    pub(crate) tokens: Option<&'a PodBucket>,
}

impl Conditions<'_> {
    /// The tokens that a request must leave in the pod's bucket.
    #[inline(always)]
    pub(crate) fn reserve(&self, standing: Standing, has_queue: bool) -> Cost {
        let tokens = self.tokens.filter(|_| self.keeps_reserve);
        tokens.map(|tokens| tokens.reserve(standing, has_queue)).unwrap_or_default()
    }
}

pub(crate) enum Offer {
    Pass,
    Wait,
    /// Remove this request, and offer again.
    Evict(Ticket),
    Full,
}

pub(crate) enum Exit<T> {
    Released(T),
    Expired(T),
}

struct Waiting<T> {
    arrived: Moment,
    deadline: Moment,
    claim: Claim,
    room: u64,
    item: T,
}

pub(crate) struct Queue<T> {
    pace: Pace,
    /// The earliest time of the next release.
    next_release: Moment,
    waiting: BTreeMap<Ticket, Waiting<T>>,
    lanes: Lanes,
    /// In thousandths.
    room_taken: u64,
    last_ticket: u64,
    in_flight: u32,
}

impl<T> Queue<T> {
    pub(crate) fn new(pace: Pace) -> Self {
        let mut lanes = Lanes::default();
        lanes.weights = pace.weights;
        Self {
            pace,
            next_release: Moment::default(),
            waiting: BTreeMap::new(),
            lanes,
            room_taken: 0,
            last_ticket: 0,
            in_flight: 0,
        }
    }

    pub(crate) fn pace(&self) -> &Pace {
        &self.pace
    }

    pub(crate) fn set_pace(&mut self, pace: Pace, forfeit_credit: bool, now: Moment) {
        // Credit and debt keep their size in requests, so a new rate grants no fresh burst.
        let scale = pace.interval as f64 / self.pace.interval.max(1) as f64;
        let rescale = |time: Duration| Duration::from_nanos((nanos(time) as f64 * scale) as u64);
        if !self.pace.has_queue() {
            self.next_release = Moment::default();
        } else if self.next_release > now {
            self.next_release = now + rescale(self.next_release.since(now));
        } else if forfeit_credit {
            self.next_release = now;
        } else {
            self.next_release = now
                - rescale(now.since(self.next_release).min(Duration::from_nanos(self.pace.credit)));
        }
        if pace.max_wait < self.pace.max_wait {
            for waiting in self.waiting.values_mut() {
                waiting.deadline = waiting.deadline.min(now + pace.max_wait);
            }
        }
        self.lanes.weights = pace.weights;
        self.pace = pace;
    }

    pub(crate) fn waiting_cost(&self) -> Cost {
        Cost::from_thousandths(self.room_taken)
    }

    pub(crate) fn in_flight(&self) -> u32 {
        self.in_flight
    }

    pub(crate) fn app_is_busy(&self) -> bool {
        self.pace.concurrency.is_some_and(|most| self.in_flight >= most)
    }

    fn has_no_slot(&self, claim: &Claim, conditions: Conditions) -> bool {
        claim.takes_slot && (self.app_is_busy() || conditions.app_is_full && claim.is_extra)
    }

    /// The place in the schedule of a request that is ready to go at `ready`.
    fn slot(&self, ready: Moment) -> Moment {
        self.next_release.max(ready.earlier_by(self.pace.credit))
    }

    /// When a request could go if the app has room, in a queue that has been busy `since`.
    fn turn(&self, claim: &Claim, since: Moment, conditions: Conditions, now: Moment) -> Moment {
        let slot = self.slot(since);
        if !claim.owes_tokens {
            return slot;
        }
        let is_usual = claim.standing.is_usual || !conditions.keeps_reserve;
        let deposit = if is_usual { Duration::ZERO } else { self.pace.deposit(claim.cost) };
        let token_wait = conditions.tokens.and_then(|tokens| {
            tokens.wait(claim.cost, conditions.reserve(claim.standing, true), now)
        });
        (slot + deposit).max(token_wait.map_or(slot, |wait| now + wait))
    }

    fn release(&mut self, claim: &Claim, since: Moment, conditions: Conditions, now: Moment) {
        if let Some(tokens) = conditions.tokens.filter(|_| claim.owes_tokens) {
            tokens.charge(claim.cost, now);
        }
        self.next_release = self.slot(since).later_by(self.pace.booked(claim.cost));
        self.in_flight += u32::from(claim.takes_slot);
    }

    /// How long until a new request would find a place in calm times, if it would not now.
    pub(crate) fn wait_for_place(&self, now: Moment) -> Option<Duration> {
        let start = if self.app_is_busy() { self.next_release.max(now) } else { self.slot(now) };
        let turn = start.later_by(self.pace.nanos_for(self.room_taken));
        let over = turn.nanos_since(now + self.pace.max_wait);
        let no_room =
            self.waiting.len() >= MAX_WAITING || self.app_is_busy() && self.pace.max_wait.is_zero();
        (no_room || over > 0).then(|| Duration::from_nanos(over))
    }

    /// After [`Offer::Wait`], the caller must [`Self::push`] the request.
    pub(crate) fn offer(&mut self, claim: &Claim, conditions: Conditions, now: Moment) -> Offer {
        let turn = self.turn(claim, now, conditions, now);
        let has_no_slot = self.has_no_slot(claim, conditions);
        if self.waiting.is_empty() && turn <= now && !has_no_slot {
            self.release(claim, now, conditions, now);
            return Offer::Pass;
        }
        if !conditions.is_pressed || !self.pace.has_queue() {
            let is_full = self.wait_for_place(now).is_some() || !self.pace.has_queue();
            return if is_full { Offer::Full } else { Offer::Wait };
        }
        if turn > now + self.pace.max_wait {
            return Offer::Full;
        }
        let room = self.pace.room_for(claim.cost);
        let fits = self.room_taken + room <= self.pace.capacity && self.len() < MAX_WAITING;
        if fits || self.waiting.is_empty() {
            return Offer::Wait;
        }
        match self.lanes.loser(claim.standing, room) {
            Loser::Arrival => Offer::Full,
            Loser::Waiting(ticket) => Offer::Evict(ticket),
        }
    }

    /// Books a place as [`Self::offer`] would in calm times, for a request that goes on at once.
    pub(crate) fn rehearse(&mut self, cost: Cost, now: Moment) -> bool {
        let slot = self.slot(now);
        let fits = slot <= now + self.pace.max_wait;
        if fits {
            self.next_release = slot.later_by(self.pace.booked(cost));
        }
        fits
    }

    pub(crate) fn push(&mut self, item: T, claim: Claim, now: Moment) -> Ticket {
        self.last_ticket += 1;
        let (ticket, room) = (Ticket(self.last_ticket), self.pace.room_for(claim.cost));
        self.room_taken += room;
        self.lanes.insert(ticket, claim.standing, room);
        let deadline = now + self.pace.max_wait;
        self.waiting.insert(ticket, Waiting { arrived: now, deadline, claim, room, item });
        ticket
    }

    #[inline(never)]
    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let waiting = self.waiting.remove(&ticket)?;
        self.room_taken -= waiting.room;
        self.lanes.remove(ticket, waiting.claim.standing, waiting.room);
        Some(waiting.item)
    }

    /// The request that goes next, and when, unless it waits for the app.
    fn next(
        &self,
        conditions: Conditions,
        now: Moment,
    ) -> Option<(Ticket, &Waiting<T>, Option<Moment>)> {
        let (first_ticket, first) = self.waiting.first_key_value()?;
        let is_usual =
            |ticket| self.waiting.get(&ticket).is_some_and(|w| w.claim.standing.is_usual);
        let is_ranked = conditions.is_pressed || conditions.app_is_full;
        let ranked = is_ranked.then(|| self.lanes.next(self.pace.capacity, is_usual));
        let ticket = ranked.flatten().unwrap_or(*first_ticket);
        let next = self.waiting.get(&ticket)?;
        let turn = (!self.has_no_slot(&next.claim, conditions))
            .then(|| self.turn(&next.claim, first.arrived, conditions, now));
        Some((ticket, next, turn))
    }

    /// The next request whose wait is over.
    pub(crate) fn pop(&mut self, conditions: Conditions, now: Moment) -> Option<Exit<T>> {
        let (&first_ticket, first) = self.waiting.first_key_value()?;
        let (since, first_deadline) = (first.arrived, first.deadline);
        let (ticket, &Waiting { claim, deadline, .. }, turn) = self.next(conditions, now)?;
        match turn {
            Some(turn) if turn <= now.min(deadline) => {
                self.release(&claim, since, conditions, now);
                if conditions.is_pressed || conditions.app_is_full {
                    self.lanes.charge(claim.standing, claim.cost.thousandths().max(1));
                }
                return self.remove(ticket).map(Exit::Released);
            }
            // A request that cannot make its deadline is told now.
            Some(turn) if turn > deadline && !conditions.is_pressed => {
                return self.remove(ticket).map(Exit::Expired);
            }
            None if conditions.is_pressed && conditions.app_is_full => self.forfeit_credit(now),
            _ => {}
        }
        (now >= first_deadline).then(|| self.remove(first_ticket).map(Exit::Expired)).flatten()
    }

    /// Keeps only the reserve. Credit that built up behind a congested app would swamp it again.
    pub(crate) fn forfeit_credit(&mut self, now: Moment) {
        self.next_release = self
            .next_release
            .max(now - self.pace.deposit(Cost::ONE) - Duration::from_secs_f64(HARMLESS_BACKLOG));
    }

    /// When [`Self::pop`] will next have something, unless a request finishes first.
    pub(crate) fn next_exit(&self, conditions: Conditions, now: Moment) -> Option<Moment> {
        let deadline = self.waiting.first_key_value()?.1.deadline;
        let (_, _, turn) = self.next(conditions, now)?;
        Some(turn.map_or(deadline, |turn| turn.min(deadline)))
    }

    /// Gives back the place in the schedule of a released request that never reached the app.
    pub(crate) fn unbook(&mut self, cost: Cost) {
        self.next_release = self.next_release.earlier_by(self.pace.booked(cost));
    }

    /// A released request no longer occupies the app.
    pub(crate) fn finish(&mut self, now: Moment) {
        if self.app_is_busy() {
            // Time spent waiting for the app is not made up for afterwards.
            self.next_release = self.slot(now);
        }
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }
}
