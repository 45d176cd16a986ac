//! The requests that wait: which is next, which makes room, and when each must leave.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::flows::Scale;
use super::lanes::{Choice, Lanes};
use super::place::{Place, Ticket};
use super::{Claim, Conditions};
use crate::capacity::Quote;
use crate::class::{PerClass, Position};
use crate::{Cost, Moment};

/// Places that are searched for work behind calls that cannot go yet.
const LOOK_AHEAD: usize = 128;
/// Seconds. Short of an overload, a regular who has waited so long goes before lighter ones.
/// Many callers give up after twice that.
const STARVED: f64 = 5.0;

pub(super) struct Waiting<T> {
    pub(super) arrived: Moment,
    pub(super) deadline: Moment,
    pub(super) claim: Claim,
    place: Place,
    item: T,
}

/// A seat that counts against its flow. Hand it back to [`WaitingRoom::free_seat`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tenure {
    is_hanging: bool,
    /// What that was charged, in seconds.
    advance: f64,
}

pub(crate) struct WaitingRoom<T> {
    all: BTreeMap<Ticket, Waiting<T>>,
    deadlines: BTreeSet<(Moment, Ticket)>,
    fresh_until: BTreeSet<(Moment, Ticket)>,
    reserved: BTreeSet<Ticket>,
    /// Routes that hang have seats apart, so their calls wait apart, in the second.
    lanes: [Lanes; 2],
    /// As of the last request that came.
    scale: Scale,
    /// Sums over those who wait, in thousandths.
    pub(super) cost: u64,
    work: u64,
    unusual_work: u64,
    /// Of hurried visits, and of those that keep a person's pace.
    visits_work: [u64; 2],
    last_ticket: u64,
    last_overdue: u64,
}

impl<T> WaitingRoom<T> {
    pub(super) fn new() -> Self {
        Self {
            all: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            fresh_until: BTreeSet::new(),
            reserved: BTreeSet::new(),
            lanes: Default::default(),
            scale: Scale::default(),
            cost: 0,
            work: 0,
            unusual_work: 0,
            visits_work: Default::default(),
            last_ticket: 0,
            last_overdue: 0,
        }
    }

