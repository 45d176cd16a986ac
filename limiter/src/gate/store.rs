//! The last word on a request, from a store that all pods share.
//!
//! It is asked only about what the pod has admitted, so it never sees more than the app would.

use std::sync::atomic::Ordering::Relaxed;

use super::Gate;
use crate::fleet::{Draw, Drawn};
use crate::limits::meter::Count;

use crate::{Cost, Moment, Outcome, Refusal, Visit};

impl<W> Gate<W> {
    /// While the store is up, what the operator says of other pods is not heeded.
    pub fn set_store_is_up(&self, is_up: bool) {
        self.signals.store_is_up.store(is_up, Relaxed);
    }

    /// What the store must agree to, all or nothing. If there is anything, and the store answers,
    /// call [`Self::conclude`].
    pub fn draws(&self, visit: &Visit) -> Vec<Draw> {
        let Some(voucher) = &visit.voucher else { return Vec::new() };
        voucher.rules.draws(&voucher.receipt, None)
    }

    /// `answers` are in the order of [`Self::draws`]. Call [`Self::advance`] after a refusal.
    pub fn conclude(&self, mut visit: Visit, answers: &[Drawn], now: Moment) -> Outcome {
        let Some(voucher) = visit.voucher.take() else { return Outcome::Admitted(visit) };
        let (rules, receipt) = (&voucher.rules, &voucher.receipt);
        let mut refusal: Option<Refusal> = None;

        for ((limit, key), Drawn { wait, remaining }) in rules.stored(receipt).zip(answers) {
            let is_shadow = rules.is_shadow(limit);
            if wait.is_zero() {
                let spent = limit.burst.saturating_sub(Cost::of(*remaining as f64));
                let falls_in = limit.counts_for(now);
                rules.note_reading(limit, Count { spent, falls_in }, &mut visit.allowance);
                continue;
            } else if is_shadow || refusal.is_none() {
                limit.tally.note_refusal(is_shadow);
            }
            if !is_shadow {
                limit.note_stored_refusal(key, receipt.cost, *wait, now);
                let refusal = refusal.get_or_insert_with(|| rules.refusal(limit, *wait));
                refusal.retry_after = refusal.retry_after.max(*wait);
            }
        }
        let Some(refusal) = refusal else {
            visit.began = now;
            if let Some(bill) = &mut visit.bill {
                let counted =
                    rules.stored(receipt).zip(answers).filter(|(_, answer)| answer.wait.is_zero());
                bill.stored = counted.map(|((limit, _), _)| limit.name.clone()).collect();
            }
            return Outcome::Admitted(visit);
        };
        rules.refund(receipt);
        if visit.candidate.is_some() {
            self.scheduler.lock().tick(now).undo(&mut visit, voucher.taken, now);
        }
        let refusal = Refusal { class: visit.class, ..refusal };
        self.note_refusal(rules, &refusal, visit.client, now);
        Outcome::Refused(refusal)
    }

    /// Counts what the store says of draws that are all in shadow, and were not waited for.
    pub fn note_shadow(&self, draws: &[Draw], answers: &[Drawn]) {
        let rules = self.rules.load();
        let refused = draws.iter().zip(answers).filter(|(_, answer)| !answer.wait.is_zero());
        let limits = refused.filter_map(|(draw, _)| rules.limit(&draw.limit));
        limits.for_each(|limit| limit.tally.note_refusal(true));
    }
}
