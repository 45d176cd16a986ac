//! `weir calibrate`: finds Q, the knee of one pod's load curve, and prints a policy for it.

mod plot;
mod search;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::{StatusCode, Uri};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use weir_policy::{PolicyFile, Rate};

use self::search::{Search, Step, Trial};
use crate::load::Load;
use crate::output::{Format, print_json, progress};
use crate::target::{self, MAX_RATE};

const PATIENCE: Duration = Duration::from_secs(10);
/// Between steps, once all is answered.
const REST: Duration = Duration::from_millis(300);
/// If sending is this late at a step's end, the limit found would be this machine's.
const TOLERABLE_LAG: Duration = Duration::from_millis(250);
const MAX_OUTSTANDING: usize = 10_000;
/// For the progress bar.
const USUAL_STEPS: u64 = 14;

/// The curve goes to standard error and the policy to standard output, so `> policy.yaml` works.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// An http:// page of typical cost, on one pod, with no limiter in front
    url: Uri,
    /// The first rate
    #[arg(long, value_name = "RATE", default_value = "5/s")]
    from: Rate,
    /// Never send more than this
    #[arg(long, value_name = "RATE", default_value = "20000/s")]
    max_rate: Rate,
    /// The policy's name, and the value of the label `app` that it selects
    #[arg(long, value_name = "NAME", default_value = "app")]
    name: String,
    /// Draw the curve in this file too
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Needed for any target but loopback
    #[arg(long)]
    i_own_the_target: bool,
}

/// The latency in seconds, or the status that came in place of a 2xx.
async fn time(load: Load, url: Uri) -> Result<Result<f64, StatusCode>> {
    let sent = Instant::now();
    let (status, _) = timeout(PATIENCE, load.get(url)).await.context("no answer")??;
    Ok(if status.is_success() { Ok(sent.elapsed().as_secs_f64()) } else { Err(status) })
}

async fn idle_latency(load: &Load, url: &Uri) -> Result<f64> {
    let mut latencies = Vec::new();
    for _ in 0..5 {
        match time(load.clone(), url.clone()).await.with_context(|| format!("asking for {url}"))? {
            Ok(latency) => latencies.push(latency),
            Err(status) => bail!("{url} answers {status}, and must answer with a 2xx"),
        }
    }
    latencies.sort_by(f64::total_cmp);
    Ok(latencies[latencies.len() / 2])
}

async fn play(trial: Trial, load: &Load, url: &Uri) -> Result<Step> {
    let (start, mut requests) = (Instant::now(), JoinSet::new());
    let (mut answers, mut failures, mut lag) = (Vec::new(), 0, Duration::ZERO);
    for number in 0..trial.requests {
        let due = start + Duration::from_secs_f64(number as f64 / trial.rate);
        sleep_until(due).await;
        lag = due.elapsed();
        while let Some(answer) = requests.try_join_next().transpose()? {
            failures += usize::from(!matches!(answer, (_, Ok(Ok(_)))));
            answers.push(answer);
        }
        if requests.len() > trial.most_outstanding.min(MAX_OUTSTANDING)
            || failures > trial.most_failures
        {
            break;
        }
        let timing = time(load.clone(), url.clone());
        requests.spawn(async move { (number, timing.await) });
    }
    answers.extend(requests.join_all().await);
    answers.sort_by_key(|(number, _)| *number);
    let is_limited =
        answers.iter().any(|(_, answer)| matches!(answer, Ok(Err(StatusCode::TOO_MANY_REQUESTS))));
    ensure!(
        !is_limited,
        "a limiter answers 429 at {:.0}/s; ask the app itself, or set mode: Bypass",
        trial.rate
    );
    ensure!(lag < TOLERABLE_LAG, "this machine cannot send {:.0}/s; lower --max-rate", trial.rate);
    let latencies: Vec<_> = answers.into_iter().map(|(_, answer)| answer.ok()?.ok()).collect();
    Ok(Step::of(trial.rate, &latencies, latencies.len() < trial.requests))
}

fn policy(name: &str, capacity: f64) -> String {
    format!(
        "apiVersion: weir.dev/v1alpha1\nkind: RateLimitPolicy\nmetadata:\n  name: \"{name}\"\nspec:\n  \
         selector:\n    matchLabels: {{app: \"{name}\"}}\n  capacity:\n    perPod: {capacity}/s\n  \
         # Behind an ingress, name its range:\n  # client: {{trustedProxies: [10.0.8.0/24]}}\n"
    )
}

/// Down to three digits.
fn rounded(rate: f64) -> f64 {
    let scale = 10f64.powf(2.0 - rate.log10().floor());
    ((rate * scale).floor() / scale * 1e3).round() / 1e3
}

pub(crate) async fn run(options: Options, format: Format) -> Result<()> {
    let Options { url, name, .. } = &options;
    target::check(url, options.i_own_the_target)?;
    let (from, up_to) = (options.from.per_second(), options.max_rate.per_second());
    ensure!(
        from.min(up_to) >= 0.5 && up_to <= MAX_RATE,
        "rates must be from 0.5/s to {MAX_RATE}/s"
    );
    let is_name = name.len() < 64 && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    ensure!(
        is_name && name.trim_matches('-') == name && !name.is_empty(),
        "--name takes up to 63 of a-z, 0-9 and -"
    );
    weir_sidecar::raise_open_file_limit();

    let (load, bar) = (Load::default(), progress(USUAL_STEPS));
    let mut search = Search::new(idle_latency(&load, url).await?, from, up_to);
    while let Some(trial) = search.next() {
        bar.set_message(format!("trying {:.0}/s", trial.rate));
        search.record(play(trial, &load, url).await?);
        bar.set_position((search.steps.len() as u64).min(USUAL_STEPS - 1));
        sleep(REST).await;
    }
    drop(bar);

    let (good, bad) = search.bounds();
    let (capacity, mut steps) = (good.map(rounded), search.steps);
    steps.sort_by(|a, b| a.rate.total_cmp(&b.rate));
    if format == Format::Table {
        eprintln!("{}\n", plot::text(&steps).join("\n"));
    }
    if let Some(file) = &options.svg {
        let drawn = std::fs::write(file, plot::svg(&steps, bad.and(capacity)));
        // The result took a minute to get, and is still worth printing.
        drawn
            .unwrap_or_else(|error| eprintln!("warning: cannot write {}: {error}", file.display()));
    }
    let capacity = capacity.context("the target keeps up with no rate at all")?;
    let policy = policy(name, capacity);
    PolicyFile::new("the policy", policy.clone()).only_policy()?;
    match bad {
        None => {
            eprintln!("warning: no knee up to {capacity}/s, so Q is higher still; see --max-rate")
        }
        Some(_) if format == Format::Table => eprintln!("Q is about {capacity}/s.\n"),
        Some(_) => {}
    }
    match format {
        Format::Json => print_json(
            &json!({"capacity": capacity, "foundKnee": bad.is_some(), "steps": steps, "policy": policy}),
        ),
        Format::Table => Ok(write!(std::io::stdout(), "{policy}")?),
    }
}
