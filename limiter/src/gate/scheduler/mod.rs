//! The pod's own stages: its bucket, its queue and the app's seats.
//!
//! Reputations, prices and the queue change together, so they share one lock.

mod answers;
mod claims;
mod learning;
mod newcomers;
mod siblings;
mod stages;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::stages::Pending;
use super::rules::Rules;
use super::terms::Hold;
use crate::capacity::{Capacity, Demand, Setting};
use crate::class::PerClass;
use crate::insight::{Ledger, Sampler};
use crate::limits::reserves::Reserves;
use crate::line::Line;
use crate::load::{Backlog, Load, PATIENCE, State};
use crate::plan::{LARGE_PAGE, Mode, PAGE_LOAD};
use crate::queue::{Pace, Queue, Ticket};
use crate::spreading::Spreading;
use crate::table::share::most_waiting;
use crate::visitors::{Patience, Reputations};
use crate::{Moment, Seed};

/// A backlog that clears within so many of the app's latencies is no overload either.
const PATIENT_LATENCIES: f64 = 6.0;
/// Nor is one that chance builds in a small app: so many requests, and more where times vary.
const CHANCE_BACKLOG: f64 = 12.0;
/// With no queue the backlog is inside the app, where regulars cannot pass it.
const PATIENCE_WITH_NO_QUEUE: f64 = 0.5;
/// Per second. Waits are worked out from the rate, and an app that answers nothing has none.
const LEAST_RATE: f64 = 1e-6;

pub(super) struct Scheduler<W> {
    rules: Arc<Rules>,
    queue: Queue<(W, Pending)>,
    /// Those who made room for a better request, and have yet to be told.
    evicted: Vec<(W, Pending)>,
    /// Calls that have found no room, and are looked at once more before they are refused.
    lingering: BTreeMap<Ticket, (W, Pending)>,
    pub(super) line: Line,
    /// In this overload, the line has been full of browsers that seem to be a crawler's.
    had_crawler: bool,
    pub(super) load: Load,
    /// As of the last [`Self::tick`].
    pub(super) state: State,
    pub(super) reputations: Reputations,
    patience: Patience,
    pub(super) capacity: Capacity,
    /// That of the routes that hang, as the queue was last sorted.
    hangs_version: u64,
    pub(super) spreading: Spreading,
    /// The written Q of a plan that learns. It holds until the first overload.
    starting_q: Option<f64>,
    /// Reloads take no seat, so they are let through at the app's pace. This is the next one's turn.
    next_reload: Moment,
    reserves: Reserves,
    pub(super) admitted: PerClass<u64>,
    pub(super) refused: PerClass<u64>,
    pub(super) evictions: u64,
    pub(super) demand: Demand,
    pub(super) harm: Ledger,
    pub(super) sampler: Sampler,
}

fn pace(rules: &Rules) -> Pace {
    Pace::new(&rules.plan, rules.tuning, rules.effective)
}

impl<W> Scheduler<W> {
    pub(super) fn new(rules: Arc<Rules>, seed: Seed, now: Moment) -> Self {
        Self {
            queue: Queue::new(pace(&rules)),
            evicted: Vec::new(),
            lingering: BTreeMap::new(),
            line: Line::new(now),
            had_crawler: false,
            load: Load::default(),
            state: State::Calm,
            reputations: Reputations::new(),
            patience: Patience::new(),
            capacity: Capacity::new(now),
            hangs_version: 0,
            spreading: Spreading::default(),
            starting_q: rules.plan.learning.and_then(|learning| learning.start),
            next_reload: now,
            reserves: Reserves::default(),
            admitted: PerClass::default(),
            refused: PerClass::default(),
            evictions: 0,
            demand: Demand::default(),
            harm: Ledger::default(),
            sampler: Sampler::new(seed, now),
            rules,
        }
    }

    pub(super) fn install(&mut self, rules: Arc<Rules>, is_cut: bool, now: Moment) {
        self.queue.set_pace(pace(&rules), is_cut, now);
        self.follow_written_q(&rules);
        self.rules = rules;
    }

