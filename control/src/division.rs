//! Splits each budget that all callers share between pods, by their demand.
//!
//! Shares are max-min fair, so a pod that claims endless demand takes nothing that another needs
//! of an even share. A part is handed to one pod only once another has said that it gave it up.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_limiter::fleet::{Shares, TOTAL};
use weir_limiter::{Moment, Plan};

/// Over a pod's demand, for it to grow into.
const HEADROOM: f64 = 1.1;
/// Of an even share, for a pod with no demand.
const LEAST: f64 = 0.05;
/// A pod that is attached and says nothing is not waited for longer.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
/// A pod that is away keeps what it holds for this long, and then an even share.
const RETURN_WITHIN: Duration = Duration::from_secs(20);

type Parts = BTreeMap<String, f64>;

#[derive(Debug, Default)]
struct Member {
    /// Per second.
    demand: Parts,
    sent: Shares,
    serial: u64,
    /// The most that it may be using. `None` until it has been heard from.
    held: Option<Parts>,
    unanswered_since: Option<Moment>,
    is_absent: bool,
    /// When it first went away after its last acknowledgement. Coming back is not enough.
    lost_at: Option<Moment>,
}

#[derive(Debug)]
pub struct Division<Id> {
    /// Per second.
    budgets: Parts,
    members: BTreeMap<Id, Member>,
}

impl<Id> Default for Division<Id> {
    fn default() -> Self {
        Self { budgets: Parts::new(), members: BTreeMap::new() }
    }
}

impl Member {
    fn held(&self, budget: &str) -> Option<f64> {
        self.held.as_ref()?.get(budget).copied()
    }

    fn is_expected_back(&self, now: Moment) -> bool {
        self.lost_at.is_some_and(|since| now.since(since) < RETURN_WITHIN)
    }
}

/// Each gets what it wants, up to the level at which `budget` runs out. What is left is split evenly.
fn fill(wants: &[f64], budget: f64) -> Vec<f64> {
    let mut sorted = wants.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (mut left, mut level) = (budget, f64::INFINITY);
    for (index, want) in sorted.iter().enumerate() {
        let even = left / (sorted.len() - index) as f64;
        if *want > even {
            (left, level) = (0.0, even);
            break;
        }
        left -= want;
    }
    wants.iter().map(|want| want.min(level) + left / wants.len() as f64).collect()
}

impl<Id: Clone + Ord> Division<Id> {
    pub fn replan(&mut self, plan: &Plan) {
        let unkeyed = plan.shared_limits().filter(|limit| !limit.is_keyed());
        let limits = unkeyed.map(|limit| (limit.name.clone(), limit.per_second()));
        self.budgets = limits.chain(plan.fleet_rate.map(|rate| (TOTAL.into(), rate))).collect();
    }

    /// A pod that serves, and has yet to attach.
    pub fn expect(&mut self, id: Id, now: Moment) {
        self.members.entry(id).or_insert(Member {
            is_absent: true,
            lost_at: Some(now),
            ..Member::default()
        });
    }

    /// `held` is what the pod says that it has, perhaps from another operator.
    pub fn join(&mut self, id: Id, mut held: Parts, now: Moment) {
        let even = 1.0 / self.members.len().max(1) as f64;
        for (budget, share) in &mut held {
            let known = self.members.get(&id).and_then(|member| member.held(budget));
            let taken =
                || self.members.values().filter_map(|member| member.held(budget)).sum::<f64>();
            *share = share.min(known.unwrap_or_else(|| even.max(1.0 - taken())));
        }
        let member = self.members.entry(id).or_default();
        for (budget, share) in &held {
            // Until it reports, it is taken to need what it has.
            let rate = self.budgets.get(budget).copied().unwrap_or_default();
            member.demand.entry(budget.clone()).or_insert(share * rate / HEADROOM);
        }
        member.sent = Shares { of: held.clone(), ..Shares::default() };
        (member.held, member.is_absent) = (Some(held), false);
        member.unanswered_since.get_or_insert(now);
    }

    pub fn lose(&mut self, id: &Id, now: Moment) {
        if let Some(member) = self.members.get_mut(id) {
            (member.is_absent, member.lost_at) = (true, member.lost_at.or(Some(now)));
        }
    }

    pub fn remove(&mut self, id: &Id) {
        self.members.remove(id);
    }

    /// For a pod that has just become ready, and is about to get its part of the traffic.
    pub fn anticipate(&mut self, id: &Id) {
        let pods = self.members.len() as f64;
        let mean = |budget: &String| {
            let demands = self.members.values().filter_map(|member| member.demand.get(budget));
            (budget.clone(), demands.sum::<f64>() / pods)
        };
        let demand = self.budgets.keys().map(mean).collect();
        if let Some(member) = self.members.get_mut(id) {
            member.demand = demand;
        }
    }

