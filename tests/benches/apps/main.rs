//! People and a crawler on Next.js, MediaWiki and cgit, with no Weir and under a policy that has
//! no numbers. It takes 45 minutes, and needs root on Debian.
#![allow(clippy::unwrap_used)]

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

use self::site::{SITES, Site};

/// With no Weir nothing is learned, so a short calm will do.
const SHORT_CALM: f64 = 20.0;
/// The percentages of pages that must be whole in the flood: new visitors', and earlier ones'.
const NEW: f64 = 95.0;
const EARLIER: f64 = 99.0;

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

fn play_at(setup: &Setup, address: SocketAddr) -> Played {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let names = Names { host: address.to_string(), ..setup.names.clone() };
    runtime.block_on(play(&Setup { names, ..setup.clone() }, Target::at([address]).unwrap(), 0.0))
}

fn refusals(admin: SocketAddr) -> u64 {
    let page = output(Command::new("curl").arg("-sS").arg(format!("{admin}/metrics")), "").unwrap();
    let name = r#"weir_requests_total{outcome="refused"} "#;
    page.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap()
}

/// Also gives the requests that were refused in the calm.
fn through_weir(setup: &Setup, app: SocketAddr, mut sidecar: Command) -> (Played, u64) {
    let (folder, admin) = (tempfile::tempdir().unwrap(), free_address());
    let spec = "client: {trustedProxies: [127.0.0.0/8]}";
    let sidecar =
        Listening::sidecar_by(sidecar.arg(format!("--admin={admin}")), spec, app, folder.path());
    std::thread::scope(|scope| {
        let refused = scope.spawn(|| {
            std::thread::sleep(Duration::from_secs_f64(setup.model.calm));
            refusals(admin)
        });
        (play_at(setup, sidecar.address), refused.join().unwrap())
    })
}

fn cell(played: &Played) -> String {
    let seen = &played.summary.flood;
    let shares = [seen.first, seen.later, seen.before].map(|Pages { whole, clicked, .. }| {
        format!("{:.1}% of {clicked}", 100.0 * whole as f64 / clicked as f64)
    });
    played.doubt().map_or(shares.join(" / "), |doubt| format!("void: {doubt}"))
}

/// Prints the app's row, and says whether it is as good as it must be.
fn measure(site: Site, arguments: &Arguments, sidecar: Command) -> bool {
    let server = site.serve();
    let app = server.0.address;
    let (log, model) = site.survey(app);
    let times = [model.page_time, model.costly_time].map(|time| 1000.0 * time);
    let model = Model { calm: arguments.calm.into(), length: arguments.seconds.into(), ..model };
    let mut setup = Setup {
        flood: Some(Flood::Crawler),
        seed: arguments.seed,
        names: Names { costly_prefix: site.costly.into(), ..Names::default() },
        log: Some(Arc::new(log)),
        ..Setup::new(model)
    };
    let (weir, refused) = through_weir(&setup, app, sidecar);
    // It comes last, since it leaves the app with a backlog.
    setup.model.calm = SHORT_CALM;
    let direct = play_at(&setup, app);
    let [page, costly] = times;
    println!(
        "| {} | {page:.0} / {costly:.0} | {refused} | {} | {} |",
        site.name,
        cell(&direct),
        cell(&weir)
    );
    let seen = weir.summary.flood;
    let shares = [(seen.first, NEW), (seen.later, NEW), (seen.before, EARLIER)];
    refused == 0 && shares.iter().all(|(pages, least)| pages.whole_percent >= Some(*least))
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
