//! Both stages together: what a proxy asks about each request.

mod admit;
mod fleet;
mod inspect;
mod reporter;
mod rules;
mod scheduler;
mod store;
mod terms;
mod usage;
mod verdict;
mod witness;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::header::LOCATION;
use parking_lot::Mutex;

pub use self::inspect::GateCounts;
pub use self::reporter::Reporter;
use self::rules::{Rules, Signals};
use self::scheduler::Scheduler;
pub use self::terms::{BodyTerms, HeaderTerms, Hold, PeerTerms};
pub use self::usage::Usage;
pub use self::verdict::{Answer, Bill, Outcome, Verdict, Visit};
use crate::Moment;
use crate::insight::Insight;
use crate::limits::errands::Errands;
use crate::limits::refusal::{Refusal, Refuser};
use crate::limits::store::Draw;
use crate::limits::tally::Tally;
use crate::plan::{Plan, PlanError, Tuning, When};
use crate::queue::Ticket;
use crate::request::{Head, Seed};
use crate::visitors::{Callers, Reply, Secrets, SetCookie, Terms, VOUCH_HEADER};

/// `W` is whatever the caller needs to resume a queued request.
pub struct Gate<W> {
    seed: Seed,
    rules: ArcSwap<Rules>,
    signals: Arc<Signals>,
    callers: Callers,
    errands: Errands,
    scheduler: Mutex<Scheduler<W>>,
    tallies: [Tally; Refuser::BUILT_IN.len()],
    insight: Mutex<Insight>,
    until_sample: AtomicU32,
    /// Each plan must take its balances from the one just before it.
    installing: Mutex<()>,
}

impl<W> Gate<W> {
    pub fn new(plan: Arc<Plan>, seed: Seed, now: Moment) -> Result<Self, PlanError> {
        let rules = Arc::new(Rules::new(plan, Tuning::NONE, seed, None, now)?);
        Ok(Self {
            seed,
            signals: rules.signals.clone(),
            scheduler: Mutex::new(Scheduler::new(rules.clone(), seed, now)),
            rules: ArcSwap::new(rules),
            callers: Callers::new(seed, now),
            errands: Errands::new(now),
            tallies: Default::default(),
            insight: Mutex::default(),
            until_sample: AtomicU32::new(0),
            installing: Mutex::default(),
        })
    }

    /// Swaps the parameters and keeps the balances. On an error nothing changes.
    /// Call [`Self::advance`] afterwards: a new pace can end waits.
    pub fn install(&self, plan: Arc<Plan>, tuning: Tuning, now: Moment) -> Result<(), PlanError> {
        let installing = self.installing.lock();
        let previous = self.rules.load_full();
        let rules = Rules::new(plan, tuning, self.seed, Some(&previous), now)?;
        if !rules.plan.pardoned.is_empty() && rules.plan.pardoned != previous.plan.pardoned {
            let is_pardoned = |slot| self.seed.tag(slot).is_within(&rules.plan.pardoned);
            self.scheduler.lock().reputations.pardon(is_pardoned, now);
        }
        self.enact(rules, tuning.rate < previous.tuning.rate, now);
        drop(installing);
        self.follow_capacity(now);
        Ok(())
    }

    /// Derives the stages anew, if what is learned has changed.
    fn follow_capacity(&self, now: Moment) {
        let _installing = self.installing.lock();
        let new = self.scheduler.lock().new_capacity();
        if let Some(q) = new {
            self.enact(self.rules.load().with_capacity(q, now), false, now);
        }
    }

    fn enact(&self, rules: Rules, is_cut: bool, now: Moment) {
        let rules = Arc::new(rules);
        if let Some(pod) = rules.pod.as_ref().filter(|_| is_cut) {
            pod.forfeit_savings(now);
        }
        self.scheduler.lock().install(rules.clone(), is_cut, now);
        self.rules.store(rules);
    }

    /// A key set that no longer parses stays as it was.
    pub fn install_secrets(&self, secrets: &Secrets) {
        self.callers.install(secrets);
    }

    /// What keeps the plan in force from verifying callers, if anything does.
    pub fn secret_trouble(&self) -> Option<String> {
        self.callers.trouble(&self.rules.load().plan)
    }

    /// As they were installed.
    pub fn in_force(&self) -> (Arc<Plan>, Tuning) {
        let rules = self.rules.load();
        (rules.installed.clone(), rules.tuning)
    }

    /// That plan at the Q in force. `None` while its stages are open.
    pub fn stages(&self) -> Option<Arc<Plan>> {
        Some(self.rules.load().plan.clone()).filter(|plan| !plan.is_open())
    }

    /// The tuning in force, within the pod's share of the fleet's rate.
    pub fn effective_tuning(&self) -> Tuning {
        self.rules.load().effective
    }

