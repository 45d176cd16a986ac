//! What a run comes to, and what Weir must reach in it.

use std::ops::Range;

use weir_limiter::insight::Outcomes;

use super::{Case, Planned, Script};
use crate::figure::{Figure, percent};
use crate::services::median;

/// What became of a call, over all its tries. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fate {
    /// When its caller got a good answer, if it did.
    pub answered_at: Option<f64>,
    /// These two are of its last try. It waited so long for the app, if it got there.
    pub is_refused: bool,
    pub waited: Option<f64>,
    /// What the app spent on it, and the part of that which came too late.
    pub work: f64,
    pub late_work: f64,
    /// How long it had a seat, as far as its caller saw.
    pub held: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Played {
    /// In the order of the script's calls.
    pub fates: Vec<Fate>,
    /// Connections that were closed once it had settled, so that their callers would find another pod.
    pub closed: u64,
    /// What Weir takes a pod's app to work on at once.
    pub workers: Option<u32>,
    /// As Weir has counted it.
    pub harm: Outcomes,
}

impl Script {
    pub fn figures(&self, played: &Played) -> Vec<Figure> {
        let it = Scorer { script: self, played };
        let scored = self.settled..self.ends;
        let whole = self.begins..self.ends;
        let served = |name, during, least| Figure::at_least(name, it.served(0, during), least);
        let goodput = Figure::at_least("% of capacity in time", it.goodput(), 80.0);
        let spread = Figure::at_most("% between shares of time", it.spread(), 10.0);
        match self.case {
            Case::Priority => vec![
                served("% of High and Normal served", whole, 99.5),
                Figure::at_most("times their calm median", it.slowdown(), 2.5),
            ],
            Case::HighRunaway | Case::Tenant => {
                vec![served("% of the others served", scored, 99.0)]
            }
            Case::Deadlines => vec![goodput],
            Case::StatedDeadlines => {
                vec![goodput, Figure::at_most("% of time wasted", it.waste(), 5.0)]
            }
            Case::HarmlessDeadlines => {
                vec![Figure::at_least("% of what no Weir serves", it.kept(), 99.0)]
            }
            Case::Stall => vec![Figure::at_least("% served from 10 s after", it.kept(), 99.0)],
            Case::GreedyTenants => vec![served("% of the others served", scored, 99.0), spread],
            Case::Hang => vec![
                served("% of other routes served", whole, 80.0),
                served("% once hung calls end", scored, 99.0),
            ],
            Case::HarmlessHang => vec![
                served("% of other routes served", whole, 99.0),
                Figure::at_most("% of its calls held back", it.held_back(), 1.0),
            ],
            Case::Streams => {
                let slots = self.service.app.servers as f64;
                let learned = f64::from(played.workers.unwrap_or(0));
                let error = percent(((learned - slots).abs() - 1.0).max(0.0), slots);
                vec![Figure::at_most("% off its slots, beyond one", error, 25.0), goodput, spread]
            }
            Case::Pinned => {
                let spread_by = self.settled + 10.0 * self.service.moment();
                vec![
                    served("% served from 10 s after", spread_by..self.ends, 99.0),
                    Figure::at_least("% of refusals counted as harm", it.counted(), 95.0),
                ]
            }
            Case::AllFull => vec![Figure::at_most("connections closed", played.closed as f64, 0.0)],
            Case::Growth => vec![served("% served after 90 s", scored, 99.0)],
        }
    }
}

struct Scorer<'a> {
    script: &'a Script,
    played: &'a Played,
}

impl Scorer<'_> {
    fn sent(&self, during: Range<f64>) -> impl Iterator<Item = (&Planned, &Fate)> + Clone {
        let calls = self.script.calls.iter().zip(&self.played.fates);
        calls.filter(move |(call, _)| during.contains(&call.at))
    }

    fn scored(&self) -> impl Iterator<Item = (&Planned, &Fate)> + Clone {
        self.sent(self.script.settled..self.script.ends)
    }

    /// Of the calls that an idle app would have answered in time.
    fn served(&self, group: u8, during: Range<f64>) -> f64 {
        let calls = self.sent(during).filter(|(call, _)| call.group == group && !call.is_hopeless);
        let served = calls.clone().filter(|(_, fate)| fate.answered_at.is_some());
        percent(served.count() as f64, calls.count() as f64)
    }

    fn kept(&self) -> f64 {
        let served = self.scored().filter(|(_, fate)| fate.answered_at.is_some()).count();
        percent(served as f64, self.script.undisturbed as f64).min(100.0)
    }

    fn slowdown(&self) -> f64 {
        let median_of = |during| {
            let calls = self.sent(during).filter(|(call, _)| call.group == 0);
            let took = |(call, fate): (&Planned, &Fate)| {
                fate.answered_at.map_or(call.timeout, |at| at - call.at)
            };
            median(&mut Vec::from_iter(calls.map(took))).unwrap_or(0.0)
        };
        median_of(self.script.settled..self.script.ends) / median_of(0.0..self.script.begins)
    }

    /// The capacity is what the app would answer in time, if it were always busy and had no queue.
    fn goodput(&self) -> f64 {
        let Script { service, settled, ends, .. } = self.script;
        let count = |is_it: &dyn Fn(&Planned, &Fate) -> bool| {
            self.scored().filter(|(call, fate)| is_it(call, fate)).count() as f64
        };
        let demand = self.scored().map(|(call, _)| call.job.work).sum::<f64>();
        let has_time = service.q() * service.seconds * (ends - settled);
        let could = count(&|call, _| !call.is_hopeless) * (has_time / demand).min(1.0);
        percent(count(&|_, fate| fate.answered_at.is_some()), could).min(100.0)
    }

    /// A call that takes longer than its deadline by itself is late whatever a queue does.
    fn waste(&self) -> f64 {
        let avoidable = self.scored().filter(|(call, _)| !call.is_hopeless);
        let all = self.scored().map(|(_, fate)| fate.work).sum();
        percent(avoidable.map(|(_, fate)| fate.late_work).sum(), all)
    }

    /// How far the furthest of groups 1 to 3 is from their mean.
    fn spread(&self) -> f64 {
        let times = [1, 2, 3].map(|group| {
            let calls = self.scored().filter(|(call, _)| call.group == group);
            calls.map(|(_, fate)| fate.held).sum::<f64>()
        });
        let mean = times.iter().sum::<f64>() / 3.0;
        times.into_iter().map(|time| percent((time - mean).abs(), mean)).fold(0.0, f64::max)
    }

    /// Calls of the route that hangs which never reach the app, or wait for a tenth of the hang first.
    fn held_back(&self) -> f64 {
        let calls = self.sent(self.script.begins..self.script.ends).filter(|(it, _)| it.group == 1);
        let held = calls.clone().filter(|(call, fate)| {
            fate.waited.is_none_or(|waited| waited > (call.job.work + call.job.wait) / 10.0)
        });
        percent(held.count() as f64, calls.count() as f64)
    }

    fn counted(&self) -> f64 {
        let refused = self.played.fates.iter().filter(|fate| fate.is_refused).count();
        if refused == 0 {
            100.0
        } else {
            percent(self.played.harm.api_refused, refused as f64).min(100.0)
        }
    }
}
