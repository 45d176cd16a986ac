//! Whether a client behaves like a flood, and what is done about it.
//!
//! The request path keeps a few running means. They are read only under pressure, and only for a
//! client that is new or asks for more than it used to.

use std::time::Duration;

use crate::Moment;
use crate::fading::NEARLY_NONE;

/// Samples before a trait is believed. The means also cover about this many.
const ENOUGH: u8 = 8;
/// A page load asks for many URLs, so this trait takes more.
const ENOUGH_URLS: u8 = 16;
/// Gaps that stray less than this share from their mean. People's stray by about 0.7.
const EVEN: f32 = 0.15;
/// Seconds. Shorter gaps are one burst, and say nothing of a rhythm.
const SHORTEST_BEAT: f32 = 0.005;
const MOSTLY: u8 = 220;
/// Requests a second, and the burst, for a throttled client with one and with two traits.
const THROTTLES: [(f64, f64); 2] = [(1.0, 4.0), (0.25, 1.0)];

/// A set of traits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Traits(u8);

impl Traits {
    pub(super) const EVEN_INTERVALS: Self = Self(1);
    pub(super) const RANDOM_URLS: Self = Self(2);
    /// The app answers most of its requests with a 4xx.
    pub(super) const FAILING: Self = Self(4);
    /// It alone asks for much of the pod's rate, and goes on when refused.
    pub(super) const HAMMERING: Self = Self(8);
    pub(super) const FLOODING_FINGERPRINT: Self = Self(16);

    pub(super) fn with(self, one: Self, holds: bool) -> Self {
        Self(if holds { self.0 | one.0 } else { self.0 })
    }

    pub(super) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub(super) fn described(self) -> impl Iterator<Item = &'static str> {
        let all = [
            (Self::EVEN_INTERVALS, "its requests come at machine-even intervals"),
            (Self::RANDOM_URLS, "it asks for URLs that nobody else does"),
            (Self::FAILING, "the app answers most of its requests with a 4xx"),
            (Self::HAMMERING, "it alone asks for much of the pod's rate"),
            (Self::FLOODING_FINGERPRINT, "its headers are those of a flood"),
        ];
        all.into_iter().filter(move |(one, _)| self.0 & one.0 != 0).map(|(_, text)| text)
    }

    pub(super) fn count(self) -> usize {
        self.0.count_ones() as usize
    }
}

/// The share of recent samples that held, in 255ths.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Share {
    share: u8,
    samples: u8,
}

impl Share {
    pub(super) fn note(&mut self, holds: bool, memory: u8) {
        self.samples = (self.samples + 1).min(memory);
        let (old, new) = (i32::from(self.share), if holds { 255 } else { 0 });
        // Once it is full, the divisor is a constant and no division is done.
        let step = match self.samples == memory {
            true => (new - old) / i32::from(memory),
            false => (new - old) / i32::from(self.samples),
        };
        self.share = (old + step) as u8;
    }

    pub(super) fn is_above(self, share: u8) -> bool {
        self.share > share
    }

    fn mostly(self, enough: u8) -> bool {
        self.samples >= enough && self.share >= MOSTLY
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conduct {
    /// The end of a ban, or when a throttled client has paid for what it was let send.
    held_until: Moment,
    /// The mean gap between requests in seconds, and the mean distance from it.
    gap: f32,
    stray: f32,
    gaps: u8,
    novel_urls: Share,
    failures: Share,
    /// Traits that it showed in calm times. API clients are machines, and that is no fault.
    habits: Traits,
    /// What it was last found to show under pressure.
    judged: Traits,
    sentence: Sentence,
}

/// What `held_until` is the end of.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Sentence {
    #[default]
    Throttle,
    Ban,
    /// A ban on the word of one other pod. It holds only once the client is out of line here too.
    Hearsay,
}

impl Conduct {
    #[inline(always)]
    pub(super) fn note_gap(&mut self, seconds: f64) {
        let seconds = seconds as f32;
        self.gaps = (self.gaps + 1).min(ENOUGH);
        let stray =
            if self.gaps == 1 { 0.0 } else { (seconds - self.gap).abs() + NEARLY_NONE as f32 };
        let step = 1.0 / f32::from(self.gaps);
        self.stray += (stray - self.stray) * step;
        self.gap += (seconds - self.gap) * step;
    }

    pub(super) fn note_url(&mut self, is_novel: bool) {
        self.novel_urls.note(is_novel, ENOUGH_URLS);
    }

    pub(super) fn note_answer(&mut self, has_failed: bool) {
        self.failures.note(has_failed, ENOUGH);
    }

    fn shown(&self) -> Traits {
        let is_even =
            self.gaps >= ENOUGH && self.gap >= SHORTEST_BEAT && self.stray < self.gap * EVEN;
        Traits::default()
            .with(Traits::EVEN_INTERVALS, is_even)
            .with(Traits::RANDOM_URLS, self.novel_urls.mostly(ENOUGH_URLS))
            .with(Traits::FAILING, self.failures.mostly(ENOUGH))
    }

    /// Only in calm times.
    pub(super) fn form_habits(&mut self) {
        self.habits = self.shown();
    }

    pub(super) fn new_traits(&self) -> Traits {
        self.shown().without(self.habits)
    }

    pub(super) fn note_judgement(&mut self, traits: Traits) {
        self.judged = traits;
    }

    pub(super) fn last_judged(&self) -> Traits {
        self.judged
    }

    /// The time that is left of a ban.
    pub(super) fn ban(&self, now: Moment) -> Option<Duration> {
        (self.sentence == Sentence::Ban && now < self.held_until)
            .then(|| self.held_until.since(now))
    }

    pub(super) fn impose_ban(&mut self, length: Duration, now: Moment) {
        (self.sentence, self.held_until) = (Sentence::Ban, now + length);
    }

    pub(super) fn hear_of_ban(&mut self, length: Duration, now: Moment) {
        if self.ban(now).is_none() {
            (self.sentence, self.held_until) = (Sentence::Hearsay, now + length);
        }
    }

    pub(super) fn is_accused(&self, now: Moment) -> bool {
        self.sentence != Sentence::Throttle && now < self.held_until
    }

    /// Says whether there was any.
    pub(super) fn believe_hearsay(&mut self) -> bool {
        let is_hearsay = self.sentence == Sentence::Hearsay;
        if is_hearsay {
            self.sentence = Sentence::Ban;
        }
        is_hearsay
    }

    /// Spends from a bucket that is smaller for each trait, and empty from the third.
    pub(super) fn throttle(&mut self, traits: Traits, now: Moment) -> Result<(), Duration> {
        let Some((rate, burst)) = THROTTLES.get(traits.count().saturating_sub(1)) else {
            return Err(Duration::from_secs(10));
        };
        let paid_at =
            if self.sentence == Sentence::Throttle { self.held_until.max(now) } else { now };
        let wait = paid_at.since(now + Duration::from_secs_f64((burst - 1.0) / rate));
        if !wait.is_zero() {
            return Err(wait);
        }
        (self.sentence, self.held_until) =
            (Sentence::Throttle, paid_at + Duration::from_secs_f64(1.0 / rate));
        Ok(())
    }
}
