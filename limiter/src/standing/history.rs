//! One client's recent demand, against what it asked for in calm times.

use super::conduct::{Conduct, Share};
use crate::fading::{fade, rate_of_one};
use crate::fleet::Regular;
use crate::{Moment, Tag};

// Times are in seconds.
/// On the calm clock. One served request keeps a client known for half an hour.
const CALM_MEMORY: f64 = 600.0;
const FORGOTTEN: f64 = 0.05;
/// The first requests of a flood are served before the pressure shows. They earn nothing.
pub(super) const KNOWN_AFTER: f64 = 1.0;
/// A rate is never judged from a shorter acquaintance.
const SHORTEST_AGE: f64 = 4.0;
pub(super) const DEMAND_MEMORY: f64 = 10.0;
/// A client may speed up by this factor before its demand piles up.
const SLACK: f64 = 2.0;
const STRANGER_MEMORY: f64 = 60.0;
/// The calm clock is stored in these steps, which last for years in 32 bits.
const TICK: f64 = 1.0 / 16.0;

/// What a client can ask for and still be in line.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Allowance {
    pub(super) rate: f64,
    pub(super) burst: f64,
}

impl Allowance {
    pub(super) fn max(self, other: Self) -> Self {
        Self { rate: self.rate.max(other.rate), burst: self.burst.max(other.burst) }
    }
}

/// What a client's calm history has earned it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Earned {
    pub(super) allowance: Allowance,
    /// Calm seconds since it was first served.
    pub(super) age: f64,
    pub(super) served: f64,
    /// Per second.
    pub(super) rate: f64,
    pub(super) peak: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    pub(super) last_seen: Moment,
    /// Requests beyond its allowed rate, refused ones too. It fades.
    demand: f32,
    /// The highest `demand` in calm times. It fades on the calm clock, as `served` does.
    peak: f32,
    served: f32,
    first_served: u32,
    last_served: u32,
    /// Its requests under pressure that came between the bursts of a flood.
    pub(super) lulls: Share,
    pub(super) conduct: Conduct,
}

fn ticks(calm: Moment) -> u32 {
    (calm.as_nanos() / (TICK * 1e9) as u64) as u32
}

fn seconds_since(then: u32, calm: Moment) -> f64 {
    f64::from(ticks(calm).saturating_sub(then)) * TICK
}

impl History {
    /// `served` and `peak`, as they stand now.
    #[inline(always)]
    fn faded(&self, calm: Moment) -> Option<(f64, f64)> {
        if self.served == 0.0 {
            return None;
        }
        let left = fade(seconds_since(self.last_served, calm), CALM_MEMORY);
        let served = f64::from(self.served) * left;
        (served >= FORGOTTEN).then_some((served, f64::from(self.peak) * left))
    }

    /// `None` unless the client is known.
    #[inline(always)]
    pub(super) fn earned(&self, calm: Moment) -> Option<Earned> {
        let (served, peak) = self.faded(calm)?;
        let age = seconds_since(self.first_served, calm);
        let rate = served * rate_of_one(age.max(SHORTEST_AGE), CALM_MEMORY);
        // The last term leaves room for a costly request that a short history happened to lack.
        let burst = 1.5 * peak.max(1.0) + SLACK * rate + (served / 2.0).min(4.0);
        let allowance = Allowance { rate: SLACK * rate, burst };
        (age >= KNOWN_AFTER).then_some(Earned { allowance, age, served, rate, peak })
    }

    /// Returns the demand with this request in it.
    pub(super) fn note_request(&mut self, weight: f64, allowed_rate: f64, now: Moment) -> f64 {
        let elapsed = now.seconds_since(self.last_seen);
        let left = f64::from(self.demand) * fade(elapsed, DEMAND_MEMORY) - allowed_rate * elapsed;
        self.last_seen = now.max(self.last_seen);
        self.demand = (left.max(0.0) + weight) as f32;
        self.demand.into()
    }

    pub(super) fn charge(&mut self, weight: f64) {
        self.demand += weight as f32;
    }

    /// Only in calm times.
    pub(super) fn note_served(&mut self, weight: f64, calm: Moment) {
        let (served, peak) = self.faded(calm).unwrap_or_else(|| {
            self.first_served = ticks(calm);
            (0.0, 0.0)
        });
        self.served = (served + weight) as f32;
        // Requests that a limit refused are demand too, but must not widen the allowance.
        self.peak = (peak as f32).max(self.demand.min(self.served));
        self.last_served = ticks(calm);
    }

    /// `None` unless the client is known.
    pub(super) fn summary(&self, client: Tag, calm: Moment) -> Option<Regular> {
        let Earned { age, served, peak, .. } = self.earned(calm)?;
        Some(Regular { client, served: served as f32, peak: peak as f32, age: age as f32 })
    }

    /// Takes another pod's history of this client, if that is the longer one.
    pub(super) fn adopt(&mut self, regular: &Regular, calm: Moment) {
        if self.earned(calm).is_none_or(|earned| earned.served < regular.served.into()) {
            (self.served, self.peak) = (regular.served, regular.peak.min(regular.served));
            self.last_served = ticks(calm);
            self.first_served = ticks(calm).saturating_sub((f64::from(regular.age) / TICK) as u32);
        }
    }

    /// The flood's own clients are away then.
    pub(super) fn comes_in_lulls(&self) -> bool {
        self.lulls.is_above(80)
    }

    pub(super) fn is_new(&self, now: Moment) -> bool {
        now.seconds_since(self.last_seen) > STRANGER_MEMORY
    }

    /// To the table. No number of strangers outweighs a client that has been served.
    #[inline(always)]
    pub(super) fn worth(&self, calm: Moment, now: Moment) -> f64 {
        let recency = || 1.0 - now.seconds_since(self.last_seen) * (1.0 / STRANGER_MEMORY);
        let worth =
            self.faded(calm).map_or_else(|| recency() * FORGOTTEN / 2.0, |(served, _)| served);
        if self.conduct.is_accused(now) { worth.max(0.5) } else { worth }
    }
}