    /// `demand` gives the pod's latest rate for a budget.
    pub fn note_demand(&mut self, id: &Id, demand: impl Fn(&str) -> f64) {
        let Some(member) = self.members.get_mut(id) else { return };
        member.demand.retain(|budget, _| self.budgets.contains_key(budget));
        for (budget, rate) in &self.budgets {
            let latest = demand(budget).min(*rate);
            match member.demand.get_mut(budget) {
                // A jump that is more than chance is followed at once.
                Some(usual) if latest > *usual + 3.0 * (usual.sqrt() + 1.0) => *usual = latest,
                Some(usual) => *usual = (*usual + latest) / 2.0,
                None => _ = member.demand.insert(budget.clone(), latest),
            }
        }
    }

    pub fn acknowledge(&mut self, id: &Id, serial: u64) {
        if let Some(member) = self.members.get_mut(id).filter(|member| member.serial == serial) {
            (member.held, member.unanswered_since) = (Some(member.sent.of.clone()), None);
            member.lost_at = None;
        }
    }

    pub fn pods(&self) -> usize {
        self.members.len()
    }

    pub fn share(&self, id: &Id, budget: &str) -> Option<f64> {
        self.members.get(id)?.sent.of.get(budget).copied()
    }

    /// The shares to send, each with the serial that acknowledges it.
    pub fn rebalance(&mut self, now: Moment) -> Vec<(Id, u64, Shares)> {
        for member in self.members.values_mut().filter(|member| !member.is_absent) {
            if member.unanswered_since.take_if(|since| now.since(*since) > ANSWER_WITHIN).is_some()
            {
                member.held = Some(member.sent.of.clone());
            }
        }
        let divided: Vec<_> =
            self.budgets.iter().map(|(name, rate)| (name, self.divide(name, *rate, now))).collect();
        let pods = self.members.len() as u32;
        let is_stale = self.members.values().any(|member| member.is_absent);
        let present = self.members.iter_mut().filter(|(_, member)| !member.is_absent);
        let mut changes = Vec::new();
        for (index, (id, member)) in present.enumerate() {
            let parts = || divided.iter().map(|(name, shares)| (*name, &shares[index]));
            if (member.sent.pods, member.sent.is_stale) == (pods, is_stale)
                && parts().eq(&member.sent.of)
            {
                continue;
            }
            let held = member.held.get_or_insert_default();
            for (name, share) in parts() {
                let most = held.entry(name.clone()).or_default();
                *most = most.max(*share);
            }
            let of = parts().map(|(name, share)| (name.clone(), *share)).collect();
            member.sent = Shares { pods, of, is_stale };
            member.serial += 1;
            member.unanswered_since.get_or_insert(now);
            changes.push((id.clone(), member.serial, member.sent.clone()));
        }
        changes
    }

    /// One share for each pod that is attached.
    fn divide(&self, budget: &str, rate: f64, now: Moment) -> Vec<f64> {
        let even = 1.0 / self.members.len().max(1) as f64;
        let (present, absent): (Vec<_>, Vec<_>) =
            self.members.values().partition(|member| !member.is_absent);
        let reserved = absent.iter().map(|member| {
            member.held(budget).filter(|_| member.is_expected_back(now)).unwrap_or(even)
        });
        let available = 1.0 - reserved.sum::<f64>();
        let mut free = available - present.iter().filter_map(|m| m.held(budget)).sum::<f64>();
        let sent: Vec<_> = present.iter().map(|m| m.sent.of.get(budget).copied()).collect();
        let demands = present.iter().map(|m| m.demand.get(budget).map_or(0.0, |d| d / rate));
        let wants: Vec<_> = demands.map(|demand| (demand * HEADROOM).max(even * LEAST)).collect();
        let targets = fill(&wants, available.max(0.0));

        // After a change of leader, a pod that has yet to attach may hold all of the rest.
        let is_unsure = absent.iter().any(|m| m.held.is_none() && m.is_expected_back(now))
            && sent.iter().any(Option::is_some);
        let is_short = |index: usize| {
            let (share, target) = (sent[index].unwrap_or(0.0), targets[index]);
            share < 0.7 * target || share < wants[index].min(0.98 * target)
        };
        let is_overdrawn = sent.iter().flatten().sum::<f64>() > available + 1e-6;
        let moves = is_overdrawn || (0..present.len()).any(is_short);
        let mut share = |index: usize| match sent[index] {
            Some(share) if is_unsure || !moves => share,
            _ => {
                let held = present[index].held(budget).unwrap_or(0.0);
                let share = targets[index].min(held + free.max(0.0)).max(even * LEAST);
                free -= (share - held).max(0.0);
                share
            }
        };
        (0..present.len()).map(&mut share).collect()
    }
}
