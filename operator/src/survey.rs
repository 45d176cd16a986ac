//! Reads what injection must know of a cluster and a namespace. The webhook and `weir doctor` share it.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::{LimitRange, Namespace, Node, ResourceQuota, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::inject::Surroundings;

pub const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
/// In the operator's ConfigMap, where the chart's check writes `privileged` or `restricted`.
pub const POD_SECURITY_KEY: &str = "podSecurityDefault";
pub const METRICS_GROUP: &str = "metrics.k8s.io";

#[derive(Clone, Debug, Default)]
pub struct Platform {
    /// Such as `v1.33.2-gke.100`.
    pub version: String,
    pub api_groups: Vec<String>,
    pub is_aks: bool,
    pub is_autopilot: bool,
    /// Of the Linux nodes.
    pub architectures: Vec<String>,
}

/// The 33 of `v1.33.2`.
pub fn minor_version(version: &str) -> u32 {
    version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0)
}

/// For what only refines an answer, and may be closed to the caller.
fn unless_forbidden<T: Default>(result: kube::Result<T>) -> kube::Result<T> {
    match result {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(T::default()),
        other => other,
    }
}

/// Asks for one node at a time, since a cluster may have thousands.
async fn architectures(client: &Client) -> kube::Result<Vec<String>> {
    const LABEL: &str = "kubernetes.io/arch";
    let (nodes, mut seen) = (Api::<Node>::all(client.clone()), Vec::new());
    for _ in 0..8 {
        let others = String::from_iter(seen.iter().map(|it| format!(",{LABEL}!={it}")));
        let one = ListParams::default()
            .labels(&format!("kubernetes.io/os=linux,{LABEL}{others}"))
            .limit(1);
        let Some(node) = nodes.list_metadata(&one).await?.items.pop() else { break };
        seen.extend(node.labels().get(LABEL).cloned());
    }
    Ok(seen)
}

impl Platform {
    pub async fn read(client: &Client) -> kube::Result<Self> {
        let system = async { unless_forbidden(metadata(client, "kube-system").await) };
        let (version, groups, system) =
            tokio::try_join!(client.apiserver_version(), client.list_api_groups(), system)?;
        // Standard clusters have the group too, but not this resource.
        let is_autopilot = groups.groups.iter().any(|group| group.name == "auto.gke.io") && {
            let listed = client.list_api_group_resources("auto.gke.io/v1").await;
            unless_forbidden(listed)?.resources.iter().any(|it| it.name == "allowlistedv2workloads")
        };
        Ok(Self {
            architectures: unless_forbidden(architectures(client).await)?,
            is_autopilot,
            version: version.git_version,
            api_groups: groups.groups.into_iter().map(|group| group.name).collect(),
            is_aks: system.labels.is_some_and(|labels| {
                labels.keys().any(|key| key.starts_with("kubernetes.azure.com/"))
            }),
        })
    }

    pub fn has(&self, group: &str) -> bool {
        self.api_groups.iter().any(|it| it == group)
    }

    pub fn is_gke(&self) -> bool {
        self.version.contains("-gke.")
    }
}

/// A namespace, as it stood when it was read.
#[derive(Clone, Debug)]
pub struct Survey {
    pub metadata: ObjectMeta,
    /// Whether its label or its platform forbids NET_ADMIN. `None` leaves it to the cluster's default.
    pub is_restricted: Option<bool>,
    pub surroundings: Surroundings,
}

async fn metadata(client: &Client, namespace: &str) -> kube::Result<ObjectMeta> {
    Ok(Api::<Namespace>::all(client.clone()).get_metadata(namespace).await?.metadata)
}

async fn all<K: Clone + Debug + Serialize + DeserializeOwned + kube::Resource>(
    api: Api<K>,
) -> kube::Result<Vec<Value>> {
    let without_history = |mut object: K| {
        object.meta_mut().managed_fields = None;
        json!(object)
    };
    Ok(api.list(&ListParams::default()).await?.into_iter().map(without_history).collect())
}

/// The last of OpenShift's range, since the app gets the first.
fn allowed_user(namespace: &ObjectMeta) -> Option<u32> {
    let range = namespace.annotations.as_ref()?.get("openshift.io/sa.scc.uid-range")?;
    let (first, count) = range.split_once('/')?;
    first.parse::<u32>().ok()?.checked_add(count.parse().ok()?)?.checked_sub(1)
}

impl Survey {
    pub async fn read(client: &Client, platform: &Platform, namespace: &str) -> kube::Result<Self> {
        let runtimes = async {
            let listed =
                Api::<RuntimeClass>::all(client.clone()).list(&ListParams::default()).await;
            unless_forbidden(
                listed.map(|all| all.into_iter().map(|it| (it.name_any(), it.handler)).collect()),
            )
        };
        let (metadata, runtime_handlers, limit_ranges, quotas, network_policies, services) = tokio::try_join!(
            metadata(client, namespace),
            runtimes,
            all(Api::<LimitRange>::namespaced(client.clone(), namespace)),
            all(Api::<ResourceQuota>::namespaced(client.clone(), namespace)),
            all(Api::<NetworkPolicy>::namespaced(client.clone(), namespace)),
            all(Api::<Service>::namespaced(client.clone(), namespace)),
        )?;
        let label = |key: &str| metadata.labels.as_ref()?.get(key);
        let user = allowed_user(&metadata);
        let is_managed = user.is_some() || platform.is_autopilot;
        let is_restricted = is_managed
            .then_some(true)
            .or(label(POD_SECURITY_LABEL).map(|level| level != "privileged"));
        let surroundings = Surroundings {
            is_unsure: false,
            lacks_sidecar_ports: minor_version(&platform.version) < 33,
            architectures: platform.architectures.clone(),
            has_cilium: platform.has("cilium.io"),
            copies_probes: platform.is_gke() || platform.is_aks,
            is_ambient: label("istio.io/dataplane-mode").is_some_and(|mode| mode == "ambient"),
            user,
            runtime_handlers,
            limit_ranges,
            quotas,
            network_policies,
            services,
        };
        Ok(Self { metadata, is_restricted, surroundings })
    }
}