    pub(super) fn set_weights(&mut self, weights: PerClass<u32>) {
        self.lanes.iter_mut().for_each(|lanes| lanes.weights = weights);
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn room(&self) -> u64 {
        self.lanes.iter().map(Lanes::room).sum()
    }

    /// What waits, in requests of the usual mix.
    pub(crate) fn work(&self) -> f64 {
        Cost::from_thousandths(self.work).requests()
    }

    /// The part of it that is neither a regular's nor an asset.
    pub(crate) fn unusual_work(&self) -> f64 {
        Cost::from_thousandths(self.unusual_work).requests()
    }

    /// The part of it that is within visits, and the part of that which keeps a person's pace.
    pub(crate) fn visits_work(&self) -> (f64, f64) {
        let [hurried, paced] = self.visits_work.map(|it| Cost::from_thousandths(it).requests());
        (hurried + paced, paced)
    }

    /// Also for a request that waits elsewhere.
    pub(crate) fn next_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    /// When the oldest came.
    pub(super) fn since(&self) -> Option<Moment> {
        self.all.first_key_value().map(|(_, first)| first.arrived)
    }

    pub(crate) fn longest_wait(&self, now: Moment) -> Duration {
        self.since().map(|since| now.since(since)).unwrap_or_default()
    }

    pub(super) fn first_deadline(&self) -> Option<(Moment, Ticket)> {
        self.deadlines.first().copied()
    }

    pub(super) fn claim(&self, ticket: Ticket) -> Option<Claim> {
        self.all.get(&ticket).map(|one| one.claim)
    }

    /// The next that has waited for so many seconds. Each is given once.
    pub(crate) fn next_overdue(&mut self, seconds: f64, now: Moment) -> Option<&mut T> {
        let next = self.all.range_mut(Ticket(self.last_overdue + 1)..).next();
        let (ticket, one) = next.filter(|(_, one)| now.seconds_since(one.arrived) > seconds)?;
        self.last_overdue = ticket.0;
        Some(&mut one.item)
    }

    pub(super) fn push(
        &mut self,
        (ticket, item): (Ticket, T),
        claim: Claim,
        room: u64,
        deadline: Moment,
        conditions: Conditions,
        now: Moment,
    ) {
        self.scale = conditions.scale;
        let place = match conditions.is_overloaded {
            true => Place::newest_first(ticket, claim.position, room),
            false => Place::by_arrival(now, claim.position, room),
        };
        self.insert(ticket, Waiting { arrived: now, deadline, claim, place, item });
    }

    fn insert(&mut self, ticket: Ticket, one: Waiting<T>) {
        let Waiting { claim, place, deadline, .. } = &one;
        self.cost += claim.cost.thousandths();
        self.work += claim.sure_work();
        self.unusual_work += claim.unusual_work();
        claim.inside.into_iter().for_each(|it| self.visits_work[it as usize] += claim.sure_work());
        if claim.is_reserved {
            self.reserved.insert(ticket);
        } else {
            self.lanes[usize::from(claim.is_hanging())].insert(ticket, place, self.scale);
        }
        self.deadlines.insert((*deadline, ticket));
        self.fresh_until.extend(claim.stale_at.map(|at| (at, ticket)));
        self.all.insert(ticket, one);
    }

    fn take(&mut self, ticket: Ticket) -> Option<Waiting<T>> {
        let one = self.all.remove(&ticket)?;
        let Waiting { claim, place, deadline, .. } = &one;
        self.cost -= claim.cost.thousandths();
        self.work -= claim.sure_work();
        self.unusual_work -= claim.unusual_work();
        claim.inside.into_iter().for_each(|it| self.visits_work[it as usize] -= claim.sure_work());
        if !self.reserved.remove(&ticket) {
            self.lanes[usize::from(claim.is_hanging())].remove(ticket, place);
        }
        self.deadlines.remove(&(*deadline, ticket));
        claim.stale_at.into_iter().for_each(|at| _ = self.fresh_until.remove(&(at, ticket)));
        Some(one)
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.take(ticket).map(|one| one.item)
    }

    fn change(&mut self, ticket: Ticket, change: impl FnOnce(&mut Waiting<T>)) {
        if let Some(mut one) = self.take(ticket) {
            change(&mut one);
            self.insert(ticket, one);
        }
    }

    fn change_all(&mut self, change: impl Fn(Ticket, &mut Waiting<T>)) {
        for ticket in Vec::from_iter(self.all.keys().copied()) {
            self.change(ticket, |one| change(ticket, one));
        }
    }

    pub(super) fn shorten_waits(&mut self, latest: impl Fn(&Waiting<T>) -> Moment) {
        self.change_all(|_, one| one.deadline = one.deadline.min(latest(one)));
    }

    pub(super) fn put_newest_first(&mut self) {
        self.change_all(|ticket, one| {
            let place = Place::newest_first(ticket, one.claim.position, one.place.room);
            one.place = if one.place.order.is_stale { place.stale(ticket) } else { place };
        });
    }

    /// For when a route has begun to hang, or has ceased to.
    pub(crate) fn quote_anew(&mut self, quote: impl Fn(&mut T) -> Option<Quote>) {
        self.change_all(|_, one| one.claim.quote = quote(&mut one.item).unwrap_or(one.claim.quote));
    }

    pub(super) fn mark_stale(&mut self, now: Moment) {
        while let Some(&(_, ticket)) = self.fresh_until.first().filter(|(at, _)| *at < now) {
            self.change(ticket, |one| {
                one.claim.stale_at = None;
                one.place = one.place.stale(ticket);
            });
        }
    }

    pub(super) fn loser(&self, arrival: &Claim, room: u64) -> Option<Ticket> {
        let place = Place::newest_first(Ticket(self.last_ticket + 1), arrival.position, room);
        let claim = |ticket| self.all.get(&ticket).map(|one| &one.claim);
        let choice = Choice { limit: self.scale.seats, claim: &claim };
        // Calls that would hang are the first to go.
        let hanging = self.lanes[1].next_to_go();
        hanging
            .filter(|_| !arrival.is_hanging())
            .or_else(|| self.lanes[0].loser(&place, arrival, choice))
    }

    fn starved(&self, in_turn: &Claim, now: Moment) -> Option<Ticket> {
        let oldest = self.all.iter().take(LOOK_AHEAD);
        let mut starved = oldest.take_while(|(_, one)| now.seconds_since(one.arrived) > STARVED);
        let found = starved.find(|(_, Waiting { claim, place, .. })| {
            claim.standing.is_usual()
                && claim.position.priority <= in_turn.position.priority
                && !claim.is_hanging()
                && !place.order.is_stale
        });
        found.map(|(ticket, _)| *ticket)
    }

    /// The request that goes next, and whether it has a seat.
    pub(super) fn next(
        &self,
        conditions: Conditions,
        has_seat: &dyn Fn(&Claim) -> bool,
        now: Moment,
    ) -> Option<(Ticket, &Waiting<T>, bool)> {
        let claim = |ticket| self.all.get(&ticket).map(|one| &one.claim);
        let choice = Choice { limit: conditions.scale.seats, claim: &claim };
        let has_seat = |ticket: &Ticket| claim(*ticket).is_some_and(has_seat);
        let [lanes, hanging] = &self.lanes;
        let hanging = hanging.next(conditions.room, choice);
        let by_lanes = || {
            let first = lanes.next(conditions.room, choice)?;
            let starved = claim(first).filter(|_| !conditions.is_overloaded);
            starved.and_then(|claim| self.starved(claim, now)).or(Some(first))
        };
        let in_turn = self.reserved.first().copied().or_else(by_lanes).or(hanging)?;
        // A call that may only be waiting has fewer seats to choose from, and must not hold up work.
        let is_passable = || {
            conditions.has_unpriced
                && claim(in_turn).is_some_and(|it| !it.quote.is_work() && !it.is_hanging())
        };
        let seated = Some(in_turn)
            .filter(has_seat)
            // Regulars have seats of their own, which the one in turn may not take.
            .or_else(|| lanes.next(u64::MAX, choice).filter(has_seat))
            .or_else(|| hanging.filter(has_seat))
            .or_else(|| {
                is_passable().then(|| self.all.keys().take(LOOK_AHEAD).copied().find(has_seat))?
            });
        let ticket = seated.unwrap_or(in_turn);
        Some((ticket, self.all.get(&ticket)?, seated.is_some()))
    }

    /// Takes out a request whose turn it is.
    pub(super) fn serve(&mut self, ticket: Ticket) -> Option<T> {
        let Waiting { claim, place, .. } = self.all.get(&ticket)?;
        if !claim.is_reserved {
            let lanes = &mut self.lanes[usize::from(claim.is_hanging())];
            lanes.charge(&place.position, claim.work());
            if let Some(flow) = &place.position.flow {
                lanes.flows(&place.position).note_turn(flow, self.scale);
            }
        }
        self.remove(ticket)
    }

    /// For a request that goes to the app while others wait, or after it has. `None` if it has no flow.
    pub(crate) fn take_seat(&mut self, claim: &Claim) -> Option<Tenure> {
        let (flow, is_hanging) = (claim.position.flow?, claim.is_hanging());
        let flows = self.lanes[usize::from(is_hanging)].flows(&claim.position);
        Some(Tenure { is_hanging, advance: flows.take_seat(&flow, claim.quote.seconds) })
    }

    /// It has held the seat for so many seconds.
    pub(crate) fn free_seat(&mut self, tenure: Tenure, position: &Position, seconds: f64) {
        if let Some(flow) = &position.flow {
            let flows = self.lanes[usize::from(tenure.is_hanging)].flows(position);
            flows.free_seat(flow, seconds, tenure.advance);
        }
    }
}
