//! Whether a pod can run a sidecar at all, and which capture is safe for it.

use k8s_openapi::api::core::v1::Service;
use serde::Deserialize;
use serde_json::Value;
use weir_policy::Selector;
use weir_protocol::bootstrap::{Capture, ProtectedPort};

use super::containers::VOLUMES;
use super::{CAPTURE_NAME, Context, KERNEL_NAME, SIDECAR_NAME, Surroundings, annotation, items};
use crate::fleet::{Labels, ServiceObject, services};

pub(crate) const PEER_ANNOTATION: &str = "weir.dev/peer-address";

/// Runtimes that run Linux programs: on the node's kernel, and on one that may lack nftables.
const PLAIN_RUNTIMES: [&str; 4] = ["runc", "crun", "nvidia", "sysbox"];
const SANDBOXES: [&str; 3] = ["runsc", "gvisor", "kata"];
/// Their init system refuses to start unless it is PID 1.
const OWN_INIT_IMAGES: [&str; 6] =
    ["linuxserver/", "hotio/", "home-assistant/", "homeassistant/", "pihole/", "-init:"];
const INIT_COMMANDS: [&str; 4] = ["/init", "/sbin/init", "/usr/sbin/init", "/lib/systemd/systemd"];

/// The values of a node's label that the pod is confined to, if it is.
fn confined_to<'a>(spec: &'a Value, label: &str) -> Option<Vec<&'a str>> {
    let keys = [format!("kubernetes.io/{label}"), format!("beta.kubernetes.io/{label}")];
    if let Some(value) = keys.iter().find_map(|key| spec["nodeSelector"][key].as_str()) {
        return Some(vec![value]);
    }
    let terms = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        ["nodeSelectorTerms"];
    let values = |term: &'a Value| {
        let is_it =
            |it: &&Value| it["operator"] == "In" && keys.iter().any(|key| it["key"] == *key);
        Some(Vec::from_iter(
            items(&items(&term["matchExpressions"]).find(is_it)?["values"])
                .filter_map(Value::as_str),
        ))
    };
    Some(items(terms).map(values).collect::<Option<Vec<_>>>()?.concat())
        .filter(|all| !all.is_empty())
}

fn runtime<'a>(pod: &'a Value, context: &'a Context) -> Option<&'a str> {
    let class = pod["spec"]["runtimeClassName"].as_str()?;
    Some(context.surroundings.runtime_handlers.get(class).map_or(class, |handler| handler))
}

fn is_one_of(runtime: &str, names: &[&str]) -> bool {
    names.iter().any(|name| runtime.starts_with(name))
}

/// Why it can have no sidecar, if it cannot.
pub(super) fn check(pod: &Value, context: &Context) -> Result<(), String> {
    let spec = &pod["spec"];
    let is_windows = spec["os"]["name"] == "windows"
        || confined_to(spec, "os").is_some_and(|systems| !systems.contains(&"linux"))
        || spec["nodeSelector"]["node.kubernetes.io/windows-build"].is_string();
    let built_for = context.defaults.architectures();
    let present = Vec::from_iter(context.surroundings.architectures.iter().map(|it| &**it));
    let allowed = confined_to(spec, "arch").unwrap_or(present.clone());
    let has_any = allowed.iter().any(|it| built_for.contains(it));
    let foreign = allowed
        .into_iter()
        .find(|it| !built_for.contains(it) && (present.contains(it) || !has_any));
    let is_known =
        |runtime: &&str| is_one_of(runtime, &PLAIN_RUNTIMES) || is_one_of(runtime, &SANDBOXES);
    let strange =
        runtime(pod, context).filter(|it| !is_known(it) && annotation(pod, "capture").is_none());
    let taken = |list: &str, ours: &[&str]| {
        items(&spec[list]).filter_map(|it| it["name"].as_str()).find(|name| ours.contains(name))
    };
    let names = [SIDECAR_NAME, CAPTURE_NAME, KERNEL_NAME];
    Err(if spec["hostNetwork"] == true {
        "the pod uses the node's network".into()
    } else if is_windows {
        "the sidecar runs only on Linux".into()
    } else if pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string() {
        "it is a static pod".into()
    } else if let Some(wanted) = foreign {
        format!("the pod may run on {wanted}, which is not in the chart's sidecar.architectures")
    } else if let Some(runtime) = strange {
        format!(
            "Weir does not know the runtime {runtime}; if it runs Linux programs, set weir.dev/capture"
        )
    } else if let Some(name) = taken("containers", &names)
        .or(taken("initContainers", &names))
        .or(taken("volumes", &VOLUMES))
    {
        format!("the pod already uses the name {name}")
    } else {
        return Ok(());
    })
}

