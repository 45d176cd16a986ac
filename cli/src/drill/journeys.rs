//! `weir drill --journeys`: people and programs with something to finish, in simulated time.

use anyhow::Result;
use weir_drill::Table;
use weir_drill::journeys::{Case, Website, compare};

use super::services::play_each;
use crate::output::{Format, print_json};

#[derive(clap::Args)]
#[group(id = "Journeys")]
#[command(next_help_heading = "Journeys")]
pub(super) struct Options {
    /// Play forms, single-page apps, programs and crowds on each of so many generated websites, in
    /// simulated time, and compare Weir with no Weir. It needs no target [default: 2]
    #[arg(
        long,
        value_name = "COUNT",
        num_args = 0..=1,
        default_missing_value = "2",
        value_parser = clap::value_parser!(u16).range(1..),
        conflicts_with_all = ["urls", "pages", "attack", "capacity", "services", "apis"],
    )]
    pub(super) journeys: Option<u16>,
    /// The cases to play [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "journeys")]
    journey: Vec<Case>,
}

pub(super) fn run(options: &Options, count: u16, first_seed: u64, format: Format) -> Result<()> {
    let cases = if options.journey.is_empty() { Case::all() } else { &options.journey };
    let sites = (first_seed..).map(Website::generate).take(count.into());
    let table = Table::of(&play_each(sites, cases, compare)?);
    match format {
        Format::Json => print_json(&table)?,
        _ => print!("{table}"),
    }
    Ok(())
}
