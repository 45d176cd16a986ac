//! The experiment with fewer seats, which empties the app's queue to find its prices.

use super::{Judge, OFF, QUICK_SHARE, SLOWER};
use crate::Moment;
use crate::capacity::seats::round::Figures;
use crate::capacity::seats::{CLEAR, Phase};

/// Each cut keeps this share of the seats, while the app may have a long queue.
const DEEP_CUT: f64 = 0.4;
/// A cut that keeps this share of the throughput may have left a queue.
const KEPT: f64 = 0.85;
/// An app was deserted if it answered under this share of what it does in a cut.
const DESERTED: f64 = 0.5;

pub(super) fn deeper_cut(seats: f64, before: Figures) -> Phase {
    Phase::Cut { seats: (DEEP_CUT * seats).round().max(1.0), before }
}

impl Judge<'_> {
    /// A cut costs throughput, so short of an overload the limit only goes back to where it was.
    pub(super) fn cut(&mut self, before: Figures) -> Phase {
        let setting = self.seats.setting;
        if !setting.is_overloaded || !setting.can_cut() {
            self.note_full(before.busy, before.error);
            if let Phase::Raised { before, .. } = self.seats.phase {
                self.seats.floor = before.load;
            }
            return Phase::Open;
        }
        let shown =
            if self.seats.is_confirmed() { self.confirmed_knee() } else { self.seats.usual.load() };
        let busy = before.busy.max(shown).min(before.load);
        let share = if self.seats.is_priced { CLEAR } else { DEEP_CUT };
        Phase::Cut { seats: (share * busy).round().max(1.0), before }
    }

    pub(super) fn after_cut(&mut self, before: Figures) -> Option<Phase> {
        /// A round that is not complete is believed with at most this error. Quick calls end first.
        const EARLY_RISE: f64 = 0.15;
        const EARLY_FALL: f64 = 0.35;
        let round = self.round;
        let stretch = round.stretch();
        let is_off = |bound| round.is_over(stretch.max(1.0 / stretch), bound);
        let most_error = if stretch < 1.0 { EARLY_FALL } else { EARLY_RISE };
        // Where most calls are quick, a run of them proves nothing against a known price.
        let is_brief = self.seats.is_priced && round.seconds < self.seats.seated_price();
        if !(round.is_complete || is_off(SLOWER) && round.error < most_error && !is_brief) {
            return None;
        }
        let is_mispriced = is_off(OFF) || !self.seats.is_priced;
        if is_mispriced
            && (round.busy > KEPT * before.busy || stretch < 1.0 / SLOWER)
            && round.load > 1.5
        {
            let factor = stretch.min(1.0);
            self.reprice(factor);
            self.seats.knee = None;
            self.seats.busy = round.busy * factor;
            return Some(deeper_cut(round.load, round.repriced(factor)));
        }
        // Known prices follow a round only as far as it can be trusted.
        let doubt = if self.seats.is_priced { (round.error / EARLY_FALL).max(1.0) } else { 1.0 };
        let factor = if is_mispriced { stretch.powf(doubt.powi(-2)) } else { 1.0 };
        if is_off(SLOWER) && factor.max(1.0 / factor) > SLOWER {
            self.seats.knee = None;
            self.finding.has_changed = true;
        }
        self.reprice(factor);
        let was_priced = std::mem::replace(&mut self.seats.is_priced, true);
        // What a deserted app answered is no measure of it, and the cut has shown only a lower bound.
        if self.seats.knee.is_none() && before.repriced(factor).most_busy() < DESERTED * round.load
        {
            self.seats.busy = round.load;
            self.seats.usual.lower_to(round.load);
            return Some(Phase::Open);
        }
        let had_queue = before.is_late() || before.stretch() > 1.2 * stretch;
        if had_queue || self.seats.knee.is_none() {
            self.measure(before.repriced(factor).most_busy().max(round.load), before.error);
        }
        if !was_priced && before.quick_share > QUICK_SHARE {
            // What looked like a queue may have been slow calls that had no price yet, so a test is due.
            self.seats.knee.iter_mut().for_each(|knee| knee.tested_at = Moment::default());
        } else if round.is_limited {
            // A cut that nobody waited for has not tested the knee.
            self.note_tested();
        }
        let knee = self.seats.knee().unwrap_or_default();
        self.seats.usual.lower_to(knee);
        self.seats.busy = knee;
        Some(Phase::Held)
    }
}
