//! What a gate can tell of itself, and of one client.

use std::mem::discriminant;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;

use ipnet::IpNet;

use super::Gate;
use crate::gate::rules::{Access, Rules};
use crate::insight::{Balance, Busiest, Explanation};
use crate::limits::tally::Tally;
use crate::plan::{Action, Dimension, Key, Mode, Session};
use crate::request::{HashedKey, Head, Request};
use crate::{
    Cost, Learned, LimitCounts, Moment, NormalUser, PerClass, PlaceInLine, Plan, Refusal, Refuser,
    Tag,
};

const ENOUGH_SESSIONS: u32 = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct GateCounts {
    /// The built-in refusers, then the plan's limits.
    pub limits: Vec<LimitCounts>,
    pub waiting: usize,
    /// That of a browser that came now, if there is a line.
    pub last_place: Option<PlaceInLine>,
    pub is_under_pressure: bool,
    /// Requests that the pod's stages have judged.
    pub admitted: PerClass<u64>,
    pub refused: PerClass<u64>,
    pub evictions: u64,
    pub bans: u64,
    /// Clients with a history.
    pub clients: usize,
    pub learned_concurrency: Option<u32>,
}

/// Routes whose calls have stopped coming back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HangingRoutes {
    /// Other routes were late, so these get few seats.
    pub held: u32,
    pub free: u32,
}

impl<W> Gate<W> {
    pub fn hanging_routes(&self) -> HangingRoutes {
        let (count, is_held) = self.scheduler.lock().capacity.hanging_routes();
        let held = if is_held { count as u32 } else { 0 };
        HangingRoutes { held, free: count as u32 - held }
    }

    fn built_in(&self, by: &Refuser) -> Option<&Tally> {
        let is_it = |refuser| discriminant(refuser) == discriminant(by);
        Some(&self.tallies[Refuser::BUILT_IN.iter().position(is_it)?])
    }

    /// A named limit has counted its own refusal, but did not know the class.
    pub(super) fn note_refusal(&self, rules: &Rules, refusal: &Refusal, client: Tag, now: Moment) {
        let is_shadow = rules.plan.mode == Mode::Shadow;
        let built_in = self.built_in(&refusal.by).inspect(|tally| tally.note_refusal(is_shadow));
        if !is_shadow {
            let tally = built_in.or_else(|| Some(&rules.limit(refusal.by.name())?.tally));
            tally.into_iter().for_each(|tally| tally.note_class(refusal.class));
            self.insight.lock().note_refusal(self.seed.slot(client), refusal, now);
        }
    }

    /// Only one request in so many is looked at.
    pub(super) fn sample(&self, rules: &Rules, request: &Request, peer: IpAddr, now: Moment) {
        // Threads may lose a step to each other, which only moves the next sample.
        let left = self.until_sample.load(Relaxed).saturating_sub(1);
        if left > 0 {
            return self.until_sample.store(left, Relaxed);
        }
        let forwarder =
            rules.identifier().is_unheeded_proxy(peer, request).then_some(peer.to_canonical());
        if rules.identifier().shown(request).is_some() {
            rules.verification().shown.update(Relaxed, Relaxed, |count| count.saturating_add(1));
        }
        let chance = self.seed.slot(Tag(now.as_nanos()));
        let stride = self.insight.lock().sample(request, forwarder, chance, now);
        self.until_sample.store(stride, Relaxed);
    }

    /// The request was sampled on arrival, before anyone knew that it would be refused.
    pub(super) fn sample_late_refusal(&self, head: Head, peer: IpAddr, now: Moment) {
        let Some(weight) = self.insight.lock().count_late_refusal() else { return };
        let rules = self.rules.load();
        let request = rules.identify(head, peer);
        self.insight.lock().sample_late_refusal(&request, weight, now);
    }

    /// With no `table_fill`, which takes a walk through each table.
    pub fn limit_counts(&self) -> Vec<LimitCounts> {
        let rules = self.rules.load();
        let built_in = Refuser::BUILT_IN.iter().zip(&self.tallies).map(|(by, tally)| {
            let counts = tally.counts(by.name().into());
            let Some(pod) = rules.pod.as_ref().filter(|_| *by == Refuser::TokenBucket) else {
                return counts;
            };
            let LimitCounts { consumed, burst_use, ran_dry, .. } =
                pod.tally.counts(counts.name.clone());
            LimitCounts { dimension: Some("Pod".into()), consumed, burst_use, ran_dry, ..counts }
        });
        built_in.chain(rules.limits().iter().map(|limit| limit.counts())).collect()
    }

    pub fn counts(&self, now: Moment) -> GateCounts {
        let (mut limits, rules) = (self.limit_counts(), self.rules.load());
        for counts in &mut limits {
            counts.table_fill = rules.limit(&counts.name).and_then(|limit| limit.table_fill(now));
        }
        let mut scheduler = self.scheduler.lock();
        let scheduler = scheduler.tick(now);
        GateCounts {
            limits,
            waiting: scheduler.waiting(),
            last_place: scheduler.line.last_place(now),
            is_under_pressure: scheduler.is_overloaded(),
            admitted: scheduler.admitted,
            refused: scheduler.refused,
            evictions: scheduler.evictions,
            bans: scheduler.reputations.bans,
            clients: scheduler.reputations.len(),
            learned_concurrency: scheduler.workers(),
        }
    }

