//! Stage 1: a plan in runnable form. It is immutable; balances live behind it and outlast it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use crate::client::Identifier;
use crate::key::HashedKey;
use crate::limit::Limit;
use crate::networks::Networks;
use crate::plan::Mode;
use crate::pod_bucket::PodBucket;
use crate::request::Request;
use crate::route::Route;
use crate::{Cost, Moment, Plan, PlanError, Refusal, Refuser, Seed, Tuning};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Exempt,
    Denied,
}

/// The parts of a plan that a retune leaves alone.
struct Untuned {
    identifier: Identifier,
    access: Networks<Access>,
    limits: Vec<Limit>,
    routes: Vec<Route>,
}

pub(crate) struct Rules {
    pub(crate) plan: Arc<Plan>,
    pub(crate) tuning: Tuning,
    seed: Seed,
    untuned: Arc<Untuned>,
    pub(crate) pod: Option<PodBucket>,
    /// What both of the pod's stages let through each second. `None` if it has neither.
    pub(crate) rate: Option<f64>,
}

/// What a request has spent from named limits, so that it can be given back.
#[derive(Clone, Debug, Default)]
pub(crate) struct Receipt {
    at: Moment,
    limits: SmallVec<[(usize, HashedKey); 4]>,
    cost: Cost,
}

impl Untuned {
    fn new(plan: &Plan, previous: &[Limit], now: Moment) -> Result<Self, PlanError> {
        let exempt = plan.exempt.iter().map(|network| (*network, Access::Exempt));
        let deny = plan.deny.iter().map(|network| (*network, Access::Denied));
        let limits = plan.limits.iter().map(|limit| {
            Limit::new(
                limit,
                &plan.client.tiers,
                previous.iter().find(|old| *old.name == limit.name),
                now,
            )
        });
        let routes = plan.routes.iter().map(|route| Route::new(route, &plan.client.tiers));
        Ok(Self {
            identifier: Identifier::new(&plan.client)?,
            access: Networks::new(exempt.chain(deny)),
            limits: limits.collect::<Result<_, _>>()?,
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
        let untuned = match previous {
            Some(previous) if previous.plan == plan => previous.untuned.clone(),
            _ => Arc::new(Untuned::new(&plan, previous.map_or(&[], Self::limits), now)?),
        };
        let before = previous.and_then(|previous| previous.pod.as_ref());
        let pod =
            plan.token_bucket.map(|pod| PodBucket::new(tuning.token_bucket(pod), before, now));
        let rate = plan.pod_rate().map(|rate| rate * tuning.rate);
        Ok(Self { plan, tuning, seed, untuned, pod, rate })
    }

    pub(crate) fn identifier(&self) -> &Identifier {
        &self.untuned.identifier
    }

    pub(crate) fn routes(&self) -> &[Route] {
        &self.untuned.routes
    }

    /// The first that matches, with its index.
    pub(crate) fn route(&self, request: &Request) -> Option<(usize, &Route)> {
        self.routes().iter().enumerate().find(|(_, route)| route.matcher.matches(request))
    }

    pub(crate) fn limits(&self) -> &[Limit] {
        &self.untuned.limits
    }

    pub(crate) fn identify<'a>(&self, head: &'a http::request::Parts, peer: IpAddr) -> Request<'a> {
        let address = self.identifier().address(peer, &head.headers);
        Request::new(head, address, self.identifier().subscriber(address))
    }

    pub(crate) fn access(&self, address: IpAddr) -> Option<Access> {
        self.untuned.access.get(address)
    }

    fn matching(&self, request: &Request) -> impl Iterator<Item = (usize, &Limit, HashedKey)> {
        let limits = self.limits().iter().enumerate();
        limits
            .filter(|(_, limit)| limit.mode != Mode::Bypass && limit.matcher.matches(request))
            .map(|(index, limit)| {
                (index, limit, limit.keyer.key(request, &self.untuned.identifier, &self.seed))
            })
    }

    /// Spends from every limit that matches, or from none. The pod's bucket comes after these,
    /// so that a refused client cannot hold it empty, even briefly.
    pub(crate) fn spend(
        &self,
        request: &Request,
        cost: Cost,
        now: Moment,
    ) -> Result<Receipt, Refusal> {
        let mut receipt = Receipt { at: now, cost, ..Receipt::default() };
        let mut matching = self.matching(request);
        while let Some((index, limit, key)) = matching.next() {
            let Err(wait) = limit.take(key, cost, now) else {
                receipt.limits.push((index, key));
                continue;
            };
            let shadow = limit.mode == Mode::Shadow || self.plan.mode == Mode::Shadow;
            if shadow { &limit.tally.shadowed } else { &limit.tally.refused }.fetch_add(1, Relaxed);
            if limit.mode == Mode::Shadow {
                continue;
            }
            self.refund(&receipt);
            // The caller is told to wait for as long as any limit would refuse it.
            let later_limits = matching.filter(|(_, limit, _)| limit.mode == Mode::Enforce);
            let waits = later_limits.filter_map(|(_, limit, key)| limit.wait(key, cost, now));
            return Err(Refusal::new(
                Refuser::Limit(limit.name.clone()),
                waits.fold(wait, Duration::max),
            ));
        }
        Ok(receipt)
    }

    /// The receipt must come from these rules.
    pub(crate) fn refund(&self, receipt: &Receipt) {
        for (index, key) in &receipt.limits {
            self.limits()[*index].refund(*key, receipt.cost, receipt.at);
        }
    }

    /// Takes a further cost from the limits on a receipt that `issuer` gave.
    pub(crate) fn charge(&self, issuer: &Self, receipt: &Receipt, cost: Cost, now: Moment) {
        for (index, key) in &receipt.limits {
            let name = &issuer.limits()[*index].name;
            if let Some(limit) = self.limits().iter().find(|limit| limit.name == *name) {
                limit.charge(*key, cost, now);
            }
        }
    }
}
