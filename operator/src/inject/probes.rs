//! Keeps the kubelet's probes out of the limits, and still testing the app.

use serde_json::{Value, json};
use weir_protocol::bootstrap::{Check, Probe, ProtectedPort};

use super::ports::number;
use super::{items, objects_mut};

pub(super) const KINDS: [&str; 3] = ["startupProbe", "readinessProbe", "livenessProbe"];

fn protected<'a>(port: &Value, ports: &'a [ProtectedPort]) -> Option<&'a ProtectedPort> {
    ports.iter().find(|protected| number(port) == Some(protected.app) || *port == protected.name)
}

/// For `Port` capture: the name is about to move, and the number still leads straight to the app.
pub(super) fn pin_to_numbers(spec: &mut Value, ports: &[ProtectedPort]) {
    let handlers = KINDS.into_iter().chain(["lifecycle/postStart", "lifecycle/preStop"]);
    let fields: Vec<_> = handlers
        .flat_map(|handler| {
            ["httpGet", "tcpSocket"].map(|action| format!("/{handler}/{action}/port"))
        })
        .collect();
    for container in objects_mut(spec, "containers") {
        for field in &fields {
            if let Some(port) = container.pointer_mut(field)
                && let Some(protected) = protected(port, ports)
            {
                *port = protected.app.into();
            }
        }
    }
}

/// For `Redirect` capture, where the kubelet would meet the limits like anyone else, and a TCP
/// probe would test only the sidecar. Returns the probes that the sidecar is to make instead.
pub(super) fn route_through_sidecar(
    spec: &mut Value,
    ports: &[ProtectedPort],
    admin: u16,
) -> Vec<Probe> {
    let mut probes = Vec::new();
    for container in objects_mut(spec, "containers") {
        for kind in KINDS {
            let Some(written) = container.get_mut(kind).and_then(Value::as_object_mut) else {
                continue;
            };
            let timeout = written.get("timeoutSeconds").and_then(Value::as_u64).unwrap_or(1);
            let found = written.iter().find_map(|(action, target)| {
                let port = protected(&target["port"], ports)?.app;
                Some((action.clone(), port, check(action, target)?))
            });
            let Some((action, port, check)) = found else { continue };
            written.remove(&action);
            let path = format!("/probe/{}", probes.len());
            written
                .insert("httpGet".into(), json!({"path": path, "port": admin, "scheme": "HTTP"}));
            probes.push(Probe { port, timeout_seconds: timeout.clamp(1, 3600) as u32, check });
        }
    }
    probes
}

fn check(action: &str, target: &Value) -> Option<Check> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_string();
    // A probe of another host is not redirected.
    if !text(&target["host"]).is_empty() {
        return None;
    }
    match action {
        "tcpSocket" => Some(Check::Tcp),
        "grpc" => Some(Check::Grpc { service: text(&target["service"]) }),
        "httpGet" => Some(Check::Http {
            path: text(&target["path"]),
            headers: items(&target["httpHeaders"])
                .map(|h| (text(&h["name"]), text(&h["value"])))
                .collect(),
        }),
        _ => None,
    }
}