    /// A number that changes when a client is banned, here or by another pod.
    pub fn ban_news(&self) -> u64 {
        let scheduler = self.scheduler.lock();
        scheduler.reputations.bans + scheduler.reputations.bans_heard
    }

    /// Up to `most` addresses or prefixes whose every request would be refused for a ban.
    pub fn banned(&self, most: usize, now: Moment) -> Vec<IpNet> {
        let plan = &self.rules.load().plan;
        let scheduler = self.scheduler.lock();
        let slots = scheduler
            .reputations
            .banned(now)
            .filter(|_| plan.behavior.action == Action::Ban && !plan.lacks_proxies());
        let addresses = slots.filter_map(|slot| self.seed.tag(slot).address());
        let network = |address: IpAddr| {
            IpNet::new(address, if address.is_ipv4() { 32 } else { plan.client.ipv6_prefix }).ok()
        };
        addresses.filter_map(network).take(most).collect()
    }

    pub fn busiest(&self, now: Moment) -> Busiest {
        self.insight.lock().busiest(now)
    }

    /// A peer that looks like the pod's ingress, and is not in `trustedProxies`.
    pub fn untrusted_proxy(&self, now: Moment) -> Option<IpAddr> {
        self.insight.lock().untrusted_proxy(now)
    }

    /// The plan has tiers or tokens, callers keep showing sessions, and not one has been verified.
    pub fn never_verifies(&self) -> bool {
        let rules = self.rules.load();
        let (client, seen) = (&rules.plan.client, rules.verification());
        let should = !client.tiers.is_empty() || matches!(client.session, Some(Session::Jwt(_)));
        should && seen.shown.load(Relaxed) >= ENOUGH_SESSIONS && !seen.has_succeeded.load(Relaxed)
    }

    /// `None` until enough clients have been known for long enough.
    pub fn normal_user(&self, now: Moment) -> Option<NormalUser> {
        let mut scheduler = self.scheduler.lock();
        let scheduler = scheduler.tick(now);
        scheduler.reputations.normal_user(scheduler.capacity.requests_per_page().unwrap_or(1.0))
    }

    /// See [`Report::reading`](crate::Report::reading). `None` until the app has answered enough.
    pub fn reading(&self) -> Option<f64> {
        self.scheduler.lock().reading()
    }

    /// The Q of a plan that learns. For any other, what the app has shown if that is far from Q.
    pub fn capacity(&self, now: Moment) -> Option<Learned> {
        let scheduler = self.scheduler.lock();
        scheduler.learned().or_else(|| scheduler.correction(now))
    }

    /// A caller with a verified session has its standing under that, and not under its address.
    pub fn explain(&self, address: IpAddr, now: Moment) -> Explanation {
        let (rules, address) = (self.rules.load(), address.to_canonical());
        let key = HashedKey::of_subscriber(rules.identifier().subscriber(address), &self.seed);
        let (class, reasons, ban) =
            self.scheduler.lock().tick(now).reputations.explain(key.exact, &rules.plan, now);
        let mut explanation = Explanation {
            class: class.as_str().into(),
            reasons,
            banned_for_seconds: ban.map(|left| left.as_secs()),
            refusals: self.insight.lock().refusals(key.exact, now),
            balances: Vec::new(),
        };
        let listed = match rules.access(address) {
            Some(Access::Denied) => {
                Some(("denied", "it is in deny, of the policy or of an override"))
            }
            Some(Access::Exempt) => {
                Some(("exempt", "it is in exempt, of the policy or of an override"))
            }
            None => None,
        };
        if let Some((class, reason)) = listed {
            (explanation.class, explanation.reasons) = (class.into(), vec![reason.into()]);
        }
        if rules.identifier().trusts(address) {
            explanation.reasons.push("it is in client.trustedProxies".into());
        }
        explanation.reasons.extend(memberships(&rules.plan, address));
        let per_ip = Key { per: vec![Dimension::Ip], ..Key::default() };
        for limit in rules.limits().iter().filter(|limit| limit.plan.key == per_ip) {
            let key = rules.after_pardon(limit, key, address);
            let wait = limit.wait(key, Cost::ONE, rules.say(), now).unwrap_or_default();
            explanation.balances.push(Balance {
                limit: limit.plan.name.clone(),
                remaining: limit.burst.requests() - limit.spent(key, now).requests(),
                of: limit.burst.requests(),
                wait_seconds: wait.as_secs_f64(),
            });
        }
        explanation
    }
}

/// The lists, routes and pardons that name an address.
fn memberships(plan: &Plan, address: IpAddr) -> Vec<String> {
    let has = |network: &IpNet| network.contains(&address);
    let lists = plan.lists.iter().filter(|(_, list)| list.iter().any(has));
    let mut found = Vec::from_iter(lists.map(|(name, _)| format!("it is in list:{name}")));
    for route in &plan.routes {
        if plan.networks(&route.r#match.sources, &route.r#match.source_lists).any(|it| has(&it)) {
            let kept = route
                .reserve
                .map(|share| format!(", which has a reserve of {:.1}%", 100.0 * share));
            found.push(format!(
                "it is a source of the route {}{}",
                route.name,
                kept.unwrap_or_default()
            ));
        }
    }
    if plan.pardoned.iter().any(has) {
        found.push("an override has pardoned it, and its own limits count from then".into());
    }
    found
}
