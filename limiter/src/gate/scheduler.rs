//! The pod's own stages: its bucket and its queue, and who gets them under pressure.
//!
//! Reputations, prices and the queue change together, so they share one lock.

use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::rules::{Receipt, Rules};
use super::terms::Hold;
use super::verdict::{Outcome, Passage, Visit};
use crate::capacity::{Capacity, Demand, Kind, Observation, Quote};
use crate::class::{Class, Lane, Need, PerClass, Position, Rung};
use crate::insight::{Example, Ledger, Sampler};
use crate::limits::refusal::{Refusal, Refuser};
use crate::limits::reserves::{Reserve, Reserves};
use crate::plan::{LARGE_PAGE, Mode};
use crate::queue::{Claim, Conditions, Exit, Offer, Pace, Pressure, Queue, Ticket};
use crate::request::Tag;
use crate::visitors::{Arrival, Assessment, Purpose, Reputations, Sequel};
use crate::{Cost, Moment, Seed};

/// Stands in for the rate of a plan that has no stages, while its queue drains.
const UNLIMITED: f64 = 1e9;
/// Under pressure, unless the user wrote a wait. A browser that can climb a rung is soon told to.
/// Expected demand has no better way in, and its page breaks without it.
const CLIMBERS_WAIT: Duration = Duration::from_millis(500);
const EXPECTED_WAIT: Duration = Duration::from_secs(2);
/// A browser waits for an asset and never asks again, so a late one is better than a lost one.
const ASSETS_WAIT: Duration = Duration::from_secs(10);

/// Of the pod's rate, however far feedback has cut it, that all reserves together may take.
const MOST_RESERVED: f64 = 0.6;

/// A request that the pod's stages have taken on, and what it has spent.
pub(super) struct Entrant {
    pub(super) visit: Visit,
    pub(super) claim: Claim,
    pub(super) receipt: Receipt,
    /// Those that gave the receipt. Newer ones may be in force by the time that it leaves.
    pub(super) rules: Arc<Rules>,
}

pub(super) struct Scheduler<W> {
    rules: Arc<Rules>,
    queue: Queue<(W, Entrant)>,
    /// Those who made room for a better request, and have yet to be told.
    evicted: Vec<(W, Entrant)>,
    pub(super) pressure: Pressure,
    /// The queue has been told of the pressure.
    was_pressed: bool,
    pub(super) reputations: Reputations,
    pub(super) capacity: Capacity,
    pub(super) admitted: PerClass<u64>,
    pub(super) refused: PerClass<u64>,
    pub(super) evictions: u64,
    pub(super) demand: Demand,
    reserves: Reserves,
    pub(super) harm: Ledger,
    pub(super) sampler: Sampler,
}

impl Entrant {
    fn refund(&self) {
        self.rules.refund(&self.receipt);
        let pod = self.rules.pod.iter().filter(|_| !self.claim.owes_tokens);
        pod.for_each(|pod| pod.refund(self.claim.tokens));
    }
}

fn pace(rules: &Rules) -> Pace {
    Pace::new(&rules.plan, rules.tuning, rules.effective)
}

fn inform(capacity: &mut Capacity, rules: &Rules) {
    capacity.set_learning(rules.plan.learning);
    let (q, rate) = (rules.q().unwrap_or(UNLIMITED), rules.rate.unwrap_or(UNLIMITED));
    capacity.set_rate(q, rate, rules.tuning.rate);
}

impl<W> Scheduler<W> {
    pub(super) fn new(rules: Arc<Rules>, seed: Seed, now: Moment) -> Self {
        let (evicted, pressure, admitted, refused, demand) = Default::default();
        let mut capacity = Capacity::new();
        inform(&mut capacity, &rules);
        let (queue, reputations) = (Queue::new(pace(&rules)), Reputations::new());
        Self {
            rules,
            queue,
            evicted,
            pressure,
            was_pressed: false,
            reputations,
            capacity,
            admitted,
            refused,
            evictions: 0,
            demand,
            reserves: Reserves::default(),
            harm: Ledger::default(),
            sampler: Sampler::new(seed, now),
        }
    }

    pub(super) fn install(&mut self, rules: Arc<Rules>, is_cut: bool, now: Moment) {
        self.queue.set_pace(pace(&rules), is_cut, now);
        inform(&mut self.capacity, &rules);
        self.rules = rules;
    }

    fn rate(&self) -> f64 {
        self.capacity.supposed_rate().or(self.rules.rate).unwrap_or(UNLIMITED)
    }

