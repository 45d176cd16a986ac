//! Stage 2: a leaky queue that releases at a steady rate, and only into a free seat.
//!
//! The [`WaitingRoom`] gives the order, and decides who makes room. Releases follow a schedule and not the timer
//! that drives them, so a late timer costs no rate.

mod claim;
mod flows;
mod lanes;
mod order;
mod pace;
mod place;
mod share;

use std::time::Duration;

pub(crate) use self::claim::{Claim, Conditions};
pub(crate) use self::flows::Scale;
pub(crate) use self::order::Tenure;
use self::order::{Waiting, WaitingRoom};
pub(crate) use self::pace::Pace;
pub use self::place::Ticket;
use crate::plan::nanos;
use crate::{Cost, Moment};

/// The room holds at least so many calls of flows.
const FLOWS_PLACES: u64 = 32;

/// It holds so many times as much of what is kept as of strangers' work, and at least so many of those.
const KEPT_FACTOR: u64 = 64;
const KEPT_PLACES: u64 = 256;

pub(crate) enum Offer {
    Pass,
    Wait,
    /// Remove this request, and offer again.
    Evict(Ticket),
    Full,
}

pub(crate) enum Exit<T> {
    Released(T),
    Expired(Ticket, T),
}

pub(crate) struct Queue<T> {
    pace: Pace,
    /// The earliest time of the next release.
    next_release: Moment,
    pub(crate) waiting: WaitingRoom<T>,
    slots_taken: u32,
}

