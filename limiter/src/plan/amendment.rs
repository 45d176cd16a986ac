//! Changes to a plan that end by themselves, also where no operator is there to end them.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Limit, Mode, Plan};
use crate::Moment;

/// The compiled form of a `RateLimitOverride`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Amendment {
    /// Seconds since the Unix epoch.
    pub until: u64,
    pub mode: Option<Mode>,
    pub deny: Vec<IpNet>,
    pub exempt: Vec<IpNet>,
    pub pardon: Vec<IpNet>,
    /// Each takes the place of the limit of its name, or is added.
    pub limits: Vec<Limit>,
}

impl Amendment {
    pub fn is_in_force(&self, now: Moment) -> bool {
        now.unix_seconds() < self.until
    }
}

impl Plan {
    /// With the amendments that are in force worked in. A later one wins over an earlier one.
    pub fn at(&self, now: Moment) -> Self {
        let mut plan = Self { amendments: Vec::new(), ..self.clone() };
        for amendment in self.amendments.iter().filter(|amendment| amendment.is_in_force(now)) {
            plan.mode = amendment.mode.unwrap_or(plan.mode);
            if !amendment.exempt.is_empty() {
                plan.deny.retain(|network| !amendment.exempt.contains(network));
            }
            plan.deny.extend(&amendment.deny);
            plan.exempt.extend(&amendment.exempt);
            plan.pardoned.extend(&amendment.pardon);
            for limit in &amendment.limits {
                match plan.limits.iter_mut().find(|old| old.name == limit.name) {
                    Some(old) => old.clone_from(limit),
                    None => plan.limits.push(limit.clone()),
                }
            }
        }
        plan
    }

    /// When [`Self::at`] next changes.
    pub fn next_expiry(&self, now: Moment) -> Option<Moment> {
        let in_force = self.amendments.iter().filter(|amendment| amendment.is_in_force(now));
        let until = in_force.map(|amendment| amendment.until).min()?;
        Some(Moment::from_nanos(until.saturating_mul(1_000_000_000)))
    }
}
