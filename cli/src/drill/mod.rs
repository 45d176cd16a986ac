//! `weir drill`: real users and floods against a target, and how the users fared.

mod apis;
mod attacks;
mod journeys;
pub mod pages;
mod play;
mod services;
mod slow;

use std::time::Duration;

use anyhow::{Result, ensure};
use http::uri::PathAndQuery;
use http::{HeaderName, Uri};
use indicatif::ProgressBar;
use tokio_util::task::AbortOnDropHandle;
use weir_drill::Attack;
use weir_policy::Rate;

pub use self::play::{Result as Played, play};
use crate::output::{Format, progress};
use crate::target;

/// Each client has a made-up address in a header, so the target must list this machine in
/// client.trustedProxies.
#[derive(clap::Args)]
#[command(mut_group("Times", |group| group.requires("pages")))]
pub(crate) struct Options {
    /// An http:// or https:// page that is cheap to serve, and safe to ask for often. A page drill takes up to 8
    /// sites in turn, and with none it starts pods of its own
    #[arg(value_name = "URL", num_args = 1..=8, required_unless_present_any = ["pages", "services", "apis", "journeys"], requires = "capacity")]
    urls: Vec<Uri>,
    /// Q, what the target can take, such as 1000/s. Regulars use a quarter of it. Needed with a URL
    #[arg(long, value_name = "RATE")]
    capacity: Option<Rate>,
    /// The attacks to play, one after the other [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "pages")]
    attack: Vec<Attack>,
    /// A costly path, for 2% of real requests and for the heavy attack. In a page drill, for crawlers
    #[arg(long, value_name = "PATH")]
    heavy_path: Option<PathAndQuery>,
    /// Each attack's rate, in multiples of Q
    #[arg(long, value_name = "N", default_value_t = 8.0, conflicts_with = "pages")]
    intensity: f64,
    /// Seconds of regulars alone before each attack [default: 8, or 20 in a page drill]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u16).range(1..=600))]
    calm: Option<u16>,
    /// The length of each attack [default: 12, or 30 in a page drill]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=600))]
    seconds: Option<u16>,
    /// Seconds between attacks, for the pressure to end
    #[arg(long, value_name = "SECONDS", default_value_t = 11, value_parser = clap::value_parser!(u16).range(..=600))]
    rest: u16,
    /// Stop when under this share of regulars' latest requests are served within a second. In a page
    /// drill against a URL, when under this share of people's latest pages are whole
    #[arg(long, value_name = "PERCENT", default_value = "50", value_parser = percent)]
    abort_below: f64,
    /// Bots run like clockwork and say what they are. By default they pass for browsers
    #[arg(long, conflicts_with = "pages")]
    plain_bots: bool,
    /// The header that carries each client's address
    #[arg(long, value_name = "NAME", default_value = "X-Forwarded-For")]
    address_header: HeaderName,
    /// The same seed gives the same clients and schedule. With --services, --apis or --journeys it is the first service [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    #[command(flatten)]
    target: target::Options,
    #[command(flatten)]
    pages: pages::Options,
    #[command(flatten)]
    services: services::Options,
    #[command(flatten)]
    apis: apis::Options,
    #[command(flatten)]
    journeys: journeys::Options,
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or_else(|| "write 0 to 100".into())
}

impl Options {
    /// A target remembers clients, so each drill brings new ones.
    fn seed(&self) -> Result<u64> {
        Ok(self.seed.map_or_else(getrandom::u32, Ok).map_err(anyhow::Error::msg)?.into())
    }
}

/// A bar that fills over so many seconds, while the handle is kept.
fn clock(seconds: u64) -> (ProgressBar, AbortOnDropHandle<()>) {
    let bar = progress(seconds);
    let ticking = bar.clone();
    let task = tokio::spawn(async move {
        loop {
            ticking.set_position(ticking.elapsed().as_secs());
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    (bar, AbortOnDropHandle::new(task))
}

pub(crate) async fn run(options: Options, format: Format) -> Result<()> {
    let is_rooted = |path: &PathAndQuery| path.as_str().starts_with('/');
    ensure!(options.heavy_path.iter().all(is_rooted), "--heavy-path must start with /");
    if let Some(count) = options.services.services {
        return services::run(&options.services, count, options.seed()?, format);
    }
    if let Some(count) = options.apis.apis {
        return apis::run(&options.apis, count, options.seed()?, format);
    }
    if let Some(count) = options.journeys.journeys {
        return journeys::run(&options.journeys, count, options.seed()?, format);
    }
    match options.pages.is_asked_for() {
        true => pages::run(&options, format).await,
        false => attacks::run(options, format).await,
    }
}
