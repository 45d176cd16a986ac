//! Stage 1: a plan in runnable form. It is immutable; balances live behind it and outlast it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use ipnet::IpNet;
use smallvec::SmallVec;

use crate::limits::bucket::Refill;
use crate::limits::fleet_part::Taken;
use crate::limits::limit::{Authority, Limit};
use crate::limits::meter::{Count, Meter};
use crate::limits::pod_bucket::PodBucket;
use crate::limits::route::{Route, Treatment};
use crate::limits::shares::{Shares, TOTAL};
use crate::limits::store::Draw;
use crate::plan::{Headers, Mode, PACE, When};
use crate::request::HashedKey;
use crate::request::Request;
use crate::request::client::{Identifier, is_private_address};
use crate::request::networks::Networks;
use crate::request::stated::Stated;
use crate::{Allowance, Cost, Head, Moment, Plan, PlanError, Refusal, Refuser, Seed, Tuning};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Exempt,
    Denied,
}

/// The parts of a plan that a retune leaves alone.
struct Untuned {
    identifier: Identifier,
    stated: Stated,
    access: Networks<Access>,
    /// The denials that hold for a trusted proxy too: written ones, but for a private range around it.
    meant: Networks<()>,
    pardoned: Networks<()>,
    fresh_starts: Networks<u64>,
    verification: Verification,
    limits: Vec<Limit>,
    routes: Vec<Route>,
    new_connections: Option<Meter>,
}

/// Whether callers who show a session are ever verified.
#[derive(Debug, Default)]
pub(crate) struct Verification {
    /// Among sampled requests.
    pub(crate) shown: AtomicU32,
    pub(crate) has_succeeded: AtomicBool,
}

/// What a gate and all of its rules tell each other, with no lock.
#[derive(Debug, Default)]
pub(crate) struct Signals {
    pub(crate) has_urgent_news: AtomicBool,
    pub(crate) store_is_up: AtomicBool,
    /// The operator has lately said that other pods have room.
    pub(crate) has_roomy_peers: AtomicBool,
}

pub(crate) struct Rules {
    /// As it was installed, and at the Q that is in force.
    pub(crate) installed: Arc<Plan>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) tuning: Tuning,
    pub(crate) shares: Arc<Shares>,
    /// `tuning`, within the pod's share of the fleet's rate.
    pub(crate) effective: Tuning,
    pub(crate) signals: Arc<Signals>,
    seed: Seed,
    untuned: Arc<Untuned>,
    pub(crate) pod: Option<PodBucket>,
    /// What both of the pod's stages let through each second. `None` if it has neither.
    pub(crate) rate: Option<f64>,
}

/// What a request has spent from named limits, so that it can be given back.
#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    pub(crate) at: Moment,
    limits: SmallVec<[(u8, Taken, HashedKey); 4]>,
    pub(crate) cost: Cost,
}

/// The limit that refused a request, and how long until none would.
#[derive(Clone, Copy)]
pub(crate) struct Stop {
    index: usize,
    pub(crate) wait: Duration,
}

impl Receipt {
    pub(crate) fn new(cost: Cost, at: Moment) -> Self {
        Self { at, limits: SmallVec::new(), cost }
    }
}

