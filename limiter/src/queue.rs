//! Stage 2: a leaky queue that releases at a steady rate, and never beyond the app's concurrency.
//!
//! Releases follow a schedule and not the timer that drives them, so a late timer costs no rate.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::moment::nanos;
use crate::plan::Pacing;
use crate::{Cost, Moment, Plan, Tuning};

/// Requests that can wait, whatever the plan says.
const MAX_WAITING: usize = 50_000;

/// Names one place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// The default releases everything at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pace {
    /// Nanoseconds between two releases of cost 1.
    interval: u64,
    max_wait: Duration,
    /// How far the schedule may lag behind the clock while the queue is idle.
    credit: Duration,
    concurrency: Option<u32>,
}

impl Pace {
    pub(crate) fn new(plan: &Plan, tuning: Tuning) -> Self {
        let unpaced = Self { concurrency: plan.concurrency, ..Self::default() };
        let Some(queue) = plan.leaky_bucket.map(|queue| tuning.leaky_bucket(queue)) else {
            return unpaced;
        };
        let credit = match queue.pacing {
            Pacing::Elastic => (nanos(queue.max_wait) as f64 * tuning.burst) as u64,
            Pacing::Strict => 0,
        };
        Self {
            interval: (1e9 / queue.rate) as u64,
            max_wait: queue.max_wait,
            credit: Duration::from_nanos(credit),
            ..unpaced
        }
    }

    fn time_for(&self, thousandths: u64) -> Duration {
        Duration::from_nanos(self.interval.saturating_mul(thousandths) / Cost::ONE.thousandths())
    }
}

pub(crate) enum Offer {
    Pass,
    Wait,
    Full { retry_after: Duration },
}

pub(crate) enum Exit<T> {
    Released(T),
    Expired(T),
}

struct Waiting<T> {
    arrived: Moment,
    deadline: Moment,
    cost: Cost,
    item: T,
}

pub(crate) struct Queue<T> {
    pace: Pace,
    /// The earliest time of the next release.
    next_release: Moment,
    waiting: BTreeMap<Ticket, Waiting<T>>,
    /// In thousandths.
    waiting_cost: u64,
    last_ticket: u64,
    in_flight: u32,
}

impl<T> Queue<T> {
    pub(crate) fn new(pace: Pace) -> Self {
        Self {
            pace,
            next_release: Moment::default(),
            waiting: BTreeMap::new(),
            waiting_cost: 0,
            last_ticket: 0,
            in_flight: 0,
        }
    }

    pub(crate) fn set_pace(&mut self, pace: Pace, forfeit_credit: bool, now: Moment) {
        // Credit and debt keep their size in requests, so a new rate grants no fresh burst.
        let scale = pace.interval as f64 / self.pace.interval.max(1) as f64;
        let rescale = |time: Duration| Duration::from_nanos((nanos(time) as f64 * scale) as u64);
        if self.pace.interval == 0 {
            self.next_release = Moment::default();
        } else if self.next_release > now {
            self.next_release = now + rescale(self.next_release.since(now));
        } else if forfeit_credit {
            self.next_release = now;
        } else {
            self.next_release = now - rescale(now.since(self.next_release).min(self.pace.credit));
        }
        if pace.max_wait < self.pace.max_wait {
            for waiting in self.waiting.values_mut() {
                waiting.deadline = waiting.deadline.min(now + pace.max_wait);
            }
        }
        self.pace = pace;
    }

    fn app_is_busy(&self) -> bool {
        self.pace.concurrency.is_some_and(|most| self.in_flight >= most)
    }

    /// The place in the schedule of a request that is ready to go at `ready`.
    fn slot(&self, ready: Moment) -> Moment {
        self.next_release.max(ready - self.pace.credit)
    }

    fn book(&mut self, slot: Moment, cost: Cost) {
        self.next_release = slot + self.pace.time_for(cost.thousandths());
    }

    /// How long until a new request would find a place, if it would not now.
    pub(crate) fn wait_for_place(&self, now: Moment) -> Option<Duration> {
        let start = if self.app_is_busy() { self.next_release.max(now) } else { self.slot(now) };
        let turn = start + self.pace.time_for(self.waiting_cost);
        let over = turn.since(now + self.pace.max_wait);
        let no_room =
            self.waiting.len() >= MAX_WAITING || self.app_is_busy() && self.pace.max_wait.is_zero();
        (no_room || !over.is_zero()).then_some(over)
    }

    /// After [`Offer::Wait`], the caller must [`Self::push`] the request.
    pub(crate) fn offer(&mut self, cost: Cost, now: Moment) -> Offer {
        let slot = self.slot(now);
        if self.waiting.is_empty() && slot <= now && !self.app_is_busy() {
            self.book(slot, cost);
            self.in_flight += 1;
            return Offer::Pass;
        }
        match self.wait_for_place(now) {
            Some(retry_after) => Offer::Full { retry_after },
            None => Offer::Wait,
        }
    }

    /// Books a place as [`Self::offer`] would, for a request that in fact goes on at once.
    pub(crate) fn rehearse(&mut self, cost: Cost, now: Moment) -> bool {
        let slot = self.slot(now);
        let fits = slot <= now + self.pace.max_wait;
        if fits {
            self.book(slot, cost);
        }
        fits
    }

    pub(crate) fn push(&mut self, item: T, cost: Cost, now: Moment) -> Ticket {
        self.last_ticket += 1;
        self.waiting_cost += cost.thousandths();
        let deadline = now + self.pace.max_wait;
        self.waiting
            .insert(Ticket(self.last_ticket), Waiting { arrived: now, deadline, cost, item });
        Ticket(self.last_ticket)
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let waiting = self.waiting.remove(&ticket)?;
        self.waiting_cost -= waiting.cost.thousandths();
        Some(waiting.item)
    }

    /// The next request whose wait is over.
    pub(crate) fn pop(&mut self, now: Moment) -> Option<Exit<T>> {
        let (&ticket, first) = self.waiting.first_key_value()?;
        let (slot, cost) = (self.slot(first.arrived), first.cost);
        let deadline = first.deadline;
        if slot <= now.min(deadline) && !self.app_is_busy() {
            self.book(slot, cost);
            self.in_flight += 1;
            return self.remove(ticket).map(Exit::Released);
        }
        // A request that cannot make its deadline is told now.
        if now >= deadline || slot > deadline {
            return self.remove(ticket).map(Exit::Expired);
        }
        None
    }

    /// When [`Self::pop`] will next have something, unless a request finishes first.
    pub(crate) fn next_exit(&self) -> Option<Moment> {
        let (_, first) = self.waiting.first_key_value()?;
        let deadline = first.deadline;
        Some(if self.app_is_busy() { deadline } else { self.slot(first.arrived).min(deadline) })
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
