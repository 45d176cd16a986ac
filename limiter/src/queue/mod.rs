//! Stage 2: a leaky queue that releases at a steady rate, and only into a free seat.
//!
//! [`Lanes`] give the order, and decide who makes room. Releases follow a schedule and not the timer
//! that drives them, so a late timer costs no rate.

mod lanes;
mod pace;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::lanes::Ticket;
use self::lanes::{Lanes, Place};
pub(crate) use self::pace::Pace;
use crate::capacity::{Kind, Quote, Standing};
use crate::class::Position;
use crate::limits::pod_bucket::PodBucket;
use crate::plan::nanos;
use crate::{Cost, Moment};

/// Places that are searched for work behind calls that cannot go yet.
const LOOK_AHEAD: usize = 128;
/// Seconds. Short of an overload, a regular who has waited so long goes before lighter ones.
/// Many callers give up after twice that.
const STARVED: f64 = 5.0;

/// What a request asks of both stages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    /// From the queue's rate, and from the pod's bucket.
    pub(crate) cost: Cost,
    pub(crate) tokens: Cost,
    pub(crate) quote: Quote,
    pub(crate) position: Position,
    pub(crate) standing: Standing,
    /// How long it may wait in an overload.
    pub(crate) timeout: Duration,
    /// It counts against a written concurrency until the head of its response.
    pub(crate) takes_slot: bool,
    /// It takes its tokens only when it is released, so that the queue chooses who gets them.
    pub(crate) owes_tokens: bool,
    /// It goes before all lanes, and takes no room. Its reserve bounds it.
    pub(crate) is_reserved: bool,
    /// It is the waiting page asking again, and will be sent on to its own URL.
    pub(crate) is_reload: bool,
}

impl Claim {
    /// The tokens that it must leave in the pod's bucket.
    pub(crate) fn reserve(&self, tokens: &PodBucket, is_kept: bool, has_queue: bool) -> Cost {
        match is_kept && !self.standing.is_usual() {
            true => tokens.reserve(self.position, has_queue),
            false => Cost::default(),
        }
    }

    /// The app's time, in thousandths of a request of the usual mix. Shares are counted by it.
    fn work(&self) -> u64 {
        Cost::of(self.quote.requests).thousandths()
    }

    /// What it adds to the backlog. A guess at a price is no proof of an overload.
    fn sure_work(&self) -> u64 {
        if self.quote.is_guess() { self.work().min(Cost::ONE.thousandths()) } else { self.work() }
    }

    fn unusual_work(&self) -> u64 {
        if self.standing.is_usual() { 0 } else { self.sure_work() }
    }
}

/// What the queue must heed at this moment, besides its pace.
#[derive(Clone, Copy)]
pub(crate) struct Conditions<'a> {
    pub(crate) is_overloaded: bool,
    /// In an overload, where there are regulars to keep one for.
    pub(crate) keeps_reserve: bool,
    pub(crate) has_seat: &'a dyn Fn(&Claim) -> bool,
    pub(crate) tokens: Option<&'a PodBucket>,
    /// What may wait in an overload, in thousandths.
    pub(crate) room: u64,
    /// How long a request may wait short of an overload.
    pub(crate) longest_wait: Duration,
    pub(crate) most_waiting: usize,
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
    place: Place,
    item: T,
}

pub(crate) struct Queue<T> {
    pace: Pace,
    /// The earliest time of the next release.
    next_release: Moment,
    waiting: BTreeMap<Ticket, Waiting<T>>,
    deadlines: BTreeSet<(Moment, Ticket)>,
    lanes: Lanes,
    reserved: BTreeSet<Ticket>,
    /// Sums over those who wait, in thousandths.
    cost: u64,
    work: u64,
    unusual_work: u64,
    last_ticket: u64,
    last_overdue: u64,
    slots_taken: u32,
}

impl<T> Queue<T> {
    pub(crate) fn new(pace: Pace) -> Self {
        Self {
            pace,
            next_release: Moment::default(),
            waiting: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            lanes: Lanes::new(pace.weights),
            reserved: BTreeSet::new(),
            cost: 0,
            work: 0,
            unusual_work: 0,
            last_ticket: 0,
            last_overdue: 0,
            slots_taken: 0,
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
            let credit = now.since(self.next_release).min(Duration::from_nanos(self.pace.credit));
            self.next_release = now - rescale(credit);
        }
        if pace.is_wait_written
            && (pace.max_wait < self.pace.max_wait || !self.pace.is_wait_written)
        {
            self.shorten_waits(|_| now + pace.max_wait);
        }
        self.lanes.weights = pace.weights;
        self.pace = pace;
    }