impl<T> Queue<T> {
    pub(crate) fn new(pace: Pace) -> Self {
        let mut waiting = WaitingRoom::new();
        waiting.set_weights(pace.weights);
        Self { pace, next_release: Moment::default(), waiting, slots_taken: 0 }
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
            let credit = now.since(self.next_release).min(Duration::from_nanos(self.pace.credit));
            self.next_release = now - rescale(credit);
        }
        if pace.is_wait_written
            && (pace.max_wait < self.pace.max_wait || !self.pace.is_wait_written)
        {
            self.waiting.shorten_waits(|_| now + pace.max_wait);
        }
        self.waiting.set_weights(pace.weights);
        self.pace = pace;
    }

    /// From now on the short wait and the order of an overload apply, also to those who wait already.
    pub(crate) fn begin_overload(&mut self, now: Moment) {
        self.waiting.shorten_waits(|one| one.arrived + one.claim.timeout);
        self.waiting.put_newest_first();
        // What was only rehearsed would have been turned away by now.
        self.next_release = self
            .next_release
            .min(now + self.pace.max_wait.max(Duration::from_nanos(self.pace.interval)));
    }

    /// What waits for the queue's rate, or would but for `Shadow` mode, in requests.
    pub(crate) fn cost(&self, now: Moment) -> f64 {
        let booked = self.next_release.nanos_since(now) as f64 / self.pace.interval.max(1) as f64;
        Cost::from_thousandths(self.waiting.cost).requests() + booked
    }

    pub(crate) fn has_no_slot(&self) -> bool {
        self.pace.concurrency.is_some_and(|most| self.slots_taken >= most)
    }

    fn has_seat(&self, claim: &Claim, conditions: Conditions) -> bool {
        !(claim.takes_slot && self.has_no_slot()) && (conditions.has_seat)(claim)
    }

    /// The place in the schedule of a request that is ready to go at `ready`.
    fn slot(&self, ready: Moment) -> Moment {
        self.next_release.max(ready.earlier_by(self.pace.credit))
    }

    /// When a request could go if it had a seat, in a queue that has been busy `since`.
    fn turn(&self, claim: &Claim, since: Moment, conditions: Conditions, now: Moment) -> Moment {
        let slot = if claim.cost > Cost::default() { self.slot(since) } else { since };
        let pays_deposit =
            !claim.standing.is_usual() && conditions.keeps_reserve && claim.cost > Cost::default();
        let deposit = if pays_deposit { self.pace.deposit(claim.cost) } else { Duration::ZERO };
        let tokens =
            conditions.tokens.filter(|_| claim.owes_tokens && claim.tokens > Cost::default());
        let wait = tokens.and_then(|it| {
            it.wait(claim.tokens, claim.reserve(it, conditions.keeps_reserve, true), now)
        });
        (slot + deposit).max(wait.map_or(slot, |wait| now + wait))
    }

    fn release(&mut self, claim: &Claim, since: Moment, conditions: Conditions, now: Moment) {
        if let Some(tokens) = conditions.tokens.filter(|_| claim.owes_tokens) {
            tokens.charge(claim.tokens, now);
        }
        self.next_release = self.slot(since).later_by(self.pace.booked(claim.cost));
        self.slots_taken += u32::from(claim.takes_slot);
    }

    /// How long until a new request would find a place within `max_wait`, if it would not now.
    pub(crate) fn wait_for_place(&self, now: Moment) -> Option<Duration> {
        let start = if self.has_no_slot() { self.next_release.max(now) } else { self.slot(now) };
        let over = start
            .later_by(self.pace.nanos_for(self.waiting.cost))
            .nanos_since(now + self.pace.max_wait);
        let has_no_room = self.has_no_slot() && self.pace.max_wait.is_zero();
        (has_no_room || over > 0).then(|| Duration::from_nanos(over))
    }

    /// With a wait that Weir chose, only strangers take room. The rest are bounded by their waits.
    fn room_for(&self, claim: &Claim, conditions: Conditions) -> u64 {
        let size = match self.pace.is_wait_written {
            true => claim.cost.thousandths().max(1),
            false if claim.standing.is_usual() || claim.is_hanging() => return 0,
            false if claim.is_kept => {
                return (claim.work() / KEPT_FACTOR).min(conditions.room / KEPT_PLACES).max(1);
            }
            // A flow needs a call that waits when its turn comes, whatever that costs.
            false if claim.position.flow.is_some() => {
                return Cost::ONE.thousandths().min(conditions.room / FLOWS_PLACES).max(1);
            }
            false => claim.work(),
        };
        size.min((conditions.room / 4).max(Cost::ONE.thousandths()))
    }

    /// After [`Offer::Wait`], the caller must [`Self::push`] the request.
    pub(crate) fn offer(&mut self, claim: &Claim, conditions: Conditions, now: Moment) -> Offer {
        let turn = self.turn(claim, now, conditions, now);
        self.waiting.mark_stale(now);
        let is_clear = || {
            self.next(conditions, now)
                .is_none_or(|(_, next, turn)| turn.is_none() && claim.may_pass(&next.claim))
        };
        if turn <= now && self.has_seat(claim, conditions) && is_clear() {
            self.release(claim, now, conditions, now);
            return Offer::Pass;
        }
        let has_memory = self.len() < conditions.most_waiting;
        if !self.pace.has_queue() {
            return Offer::Full;
        } else if claim.is_reserved && has_memory {
            return Offer::Wait;
        } else if !conditions.is_overloaded {
            let fits = !self.pace.is_wait_written || self.wait_for_place(now).is_none();
            return if fits && has_memory { Offer::Wait } else { Offer::Full };
        } else if turn > now + claim.timeout.max(self.pace.max_wait) {
            return Offer::Full;
        }
        let room = self.room_for(claim, conditions);
        let fits = room == 0 || self.waiting.room() + room <= conditions.room;
        if fits && has_memory || self.len() == 0 {
            return Offer::Wait;
        }
        self.waiting.loser(claim, room).map_or(Offer::Full, Offer::Evict)
    }

    fn deadline(&self, timeout: Duration, conditions: Conditions, now: Moment) -> Moment {
        let is_short = self.pace.is_wait_written || conditions.is_overloaded;
        now + if is_short { timeout } else { conditions.longest_wait }
    }

    /// Books a place as [`Self::offer`] would with no ranks, for a request that goes on at once.
    pub(crate) fn rehearse(&mut self, cost: Cost, conditions: Conditions, now: Moment) -> bool {
        let slot = self.slot(now);
        let fits = slot <= self.deadline(self.pace.max_wait, conditions, now);
        if fits {
            self.next_release = slot.later_by(self.pace.booked(cost));
        }
        fits
    }

    pub(crate) fn push(
        &mut self,
        item: (Ticket, T),
        claim: Claim,
        conditions: Conditions,
        now: Moment,
    ) {
        let room = self.room_for(&claim, conditions);
        let mut deadline = self.deadline(claim.timeout, conditions, now);
        if claim.is_hanging() {
            deadline = deadline.min(now + conditions.hanging_wait);
        }
        let deadline = claim.too_late_at.map_or(deadline, |at| at.min(deadline));
        let claim = Claim { cost: Cost::from_thousandths(self.pace.bookable(claim.cost)), ..claim };
        self.waiting.push(item, claim, room, deadline, conditions, now);
    }

    /// The request that goes next, and when, unless it waits for a seat.
    fn next(
        &self,
        conditions: Conditions,
        now: Moment,
    ) -> Option<(Ticket, &Waiting<T>, Option<Moment>)> {
        let since = self.waiting.since()?;
        let has_seat = |claim: &Claim| self.has_seat(claim, conditions);
        let (ticket, next, is_seated) = self.waiting.next(conditions, &has_seat, now)?;
        Some((ticket, next, is_seated.then(|| self.turn(&next.claim, since, conditions, now))))
    }

    /// The next request whose wait is over.
    pub(crate) fn pop(&mut self, conditions: Conditions, now: Moment) -> Option<Exit<T>> {
        let since = self.waiting.since()?;
        self.waiting.mark_stale(now);
        let (ticket, &Waiting { claim, deadline, .. }, turn) = self.next(conditions, now)?;
        // A late timer must not cost a request its turn, but a caller's own deadline is final.
        let latest = claim.too_late_at.unwrap_or(deadline + self.pace.max_wait);
        match turn {
            Some(turn)
                if turn <= now.min(deadline)
                    && now <= latest.min(deadline + self.pace.max_wait) =>
            {
                self.release(&claim, since, conditions, now);
                return self.waiting.serve(ticket).map(Exit::Released);
            }
            // A request that cannot make its deadline is told now.
            Some(turn) if turn > deadline && !conditions.is_overloaded => {
                return self.waiting.remove(ticket).map(|item| Exit::Expired(ticket, item));
            }
            // Time spent waiting for a seat is not made up for afterwards.
            None => self.next_release = self.slot(now),
            Some(_) => {}
        }
        let (_, expired) =
            self.waiting.first_deadline().filter(|(deadline, _)| now >= *deadline)?;
        let claim = self.waiting.claim(expired)?;
        let lacks_only_seat = || {
            claim.too_late_at.is_none()
                && !claim.is_hanging()
                && self.turn(&claim, since, conditions, now) <= now
        };
        if claim.must_finish && lacks_only_seat() {
            self.release(&claim, since, conditions, now);
            return self.waiting.serve(expired).map(Exit::Released);
        }
        self.waiting.remove(expired).map(|item| Exit::Expired(expired, item))
    }

    /// When [`Self::pop`] may next have something, unless a request finishes first.
    pub(crate) fn next_exit(&self, conditions: Conditions, now: Moment) -> Option<Moment> {
        /// Time alone can raise the limit, or change the state.
        const LOOK_AGAIN: Duration = Duration::from_millis(100);
        let (deadline, _) = self.waiting.first_deadline()?;
        let (_, _, turn) = self.next(conditions, now)?;
        Some(turn.unwrap_or(now + LOOK_AGAIN).min(deadline))
    }

    /// Gives back the place in the schedule of a released request that never reached the app.
    pub(crate) fn unbook(&mut self, cost: Cost) {
        self.next_release = self.next_release.earlier_by(self.pace.booked(cost));
    }

    pub(crate) fn free_slot(&mut self, now: Moment) {
        if self.has_no_slot() {
            self.next_release = self.slot(now);
        }
        self.slots_taken = self.slots_taken.saturating_sub(1);
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }
}
