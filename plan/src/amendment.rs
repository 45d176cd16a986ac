//! Changes to a plan that end by themselves, also where no operator is there to end them.

use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Moment;
use crate::{Limit, Listed, Mode, Plan, Route, RouteAction, When, is_default};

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
    #[serde(skip_serializing_if = "is_default")]
    pub listed: Listed,
    #[serde(skip_serializing_if = "is_default")]
    pub challenge: Option<When>,
    #[serde(skip_serializing_if = "is_default")]
    pub challenge_valid_for: Option<Duration>,
    /// They go before the plan's.
    #[serde(skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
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
            plan.fresh_starts
                .extend(amendment.pardon.iter().map(|network| (*network, amendment.until)));
            plan.listed.deny.retain(|name| !amendment.listed.exempt.contains(name));
            plan.listed.deny.extend_from_slice(&amendment.listed.deny);
            plan.listed.exempt.extend_from_slice(&amendment.listed.exempt);
            plan.challenge.when = amendment.challenge.or(plan.challenge.when);
            plan.challenge.valid_for =
                amendment.challenge_valid_for.unwrap_or(plan.challenge.valid_for);
            amendment.routes.iter().rev().for_each(|route| plan.lay_over(route.clone()));
            for limit in &amendment.limits {
                match plan.limits.iter_mut().find(|old| old.name == limit.name) {
                    Some(old) => old.clone_from(limit),
                    None => plan.limits.push(limit.clone()),
                }
            }
        }
        plan
    }

    /// A route with another's name has that one's match unless it has its own, and can lift its denial.
    fn lay_over(&mut self, mut route: Route) {
        let names = route.overlay.unwrap_or_default();
        if let Some(old) = self.routes.iter().find(|old| old.name == route.name && !names.r#match) {
            route.r#match = old.r#match.clone();
        }
        if names.action && route.action == RouteAction::Allow {
            self.routes.retain(|old| old.name != route.name || old.action != RouteAction::Deny);
        }
        self.routes.insert(0, route);
    }

    /// When [`Self::at`] next changes.
    pub fn next_expiry(&self, now: Moment) -> Option<Moment> {
        let in_force = self.amendments.iter().filter(|amendment| amendment.is_in_force(now));
        let until = in_force.map(|amendment| amendment.until).min()?;
        Some(Moment::from_nanos(until.saturating_mul(1_000_000_000)))
    }
}
