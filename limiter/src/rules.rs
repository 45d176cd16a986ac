//! Stage 1: a plan in runnable form. It is immutable; balances live behind it and outlast it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use crate::bucket::{Bucket, Refill};
use crate::client::Identifier;
use crate::key::HashedKey;
use crate::limit::Limit;
use crate::networks::Networks;
use crate::plan::Mode;
use crate::request::Request;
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
}

pub(crate) struct Rules {
    pub(crate) plan: Arc<Plan>,
    pub(crate) tuning: Tuning,
    seed: Seed,
    untuned: Arc<Untuned>,
    pod: Option<(Refill, Arc<Bucket>)>,
}

/// What a request has spent, so that it can be given back.
#[derive(Debug, Default)]
pub(crate) struct Receipt {
    at: Moment,
    limits: SmallVec<[(usize, HashedKey); 4]>,
    pod: Cost,
}

impl Untuned {
    fn new(plan: &Plan, previous: &[Limit], now: Moment) -> Result<Self, PlanError> {
        let exempt = plan.exempt.iter().map(|network| (*network, Access::Exempt));
        let deny = plan.deny.iter().map(|network| (*network, Access::Denied));
        let limits = plan.limits.iter().map(|limit| {
            Limit::new(limit, previous.iter().find(|old| *old.name == limit.name), now)
        });
        Ok(Self {
            identifier: Identifier::new(&plan.client)?,
            access: Networks::new(exempt.chain(deny)),
            limits: limits.collect::<Result<_, _>>()?,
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
        let pod = plan.token_bucket.map(|bucket| {
            let bucket = tuning.token_bucket(bucket);
            let refill = Refill::new(bucket.rate, bucket.burst, now);
            match previous.and_then(|previous| previous.pod.as_ref()) {
                Some((old, balance)) => (refill.continuing(old), balance.clone()),
                None => (refill, Arc::default()),
            }
        });
        Ok(Self { plan, tuning, seed, untuned, pod })
    }

    pub(crate) fn succeed(
        &self,
        plan: Arc<Plan>,
        tuning: Tuning,
        now: Moment,
    ) -> Result<Self, PlanError> {
        Self::new(plan, tuning, self.seed, Some(self), now)
    }

    /// Saved tokens would let the old rate go on after a cut.
    pub(crate) fn forfeit_savings(&self, now: Moment) {
        if let Some((refill, bucket)) = &self.pod {
            bucket.forfeit(&refill.at(now), Cost::ONE);
        }
    }

    pub(crate) fn limits(&self) -> &[Limit] {
        &self.untuned.limits
    }

    pub(crate) fn identify<'a>(&self, head: &'a http::request::Parts, peer: IpAddr) -> Request<'a> {
        Request::new(head, self.untuned.identifier.address(peer, &head.headers))
    }

    pub(crate) fn access(&self, request: &Request) -> Option<Access> {
        self.untuned.access.get(request.address)
    }

    fn matching(&self, request: &Request) -> impl Iterator<Item = (usize, &Limit, HashedKey)> {
        let limits = self.limits().iter().enumerate();
        limits
            .filter(|(_, limit)| limit.mode != Mode::Bypass && limit.matcher.matches(request))
            .map(|(index, limit)| {
                (index, limit, limit.keyer.key(request, &self.untuned.identifier, &self.seed))
            })
    }

    /// Spends from every limit that matches and then from the pod's bucket, or from none.
    /// The pod's bucket is last so that a refused client cannot hold it empty, even briefly.
    pub(crate) fn spend(
        &self,
        request: &Request,
        cost: Cost,
        now: Moment,
    ) -> Result<Receipt, Refusal> {
        let mut receipt = Receipt { at: now, ..Receipt::default() };
        let mut matching = self.matching(request);
        while let Some((index, limit, key)) = matching.next() {
            let Err(wait) = limit.take(key, now) else {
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
            let waits = later_limits.filter_map(|(_, limit, key)| limit.wait(key, now));
            let retry_after = waits.chain(self.pod_wait(cost, now)).fold(wait, Duration::max);
            return Err(Refusal { by: Refuser::Limit(limit.name.clone()), retry_after });
        }
        if let Some((refill, bucket)) = &self.pod {
            if let Err(retry_after) = bucket.take(&refill.at(now), cost) {
                self.refund(&receipt);
                return Err(Refusal { by: Refuser::TokenBucket, retry_after });
            }
            receipt.pod = cost;
        }
        Ok(receipt)
    }

    fn pod_wait(&self, cost: Cost, now: Moment) -> Option<Duration> {
        let (refill, bucket) = self.pod.as_ref()?;
        refill.at(now).spend(bucket.mark(), cost).err()
    }

    /// The receipt must come from these rules.
    pub(crate) fn refund(&self, receipt: &Receipt) {
        for (index, key) in &receipt.limits {
            self.limits()[*index].refund(*key, receipt.at);
        }
        if let Some((_, bucket)) = &self.pod
            && receipt.pod > Cost::default()
        {
            bucket.refund(receipt.pod);
        }
    }
}
