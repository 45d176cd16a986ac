//! The order of the queue: fair shares between classes, then between their lanes, and by rank
//! within a lane.
//!
//! Each class and lane has a clock that runs ahead by what it was served, over its weight. The one
//! furthest behind goes next. An idle one is brought up to the others, so it lends its share and
//! banks nothing.

use std::collections::BTreeSet;

use crate::Moment;
use crate::class::{Class, Lane, PerClass, Position};

/// Short of an overload, each step of rank counts as coming so many nanoseconds later. Light callers
/// then go first, and a heavy one waits some seconds more but never starves.
const NANOS_PER_RANK: i64 = 120_000_000;

/// Names one place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    class: Class,
    lane: Lane,
    /// The lowest is served first and evicted last.
    order: (i32, i64),
    /// What it takes of the queue, in thousandths.
    pub(super) room: u64,
}

impl Place {
    /// In an overload the newest goes first, since its caller is the likeliest to be there still.
    pub(super) fn in_overload(ticket: Ticket, position: Position, room: u64) -> Self {
        let Position { class, lane, rank } = position;
        Self { class, lane, order: (rank, -(ticket.0 as i64)), room }
    }

    /// Short of an overload, those who have shown nothing share one lane, so that none waits long.
    pub(super) fn by_arrival(arrived: Moment, position: Position, room: u64) -> Self {
        let Position { class, lane, rank } = position;
        let lane = if lane < Lane::Cheap { lane } else { Lane::New };
        // Regulars are few and known, so the lighter of them go first.
        let first = if lane == Lane::Regular { rank } else { 0 };
        let order = (first, arrived.as_nanos() as i64 + i64::from(rank) * NANOS_PER_RANK);
        Self { class, lane, order, room }
    }
}

#[derive(Debug, Default)]
struct Share {
    clock: f64,
    waiting: usize,
    room: u64,
}

impl Share {
    fn join(&mut self, room: u64, now: f64) {
        if self.waiting == 0 {
            self.clock = self.clock.max(now);
        }
        self.waiting += 1;
        self.room += room;
    }

    fn leave(&mut self, room: u64) {
        self.waiting -= 1;
        self.room -= room;
    }
}

/// The index of the busy share that is furthest behind.
fn in_turn<'a>(shares: impl Iterator<Item = &'a Share>) -> Option<(usize, f64)> {
    let busy = shares.enumerate().filter(|(_, share)| share.waiting > 0);
    busy.map(|(index, share)| (index, share.clock)).min_by(|a, b| a.1.total_cmp(&b.1))
}

type Line = BTreeSet<((i32, i64), Ticket)>;

#[derive(Debug, Default)]
struct ClassLanes {
    share: Share,
    /// The lanes' common time.
    now: f64,
    lanes: [(Share, Line); Lane::ALL.len()],
}

impl ClassLanes {
    fn in_turn(&self) -> Option<(usize, f64)> {
        in_turn(self.lanes.iter().map(|(share, _)| share))
    }

    fn first_of(&self, lane: usize) -> Option<Ticket> {
        self.lanes[lane].1.first().map(|(_, ticket)| *ticket)
    }
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    pub(super) weights: PerClass<u32>,
    classes: PerClass<ClassLanes>,
    /// The classes' common time.
    now: f64,
}

impl Lanes {
    pub(super) fn new(weights: PerClass<u32>) -> Self {
        Self { weights, ..Self::default() }
    }

    fn weight(&self, class: Class) -> f64 {
        self.weights[class].max(1).into()
    }

    pub(super) fn room(&self) -> u64 {
        self.classes.0.iter().map(|class| class.share.room).sum()
    }

    pub(super) fn insert(&mut self, ticket: Ticket, place: Place) {
        let class = &mut self.classes[place.class];
        class.share.join(place.room, self.now);
        let (lane, line) = &mut class.lanes[place.lane as usize];
        lane.join(place.room, class.now);
        line.insert((place.order, ticket));
    }

    pub(super) fn remove(&mut self, ticket: Ticket, place: Place) {
        let class = &mut self.classes[place.class];
        class.share.leave(place.room);
        let (lane, line) = &mut class.lanes[place.lane as usize];
        lane.leave(place.room);
        line.remove(&(place.order, ticket));
    }

    fn in_turn(&self) -> Option<(usize, f64)> {
        in_turn(self.classes.0.iter().map(|class| &class.share))
    }

    /// A regular goes out of turn until its class or its lane is `lead` ahead, so that it does not
    /// wait behind each stranger. Over time the shares still hold.
    pub(super) fn next(&self, lead: u64, is_regular: impl Fn(Ticket) -> bool) -> Option<Ticket> {
        let (class_in_turn, clock) = self.in_turn()?;
        let may_lead = |share: &Share, clock: f64, weight: f64| {
            share.waiting > 0 && (share.clock - clock) * weight <= lead as f64
        };
        let classes = Class::ALL
            .into_iter()
            .filter(|class| may_lead(&self.classes[*class].share, clock, self.weight(*class)));
        let early = classes.map(|class| &self.classes[class]).find_map(|class| {
            let (_, clock) = class.in_turn()?;
            let lanes = Lane::ALL
                .into_iter()
                .filter(|lane| may_lead(&class.lanes[*lane as usize].0, clock, lane.weight()));
            lanes
                .filter_map(|lane| class.first_of(lane as usize))
                .find(|ticket| is_regular(*ticket))
        });
        let class = &self.classes.0[class_in_turn];
        early.or_else(|| class.first_of(class.in_turn()?.0))
    }

    /// Call it while the request is still in its lane.
    pub(super) fn charge(&mut self, position: Place, thousandths: u64) {
        self.now = self.in_turn().map_or(self.now, |(_, clock)| clock.max(self.now));
        let weight = self.weight(position.class);
        let class = &mut self.classes[position.class];
        class.now = class.in_turn().map_or(class.now, |(_, clock)| clock.max(class.now));
        class.share.clock += thousandths as f64 / weight;
        class.lanes[position.lane as usize].0.clock += thousandths as f64 / position.lane.weight();
    }

    /// Who must make room: the worst request in the lane furthest over its share, of the class
    /// furthest over its own. `None` if that is the arrival, or one of the same rank.
    pub(super) fn loser(&self, arrival: Place) -> Option<Ticket> {
        let load = |share: &Share, is_arrivals: bool, weight: f64| {
            (share.room + u64::from(is_arrivals) * arrival.room) as f64 / weight
        };
        let class_load = |class: &Class| {
            load(&self.classes[*class].share, *class == arrival.class, self.weight(*class))
        };
        let class =
            Class::ALL.into_iter().max_by(|a, b| class_load(a).total_cmp(&class_load(b)))?;
        let lanes = &self.classes[class].lanes;
        let is_arrivals = |lane: Lane| (class, lane) == (arrival.class, arrival.lane);
        let lane_load =
            |lane: &Lane| load(&lanes[*lane as usize].0, is_arrivals(*lane), lane.weight());
        let lane = Lane::ALL.into_iter().max_by(|a, b| lane_load(a).total_cmp(&lane_load(b)))?;
        let ((rank, _), ticket) = lanes[lane as usize].1.last()?;
        (!is_arrivals(lane) || *rank > arrival.order.0).then_some(*ticket)
    }
}
