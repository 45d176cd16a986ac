//! `weir drill`: real users and floods against a target, and how the users fared.

mod play;
mod slow;

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use http::uri::PathAndQuery;
use http::{HeaderName, Uri};
use weir_drill::{Attack, Scenario, Site};
use weir_policy::Rate;

pub use self::play::{Result as Played, play};
use crate::output::{Format, progress};
use crate::target::{self, MAX_RATE};

/// Each client has a made-up address in a header, so the target must list this machine in
/// client.trustedProxies.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// An http:// page that is cheap to serve, and safe to ask for often
    url: Uri,
    /// Q, what the target can take, such as 1000/s. Regulars use a quarter of it
    #[arg(long, value_name = "RATE")]
    capacity: Rate,
    /// The attacks to play, one after the other [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    attack: Vec<Attack>,
    /// A costly path, for 2% of real requests and for the heavy attack
    #[arg(long, value_name = "PATH")]
    heavy_path: Option<PathAndQuery>,
    /// Each attack's rate, in multiples of Q
    #[arg(long, value_name = "N", default_value_t = 8.0)]
    intensity: f64,
    /// Seconds of regulars alone before each attack
    #[arg(long, value_name = "SECONDS", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=600))]
    calm: u16,
    /// The length of each attack
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..=600))]
    seconds: u16,
    /// Seconds between attacks, for the pressure to end
    #[arg(long, value_name = "SECONDS", default_value_t = 11, value_parser = clap::value_parser!(u16).range(..=600))]
    rest: u16,
    /// Stop when under this share of regulars' latest requests are served within a second
    #[arg(long, value_name = "PERCENT", default_value = "50", value_parser = percent)]
    abort_below: f64,
    /// Bots run like clockwork and say what they are. By default they pass for browsers
    #[arg(long)]
    plain_bots: bool,
    /// The header that carries each client's address
    #[arg(long, value_name = "NAME", default_value = "X-Forwarded-For")]
    address_header: HeaderName,
    /// The same seed gives the same clients and schedule [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Needed for any target but loopback
    #[arg(long)]
    i_own_the_target: bool,
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or_else(|| "write 0 to 100".into())
}

impl Options {
    fn site(&self) -> Result<Site> {
        let mut heavy_page = self.url.clone().into_parts();
        if let Some(path) = &self.heavy_path {
            ensure!(path.as_str().starts_with('/'), "--heavy-path must start with /");
            heavy_page.path_and_query = Some(path.clone());
        }
        let address_header = self.address_header.clone();
        Ok(Site {
            page: self.url.clone(),
            heavy_page: Uri::from_parts(heavy_page)?,
            address_header,
        })
    }

    fn scenarios(&self) -> Result<Vec<Scenario>> {
        let is_playable = |attack: &Attack| *attack != Attack::Heavy || self.heavy_path.is_some();
        ensure!(self.attack.iter().all(is_playable), "the heavy attack needs --heavy-path");
        ensure!((0.1..=100.0).contains(&self.intensity), "--intensity must be from 0.1 to 100");
        let capacity = self.capacity.per_second();
        ensure!(capacity >= 5.0, "--capacity must be at least 5/s");
        // A target remembers clients, so each drill brings new ones.
        let seed = self.seed.map_or_else(getrandom::u32, Ok).map_err(anyhow::Error::msg)?;
        let attacks = if self.attack.is_empty() { Attack::value_variants() } else { &self.attack };
        let scenarios = attacks.iter().copied().filter(is_playable).map(|attack| {
            let scenario = Scenario {
                intensity: self.intensity,
                calm: self.calm.into(),
                length: self.seconds.into(),
                disguised: !self.plain_bots,
                seed: seed.into(),
                ..Scenario::new(capacity, Some(attack))
            };
            let peak = scenario.peak_rate();
            ensure!(
                peak <= MAX_RATE,
                "that is {peak:.0} requests a second, and the most is {MAX_RATE}; lower --intensity"
            );
            Ok(scenario)
        });
        scenarios.collect()
    }
}

fn row(played: &Played) -> String {
    let cell =
        |value: Option<f64>, unit: &str| value.map_or("-".into(), |v| format!("{v:.1}{unit}"));
    let summary = &played.summary;
    format!(
        "{:8} {:>9} {:>9} {:>9} {:>10} {:>9} {:>15}",
        played.scenario.attack.map(Attack::name).unwrap_or_default(),
        cell(summary.regulars.served_percent, "%"),
        cell(summary.regulars.p50_ms, "ms"),
        cell(summary.regulars.p95_ms, "ms"),
        cell(summary.newcomers.served_percent, "%"),
        cell(summary.newcomers.p95_ms, "ms"),
        cell(summary.stopped_percent, "%"),
    )
}

pub(crate) async fn run(options: Options, format: Format) -> Result<()> {
    target::check(&options.url, options.i_own_the_target)?;
    let (site, scenarios) = (options.site()?, options.scenarios()?);
    for page in [&site.page, &site.heavy_page] {
        play::probe(page).await.with_context(|| format!("asking for {page}"))?;
    }
    let mut out = std::io::stdout();
    let each = options.calm + options.seconds + options.rest;
    let total = scenarios.len() * usize::from(each) - usize::from(options.rest);
    if format == Format::Table {
        writeln!(
            out,
            "Requests served within a second, during each attack. This takes {total} s.\n"
        )?;
        writeln!(
            out,
            "attack    regulars       p50       p95  newcomers       p95  attack stopped"
        )?;
    }
    let mut results: Vec<Played> = Vec::new();
    let bar = progress(total as u64);
    let ticking = bar.clone();
    let _ticking = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            ticking.set_position(ticking.elapsed().as_secs());
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }));
    for scenario in &scenarios {
        bar.set_message(scenario.attack.map(Attack::name).unwrap_or_default());
        if !results.is_empty() {
            tokio::time::sleep(Duration::from_secs(options.rest.into())).await;
        }
        let played = play(scenario, &site, options.abort_below).await;
        if format == Format::Table {
            bar.suspend(|| writeln!(out, "{}", row(&played)))?;
        }
        if played.fell_behind() {
            eprintln!(
                "warning: the drill fell {:.1} s behind its schedule, and that counts as latency",
                played.lag_seconds
            );
        }
        results.push(played);
        if results.iter().any(|played| played.aborted_at.is_some()) {
            break;
        }
    }
    bar.finish_and_clear();
    if format == Format::Json {
        writeln!(
            out,
            "{:#}",
            serde_json::json!({"target": options.url.to_string(), "attacks": results})
        )?;
    }
    match results.last().and_then(|played| played.aborted_at) {
        Some(at) => bail!(
            "aborted {at:.1} s in: under {}% of regulars were served. Check that the target lists this \
             machine in client.trustedProxies, or change --abort-below",
            options.abort_below
        ),
        None => Ok(()),
    }
}
