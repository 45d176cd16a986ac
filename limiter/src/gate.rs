//! Both stages together: what a proxy asks about each request.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::request::Parts;
use parking_lot::Mutex;

use crate::plan::Mode;
use crate::queue::{Exit, Offer, Pace, Queue};
use crate::request::Request;
use crate::rules::{Access, Receipt, Rules};
use crate::{Cost, LimitCounts, Moment, Plan, PlanError, Seed, Ticket, Tuning};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Forward it; the gate keeps no account of it.
    Unmetered,
    /// Forward it, and call [`Gate::finish`] once the app has answered.
    Admitted,
    /// [`Gate::advance`] will hand back its waiter. Call [`Gate::leave`] if the caller goes first.
    Queued(Ticket),
    Refused(Refusal),
}

/// How a wait in the queue ended.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// As [`Verdict::Admitted`].
    Admitted,
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub by: Refuser,
    /// After this long the same request passes, if nobody else takes its place.
    pub retry_after: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refuser {
    Deny,
    Limit(Arc<str>),
    TokenBucket,
    Queue,
}

impl Refuser {
    /// The policy field that is behind the refusal.
    pub fn name(&self) -> &str {
        match self {
            Self::Deny => "deny",
            Self::Limit(name) => name,
            Self::TokenBucket => "tokenBucket",
            Self::Queue => "leakyBucket",
        }
    }
}

/// The refusers that every plan has, in the order of [`Gate::tallies`].
const BUILT_IN: [Refuser; 3] = [Refuser::Deny, Refuser::TokenBucket, Refuser::Queue];

#[derive(Clone, Debug, PartialEq)]
pub struct GateCounts {
    /// The built-in refusers, then the plan's limits.
    pub limits: Vec<LimitCounts>,
    pub waiting: usize,
}

struct Parked<W> {
    waiter: W,
    receipt: Receipt,
    rules: Arc<Rules>,
}

/// `W` is whatever the caller needs to resume a queued request.
pub struct Gate<W> {
    rules: ArcSwap<Rules>,
    queue: Mutex<Queue<Parked<W>>>,
    /// Refusals, and refusals in shadow.
    tallies: [[AtomicU64; 2]; BUILT_IN.len()],
    /// Each plan must take its balances from the one just before it.
    installing: Mutex<()>,
}

impl<W> Gate<W> {
    pub fn new(plan: Arc<Plan>, seed: Seed, now: Moment) -> Result<Self, PlanError> {
        let rules = Rules::new(plan, Tuning::NONE, seed, None, now)?;
        Ok(Self {
            queue: Mutex::new(Queue::new(Pace::new(&rules.plan, Tuning::NONE))),
            rules: ArcSwap::from_pointee(rules),
            tallies: Default::default(),
            installing: Mutex::default(),
        })
    }

    /// Swaps the parameters and keeps the balances. On an error nothing changes.
    /// Call [`Self::advance`] afterwards: a new pace can end waits.
    pub fn install(&self, plan: Arc<Plan>, tuning: Tuning, now: Moment) -> Result<(), PlanError> {
        let _installing = self.installing.lock();
        let previous = self.rules.load_full();
        let rules = previous.succeed(plan, tuning, now)?;
        let is_cut = tuning.rate < previous.tuning.rate;
        if is_cut {
            rules.forfeit_savings(now);
        }
        self.queue.lock().set_pace(Pace::new(&rules.plan, tuning), is_cut, now);
        self.rules.store(Arc::new(rules));
        Ok(())
    }

    pub fn in_force(&self) -> (Arc<Plan>, Tuning) {
        let rules = self.rules.load();
        (rules.plan.clone(), rules.tuning)
    }

