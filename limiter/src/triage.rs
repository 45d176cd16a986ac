//! The pod's own stages: its bucket and its queue, and who gets them under pressure.
//!
//! Histories, prices and the queue change together, so they share one lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::class::{Class, PerClass, Standing};
use crate::fleet::Demand;
use crate::looks::Looks;
use crate::pace::Pace;
use crate::plan::{Mode, Priority};
use crate::pricing::{Pricing, Quote, Release};
use crate::queue::{Claim, Conditions, Exit, Offer, Queue};
use crate::rules::{Receipt, Rules, Stop};
use crate::standing::{Proof, Sighting, Standings};
use crate::verdict::Lesson;
use crate::{Cost, Hold, Moment, Outcome, Refusal, Refuser, Tag, Ticket, Visit};

/// A request that named limits have passed, or have refused.
pub(crate) struct Applicant<'a, F> {
    pub(crate) rules: &'a Arc<Rules>,
    pub(crate) receipt: &'a Receipt,
    pub(crate) spent: Result<(), Stop>,
    pub(crate) seen: Sighting<F>,
    pub(crate) quote: Quote,
    pub(crate) priority: Priority,
    pub(crate) takes_slot: bool,
}

pub(crate) enum Ruling {
    Go {
        class: Class,
        cost: Cost,
        release: Release,
    },
    /// Call [`Triage::park`] under the same lock.
    Wait(Place),
    /// By a named limit.
    Stopped(Stop, Setback),
    Refused(Refuser, Setback),
}

/// What the pod's stages add to a refusal.
#[derive(Clone, Copy)]
pub(crate) struct Setback {
    wait: Duration,
    class: Class,
    proof: Proof,
    is_pressed: bool,
}

impl Setback {
    #[inline(always)]
    pub(crate) fn added_to(self, refusal: Refusal) -> Refusal {
        let Self { wait, class, proof, is_pressed } = self;
        Refusal { retry_after: refusal.retry_after.max(wait), class, proof, is_pressed, ..refusal }
    }
}

pub(crate) struct Place {
    pub(crate) claim: Claim,
    proof: Proof,
    tokens: Cost,
}

struct Parked<W> {
    waiter: W,
    visit: Visit,
    proof: Proof,
    receipt: Receipt,
    /// What it has taken from the pod's bucket.
    tokens: Cost,
    rules: Arc<Rules>,
}

pub(crate) struct Triage<W> {
    /// Those in force. Requests that wait may have come under older ones.
    rules: Arc<Rules>,
    queue: Queue<Parked<W>>,
    /// Those who made room for a better request, and have yet to be told.
    evicted: Vec<Parked<W>>,
    pub(crate) standings: Standings,
    pub(crate) pricing: Pricing,
    pub(crate) admitted: PerClass<u64>,
    pub(crate) refused: PerClass<u64>,
    pub(crate) evictions: u64,
    pub(crate) demand: Demand,
}

/// Stands in for the rate of a plan that has no stages, while its queue drains.
const UNLIMITED: f64 = 1e9;

impl<W> Parked<W> {
    fn refund(&self) {
        self.rules.refund(&self.receipt);
        self.rules.pod.iter().for_each(|pod| pod.refund(self.tokens));
    }
}

impl<W> Triage<W> {
    pub(crate) fn new(rules: Arc<Rules>) -> Self {
        Self {
            queue: Queue::new(Pace::new(&rules)),
            evicted: Vec::new(),
            standings: Standings::default(),
            pricing: Pricing::new(rules.rate.unwrap_or(UNLIMITED)),
            admitted: PerClass::default(),
            refused: PerClass::default(),
            evictions: 0,
            demand: Demand::default(),
            rules,
        }
    }

    pub(crate) fn install(&mut self, rules: Arc<Rules>, is_cut: bool, now: Moment) {
        self.queue.set_pace(Pace::new(&rules), is_cut, now);
        self.pricing.set_rate(rules.rate.unwrap_or(UNLIMITED));
        self.rules = rules;
    }

