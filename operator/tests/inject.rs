//! Pods in, patched pods out.
#![allow(clippy::unwrap_used)]

use serde_json::{Value, json};
use weir_operator::inject::{Context, Defaults, inject};
use weir_protocol::bootstrap::{Bootstrap, Capture, Check, Operator};

fn injected_with(pod: &Value, is_restricted: bool, plan: &str) -> Value {
    let defaults: Defaults = serde_json::from_value(json!({
        "image": "weir:1", "imagePullPolicy": "Never", "imagePullSecrets": [], "capture": "Auto",
        "appCpu": "enabled", "secret": "weir", "threads": 1, "logLevel": "info",
        "resources": {"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"cpu": 1, "memory": "256Mi"}},
    }))
    .unwrap();
    let operator =
        Operator { address: "weir:9444".into(), server_name: "weir".into(), ca: "CA".into() };
    let patch = inject(pod, &Context { defaults: &defaults, operator, is_restricted, plan }).patch;
    let mut pod = pod.clone();
    json_patch::patch(&mut pod, &patch).unwrap();
    pod
}

fn injected(pod: &Value) -> Value {
    injected_with(pod, false, "{}")
}

/// A pod with one HTTP port, and `changes` merged in.
fn pod(container: Value, changes: Value) -> Value {
    let mut app = json!({"name": "app", "ports": [{"name": "http", "containerPort": 8080}]});
    json_patch::merge(&mut app, &container);
    let mut pod = json!({"metadata": {"name": "a"}, "spec": {"containers": [app]}});
    json_patch::merge(&mut pod, &changes);
    pod
}

fn annotated(annotations: Value) -> Value {
    pod(json!({}), json!({"metadata": {"annotations": annotations}}))
}

fn sidecar(pod: &Value) -> &Value {
    pod["spec"]["initContainers"].as_array().unwrap().last().unwrap()
}

fn bootstrap(pod: &Value) -> Bootstrap {
    serde_json::from_str(sidecar(pod)["env"][0]["value"].as_str().unwrap()).unwrap()
}

#[test]
fn unknown_fields_survive_and_a_second_pass_changes_nothing() {
    let changes =
        json!({"spec": {"fromTheFuture": {"a": 1}, "initContainers": [{"name": "setup"}]}});
    let once = injected(&pod(json!({"novel": true}), changes));
    assert_eq!(
        (&once["spec"]["fromTheFuture"]["a"], &once["spec"]["containers"][0]["novel"]),
        (&json!(1), &json!(true))
    );
    let names: Vec<_> =
        once["spec"]["initContainers"].as_array().unwrap().iter().map(|c| &c["name"]).collect();
    assert_eq!(names, ["setup", "weir-capture", "weir-sidecar"]);
    assert_eq!(injected(&once), once);
}

#[test]
fn under_pod_security_the_ports_name_moves_and_probes_stay_on_the_app() {
    let probe = json!({"httpGet": {"path": "/", "port": "http"}});
    let app = json!({"livenessProbe": probe, "lifecycle": {"preStop": probe}});
    let pod = injected_with(&pod(app, json!({})), true, "{}");
    assert_eq!(bootstrap(&pod).capture, Capture::Port);
    assert_eq!(pod["spec"]["initContainers"].as_array().unwrap().len(), 1);
    assert_eq!(sidecar(&pod)["ports"][0], json!({"name": "http", "containerPort": 14700}));
    let app = &pod["spec"]["containers"][0];
    assert_eq!(app["ports"], json!([{"containerPort": 8080}]));
    assert_eq!(
        [&app["livenessProbe"]["httpGet"]["port"], &app["lifecycle"]["preStop"]["httpGet"]["port"]],
        [8080, 8080]
    );
}

#[test]
fn with_redirect_every_kind_of_probe_of_a_protected_port_goes_by_the_admin_port() {
    let app = json!({
        "startupProbe": {"tcpSocket": {"port": 8080}, "failureThreshold": 9},
        "readinessProbe": {"httpGet": {"path": "/up", "port": "http", "httpHeaders": [{"name": "A", "value": "b"}]}},
        "livenessProbe": {"grpc": {"port": 8080, "service": "cart"}},
    });
    let pod = injected(&pod(app, json!({})));
    let checks: Vec<_> = bootstrap(&pod).probes.into_iter().map(|probe| probe.check).collect();
    let http = Check::Http { path: "/up".into(), headers: vec![("A".into(), "b".into())] };
    assert_eq!(checks, [Check::Tcp, http, Check::Grpc { service: "cart".into() }]);
    let expected = json!({"httpGet": {"path": "/probe/0", "port": 14790, "scheme": "HTTP"}, "failureThreshold": 9});
    assert_eq!(pod["spec"]["containers"][0]["startupProbe"], expected);
}

#[test]
fn only_ports_that_look_like_plain_http_are_protected_unless_named() {
    let port = |name: &str, number: u16| json!({"name": name, "containerPort": number});
    let several = json!([
        port("http", 80),
        port("grpc-api", 14700),
        port("https", 443),
        port("http-metrics", 9090),
        port("db", 5432)
    ]);
    for (ports, annotation, expected) in [
        (several.clone(), Value::Null, vec![(80, 14701), (14700, 14702)]),
        (several, json!("http-metrics, 3000"), vec![(3000, 14701), (9090, 14702)]),
        (
            json!([{"containerPort": 3000}, {"containerPort": 53, "protocol": "UDP"}]),
            Value::Null,
            vec![(3000, 14700)],
        ),
    ] {
        let changes = json!({"metadata": {"annotations": {"weir.dev/ports": annotation}}});
        let ports = bootstrap(&injected(&pod(json!({"ports": ports}), changes))).ports;
        assert_eq!(ports.iter().map(|port| (port.app, port.sidecar)).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_pod_that_cannot_take_a_sidecar_is_only_marked_with_the_reason() {
    let tls_probe = json!({"livenessProbe": {"httpGet": {"port": "http", "scheme": "HTTPS"}}});
    for (pod, reason) in [
        (pod(json!({"ports": null}), json!({})), "no port looks like plain HTTP"),
        (
            pod(json!({"ports": [{"containerPort": 5432}]}), json!({})),
            "no port looks like plain HTTP",
        ),
        (pod(tls_probe, json!({})), "no port looks like plain HTTP"),
        (pod(json!({}), json!({"spec": {"hostNetwork": true}})), "the node's network"),
        (annotated(json!({"weir.dev/ports": "htpp"})), "weir.dev/ports lists \"htpp\""),
        (annotated(json!({"weir.dev/capture": "magic"})), "weir.dev/capture is \"magic\""),
        (annotated(json!({"weir.dev/sidecar-memory-limit": "1GB"})), "not a quantity"),
    ] {
        let after = injected(&pod);
        assert_eq!(after["spec"], pod["spec"]);
        let marked = after["metadata"]["annotations"]["weir.dev/skipped"].as_str().unwrap();
        assert!(marked.contains(reason), "{marked}");
    }
}

#[test]
fn overriding_one_resource_keeps_the_others_and_stays_valid() {
    let pod = annotated(
        json!({"weir.dev/sidecar-memory-limit": "16Mi", "weir.dev/sidecar-cpu-request": "2"}),
    );
    let expected = json!({"requests": {"cpu": "2", "memory": "16Mi"}, "limits": {"cpu": "2", "memory": "16Mi"}});
    assert_eq!(sidecar(&injected(&pod))["resources"], expected);
    let pod = annotated(json!({"weir.dev/sidecar-memory-limit": "1Gi"}));
    assert_eq!(sidecar(&injected(&pod))["resources"]["requests"]["cpu"], "50m");
}

#[test]
fn a_pod_can_keep_its_process_namespace_to_itself() {
    assert_eq!(injected(&annotated(json!({})))["spec"]["shareProcessNamespace"], true);
    for pod in [
        annotated(json!({"weir.dev/app-cpu": "disabled"})),
        pod(json!({}), json!({"spec": {"shareProcessNamespace": false}})),
    ] {
        let after = injected(&pod);
        assert_ne!(after["spec"]["shareProcessNamespace"], true);
        assert!(!bootstrap(&after).sees_app);
    }
}

#[test]
fn the_starting_plan_is_safe_from_the_kubelet_and_the_kernel() {
    let embedded = |plan: &str| {
        sidecar(&injected_with(&annotated(json!({})), false, plan))["env"][1]["value"].clone()
    };
    assert_eq!(embedded(r#"{"policy":"$(HOME)"}"#), r#"{"policy":"$$(HOME)"}"#);
    assert_eq!(embedded(&" ".repeat(200_000)), "{}");
}