    /// A learned Q that the rules in force are not derived from.
    pub(super) fn new_capacity(&self) -> Option<f64> {
        let is_new = |q: &f64| self.rules.q().is_none_or(|old| (q / old - 1.0).abs() > 0.01);
        self.capacity.wanted().filter(is_new)
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn has_work(&self) -> bool {
        self.queue.len() > 0 || !self.evicted.is_empty()
    }

    /// Brings all that time alone changes up to `now`.
    pub(super) fn tick(&mut self, now: Moment) -> &mut Self {
        let is_watched =
            !self.pressure.is_on(now) && self.queue.is_long(now) && !self.capacity.is_cutting();
        let interval = self.queue.pace().max_wait.saturating_mul(2).max(Duration::from_secs(1));
        // Open stages hold back only a surge, for as long as the app takes to show that it has room.
        let interval = interval.max(self.capacity.turnover() * u32::from(self.capacity.is_open()));
        self.pressure.watch(is_watched.then(|| self.queue.backlog(now)), interval, now);
        if std::mem::take(&mut self.capacity.was_calm_false) {
            self.reputations.forget_calm();
        }
        if self.capacity.is_draining() && self.queue.is_long(now) {
            self.pressure.begin(now);
        }
        let has_queue = self.queue.pace().has_queue();
        if !has_queue && !self.pressure.is_on(now) && self.capacity.is_swamped(now) {
            // The queue that stays is inside the app.
            self.pressure.begin(now);
        }
        let is_pressed = self.pressure.is_on(now);
        self.reputations.is_lull = is_pressed && self.queue.is_rested(now);
        if !std::mem::replace(&mut self.was_pressed, is_pressed) && is_pressed {
            self.queue.note_pressure(self.rules.plan.mode == Mode::Shadow, now);
        }
        self.reputations.tick(!self.pressure.is_contended(now), now);
        self.capacity.tick(now);
        self
    }

    fn conditions<'a>(&self, rules: &'a Rules, now: Moment) -> Conditions<'a> {
        let (is_pressed, is_contended) =
            (self.pressure.is_on(now), self.pressure.is_contended(now));
        // With no queue to wait in, a full app would mean a refusal, and that takes pressure.
        let learns =
            rules.plan.concurrency.is_none() && (is_pressed || self.queue.pace().has_queue());
        Conditions {
            is_pressed,
            is_contended,
            keeps_reserve: is_pressed && self.reputations.has_regulars,
            crowding: if learns { self.capacity.crowding(is_pressed, now) } else { 0.0 },
            extra_share: self.capacity.extra_share(),
            tokens: rules.pod.as_ref(),
        }
    }

    pub(super) fn hold(&self, holders: usize, senders: usize, now: Moment) -> Hold {
        let fills_slots =
            self.rules.plan.concurrency.is_some_and(|most| senders * 2 >= most as usize);
        let fills_workers =
            holders >= self.capacity.concurrency().map_or(2, |most| (most as usize / 3).max(2));
        let blocks_queue = fills_slots && self.queue.app_is_busy() && self.queue.len() > 0;
        match fills_slots || fills_workers {
            _ if blocks_queue || fills_workers && self.capacity.is_stuck(now) => Hold::Actual,
            true => Hold::Possible,
            false => Hold::Harmless,
        }
    }

    /// Records a request, whatever becomes of it.
    pub(super) fn assess(
        &mut self,
        rules: &Rules,
        arrival: Arrival,
        quote: &Quote,
        now: Moment,
    ) -> Assessment {
        let (pod_rate, bans) =
            (self.pressure.is_on(now).then(|| self.rate()), self.reputations.bans);
        let assessment = self.reputations.assess(arrival, quote, &rules.plan, pod_rate, now);
        if self.reputations.bans > bans {
            rules.signals.has_urgent_news.store(true, Relaxed);
        }
        assessment
    }

    /// Whether a request is within the share that is kept for it.
    pub(super) fn draw(&mut self, reserve: Reserve, quote: &Quote, now: Moment) -> bool {
        let rules = &self.rules;
        // An empty `sum` is -0.0, which would make the quotient negative.
        let reserved = rules.plan.routes.iter().filter_map(|it| it.reserve).fold(0.0, f64::add);
        let q = self.capacity.supposed_rate().or(rules.q()).unwrap_or(UNLIMITED);
        let cost = if rules.counts_time() { quote.usual } else { quote.plain };
        self.reserves.draw(reserve, cost, q.min(self.rate() * MOST_RESERVED / reserved), now)
    }

    /// What a request asks of both stages. It counts as demand from here on.
    pub(super) fn claim(
        &mut self,
        rules: &Rules,
        passage: &Passage,
        takes_slot: bool,
        now: Moment,
    ) -> Claim {
        let &Passage { ref quote, assessment, ref purpose, is_reserved, .. } = passage;
        let (Assessment { position, rung, sequel, .. }, is_usual) =
            (assessment, assessment.is_usual || is_reserved);
        let (is_pressed, is_contended) =
            (self.pressure.is_on(now), self.pressure.is_contended(now));
        if *purpose != Purpose::Reload {
            self.capacity.surge.note(quote.pages, is_usual, !is_contended, now);
            let counted = if rules.counts_time() {
                rules.at_least_share(quote.usual, quote.plain)
            } else {
                quote.plain
            };
            *match position.class {
                _ if is_usual => &mut self.demand.usual,
                // No history is made under pressure, but a cookie can show a person's pace.
                Class::Known if rung == Rung::History => &mut self.demand.usual,
                Class::Known | Class::Unknown
                    if rung > Rung::Nothing && position.lane != Lane::Regular =>
                {
                    &mut self.demand.returning
                }
                _ => &mut self.demand.other,
            } += counted.requests();
        }
        let is_expected = match quote.kind {
            _ if is_reserved => true,
            // Unless such requests are not as cheap as their route's price says.
            Kind::Cheap if position.lane == Lane::Assets => {
                is_usual || self.capacity.overdue(now) < EXPECTED_WAIT.as_secs_f64()
            }
            _ if quote.pages > 1.5 => is_usual && !self.capacity.surge.is_on_among_regulars(),
            _ => is_usual,
        };
        let work = match is_pressed || is_contended && self.capacity.is_swamped(now) {
            false => quote.calm,
            true if is_expected || position.lane == Lane::Assets => quote.usual,
            true => quote.full,
        };
        // A reload and the request that it is sent on to pay half each.
        let is_half =
            is_pressed && (*purpose == Purpose::Reload || sequel == Some(Sequel::Redirect(true)));
        let work = Cost::of(work.requests() / if is_half { 2.0 } else { 1.0 });
        let (tokens, cost) = rules.in_each_stage(work, quote.plain);
        let Pace { max_wait, drains_bursts, .. } = *self.queue.pace();
        // The app's own time adds to a wait for a worker.
        let short = max_wait.max(self.capacity.turnover().min(EXPECTED_WAIT));
        let is_sequel = matches!(sequel, Some(Sequel::Asset | Sequel::Redirect(_)));
        let timeout = match purpose {
            _ if !drains_bursts => max_wait,
            _ if position.lane == Lane::Assets => max_wait.max(ASSETS_WAIT),
            _ if self.capacity.is_open() && !is_pressed => max_wait.max(EXPECTED_WAIT),
            _ if is_expected || is_sequel || position.lane == Lane::Cheap => {
                max_wait.max(EXPECTED_WAIT)
            }
            Purpose::Page | Purpose::Reload if rung < Rung::Renders => short.min(CLIMBERS_WAIT),
            _ => short,
        };
        let owes_tokens = (is_pressed || is_reserved)
            && self.queue.pace().has_queue()
            && rules.plan.mode == Mode::Enforce;
        let is_held = !is_reserved && (!is_expected || self.capacity.holds_regulars(now));
        let extra = is_held.then(|| quote.per_worker());
        Claim {
            cost,
            tokens,
            work,
            position,
            timeout,
            is_sequel,
            takes_slot,
            extra,
            owes_tokens,
            is_reserved,
        }
    }

    /// Both stages. Says whether the request goes at once; if not, [`Self::park`] it.
    pub(super) fn enter(
        &mut self,
        rules: &Rules,
        claim: &mut Claim,
        now: Moment,
    ) -> Result<bool, Refuser> {
        let conditions = self.conditions(rules, now);
        self.take_tokens(rules, claim, conditions, now)
            .inspect_err(|_| self.note_lack_of_room(now))?;
        loop {
            let offer = match rules.plan.mode {
                Mode::Shadow if self.queue.rehearse(claim.cost, conditions.is_pressed, now) => {
                    Offer::Pass
                }
                Mode::Shadow if claim.is_reserved => Offer::Pass,
                Mode::Shadow => Offer::Full,
                _ => self.queue.offer(claim, conditions, now),
            };
            match offer {
                Offer::Pass => return Ok(true),
                Offer::Wait => return Ok(false),
                Offer::Evict(ticket) => {
                    self.evictions += 1;
                    self.evicted.extend(self.queue.remove(ticket).inspect(|(_, one)| one.refund()));
                }
                Offer::Full => {
                    rules
                        .pod
                        .iter()
                        .filter(|_| !claim.owes_tokens)
                        .for_each(|pod| pod.refund(claim.tokens));
                    self.note_lack_of_room(now);
                    return Err(Refuser::Queue);
                }
            }
        }
    }

    fn take_tokens(
        &self,
        rules: &Rules,
        claim: &mut Claim,
        conditions: Conditions,
        now: Moment,
    ) -> Result<(), Refuser> {
        let (Some(pod), pace) = (&rules.pod, self.queue.pace()) else { return Ok(()) };
        if claim.is_reserved {
            // With a queue, it is first in line for the next tokens.
            if !claim.owes_tokens {
                pod.borrow(claim.tokens, now);
            }
            return Ok(());
        }
        let reserve = conditions.reserve(claim, pace.has_queue());
        let has_tokens = if claim.owes_tokens {
            pod.wait(claim.tokens, reserve, now)
                .is_none_or(|wait| wait <= claim.timeout.max(pace.max_wait))
        } else {
            pod.take(claim.tokens, reserve, now).is_ok() || {
                // A small pod's burst is less than one large page.
                let may_owe =
                    pace.drains_bursts && rules.plan.derived.burst && !conditions.is_pressed;
                claim.owes_tokens = may_owe && self.queue.backlog(now) < LARGE_PAGE;
                claim.owes_tokens
            }
        };
        if has_tokens { Ok(()) } else { Err(Refuser::TokenBucket) }
    }

    pub(super) fn park(&mut self, waiter: W, entrant: Entrant, now: Moment) -> Ticket {
        let claim = entrant.claim;
        self.queue.push((waiter, entrant), claim, self.pressure.is_on(now), now)
    }

    /// For a request that both stages have let through.
    pub(super) fn release(&mut self, entrant: Entrant, now: Moment) -> Outcome {
        let Entrant { mut visit, claim, receipt, rules } = entrant;
        let Some(passage) = &mut visit.passage else { return Outcome::Admitted(visit) };
        let is_pressed = self.pressure.is_on(now);
        if passage.purpose == Purpose::Reload {
            // It is sent on to its own URL. Under pressure it keeps its place in the schedule, or
            // all who wait would be sent on at once.
            let Assessment { rung, asked, sequel, .. } = passage.assessment;
            self.reputations.note_page(&passage.caller, now);
            // One that no waiting page led to pays its limits, or it could use up places for free.
            if sequel.is_some() || !is_pressed {
                rules.refund(&receipt);
            }
            let back = |cost: Cost| if is_pressed { cost.saturating_sub(claim.work) } else { cost };
            self.give_back(claim.takes_slot, back(claim.tokens), back(claim.cost), now);
            return Outcome::Refused(Refusal {
                class: visit.class,
                rung,
                asked,
                ..Refusal::detour()
            });
        }
        passage.release = self.capacity.begin(
            &passage.quote,
            claim.extra.is_some(),
            self.pressure.is_contended(now),
            now,
        );
        passage.is_expected = claim.extra.is_none();
        passage.renewal = passage.renewal.filter(|_| is_pressed);
        self.admitted[visit.class] += 1;
        visit.began = now;
        Outcome::Admitted(visit)
    }

    fn give_back(&mut self, slot: bool, tokens: Cost, cost: Cost, now: Moment) {
        if slot {
            self.queue.finish(now);
        }
        self.queue.unbook(cost);
        self.rules.pod.iter().for_each(|pod| pod.refund(tokens));
    }

    /// For an admitted request that is refused after all, and had taken so much from each stage.
    pub(super) fn undo(&mut self, visit: &Visit, (tokens, cost): (Cost, Cost), now: Moment) {
        self.give_back(visit.takes_slot, tokens, cost, now);
        self.capacity.cancel(visit.passage.as_ref().and_then(|passage| passage.release));
        self.refused[visit.class] += 1;
    }

    fn note_lack_of_room(&mut self, now: Moment) {
        if !self.pressure.is_on(now)
            || self.queue.app_is_busy()
            || self.capacity.surge.is_overload()
        {
            self.pressure.note_refusal(self.rate(), now);
        }
    }

    /// Counts a refusal, and lengthens its wait to one that both of the pod's stages will honour.
    pub(super) fn refuse(&mut self, refusal: Refusal, passage: &Passage, now: Moment) -> Refusal {
        let Assessment { position: Position { class, .. }, rung, asked, sanction, .. } =
            passage.assessment;
        self.refused[class] += 1;
        let lacks_room = matches!(refusal.by, Refuser::TokenBucket | Refuser::Queue);
        if lacks_room && passage.need == Some(Need::StrangersPage) {
            self.harm.note_refused_stranger();
        }
        self.sampler.refused += u64::from(passage.example(true) == Some(Example::Flood));
        self.demand.refused_browsers += f64::from(lacks_room && rung == Rung::Renders);
        let (is_pressed, pace, quote) =
            (self.pressure.is_on(now), self.queue.pace(), &passage.quote);
        let (tokens, cost) =
            self.rules.in_each_stage(if is_pressed { quote.full } else { quote.calm }, quote.plain);
        let for_tokens = self.rules.pod.as_ref().and_then(|pod| {
            let worst = Position { class: Class::Suspect, ..Position::default() };
            let reserve = (is_pressed && self.reputations.has_regulars)
                .then(|| pod.reserve(worst, pace.has_queue()));
            // Those who wait have yet to take theirs.
            let owed =
                Duration::try_from_secs_f64(self.queue.waiting_cost().requests() / self.rate());
            let owed = owed.ok().filter(|owed| !owed.is_zero()).map(|owed| owed + pace.max_wait);
            Some(pod.wait(tokens, reserve.unwrap_or_default(), now)? + owed.unwrap_or_default())
        });
        let for_place = self.queue.wait_for_place(now).unwrap_or_default();
        let for_place =
            if is_pressed { for_place + pace.max_wait + pace.deposit(cost) } else { for_place };
        let retry_after = [sanction, for_tokens, Some(for_place)]
            .into_iter()
            .flatten()
            .fold(refusal.retry_after, Duration::max);
        Refusal { retry_after, class, rung, is_pressed, asked, loss: passage.loss(), ..refusal }
    }

    pub(super) fn advance(
        &mut self,
        now: Moment,
        mut resume: impl FnMut(W, Tag, Outcome),
    ) -> Option<Moment> {
        let rules = self.rules.clone();
        loop {
            let conditions = self.tick(now).conditions(&rules, now);
            let (waiter, entrant) = match self.evicted.pop() {
                Some(evicted) => evicted,
                None => match self.queue.pop(conditions, now) {
                    Some(Exit::Released((waiter, entrant))) => {
                        resume(waiter, entrant.visit.client, self.release(entrant, now));
                        continue;
                    }
                    Some(Exit::Expired((waiter, entrant))) => {
                        entrant.refund();
                        (waiter, entrant)
                    }
                    None => return self.queue.next_exit(conditions, now),
                },
            };
            self.note_lack_of_room(now);
            let mut refusal = Refusal::new(Refuser::Queue, Duration::ZERO);
            if let Some(passage) = &entrant.visit.passage {
                refusal = self.refuse(refusal, passage, now);
            }
            resume(waiter, entrant.visit.client, Outcome::Refused(refusal));
        }
    }

    pub(super) fn leave(&mut self, ticket: Ticket) -> Option<W> {
        self.queue.remove(ticket).inspect(|(_, entrant)| entrant.refund()).map(|(waiter, _)| waiter)
    }

    /// `status` is `None` when no answer came.
    pub(super) fn finish(&mut self, visit: &Visit, status: Option<http::StatusCode>, now: Moment) {
        if visit.takes_slot {
            self.queue.finish(now);
        }
        let Some(passage) = &visit.passage else { return };
        let Passage {
            caller, url, quote, assessment, purpose, route, release, is_expected, ..
        } = passage;
        passage.note_answer(&mut self.harm, status, now.seconds_since(visit.began), now);
        let seen = Observation {
            route: *route,
            seconds: now.seconds_since(visit.began),
            is_success: status.map(|status| status.is_success()),
            is_page: *purpose == Purpose::Page,
            is_usual: *is_expected || assessment.rung == Rung::History,
            is_contended: self.pressure.is_contended(now),
            has_waiters: self.queue.len() > 0
                || !self.queue.pace().has_queue() && self.pressure.is_on(now),
        };
        let requests = self.capacity.end(quote, *release, seen, now);
        if quote.kind == Kind::Unseen && assessment.sequel == Some(Sequel::Asset) {
            self.reputations.charge(caller, 0.0, (requests - 1.0).max(0.0));
        }
        let Some(status) = status else { return };
        self.reputations.note_answer(caller.client, *url, quote.pages, status.is_client_error());
        if seen.is_page {
            self.reputations.note_page(caller, now);
        }
    }
}
