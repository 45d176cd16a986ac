//! The `weir-sidecar` command line.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, info, warn};
use weir_kernel::Scope;
use weir_limiter::Plan;
use weir_limiter::plan::{MeshKind, MeshProxy};
use weir_protocol::bootstrap::{self, Bootstrap, Capture, Mesh};

use crate::kernel::KernelDrop;
use crate::memory::{self, Limit};
use crate::{
    AppProcesses, Config, Forward, InPod, OperatorLink, Sidecar, Source, capture, kernel, network,
};

/// A reverse proxy that enforces a RateLimitPolicy in front of one HTTP app.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Command {
    #[command(subcommand)]
    role: Option<Role>,
    #[command(flatten)]
    alone: Option<Alone>,
    /// Threads that serve requests
    #[arg(long, value_name = "N", default_value = "1", env = "WEIR_THREADS", global = true)]
    threads: NonZeroUsize,
    /// The memory to keep within, in MiB [default: the container's limit, or 256]
    #[arg(long, value_name = "MIB", env = "WEIR_MEMORY", global = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(16..))]
    memory: Option<u32>,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "WEIR_LOG", global = true)]
    log_level: Level,
}

#[derive(Args)]
struct Alone {
    /// A RateLimitPolicy in YAML or JSON, read again when it changes. Its selector is ignored
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Where clients connect, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: SocketAddr,
    /// Where the app listens, such as 127.0.0.1:3000
    #[arg(long, value_name = "ADDR", value_parser = address)]
    upstream: SocketAddr,
    /// Serves /metrics, /ready and /live
    #[arg(long, value_name = "ADDR", value_parser = address)]
    admin: Option<SocketAddr>,
    /// A folder with a file for each secretKey that the policy names, read again when they change
    #[arg(long, value_name = "DIR")]
    secrets: Option<PathBuf>,
    /// The app's process, whose CPU drives feedback. Its descendants count too
    #[arg(long, value_name = "PID")]
    app_pid: Option<u32>,
    /// The cores that the app may use [default: all of the machine's]
    #[arg(long, value_name = "CORES", requires = "app_pid")]
    app_cpu_limit: Option<f64>,
    /// Where a learned capacity is kept between runs
    #[arg(long, value_name = "FILE")]
    capacity_file: Option<PathBuf>,
    /// Drop denied and banned sources with XDP on this interface. It takes BPF, PERFMON and NET_ADMIN
    #[arg(long, value_name = "INTERFACE")]
    kernel_drop: Option<String>,
}

