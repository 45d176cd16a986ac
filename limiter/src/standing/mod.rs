//! What is known of each client, and from that a request's standing under pressure.

mod account;
mod conduct;
mod crowds;
mod history;
mod pressure;
mod sharing;

use std::time::Duration;

use self::conduct::{Conduct, Traits};
use self::crowds::{Company, Crowds};
use self::history::{Allowance, DEMAND_MEMORY, History, KNOWN_AFTER};
use self::pressure::Pressure;
use crate::class::{Class, Lane, RANK_STEPS, Standing};
use crate::looks::Looks;
use crate::plan::{Action, Mode};
use crate::table::Table;
use crate::{Cost, Moment, Plan};

/// At 64 bytes each: 16 MiB.
pub const MAX_CLIENTS: usize = 1 << 18;
/// Bans that wait to be told to other pods.
const MAX_UNTOLD: usize = 8192;
/// Below this share of an allowance, differences in demand are chance, and seniority decides.
const NOISE: f64 = 0.3;
/// How far a long and full history makes up for asking more than it shows.
const SENIORITY: f64 = 0.5;
/// Each crowd that a stranger is part of counts as 20 times its demand.
const CROWD_PENALTY: f64 = 3.0;
/// One trait is enough for a throttle or a ban only above this demand, which is 3 requests a second.
const CERTAIN_DEMAND: f64 = 3.0 * DEMAND_MEMORY;

/// What a caller has shown of itself, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Proof {
    None,
    Cookie,
    Solution,
    Verified,
}

/// One request, as hashes.
pub(crate) struct Sighting<F> {
    /// Of its verified session or solution, or else of its address.
    pub(crate) client: u64,
    pub(crate) url: u64,
    /// Gives its fingerprint and its network, which are seldom needed.
    pub(crate) looks: F,
    pub(crate) proof: Proof,
    /// It is never suspect: it is pardoned, or is a trusted proxy that named no client.
    pub(crate) is_spared: bool,
}

pub(crate) struct Assessment {
    /// With no rank, which only the queue needs.
    pub(crate) standing: Standing,
    pub(crate) merits: Merits,
    /// The wait that a throttle or a ban imposes.
    pub(crate) sanction: Option<Duration>,
    pub(crate) is_new_ban: bool,
}

/// What a rank is worked out from.
#[derive(Clone, Copy)]
pub(crate) struct Merits {
    /// Its client's demand, and the most that would be in line.
    demand: f64,
    allowed: f64,
    /// A known client's age, and how much it was served.
    history: Option<(f64, f64)>,
    crowds: u8,
}

impl Merits {
    pub(crate) fn rank(self) -> i32 {
        let seniority = self.history.map_or(0.0, |(age, served)| {
            SENIORITY * (rough_ln(age) + rough_ln(served.clamp(1.0, 10.0)) / 2.0)
        });
        let excess = self.demand / self.allowed;
        let rank = rough_ln(excess.max(NOISE)) - seniority + f64::from(self.crowds) * CROWD_PENALTY;
        (rank * RANK_STEPS) as i32
    }
}

#[derive(Debug)]
pub(crate) struct Standings {
    clients: Table<History>,
    crowds: Crowds,
    pressure: Pressure,
    /// On the calm clock.
    first_served: Option<Moment>,
    has_regulars: bool,
    pub(crate) bans: u64,
    pub(crate) bans_heard: u64,
    untold_bans: Vec<(u64, Duration)>,
}

/// In full, one costly request would put a regular out of line. A flood of them still shows.
fn weight(cost: Cost) -> f64 {
    if cost == Cost::ONE { 1.0 } else { cost.requests().sqrt() }
}

/// Within 0.006, which is a tenth of a rank's step. `number` is above zero.
fn rough_ln(number: f64) -> f64 {
    let exponent = (number.to_bits() >> 52) as i32 - 1023;
    let fraction = f64::from_bits(number.to_bits() << 12 >> 12 | 1f64.to_bits()) - 1.0;
    (f64::from(exponent) + fraction * (1.3466 - 0.3466 * fraction)) * std::f64::consts::LN_2
}

