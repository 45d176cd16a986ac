//! What a run comes to, and what Weir must reach in it.

use std::ops::Range;

use super::party::Role;
use super::run::{Journey, Played, Taken};
use crate::figure::{Figure, percent};
use crate::pages::PATIENCE;

/// Seconds. One who came so much later must not get in first.
const OVERTAKING: f64 = 15.0;
/// Seconds before a crowd, of those who are inside when it comes.
const JUST_BEFORE: f64 = 30.0;
/// Fewer pages or calls give no share.
const FEWEST: usize = 20;

pub(super) struct Scorer<'a> {
    pub(super) played: &'a Played,
    pub(super) during: Range<f64>,
}

fn share(all: impl Iterator<Item = bool>) -> f64 {
    let (good, count) =
        all.fold((0.0, 0.0), |(good, count), it| (good + f64::from(it), count + 1.0));
    percent(good, count)
}

impl Taken {
    fn is_in_time(&self) -> bool {
        self.is_whole && self.ended.is_some_and(|at| at - self.began <= PATIENCE)
    }
}

impl Journey {
    fn came(&self) -> f64 {
        self.steps[0].began
    }

    /// When its first page was whole.
    fn got_in(&self) -> Option<f64> {
        self.steps[0].ended.filter(|_| self.steps[0].is_whole)
    }
}

impl Scorer<'_> {
    /// Those who came in the time that is scored.
    fn of(&self, is_it: impl Fn(Role) -> bool) -> impl Iterator<Item = &Journey> {
        let journeys = self.played.journeys.iter();
        journeys.filter(move |it| is_it(it.role) && self.during.contains(&it.came()))
    }

    pub(super) fn finished(&self, role: Role) -> f64 {
        share(self.of(|it| it == role).map(|it| it.is_finished))
    }

    pub(super) fn forms(&self) -> f64 {
        let forms = self.of(|it| it == Role::Editor).flat_map(|it| &it.steps);
        share(forms.filter(|it| it.is_form).map(|it| it.is_whole))
    }

    pub(super) fn in_time(&self, steps: Range<usize>) -> f64 {
        let all =
            self.of(|_| true).flat_map(|it| it.steps.iter().take(steps.end).skip(steps.start));
        share(all.map(Taken::is_in_time))
    }

    /// How far Weir's count of harm is from what its users saw: of pages or of calls, whichever is further.
    pub(super) fn harm_gap(&self) -> Figure {
        let steps = self.played.journeys.iter().flat_map(|it| &it.steps);
        let (calls, pages): (Vec<&Taken>, Vec<_>) =
            steps.filter(|it| self.during.contains(&it.began)).partition(|it| it.calls.0 > 0);
        let told = self.played.harm;
        let of_pages =
            share(pages.iter().map(|it| !it.is_in_time())) - percent(told.broken, told.pages());
        let (made, served) =
            calls.iter().fold((0, 0), |sum, it| (sum.0 + it.calls.0, sum.1 + it.calls.1));
        let of_calls = percent((made - served).into(), made.into())
            - percent(told.api_refused, told.api_refused + told.api_served);
        let gaps = [(pages.len(), of_pages), (calls.len(), of_calls)].into_iter();
        let gap = gaps
            .filter(|(count, _)| *count >= FEWEST)
            .map(|(_, gap)| gap.abs())
            .fold(0.0, f64::max);
        Figure::at_most("points of error in harm", gap, 5.0)
    }

    /// `rate` is the journeys a second that the app could do, and `workers` its seconds of work in a second.
    pub(super) fn crowd(&self, rate: f64, workers: f64) -> Vec<Figure> {
        let (all, seconds) = (&self.played.journeys, self.during.end - self.during.start);
        let ended = |it: &Journey| it.steps.last().and_then(|step| step.ended);
        let finished = all
            .iter()
            .filter(|it| it.is_finished && ended(it).is_some_and(|at| self.during.contains(&at)));
        let entry = self.during.start - JUST_BEFORE..self.during.end;
        let inside = || all.iter().filter(|it| it.got_in().is_some_and(|at| entry.contains(&at)));
        let is_cut_off =
            |it: &&Journey| !it.is_finished && ended(it).is_some() && it.came() >= entry.start;
        let wasted = all.iter().filter(is_cut_off).map(|it| it.work).sum();
        vec![
            Figure::at_least(
                "% of the app's rate",
                percent(finished.count() as f64, rate * seconds),
                85.0,
            ),
            Figure::at_least(
                "% of those inside finish",
                share(inside().map(|it| it.is_finished)),
                99.0,
            ),
            Figure::at_most(
                "% of time cut off",
                percent(wasted, workers * seconds).min(100.0),
                5.0,
            ),
            Figure::at_least("% in order", self.order(), 95.0),
            Figure::at_least("% of first estimates near", self.first_estimates(), 80.0),
            Figure::at_least("% of the wait with one near", self.all_estimates(), 80.0),
        ]
    }

    /// Of those who got in, or were passed while they waited: the share that nobody much later passed.
    fn order(&self) -> f64 {
        let all = Vec::from_iter(self.of(|_| true));
        // For each, the first time at which it or any later one got in.
        let mut soonest = Vec::from_iter(all.iter().map(|it| it.got_in().unwrap_or(f64::INFINITY)));
        (1..soonest.len()).rev().for_each(|at| soonest[at - 1] = soonest[at - 1].min(soonest[at]));
        share(all.iter().filter_map(|it| {
            let later = all.partition_point(|other| other.came() <= it.came() + OVERTAKING);
            let passed_at = soonest.get(later).copied().unwrap_or(f64::INFINITY);
            let is_passed = passed_at < it.steps[0].ended.unwrap_or(f64::MAX);
            (is_passed || it.got_in().is_some()).then_some(!is_passed)
        }))
    }

    /// For each who got in: whether each estimate was within a third of the true wait, and for how
    /// many seconds it was shown.
    fn estimates(&self) -> impl Iterator<Item = impl Iterator<Item = (bool, f64)>> {
        let waited = self.of(|_| true).filter_map(|it| Some((it.got_in()?, &it.estimates)));
        waited.map(|(got_in, shown)| {
            let ends = shown.iter().skip(1).map(|(at, _)| *at).chain([got_in]);
            shown.iter().zip(ends).map(move |((at, said), end)| {
                ((said - (got_in - at)).abs() <= (got_in - at) / 3.0, end - at)
            })
        })
    }

    fn first_estimates(&self) -> f64 {
        share(self.estimates().filter_map(|mut shown| Some(shown.next()?.0)))
    }

    fn all_estimates(&self) -> f64 {
        let add = |(near, all), (is_near, time)| (near + f64::from(is_near) * time, all + time);
        let (near, all) = self.estimates().flatten().fold((0.0, 0.0), add);
        percent(near, all)
    }
}
