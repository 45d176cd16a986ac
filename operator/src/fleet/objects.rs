//! The little that the fleet needs to know of policies, pods, Services and autoscalers.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use weir_limiter::plan::Cpu;
use weir_policy::status::{AddressListStatus, RateLimitOverrideStatus, RateLimitPolicyStatus};
use weir_protocol::bootstrap::{Capture, ProtectedPort};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

/// By UID, since a new pod can take an old one's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodId {
    pub namespace: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default)]
pub struct PolicyObject {
    pub name: Name,
    pub uid: String,
    pub created: Timestamp,
    pub generation: i64,
    /// Unchecked, so that a bad one gets a status and cannot stall the watch.
    pub spec: Value,
    pub status: Option<RateLimitPolicyStatus>,
}

#[derive(Clone, Debug, Default)]
pub struct OverrideObject {
    pub name: Name,
    pub uid: String,
    pub created: Timestamp,
    pub generation: i64,
    pub spec: Value,
    pub status: Option<RateLimitOverrideStatus>,
    /// It has [`DISPOSABLE_LABEL`](crate::DISPOSABLE_LABEL).
    pub is_disposable: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ListObject {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub spec: Value,
    pub status: Option<AddressListStatus>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodObject {
    pub id: PodId,
    pub name: String,
    pub labels: Labels,
    /// It still gets plans, but no longer counts in status.
    pub is_terminating: bool,
    pub is_ready: bool,
    /// The app's, in cores.
    pub cpu_limit: Option<f64>,
    pub sidecar: Injection,
    /// It asked for kernel drop, and its namespace forbids that.
    pub is_denied_kernel_drop: bool,
    /// What an autoscaler would name, such as `Deployment/shop`.
    pub workload: Option<String>,
    /// In cores, by container. Only for a pod with a sidecar.
    pub cpu_requests: Vec<(String, f64)>,
    pub created: Timestamp,
    pub addresses: Vec<IpAddr>,
    /// Its service account, if a mesh gives it that as an identity.
    pub mesh_account: Option<String>,
}

impl PodObject {
    pub(super) fn sees_app(&self) -> bool {
        matches!(self.sidecar, Injection::Present(Sidecar { sees_app: true, .. }))
    }

    pub(super) fn is_behind_mesh(&self) -> bool {
        matches!(self.sidecar, Injection::Present(Sidecar { is_behind_mesh: true, .. }))
    }

    pub(super) fn has_sidecar(&self) -> bool {
        matches!(self.sidecar, Injection::Present(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Injection {
    Present(Sidecar),
    /// The webhook saw the pod, and gave this reason.
    Skipped(String),
    #[default]
    Absent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sidecar {
    pub capture: Capture,
    pub ports: Vec<ProtectedPort>,
    pub sees_app: bool,
    pub is_behind_mesh: bool,
    /// The pod has `weir.dev/peer-address: Lost`.
    pub may_lose_peer: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceObject {
    pub name: Name,
    pub selector: Labels,
    pub is_headless: bool,
    /// It brings callers from outside the cluster.
    pub is_external: bool,
    /// In the order of `spec.ports`. `None` for a port that is not TCP.
    pub targets: Vec<Option<Target>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Number(i32),
    Name(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AutoscalerObject {
    pub name: Name,
    /// As in [`PodObject::workload`].
    pub workload: String,
    pub cpu: Vec<CpuTarget>,
    /// Any that load can move. Memory is not one.
    pub has_other_metrics: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CpuTarget {
    /// The whole pod, when absent.
    pub container: Option<String>,
    /// A share is of the request.
    pub amount: Cpu,
}