/// For a verified session or a solution, whatever its history: a few page loads.
fn granted(pod_rate: f64) -> Allowance {
    Allowance { rate: (pod_rate / 20.0).clamp(1.0, 5.0), burst: 100.0 }
}

/// The wait that the plan's action imposes for these traits, if it imposes one.
fn punish(
    conduct: &mut Conduct,
    traits: Traits,
    demand: f64,
    plan: &Plan,
    now: Moment,
) -> Option<Duration> {
    // A real user can share a flood's fingerprint, so that alone is never punished.
    let is_own = traits.without(Traits::FLOODING_FINGERPRINT).count() > 0;
    let is_certain = is_own && (traits.count() > 1 || demand > CERTAIN_DEMAND);
    match plan.behavior.action {
        Action::Throttle if is_certain => conduct.throttle(traits, now).err(),
        Action::Ban if is_certain => {
            if plan.mode == Mode::Enforce {
                conduct.impose_ban(plan.behavior.ban_for, now);
            }
            Some(plan.behavior.ban_for)
        }
        _ => None,
    }
}

impl Default for Standings {
    fn default() -> Self {
        let (crowds, pressure) = Default::default();
        Self {
            clients: Table::new(MAX_CLIENTS),
            crowds,
            pressure,
            first_served: None,
            has_regulars: false,
            bans: 0,
            bans_heard: 0,
            untold_bans: Vec::new(),
        }
    }
}

impl Standings {
    pub(crate) fn is_under_pressure(&self, now: Moment) -> bool {
        self.pressure.is_on(now)
    }

    pub(crate) fn note_refusal(&mut self, pod_rate: f64, now: Moment) {
        self.pressure.note_refusal(pod_rate, now);
    }

    /// Whether anyone has become known or trusted yet.
    pub(crate) fn has_regulars(&self) -> bool {
        self.has_regulars
    }

    pub(crate) fn begin_pressure(&mut self, now: Moment) {
        self.pressure.begin(now);
    }

    /// For a cost that came to light after the request.
    pub(crate) fn charge(&mut self, client: u64, cost: Cost) {
        self.clients.get_mut(client).into_iter().for_each(|history| history.charge(weight(cost)));
    }

    pub(crate) fn len(&self) -> usize {
        self.clients.len()
    }

    pub(crate) fn prefetch(&self, client: u64) {
        self.clients.prefetch(client);
    }

    pub(crate) fn is_known(&mut self, client: u64, now: Moment) -> bool {
        let calm = self.pressure.calm_time(now);
        self.clients.get(client).is_some_and(|history| history.earned(calm).is_some())
    }