impl Untuned {
    fn new(plan: &Plan, previous: Option<&Self>, now: Moment) -> Result<Self, PlanError> {
        let exempt = plan.exempt_networks().map(|network| (network, Access::Exempt));
        let deny = plan.denied_networks().map(|network| (network, Access::Denied));
        let limits = plan.limits.iter().map(|limit| {
            Limit::new(
                limit,
                plan,
                previous
                    .iter()
                    .flat_map(|previous| &previous.limits)
                    .find(|old| *old.name == limit.name),
                now,
            )
        });
        let limits: Vec<_> = limits.collect::<Result<_, _>>()?;
        let routes = plan.routes.iter().map(|route| Route::new(route, plan));
        let identifier = Identifier::new(plan)?;
        let is_meant = |network: &&IpNet| {
            let is_all = |test: &dyn Fn(IpAddr) -> bool, it: IpNet| {
                test(it.network()) && test(it.broadcast())
            };
            !is_all(&is_private_address, **network)
                || network
                    .supernet()
                    .is_some_and(|wider| is_all(&|it| identifier.trusts(it), wider))
        };
        Ok(Self {
            meant: Networks::new(plan.deny.iter().filter(is_meant).map(|it| (*it, ()))),
            identifier,
            stated: Stated::new(&plan.client)?,
            fresh_starts: Networks::new(plan.fresh_starts.iter().copied()),
            verification: Verification::default(),
            access: Networks::new(exempt.chain(deny)),
            pardoned: Networks::new(plan.pardoned.iter().map(|network| (*network, ()))),
            limits,
            new_connections: plan.connections.rate_per_ip.map(|bucket| {
                let old = previous.and_then(|previous| previous.new_connections.as_ref());
                Meter::buckets(Refill::new(bucket.rate, bucket.burst, now), old, now)
            }),
            routes: routes.collect::<Result<_, _>>()?,
        })
    }
}

impl Rules {
    pub(crate) fn new(
        plan: Arc<Plan>,
        tuning: Tuning,
        seed: Seed,
        previous: Option<&Self>,
        now: Moment,
    ) -> Result<Self, PlanError> {
        if let Some(queue) = plan.leaky_bucket {
            PlanError::unless_positive("the leak rate", queue.rate)?;
        }
        if let Some(bucket) = plan.token_bucket {
            PlanError::unless_positive("the token rate", bucket.rate)?;
        }
        if let Some(rate) = plan.fleet_rate {
            PlanError::unless_positive("the fleet's rate", rate)?;
        }
        if let Some(q) = plan.derived.from {
            PlanError::unless_positive("the capacity", q)?;
        }
        if plan.limits.len() > usize::from(u8::MAX) {
            return Err(PlanError("it has over 255 limits".into()));
        }
        let untuned = match previous {
            Some(previous) if previous.installed == plan => previous.untuned.clone(),
            _ => Arc::new(Untuned::new(&plan, previous.map(|previous| &*previous.untuned), now)?),
        };
        let shares = previous.map(|previous| previous.shares.clone()).unwrap_or_default();
        // What was learned outlasts an edit, so the stages never open in between.
        let learned = previous.filter(|previous| previous.plan.learning.is_some());
        let scaled = match learned.and_then(Self::q).filter(|_| plan.learning.is_some()) {
            Some(q) => Arc::new(plan.with_capacity(q)),
            None => plan.clone(),
        };
        Ok(Self::assemble([plan, scaled], tuning, shares, untuned, seed, previous, now))
    }

    pub(crate) fn with_shares(&self, shares: Shares, now: Moment) -> Self {
        self.with(self.plan.clone(), Arc::new(shares), now)
    }

    pub(crate) fn with_capacity(&self, q: f64, now: Moment) -> Self {
        self.with(Arc::new(self.installed.with_capacity(q)), self.shares.clone(), now)
    }

    fn with(&self, plan: Arc<Plan>, shares: Arc<Shares>, now: Moment) -> Self {
        let (plans, untuned) = ([self.installed.clone(), plan], self.untuned.clone());
        Self::assemble(plans, self.tuning, shares, untuned, self.seed, Some(self), now)
    }

    fn assemble(
        [installed, plan]: [Arc<Plan>; 2],
        tuning: Tuning,
        shares: Arc<Shares>,
        untuned: Arc<Untuned>,
        seed: Seed,
        previous: Option<&Self>,
        now: Moment,
    ) -> Self {
        untuned.limits.iter().for_each(|limit| limit.set_shares(&shares, now));
        let effective = plan.within_share(tuning, shares.get(TOTAL));
        let before = previous.and_then(|previous| previous.pod.as_ref());
        let pod =
            plan.token_bucket.map(|pod| PodBucket::new(effective.token_bucket(pod), before, now));
        let rate = plan.pod_rate().map(|rate| rate * effective.rate);
        let signals = previous.map(|previous| previous.signals.clone()).unwrap_or_default();
        Self { installed, plan, tuning, shares, effective, signals, seed, untuned, pod, rate }
    }

