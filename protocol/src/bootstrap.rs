//! What the injector writes into a pod for its sidecar to start from.
//!
//! The operator reads this back from running pods, so every released form must stay readable.

use serde::{Deserialize, Serialize};

/// The environment variable that holds a [`Bootstrap`] as JSON.
pub const BOOTSTRAP_VARIABLE: &str = "WEIR_BOOTSTRAP";
/// The environment variable that holds the starting plan.
pub const PLAN_VARIABLE: &str = "WEIR_PLAN";
pub const POD_IP_VARIABLE: &str = "WEIR_POD_IP";
/// Only for the container that loads the XDP program, separated by commas.
pub const NODE_IPS_VARIABLE: &str = "WEIR_NODE_IPS";
pub const KERNEL_DIRECTORY: &str = "/var/run/weir/kernel";
pub const TOKEN_DIRECTORY: &str = "/var/run/weir/token";
pub const TOKEN_FILE: &str = "token";
pub const SECRET_DIRECTORY: &str = "/var/run/weir/secret";
pub const CACHE_DIRECTORY: &str = "/var/run/weir/cache";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    pub capture: Capture,
    pub ports: Vec<ProtectedPort>,
    pub admin_port: u16,
    /// Served as `/probe/INDEX` on the admin port.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<Probe>,
    /// Whether the app's processes are in the sidecar's PID namespace.
    pub sees_app: bool,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_drop: Option<KernelDrop>,
}

/// For a pod that has asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelDrop {
    /// The pod has a container for it.
    Enabled,
    /// Pod Security would refuse the pod with that container.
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

/// A kubelet probe of a redirected port, which the sidecar makes in the kubelet's stead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub port: u16,
    pub timeout_seconds: u32,
    pub check: Check,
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
