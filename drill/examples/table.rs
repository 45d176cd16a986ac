//! Prints the table of whole pages, in simulated time. It fails if a target is missed.
#![allow(clippy::unwrap_used)]

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};
use weir_drill::pages::{
    Flood, Log, Model, Options, Reading, Setup, TABLE, heading, line, simulate,
};
use weir_drill::services::Shape;

#[derive(Parser)]
struct Arguments {
    /// Run only these rows
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(TABLE.map(|row| row.name)))]
    only: Vec<String>,
    /// Run each number at half and double, both readings of Q, and Q = 50/s and 5,000/s. Print only misses
    #[arg(long)]
    vary: bool,
    /// Take visits from this access log
    #[arg(long)]
    log: Option<PathBuf>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Add up this many seeds
    #[arg(long, default_value_t = 1)]
    runs: u64,
    /// Change a number of the model, such as length=3600
    #[arg(long, value_name = "NAME=NUMBER")]
    set: Vec<String>,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=8))]
    pods: Option<u32>,
    /// What Q was measured on
    #[arg(long)]
    reading: Option<Reading>,
    /// Scale the app and the floods to this Q a pod
    #[arg(long)]
    capacity: Option<f64>,
    /// Pods hear of each other, as under the operator
    #[arg(long)]
    relay: bool,
    /// Of every time in the app, in place of the jitter
    #[arg(long)]
    shape: Option<Shape>,
    /// More fields for the policy, as JSON
    #[arg(long)]
    policy: Option<String>,
    /// Print every count too
    #[arg(long)]
    json: bool,
}

fn changed(model: &Model, name: &str, value: Value) -> serde_json::Result<Model> {
    let mut fields = json!(model);
    fields[name] = value;
    serde_json::from_value(fields)
}

/// Whether the number has a part in the run.
fn matters(name: &str, setup: &Setup) -> bool {
    use Flood::{Botnet, Cold, Crawler, Endless, Headless, Mimic, Scraper};
    match name {
        "botnetAddresses" | "botnetRate" => matches!(setup.flood, Some(Botnet | Cold | Mimic)),
        "crawlerRate" => matches!(setup.flood, Some(Crawler | Scraper | Endless)),
        "headlessBrowsers" | "headlessRate" => setup.flood == Some(Headless),
        "endlessShare" => setup.flood == Some(Endless),
        "calm" => setup.flood != Some(Cold),
        "solveTime" => setup.challenges,
        "sitePages" | "pagesPerVisit" | "pause" | "firstAssets" | "laterAssets" => {
            setup.log.is_none()
        }
        _ => true,
    }
}

fn variations(setup: &Setup) -> Vec<(String, Setup)> {
    let mut all = Vec::new();
    for (name, value) in json!(setup.model).as_object().unwrap() {
        for factor in [0.5, 2.0].into_iter().filter(|_| matters(name, setup)) {
            let number = value.as_f64().unwrap() * factor;
            let value = if value.is_u64() { json!(number as u64) } else { json!(number) };
            let model = changed(&setup.model, name, value.clone()).unwrap();
            all.push((format!("--set {name}={value}"), Setup { model, ..setup.clone() }));
        }
    }
    let (name, reading) = match setup.reading {
        Reading::Page => ("mix", Reading::Mix),
        Reading::Mix => ("page", Reading::Page),
    };
    all.push((format!("--reading {name}"), Setup { reading, ..setup.clone() }));
    all.extend([50.0, 5000.0].map(|q| (format!("--capacity {q}"), setup.clone().with_capacity(q))));
    all
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments = Arguments::parse();
    let mut model = Model::default();
    for setting in &arguments.set {
        let (name, number) = setting.split_once('=').ok_or("--set takes NAME=NUMBER")?;
        model = changed(&model, name, number.parse()?)?;
    }
    let log = arguments.log.as_ref().map(std::fs::read).transpose()?;
    let log = log.map(|bytes| Log::parse(&bytes).map(Arc::new)).transpose()?;
    log.iter().for_each(|log| println!("The log has {log}."));
    let policy = arguments.policy.as_deref().map_or(Ok(Value::Null), str::parse)?;
    let options = Options {
        has_operator: arguments.relay,
        policy,
        shape: arguments.shape,
        runs: arguments.runs,
    };

    println!("{}", heading());
    let (mut runs, mut missed) = (0, 0);
    let is_wanted = |name| arguments.only.is_empty() || arguments.only.iter().any(|it| it == name);
    for row in TABLE.iter().filter(|row| is_wanted(row.name)) {
        let setup = Setup {
            pods: arguments.pods.unwrap_or(row.pods),
            reading: arguments.reading.unwrap_or(row.reading),
            seed: arguments.seed,
            log: log.clone(),
            ..row.setup(model.clone())
        };
        let setup = arguments.capacity.into_iter().fold(setup, Setup::with_capacity);
        let others = if arguments.vary { variations(&setup) } else { Vec::new() };
        for (change, setup) in [(String::new(), setup)].into_iter().chain(others) {
            let summary = simulate(&setup, &options)?;
            let misses = row.targets.misses(&summary);
            (runs, missed) = (runs + 1, missed + u32::from(!misses.is_empty()));
            if !misses.is_empty() {
                println!("{} {change} MISSES {}", line(row.name, &summary), misses.join("; "));
            } else if !arguments.vary {
                println!("{}", line(row.name, &summary));
            }
            if arguments.json {
                println!("{}", json!({"capacity": setup.capacity(), "summary": summary}));
            }
        }
    }
    println!("{missed} of {runs} runs miss a target.");
    Ok(if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
