//! `weir demo`: the whole loop on loopback, with no cluster and no root.

pub mod operator;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Uri;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};
use weir_operator::fleet::{Name, PolicyObject, SidecarView};
use weir_sidecar::{AppProcesses, Config, Forward, Sidecar, Source};

use self::operator::{LocalOperator, NAMESPACE};
use crate::load::{Load, Tally};

const PODS: [&str; 2] = ["shop-a", "shop-b"];
/// With [`CPU_LIMIT`], each pod can answer 100 requests a second.
const CPU_PER_REQUEST: &str = "4ms";
const CPU_LIMIT: f64 = 0.4;
const STATED_CAPACITY: &str = "300/s";

struct Phase {
    title: &'static str,
    rate: u32,
    seconds: u32,
    /// Whether it is over as soon as no pod's rate is cut.
    ends_on_recovery: bool,
}

const PHASES: [Phase; 3] = [
    Phase {
        title: "Calm: nothing waits, and nothing is refused.",
        rate: 40,
        seconds: 5,
        ends_on_recovery: false,
    },
    Phase {
        title: "Flood: the operator cuts each pod's rate until its CPU is under 70%.",
        rate: 1500,
        seconds: 25,
        ends_on_recovery: false,
    },
    Phase {
        title: "The flood ends: the rates recover.",
        rate: 40,
        seconds: 40,
        ends_on_recovery: true,
    },
];

/// The app is a process of its own, so that its CPU is read from `/proc` as in a pod.
struct Pod {
    sidecar: Sidecar,
    _app: Child,
}

impl Pod {
    async fn start(name: &str, operator: &LocalOperator, directory: &Path) -> Result<Self> {
        let mut app = Command::new(std::env::current_exe()?)
            .args(["sample-app", "--listen", "127.0.0.1:0", "--exit-with-parent"])
            .args(["--cpu", CPU_PER_REQUEST, "--cpu-limit", &CPU_LIMIT.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("starting the sample app")?;
        let mut address = String::new();
        BufReader::new(app.stdout.take().context("no output")?).read_line(&mut address).await?;
        let upstream: SocketAddr =
            address.trim().parse().context("the sample app did not start")?;
        let labels = [("app".into(), "shop".into())].into();
        let sidecar = Sidecar::start(Config {
            secrets: None,
            forwards: vec![Forward { listen: (Ipv4Addr::LOCALHOST, 0).into(), upstream }],
            admin: None,
            threads: NonZeroUsize::MIN,
            source: Source::Operator(
                operator.add_pod(name, labels, Some(CPU_LIMIT), directory)?.into(),
            ),
            app: app.id().map(AppProcesses::Tree),
            probes: Vec::new(),
        })?;
        Ok(Self { sidecar, _app: app })
    }

    fn url(&self) -> Result<Uri> {
        Ok(format!("http://{}/", self.sidecar.addresses()[0]).parse()?)
    }
}

pub(crate) async fn run() -> Result<()> {
    let directory = tempfile::tempdir().context("making a temporary directory")?;
    tokio::select! {
        result = play(directory.path()) => result,
        result = tokio::signal::ctrl_c() => Ok(result?),
    }
}

async fn play(directory: &Path) -> Result<()> {
    let mut out = std::io::stdout();
    let operator = LocalOperator::start().await?;
    operator.fleet.lock().apply_policy(PolicyObject {
        name: Name { namespace: NAMESPACE.into(), name: "shop".into() },
        uid: "shop".into(),
        spec: json!({"selector": {"matchLabels": {"app": "shop"}}, "capacity": {"perPod": STATED_CAPACITY}}),
        ..PolicyObject::default()
    });
    let mut pods = Vec::new();
    for name in PODS {
        pods.push(Pod::start(name, &operator, directory).await?);
    }
    let urls = pods.iter().map(Pod::url).collect::<Result<Vec<_>>>()?;
    let attached = async {
        while operator.fleet.lock().sidecars().filter(|s| s.enforcing.is_some()).count()
            < PODS.len()
        {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(10), attached).await.context("the sidecars did not attach")?;
    writeln!(
        out,
        "Two pods, each a sidecar and an app that can answer about 100 requests a second.\n\
         The policy says capacity.perPod: {STATED_CAPACITY}, three times too high."
    )?;

    let (load, start) = (Load::default(), Instant::now());
    let (mut second, mut total) = (0, Tally::default());
    for phase in PHASES {
        writeln!(out, "\n{}\n{}", phase.title, header())?;
        for _ in 0..phase.seconds {
            load.offer(&urls, phase.rate, start + Duration::from_secs(second)).await;
            second += 1;
            let tally = load.take_tally();
            total.served += tally.served;
            total.refused += tally.refused;
            total.failed += tally.failed;
            write!(out, "{}", row(second, phase.rate, tally, &operator))?;
            if phase.ends_on_recovery && is_recovered(&operator) {
                break;
            }
        }
    }
    writeln!(
        out,
        "\n{} served, {} refused with 429, {} failed.",
        total.served, total.refused, total.failed
    )?;
    ensure!(is_recovered(&operator), "the rates did not recover");
    Ok(())
}

fn is_recovered(operator: &LocalOperator) -> bool {
    let is_uncut =
        |sidecar: SidecarView| sidecar.enforcing.is_some_and(|(_, tuning)| tuning.rate >= 1.0);
    operator.fleet.lock().sidecars().all(is_uncut)
}

fn header() -> String {
    let pods = PODS.map(|pod| format!(" | {:>11} {:>5}", format!("{pod} rate"), "CPU")).concat();
    format!("{:>4} {:>8} {:>7} {:>8} {:>7}{pods}", "s", "offered", "served", "refused", "failed")
}

/// One second, and under it each retune made meanwhile.
fn row(second: u64, offered: u32, tally: Tally, operator: &LocalOperator) -> String {
    let Tally { served, refused, failed, .. } = tally;
    let mut fleet = operator.fleet.lock();
    let mut row = format!("{second:>4} {offered:>8} {served:>7} {refused:>8} {failed:>7}");
    for sidecar in fleet.sidecars() {
        let rate =
            sidecar.enforcing.and_then(|(plan, tuning)| Some(plan.pod_rate()? * tuning.rate));
        let cpu =
            sidecar.report.and_then(|report| report.cpu).map(|cores| cores / CPU_LIMIT * 100.0);
        let shown = |value: Option<f64>, unit| {
            value.map_or("-".into(), |value| format!("{value:.0}{unit}"))
        };
        row += &format!(" | {:>11} {:>5}", shown(rate, "/s"), shown(cpu, "%"));
    }
    for notice in fleet.take_notices() {
        row += &format!(
            "\n     > {} {}: {}",
            notice.pod,
            notice.retune.reason.as_str(),
            notice.retune.message
        );
    }
    row + "\n"
}
