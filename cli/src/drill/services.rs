//! `weir drill --services`: generated services in simulated time, with Weir and without.

use anyhow::{Result, ensure};
use serde_json::json;
use weir_drill::services::{Comparison, Event, Service, Table, in_parallel};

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
    let seeds = first_seed..first_seed + u64::from(count);
    let cases = Vec::from_iter(seeds.flat_map(|seed| events.iter().map(move |it| (seed, *it))));
    let bar = progress(cases.len() as u64);
    let runs = in_parallel(&cases, |(seed, event)| {
        let run = Comparison::play(Service::generate(*seed), *event, &json!({}));
        bar.inc(1);
        run
    });
    bar.finish_and_clear();
    let table = Table::of(&runs.into_iter().collect::<Result<Vec<_>, _>>()?);
    match format {
        Format::Json => print_json(&table)?,
        _ => print!("{table}"),
    }
    let misses = table.misses();
    ensure!(misses.is_empty(), "{}", misses.join("; "));
    Ok(())
}
