//! The decision on one request.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Gate;
use super::rules::{Access, Receipt, Rules, Stop};
use super::scheduler::{Pending, Scheduler};
use super::verdict::{Bill, Candidate, Outcome, Verdict, Visit, Voucher};
use crate::capacity::{Quote, RouteKeys};
use crate::class::{Class, Footing, Rung};
use crate::limits::refusal::{Refusal, Refuser};
use crate::limits::reserves::Reserve;
use crate::limits::route::{Treatment, declared_length};
use crate::line::Call;
use crate::load::State;
use crate::plan::{Mode, When};
use crate::request::fingerprint::fingerprint;
use crate::request::own_url::{Initiator, OwnUrl};
use crate::request::well_known::WellKnown;
use crate::request::{Head, Request};
use crate::visitors::{Arrival, Assessment, Caller, KindKeys, Purpose, Renewal, Scope};
use crate::{Cost, Moment};

/// A request on its way through the gate.
struct Case<'a, 'h> {
    rules: &'a Arc<Rules>,
    request: &'a Request<'h>,
    caller: Caller,
    purpose: Purpose,
    treatment: Treatment,
    /// The well-known request as which it has passed a challenge.
    well_known: Option<WellKnown>,
    /// What its route says that it costs.
    configured: Option<Cost>,
    now: Moment,
}

