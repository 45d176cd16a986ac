//! Everything that a sidecar is told at its start.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use weir_limiter::Plan;
use weir_limiter::plan::MeshProxy;
use weir_protocol::bootstrap::{Operator, Probe};

#[derive(Clone, Debug)]
pub struct Config {
    /// All share one plan, since they lead to one pod.
    pub forwards: Vec<Forward>,
    pub admin: Option<SocketAddr>,
    pub threads: NonZeroUsize,
    pub source: Source,
    /// A folder with a file for each `secretKey`.
    pub secrets: Option<PathBuf>,
    /// `None` when the app's CPU cannot be read.
    pub app: Option<AppProcesses>,
    /// Made against the address of the first upstream.
    pub probes: Vec<Probe>,
}

#[derive(Clone, Copy, Debug)]
pub struct Forward {
    pub listen: SocketAddr,
    pub upstream: SocketAddr,
}

/// Where plans come from.
#[derive(Clone, Debug)]
pub enum Source {
    /// A policy file, read again when it changes. The sidecar retunes itself.
    File {
        path: PathBuf,
        /// The cores that the app may use.
        cpu_limit: Option<f64>,
    },
    Operator(Box<OperatorLink>),
}

#[derive(Clone, Debug)]
pub struct OperatorLink {
    pub operator: Operator,
    /// Read at each attempt, since the kubelet rotates it.
    pub token_file: PathBuf,
    /// In force until the first push, unless there is a cached plan.
    pub starting_plan: Plan,
    pub cache_file: PathBuf,
    pub pod: InPod,
}

#[derive(Clone, Debug, Default)]
pub struct InPod {
    pub mesh: Option<MeshProxy>,
    /// With `Redirect` capture: why the app cannot be called from a caller's address, if it cannot.
    pub redirect: Option<Result<(), String>>,
    /// The app's ports that may turn out not to be HTTP.
    pub guessed: Vec<u16>,
    /// Where the kubelet's probes come from. With these, the sidecar looks for traffic that goes around it.
    pub kubelet: Option<Vec<IpAddr>>,
    /// Asked for on the admin port when the pod is deleted.
    pub pre_stop_path: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum AppProcesses {
    /// Every process in sight but the sidecar: a pod with a shared PID namespace.
    AllOthers,
    /// One process and its descendants.
    Tree(u32),
}
