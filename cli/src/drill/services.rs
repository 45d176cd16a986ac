//! `weir drill --services`: generated services in simulated time, with Weir and without.

use anyhow::{Result, ensure};
use serde_json::json;
use weir_drill::services::{Comparison, Event, Service, Table, in_parallel};
use weir_drill::sim::PolicyError;

use crate::output::{Format, print_json, progress};

#[derive(clap::Args)]
#[group(id = "Services")]
#[command(next_help_heading = "Generated services")]
pub(super) struct Options {
    /// Play 14 events on each of so many generated services, in simulated time, and compare Weir's
    /// default policy with no Weir. It needs no target [default: 20]
    #[arg(
        long,
        value_name = "COUNT",
        num_args = 0..=1,
        default_missing_value = "20",
        value_parser = clap::value_parser!(u16).range(1..),
        conflicts_with_all = ["urls", "pages", "attack", "capacity"],
    )]
    pub(super) services: Option<u16>,
    /// The events to play [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "services")]
    event: Vec<Event>,
}

pub(super) fn run(options: &Options, count: u16, first_seed: u64, format: Format) -> Result<()> {
    let events = if options.event.is_empty() { &Event::ALL[..] } else { &options.event };
    let services = (first_seed..).map(Service::generate).take(count.into());
    let play = |service: &Service, event| Comparison::play(service.clone(), event, &json!({}));
    let table = Table::of(&play_each(services, events, play)?);
    match format {
        Format::Json => print_json(&table)?,
        _ => print!("{table}"),
    }
    let misses = table.misses();
    ensure!(misses.is_empty(), "{}", misses.join("; "));
    Ok(())
}

/// Each case on each service, on all cores.
pub(super) fn play_each<S: Clone + Sync, C: Copy + Sync, R: Send>(
    services: impl Iterator<Item = S>,
    cases: &[C],
    play: impl Fn(&S, C) -> Result<R, PolicyError> + Sync,
) -> Result<Vec<R>> {
    let runs = services.flat_map(|service| cases.iter().map(move |case| (service.clone(), *case)));
    let runs = Vec::from_iter(runs);
    let bar = progress(runs.len() as u64);
    let results = in_parallel(&runs, |(service, case)| {
        let result = play(service, *case);
        bar.inc(1);
        result
    });
    bar.finish_and_clear();
    Ok(results.into_iter().collect::<Result<_, _>>()?)
}
