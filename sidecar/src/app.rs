//! Wires a sidecar together, and takes it apart again.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::admin::{Admin, PreStop};
use crate::admission::Admission;
use crate::connection::Inlet;
use crate::control;
use crate::exchange::{Proxy, SlowClients};
use crate::kernel::{self, KernelDrop};
use crate::listener::Listener;
use crate::load::{Sampler, Stats};
use crate::memory::{self, Budget, Limit};
use crate::network::{self, Sighting};
use crate::probe::Prober;
use crate::server::{Port, Server};
use crate::tunnel::Guess;
use crate::{Config, Forward, InPod};

/// Under the 30 s that a pod is given by default.
const DRAIN_TIME: Duration = Duration::from_secs(25);

/// The kernel walks a table of the whole node's sockets for it.
const LOOK_EVERY: Duration = Duration::from_secs(10);

/// A running sidecar. Dropping it stops accepting, and waits for requests in progress.
pub struct Sidecar {
    addresses: Vec<SocketAddr>,
    admin: Option<SocketAddr>,
    draining: CancellationToken,
    threads: Vec<JoinHandle<()>>,
}

impl Sidecar {
    /// Returns once every port is open and the first plan is in force.
    pub fn start(config: Config) -> Result<Self> {
        let limit = Limit { bytes: memory::DEFAULT_BYTES, is_whole_process: false };
        Self::start_within(limit, config, None, None)
    }

    pub(crate) fn start_within(
        limit: Limit,
        config: Config,
        kernel_drop: Option<KernelDrop>,
        capacity_file: Option<PathBuf>,
    ) -> Result<Self> {
        raise_open_file_limit();
        let stats = Arc::new(Stats::default());
        let admission = Arc::new(Admission::new(stats.clone(), config.secrets)?);
        let sampler = Sampler::new(stats.clone(), admission.clone(), config.app);
        let (draining, drained) = (CancellationToken::new(), CancellationToken::new());
        let connections = TaskTracker::new();
        let budget = Arc::new(Budget::new(limit, stats.clone(), admission.clock));
        let parts = (admission.clone(), stats.clone(), budget.clone());
        let server = Arc::new(Server::new(parts, connections.clone(), draining.clone()));
        let capacity_file = match &config.source {
            crate::Source::Operator(link) => Some(link.cache_file.with_extension("capacity")),
            crate::Source::File { .. } => capacity_file,
        };
        let pod = match &config.source {
            crate::Source::Operator(link) => link.pod.clone(),
            crate::Source::File { .. } => InPod::default(),
        };
        let app = config.forwards.first().context("no port to protect")?.upstream.ip();
        let inlet = match &pod.redirect {
            Some(proof) => Inlet::Redirected { keeps_peer: proof.is_ok() },
            None => Inlet::Open,
        };
        *stats.capture_trouble.lock() = pod.redirect.clone().and_then(Result::err);
        let probers = Vec::from_iter(config.probes.into_iter().map(|probe| {
            // Istio's agent probes for the kubelet.
            let askers = pod.kubelet.iter().chain(pod.mesh.iter().map(|mesh| &mesh.sources));
            let forward = config.forwards.iter().find(|it| it.upstream.port() == probe.port);
            let kubelet = (forward.filter(|_| pod.redirect == Some(Ok(()))))
                .map(|it| (it.listen.port(), askers.flatten().copied().collect()));
            Arc::new(Prober::new(app, probe, kubelet))
        }));
        let control = control::start(config.source, admission.clone(), sampler, server.clone())?;
        let keep_capacity = control::capacity::keep(capacity_file, admission.clone());

        let requests = match config.threads.get() {
            1 => Builder::new_current_thread().enable_all().build()?,
            threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
        };
        let chores = Builder::new_current_thread().enable_all().build()?;
        let (mut addresses, slow) = (Vec::new(), Arc::<SlowClients>::default());
        for forward in &config.forwards {
            let listener = Listener::bind(forward.listen, requests.handle())?;
            info!(listen = %listener.address, upstream = %forward.upstream, "proxying");
            addresses.push(listener.address);
            let mut proxy =
                Proxy::new(forward.upstream, admission.clone(), slow.clone(), stats.clone());
            proxy.checks.extend(
                probers.iter().filter(|it| it.is_kept_on(forward.upstream.port())).cloned(),
            );
            let guess = pod.guessed.contains(&forward.upstream.port()).then(Guess::default);
            let port = Port { proxy: Arc::new(proxy), inlet, pool: Default::default(), guess };
            requests.spawn(server.clone().serve(listener, Arc::new(port)));
        }
        if let Some(keeper) = kernel_drop {
            chores.spawn(kernel::follow(keeper, admission.clone(), stats.clone()));
        }
        if let Some(kubelet) = pod.kubelet {
            chores.spawn(watch_ports(config.forwards, kubelet, stats.clone()));
        }
        requests.spawn(budget.clone().enforce());
        requests.spawn(admission.clone().pace());
        chores.spawn(admission.clone().keep_current());
        requests.spawn(admission.clone().tend_store());

        let admin =
            config.admin.map(|address| Listener::bind(address, chores.handle())).transpose()?;
        let admin_address = admin.as_ref().map(|listener| listener.address);
        if let Some(listener) = admin {
            info!(admin = %listener.address, "serving /metrics, /ready and /live");
            let (handle, draining) = (requests.handle().clone(), draining.clone());
            let pre_stop = pod.pre_stop_path.map(|path| PreStop { path, server });
            let admin = Admin::new((admission, stats, budget), probers, pre_stop, handle, draining);
            chores.spawn(admin.serve(listener));
        }
        chores.spawn(control);
        chores.spawn(keep_capacity);

        let threads = vec![
            run_on_thread("weir-chores", chores, drained.clone().cancelled_owned())?,
            run_on_thread(
                "weir-requests",
                requests,
                drain(draining.clone(), connections, drained),
            )?,
        ];
        Ok(Self { addresses, admin: admin_address, draining, threads })
    }

    /// One for each forward, with any port 0 resolved.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        self.draining.cancel();
        for thread in self.threads.drain(..) {
            _ = thread.join();
        }
    }
}

async fn watch_ports(forwards: Vec<Forward>, kubelet: Vec<IpAddr>, stats: Arc<Stats>) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let Sighting { bypass, app_trouble } = network::look(&forwards, &kubelet);
        bypass.into_iter().for_each(|how| stats.note_bypass(how));
        *stats.app_trouble.lock() = app_trouble;
    }
}

async fn drain(draining: CancellationToken, connections: TaskTracker, drained: CancellationToken) {
    let _drained = drained.drop_guard();
    draining.cancelled().await;
    connections.close();
    if tokio::time::timeout(DRAIN_TIME, connections.wait()).await.is_err() {
        warn!(connections = connections.len(), "closing connections that did not finish in time");
    }
}

fn run_on_thread(
    name: &str,
    runtime: Runtime,
    until: impl Future<Output = ()> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let run = move || {
        runtime.block_on(until);
        // A name lookup may be stuck, and must not hold up the exit.
        runtime.shutdown_background();
    };
    Ok(std::thread::Builder::new().name(name.into()).spawn(run)?)
}

/// The usual soft limit of 1,024 is far below the connection cap.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        warn!(%error, "cannot raise the limit on open files");
    }
}
