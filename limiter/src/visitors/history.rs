//! One client's recent demand, against what it asked for in calm times.
//!
//! Demand is the app's time, in pages. Times are in seconds.

use super::conduct::Conduct;
use super::visit::VisitRecord;
use crate::Moment;
use crate::fading::fade;
use crate::plan::{Priority, Stamp};

/// On the calm clock, which stands still under pressure.
const CALM_MEMORY: f64 = 600.0;
const DEMAND_MEMORY: f64 = 120.0;
/// The first requests of a flood are served before the pressure shows. They earn nothing.
pub(super) const KNOWN_AFTER: f64 = 1.0;
/// A client may speed up by this factor before its demand piles up.
const SLACK: f64 = 2.0;

/// What a client can ask for and still be in line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Habit {
    pub(super) rate: f64,
    pub(super) burst: f64,
}

impl Habit {
    /// People read a page for ten seconds or more, and now and then click twice.
    pub(super) const PERSON: Self = Self { rate: 0.1, burst: 2.5 };

    pub(super) fn left_of(self, asked: f64, elapsed: f64) -> f64 {
        (asked * fade(elapsed, DEMAND_MEMORY) - self.rate * elapsed).max(0.0)
    }
}

/// What a client was served in calm times.
#[derive(Clone, Copy, Debug)]
pub(super) struct Past {
    /// Calm seconds since it was first served.
    pub(super) age: f64,
    pub(super) served: f64,
    /// The most that it had asked for at once.
    pub(super) peak: f64,
    pub(super) is_single_request: bool,
}

impl Past {
    pub(super) fn rate(self) -> f64 {
        // A rate is never judged from a few seconds' acquaintance.
        self.served / (CALM_MEMORY * (1.0 - fade(self.age.max(4.0), CALM_MEMORY)))
    }

    pub(super) fn pace(self) -> Habit {
        if self.is_single_request {
            return Habit { burst: 1.5, ..Habit::PERSON };
        }
        let rate = (SLACK * self.rate()).max(Habit::PERSON.rate);
        // The last term leaves room for a costly request that a short history happened to lack.
        Habit { rate, burst: 1.5 * self.peak.max(1.0) + rate + (self.served / 2.0).min(4.0) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    pub(super) last_seen: Moment,
    /// Its demand beyond its pace, refused or not: at each priority or a higher one. So a flood of
    /// its `Low` calls leaves its others in line.
    asked: [f32; Priority::ALL.len()],
    served: f32,
    peak: f32,
    first_served: Stamp,
    last_served: Stamp,
    was_served_twice: bool,
    /// It is of one of a client's keys.
    pub(super) is_key: bool,
    pub(super) visit: VisitRecord,
    pub(super) conduct: Conduct,
}

impl History {
    /// One request is remembered for half an hour of calm, and more for longer.
    fn remembered(&self, calm: Stamp) -> Option<Past> {
        let left =
            (self.served > 0.0).then(|| fade(calm.seconds_since(self.last_served), CALM_MEMORY))?;
        let (served, peak) = (f64::from(self.served) * left, f64::from(self.peak) * left);
        let age = calm.seconds_since(self.first_served);
        (left.max(served) >= 0.05).then_some(Past {
            age,
            served,
            peak,
            is_single_request: !self.was_served_twice,
        })
    }

    /// `None` unless the client is known.
    pub(super) fn past(&self, calm: Stamp) -> Option<Past> {
        self.remembered(calm).filter(|past| past.age >= KNOWN_AFTER)
    }

    fn all_asked(&self) -> f32 {
        self.asked[Priority::Low as usize]
    }

    pub(super) fn asked_at(&self, pace: Habit, now: Moment) -> f64 {
        pace.left_of(self.all_asked().into(), now.seconds_since(self.last_seen))
    }

    /// Returns the demand at this priority or a higher one, with this request in it. `told` is what
    /// its cookie says of that.
    pub(super) fn note_request(
        &mut self,
        pages: f64,
        told: f64,
        pace: Habit,
        priority: Priority,
        now: Moment,
    ) -> f64 {
        let elapsed = now.seconds_since(self.last_seen);
        let (kept, paid) = (fade(elapsed, DEMAND_MEMORY), pace.rate * elapsed);
        for (level, asked) in self.asked.iter_mut().enumerate() {
            let left = (f64::from(*asked) * kept - paid).max(0.0);
            *asked = if level < priority as usize { left } else { left.max(told) + pages } as f32;
        }
        self.last_seen = now.max(self.last_seen);
        self.asked[priority as usize].into()
    }

    /// For a cost that came to light afterwards.
    pub(super) fn charge(&mut self, pages: f64, priority: Priority) {
        self.asked[priority as usize..].iter_mut().for_each(|asked| *asked += pages as f32);
    }

    /// Its recent requests, as far as they have had this priority or a higher one.
    pub(super) fn count_at(&self, priority: Priority) -> f64 {
        let share = (self.asked[priority as usize] + 1.0) / (self.all_asked() + 1.0);
        (self.conduct.count * share).into()
    }

    /// Only in calm times.
    pub(super) fn note_served(&mut self, pages: f64, calm: Stamp) {
        let before = self.remembered(calm);
        let (served, peak) = before.map_or((0.0, 0.0), |past| (past.served, past.peak));
        if before.is_none() {
            self.first_served = calm;
        }
        (self.served, self.last_served) = ((served + pages) as f32, calm);
        self.was_served_twice = before.is_some();
        // Requests that a limit refused are demand too, but must not widen its pace.
        self.peak = (peak as f32).max(self.all_asked().min(self.served));
    }

    pub(super) fn forget_past(&mut self) {
        self.served = 0.0;
    }

    /// Takes another pod's history of this client, if that is the longer one.
    pub(super) fn adopt(&mut self, past: Past, calm: Stamp) {
        if self.past(calm).is_none_or(|own| own.served < past.served) {
            (self.served, self.peak) = (past.served as f32, past.peak.min(past.served) as f32);
            (self.first_served, self.last_served) = (calm.earlier_by(past.age), calm);
            self.was_served_twice = !past.is_single_request;
        }
    }

    pub(super) fn is_new(&self, now: Moment) -> bool {
        now.seconds_since(self.last_seen) > DEMAND_MEMORY
    }

    /// To the table. No number of strangers outweighs a client that has been served.
    pub(super) fn worth(&self, calm: Stamp, now: Moment) -> f64 {
        let recency = 1.0 - now.seconds_since(self.last_seen) / DEMAND_MEMORY;
        let worth = self.remembered(calm).map_or(recency, |past| 1.0 + past.served);
        if self.conduct.is_accused(now) { worth.max(1.5) } else { worth }
    }
}
