//! What the injector writes into a pod for its sidecar to start from.
//!
//! The operator reads this back from running pods, so every released form must stay readable.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

/// The environment variable that holds a [`Bootstrap`] as JSON.
pub const BOOTSTRAP_VARIABLE: &str = "WEIR_BOOTSTRAP";
/// The environment variable that holds the starting plan.
pub const PLAN_VARIABLE: &str = "WEIR_PLAN";
pub const POD_IP_VARIABLE: &str = "WEIR_POD_IP";
/// Separated by commas.
pub const NODE_IPS_VARIABLE: &str = "WEIR_NODE_IPS";
pub const KERNEL_DIRECTORY: &str = "/var/run/weir/kernel";
pub const TOKEN_DIRECTORY: &str = "/var/run/weir/token";
pub const TOKEN_FILE: &str = "token";
pub const SECRET_DIRECTORY: &str = "/var/run/weir/secret";
pub const CACHE_DIRECTORY: &str = "/var/run/weir/cache";
/// It outlasts a container and is no volume, which `kubectl drain` would ask about.
pub const SHARED_CACHE_DIRECTORY: &str = "/dev/shm/.weir";
/// Not the app's, so that the app cannot signal the sidecar or read its memory. The rules of capture
/// know the sidecar's calls by it.
pub const SIDECAR_USER: u32 = 14700;
/// Istio's proxy calls the app from these.
pub const ISTIO_SOURCES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(127, 0, 0, 6)), IpAddr::V6(Ipv6Addr::from_bits(6))];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    pub capture: Capture,
    pub ports: Vec<ProtectedPort>,
    pub admin_port: u16,
    /// Each is served at its [`Probe::path`] on the admin port.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<Probe>,
    /// Whether the app's processes are in the sidecar's PID namespace.
    pub sees_app: bool,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_drop: Option<KernelDrop>,
    /// The mesh whose proxy is in the pod, and in front of the sidecar.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mesh: Option<Mesh>,
    /// The app's ports that nobody has said are plain HTTP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guessed: Vec<u16>,
    /// It has no volume at [`CACHE_DIRECTORY`].
    #[serde(default)]
    pub shares_cache: bool,
    /// The path on the admin port that the sidecar's `preStop` hook asks for. It holds a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pre_stop_path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mesh {
    Istio,
    /// Its proxy runs as this user, and calls the app from the pod's address.
    Linkerd {
        user: u32,
    },
}

/// For a pod that has asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelDrop {
    /// The pod has a container for it.
    Enabled,
    /// The namespace's rules would refuse the pod with that container.
    Forbidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Capture {
    /// A NAT rule sends the app's port to the sidecar.
    Redirect,
    /// The port's name moves to the sidecar.
    Port,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProtectedPort {
    pub app: u16,
    pub sidecar: u16,
    /// The name under which a Service reaches the sidecar, with [`Capture::Port`].
    pub name: String,
}

/// A kubelet probe or hook of a redirected port, which the sidecar makes in the kubelet's stead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub port: u16,
    pub timeout_seconds: u32,
    pub check: Check,
    /// The pod's spec still aims it at the app's port, for a load balancer to copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_kept: bool,
    /// For a lifecycle hook: a secret that its path holds, since asking runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
}

impl Probe {
    /// `index` is its place among the pod's.
    pub fn path(&self, index: usize) -> String {
        self.hook
            .as_ref()
            .map_or(format!("/probe/{index}"), |secret| format!("/hook/{index}/{secret}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    Http { path: String, headers: Vec<(String, String)> },
    Tcp,
    Grpc { service: String },
}

/// Where the control stream goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operator {
    /// `host:port`.
    pub address: String,
    /// The name in its certificate, whichever replica answers.
    pub server_name: String,
    /// PEM.
    pub ca: String,
}
