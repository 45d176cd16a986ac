//! The decision on one request.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Gate;
use super::rules::{Access, Receipt, Rules, Stop};
use super::scheduler::Entrant;
use super::verdict::{Bill, Outcome, Passage, Verdict, Visit, Voucher};
use crate::capacity::{Quote, RouteKeys};
use crate::class::{Class, Rung};
use crate::limits::refusal::{Refusal, Refuser};
use crate::limits::reserves::Reserve;
use crate::limits::route::{Treatment, declared_length};
use crate::plan::{Mode, When};
use crate::request::errand::Errand;
use crate::request::fingerprint::fingerprint;
use crate::request::reserved::Reserved;
use crate::request::{Head, Request};
use crate::visitors::{Arrival, Caller, Purpose, Renewal};
use crate::{Cost, Moment};

/// A request on its way through the gate.
struct Case<'a, 'h> {
    rules: &'a Arc<Rules>,
    request: &'a Request<'h>,
    caller: Caller,
    purpose: Purpose,
    treatment: Treatment,
    /// The errand as which it has passed a challenge.
    errand: Option<Errand>,
    /// What its route says that it costs.
    configured: Option<Cost>,
    now: Moment,
}

/// What named limits have made of it.
struct Spent {
    visit: Visit,
    receipt: Receipt,
    stop: Option<Stop>,
}

impl Case<'_, '_> {
    fn spend(&self) -> Spent {
        let Self { rules, request, caller, treatment, now, .. } = *self;
        let (mut receipt, mut allowance) =
            (Receipt::new(self.configured.unwrap_or(Cost::ONE), now), None);
        let stop = rules.spend(request, &mut receipt, &mut allowance).err();
        let route = treatment.priced_by.filter(|index| rules.routes()[*index].is_metered());
        let has_bill =
            stop.is_none() && (route.is_some() || rules.refundable(&receipt).next().is_some());
        let bill = has_bill.then(|| {
            Box::new(Bill {
                rules: rules.clone(),
                route,
                receipt: receipt.clone(),
                caller,
                began: now,
                declared_bytes: declared_length(request),
                advance: route.map(|index| rules.routes()[index].usual_extra()).unwrap_or_default(),
                stated: Cost::default(),
                stored: Vec::new(),
                refunds: Vec::new(),
            })
        });
        let is_stored = stop.is_none() && rules.stored(&receipt).next().is_some();
        let voucher = || Voucher {
            rules: rules.clone(),
            receipt: receipt.clone(),
            taken: Default::default(),
        };
        let visit = Visit {
            class: if caller.rung == Rung::Verified { Class::Trusted } else { Class::Unknown },
            is_long_lived: treatment.long_lived == Some(true),
            allowance,
            client: request.tag,
            began: now,
            takes_slot: false,
            session: caller.session,
            passage: None,
            bill,
            voucher: is_stored.then(|| Box::new(voucher())),
        };
        Spent { visit, receipt, stop }
    }
}

