//! Whether a pod's Services really lead through its sidecar.

use weir_protocol::bootstrap::{Capture, ProtectedPort};

use super::{PodObject, ServiceObject, Sidecar, Target};

pub(super) fn selecting<'a>(
    services: impl Iterator<Item = &'a ServiceObject>,
    pod: &PodObject,
) -> Vec<&'a ServiceObject> {
    let selects = |service: &&ServiceObject| {
        !service.selector.is_empty()
            && service.selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    };
    services.filter(selects).collect()
}

fn is_protected(target: &Target, port: &ProtectedPort) -> bool {
    match target {
        Target::Name(name) => *name == port.name,
        Target::Number(number) => [port.app, port.sidecar].map(i32::from).contains(number),
    }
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
    let mut targets = services.iter().flat_map(|service| service.targets.iter().flatten());
    let is_reached =
        targets.any(|target| sidecar.ports.iter().any(|port| is_protected(target, port)));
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
