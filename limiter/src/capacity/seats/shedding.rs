//! The seats of an app that has no queue, and answers 503 when it is full.
//!
//! Each such error cuts the seats, and answers slowly add to them, as TCP does with lost packets.

use crate::Moment;

/// Answers that add a seat.
const ANSWERS_PER_SEAT: f64 = 64.0;
/// An error takes this share of the seats, and at least one. So pods on one database get equal shares.
const CUT: f64 = 0.2;
/// The limit is at least this share of what the app kept busy when it began to shed.
const LEAST_SHARE: f64 = 0.6;
/// Errors at that limit may be chance, or other pods' doing, up to so many or for so many seconds.
const STRAY_ERRORS: f64 = 2.0;
const STRAY_SECONDS: f64 = 1.0;
/// No more are counted, so that a short burst of them is soon made up for.
const MOST_ERRORS: f64 = 8.0;
/// Seconds after which it is found anew whether errors come from load.
const MEMORY: f64 = 32.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Shedding {
    /// Under `least`, it only counts the errors that answers have not made up for.
    seats: f64,
    least: f64,
    /// Before there was a limit.
    errors_per_answer: f64,
    began: Moment,
    cut_at: Moment,
    even_at: Moment,
}

impl Shedding {
    pub(super) fn new(busy: f64, errors_per_answer: f64, now: Moment) -> Self {
        let least = (LEAST_SHARE * busy).round().max(1.0);
        Self { seats: busy.ceil(), least, errors_per_answer, began: now, cut_at: now, even_at: now }
    }

    pub(super) fn limit(self) -> f64 {
        self.seats.max(self.least).floor()
    }

    /// Answers make up for errors that have fallen to a quarter.
    pub(super) fn note_answer(&mut self, now: Moment) {
        let made_up = (self.seats + self.errors_per_answer / 4.0).min(self.least);
        self.seats = made_up.max(self.seats + 1.0 / ANSWERS_PER_SEAT);
        if self.seats >= self.least {
            self.even_at = now;
        }
    }

    /// A call from before the last cut says nothing of the seats since.
    pub(super) fn note_error(&mut self, began: Moment, now: Moment) {
        if began > self.cut_at {
            let cut = (CUT * self.seats).min(self.seats - self.least).max(1.0);
            self.seats = (self.seats - cut).max(self.least - MOST_ERRORS);
            self.cut_at = now;
        }
    }

    /// Fewer seats have not stopped the errors.
    pub(super) fn is_refuted(self, now: Moment) -> bool {
        self.seats < self.least - STRAY_ERRORS && now.seconds_since(self.even_at) > STRAY_SECONDS
    }

    pub(super) fn is_recent(self, now: Moment) -> bool {
        now.seconds_since(self.began) < MEMORY
    }

    /// A few errors of another cause may be all that keeps the limit down.
    pub(super) fn is_stale(self, now: Moment) -> bool {
        self.seats < self.least && !self.is_recent(now)
    }
}