    fn rate(&self) -> f64 {
        self.rules.rate.unwrap_or(UNLIMITED)
    }

    pub(crate) fn waiting(&self) -> usize {
        self.queue.len()
    }

    #[inline(always)]
    fn conditions<'a>(&self, rules: &'a Rules, now: Moment) -> Conditions<'a> {
        // With no queue to wait in, a full app would mean a refusal, and that takes pressure.
        let is_pressed = self.standings.is_under_pressure(now);
        let learns =
            rules.plan.concurrency.is_none() && (is_pressed || self.queue.pace().has_queue());
        Conditions {
            is_pressed,
            keeps_reserve: is_pressed && self.standings.has_regulars(),
            app_is_full: learns && self.pricing.is_full(self.queue.in_flight(), now),
            tokens: rules.pod.as_ref(),
        }
    }

    /// The app has more than it can work on, whether or not that is enforced.
    fn app_is_crowded(&self) -> bool {
        self.pricing.concurrency().is_some_and(|most| self.queue.in_flight() >= most)
    }

    pub(crate) fn hold(&self, holders: usize, senders: usize, now: Moment) -> Hold {
        let fills_slots =
            self.rules.plan.concurrency.is_some_and(|most| senders * 2 >= most as usize);
        let fills_workers =
            holders >= self.pricing.concurrency().map_or(2, |most| (most as usize / 3).max(2));
        let blocks_queue = fills_slots && self.queue.app_is_busy() && self.queue.len() > 0;
        match fills_slots || fills_workers {
            _ if blocks_queue || fills_workers && self.pricing.is_stalled(now) => Hold::Actual,
            true => Hold::Possible,
            false => Hold::Harmless,
        }
    }

    /// A flood of costly requests swamps the app long before it fills the queue.
    #[inline(always)]
    fn watch_app(&mut self, now: Moment) {
        if self.rules.plan.concurrency.is_none()
            && !self.standings.is_under_pressure(now)
            && self.pricing.is_swamped(self.queue.in_flight(), now)
        {
            self.standings.begin_pressure(now);
            self.queue.forfeit_credit(now);
        }
    }

    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        applicant: Applicant<impl FnOnce() -> Looks>,
        now: Moment,
    ) -> Ruling {
        let Applicant { rules, receipt, spent, seen, quote, priority, takes_slot } = applicant;
        self.watch_app(now);
        let (proof, rate) = (seen.proof, self.rate());
        let assessed = self.standings.assess(seen, quote.calm, &rules.plan, rate, now);
        let is_pressed = self.standings.is_under_pressure(now);
        let ranked = || assessed.standing.ranked(assessed.merits.rank(), priority);
        let standing = if is_pressed && spent.is_ok() { ranked() } else { assessed.standing };
        let is_costly = quote.current > quote.plain;
        let is_extra = !standing.is_usual || is_costly && self.pricing.demand.usual_is_surging(now);
        let cost =
            if is_extra { self.pricing.extra_cost(quote, is_pressed, now) } else { quote.plain };
        let owes_tokens =
            is_pressed && self.queue.pace().has_queue() && rules.plan.mode == Mode::Enforce;
        let claim = Claim { cost, standing, takes_slot, is_extra, owes_tokens };
        if assessed.is_new_ban {
            rules.signals.has_urgent_news.store(true, Relaxed);
        }

        let (by, wait) = match (spent, assessed.sanction) {
            (Err(stop), sanction) => {
                let wait = sanction.unwrap_or_default();
                return Ruling::Stopped(stop, self.setback(wait, cost, standing.class, proof, now));
            }
            (Ok(()), Some(wait)) => (Refuser::Behavior, wait),
            (Ok(()), None) => {
                self.pricing.demand.note(quote, standing.is_usual, is_pressed, now);
                *match standing.class {
                    _ if standing.is_usual => &mut self.demand.usual,
                    Class::Unknown if proof == Proof::Cookie => &mut self.demand.returning,
                    _ => &mut self.demand.other,
                } += quote.plain.requests();
                match self.seek_place(rules, &claim, now) {
                    Ok(None) => {
                        let class = standing.class;
                        return Ruling::Go { class, cost, release: self.begin(class, quote, now) };
                    }
                    Ok(Some(tokens)) => {
                        return Ruling::Wait(Place {
                            claim: Claim { standing: ranked(), ..claim },
                            proof,
                            tokens,
                        });
                    }
                    Err(by) => {
                        self.note_lack_of_room(now);
                        (by, Duration::ZERO)
                    }
                }
            }
        };
        rules.refund(receipt);
        Ruling::Refused(by, self.setback(wait, cost, standing.class, proof, now))
    }

    /// The receipt comes with the rules that gave it.
    #[inline(never)]
    pub(crate) fn park(
        &mut self,
        place: Place,
        waiter: W,
        visit: Visit,
        (rules, receipt): (Arc<Rules>, Receipt),
        now: Moment,
    ) -> Ticket {
        let Place { claim, proof, tokens } = place;
        self.queue.push(Parked { waiter, visit, proof, receipt, tokens, rules }, claim, now)
    }

    /// `None` to go at once, or the tokens taken by a request that is to wait.
    #[inline(always)]
    fn seek_place(
        &mut self,
        rules: &Rules,
        claim: &Claim,
        now: Moment,
    ) -> Result<Option<Cost>, Refuser> {
        let conditions = self.conditions(rules, now);
        let has_queue = self.queue.pace().has_queue();
        let reserve = conditions.reserve(claim.standing, has_queue);
        let mut tokens = Cost::default();
        if let Some(pod) = &rules.pod {
            if claim.owes_tokens {
                let wait = pod.wait(claim.cost, reserve, now).unwrap_or_default();
                if wait > self.queue.pace().max_wait {
                    return Err(Refuser::TokenBucket);
                }
            } else {
                pod.take(claim.cost, reserve, now).map_err(|_| Refuser::TokenBucket)?;
                tokens = claim.cost;
            }
        }
        loop {
            let offer = match rules.plan.mode {
                Mode::Shadow if self.queue.rehearse(claim.cost, now) => Offer::Pass,
                Mode::Shadow => Offer::Full,
                _ => self.queue.offer(claim, conditions, now),
            };
            match offer {
                Offer::Pass => return Ok(None),
                Offer::Wait => return Ok(Some(tokens)),
                Offer::Evict(ticket) => {
                    self.evictions += 1;
                    self.evicted.extend(self.queue.remove(ticket).inspect(Parked::refund));
                }
                Offer::Full => {
                    rules.pod.iter().for_each(|pod| pod.refund(tokens));
                    return Err(Refuser::Queue);
                }
            }
        }
    }

    #[inline(always)]
    fn begin(&mut self, class: Class, quote: Quote, now: Moment) -> Release {
        self.admitted[class] += 1;
        self.pricing.note_release(quote, now)
    }

    fn note_lack_of_room(&mut self, now: Moment) {
        let is_pressed = self.standings.is_under_pressure(now);
        if !is_pressed || self.queue.app_is_busy() || self.pricing.demand.is_overload(now) {
            self.standings.note_refusal(self.rate(), now);
        }
    }

    /// Counts a refusal, and lengthens its `wait` to one that both of the pod's stages will honour.
    #[inline(always)]
    fn setback(
        &mut self,
        wait: Duration,
        cost: Cost,
        class: Class,
        proof: Proof,
        now: Moment,
    ) -> Setback {
        self.refused[class] += 1;
        let (is_pressed, pace) = (self.standings.is_under_pressure(now), self.queue.pace());
        let tokens = self.rules.pod.as_ref().and_then(|pod| {
            let worst = Standing { class: Class::Suspect, ..Standing::default() };
            let reserve = (is_pressed && self.standings.has_regulars())
                .then(|| pod.reserve(worst, pace.has_queue()));
            pod.wait(cost, reserve.unwrap_or_default(), now)
        });
        // Those who wait have yet to take their tokens.
        let tokens = tokens.map(|wait| {
            let owed =
                Duration::try_from_secs_f64(self.queue.waiting_cost().requests() / self.rate());
            wait + owed
                .ok()
                .filter(|owed| !owed.is_zero())
                .map_or(Duration::ZERO, |owed| owed + pace.max_wait)
        });
        let queue = self.queue.wait_for_place(now).unwrap_or_default();
        let queue = if is_pressed { queue + pace.max_wait + pace.deposit(cost) } else { queue };
        Setback { wait: wait.max(tokens.unwrap_or_default()).max(queue), class, proof, is_pressed }
    }

    pub(crate) fn advance(
        &mut self,
        now: Moment,
        mut resume: impl FnMut(W, Tag, Outcome),
    ) -> Option<Moment> {
        let rules = self.rules.clone();
        loop {
            let conditions = self.conditions(&rules, now);
            let parked = match self.evicted.pop() {
                Some(parked) => parked,
                None => match self.queue.pop(conditions, now) {
                    Some(Exit::Released(mut parked)) => {
                        let Visit { class, began, lesson, .. } = &mut parked.visit;
                        *began = now;
                        lesson.iter_mut().for_each(|lesson| {
                            lesson.release = self.begin(*class, lesson.quote, now)
                        });
                        resume(parked.waiter, parked.visit.client, Outcome::Admitted(parked.visit));
                        continue;
                    }
                    Some(Exit::Expired(parked)) => {
                        parked.refund();
                        parked
                    }
                    None => return self.queue.next_exit(conditions, now),
                },
            };
            self.note_lack_of_room(now);
            let setback =
                self.setback(Duration::ZERO, Cost::ONE, parked.visit.class, parked.proof, now);
            let refusal = setback.added_to(Refusal::new(Refuser::Queue, Duration::ZERO));
            resume(parked.waiter, parked.visit.client, Outcome::Refused(refusal));
        }
    }

    pub(crate) fn leave(&mut self, ticket: Ticket) -> Option<W> {
        self.queue.remove(ticket).inspect(Parked::refund).map(|parked| parked.waiter)
    }

    /// For an admitted request that is refused after all, and had taken so many `tokens`.
    pub(crate) fn undo(&mut self, visit: &Visit, tokens: Cost, now: Moment) {
        if visit.takes_slot {
            self.queue.finish(now);
        }
        self.queue.unbook(tokens);
        self.rules.pod.iter().for_each(|pod| pod.refund(tokens));
        if let Some(Lesson { quote, release, .. }) = visit.lesson {
            self.pricing.workload.note_return(quote.kind, release);
            // No answer will come, and that is no sign of a congested app.
            self.pricing.workload.note_quick_answer();
        }
        self.refused[visit.class] += 1;
    }

    /// `has_failed` is `None` when no answer came.
    pub(crate) fn finish(&mut self, visit: &Visit, has_failed: Option<bool>, now: Moment) {
        let is_strained = self.standings.is_under_pressure(now) || self.app_is_crowded();
        if visit.takes_slot {
            self.queue.finish(now);
        }
        let Some(Lesson { client, url, quote, release, route }) = visit.lesson else { return };
        self.pricing.workload.note_return(quote.kind, release);
        let latency = now.since(visit.began);
        // A caller who leaves at once must not make a costly route look cheap.
        let is_telling = has_failed.is_some() || self.pricing.is_slow(latency, quote);
        let held = (route.filter(|_| is_telling))
            .and_then(|keys| self.pricing.note_answer(keys, release, latency, is_strained, now));
        let costs = (quote.calm, held.unwrap_or_default());
        if let Some(has_failed) = has_failed {
            self.standings.note_answer((client, url), costs, has_failed, now);
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.queue.len() > 0 || !self.evicted.is_empty()
    }
}
