//! What the app is working on, and whether it keeps up.
//!
//! A request that stays for long is most likely a long poll, and no work. So whatever is counted
//! here is let go after a while, and cannot hold others back for good.

use crate::Moment;

/// The app is congested when an ordinary request has been with it for this many units of calm
/// latency, and nothing has come back quickly meanwhile.
const OVERDUE: f64 = 2.5;

/// What is known of a request's route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Answered quickly while the app keeps up.
    Ordinary,
    Costly,
    /// Never answered so far.
    Unseen,
    /// Its cost is configured, or it is so slow that it may well be waiting and not working.
    Opaque,
}

/// How things stood when a request went to the app.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Release {
    round: u32,
    /// An ordinary request that may have had to wait behind costly ones.
    pub(super) is_bystander: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Workload {
    /// Requests that the app has, by kind, from this round and the last.
    rounds: [[u32; 4]; 2],
    round: u32,
    round_began: Moment,
    /// When the first ordinary request since the last quick answer went to the app.
    awaited_since: Option<Moment>,
}

/// Whether so many spans of patience have passed. One is 40 `unit`s of calm latency, or a second.
#[inline(always)]
fn has_outlasted(spans: u32, since: Moment, unit: f64, now: Moment) -> bool {
    now.nanos_since(since) >= u64::from(spans) * 1_000_000_000
        && now.seconds_since(since) >= f64::from(spans) * 40.0 * unit
}

impl Workload {
    /// Up to two.
    #[inline(always)]
    fn rounds_past(&self, unit: f64, now: Moment) -> usize {
        (1..=2).take_while(|spans| has_outlasted(*spans, self.round_began, unit, now)).count()
    }

    pub(super) fn count(&self, kind: Kind, unit: f64, now: Moment) -> u32 {
        self.rounds[..2 - self.rounds_past(unit, now)]
            .iter()
            .map(|round| round[kind as usize])
            .sum()
    }

    pub(super) fn awaited(&self, unit: f64, now: Moment) -> Option<f64> {
        let since = self.awaited_since.filter(|since| !has_outlasted(1, *since, unit, now))?;
        Some(now.seconds_since(since))
    }

    pub(super) fn is_congested(&self, unit: f64, now: Moment) -> bool {
        self.awaited(unit, now).is_some_and(|waited| waited > OVERDUE * unit)
    }

    #[inline(always)]
    pub(super) fn note_release(&mut self, kind: Kind, unit: f64, now: Moment) -> Release {
        if kind == Kind::Ordinary && self.awaited(unit, now).is_none() {
            self.awaited_since = Some(now);
        }
        for _ in 0..self.rounds_past(unit, now) {
            self.rounds = [Default::default(), self.rounds[0]];
            (self.round, self.round_began) = (self.round.wrapping_add(1), now);
        }
        self.rounds[0][kind as usize] += 1;
        let is_bystander = kind == Kind::Ordinary
            && self.rounds.iter().any(|round| round[Kind::Costly as usize] > 0);
        Release { round: self.round, is_bystander }
    }

    pub(crate) fn note_return(&mut self, kind: Kind, release: Release) {
        if let Some(counts) = self.rounds.get_mut(self.round.wrapping_sub(release.round) as usize) {
            counts[kind as usize] = counts[kind as usize].saturating_sub(1);
        }
    }

    pub(crate) fn note_quick_answer(&mut self) {
        self.awaited_since = None;
    }
}
