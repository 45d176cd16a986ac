//! How the Q that the app shows bears on the one in the plan.

use super::Scheduler;
use crate::Moment;
use crate::capacity::{Basis, Learned};
use crate::gate::rules::Rules;
use crate::plan::{Mode, Pacing};

/// A written Q is worth correcting if it is off by this factor.
const FAR: f64 = 1.4;
/// The stages are derived anew when a learned Q has moved by this share.
const STEP: f64 = 0.01;

impl<W> Scheduler<W> {
    /// What has been learned outlasts an edit, unless that writes another Q to start from.
    pub(super) fn follow_written_q(&mut self, new: &Rules) {
        let start = |rules: &Rules| rules.plan.learning.and_then(|learning| learning.start);
        if start(new) != start(&self.rules) {
            self.starting_q = start(new);
            if self.starting_q.is_some() {
                self.capacity.forget_q();
            }
        }
    }

    /// `None` unless the plan learns.
    pub(in crate::gate) fn learned(&self) -> Option<Learned> {
        self.rules.plan.learning?;
        let learned = self.capacity.learned();
        let written = self.starting_q.filter(|_| learned.basis != Basis::Measured);
        Some(written.map_or(learned, |per_pod| Learned { per_pod, ..Learned::default() }))
    }

    /// The Q that derived rates come from, if the user wrote it.
    pub(super) fn written_q(&self) -> Option<f64> {
        match self.rules.plan.learning {
            Some(_) => self.starting_q.filter(|_| !self.capacity.is_measured()),
            None => self.rules.q(),
        }
    }

    /// A learned Q that the rules in force are not derived from.
    pub(in crate::gate) fn new_capacity(&self) -> Option<f64> {
        let is_new = |q: &f64| self.rules.q().is_none_or(|old| (q / old - 1.0).abs() > STEP);
        self.learned().map(|learned| learned.in_force()).filter(is_new)
    }

    pub(super) fn is_rate_cut(&self) -> bool {
        self.rules.tuning.rate < 1.0
    }

    /// The seats keep an app full whatever its Q, which a rate can do only if that is exact. So rates
    /// from a learned Q apply only where the seats cannot serve.
    pub(super) fn derived_rates_apply(&self) -> bool {
        let plan = &self.rules.plan;
        let is_strict = plan.leaky_bucket.is_some_and(|queue| queue.pacing == Pacing::Strict);
        self.written_q().is_some()
            || self.is_rate_cut() && self.rules.plan.feedback.cuts_all()
            || self.is_overloaded()
                && (self.is_rate_cut() || plan.mode == Mode::Shadow || is_strict)
    }

    /// See [`Report::reading`](crate::Report::reading).
    pub(in crate::gate) fn reading(&self) -> Option<f64> {
        let per_page = self.capacity.requests_per_page().filter(|_| self.rules.counts_time())?;
        Some(if self.written_q().is_some() { per_page } else { 1.0 })
    }

    /// The requests of the usual mix that one of Q stands for in demand. Too little demand would keep
    /// pods from coming, so Q counts pages only as far as the app has shown that it takes them.
    pub(super) fn demand_unit(&self) -> f64 {
        let shown =
            self.capacity.throughput().zip(self.written_q()).map_or(1.0, |(shown, q)| shown / q);
        shown.min(self.reading().unwrap_or(1.0)).max(1.0)
    }

    /// What the app is taken to work on at once.
    pub(in crate::gate) fn workers(&self) -> Option<u32> {
        let by_q = || {
            Some(self.written_q()? * self.capacity.requests_per_page()? * self.capacity.latency())
        };
        self.capacity.workers().or_else(by_q).map(|workers| workers.ceil() as u32)
    }

    /// What the app has shown, where that puts a written Q in doubt.
    pub(in crate::gate) fn correction(&self, now: Moment) -> Option<Learned> {
        let written = self.rules.plan.derived.from?;
        let most = FAR * written * self.capacity.requests_per_page()?;
        let best = self.capacity.best_q(now);
        let shown = |per_pod, basis| Some(Learned { per_pod, basis, when_full: None });
        if let Some(q) = best.filter(|q| !(written / FAR..most).contains(q)) {
            return shown(q, Basis::Measured);
        }
        let answered = self.capacity.best_throughput();
        let measured = Some(self.capacity.learned()).filter(|it| it.basis == Basis::Measured);
        let is_borne_out =
            measured.is_some_and(|it| (written / FAR..FAR * written).contains(&it.per_pod));
        match answered > most {
            true => shown(answered, Basis::LowerBound),
            false if self.is_overloaded() && !is_borne_out => {
                shown(answered.min(written), Basis::LowerBound)
            }
            false => None,
        }
    }
}
