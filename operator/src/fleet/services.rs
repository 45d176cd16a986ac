//! Whether a pod's Services really lead through its sidecar, and from where.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use weir_protocol::bootstrap::{Capture, ProtectedPort};

use super::{Labels, Name, ServiceObject, Sidecar, Target};

impl From<Service> for ServiceObject {
    fn from(service: Service) -> Self {
        let name =
            Name { namespace: service.namespace().unwrap_or_default(), name: service.name_any() };
        let spec = service.spec.unwrap_or_default();
        let targets = spec.ports.into_iter().flatten().map(|port| {
            port.protocol.is_none_or(|protocol| protocol == "TCP").then_some(
                match port.target_port {
                    Some(IntOrString::String(name)) => Target::Name(name),
                    Some(IntOrString::Int(number)) => Target::Number(number),
                    None => Target::Number(port.port),
                },
            )
        });
        Self {
            name,
            targets: targets.collect(),
            selector: spec.selector.unwrap_or_default(),
            is_external: matches!(spec.type_.as_deref(), Some("LoadBalancer" | "NodePort"))
                || spec.external_ips.is_some_and(|addresses| !addresses.is_empty()),
            is_headless: spec.cluster_ip.is_some_and(|ip| ip == "None"),
        }
    }
}

pub(crate) fn selecting<'a>(
    services: impl Iterator<Item = &'a ServiceObject>,
    labels: &Labels,
) -> Vec<&'a ServiceObject> {
    let selects = |service: &&ServiceObject| {
        !service.selector.is_empty()
            && service.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    };
    services.filter(selects).collect()
}

fn leads_to(service: &ServiceObject, ports: &[ProtectedPort], capture: Capture) -> bool {
    let is_it = |target: &Target, port: &ProtectedPort| match target {
        Target::Name(name) => *name == port.name,
        // With `Redirect`, the sidecar's own port is closed.
        Target::Number(number) => {
            *number == i32::from(port.app)
                || *number == i32::from(port.sidecar) && capture == Capture::Port
        }
    };
    service.targets.iter().flatten().any(|target| ports.iter().any(|port| is_it(target, port)))
}

/// One whose callers the app would no longer tell from those inside, with `Port` capture.
pub(crate) fn external<'a>(
    services: &[&'a ServiceObject],
    ports: &[ProtectedPort],
) -> Option<&'a str> {
    let found = services.iter().find(|it| it.is_external && leads_to(it, ports, Capture::Port))?;
    Some(&found.name.name)
}

/// For a pod that got its sidecar before such a Service came.
pub(super) fn lost_peer(services: &[&ServiceObject], sidecar: &Sidecar) -> Option<String> {
    let is_at_risk = sidecar.capture == Capture::Port && !sidecar.may_lose_peer;
    let name = external(services, &sidecar.ports).filter(|_| is_at_risk)?;
    Some(format!(
        "shows its app the pod's own address for the outside callers of Service {name}: restart it \
         to take the sidecar out, or if the app grants nothing by address, annotate it \
         weir.dev/peer-address=Lost"
    ))
}

/// What goes around the sidecar, and the way to mend it.
pub(super) fn bypass(services: &[&ServiceObject], sidecar: &Sidecar) -> Option<String> {
    for service in services.iter().filter(|_| sidecar.capture == Capture::Port) {
        let mends = service.targets.iter().enumerate().filter_map(|(index, target)| {
            let is_direct =
                |port: &&ProtectedPort| *target == Some(Target::Number(port.app.into()));
            let name = &sidecar.ports.iter().find(is_direct)?.name;
            Some(serde_json::json!({
                "op": "replace",
                "path": format!("/spec/ports/{index}/targetPort"),
                "value": name,
            }))
        });
        let patch: Vec<_> = mends.collect();
        if !patch.is_empty() {
            let (namespace, name) = (&service.name.namespace, &service.name.name);
            return Some(format!(
                "Service {name} targets the app's port by number, which goes around the sidecar. \
                 Mend it with: kubectl -n {namespace} patch service {name} --type json -p '{}'",
                serde_json::Value::Array(patch)
            ));
        }
    }
    let is_reached = services.iter().any(|it| leads_to(it, &sidecar.ports, sidecar.capture));
    let first = services.first().filter(|_| !is_reached)?;
    let protected: Vec<_> = sidecar.ports.iter().map(|port| port.app).collect();
    Some(format!(
        "Service {} targets none of the protected ports {protected:?}. Name the ports that serve \
         HTTP in the pod annotation weir.dev/ports",
        first.name.name
    ))
}

pub(super) fn advice(services: &[&ServiceObject], sidecar: &Sidecar) -> Option<String> {
    let headless = services.iter().find(|s| s.is_headless && sidecar.capture == Capture::Port)?;
    Some(format!(
        "Service {} is headless: with Port capture, callers that dial the app's port on a pod's \
         address go around the sidecar",
        headless.name.name
    ))
}
