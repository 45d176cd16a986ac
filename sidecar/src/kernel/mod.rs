//! Keeps the kernel's lists in step with the gate's. The gate goes on enforcing all of them.

pub(crate) mod pod;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};
use weir_kernel::{Bucket, Keeper, ORDERS_LAST, Orders, Scope, State};
use weir_limiter::Plan;
use weir_limiter::plan::Mode;

use crate::admission::Admission;
use crate::load::Stats;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Bans end with no event, so they are listed anew this often.
const LIST_BANS_EVERY: Duration = Duration::from_secs(2);
/// Each of the kernel's two maps holds 131,072 networks. What is left out is refused by the gate.
const MAX_BANS: usize = 50_000;
const MAX_DENIED: usize = 80_000;
/// During a change, the old ones and the new are held at once.
const MAX_SPARED: usize = 60_000;
/// Connections a second that one source may always open, unless the policy says otherwise.
const LEAST_RATE: f64 = 100.0;

/// Where the XDP program's keeper is.
#[derive(Clone, Debug)]
pub(crate) enum KernelDrop {
    /// On a thread of this process.
    Own(Arc<std::os::unix::net::UnixStream>),
    /// Behind this Unix socket.
    Container(PathBuf),
}

impl KernelDrop {
    /// The calling thread must have the capabilities, and is left with none but that to bind a low port.
    pub(crate) fn own(scope: Scope) -> Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let keep = move || {
            let mut keeper = Keeper::start(Ok(scope));
            while theirs.try_clone().is_ok_and(|proxy| keeper.serve(proxy)) {}
        };
        std::thread::Builder::new().name("weir-kernel".into()).spawn(keep)?;
        weir_kernel::keep_only_ports()?;
        ours.set_nonblocking(true)?;
        Ok(Self::Own(Arc::new(ours)))
    }
}

fn denied(plan: &Plan) -> impl Iterator<Item = IpNet> {
    plan.denied_networks().take(MAX_DENIED)
}

fn orders(plan: &Plan, admission: &Admission) -> Orders {
    let spared = Vec::from_iter(plan.trusted_networks().chain(plan.exempt_networks()));
    // Unless it knows all who are spared, the kernel must touch nobody.
    let knows_spared = spared.len() <= MAX_SPARED && !plan.lacks_proxies();
    if plan.mode != Mode::Enforce || !knows_spared {
        return Orders::default();
    }
    let stated = plan
        .connections
        .rate_per_ip
        .map(|rate| Bucket { per_second: rate.rate, burst: rate.burst });
    // No one source needs more connections than the whole pod serves requests.
    let ample = admission
        .gate
        .stages()
        .and_then(|stages| stages.pod_rate())
        .map(|rate| rate.max(LEAST_RATE));
    Orders {
        spared,
        dropped: denied(plan).chain(admission.gate.banned(MAX_BANS, admission.now())).collect(),
        connections: stated
            .or(ample.map(|per_second| Bucket { per_second, burst: 2.0 * per_second })),
        ipv6_prefix: plan.client.ipv6_prefix,
    }
}

async fn connect(keeper: &KernelDrop) -> Result<UnixStream> {
    match keeper {
        KernelDrop::Container(path) => {
            UnixStream::connect(path).await.context("its container does not answer")
        }
        KernelDrop::Own(socket) => Ok(UnixStream::from_std(socket.try_clone()?)?),
    }
}

fn note(stats: &Stats, state: State) {
    let before = stats.kernel.lock().replace(state.clone()).map(|before| before.trouble);
    match &state.trouble {
        trouble if before.as_ref() == Some(trouble) => {}
        Some(why) => warn!("the kernel drops nothing, and Weir enforces in user space: {why}"),
        None => info!("the kernel drops denied and banned sources"),
    }
}

async fn converse(keeper: &KernelDrop, admission: &Admission, stats: &Stats) -> Result<()> {
    let mut socket = BufReader::new(connect(keeper).await?);
    let (mut sent, mut cause, mut listed_at, mut has_bans) = (None, None, Instant::now(), false);
    loop {
        let (plan, mut line) = (admission.in_force().0, "null".to_string());
        let latest = Some((plan.clone(), admission.gate.stages(), admission.gate.ban_news()));

        if cause != latest || has_bans && listed_at.elapsed() > LIST_BANS_EVERY {
            let orders = Some(orders(&plan, admission));
            has_bans = orders.iter().any(|orders| orders.dropped.len() > denied(&plan).count());
            if orders != sent {
                line = serde_json::to_string(&orders)?;
            }
            (sent, cause, listed_at) = (orders, latest, Instant::now());
        }
        let exchange = async {
            socket.write_all(format!("{line}\n").as_bytes()).await?;
            line.clear();
            socket.read_line(&mut line).await
        };
        timeout(2 * ORDERS_LAST, exchange).await.context("its keeper is silent")??;
        let state: State = serde_json::from_str(&line).context("its keeper has gone")?;
        if !state.has_orders && state.trouble.is_none() {
            (sent, cause) = (None, None);
        }
        note(stats, state);
        sleep(LOOK_EVERY).await;
    }
}

pub(crate) async fn follow(keeper: KernelDrop, admission: Arc<Admission>, stats: Arc<Stats>) {
    loop {
        if let Err(error) = converse(&keeper, &admission, &stats).await {
            note(&stats, State { trouble: Some(error.to_string()), ..State::default() });
        }
        sleep(2 * LOOK_EVERY).await;
    }
}
