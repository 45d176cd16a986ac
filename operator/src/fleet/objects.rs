//! The little that the fleet needs to know of policies, pods and Services.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use weir_policy::status::RateLimitPolicyStatus;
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

#[derive(Clone, Debug, PartialEq)]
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
}

#[derive(Clone, Debug, PartialEq)]
pub enum Injection {
    Present(Sidecar),
    /// The webhook saw the pod, and gave this reason.
    Skipped(String),
    Absent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sidecar {
    pub capture: Capture,
    pub ports: Vec<ProtectedPort>,
    pub sees_app: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceObject {
    pub name: Name,
    pub selector: Labels,
    pub is_headless: bool,
    /// In the order of `spec.ports`. `None` for a port that is not TCP.
    pub targets: Vec<Option<Target>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Number(i32),
    Name(String),
}