pub(super) fn needs_pid_1(spec: &Value) -> bool {
    items(&spec["containers"]).any(|container| {
        let image = container["image"].as_str().unwrap_or_default();
        OWN_INIT_IMAGES.iter().any(|part| image.contains(part))
            || INIT_COMMANDS.iter().any(|command| container["command"][0] == *command)
            || items(&container["env"])
                .any(|it| it["name"].as_str().is_some_and(|name| name.starts_with("S6_")))
    })
}

/// Why a container with NET_ADMIN would be refused.
pub(super) fn ban(pod: &Value, context: &Context) -> Option<&'static str> {
    let is_fargate = pod["spec"]["schedulerName"] == "fargate-scheduler";
    (context.is_restricted.then_some("the namespace forbids NET_ADMIN"))
        .or(is_fargate.then_some("Fargate forbids NET_ADMIN"))
}

/// Why it might be refused, or might not work.
pub(super) fn doubt(pod: &Value, context: &Context) -> Option<&'static str> {
    let unsure = "the cluster's Pod Security default is not known (set the chart's sidecar.podSecurityDefault)";
    let is_sandboxed = runtime(pod, context).is_some_and(|it| is_one_of(it, &SANDBOXES));
    (is_sandboxed.then_some("its runtime may lack nftables"))
        .or(context.surroundings.is_unsure.then_some(unsure))
}

pub(super) fn capture(
    pod: &Value,
    ports: &[ProtectedPort],
    is_meshed: bool,
    context: &Context,
) -> Result<Capture, String> {
    let wish = annotation(pod, "capture").unwrap_or(&context.defaults.capture).to_lowercase();
    let why_not_redirect = match (&*wish, ban(pod, context)) {
        ("redirect", Some(ban)) => return Err(format!("Redirect capture is asked for, and {ban}")),
        ("redirect", None) => return Ok(Capture::Redirect),
        ("auto", ban) => match ban.or(doubt(pod, context)) {
            Some(why) => why,
            None => return Ok(Capture::Redirect),
        },
        ("port", _) => "Port capture is asked for",
        (other, _) => return Err(format!("weir.dev/capture is {other:?}; use Redirect or Port")),
    };
    let labels = Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
    let is_ambient = labels
        .get("istio.io/dataplane-mode")
        .map_or(context.surroundings.is_ambient, |mode| mode == "ambient");
    let harm = if context.surroundings.lacks_sidecar_ports {
        Some("Port capture would cut its Services off before Kubernetes 1.33".into())
    } else if is_meshed || is_ambient {
        Some("Port capture would change the port that the mesh's authorization goes by".into())
    } else if let Some(way) = way_from_outside(pod, ports, context.surroundings) {
        Some(format!(
            "Port capture would hide the address of callers who come by {way}: if the app grants \
             nothing by address, set {PEER_ANNOTATION}: Lost"
        ))
    } else {
        // Whoever asks for it by name may know better.
        (wish == "auto")
            .then(|| shut_out(&labels, ports, context).or_else(|| lost_check(&labels, context)))
            .flatten()
    };
    harm.map_or(Ok(Capture::Port), |harm| Err(format!("{why_not_redirect}, and {harm}")))
}

