//! Whether a client behaves like a flood, and what is done about it.
//!
//! The request path keeps a few running figures. They are read only under pressure, and only for a
//! client that is new or asks for more than it used to.

use std::time::Duration;

use crate::Moment;
use crate::fading::fade;
use crate::plan::Stamp;
use crate::plan::{Action, LARGE_PAGE, Mode, Plan};

/// Gaps, or seconds of asking, before a trait is believed.
const ENOUGH: u8 = 8;
/// Gaps that stray less than this share from their mean. People's stray by about 0.7.
const EVEN: f32 = 0.15;
/// Seconds that a client's count of requests covers.
pub(super) const COUNT_MEMORY: f64 = 10.0;
/// Seconds between requests, and the burst, for a throttled client with one and with two traits.
const THROTTLES: [(f64, f64); 2] = [(1.0, 4.0), (4.0, 1.0)];

#[derive(Clone, Copy, Debug)]
pub(super) enum Trait {
    EvenIntervals,
    RandomUrls,
    Failing,
    Hammering,
    FloodingFingerprint,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Traits(u8);

impl Traits {
    pub(super) fn with(self, one: Trait, holds: bool) -> Self {
        Self(self.0 | u8::from(holds) << one as u8)
    }

    pub(super) fn without(self, one: Trait, is_excused: bool) -> Self {
        Self(self.0 & !(u8::from(is_excused) << one as u8))
    }

    pub(super) fn described(self) -> impl Iterator<Item = &'static str> {
        let all = [
            (Trait::EvenIntervals, "its requests come at machine-even intervals"),
            (Trait::RandomUrls, "it asks for URLs that nobody else does"),
            (Trait::Failing, "the app answers most of its requests with a 4xx"),
            (Trait::Hammering, "it alone asks for much of the pod's rate"),
            (Trait::FloodingFingerprint, "its headers are those of a flood"),
        ];
        all.into_iter().filter(move |(one, _)| self.with(*one, true) == self).map(|(_, text)| text)
    }

    pub(super) fn count(self) -> usize {
        self.0.count_ones() as usize
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conduct {
    /// The end of a ban, or when a throttled client has paid for what it was let send.
    held_until: Stamp,
    pub(super) count: f32,
    /// The mean gap between requests in seconds, and the mean distance from it.
    gap: f32,
    stray: f32,
    gaps: u8,
    /// The seconds in which it has asked, since it last paused for [`COUNT_MEMORY`].
    busy_seconds: u8,
    /// A bit for each of the latest.
    novel_urls: u16,
    failures: u8,
    /// Traits that it showed in calm times. API clients are machines, and that is no fault.
    habits: Traits,
    /// What it was last found to show under pressure.
    pub(super) judged: Traits,
    sentence: Sentence,
}

/// What `held_until` is the end of.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Sentence {
    #[default]
    None,
    Throttle,
    Ban,
    /// A ban on the word of one other pod. It holds only once the client is out of line here too.
    Hearsay,
}

impl Conduct {
    /// `last` is when it asked before, if it has lately.
    pub(super) fn note_request(&mut self, last: Option<Moment>, now: Moment) {
        let seconds = last.map_or(f64::INFINITY, |last| now.seconds_since(last));
        self.count = self.count * fade(seconds, COUNT_MEMORY) as f32 + 1.0;
        let Some(last) = last else { return };
        let is_new_second = last.unix_seconds() != now.unix_seconds();
        self.busy_seconds = u8::from(seconds < COUNT_MEMORY)
            * self.busy_seconds.saturating_add(is_new_second.into());
        self.gaps = (self.gaps + 1).min(ENOUGH);
        let (off, step) = (seconds as f32 - self.gap, 1.0 / f32::from(self.gaps));
        self.stray += (f32::from(self.gaps > 1) * off.abs() - self.stray) * step;
        self.gap += off * step;
    }

    pub(super) fn note_url(&mut self, is_novel: bool) {
        self.novel_urls = self.novel_urls << 1 | u16::from(is_novel);
    }

