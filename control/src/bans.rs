//! The operator's list of a fleet's bans, and the quota that bounds what one pod may claim.

use std::collections::HashMap;
use std::time::Duration;

use weir_limiter::counting::Refill;
use weir_limiter::fleet::Ban;
use weir_limiter::{Cost, Moment, Plan, Tag};
use weir_plan::{Action, Mode};

const MAX_BANS: usize = 1 << 15;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// A token bucket, which starts full.
#[derive(Clone, Debug)]
pub struct Quota {
    refill: Refill,
    mark: u64,
}

impl Quota {
    pub fn new(per_second: f64, burst: f64, now: Moment) -> Self {
        Self { refill: Refill::new(per_second, burst, now), mark: 0 }
    }

    pub fn take(&mut self, now: Moment) -> bool {
        self.refill.at(now).spend(self.mark, Cost::ONE).map(|mark| self.mark = mark).is_ok()
    }
}

#[derive(Debug)]
struct Entry {
    until: Moment,
    /// The pod that imposed it, while no other has.
    sole_witness: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Bans {
    entries: HashMap<Tag, Entry>,
    next_sweep: Moment,
}

impl Entry {
    fn ban(&self, client: Tag, now: Moment) -> Ban {
        Ban { client, length: self.until.since(now), is_confirmed: self.sole_witness.is_none() }
    }
}

impl Bans {
    /// Takes the word of the pod numbered `witness`, and returns what is news to the others.
    pub fn impose(&mut self, ban: Ban, witness: u64, plan: &Plan, now: Moment) -> Option<Ban> {
        if plan.behavior.action != Action::Ban
            || plan.mode != Mode::Enforce
            || plan.lacks_proxies()
            || ban.client.is_within(&plan.pardoned)
        {
            return None;
        }
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_EVERY;
            self.entries.retain(|_, entry| entry.until > now);
        }
        if let Some(entry) = self.entries.get_mut(&ban.client).filter(|entry| entry.until > now) {
            entry.sole_witness.take_if(|first| *first != witness)?;
            return Some(entry.ban(ban.client, now));
        }
        let until = now + ban.length.min(plan.behavior.ban_for);
        let entry = Entry { until, sole_witness: Some(witness) };
        let news = entry.ban(ban.client, now);
        if self.entries.len() < MAX_BANS {
            self.entries.insert(ban.client, entry);
        }
        Some(news)
    }

    /// Lifts those that `plan` no longer has a place for.
    pub fn replan(&mut self, plan: &Plan) {
        let bans = plan.behavior.action == Action::Ban;
        self.entries.retain(|client, _| bans && !client.is_within(&plan.pardoned));
    }

    pub fn in_force(&self, now: Moment) -> impl Iterator<Item = Ban> {
        let live = self.entries.iter().filter(move |(_, entry)| entry.until > now);
        live.map(move |(client, entry)| entry.ban(*client, now))
    }
}
