//! Which service mesh has a proxy in a pod.
//!
//! Only containers count. Whether a label brings a proxy depends on the mesh's own settings, and on
//! whether it is installed. If its webhook runs after Weir's, the API server calls Weir's again.

use serde_json::Value;
use weir_protocol::bootstrap::Mesh;

use super::items;

pub(crate) const MESH_PROXIES: [&str; 2] = ["istio-proxy", "linkerd-proxy"];
const ISTIO: [&str; 3] = [MESH_PROXIES[0], "istio-init", "istio-validation"];
const LINKERD: [&str; 4] =
    [MESH_PROXIES[1], "linkerd-init", "linkerd-network-validator", "linkerd-debug"];
const LINKERD_USER: u32 = 2102;
/// Their proxies call the app in ways that Weir's capture does not know.
const OTHERS: [&str; 3] = ["consul-dataplane", "envoy-sidecar", "kuma-sidecar"];

pub(super) fn is_meshs_own(container: &Value) -> bool {
    ISTIO.iter().chain(&LINKERD).any(|name| container["name"] == *name)
}

/// An error says why the sidecar cannot stand behind it.
pub(super) fn of(pod: &Value) -> Result<Option<Mesh>, String> {
    let all = || items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"]));
    let find = |names: &[&str]| {
        names.iter().find_map(|name| all().find(|container| container["name"] == *name))
    };
    if let Some(proxy) = find(&OTHERS) {
        return Err(format!(
            "the pod has a mesh's {}, and Weir can stand only behind Istio and Linkerd",
            proxy["name"]
        ));
    }
    let mode = find(&ISTIO).and_then(|proxy| {
        items(&proxy["env"]).find(|it| it["name"] == "ISTIO_META_INTERCEPTION_MODE")
    });
    let mode =
        mode.map_or(&pod["metadata"]["annotations"]["sidecar.istio.io/interceptionMode"], |it| {
            &it["value"]
        });
    match (find(&ISTIO), find(&LINKERD)) {
        (Some(_), Some(_)) => Err("the pod has both Istio's and Linkerd's containers".into()),
        (Some(_), _) if mode.as_str().is_some_and(|mode| mode != "REDIRECT") => Err(format!(
            "Istio's interception mode is {mode}, and Weir can stand only behind REDIRECT"
        )),
        (Some(_), _) => Ok(Some(Mesh::Istio)),
        (_, Some(proxy)) => {
            let user = proxy["securityContext"]["runAsUser"]
                .as_u64()
                .and_then(|user| user.try_into().ok());
            Ok(Some(Mesh::Linkerd { user: user.unwrap_or(LINKERD_USER) }))
        }
        (None, None) => Ok(None),
    }
}
