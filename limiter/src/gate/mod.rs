//! Both stages together: what a proxy asks about each request.

mod fleet;
mod inspect;
mod store;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::HeaderMap;
use parking_lot::Mutex;

pub use self::inspect::GateCounts;
use crate::caller::{Callers, Invitation, Secrets, VOUCH_HEADER};
use crate::class::Class;
use crate::fleet::Draw;
use crate::fleet::store::Voucher;
use crate::insight::Insight;
use crate::key::Looks;
use crate::plan::{Mode, When};
use crate::pricing::{Quote, Release, RouteKeys};
use crate::request::Request;
use crate::route::declared_length;
use crate::rules::{Access, Rules, Signals};
use crate::standing::{Proof, Sighting};
use crate::tally::Tally;
use crate::triage::{Applicant, Triage};
use crate::verdict::Lesson;
use crate::{Answer, Bill, BodyTerms, Cost, Moment, Outcome, PeerTerms, Plan, PlanError};
use crate::{Head, HeaderTerms, Hold, Refusal, Refuser, Seed, Tag, Ticket, Tuning, Verdict, Visit};

/// `W` is whatever the caller needs to resume a queued request.
pub struct Gate<W> {
    seed: Seed,
    rules: ArcSwap<Rules>,
    signals: Arc<Signals>,
    callers: Callers,
    triage: Mutex<Triage<W>>,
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
            triage: Mutex::new(Triage::new(rules.clone())),
            rules: ArcSwap::new(rules),
            callers: Callers::new(seed, now),
            tallies: Default::default(),
            insight: Mutex::default(),
            until_sample: AtomicU32::new(0),
            installing: Mutex::default(),
        })
    }

    /// Swaps the parameters and keeps the balances. On an error nothing changes.
    /// Call [`Self::advance`] afterwards: a new pace can end waits.
    pub fn install(&self, plan: Arc<Plan>, tuning: Tuning, now: Moment) -> Result<(), PlanError> {
        let _installing = self.installing.lock();
        let previous = self.rules.load_full();
        let rules = Rules::new(plan, tuning, self.seed, Some(&previous), now)?;
        if !rules.plan.pardoned.is_empty() && rules.plan.pardoned != previous.plan.pardoned {
            let is_pardoned = |slot| self.seed.tag(slot).is_within(&rules.plan.pardoned);
            self.triage.lock().standings.pardon(is_pardoned, now);
        }
        self.enact(rules, tuning.rate < previous.tuning.rate, now);
        Ok(())
    }

    fn enact(&self, rules: Rules, is_cut: bool, now: Moment) {
        let rules = Arc::new(rules);
        if let Some(pod) = rules.pod.as_ref().filter(|_| is_cut) {
            pod.forfeit_savings(now);
        }
        self.triage.lock().install(rules.clone(), is_cut, now);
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

    pub fn in_force(&self) -> (Arc<Plan>, Tuning) {
        let rules = self.rules.load();
        (rules.plan.clone(), rules.tuning)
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
        self.triage.lock().hold(holders, senders, now)
    }

    /// `waiter` is called only if the request has to wait.
    pub fn admit<'a>(
        &self,
        head: impl Into<Head<'a>>,
        peer: IpAddr,
        now: Moment,
        waiter: impl FnOnce() -> W,
    ) -> Verdict {
        let rules = self.rules.load();
        if rules.plan.mode == Mode::Bypass {
            return Verdict::Unmetered;
        }
        let mut request = rules.identify(head.into(), peer);
        let verdict = match rules.access(request.address) {
            Some(Access::Exempt) => Verdict::Unmetered,
            Some(Access::Denied) => Verdict::Refused(Refusal::new(Refuser::Deny, Duration::ZERO)),
            None => self.judge(&rules, &mut request, waiter, now),
        };
        self.sample(&rules, &request, peer, matches!(verdict, Verdict::Refused(_)), now);
        let Verdict::Refused(refusal) = &verdict else { return verdict };
        self.note_refusal(&rules, refusal, Tag::of_address(request.subscriber), now);
        if rules.plan.mode == Mode::Shadow { Verdict::Unmetered } else { verdict }
    }

    fn judge(
        &self,
        rules: &Arc<Rules>,
        request: &mut Request,
        waiter: impl FnOnce() -> W,
        now: Moment,
    ) -> Verdict {
        let is_known = |client| self.triage.lock().standings.is_known(client, now);
        let caller = self.callers.identify(rules, request, is_known, now);
        request.verified = caller.verified;
        let request = &*request;
        if rules.plan.challenge.when == When::Always && caller.proof < Proof::Solution {
            let refusal = Refusal::new(Refuser::Challenge, Duration::ZERO);
            return Verdict::Refused(Refusal { proof: caller.proof, ..refusal });
        }
        let route = rules.route(request);
        let configured = route.and_then(|(_, route)| route.cost(request));
        let mut allowance = None;
        let spent = rules.spend(request, configured.unwrap_or(Cost::ONE), &mut allowance, now);
        let metered = route.filter(|(_, route)| route.is_metered()).zip(spent.as_ref().ok());
        let bill = metered.map(|((index, route), receipt)| {
            Box::new(Bill {
                rules: rules.clone(),
                route: index,
                receipt: receipt.clone(),
                client: caller.client,
                began: now,
                declared_bytes: declared_length(request),
                advance: route.usual_extra(),
                stated: Cost::default(),
            })
        });
        let advance = bill.as_ref().map_or(Cost::default(), |bill| bill.advance);
        let is_long_lived = route.is_some_and(|(_, route)| route.plan.long_lived);
        let mut visit = Visit {
            class: if caller.proof == Proof::Verified { Class::Trusted } else { Class::Unknown },
            is_long_lived,
            allowance,
            client: Tag::of_address(request.subscriber),
            began: now,
            takes_slot: false,
            session: caller.session,
            lesson: None,
            bill,
            voucher: (spent.as_ref().ok())
                .filter(|receipt| rules.stored(receipt).next().is_some())
                .map(|receipt| {
                    let (rules, receipt) = (rules.clone(), receipt.clone());
                    Box::new(Voucher { rules, receipt, tokens: Cost::default() })
                }),
        };
        let is_free = configured == Some(Cost::default()) && visit.bill.is_none();
        if rules.rate.is_none() || is_free {
            return spent.map_or_else(Verdict::Refused, |_| Verdict::Admitted(visit));
        }
        let cost = configured.unwrap_or(Cost::ONE) + advance;
        let url = self.seed.quick_hash((
            request.head.path(),
            request.head.query(),
            request.head.method(),
        ));
        let is_learned = configured.is_none() && !is_long_lived;
        visit.takes_slot = !is_long_lived && rules.plan.mode == Mode::Enforce;
        visit.lesson = Some(Lesson {
            client: caller.client,
            url,
            quote: Quote::fixed(cost),
            release: Release::default(),
            route: None,
        });
        let seen = Sighting {
            client: caller.client,
            url,
            looks: || Looks::of(request, &self.seed),
            proof: caller.proof,
            is_spared: caller.proof < Proof::Solution && rules.identifier().trusts(request.address)
                || rules.is_pardoned(request.address),
            cost,
        };
        let priority = route.map(|(_, route)| route.plan.priority).unwrap_or_default();
        let mut triage = self.triage.lock();
        if let Some(lesson) = visit.lesson.as_mut().filter(|_| is_learned) {
            lesson.route =
                Some(triage.pricing.recent_routes.get(url, || RouteKeys::of(request, &self.seed)));
        }
        triage.admit(Applicant { rules, spent, seen, priority, visit }, waiter, now)
    }

    /// What to send with a refusal of this request. Only a lack of room or of proof earns one.
    pub fn invite<'a>(
        &self,
        refusal: &Refusal,
        head: impl Into<Head<'a>>,
        peer: IpAddr,
        now: Moment,
    ) -> Option<Invitation> {
        if !matches!(refusal.by, Refuser::TokenBucket | Refuser::Queue | Refuser::Challenge) {
            return None;
        }
        let rules = self.rules.load();
        let request = rules.identify(head.into(), peer);
        self.callers.invite(&rules.plan, &request, refusal.proof, refusal.is_pressed, now)
    }

    /// Ends every wait that is over, and says when to call again. Also call it after a request is
    /// queued or finished. `resume` must not call the gate.
    pub fn advance(&self, now: Moment, mut resume: impl FnMut(W, Outcome)) -> Option<Moment> {
        self.triage.lock().advance(now, |waiter, client, outcome| {
            if let Outcome::Refused(refusal) = &outcome {
                self.note_refusal(&self.rules.load(), refusal, client, now);
            }
            resume(waiter, outcome);
        })
    }

    /// Frees the place of a caller who has gone, and refunds it. `None` if its wait had ended.
    pub fn leave(&self, ticket: Ticket) -> Option<W> {
        self.triage.lock().leave(ticket)
    }

    /// Treats a request as long-lived from now on. Call [`Self::advance`] afterwards.
    pub fn prolong(&self, visit: &mut Visit, now: Moment) {
        visit.lesson.iter_mut().for_each(|lesson| lesson.route = None);
        self.triage.lock().finish(visit, None, now);
        (visit.is_long_lived, visit.takes_slot, visit.lesson) = (true, false, None);
    }

    /// The app has answered, or never will. Says whether [`Self::advance`] is needed, and hands
    /// over the bill of a request on a metered route.
    pub fn finish(
        &self,
        mut visit: Visit,
        answer: Option<Answer>,
        now: Moment,
    ) -> (bool, Option<Box<Bill>>) {
        let mut bill = visit.bill.take();
        if let Some(bill) = &mut bill {
            bill.began = visit.began;
            let route = &bill.rules.routes()[bill.route];
            bill.stated =
                answer.map(|answer| route.stated_cost(answer.headers)).unwrap_or_default();
        }
        if let Some(answer) = answer.filter(|answer| answer.headers.contains_key(VOUCH_HEADER)) {
            let plan = &self.rules.load().plan;
            if self.callers.hear_app(plan, visit.session, answer.headers, now) {
                self.signals.has_urgent_news.store(true, Relaxed);
            }
        }
        if visit.lesson.is_none() {
            return (false, bill);
        }
        let mut triage = self.triage.lock();
        triage.finish(&visit, answer.map(|answer| answer.status.is_client_error()), now);
        (triage.has_work(), bill)
    }

    /// At the end of the response. `body_bytes` is what the request's body came to.
    /// Returns what a shared store must be charged too.
    pub fn settle(&self, bill: &Bill, body_bytes: u64, now: Moment) -> Vec<Draw> {
        let undeclared = body_bytes.saturating_sub(bill.declared_bytes);
        let route = &bill.rules.routes()[bill.route];
        let extra = route.extra(bill.stated, undeclared, now.since(bill.began));
        // The rules may have changed meanwhile. Balances outlast them, and the new rate applies.
        let rules = self.rules.load();
        rules.charge(&bill.rules, &bill.receipt, extra, now);
        if let Some(pod) = &rules.pod {
            pod.charge(extra.saturating_sub(bill.advance), now);
            pod.refund(bill.advance.saturating_sub(extra));
        }
        self.triage.lock().standings.charge(bill.client, extra.saturating_sub(bill.advance));
        bill.rules.draws(&bill.receipt, Some(extra))
    }

    /// Removes the headers by which the app speaks to Weir. Neither side may show them to the other.
    pub fn strip_private_headers(&self, headers: &mut HeaderMap) {
        for name in self.rules.load().private_headers() {
            headers.remove(name);
        }
    }
}