    pub(super) fn is_overloaded(&self) -> bool {
        self.state == State::Overloaded
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn has_work(&self) -> bool {
        self.queue.len() > 0 || !self.evicted.is_empty() || !self.lingering.is_empty()
    }

    /// The pod's rate, where that applies to strangers.
    fn paced_rate(&self) -> Option<f64> {
        self.rules.rate.filter(|_| self.derived_rates_apply() || self.rules.has_written_rate())
    }

    /// Requests that the pod gets through in a second: by its rate, or by its seats if they allow fewer.
    fn rate(&self) -> f64 {
        let by_seats = self.capacity.throughput();
        let rate = match self.paced_rate() {
            Some(rate) if self.capacity.ceiling().is_none() => rate,
            rate => rate.into_iter().chain(by_seats).reduce(f64::min).unwrap_or(PAGE_LOAD),
        };
        rate.max(LEAST_RATE)
    }

    /// Seconds that a backlog may take to clear. A large page always has its time.
    fn patience(&self, rate: f64) -> f64 {
        let seconds = if self.queue.pace().has_queue() { PATIENCE } else { PATIENCE_WITH_NO_QUEUE };
        let requests = PAGE_LOAD.max(CHANCE_BACKLOG * (1.0 + self.capacity.variance()));
        seconds.max(PATIENT_LATENCIES * self.capacity.latency()).max(requests / rate)
    }

    fn is_backlog_too_long(&self, now: Moment) -> bool {
        if self.queue.len() == 0
            && self.capacity.excess() == 0.0
            && self.queue.cost(now) <= LARGE_PAGE
        {
            return false;
        }
        let is_too_long = |requests: f64, rate: f64| requests > self.patience(rate) * rate;
        let cost = self.queue.cost(now);
        // Where fewer come than the rate allows, they wait for seats that a new pod has yet to open.
        let by_rate = self.paced_rate().is_some_and(|rate| {
            cost > LARGE_PAGE && is_too_long(cost, rate) && self.load.arrivals(now) > rate
        });
        let work = self.queue.waiting.work() + self.capacity.excess();
        let by_seats = self.capacity.ceiling().is_some_and(|rate| {
            // Regulars go first, so the others have only what they leave.
            let paced = self.paced_rate().zip(self.reading()).map(|(rate, reading)| rate * reading);
            let all = paced.map_or(rate, |paced| paced.min(rate));
            let left = (all - self.capacity.usual_throughput()).max(all / 2.0);
            is_too_long(work, rate) || is_too_long(self.queue.waiting.unusual_work(), left)
        });
        by_rate || by_seats || self.queue.len() >= most_waiting()
    }

    fn is_hurried(&self, now: Moment) -> bool {
        self.load.is_hurried(now)
    }

    /// Moves the waiting calls of a route that has begun to hang, or has ceased to.
    fn follow_hangs(&mut self, now: Moment) {
        let version = self.capacity.hangs_version();
        if std::mem::replace(&mut self.hangs_version, version) == version {
            return;
        }
        self.queue.waiting.quote_anew(|(_, pending)| {
            let candidate = pending.visit.candidate.as_mut()?;
            candidate.quote.kind = self.capacity.quote(candidate.route?, now).kind;
            pending.claim.quote = candidate.quote;
            Some(candidate.quote)
        });
    }

    /// Brings all that time alone changes up to `now`, and works out the state.
    pub(super) fn tick(&mut self, now: Moment) -> &mut Self {
        let plan = &self.rules.plan;
        let setting = Setting {
            is_overloaded: self.is_overloaded(),
            has_overloaded_peer: self.load.has_overloaded_peer(now),
            is_hurried: self.is_hurried(now),
            has_waiters: self.queue.len() > 0
                || plan.mode != Mode::Enforce
                || !self.queue.pace().has_queue(),
            has_line: self.line.top().is_some(),
            is_pushed: self.is_overloaded()
                || self.queue.waiting.unusual_work() > self.capacity.limit() / 2.0,
            concurrency: plan.concurrency,
            written_q: self.written_q(),
            is_enforced: plan.mode == Mode::Enforce,
            is_rate_cut: self.is_rate_cut(),
        };
        self.capacity.tick(setting, now);
        self.follow_hangs(now);
        self.review_line(now);
        self.spreading.tick(self.queue.len() > 0, now);
        let backlog = Backlog {
            has_waiters: self.queue.waiting.longest_wait(now) > Duration::ZERO,
            is_too_long: self.is_backlog_too_long(now),
            rate: self.rate(),
        };
        self.load.note_backlog(backlog, now);
        let before = std::mem::replace(&mut self.state, self.load.state(now));
        if self.is_overloaded() && before != State::Overloaded {
            self.queue.begin_overload(now);
            self.starting_q = None;
            if self.capacity.has_had_no_calm() {
                self.reputations.forget_pasts();
            }
        }
        self.harm.settle(self.state, now);
        self.reputations.is_lull =
            self.is_overloaded() && self.queue.len() == 0 && self.capacity.is_idle();
        self.reputations.tick(self.state == State::Calm, now);
        self
    }

    pub(super) fn hold(&self, holders: usize, senders: usize, now: Moment) -> Hold {
        let fills_slots =
            self.rules.plan.concurrency.is_some_and(|most| senders * 2 >= most as usize);
        let fills_workers = holders >= self.workers().map_or(2, |most| (most as usize / 3).max(2));
        let blocks_queue = fills_slots && self.queue.has_no_slot() && self.queue.len() > 0;
        match fills_slots || fills_workers {
            _ if blocks_queue || fills_workers && self.capacity.is_stuck(now) => Hold::Actual,
            true => Hold::Possible,
            false => Hold::Harmless,
        }
    }
}
