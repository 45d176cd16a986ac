//! Whether an injected pod's traffic would reach its sidecar, and its sidecar the operator.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_operator::inject::{Surroundings, allows_port, injection, way_from_outside};
use weir_policy::Selector;
use weir_protocol::bootstrap::{Bootstrap, Capture};

use super::{Findings, Level, items, name_of};

const CONTROL_PORT: u16 = 9444;

pub(super) fn selects(selector: &Value, pod: &Value) -> bool {
    let labels = BTreeMap::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
    Selector::deserialize(selector)
        .is_ok_and(|selector| selector.is_empty() || selector.matches(&labels))
}

/// For Port capture.
pub(super) fn examine_services(
    (subject, pod): (&str, &Value),
    bootstrap: &Bootstrap,
    services: &[Value],
    findings: &mut Findings,
) {
    let has_it = |it: &&Value| {
        it["spec"]["selector"].is_object()
            && selects(&json!({"matchLabels": it["spec"]["selector"]}), pod)
    };
    for service in services.iter().filter(has_it) {
        for port in bootstrap
            .ports
            .iter()
            .filter(|port| items(&service["spec"]["ports"]).any(|it| it["targetPort"] == port.app))
        {
            let message = format!(
                "Service {} targets port {} by number, and so goes around the sidecar",
                name_of(service),
                port.app
            );
            findings.add(
                Level::Warning,
                subject,
                message,
                format!("once its pods have sidecars, set that targetPort to {}", port.name),
            );
        }
    }
}

/// The injector stays out of such pods, but a Service can come after them.
pub(super) fn examine_peers(
    running: &[Value],
    surroundings: &Surroundings,
    findings: &mut Findings,
) {
    let exposed = |pod| {
        let (_, bootstrap) = injection(pod).filter(|(_, it)| it.capture == Capture::Port)?;
        Some((pod, way_from_outside(pod, &bootstrap.ports, surroundings)?))
    };
    if let Some((pod, way)) = running.iter().find_map(exposed) {
        findings.add(
            Level::Fault,
            &format!("Pod {}", name_of(pod)),
            format!("its app sees the pod's own address for the outside callers of {way}"),
            "restart it to take the sidecar out, or if the app grants nothing by address, annotate \
             its pods weir.dev/peer-address=Lost",
        );
    }
}

pub(super) fn examine_egress(
    (subject, pod): (&str, &Value),
    policies: &[Value],
    findings: &mut Findings,
) {
    let applies = |it: &&Value| {
        items(&it["spec"]["policyTypes"]).any(|it| it == "Egress")
            && selects(&it["spec"]["podSelector"], pod)
    };
    let leaves_namespace = |rule: &Value| {
        rule["to"][0].is_null()
            || items(&rule["to"])
                .any(|it| it["namespaceSelector"].is_object() || it["ipBlock"].is_object())
    };
    let has_port = |rule: &Value| rule["ports"][0].is_null() || allows_port(rule, CONTROL_PORT);
    let mut rules =
        policies.iter().filter(applies).flat_map(|policy| items(&policy["spec"]["egress"]));
    if let Some(policy) = policies
        .iter()
        .find(applies)
        .filter(|_| !rules.any(|rule| leaves_namespace(rule) && has_port(rule)))
    {
        let message = format!(
            "NetworkPolicy {} keeps its sidecar from the operator, so it would keep the plan that it starts with",
            name_of(policy)
        );
        findings.add(
            Level::Warning,
            subject,
            message,
            format!(
                "allow egress to DNS, and to TCP port {CONTROL_PORT} in the operator's namespace"
            ),
        );
    }
}