impl Case<'_, '_> {
    /// Takes its cost from each named limit, unless one of them refuses it.
    fn spend(&self) -> Result<(Visit, Receipt), Stop> {
        let Self { rules, request, caller, treatment, now, .. } = *self;
        let mut receipt = Receipt::new(self.configured.unwrap_or(Cost::ONE), now);
        let mut allowance = None;
        rules.spend(request, &mut receipt, &mut allowance)?;
        let is_stored = rules.stored(&receipt).next().is_some();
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
            status: None,
            has_left: false,
            session: caller.session,
            pass: None,
            candidate: None,
            bill: self.bill(&receipt),
            voucher: is_stored.then(|| Box::new(voucher())),
        };
        Ok((visit, receipt))
    }

    /// `None` unless its answer can change what it costs.
    fn bill(&self, receipt: &Receipt) -> Option<Box<Bill>> {
        let Self { rules, request, caller, treatment, now, .. } = *self;
        let route = treatment.priced_by.filter(|index| rules.routes()[*index].is_metered());
        (route.is_some() || rules.refundable(receipt).next().is_some()).then(|| {
            Box::new(Bill {
                rules: rules.clone(),
                route,
                receipt: receipt.clone(),
                caller,
                priority: treatment.priority.unwrap_or_default(),
                began: now,
                declared_bytes: declared_length(request),
                advance: route.map(|index| rules.routes()[index].usual_extra()).unwrap_or_default(),
                stated: Cost::default(),
                stored: Vec::new(),
                refunds: Vec::new(),
            })
        })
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
        let reserved = OwnUrl::of(head);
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
            Some(OwnUrl::Brand) => return Verdict::Refused(Refusal::detour()),
            Some(asset) if !matches!(asset, OwnUrl::Reload(..)) && !is_denied() => {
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
                    Verdict::Refused(Refusal { is_immediate: true, ..refusal })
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
            rules.challenge(&treatment) == Some(When::Always) && caller.rung < Rung::Solved;
        let well_known = is_challenged.then(|| self.well_known(rules, request, now)).flatten();
        if is_challenged && well_known.is_none() {
            return Verdict::Refused(Refusal { rung: caller.rung, ..refused(Refuser::Challenge) });
        }
        let purpose = match is_reload {
            true => Purpose::Reload,
            false if rules.rate.is_some() && request.head.is_navigation() => Purpose::Page,
            false => Purpose::Other,
        };
        let configured = rules.cost(&treatment, request);
        let case = Case { rules, request, caller, purpose, treatment, well_known, configured, now };
        let has_stages = |is_metered| {
            rules.rate.is_some() && (is_metered || configured != Some(Cost::default()))
        };
        let pass = || self.callers.renew_pass(&caller, request, &rules.plan, now).map(Box::new);
        match case.spend().map(|(visit, receipt)| (Visit { pass: pass(), ..visit }, receipt)) {
            Ok((visit, receipt)) if has_stages(visit.is_metered()) => {
                self.schedule(&case, visit, receipt, waiter)
            }
            Ok((_, receipt)) if is_reload => {
                rules.refund(&receipt);
                Verdict::Unmetered
            }
            Ok((visit, _)) => Verdict::Admitted(visit),
            Err(stop) if has_stages(false) => Verdict::Refused(self.refuse_over_limit(&case, stop)),
            Err(stop) => Verdict::Refused(rules.refusal_at(stop)),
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

    /// Its kind, if it is a well-known request and within the allowance.
    fn well_known(&self, rules: &Rules, request: &Request, now: Moment) -> Option<WellKnown> {
        WellKnown::of(request, rules.identifier())
            .filter(|well_known| self.well_known.allow(*well_known, request.key, now))
    }

    fn reserve(&self, case: &Case, is_contended: bool) -> Option<Reserve> {
        let well_known =
            || is_contended.then(|| self.well_known(case.rules, case.request, case.now)).flatten();
        match case.treatment.reserved_by {
            Some((index, share)) => Some(Reserve::Route(index, share)),
            None => case.well_known.or_else(well_known).map(Reserve::WellKnown),
        }
    }

    /// Records it against its caller, whatever becomes of it.
    fn assess(
        &self,
        case: &Case,
        scheduler: &mut Scheduler<W>,
        (route, quote): (Option<RouteKeys>, Quote),
        is_reserved: bool,
    ) -> Candidate {
        let &Case { rules, request, caller, purpose, treatment, now, .. } = case;
        let is_from_proxy = caller.is_hidden || rules.identifier().trusts(request.address);
        let is_proxy = caller.rung < Rung::Solved && is_from_proxy;
        // Whoever comes from a reserve's own sources is no flood, even beyond its share.
        let is_named = treatment
            .reserved_by
            .is_some_and(|(index, _)| rules.routes()[index].plan.r#match.has_sources());
        let url = self.seed.url_hash(request.head);
        let is_navigation = purpose != Purpose::Other;
        let is_form = is_navigation && !matches!(request.head.method(), "GET" | "HEAD");
        let is_contended = scheduler.state != State::Calm;
        let is_browser = is_contended && request.is_browser();
        let arrival = Arrival {
            caller: &caller,
            purpose,
            can_wait: is_navigation && !is_form && treatment.challenge != Some(When::Never),
            is_form,
            is_bare_reload: caller.token.is_some() && OwnUrl::was_dropped(request.head),
            is_browser,
            kind: &|| {
                Some(KindKeys { route: route?.finest(), client: request.client_kind(&self.seed) })
            },
            url,
            priority: treatment.priority.unwrap_or_default(),
            stated: rules.stated().priority(request),
            is_anonymous: caller.is_hidden && !rules.identifier().is_mesh_proxy(request.address),
            is_spared: is_reserved || is_proxy || is_named || rules.is_spared(request.address),
            fingerprint: &|| fingerprint(request, &self.seed),
        };
        let assessment = scheduler.assess(rules, arrival, &quote, now);
        let mut candidate = Candidate {
            need: None,
            caller,
            purpose,
            is_form,
            is_entry: is_navigation && Initiator::of(request.head) != Initiator::OwnPage,
            may_have_siblings: is_browser
                && !is_navigation
                && !caller.is_hidden
                && matches!(assessment.footing, Footing::Outside(_)),
            is_doubted: rules.plan.challenge.when.is_none() && scheduler.doubts(&assessment, now),
            has_had_turn: false,
            url,
            route,
            quote,
            assessment,
            renewal: None,
            arrived: now,
            configured: case.configured,
            seat: None,
            tenure: None,
            freed_at: None,
            is_reserved,
        };
        candidate.need = candidate.need(request, is_contended);
        if let Some(example) = candidate.example(scheduler.state, scheduler.has_crawler(now)) {
            scheduler.sampler.offer(
                example,
                (request, !is_from_proxy),
                (&rules.plan.signature_headers, rules.shares.pods),
            );
        }
        candidate
    }

    /// A flood is made of these, so its route is not even looked up.
    fn refuse_over_limit(&self, case: &Case, stop: Stop) -> Refusal {
        let mut scheduler = self.scheduler.lock();
        let candidate = self.assess(case, scheduler.tick(case.now), (None, Quote::UNKNOWN), false);
        scheduler.refuse(case.rules.refusal_at(stop), &candidate, case.now)
    }

    /// The pod's own stages.
    fn schedule(
        &self,
        case: &Case,
        mut visit: Visit,
        receipt: Receipt,
        waiter: impl FnOnce() -> W,
    ) -> Verdict {
        let &Case { rules, request, purpose, now, .. } = case;
        let is_enforced = rules.plan.mode == Mode::Enforce;
        let route = (!visit.is_long_lived).then(|| RouteKeys::of(request, &self.seed));
        let advance = visit.bill.as_ref().map(|bill| bill.advance).unwrap_or_default();
        let configured = case.configured.map(|cost| cost + advance);

        let mut scheduler = self.scheduler.lock();
        let scheduler = scheduler.tick(now);
        let quote = route.map_or(Quote::WAITING, |keys| scheduler.capacity.quote(keys, now));
        let quote = configured.map_or(quote, |cost| quote.at_cost(cost.requests()));
        let reserve = self.reserve(case, scheduler.state != State::Calm);
        let is_reserved = reserve.is_some_and(|reserve| scheduler.draw(reserve, &quote, now));
        let mut candidate =
            Candidate { configured, ..self.assess(case, scheduler, (route, quote), is_reserved) };
        let call = scheduler.call(&mut candidate, now);
        let Assessment { position, rung, asked, sanction, .. } = candidate.assessment;
        if position.is_eager() && configured.is_none() {
            candidate.quote =
                scheduler.capacity.quote_for_eager(quote, candidate.caller.flow(), now);
        }
        if purpose == Purpose::Page && is_enforced {
            candidate.renewal =
                Some(Renewal { rung, asked, scope: Scope::of(request, &rules.plan) });
        }

        visit.takes_slot = !visit.is_long_lived && is_enforced && rules.plan.concurrency.is_some();
        let mut claim = scheduler.claim(&candidate, visit.takes_slot);
        let entered = sanction.map_or(Ok(()), |_| Err(Refuser::Behavior)).and_then(|()| {
            scheduler.note_demand(&candidate, now);
            match call {
                Call::Wait => Err(Refuser::Queue),
                Call::Turn if purpose == Purpose::Reload => Ok(scheduler.pass(&mut claim)),
                _ => scheduler.enter(
                    &mut claim,
                    &candidate,
                    || rules.stated().deadline(request),
                    now,
                ),
            }
        });
        let goes_now = match entered {
            Ok(goes_now) => Some(goes_now),
            Err(Refuser::Queue | Refuser::TokenBucket)
                if scheduler.may_linger(&candidate, &claim, now) =>
            {
                None
            }
            Err(by) => {
                rules.refund(&receipt);
                return Verdict::Refused(scheduler.refuse(
                    Refusal::new(by, Duration::ZERO),
                    &candidate,
                    now,
                ));
            }
        };
        visit.class = position.class;
        visit.candidate = Some(candidate);
        visit.voucher.iter_mut().for_each(|voucher| voucher.taken = (claim.tokens, claim.cost));
        let pending = Pending { visit, claim, receipt, rules: rules.clone() };
        match goes_now {
            None => Verdict::Queued(scheduler.linger(waiter(), pending)),
            Some(false) => Verdict::Queued(scheduler.park(waiter(), pending, now)),
            Some(true) => match scheduler.release(pending, now) {
                Outcome::Admitted(visit) => Verdict::Admitted(visit),
                Outcome::Refused(detour) => Verdict::Refused(detour),
            },
        }
    }
}