    fn shorten_waits(&mut self, latest: impl Fn(&Waiting<T>) -> Moment) {
        self.waiting.values_mut().for_each(|one| one.deadline = one.deadline.min(latest(one)));
        self.deadlines = self.waiting.iter().map(|(ticket, one)| (one.deadline, *ticket)).collect();
    }

    /// From now on the short wait and the order of an overload apply, also to those who wait already.
    pub(crate) fn begin_overload(&mut self, now: Moment) {
        self.shorten_waits(|one| one.arrived + one.claim.timeout);
        for (ticket, one) in self.waiting.iter_mut().filter(|(_, one)| !one.claim.is_reserved) {
            self.lanes.remove(*ticket, one.place);
            one.place = Place::in_overload(*ticket, one.claim.position, one.place.room);
            self.lanes.insert(*ticket, one.place);
        }
        // What was only rehearsed would have been turned away by now.
        self.next_release = self
            .next_release
            .min(now + self.pace.max_wait.max(Duration::from_nanos(self.pace.interval)));
    }

    /// What waits for the queue's rate, or would but for `Shadow` mode, in requests.
    pub(crate) fn cost(&self, now: Moment) -> f64 {
        let booked = self.next_release.nanos_since(now) as f64 / self.pace.interval.max(1) as f64;
        Cost::from_thousandths(self.cost).requests() + booked
    }

    /// What waits, in requests of the usual mix.
    pub(crate) fn work(&self) -> f64 {
        Cost::from_thousandths(self.work).requests()
    }

    /// The part of it that is neither a regular's nor an asset.
    pub(crate) fn unusual_work(&self) -> f64 {
        Cost::from_thousandths(self.unusual_work).requests()
    }

    pub(crate) fn longest_wait(&self, now: Moment) -> Duration {
        self.waiting
            .first_key_value()
            .map(|(_, first)| now.since(first.arrived))
            .unwrap_or_default()
    }

    /// The next that has waited for so many seconds. Each is given once.
    pub(crate) fn next_overdue(&mut self, seconds: f64, now: Moment) -> Option<&mut T> {
        let next = self.waiting.range_mut(Ticket(self.last_overdue + 1)..).next();
        let (ticket, one) = next.filter(|(_, one)| now.seconds_since(one.arrived) > seconds)?;
        self.last_overdue = ticket.0;
        Some(&mut one.item)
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
        let over =
            start.later_by(self.pace.nanos_for(self.cost)).nanos_since(now + self.pace.max_wait);
        let has_no_room = self.has_no_slot() && self.pace.max_wait.is_zero();
        (has_no_room || over > 0).then(|| Duration::from_nanos(over))
    }

    /// With a wait that Weir chose, only strangers take room. The rest are bounded by their waits.
    fn room_for(&self, claim: &Claim, conditions: Conditions) -> u64 {
        let size = match self.pace.is_wait_written {
            true => claim.cost.thousandths().max(1),
            false if !claim.standing.is_usual() => claim.work(),
            false => return 0,
        };
        size.min((conditions.room / 4).max(Cost::ONE.thousandths()))
    }