/// Takes the value of [`PEER_ANNOTATION`].
pub(crate) fn may_lose_peer(value: Option<&str>) -> bool {
    value.is_some_and(|value| value.trim().eq_ignore_ascii_case("Lost"))
}

/// What brings callers straight from outside the cluster, unless the pod accepts losing their address.
pub fn way_from_outside(
    pod: &Value,
    ports: &[ProtectedPort],
    surroundings: &Surroundings,
) -> Option<String> {
    if may_lose_peer(pod["metadata"]["annotations"][PEER_ANNOTATION].as_str()) {
        return None;
    }
    let labels = Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
    let all = surroundings.services.iter().filter_map(|it| Service::deserialize(it).ok());
    let all = Vec::from_iter(all.map(ServiceObject::from));
    let by_service = services::external(&services::selecting(all.iter(), &labels), ports);
    let by_node = items(&pod["spec"]["containers"])
        .flat_map(|container| items(&container["ports"]))
        .filter(|it| ports.iter().any(|port| it["containerPort"] == port.app))
        .find_map(|it| it["hostPort"].as_u64().filter(|number| *number > 0));
    (by_service.map(|name| format!("Service {name}")))
        .or(by_node.map(|number| format!("host port {number}")))
}

/// Whether a NetworkPolicy's rule lists a TCP port by its number.
pub fn allows_port(rule: &Value, number: u16) -> bool {
    items(&rule["ports"])
        .filter(|it| it["protocol"].as_str().is_none_or(|protocol| protocol == "TCP"))
        .any(|it| {
            let range =
                it["port"].as_u64().map(|first| first..=it["endPort"].as_u64().unwrap_or(first));
            it["port"].is_null() || range.is_some_and(|range| range.contains(&number.into()))
        })
}

/// A NetworkPolicy that lets callers in at the app's port, and would not at the sidecar's.
fn shut_out(labels: &Labels, ports: &[ProtectedPort], context: &Context) -> Option<String> {
    // Cilium does not find a port's name on a native sidecar.
    let is_lost = |rule: &Value, port: &ProtectedPort| {
        let is_named = items(&rule["ports"]).any(|it| it["port"] == port.name);
        !allows_port(rule, port.sidecar)
            && if is_named { context.surroundings.has_cilium } else { allows_port(rule, port.app) }
    };
    let selects = |selector: &Value| {
        Selector::deserialize(selector).ok().is_none_or(|it| it.is_empty() || it.matches(labels))
    };
    let leads_here = |rule: &&Value| {
        rule["to"][0].is_null()
            || items(&rule["to"])
                .any(|peer| peer["ipBlock"].is_null() && selects(&peer["podSelector"]))
    };
    context.surroundings.network_policies.iter().find_map(|policy| {
        let (spec, name) = (&policy["spec"], policy["metadata"]["name"].as_str()?);
        let inward = || items(&spec["ingress"]).filter(|_| selects(&spec["podSelector"]));
        let rules = || inward().chain(items(&spec["egress"]).filter(leads_here));
        let port = ports.iter().find(|port| rules().any(|rule| is_lost(rule, port)))?.sidecar;
        Some(format!(
            "with Port capture the NetworkPolicy {name} would drop its traffic: allow port {port} \
             there too"
        ))
    })
}

/// GKE's ingress looks for the probe on the container that has the port's name.
fn lost_check(labels: &Labels, context: &Context) -> Option<String> {
    context.surroundings.services.iter().find_map(|service| {
        let selector = Selector { match_labels: Labels::deserialize(&service["spec"]["selector"]).ok()?, ..Selector::default() };
        let has = |name: &str| service["metadata"]["annotations"].as_object().is_some_and(|all| all.keys().any(|key| key.ends_with(name)));
        let is_copied = has("cloud.google.com/neg-status") && !has("cloud.google.com/backend-config");
        let name = service["metadata"]["name"].as_str().filter(|_| is_copied && selector.matches(labels))?;
        Some(format!("with Port capture the load balancer of Service {name} would lose its health check: give it a BackendConfig"))
    })
}