impl<W> Gate<W> {
    /// `waiter` is called only if the request has to wait.
    pub fn admit<'a>(
        &self,
        head: impl Into<Head<'a>>,
        peer: IpAddr,
        now: Moment,
        waiter: impl FnOnce() -> W,
    ) -> Verdict {
        let (rules, head) = (self.rules.load(), head.into());
        let reserved = Reserved::of(head);
        if reserved.is_none() && rules.plan.mode == Mode::Bypass {
            return Verdict::Unmetered;
        }
        let mut request = rules.identify(head, peer);
        let is_denied = || rules.access_of(&request) == Some(Access::Denied);
        let is_reload = match reserved {
            None => false,
            Some(_) if rules.plan.mode != Mode::Enforce => {
                return Verdict::Refused(Refusal::detour());
            }
            Some(asset) if !matches!(asset, Reserved::Reload(..)) && !is_denied() => {
                return Verdict::Refused(Refusal::detour());
            }
            Some(_) => true,
        };
        let verdict = match self.decide(&rules, &mut request, is_reload, waiter, now) {
            Verdict::Unmetered if is_reload => Verdict::Refused(Refusal::detour()),
            Verdict::Refused(refusal) if !refusal.is_detour() => {
                request.is_refused = true;
                self.note_refusal(&rules, &refusal, request.tag, now);
                if rules.plan.mode == Mode::Shadow {
                    Verdict::Unmetered
                } else {
                    Verdict::Refused(refusal)
                }
            }
            verdict => verdict,
        };
        self.sample(&rules, &request, peer, now);
        verdict
    }

    fn decide(
        &self,
        rules: &Arc<Rules>,
        request: &mut Request,
        is_reload: bool,
        waiter: impl FnOnce() -> W,
        now: Moment,
    ) -> Verdict {
        let refused = |by| Refusal::new(by, Duration::ZERO);
        match rules.access_of(request) {
            Some(Access::Exempt) => return Verdict::Unmetered,
            Some(Access::Denied) => return Verdict::Refused(refused(Refuser::Deny)),
            None => {}
        }
        let caller = self.identify(rules, request, now);
        let treatment = rules.treatment(request);
        if let Some(index) = treatment.denied_by {
            let route = Some(rules.routes()[index].name.clone());
            return Verdict::Refused(Refusal { route, ..refused(Refuser::Deny) });
        }
        let is_challenged =
            rules.challenge(&treatment) == When::Always && caller.rung < Rung::Solved;
        let errand = is_challenged.then(|| self.errand(rules, request, now)).flatten();
        if is_challenged && errand.is_none() {
            return Verdict::Refused(Refusal { rung: caller.rung, ..refused(Refuser::Challenge) });
        }
        let purpose = match is_reload {
            true => Purpose::Reload,
            false if rules.rate.is_some() && request.head.is_navigation() => Purpose::Page,
            false => Purpose::Other,
        };
        let configured = rules.cost(&treatment, request);
        let case = Case { rules, request, caller, purpose, treatment, errand, configured, now };
        let spent = case.spend();
        let is_free = configured == Some(Cost::default()) && !spent.visit.is_metered();
        match spent.stop {
            _ if rules.rate.is_some() && !is_free => self.schedule(&case, spent, waiter),
            Some(stop) => Verdict::Refused(rules.refusal_at(stop)),
            None if is_reload => {
                rules.refund(&spent.receipt);
                Verdict::Unmetered
            }
            None => Verdict::Admitted(spent.visit),
        }
    }

    pub(super) fn identify(&self, rules: &Rules, request: &mut Request, now: Moment) -> Caller {
        let is_known = |client| self.scheduler.lock().tick(now).reputations.is_known(client);
        let caller = self.callers.identify(&rules.plan, rules.identifier(), request, is_known, now);
        request.verified = caller.verified;
        let has_succeeded = &rules.verification().has_succeeded;
        if caller.verified.is_some() && !has_succeeded.load(Relaxed) {
            has_succeeded.store(true, Relaxed);
        }
        caller
    }

    /// Its kind, if it is an errand and within the allowance.
    fn errand(&self, rules: &Rules, request: &Request, now: Moment) -> Option<Errand> {
        Errand::of(request, rules.identifier())
            .filter(|errand| self.errands.allow(*errand, request.key, now))
    }

    fn reserve(&self, case: &Case, is_contended: bool) -> Option<Reserve> {
        let errand =
            || is_contended.then(|| self.errand(case.rules, case.request, case.now)).flatten();
        match case.treatment.reserved_by {
            Some((index, share)) => Some(Reserve::Route(index, share)),
            None => case.errand.or_else(errand).map(Reserve::Errand),
        }
    }

    /// The pod's own stages.
    fn schedule(&self, case: &Case, spent: Spent, waiter: impl FnOnce() -> W) -> Verdict {
        let (
            &Case { rules, request, caller, purpose, now, .. },
            Spent { mut visit, receipt, stop },
        ) = (case, spent);
        let is_from_proxy = caller.is_hidden || rules.identifier().trusts(request.address);
        let is_proxy = caller.rung < Rung::Solved && is_from_proxy;
        // Whoever comes from a reserve's own sources is no flood, even beyond its share.
        let is_named = case
            .treatment
            .reserved_by
            .is_some_and(|(index, _)| rules.routes()[index].plan.r#match.has_sources());
        let mut arrival = Arrival {
            caller: &caller,
            purpose,
            url: self.seed.url_hash(request.head),
            priority: case.treatment.priority.unwrap_or_default(),
            is_spared: is_proxy || is_named || rules.is_spared(request.address),
            fingerprint: &|| fingerprint(request, &self.seed),
        };
        let route = (case.configured.is_none() && !visit.is_long_lived)
            .then(|| RouteKeys::of(request, &self.seed));
        let fixed = visit.bill.as_ref().map_or(receipt.cost, |bill| receipt.cost + bill.advance);

        let mut scheduler = self.scheduler.lock();
        let scheduler = scheduler.tick(now);
        let quote = route.map_or(Quote::fixed(fixed), |keys| scheduler.capacity.quote(keys, now));
        let reserve = stop
            .is_none()
            .then(|| self.reserve(case, scheduler.pressure.is_contended(now)))
            .flatten();
        let is_reserved = reserve.is_some_and(|reserve| scheduler.draw(reserve, &quote, now));
        arrival.is_spared |= is_reserved;
        let assessment = scheduler.assess(rules, arrival, &quote, now);
        let may_renew = purpose == Purpose::Page && rules.plan.mode == Mode::Enforce;
        let renewal = || Renewal {
            rung: assessment.rung,
            asked: assessment.asked,
            is_framed: request.is_for_frame(),
        };
        let (url, renewal) = (arrival.url, may_renew.then(renewal));
        let mut passage = Passage {
            need: None,
            caller,
            purpose,
            url,
            route,
            quote,
            assessment,
            renewal,
            release: None,
            is_expected: false,
            is_reserved,
        };
        let is_contended = scheduler.pressure.is_contended(now);
        passage.need = passage.need(request, is_contended);
        if let Some(example) = passage.example(is_contended) {
            scheduler.sampler.offer(
                example,
                (request, !is_from_proxy),
                (&rules.plan.signature_headers, rules.shares.pods),
            );
        }
        if let Some(stop) = stop {
            return Verdict::Refused(scheduler.refuse(rules.refusal_at(stop), &passage, now));
        }

        visit.takes_slot = !visit.is_long_lived && rules.plan.mode == Mode::Enforce;
        let entered =
            assessment.sanction.map_or(Ok(()), |_| Err(Refuser::Behavior)).and_then(|()| {
                let mut claim = scheduler.claim(rules, &passage, visit.takes_slot, now);
                Ok((scheduler.enter(rules, &mut claim, now)?, claim))
            });
        let (goes_now, claim) = match entered {
            Ok(entered) => entered,
            Err(by) => {
                rules.refund(&receipt);
                return Verdict::Refused(scheduler.refuse(
                    Refusal::new(by, Duration::ZERO),
                    &passage,
                    now,
                ));
            }
        };
        (visit.class, visit.passage) = (assessment.position.class, Some(passage));
        visit.voucher.iter_mut().for_each(|voucher| voucher.taken = (claim.tokens, claim.cost));
        let entrant = Entrant { visit, claim, receipt, rules: rules.clone() };
        if !goes_now {
            return Verdict::Queued(scheduler.park(waiter(), entrant, now));
        }
        match scheduler.release(entrant, now) {
            Outcome::Admitted(visit) => Verdict::Admitted(visit),
            Outcome::Refused(detour) => Verdict::Refused(detour),
        }
    }
}