    /// Q, or what it would have been for the rates that were written.
    pub(crate) fn q(&self) -> Option<f64> {
        self.plan.derived.from.or(self.plan.pod_rate().map(|rate| rate / PACE))
    }

    /// The fleet's rate counts `plain` requests, so none may cost so little that it is passed.
    pub(crate) fn at_least_share(&self, work: Cost, plain: Cost) -> Cost {
        let share = self.plan.fleet_rate.map(|rate| rate * self.shares.get(TOTAL));
        let least = self.rate.zip(share).map_or(0.0, |(rate, share)| (rate / share).min(1.0));
        work.max(Cost::of(plain.requests() * least))
    }

    /// What a request spends from the pod's bucket and from its queue. A rate that the user wrote
    /// counts `plain` requests, and not the app's time.
    pub(crate) fn in_each_stage(&self, work: Cost, plain: Cost) -> (Cost, Cost) {
        let work = self.at_least_share(work, plain);
        let cost = |is_derived| if is_derived { work } else { plain };
        (cost(self.plan.derived.token_rate), cost(self.plan.derived.leak_rate))
    }

    pub(crate) fn has_written_rate(&self) -> bool {
        let plan = &self.plan;
        plan.token_bucket.is_some() && !plan.derived.token_rate
            || plan.leaky_bucket.is_some() && !plan.derived.leak_rate
    }

    /// Whether the slower of the pod's stages counts the app's time.
    pub(crate) fn counts_time(&self) -> bool {
        let is_leak = self.plan.leaky_bucket.map(|queue| queue.rate) == self.plan.pod_rate();
        if is_leak { self.plan.derived.leak_rate } else { self.plan.derived.token_rate }
    }

    pub(crate) fn challenge(&self, treatment: &Treatment) -> Option<When> {
        treatment
            .challenge
            .or(treatment.reserved_by.map(|_| When::Never))
            .or(self.plan.challenge.when)
    }

    pub(crate) fn verification(&self) -> &Verification {
        &self.untuned.verification
    }

    pub(crate) fn limit(&self, name: &str) -> Option<&Limit> {
        self.limits().iter().find(|limit| *limit.name == *name)
    }

    pub(crate) fn is_shadow(&self, limit: &Limit) -> bool {
        limit.plan.mode == Mode::Shadow || self.plan.mode == Mode::Shadow
    }

    pub(crate) fn say(&self) -> Authority {
        match self.plan.redis.is_some() {
            true if self.signals.store_is_up.load(Relaxed) => Authority::Store,
            false if self.shares.pods == 0 => Authority::Nobody,
            _ => Authority::Operator,
        }
    }

