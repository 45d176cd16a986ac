//! People and a crawler on Next.js, MediaWiki, cgit and Gitea, with no Weir and under a policy that
//! has no numbers. It takes 75 minutes, and needs root on Debian.
#![allow(clippy::unwrap_used)]

mod browser;
mod errands;
mod site;

use std::net::SocketAddr;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use rustix::thread::{CpuSet, sched_setaffinity};
use weir::drill::pages::{Played, Target, play};
use weir_drill::pages::{Flood, Model, Names, Pages, Setup};
use weir_tests::cluster::output;
use weir_tests::programs::{Listening, free_address, shipped};

use self::errands::Tally;
use self::site::{SITES, Site};

/// With no Weir nothing is learned, so a short calm will do.
const SHORT_CALM: f64 = 20.0;
/// The percentages of pages that must be whole in the flood: new visitors', and earlier ones'.
const NEW: f64 = 95.0;
const EARLIER: f64 = 99.0;
/// The same for first pages, where the crawler loads stylesheets.
const BESIDE_RENDERER: f64 = 90.0;

#[derive(Parser)]
struct Arguments {
    /// Narrow it to some apps
    #[arg(value_parser = PossibleValuesParser::new(SITES.map(|site| site.name)))]
    only: Vec<String>,
    /// Seconds before the flood
    #[arg(long, default_value_t = 600)]
    calm: u32,
    /// Seconds of the flood
    #[arg(long, default_value_t = 120)]
    seconds: u32,
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The crawler and the readers, and beside them those with an errand.
fn play_at(
    site: Site,
    assets: &[String],
    setup: &Setup,
    address: SocketAddr,
) -> (Played, Option<Tally>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let names = Names { host: address.to_string(), ..setup.names.clone() };
    std::thread::scope(|scope| {
        let errands = scope.spawn(|| {
            std::thread::sleep(Duration::from_secs_f64(setup.model.calm));
            site.errand.map(|errand| errand.run(address, assets, setup.model.length as u32))
        });
        let setup = Setup { names, ..setup.clone() };
        let played = runtime.block_on(play(&setup, Target::at([address]).unwrap(), 0.0));
        (played, errands.join().unwrap())
    })
}

fn refusals(admin: SocketAddr) -> u64 {
    let page = output(Command::new("curl").arg("-sS").arg(format!("{admin}/metrics")), "").unwrap();
    let name = r#"weir_requests_total{outcome="refused"} "#;
    page.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap()
}

/// Also gives the requests that were refused in the calm.
fn through_weir<T>(
    calm: f64,
    app: SocketAddr,
    mut sidecar: Command,
    play: impl Fn(SocketAddr) -> T,
) -> (T, u64) {
    let (folder, admin) = (tempfile::tempdir().unwrap(), free_address());
    let spec = "client: {trustedProxies: [127.0.0.0/8]}";
    let sidecar =
        Listening::sidecar_by(sidecar.arg(format!("--admin={admin}")), spec, app, folder.path());
    std::thread::scope(|scope| {
        let refused = scope.spawn(|| {
            std::thread::sleep(Duration::from_secs_f64(calm));
            refusals(admin)
        });
        (play(sidecar.address), refused.join().unwrap())
    })
}

fn cell((played, errands): &(Played, Option<Tally>)) -> String {
    let seen = &played.summary.flood;
    let shares = [seen.first, seen.later, seen.before].map(|Pages { whole, clicked, .. }| {
        format!("{:.1}% of {clicked}", 100.0 * whole as f64 / clicked as f64)
    });
    let errands = errands.map(|tally| format!("; {tally}")).unwrap_or_default();
    played.doubt().map_or(shares.join(" / ") + &errands, |doubt| format!("void: {doubt}"))
}

/// Prints the app's row, and says whether it is as good as it must be.
fn measure(site: Site, arguments: &Arguments, sidecar: Command) -> bool {
    let server = site.serve();
    let app = server.0.address;
    let (log, model) = site.survey(app);
    let times = [model.page_time, model.costly_time].map(|time| 1000.0 * time);
    let model = Model { calm: arguments.calm.into(), length: arguments.seconds.into(), ..model };
    let mut setup = Setup {
        flood: Some(site.flood),
        seed: arguments.seed,
        names: Names { costly_prefix: site.costly.into(), ..Names::default() },
        log: Some(Arc::new(log)),
        ..Setup::new(model)
    };
    let assets = site.assets(app);
    let (weir, refused) =
        through_weir(setup.model.calm, app, sidecar, |at| play_at(site, &assets, &setup, at));
    // It comes last, since it leaves the app with a backlog.
    setup.model.calm = SHORT_CALM;
    let direct = play_at(site, &assets, &setup, app);
    let [page, costly] = times;
    println!(
        "| {} | {page:.0} / {costly:.0} | {refused} | {} | {} |",
        site.name,
        cell(&direct),
        cell(&weir)
    );
    let seen = weir.0.summary.flood;
    let shares = [
        (seen.first, if site.flood == Flood::Scraper { BESIDE_RENDERER } else { NEW }),
        (seen.later, NEW),
        (seen.before, EARLIER),
    ];
    refused == 0
        && weir.1.iter().all(Tally::is_enough)
        && shares.iter().all(|(pages, least)| pages.whole_percent >= Some(*least))
}

fn main() -> ExitCode {
    let (arguments, sidecar) = (Arguments::parse(), shipped().join("weir-sidecar"));
    let mut cores = CpuSet::new();
    cores.set(0);
    sched_setaffinity(None, &cores).unwrap();
    println!(
        "Whole pages in the flood: a new visitor's first / their later ones / earlier visitors'\n"
    );
    println!(
        "| App | Page / costly page, ms | Refused in the calm | No Weir | Weir |\n|---|---|---|---|---|"
    );
    let is_wanted = |site: &Site| {
        arguments.only.is_empty() || arguments.only.iter().any(|name| name == site.name)
    };
    let misses = SITES.into_iter().filter(is_wanted);
    let misses = misses.filter(|site| !measure(*site, &arguments, Command::new(&sidecar)));
    if misses.count() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
