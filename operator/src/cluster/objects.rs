//! Kubernetes objects, cut down to what the fleet keeps.

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, MetricSpec, MetricTarget};
use k8s_openapi::api::core::v1::{Container, Namespace, Pod, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use weir_incident::Incident;
use weir_limiter::plan::Cpu;
use weir_policy::RateLimitIncidentSpec;
use weir_protocol::bootstrap::{BOOTSTRAP_VARIABLE, Bootstrap, KernelDrop};

use crate::fleet::{
    AutoscalerObject, CpuTarget, Injection, ListObject, Name, OverrideObject, PodId, PodObject,
    PolicyObject, Sidecar,
};
use crate::inject::{
    INJECT_LABEL, KERNEL_NAME, MESH_PROXIES, PEER_ANNOTATION, SIDECAR_NAME, SKIPPED_ANNOTATION,
    may_lose_peer, quantity,
};

pub(super) fn name(object: &impl ResourceExt) -> Name {
    Name { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
}

pub(super) fn pod_id(pod: &Pod) -> PodId {
    PodId { namespace: pod.namespace().unwrap_or_default(), uid: pod.uid().unwrap_or_default() }
}

/// When it was labelled for injection, as near as its managed fields tell.
pub(super) fn labelled_at(namespace: &Namespace) -> Option<Timestamp> {
    let has_label = |entry: &&ManagedFieldsEntry| {
        entry.fields_v1.as_ref().is_some_and(|it| {
            it.0["f:metadata"]["f:labels"][format!("f:{INJECT_LABEL}")].is_object()
        })
    };
    let time = namespace
        .managed_fields()
        .iter()
        .filter(has_label)
        .filter_map(|entry| Some(entry.time.as_ref()?.0))
        .min();
    namespace
        .labels()
        .get(INJECT_LABEL)
        .filter(|it| *it == "enabled")
        .map(|_| time.unwrap_or(Timestamp::MAX))
}

pub(super) fn policy(object: DynamicObject) -> PolicyObject {
    PolicyObject {
        name: name(&object),
        uid: object.uid().unwrap_or_default(),
        created: object.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        generation: object.metadata.generation.unwrap_or_default(),
        status: serde_json::from_value(object.data["status"].clone()).ok(),
        spec: object.data["spec"].clone(),
    }
}

pub(super) fn r#override(object: DynamicObject) -> OverrideObject {
    let status = serde_json::from_value(object.data["status"].clone()).ok();
    let is_disposable =
        object.labels().get(crate::DISPOSABLE_LABEL).is_some_and(|value| value == "true");
    let PolicyObject { name, uid, created, generation, spec, .. } = policy(object);
    OverrideObject { name, uid, created, generation, spec, status, is_disposable }
}

/// With its policy's name and UID.
pub(super) fn incident(mut object: DynamicObject) -> Option<(Name, String, Incident)> {
    let spec: RateLimitIncidentSpec = serde_json::from_value(object.data["spec"].take()).ok()?;
    let policy = Name { name: spec.policy_ref.name, ..name(&object) };
    Some((policy, object.owner_references().first()?.uid.clone(), spec.record))
}

pub(super) fn list(mut object: DynamicObject) -> ListObject {
    ListObject {
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        generation: object.metadata.generation.unwrap_or_default(),
        status: serde_json::from_value(object.data["status"].take()).ok(),
        spec: object.data["spec"].take(),
    }
}

pub(super) fn pod(pod: Pod) -> PodObject {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let bootstrap = pod.spec.as_ref().and_then(bootstrap);
    let is_denied_kernel_drop =
        bootstrap.as_ref().is_some_and(|b| b.kernel_drop == Some(KernelDrop::Forbidden));
    let sidecar = match (bootstrap, pod.annotations().get(SKIPPED_ANNOTATION)) {
        (Some(Bootstrap { capture, ports, sees_app, mesh, .. }), _) => {
            let may_lose_peer =
                may_lose_peer(pod.annotations().get(PEER_ANNOTATION).map(|it| &**it));
            Injection::Present(Sidecar {
                capture,
                ports,
                sees_app,
                is_behind_mesh: mesh.is_some(),
                may_lose_peer,
            })
        }
        (None, Some(why)) => Injection::Skipped(why.chars().take(256).collect()),
        (None, None) => Injection::Absent,
    };
    PodObject {
        id: pod_id(&pod),
        name: pod.name_any(),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        is_ready: conditions
            .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        cpu_limit: pod.spec.as_ref().and_then(app_cpu_limit),
        created: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        is_denied_kernel_drop,
        addresses: (pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten()))
            .filter_map(|it| it.ip.parse().ok())
            .collect(),
        mesh_account: mesh_account(&pod),
        workload: workload(&pod),
        cpu_requests: (pod.spec.as_ref().filter(|_| matches!(sidecar, Injection::Present(_))))
            .map(cpu_requests)
            .unwrap_or_default(),
        sidecar,
        labels: pod.metadata.labels.unwrap_or_default(),
    }
}