/// What the injector writes into pods.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Pod,
    #[command(hide = true)]
    Capture,
    #[command(hide = true)]
    Kernel,
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_max_level(command.log_level)
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
    let result = match (command.role, command.alone) {
        (Some(Role::Capture), _) => read_bootstrap().map(|pod| capture::redirect(&pod)),
        (Some(Role::Kernel), _) => {
            read_bootstrap().and_then(|pod| until_stopped(|| kernel::pod::keep(&pod)))
        }
        (None, Some(alone)) => {
            let scope = |interface| Scope {
                interface,
                ports: vec![alone.listen.port()],
                spared: Vec::new(),
            };
            let keeper = alone.kernel_drop.clone().map(scope).map(KernelDrop::own).transpose();
            let file = alone.capacity_file.clone();
            alone
                .config(command.threads)
                .and_then(|config| run(config, keeper?, command.memory, file))
        }
        (Some(Role::Pod), _) | (None, None) => read_bootstrap().and_then(|pod| {
            let has_keeper = pod.kernel_drop == Some(bootstrap::KernelDrop::Enabled);
            let keeper = has_keeper.then(|| KernelDrop::Container(kernel::pod::socket_path()));
            run(pod_config(pod, command.threads)?, keeper, command.memory, None)
        }),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Takes `host:port`, `:port` and `http://host:port/`. A name is resolved once, to IPv4 if it can.
fn address(text: &str) -> Result<SocketAddr, String> {
    let bare = text.trim_start_matches("http://").trim_end_matches('/');
    let full = if bare.starts_with(':') { format!("0.0.0.0{bare}") } else { bare.into() };
    let found = full.to_socket_addrs().map_err(|error| format!("{error}; write HOST:PORT"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
}

impl Alone {
    fn config(self, threads: NonZeroUsize) -> Result<Config> {
        ensure!(self.listen != self.upstream, "--listen and --upstream are the same address");
        ensure!(
            self.app_cpu_limit.is_none_or(|cores| cores > 0.0),
            "--app-cpu-limit must be above 0"
        );
        if let Some(folder) = &self.secrets {
            ensure!(folder.is_dir(), "--secrets {} is not a folder", folder.display());
        }
        Ok(Config {
            forwards: vec![Forward { listen: self.listen, upstream: self.upstream }],
            admin: self.admin,
            threads,
            source: Source::File { path: self.policy, cpu_limit: self.app_cpu_limit },
            secrets: self.secrets,
            app: self.app_pid.map(AppProcesses::Tree),
            probes: Vec::new(),
        })
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("reading {name}, which the injector sets"))
}

fn read_bootstrap() -> Result<Bootstrap> {
    let name = bootstrap::BOOTSTRAP_VARIABLE;
    serde_json::from_str(&variable(name)?).with_context(|| format!("reading {name}"))
}

fn pod_config(pod: Bootstrap, threads: NonZeroUsize) -> Result<Config> {
    let pod_ip: IpAddr = variable(bootstrap::POD_IP_VARIABLE)?.parse().context("the pod's IP")?;
    let starting_plan = weir_protocol::decode_plan(&variable(bootstrap::PLAN_VARIABLE)?)
        .inspect_err(|error| warn!(%error, "letting everything through until the first push"))
        .unwrap_or_else(|_| Plan::default());
    let has_ipv6 = TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
    let any =
        if has_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() };
    // To the pod's IP and not to loopback, so that callers gain no localhost trust.
    let forwards = pod.ports.iter().map(|port| Forward {
        listen: (any, port.sidecar).into(),
        upstream: (pod_ip, port.app).into(),
    });
    let mesh = pod.mesh.map(|mesh| match mesh {
        Mesh::Istio => {
            MeshProxy { kind: MeshKind::Istio, sources: bootstrap::ISTIO_SOURCES.into() }
        }
        Mesh::Linkerd { .. } => MeshProxy { kind: MeshKind::Linkerd, sources: vec![pod_ip] },
    });
    let redirect = (pod.capture == Capture::Redirect).then(|| {
        capture::prove((pod_ip, pod.admin_port).into()).map_err(|error| {
            warn!(%error, "the rules of capture do not work; see the log of weir-capture");
            format!("the rules of capture do not work ({error}); see the log of weir-capture")
        })
    });
    let cache = if pod.shares_cache {
        bootstrap::SHARED_CACHE_DIRECTORY
    } else {
        bootstrap::CACHE_DIRECTORY
    };
    // A failure shows when a plan cannot be cached.
    _ = std::fs::DirBuilder::new().mode(0o700).create(cache);
    Ok(Config {
        forwards: forwards.collect(),
        admin: Some((any, pod.admin_port).into()),
        threads,
        source: Source::Operator(Box::new(OperatorLink {
            operator: pod.operator,
            token_file: Path::new(bootstrap::TOKEN_DIRECTORY).join(bootstrap::TOKEN_FILE),
            starting_plan,
            cache_file: Path::new(cache).join("plan.json"),
            pod: InPod {
                mesh,
                redirect,
                guessed: pod.guessed,
                kubelet: Some(network::node_addresses()),
                pre_stop_path: pod.pre_stop_path,
            },
        })),
        secrets: Some(bootstrap::SECRET_DIRECTORY.into()),
        app: pod.sees_app.then_some(AppProcesses::AllOthers),
        probes: pod.probes,
    })
}

fn run(
    config: Config,
    keeper: Option<KernelDrop>,
    mebibytes: Option<u32>,
    capacity_file: Option<PathBuf>,
) -> Result<()> {
    let given = mebibytes.map(|mebibytes| (mebibytes as usize) << 20);
    let bytes = given.unwrap_or_else(|| memory::container_limit(memory::DEFAULT_BYTES));
    let limit = Limit { bytes, is_whole_process: true };
    weir_limiter::set_table_memory(limit.for_tables());
    until_stopped(|| Sidecar::start_within(limit, config, keeper, capacity_file))
}

/// What `start` returns is dropped on a signal.
fn until_stopped<T>(start: impl FnOnce() -> Result<T>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // People send SIGHUP to reload. Reloading needs no signal, but the habit must not kill us.
    let _hangup = signal(SignalKind::hangup())?;
    let running = start()?;
    runtime.block_on(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    info!("draining");
    drop(running);
    Ok(())
}