    /// After [`Offer::Wait`], the caller must [`Self::push`] the request.
    pub(crate) fn offer(&mut self, claim: &Claim, conditions: Conditions, now: Moment) -> Offer {
        let turn = self.turn(claim, now, conditions, now);
        // It takes nothing from one that waits only for a seat which it may not have.
        let may_pass = |next: &Claim| {
            claim.quote.kind == Kind::Waiting
                || claim.standing.is_usual() && claim.standing > next.standing
        };
        let is_clear = || {
            self.next(conditions, now)
                .is_none_or(|(_, next, turn)| turn.is_none() && may_pass(&next.claim))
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
        let fits = room == 0 || self.lanes.room() + room <= conditions.room;
        if fits && has_memory || self.waiting.is_empty() {
            return Offer::Wait;
        }
        let place = Place::in_overload(Ticket(self.last_ticket + 1), claim.position, room);
        self.lanes.loser(place).map_or(Offer::Full, Offer::Evict)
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
        item: T,
        claim: Claim,
        conditions: Conditions,
        now: Moment,
    ) -> Ticket {
        self.last_ticket += 1;
        let ticket = Ticket(self.last_ticket);
        let room = self.room_for(&claim, conditions);
        let place = match conditions.is_overloaded {
            true => Place::in_overload(ticket, claim.position, room),
            false => Place::by_arrival(now, claim.position, room),
        };
        let deadline = self.deadline(claim.timeout, conditions, now);
        self.cost += self.pace.bookable(claim.cost);
        self.work += claim.sure_work();
        self.unusual_work += claim.unusual_work();
        if claim.is_reserved {
            self.reserved.insert(ticket);
        } else {
            self.lanes.insert(ticket, place);
        }
        self.deadlines.insert((deadline, ticket));
        let claim = Claim { cost: Cost::from_thousandths(self.pace.bookable(claim.cost)), ..claim };
        self.waiting.insert(ticket, Waiting { arrived: now, deadline, claim, place, item });
        ticket
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let waiting = self.waiting.remove(&ticket)?;
        self.cost -= waiting.claim.cost.thousandths();
        self.work -= waiting.claim.sure_work();
        self.unusual_work -= waiting.claim.unusual_work();
        if !self.reserved.remove(&ticket) {
            self.lanes.remove(ticket, waiting.place);
        }
        self.deadlines.remove(&(waiting.deadline, ticket));
        Some(waiting.item)
    }

    fn starved(&self, now: Moment) -> Option<Ticket> {
        let oldest = self.waiting.iter().take(LOOK_AHEAD);
        let mut starved = oldest.take_while(|(_, one)| now.seconds_since(one.arrived) > STARVED);
        starved.find(|(_, one)| one.claim.standing.is_usual()).map(|(ticket, _)| *ticket)
    }

    /// The request that goes next, and when, unless it waits for a seat.
    fn next(
        &self,
        conditions: Conditions,
        now: Moment,
    ) -> Option<(Ticket, &Waiting<T>, Option<Moment>)> {
        let (_, first) = self.waiting.first_key_value()?;
        let is_regular =
            |ticket| self.waiting.get(&ticket).is_some_and(|one| one.claim.standing.is_usual());
        let in_turn = self
            .reserved
            .first()
            .copied()
            .or_else(|| if conditions.is_overloaded { None } else { self.starved(now) })
            .or_else(|| self.lanes.next(conditions.room, is_regular))?;
        let has_seat = |ticket: &Ticket| {
            self.waiting.get(ticket).is_some_and(|one| self.has_seat(&one.claim, conditions))
        };
        // Regulars have seats of their own, which the one in turn may not take.
        let seated = Some(in_turn)
            .filter(has_seat)
            .or_else(|| self.lanes.next(u64::MAX, is_regular).filter(has_seat));
        // A call that may only be waiting has fewer seats to choose from, and must not hold up work.
        let is_passable =
            || self.waiting.get(&in_turn).is_some_and(|one| !one.claim.quote.is_work());
        let seated = seated.or_else(|| {
            is_passable().then(|| self.waiting.keys().take(LOOK_AHEAD).copied().find(has_seat))?
        });
        let ticket = seated.unwrap_or(in_turn);
        let next = self.waiting.get(&ticket)?;
        Some((ticket, next, seated.map(|_| self.turn(&next.claim, first.arrived, conditions, now))))
    }

    /// The next request whose wait is over.
    pub(crate) fn pop(&mut self, conditions: Conditions, now: Moment) -> Option<Exit<T>> {
        let since = self.waiting.first_key_value()?.1.arrived;
        let (ticket, &Waiting { claim, deadline, place, .. }, turn) = self.next(conditions, now)?;
        match turn {
            Some(turn) if turn <= now.min(deadline) && now <= deadline + self.pace.max_wait => {
                self.release(&claim, since, conditions, now);
                if !claim.is_reserved {
                    self.lanes.charge(place, claim.work());
                }
                return self.remove(ticket).map(Exit::Released);
            }
            // A request that cannot make its deadline is told now.
            Some(turn) if turn > deadline && !conditions.is_overloaded => {
                return self.remove(ticket).map(Exit::Expired);
            }
            // Time spent waiting for a seat is not made up for afterwards.
            None => self.next_release = self.slot(now),
            Some(_) => {}
        }
        let &(_, expired) = self.deadlines.first().filter(|(deadline, _)| now >= *deadline)?;
        self.remove(expired).map(Exit::Expired)
    }

    /// When [`Self::pop`] may next have something, unless a request finishes first.
    pub(crate) fn next_exit(&self, conditions: Conditions, now: Moment) -> Option<Moment> {
        /// Time alone can raise the limit, or change the state.
        const LOOK_AGAIN: Duration = Duration::from_millis(100);
        let (deadline, _) = self.deadlines.first()?;
        let (_, _, turn) = self.next(conditions, now)?;
        Some(turn.unwrap_or(now + LOOK_AGAIN).min(*deadline))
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
