//! What a pod's cluster and namespace allow.

use std::collections::BTreeMap;

use serde_json::Value;

/// The default is a cluster with no rules.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// The namespace has no Pod Security label, and the cluster's default is not known.
    pub is_unsure: bool,
    /// Before Kubernetes 1.33, a Service cannot find a port's name on a native sidecar.
    pub lacks_sidecar_ports: bool,
    pub has_cilium: bool,
    /// Of the Linux nodes.
    pub architectures: Vec<String>,
    /// Load balancers here take their health check from the readiness probe.
    pub copies_probes: bool,
    /// The namespace is in Istio's ambient mode.
    pub is_ambient: bool,
    /// One that OpenShift allows in the namespace.
    pub user: Option<u32>,
    /// By the name of the RuntimeClass.
    pub runtime_handlers: BTreeMap<String, String>,
    /// These four are the namespace's objects.
    pub limit_ranges: Vec<Value>,
    pub quotas: Vec<Value>,
    pub network_policies: Vec<Value>,
    pub services: Vec<Value>,
}
