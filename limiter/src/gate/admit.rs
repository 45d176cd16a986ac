//! The decision on one request.
//!
//! Its steps are inlined, and its verdict is built last: moving the parts about cost more than the work.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Gate;
use crate::caller::Caller;
use crate::class::Class;
use crate::fleet::store::Voucher;
use crate::looks::Looks;
use crate::plan::{Mode, When};
use crate::pricing::{Quote, Release, RouteKeys};
use crate::request::Request;
use crate::route::{Route, declared_length};
use crate::rules::{Access, Receipt, Rules};
use crate::standing::{Proof, Sighting};
use crate::triage::{Applicant, Ruling};
use crate::verdict::Lesson;
use crate::{Bill, Cost, Head, Moment, Refusal, Refuser, Verdict, Visit};

#[cold]
fn bill(
    rules: &Arc<Rules>,
    (index, route): (usize, &Route),
    request: &Request,
    receipt: &Receipt,
    caller: &Caller,
) -> Box<Bill> {
    Box::new(Bill {
        rules: rules.clone(),
        route: index,
        receipt: receipt.clone(),
        client: caller.client,
        began: receipt.at,
        declared_bytes: declared_length(request),
        advance: route.usual_extra(),
        stated: Cost::default(),
    })
}

/// `None` unless a shared store has the last word. `tokens` is what the pod's stages have taken.
#[inline(always)]
fn voucher(rules: &Arc<Rules>, receipt: &Receipt, tokens: Cost) -> Option<Box<Voucher>> {
    let is_stored = rules.plan.redis.is_some() && rules.stored(receipt).next().is_some();
    is_stored.then(|| Box::new(Voucher { rules: rules.clone(), receipt: receipt.clone(), tokens }))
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
        let rules = self.rules.load();
        if rules.plan.mode == Mode::Bypass {
            return Verdict::Unmetered;
        }
        let mut request = rules.identify(head.into(), peer);
        if !self.is_sample_due() {
            return self.judge(&rules, &mut request, waiter, now);
        }
        let verdict = self.judge(&rules, &mut request, waiter, now);
        self.sample(&rules, &request, peer, now);
        verdict
    }

    #[inline(always)]
    fn refuse(&self, rules: &Rules, request: &Request, refusal: Refusal, now: Moment) -> Verdict {
        request.is_refused.set(true);
        self.note_refusal(rules, &refusal, request.tag, now);
        if rules.plan.mode == Mode::Shadow { Verdict::Unmetered } else { Verdict::Refused(refusal) }
    }

    #[inline(never)]
    fn judge(
        &self,
        rules: &Arc<Rules>,
        request: &mut Request,
        waiter: impl FnOnce() -> W,
        now: Moment,
    ) -> Verdict {
        match rules.access(request.address) {
            Some(Access::Exempt) => return Verdict::Unmetered,
            Some(Access::Denied) => {
                return self.refuse(
                    rules,
                    request,
                    Refusal::new(Refuser::Deny, Duration::ZERO),
                    now,
                );
            }
            None => {}
        }
        // Asked for together, its buckets and its history take one wait for memory, not three.
        if rules.prefetch(request.key) && rules.rate.is_some() {
            self.triage.lock().standings.prefetch(request.key.exact);
        }
        let is_known = |client| self.triage.lock().standings.is_known(client, now);
        let caller = self.callers.identify(rules, request, is_known, now);
        request.verified = caller.verified;
        let (request, Caller { client, proof, session, .. }) = (&*request, caller);
        if rules.plan.challenge.when == When::Always && proof < Proof::Solution {
            return self.refuse(
                rules,
                request,
                Refusal { proof, ..Refusal::new(Refuser::Challenge, Duration::ZERO) },
                now,
            );
        }
        let url = rules.rate.map_or(0, |_| self.seed.url_hash(request.head));
        let route = rules.route(request);
        let configured = route.and_then(|(_, route)| route.cost(request));
        let is_long_lived = route.is_some_and(|(_, route)| route.plan.long_lived);
        let (mut receipt, mut allowance) =
            (Receipt::new(configured.unwrap_or(Cost::ONE), now), None);
        let spent = rules.spend(request, &mut receipt, &mut allowance);
        let metered = route.filter(|(_, route)| spent.is_ok() && route.is_metered());
        let bill = metered.map(|route| bill(rules, route, request, &receipt, &caller));
        let cost = bill.as_ref().map_or(receipt.cost, |bill| receipt.cost + bill.advance);
        let skips_stages =
            rules.rate.is_none() || configured == Some(Cost::default()) && bill.is_none();
        let takes_slot = !skips_stages && !is_long_lived && rules.plan.mode == Mode::Enforce;
        let visit = |class, lesson, voucher| Visit {
            class,
            is_long_lived,
            allowance,
            client: request.tag,
            began: now,
            takes_slot,
            session,
            lesson,
            bill,
            voucher,
        };
        if skips_stages {
            let class = if proof == Proof::Verified { Class::Trusted } else { Class::Unknown };
            return match spent {
                Ok(()) => {
                    Verdict::Admitted(visit(class, None, voucher(rules, &receipt, Cost::default())))
                }
                Err(stop) => self.refuse(rules, request, rules.refusal_at(stop), now),
            };
        }

        let is_proxy = proof < Proof::Solution && rules.identifier().trusts(request.address);
        let is_spared = is_proxy || rules.is_pardoned(request.address);
        let seen =
            Sighting { client, url, looks: || Looks::of(request, &self.seed), proof, is_spared };
        let priority = route.map(|(_, route)| route.plan.priority).unwrap_or_default();
        let mut triage = self.triage.lock();
        let keys = (configured.is_none() && !is_long_lived)
            .then(|| triage.pricing.recent_routes.get(url, || RouteKeys::of(request, &self.seed)));
        let quote = keys.map_or(Quote::fixed(cost), |keys| triage.pricing.quote(keys));
        let lesson = |release| Some(Lesson { client, url, quote, release, route: keys });
        let applicant =
            Applicant { rules, receipt: &receipt, spent, seen, quote, priority, takes_slot };
        match triage.admit(applicant, now) {
            Ruling::Go { class, cost, release } => {
                drop(triage);
                Verdict::Admitted(visit(class, lesson(release), voucher(rules, &receipt, cost)))
            }
            Ruling::Wait(place) => {
                let voucher = voucher(rules, &receipt, place.claim.cost);
                let visit = visit(place.claim.standing.class, lesson(Release::default()), voucher);
                Verdict::Queued(triage.park(place, waiter(), visit, (rules.clone(), receipt), now))
            }
            Ruling::Stopped(stop, setback) => {
                drop(triage);
                self.refuse(rules, request, setback.added_to(rules.refusal_at(stop)), now)
            }
            Ruling::Refused(by, setback) => {
                drop(triage);
                self.refuse(rules, request, setback.added_to(Refusal::new(by, Duration::ZERO)), now)
            }
        }
    }
}
