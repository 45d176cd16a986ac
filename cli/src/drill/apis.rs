//! `weir drill --apis`: programs that overload generated services, in simulated time.

use anyhow::Result;
use weir_drill::Table;
use weir_drill::apis::{Case, compare};
use weir_drill::services::Service;

use super::services::play_each;
use crate::output::{Format, print_json};

#[derive(clap::Args)]
#[group(id = "Apis")]
#[command(next_help_heading = "Internal APIs")]
pub(super) struct Options {
    /// Play runaway tenants, retry storms, hangs and more on each of so many generated services, in
    /// simulated time, and compare Weir with no Weir. It needs no target [default: 10]
    #[arg(
        long,
        value_name = "COUNT",
        num_args = 0..=1,
        default_missing_value = "10",
        value_parser = clap::value_parser!(u16).range(1..),
        conflicts_with_all = ["urls", "pages", "attack", "capacity", "services"],
    )]
    pub(super) apis: Option<u16>,
    /// The cases to play [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "apis")]
    case: Vec<Case>,
}

pub(super) fn run(options: &Options, count: u16, first_seed: u64, format: Format) -> Result<()> {
    let cases = if options.case.is_empty() { Case::all() } else { &options.case };
    let services = (first_seed..).map(Service::generate).filter(Service::is_small);
    let runs = play_each(services.take(count.into()), cases, compare)?;
    let table = Table::of(&runs);
    match format {
        Format::Json => print_json(&table)?,
        _ => print!("{table}"),
    }
    Ok(())
}