    fn spent<'a>(&'a self, receipt: &'a Receipt) -> impl Iterator<Item = (&'a Limit, HashedKey)> {
        let own = receipt.limits.iter().filter(|(_, taken, _)| !taken.is_preflight);
        own.map(|(index, _, key)| (&self.limits()[usize::from(*index)], *key))
    }

    /// The limits on a receipt that refund some answers.
    pub(crate) fn refundable<'a>(
        &'a self,
        receipt: &'a Receipt,
    ) -> impl Iterator<Item = &'a Limit> {
        let limits = receipt.limits.iter().map(|(index, ..)| &self.limits()[usize::from(*index)]);
        limits.filter(|limit| !limit.plan.statuses.is_empty())
    }

    /// Refunds the limits that do not count this answer, and moves them to a receipt of their own.
    pub(crate) fn refund_answer(&self, receipt: &mut Receipt, status: u16) -> Receipt {
        let (limits, refunded) = receipt
            .limits
            .iter()
            .copied()
            .partition(|(index, ..)| self.limits()[usize::from(*index)].plan.counts(status));
        receipt.limits = limits;
        let refunded = Receipt { limits: refunded, ..*receipt };
        self.refund(&refunded);
        if refunded.limits.iter().any(|(_, taken, _)| taken.is_urgent()) {
            self.signals.has_urgent_news.store(true, Relaxed);
        }
        refunded
    }

    /// The limits on a receipt that a shared store counts too.
    pub(crate) fn stored<'a>(
        &'a self,
        receipt: &'a Receipt,
    ) -> impl Iterator<Item = (&'a Limit, HashedKey)> {
        self.spent(receipt)
            .filter(|(limit, _)| self.plan.redis.is_some() && limit.fleet_part.is_some())
    }

    /// `extra` is a cost that came to light afterwards, in place of the receipt's.
    pub(crate) fn draws(&self, receipt: &Receipt, extra: Option<Cost>) -> Vec<Draw> {
        let cost = extra.unwrap_or(receipt.cost);
        let draw = |(limit, key): (&Limit, HashedKey)| {
            limit.draw(self.seed.tag(key.exact), cost, extra.is_some(), self.is_shadow(limit))
        };
        self.stored(receipt).map(draw).collect()
    }

    pub(crate) fn identifier(&self) -> &Identifier {
        &self.untuned.identifier
    }

    pub(crate) fn stated(&self) -> &Stated {
        &self.untuned.stated
    }

    pub(crate) fn new_connections(&self) -> Option<&Meter> {
        self.untuned.new_connections.as_ref()
    }

    pub(crate) fn routes(&self) -> &[Route] {
        &self.untuned.routes
    }

    pub(crate) fn treatment(&self, request: &Request) -> Treatment {
        Treatment::of(request, self.routes())
    }

    /// What its route says that a request costs.
    pub(crate) fn cost(&self, treatment: &Treatment, request: &Request) -> Option<Cost> {
        self.routes()[treatment.priced_by?].cost(request)
    }

    pub(crate) fn limits(&self) -> &[Limit] {
        &self.untuned.limits
    }

    pub(crate) fn identify<'a>(&self, head: Head<'a>, peer: IpAddr) -> Request<'a> {
        let address = self.identifier().address(peer, head);
        Request::new(head, address, self.identifier().subscriber(address), &self.seed)
    }

    pub(crate) fn access(&self, address: IpAddr) -> Option<Access> {
        self.untuned.access.get(address)
    }

    /// Published lists hold the private ranges, and so the ingress, whose health checks must pass.
    pub(crate) fn access_of(&self, request: &Request) -> Option<Access> {
        let is_spared = || {
            self.identifier().is_proxys_own(request)
                && self.untuned.meant.get(request.address).is_none()
        };
        self.access(request.address).filter(|access| *access == Access::Exempt || !is_spared())
    }

    /// Whether it is never judged by its behaviour.
    pub(crate) fn is_spared(&self, address: IpAddr) -> bool {
        self.untuned.pardoned.get(address).is_some() || self.plan.lacks_proxies()
    }

    /// A pardoned caller's own limits count under other keys, so they start afresh on every pod.
    pub(crate) fn after_pardon(&self, limit: &Limit, key: HashedKey, address: IpAddr) -> HashedKey {
        match self.untuned.fresh_starts.get(address) {
            Some(salt) if limit.plan.is_callers_own() => key.salted(salt, &self.seed),
            _ => key,
        }
    }

    /// Whether callers are told of their limits.
    fn tells(&self) -> bool {
        self.plan.headers != Headers::None && self.plan.mode == Mode::Enforce
    }

    /// Of a caller whom `limit` keeps waiting for so long.
    pub(crate) fn refusal(&self, limit: &Limit, wait: Duration) -> Refusal {
        let reading = Count { spent: limit.burst, falls_in: Some(wait) };
        let allowance = if self.tells() { limit.allowance(reading, None) } else { None };
        Refusal { allowance, ..Refusal::new(Refuser::Limit(limit.name.clone()), wait) }
    }

    pub(crate) fn refusal_at(&self, stop: Stop) -> Refusal {
        self.refusal(&self.limits()[stop.index], stop.wait)
    }

    /// Keeps in `least` the allowance with the fewest requests left.
    pub(crate) fn note_reading(
        &self,
        limit: &Limit,
        reading: Count,
        least: &mut Option<Allowance>,
    ) {
        if self.tells()
            && let Some(fewer) = limit.allowance(reading, least.as_ref())
        {
            *least = Some(fewer);
        }
    }

    /// `None` unless the limit applies to the request.
    pub(crate) fn key(&self, limit: &Limit, request: &Request) -> Option<HashedKey> {
        let applies = limit.plan.mode != Mode::Bypass && limit.matcher.matches(request);
        let key = applies.then(|| limit.keyer.key(request, self.identifier(), &self.seed))?;
        Some(self.after_pardon(limit, key, request.address))
    }

    /// Spends the receipt's cost from every limit that matches, or from none. The pod's bucket
    /// comes after these, so that a refused client cannot hold it empty, even briefly.
    pub(crate) fn spend(
        &self,
        request: &Request,
        receipt: &mut Receipt,
        allowance: &mut Option<Allowance>,
    ) -> Result<(), Stop> {
        let (cost, now, say) = (receipt.cost, receipt.at, self.say());
        let is_preflight = request.is_preflight();
        for (index, limit) in self.limits().iter().enumerate() {
            let Some(key) = self.key(limit, request) else { continue };
            let taken = match limit.meter_apart(is_preflight) {
                Some(meter) => meter.take(key, cost, now).map(|_| Taken::PREFLIGHT),
                None => limit.take(key, cost, say, now).map(|(reading, taken)| {
                    self.note_reading(limit, reading, allowance);
                    taken
                }),
            };
            match taken {
                Ok(taken) => {
                    if taken.is_urgent() {
                        self.signals.has_urgent_news.store(true, Relaxed);
                    }
                    receipt.limits.push((index as u8, taken, key));
                }
                Err(_) if limit.plan.mode == Mode::Shadow => limit.tally.note_refusal(true),
                Err(wait) => return Err(self.stop(index, wait, request, receipt)),
            }
        }
        Ok(())
    }

    fn stop(&self, index: usize, mut wait: Duration, request: &Request, receipt: &Receipt) -> Stop {
        let (limit, later) = (&self.limits()[index], &self.limits()[index + 1..]);
        limit.tally.note_refusal(self.is_shadow(limit));
        self.refund(receipt);
        for limit in later.iter().filter(|limit| limit.plan.mode == Mode::Enforce) {
            let key = self.key(limit, request);
            let other = key.and_then(|key| match limit.meter_apart(request.is_preflight()) {
                Some(meter) => meter.wait(key, receipt.cost, receipt.at),
                None => limit.wait(key, receipt.cost, self.say(), receipt.at),
            });
            wait = other.map_or(wait, |other| other.max(wait));
        }
        Stop { index, wait }
    }

    /// The receipt must come from these rules.
    pub(crate) fn refund(&self, receipt: &Receipt) {
        for (index, taken, key) in &receipt.limits {
            self.limits()[usize::from(*index)].refund(*key, receipt.cost, *taken, receipt.at);
        }
    }

    /// Takes a further cost from the limits on a receipt that `issuer` gave.
    pub(crate) fn charge(&self, issuer: &Self, receipt: &Receipt, cost: Cost, now: Moment) {
        for (old, key) in issuer.spent(receipt) {
            if let Some(limit) = self.limit(&old.name) {
                limit.charge(key, cost, now);
            }
        }
    }
}