fn mesh_account(pod: &Pod) -> Option<String> {
    let spec = pod.spec.as_ref()?;
    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let is_meshed = containers.any(|container| MESH_PROXIES.contains(&&*container.name))
        || pod.annotations().get("ambient.istio.io/redirection").is_some_and(|it| it == "enabled");
    spec.service_account_name.clone().filter(|_| is_meshed)
}

/// A Deployment's ReplicaSets are named after it and their template's hash.
fn workload(pod: &Pod) -> Option<String> {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    let hash = pod.labels().get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    Some(match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) => format!("Deployment/{deployment}"),
        None => format!("{}/{}", owner.kind, owner.name),
    })
}

fn cpu_requests(spec: &PodSpec) -> Vec<(String, f64)> {
    let sidecars = spec.init_containers.iter().flatten().filter(|c| c.restart_policy.is_some());
    let request = |container: &Container| {
        let cpu = container.resources.as_ref()?.requests.as_ref()?.get("cpu")?;
        Some((container.name.clone(), quantity::parse(&cpu.0)?))
    };
    spec.containers.iter().chain(sidecars).filter_map(request).collect()
}

pub(super) fn autoscaler(autoscaler: HorizontalPodAutoscaler) -> AutoscalerObject {
    fn resource(metric: &MetricSpec) -> Option<(&str, Option<String>, &MetricTarget)> {
        let of_pod = metric.resource.as_ref().map(|r| (&*r.name, None, &r.target));
        let one = metric.container_resource.as_ref();
        of_pod.or(one.map(|r| (&*r.name, Some(r.container.clone()), &r.target)))
    }
    let name = name(&autoscaler);
    let spec = Option::from(autoscaler.spec).unwrap_or_default();
    let k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerSpec {
        metrics,
        scale_target_ref: target,
        ..
    } = spec;
    let metrics = metrics.unwrap_or_default();
    let cpu = metrics.iter().filter_map(resource).filter(|(name, ..)| *name == "cpu");
    let cpu = cpu.filter_map(|(_, container, target)| {
        let share =
            target.average_utilization.map(|percent| Cpu::Share(f64::from(percent) / 100.0));
        let cores = || quantity::parse(&target.average_value.as_ref()?.0).map(Cpu::Cores);
        Some(CpuTarget { container, amount: share.or_else(cores)? })
    });
    AutoscalerObject {
        name,
        workload: format!("{}/{}", target.kind, target.name),
        cpu: cpu.collect(),
        has_other_metrics: metrics.iter().any(|metric| resource(metric).is_none()),
    }
}

fn bootstrap(spec: &PodSpec) -> Option<Bootstrap> {
    let container = spec.init_containers.iter().flatten().find(|c| c.name == SIDECAR_NAME)?;
    let variable = container.env.iter().flatten().find(|v| v.name == BOOTSTRAP_VARIABLE)?;
    serde_json::from_str(variable.value.as_ref()?).ok()
}

/// What all of the processes that the sidecar counts may use together. Never the request.
fn app_cpu_limit(spec: &PodSpec) -> Option<f64> {
    let limit = |resources: &Option<ResourceRequirements>| {
        quantity::parse(&resources.as_ref()?.limits.as_ref()?.get("cpu")?.0)
            .filter(|cores| *cores > 0.0)
    };
    let is_other_sidecar = |c: &&Container| {
        c.restart_policy.is_some() && ![SIDECAR_NAME, KERNEL_NAME].contains(&&*c.name)
    };
    let running = spec
        .containers
        .iter()
        .chain(spec.init_containers.iter().flatten().filter(is_other_sidecar));
    let of_containers: Option<f64> = running.map(|container| limit(&container.resources)).sum();
    // The injector has raised a pod's own limit by those of its containers.
    let is_ours = |c: &&Container| [SIDECAR_NAME, KERNEL_NAME].contains(&&*c.name);
    let ours: f64 = spec
        .init_containers
        .iter()
        .flatten()
        .filter(is_ours)
        .filter_map(|c| limit(&c.resources))
        .sum();
    let of_pod = limit(&spec.resources).map(|all| if all > ours { all - ours } else { all });
    of_containers.into_iter().chain(of_pod).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn limit_of(spec: Value) -> Option<f64> {
        app_cpu_limit(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn the_cpu_limit_is_that_of_everything_that_runs_beside_the_sidecar() {
        let limited =
            |name: &str, cpu: &str| json!({"name": name, "resources": {"limits": {"cpu": cpu}}});
        let native = |mut container: Value| {
            container["restartPolicy"] = "Always".into();
            container
        };
        let init = [
            limited("setup", "8"),
            native(limited("mesh", "250m")),
            native(limited(SIDECAR_NAME, "1")),
        ];
        assert_eq!(
            limit_of(json!({"containers": [limited("app", "500m")], "initContainers": init})),
            Some(0.75)
        );

        let requested = json!({"name": "b", "resources": {"requests": {"cpu": "1"}}});
        assert_eq!(limit_of(json!({"containers": [limited("a", "1"), requested]})), None);
        assert_eq!(
            limit_of(json!({"containers": [requested], "resources": {"limits": {"cpu": "2"}}})),
            Some(2.0)
        );
    }
}
