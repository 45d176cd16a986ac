//! Many runs, each beside the same load with no Weir.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::Serialize;
use serde_json::Value;

use super::{Event, Outcome, Service, play};
use crate::sim::PolicyError;

/// The short runs that a line of the table names.
const NAMED: usize = 6;
/// What Weir promises: the percentages of runs that may fall short, and the points that a harmless
/// one may lose.
const MOST_HARMLESS_SHORT: f64 = 1.0;
const MOST_OVERLOADS_SHORT: f64 = 10.0;
const MOST_LOSS: f64 = 10.0;

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub service: Service,
    pub event: Event,
    pub direct: Outcome,
    pub weir: Outcome,
}

impl Comparison {
    pub fn play(service: Service, event: Event, spec: &Value) -> Result<Self, PolicyError> {
        let direct = play(&service, event, None)?;
        let weir = play(&service, event, Some(spec))?;
        Ok(Self { service, event, direct, weir })
    }

    /// The regulars' median in a flood is over 2.5 times the calm one, and over 0.3 s more.
    pub fn is_slow(&self) -> bool {
        let medians = self.weir.median.zip(self.weir.calm_median);
        let is_flood = matches!(self.event, Event::Flood | Event::BigFlood);
        is_flood && medians.is_some_and(|(flood, calm)| flood > (2.5 * calm).max(calm + 0.3))
    }

    pub fn is_short(&self) -> bool {
        self.weir.score < self.event.least_score(self.direct.score)
    }

    /// The points by which it is under no Weir.
    pub fn loss(&self) -> f64 {
        self.direct.score - self.weir.score
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub runs: usize,
    /// The mean scores.
    pub direct: f64,
    pub weir: f64,
    /// The worst first.
    pub short: Vec<Comparison>,
}

impl Row {
    fn of<'a>(name: &str, runs: impl Iterator<Item = &'a Comparison>) -> Option<Self> {
        let runs = Vec::from_iter(runs);
        let mean = |score: fn(&&Comparison) -> f64| {
            runs.iter().map(score).sum::<f64>() / runs.len() as f64
        };
        let mut short = Vec::from_iter(runs.iter().filter(|run| run.is_short()).copied().cloned());
        short.sort_by(|a, b| a.weir.score.total_cmp(&b.weir.score));
        (!runs.is_empty()).then(|| Self {
            name: name.into(),
            runs: runs.len(),
            direct: mean(|run| run.direct.score),
            weir: mean(|run| run.weir.score),
            short,
        })
    }

    pub fn short_percent(&self) -> f64 {
        100.0 * self.short.len() as f64 / self.runs as f64
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Table {
    pub events: Vec<Row>,
    pub harmless: Option<Row>,
    pub overloads: Option<Row>,
}

impl Table {
    pub fn of(runs: &[Comparison]) -> Self {
        let of_event =
            |event: Event| Row::of(&event.name(), runs.iter().filter(|run| run.event == event));
        Self {
            events: Event::ALL.into_iter().filter_map(of_event).collect(),
            harmless: Row::of("harmless runs", runs.iter().filter(|run| run.event.is_harmless())),
            overloads: Row::of("overloads", runs.iter().filter(|run| !run.event.is_harmless())),
        }
    }
}

impl Table {
    /// Each promise that it breaks, in words.
    pub fn misses(&self) -> Vec<String> {
        let bounds =
            [(&self.harmless, MOST_HARMLESS_SHORT), (&self.overloads, MOST_OVERLOADS_SHORT)];
        let too_many = bounds.into_iter().filter_map(|(row, most)| {
            let row = row.as_ref().filter(|row| row.short_percent() > most)?;
            Some(format!("{:.1}% of {} fall short, over {most}%", row.short_percent(), row.name))
        });
        let harmless = self.harmless.iter().flat_map(|row| &row.short);
        let too_far = harmless.filter(|run| run.loss() > MOST_LOSS).map(|run| {
            format!(
                "service {} loses {:.0} points in {}",
                run.service.seed,
                run.loss(),
                run.event.name()
            )
        });
        too_many.chain(too_far).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "EVENT           RUNS  NO WEIR   WEIR   SHORT  WORST (seed: Weir/no Weir)")?;
        for row in self.events.iter().chain(&self.harmless).chain(&self.overloads) {
            let Row { name, runs, direct, weir, short } = row;
            write!(f, "{name:14} {runs:5} {direct:8.1} {weir:6.1} {:6.1}%", row.short_percent())?;
            for Comparison { service, weir, direct, .. } in short.iter().take(NAMED) {
                write!(f, "  {}: {:.0}/{:.0}", service.seed, weir.score, direct.score)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// On all cores. The results are in the order of `cases`.
pub fn in_parallel<C: Sync, R: Send>(cases: &[C], run: impl Fn(&C) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Relaxed)).filter(|index| *index < cases.len());
    let work = || Vec::from_iter(std::iter::from_fn(take).map(|index| (index, run(&cases[index]))));
    let mut results = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        let join = |thread: std::thread::ScopedJoinHandle<_>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        Vec::from_iter(threads.into_iter().flat_map(join))
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