    /// Records a request, whatever becomes of it.
    #[inline(always)]
    pub(crate) fn assess(
        &mut self,
        seen: Sighting<impl FnOnce() -> Looks>,
        cost: Cost,
        plan: &Plan,
        pod_rate: f64,
        now: Moment,
    ) -> Assessment {
        let (calm, is_pressed) = (self.pressure.calm_time(now), self.pressure.is_on(now));
        let behavior = &plan.behavior;
        let history = self.clients.entry(seen.client, |history| history.worth(calm, now));
        let is_new = history.is_new(now);
        if !is_new {
            history.conduct.note_gap(now.seconds_since(history.last_seen));
        }
        let is_novel = self.crowds.is_novel(seen.url);
        history.conduct.note_url(is_novel);

        let is_in_lull = self.pressure.note_arrival(cost.requests(), pod_rate, now);
        if is_pressed {
            history.lulls.note(is_in_lull, 8);
        }

        let earned = history.earned(calm);
        let grant = (seen.proof >= Proof::Solution).then(|| granted(pod_rate));
        let allowance = match (earned, grant) {
            (Some(earned), Some(grant)) => Some(earned.allowance.max(grant)),
            (earned, grant) => earned.map(|earned| earned.allowance).or(grant),
        };
        let is_old = |first| calm.seconds_since(first) >= KNOWN_AFTER;
        self.has_regulars =
            self.has_regulars || allowance.is_some() || self.first_served.is_some_and(is_old);
        let allowed_rate = allowance.map_or(0.0, |allowance| allowance.rate);
        let weight = if allowance.is_some() { weight(cost) } else { cost.requests() };
        let demand = history.note_request(weight, allowed_rate, now);
        let allowed = allowance.map_or(1.0, |allowance| allowance.burst);
        let is_usual = allowance.is_some() && demand <= allowed;

        let (mut class, lane) = match (seen.proof, earned) {
            (Proof::Verified, _) => (Class::Trusted, Lane::Proven),
            (_, Some(_)) => (Class::Known, Lane::Proven),
            (Proof::Solution, None) if is_usual => (Class::Known, Lane::Returning),
            (Proof::Solution | Proof::Cookie, None) => (Class::Unknown, Lane::Proven),
            (Proof::None, None) if history.comes_in_lulls() => (Class::Unknown, Lane::Proven),
            (Proof::None, None) if is_new => (Class::Unknown, Lane::New),
            (Proof::None, None) => (Class::Unknown, Lane::Returning),
        };
        let is_judged = behavior.action != Action::Disabled && !seen.is_spared;
        let mut company = Company::default();
        // A flood's first requests come before the pressure, and must not pass for calm ones.
        if !is_pressed && is_in_lull {
            self.crowds.note_calm(is_novel, || (seen.looks)().fingerprint, now);
        } else if is_pressed && class == Class::Unknown && is_judged {
            company = self.crowds.note_stranger((seen.looks)(), pod_rate, now);
        }

        let may_be_banned = behavior.action == Action::Ban && is_judged;
        if !is_usual && class != Class::Trusted {
            self.bans_heard += u64::from(history.conduct.believe_hearsay());
        }
        let mut is_new_ban = false;
        let mut sanction = history.conduct.ban(now).filter(|_| may_be_banned);
        if is_pressed && is_judged && !is_usual && class != Class::Trusted && sanction.is_none() {
            let hammering = (pod_rate / 2.0).max(20.0).max(5.0 * allowed_rate) * DEMAND_MEMORY;
            let hides_in_crowd = company.fingerprint_floods && seen.proof == Proof::None;
            let excused = Traits::default().with(Traits::RANDOM_URLS, !self.crowds.urls_repeat());
            let traits = (history.conduct.new_traits().without(excused))
                .with(Traits::HAMMERING, demand > hammering)
                .with(Traits::FLOODING_FINGERPRINT, hides_in_crowd);
            if traits.count() > 0 {
                class = Class::Suspect;
            }
            history.conduct.note_judgement(traits);
            sanction = punish(&mut history.conduct, traits, demand, plan, now);
            is_new_ban = may_be_banned && history.conduct.ban(now).is_some();
            self.bans += u64::from(is_new_ban);
            if is_new_ban && self.untold_bans.len() < MAX_UNTOLD {
                self.untold_bans.push((seen.client, behavior.ban_for));
            }
        } else if sanction.is_some() {
            class = Class::Suspect;
        }
        let merits = Merits {
            demand,
            allowed,
            history: earned.map(|earned| (earned.age, earned.served)),
            crowds: company.crowds,
        };
        Assessment {
            standing: Standing { class, lane, rank: 0, is_usual },
            merits,
            sanction,
            is_new_ban,
        }
    }

    /// Records the app's answer. `cost` is what [`Self::assess`] was told, and `held` is what the
    /// request turned out to cost.
    pub(crate) fn note_answer(
        &mut self,
        (client, url): (u64, u64),
        (cost, held): (Cost, Cost),
        has_failed: bool,
        now: Moment,
    ) {
        let (calm, is_pressed) = (self.pressure.calm_time(now), self.pressure.is_on(now));
        self.crowds.note_served(url);
        let Some(history) = self.clients.get_mut(client) else { return };
        history.conduct.note_answer(has_failed);
        history.charge(weight(held.max(cost)) - weight(cost));
        if !is_pressed {
            history.note_served(weight(held.max(cost)), calm);
            if history.earned(calm).is_some() {
                history.conduct.form_habits();
            }
            self.first_served.get_or_insert(calm);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_client_takes_64_bytes() {
        assert_eq!(size_of::<(u64, super::History)>(), 64);
    }
}