    /// `waiter` is called only if the request has to wait.
    pub fn admit(
        &self,
        head: &Parts,
        peer: IpAddr,
        now: Moment,
        waiter: impl FnOnce() -> W,
    ) -> Verdict {
        let rules = self.rules.load();
        if rules.plan.mode == Mode::Bypass {
            return Verdict::Unmetered;
        }
        let request = rules.identify(head, peer);
        let cost = Cost::ONE;
        let spent = match rules.access(&request) {
            Some(Access::Exempt) => return Verdict::Unmetered,
            Some(Access::Denied) => Err(Refusal { by: Refuser::Deny, retry_after: Duration::ZERO }),
            None => self.spend(&rules, &request, cost, now),
        };
        if rules.plan.mode == Mode::Shadow {
            self.rehearse(&rules, spent, cost, now);
            return Verdict::Unmetered;
        }
        let receipt = match spent {
            Ok(receipt) => receipt,
            Err(refusal) => return Verdict::Refused(self.count(refusal)),
        };
        let mut queue = self.queue.lock();
        match queue.offer(cost, now) {
            Offer::Pass => Verdict::Admitted,
            Offer::Wait => {
                let parked = Parked { waiter: waiter(), receipt, rules: Arc::clone(&rules) };
                Verdict::Queued(queue.push(parked, cost, now))
            }
            Offer::Full { retry_after } => {
                rules.refund(&receipt);
                Verdict::Refused(self.count(Refusal { by: Refuser::Queue, retry_after }))
            }
        }
    }

    /// Stage 1, with a retry time that stage 2 will honour too.
    fn spend(
        &self,
        rules: &Rules,
        request: &Request,
        cost: Cost,
        now: Moment,
    ) -> Result<Receipt, Refusal> {
        rules.spend(request, cost, now).map_err(|refusal| {
            let queue_wait = self.queue.lock().wait_for_place(now).unwrap_or_default();
            Refusal { retry_after: refusal.retry_after.max(queue_wait), ..refusal }
        })
    }

    fn rehearse(&self, rules: &Rules, spent: Result<Receipt, Refusal>, cost: Cost, now: Moment) {
        match spent {
            Ok(_) if self.queue.lock().rehearse(cost, now) => {}
            Ok(receipt) => {
                rules.refund(&receipt);
                self.tally(&Refuser::Queue, true);
            }
            Err(refusal) => self.tally(&refusal.by, true),
        }
    }

    fn tally(&self, by: &Refuser, shadow: bool) {
        if let Some(index) = BUILT_IN.iter().position(|refuser| refuser == by) {
            self.tallies[index][usize::from(shadow)].fetch_add(1, Relaxed);
        }
    }

    fn count(&self, refusal: Refusal) -> Refusal {
        self.tally(&refusal.by, false);
        refusal
    }

    /// Ends every wait that is over, and says when to call again. Also call it after a request is
    /// queued or finished. `resume` must not call the gate.
    pub fn advance(&self, now: Moment, mut resume: impl FnMut(W, Outcome)) -> Option<Moment> {
        let mut queue = self.queue.lock();
        while let Some(exit) = queue.pop(now) {
            match exit {
                Exit::Released(parked) => resume(parked.waiter, Outcome::Admitted),
                Exit::Expired(parked) => {
                    parked.rules.refund(&parked.receipt);
                    let retry_after = queue.wait_for_place(now).unwrap_or_default();
                    let refusal = self.count(Refusal { by: Refuser::Queue, retry_after });
                    resume(parked.waiter, Outcome::Refused(refusal));
                }
            }
        }
        queue.next_exit()
    }

    /// Frees the place of a caller who has gone, and refunds it. `None` if its wait had ended.
    pub fn leave(&self, ticket: Ticket) -> Option<W> {
        let parked = self.queue.lock().remove(ticket)?;
        parked.rules.refund(&parked.receipt);
        Some(parked.waiter)
    }

    /// Says whether anyone is waiting, and so whether [`Self::advance`] is needed.
    pub fn finish(&self, now: Moment) -> bool {
        let mut queue = self.queue.lock();
        queue.finish(now);
        queue.len() > 0
    }

    pub fn counts(&self) -> GateCounts {
        let built_in = BUILT_IN.iter().zip(&self.tallies).map(|(by, [refused, shadowed])| {
            let (refused, shadowed) = (refused.load(Relaxed), shadowed.load(Relaxed));
            LimitCounts { name: by.name().into(), refused, shadowed, overflows: 0 }
        });
        let rules = self.rules.load();
        GateCounts {
            limits: built_in.chain(rules.limits().iter().map(|limit| limit.counts())).collect(),
            waiting: self.queue.lock().len(),
        }
    }
}