    pub(super) fn note_answer(&mut self, has_failed: bool) {
        self.failures = self.failures << 1 | u8::from(has_failed);
    }

    fn shown(&self) -> Traits {
        // Gaps of a few milliseconds are one burst, and say nothing of a rhythm.
        let is_even = self.gaps >= ENOUGH && self.gap >= 0.005 && self.stray < self.gap * EVEN;
        Traits::default()
            .with(Trait::EvenIntervals, is_even)
            .with(Trait::RandomUrls, self.novel_urls.count_zeros() <= 2)
            .with(Trait::Failing, self.failures.count_zeros() <= 1)
    }

    /// Only in calm times.
    pub(super) fn form_habits(&mut self) {
        self.habits = self.shown();
    }

    pub(super) fn new_traits(&self) -> Traits {
        Traits(self.shown().0 & !self.habits.0)
    }

    fn left(&self, now: Moment) -> Option<Duration> {
        let seconds = self.held_until.seconds_since(Stamp::of(now));
        (self.sentence != Sentence::None && seconds > 0.0).then(|| Duration::from_secs_f64(seconds))
    }

    /// The time that is left of a ban.
    pub(super) fn ban(&self, now: Moment) -> Option<Duration> {
        self.left(now).filter(|_| self.sentence == Sentence::Ban)
    }

    pub(super) fn is_accused(&self, now: Moment) -> bool {
        self.sentence != Sentence::Throttle && self.left(now).is_some()
    }

    /// One on a relayed ban never replaces one that is confirmed.
    pub(super) fn impose_ban(&mut self, length: Duration, is_confirmed: bool, now: Moment) {
        if is_confirmed || self.ban(now).is_none() {
            self.sentence = if is_confirmed { Sentence::Ban } else { Sentence::Hearsay };
            self.held_until = Stamp::of(now + length.min(Stamp::FARTHEST));
        }
    }

    /// Says whether there was any.
    pub(super) fn believe_relayed_ban(&mut self) -> bool {
        let is_relayed_ban = self.sentence == Sentence::Hearsay;
        if is_relayed_ban {
            self.sentence = Sentence::Ban;
        }
        is_relayed_ban
    }

    /// The wait that the plan's action imposes for the traits just judged, if it imposes one.
    pub(super) fn punish(&mut self, plan: &Plan, now: Moment) -> Option<Duration> {
        // A real user can share a flood's fingerprint, so that alone is never punished.
        let is_own = self.judged.without(Trait::FloodingFingerprint, true).count() > 0;
        let count = f64::from(self.count);
        let is_lasting = self.busy_seconds >= ENOUGH || count > 2.0 * LARGE_PAGE;
        let is_certain =
            is_own && is_lasting && (self.judged.count() > 1 || count > 3.0 * COUNT_MEMORY);
        match plan.behavior.action {
            Action::Throttle if is_certain => self.throttle(now),
            Action::Ban if is_certain => {
                if plan.mode == Mode::Enforce {
                    self.impose_ban(plan.behavior.ban_for, true, now);
                }
                Some(plan.behavior.ban_for)
            }
            _ => None,
        }
    }

    /// Spends from a bucket that is smaller for each trait, and empty from the third.
    fn throttle(&mut self, now: Moment) -> Option<Duration> {
        let Some((interval, burst)) = THROTTLES.get(self.judged.count().saturating_sub(1)) else {
            return Some(Duration::from_secs_f64(COUNT_MEMORY));
        };
        let owed =
            self.left(now).filter(|_| self.sentence == Sentence::Throttle).unwrap_or_default();
        let wait = owed.saturating_sub(Duration::from_secs_f64((burst - 1.0) * interval));
        if wait.is_zero() {
            let paid_at = now + owed + Duration::from_secs_f64(*interval);
            (self.sentence, self.held_until) = (Sentence::Throttle, Stamp::of(paid_at));
        }
        Some(wait).filter(|wait| !wait.is_zero())
    }
}
