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

pub use self::inspect::{GateCounts, HangingRoutes};
pub use self::reporter::Reporter;
use self::rules::{Rules, Signals};
use self::scheduler::Scheduler;
pub use self::terms::{BodyTerms, HeaderTerms, Hold, PeerTerms};
pub use self::usage::Usage;
pub use self::verdict::{Answer, Bill, Ending, Outcome, Verdict, Visit};
use crate::insight::Insight;
use crate::limits::refusal::{Refusal, Refuser};
use crate::limits::store::Draw;
use crate::limits::tally::Tally;
use crate::limits::well_known::WellKnownLimits;
use crate::plan::{Mode, Plan, PlanError, Tuning, When};
use crate::queue::Ticket;
use crate::request::{Head, Seed};
use crate::visitors::{
    Callers, Page, Purpose, Reply, Scope, Secrets, SetCookie, Terms, VOUCH_HEADER,
};
use crate::{Cost, Moment};

/// `W` is whatever the caller needs to resume a queued request.
pub struct Gate<W> {
    seed: Seed,
    rules: ArcSwap<Rules>,
    signals: Arc<Signals>,
    callers: Callers,
    well_known: WellKnownLimits,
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
            well_known: WellKnownLimits::new(now),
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

    /// Whether to close a connection after this response, so that its caller finds a pod with room.
    pub fn sends_away(&self, peer: IpAddr, opened: Moment, now: Moment) -> bool {
        if !self.signals.has_roomy_peers.load(Relaxed) {
            return false;
        }
        let mut scheduler = self.scheduler.lock();
        let spreading = &scheduler.tick(now).spreading;
        self.signals.has_roomy_peers.store(spreading.has_roomy_peers(now), Relaxed);
        let rules = self.rules.load();
        // A mesh's proxy would only connect to this pod again.
        rules.plan.mode == Mode::Enforce
            && !rules.identifier().is_mesh_proxy(peer)
            && spreading.sends_away(opened, now)
    }

    /// What to answer a refused request with.
    pub fn reply<'a>(
        &self,
        refusal: &Refusal,
        head: impl Into<Head<'a>>,
        peer: IpAddr,
        now: Moment,
    ) -> Reply {
        let head = head.into();
        if !refusal.is_immediate && !refusal.is_detour {
            self.sample_late_refusal(head, peer, now);
        }
        let reply = match refusal.by {
            Refuser::TokenBucket | Refuser::Queue | Refuser::Challenge => {
                self.offer(refusal, head, peer, now)
            }
            _ => Reply { page: Page::still(head), cookie: None },
        };
        self.note_reply(refusal, &reply, now);
        reply
    }

    /// A way in, which only a lack of room or of proof earns.
    fn offer(&self, refusal: &Refusal, head: Head, peer: IpAddr, now: Moment) -> Reply {
        let rules = self.rules.load();
        let mut request = rules.identify(head, peer);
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
            scope: Scope::of(&request, &rules.plan),
        };
        self.callers.reply(refusal, &request, terms, now)
    }

    /// The cookie that carries a page's visit to any pod, or now and then a renewed solution.
    pub fn cookie(&self, visit: &Visit, answer: Answer, now: Moment) -> Option<SetCookie> {
        let of_visit = || {
            let candidate = visit.candidate.as_ref()?;
            let is_redirect =
                answer.status.is_redirection() && answer.headers.contains_key(LOCATION);
            Some(self.callers.renew(&candidate.caller, candidate.renewal?, is_redirect, now))
        };
        visit.pass.as_deref().copied().or_else(of_visit)?.with(answer.headers)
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
    pub fn leave(&self, ticket: Ticket, now: Moment) -> Option<W> {
        self.scheduler.lock().tick(now).leave(ticket, now)
    }

    /// The caller of an admitted request has gone. Its seat stays taken until [`Self::finish`].
    pub fn abandon(&self, visit: &mut Visit, now: Moment) {
        if !std::mem::replace(&mut visit.has_left, true) && visit.candidate.is_some() {
            self.scheduler.lock().tick(now).note_departure(visit, now);
        }
    }

    /// For a request that goes on, but not as the app's work: it has become a tunnel, or waits for
    /// its reader. Says whether [`Self::advance`] is needed.
    pub fn free_seat(&self, visit: &mut Visit, now: Moment) -> bool {
        let has_seat = visit.candidate.as_ref().is_some_and(|candidate| candidate.seat.is_some());
        has_seat
            && self.schedule_with(now, |scheduler| scheduler.free_seat(visit, Ending::Whole, now))
    }

    /// The head of the app's response has come. Says whether [`Self::advance`] is needed, and hands
    /// over the bill of a request whose cost was not known beforehand.
    pub fn hear_answer(
        &self,
        visit: &mut Visit,
        answer: Answer,
        now: Moment,
    ) -> (bool, Option<Box<Bill>>) {
        visit.status = Some(answer.status);
        let mut bill = visit.take_bill();
        bill.iter_mut().for_each(|bill| bill.hear(answer, now));
        if answer.headers.contains_key(VOUCH_HEADER)
            && self.callers.hear_app(&self.rules.load().plan, visit.session, answer.headers, now)
        {
            self.signals.has_urgent_news.store(true, Relaxed);
        }
        let is_page = visit.candidate.as_ref().is_some_and(|it| it.purpose == Purpose::Page);
        let matters = is_page || visit.takes_slot;
        (matters && self.schedule_with(now, |scheduler| scheduler.hear(visit, now)), bill)
    }

    /// Says whether [`Self::advance`] is needed, and hands over the bill if no answer has.
    pub fn finish(
        &self,
        mut visit: Visit,
        ending: Ending,
        now: Moment,
    ) -> (bool, Option<Box<Bill>>) {
        let has_work = visit.candidate.is_some()
            && self.schedule_with(now, |scheduler| scheduler.finish(&mut visit, ending, now));
        (has_work, visit.take_bill())
    }

    /// Says whether anyone waits.
    fn schedule_with(&self, now: Moment, act: impl FnOnce(&mut Scheduler<W>)) -> bool {
        let mut scheduler = self.scheduler.lock();
        act(scheduler.tick(now));
        let has_work = scheduler.has_work();
        let has_learned = scheduler.new_capacity().is_some();
        drop(scheduler);
        if has_learned {
            self.follow_capacity(now);
        }
        has_work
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
            // The work is done, so a larger debt would only keep an idle app from its users.
            let most = rules.rate.filter(|_| rules.plan.derived.token_rate).map_or(extra, Cost::of);
            pod.charge(extra.saturating_sub(bill.advance).min(most), now);
            pod.refund(bill.advance.saturating_sub(extra));
        }
        let unpaid = extra.saturating_sub(bill.advance).requests();
        self.scheduler.lock().reputations.charge(&bill.caller, unpaid, unpaid, bill.priority);
        bill.rules.draws(&bill.receipt, Some(extra))
    }
}