    /// The address behind any trusted proxies.
    pub fn client<'a>(&self, head: impl Into<Head<'a>>, peer: IpAddr) -> IpAddr {
        self.rules.load().identify(head.into(), peer).address
    }

    pub fn header_terms(&self) -> HeaderTerms {
        HeaderTerms(self.rules.load())
    }

    pub fn peer_terms(&self, peer: IpAddr) -> PeerTerms {
        self.rules.load().peer_terms(peer.to_canonical())
    }

    /// Call it once for each connection, with the terms of its client.
    pub fn admit_connection(&self, terms: &PeerTerms, now: Moment) -> bool {
        self.rules.load().admit_connection(terms, &self.seed, now)
    }

    pub fn body_terms<'a>(&self, head: impl Into<Head<'a>>, peer: IpAddr) -> BodyTerms {
        self.rules.load().body_terms(head.into(), peer)
    }

    /// How long the app may take to answer.
    pub fn response_timeout(&self) -> Duration {
        self.rules.load().connections().response_timeout
    }

    /// `holders` slow clients each keep a request in the app. `senders` of them are still sending.
    pub fn hold(&self, holders: usize, senders: usize, now: Moment) -> Hold {
        self.scheduler.lock().tick(now).hold(holders, senders, now)
    }

    /// What to answer a refused request with.
    pub fn reply<'a>(
        &self,
        refusal: &Refusal,
        head: impl Into<Head<'a>>,
        peer: IpAddr,
        now: Moment,
    ) -> Reply {
        let rules = self.rules.load();
        let mut request = rules.identify(head.into(), peer);
        let mut treatment = Default::default();
        if rules
            .plan
            .routes
            .iter()
            .any(|route| route.challenge.is_some() || route.reserve.is_some())
        {
            // A route may match by tier.
            self.identify(&rules, &mut request, now);
            treatment = rules.treatment(&request);
        }
        let terms = Terms {
            challenge: rules.challenge(&treatment),
            valid_for: rules.plan.challenge.valid_for,
            may_reload: treatment.challenge != Some(When::Never),
        };
        let reply = self.callers.reply(refusal, &request, terms, now);
        self.note_reply(refusal, &reply, now);
        reply
    }

    /// The cookie that brings a page's assets in after it, on any pod.
    pub fn cookie(&self, visit: &Visit, answer: Answer, now: Moment) -> Option<SetCookie> {
        let passage = visit.passage.as_ref()?;
        let is_redirect = answer.status.is_redirection() && answer.headers.contains_key(LOCATION);
        self.callers.renew(&passage.caller, passage.renewal?, (is_redirect, answer.headers), now)
    }

    /// Ends every wait that is over, and says when to call again. Also call it after a request is
    /// queued or finished. `resume` must not call the gate.
    pub fn advance(&self, now: Moment, mut resume: impl FnMut(W, Outcome)) -> Option<Moment> {
        self.scheduler.lock().advance(now, |waiter, client, outcome| {
            if let Outcome::Refused(refusal) = &outcome
                && !refusal.is_detour()
            {
                self.note_refusal(&self.rules.load(), refusal, client, now);
            }
            resume(waiter, outcome);
        })
    }

    /// Frees the place of a caller who has gone, and refunds it. `None` if its wait had ended.
    pub fn leave(&self, ticket: Ticket) -> Option<W> {
        self.scheduler.lock().leave(ticket)
    }

    /// Treats a request as long-lived from now on. Call [`Self::advance`] afterwards.
    pub fn prolong(&self, visit: &mut Visit, now: Moment) {
        visit.passage.iter_mut().for_each(|passage| passage.route = None);
        self.abandon(visit, now);
    }

    /// The same for one whose caller has most likely gone. How long it waited tells of the app.
    pub fn abandon(&self, visit: &mut Visit, now: Moment) {
        self.scheduler.lock().finish(visit, None, now);
        (visit.is_long_lived, visit.takes_slot, visit.passage) = (true, false, None);
    }

    /// The app has answered, or never will. Says whether [`Self::advance`] is needed, and hands
    /// over the bill of a request whose cost was not known beforehand.
    pub fn finish(
        &self,
        mut visit: Visit,
        answer: Option<Answer>,
        now: Moment,
    ) -> (bool, Option<Box<Bill>>) {
        let mut bill = visit.bill.take();
        if let Some(bill) = &mut bill {
            bill.began = visit.began;
            answer.into_iter().for_each(|answer| bill.hear(answer, now));
        }
        if let Some(answer) = answer.filter(|answer| answer.headers.contains_key(VOUCH_HEADER)) {
            let plan = &self.rules.load().plan;
            if self.callers.hear_app(plan, visit.session, answer.headers, now) {
                self.signals.has_urgent_news.store(true, Relaxed);
            }
        }
        if visit.passage.is_none() {
            return (false, bill);
        }
        let mut scheduler = self.scheduler.lock();
        scheduler.tick(now).finish(&visit, answer.map(|answer| answer.status), now);
        let (has_work, has_learned) = (scheduler.has_work(), scheduler.new_capacity().is_some());
        drop(scheduler);
        if has_learned {
            self.follow_capacity(now);
        }
        (has_work, bill)
    }

    /// At the end of the response. `body_bytes` is what the request's body came to.
    /// Returns what a shared store must be charged too.
    pub fn settle(&self, bill: &Bill, body_bytes: u64, now: Moment) -> Vec<Draw> {
        let Some(route) = bill.route.map(|index| &bill.rules.routes()[index]) else {
            return Vec::new();
        };
        let undeclared = body_bytes.saturating_sub(bill.declared_bytes);
        let extra = route.extra(bill.stated, undeclared, now.since(bill.began));
        // The rules may have changed meanwhile. Balances outlast them, and the new rate applies.
        let rules = self.rules.load();
        rules.charge(&bill.rules, &bill.receipt, extra, now);
        if let Some(pod) = &rules.pod {
            pod.charge(extra.saturating_sub(bill.advance), now);
            pod.refund(bill.advance.saturating_sub(extra));
        }
        let unpaid = extra.saturating_sub(bill.advance).requests();
        self.scheduler.lock().reputations.charge(&bill.caller, unpaid, unpaid);
        bill.rules.draws(&bill.receipt, Some(extra))
    }
}
