//! The order of the queue under pressure: fair shares between classes, and then between their
//! lanes, and by rank within a lane.
//!
//! Each class and lane has a clock that runs ahead by what it was served, over its weight. The one
//! furthest behind goes next. An idle one is brought up to the others, so it lends its share and
//! banks nothing.

use std::collections::BTreeSet;

use crate::Ticket;
use crate::class::{Class, Lane, PerClass, Standing};

#[derive(Debug, Default)]
struct Share {
    clock: f64,
    /// The room that its waiting requests take, in thousandths.
    room: u64,
    waiting: usize,
}

impl Share {
    fn join(&mut self, room: u64, now: f64) {
        if self.waiting == 0 {
            self.clock = self.clock.max(now);
        }
        self.waiting += 1;
        self.room += room;
    }

    fn part(&mut self, room: u64) {
        self.waiting -= 1;
        self.room -= room;
    }
}

#[derive(Debug, Default)]
struct ClassLanes {
    share: Share,
    /// The lanes' common time.
    now: f64,
    lanes: [(Share, BTreeSet<(i32, Ticket)>); Lane::ALL.len()],
}

impl ClassLanes {
    fn next_lane(&self) -> Option<&(Share, BTreeSet<(i32, Ticket)>)> {
        let busy = self.lanes.iter().filter(|(share, _)| share.waiting > 0);
        busy.min_by(|a, b| a.0.clock.total_cmp(&b.0.clock))
    }

    fn next(&self) -> Option<Ticket> {
        self.next_lane()?.1.first().map(|(_, ticket)| *ticket)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    pub(crate) weights: PerClass<u32>,
    classes: PerClass<ClassLanes>,
    /// The classes' common time.
    now: f64,
}

/// Who must go to make room.
pub(crate) enum Loser {
    Arrival,
    Waiting(Ticket),
}

impl Lanes {
    fn weight(&self, class: Class) -> f64 {
        self.weights[class].max(1).into()
    }

    pub(crate) fn insert(&mut self, ticket: Ticket, standing: Standing, room: u64) {
        let class = &mut self.classes[standing.class];
        class.share.join(room, self.now);
        let (lane, order) = &mut class.lanes[standing.lane as usize];
        lane.join(room, class.now);
        order.insert((standing.rank, ticket));
    }

    pub(crate) fn remove(&mut self, ticket: Ticket, standing: Standing, room: u64) {
        let class = &mut self.classes[standing.class];
        class.share.part(room);
        let (lane, order) = &mut class.lanes[standing.lane as usize];
        lane.part(room);
        order.remove(&(standing.rank, ticket));
    }

    fn next_class(&self) -> Option<&ClassLanes> {
        let busy = self.classes.0.iter().filter(|class| class.share.waiting > 0);
        busy.min_by(|a, b| a.share.clock.total_cmp(&b.share.clock))
    }

    /// Usual demand goes out of turn until its class is `lead` ahead, so that it does not wait
    /// behind each stranger. Over time the shares still hold.
    pub(crate) fn next(&self, lead: u64, is_usual: impl Fn(Ticket) -> bool) -> Option<Ticket> {
        let in_turn = self.next_class()?;
        let early = [Class::Trusted, Class::Known].into_iter().filter(|class| {
            let ahead = self.classes[*class].share.clock - in_turn.share.clock;
            ahead * self.weight(*class) <= lead as f64
        });
        let mut early = early.filter_map(|class| self.classes[class].next());
        early.find(|ticket| is_usual(*ticket)).or_else(|| in_turn.next())
    }

    /// Call it while the request is still in its lane.
    pub(crate) fn charge(&mut self, standing: Standing, thousandths: u64) {
        self.now = self.next_class().map_or(self.now, |class| class.share.clock.max(self.now));
        let weight = self.weight(standing.class);
        let class = &mut self.classes[standing.class];
        class.share.clock += thousandths as f64 / weight;
        let (lane, _) = &mut class.lanes[standing.lane as usize];
        class.now = class.now.max(lane.clock);
        lane.clock += thousandths as f64 / f64::from(standing.lane.weight());
    }

    /// The worst request in the lane furthest over its share, of the class furthest over its own.
    pub(crate) fn loser(&self, arrival: Standing, room: u64) -> Loser {
        let class_load = |class: &Class| {
            let extra = if *class == arrival.class { room } else { 0 };
            (self.classes[*class].share.room + extra) as f64 / self.weight(*class)
        };
        let class = Class::ALL.into_iter().max_by(|a, b| class_load(a).total_cmp(&class_load(b)));
        let class = class.unwrap_or(arrival.class);
        let lanes = &self.classes[class].lanes;
        let is_arrivals = |lane: Lane| (class, lane) == (arrival.class, arrival.lane);
        let lane_load = |lane: &Lane| {
            let extra = if is_arrivals(*lane) { room } else { 0 };
            (lanes[*lane as usize].0.room + extra) as f64 / f64::from(lane.weight())
        };
        let lane = Lane::ALL.into_iter().max_by(|a, b| lane_load(a).total_cmp(&lane_load(b)));
        let lane = lane.unwrap_or(arrival.lane);
        match lanes[lane as usize].1.last() {
            Some((rank, ticket)) if !is_arrivals(lane) || *rank > arrival.rank => {
                Loser::Waiting(*ticket)
            }
            _ => Loser::Arrival,
        }
    }
}
