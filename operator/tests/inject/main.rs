//! Pods in, patched pods out.
#![allow(clippy::unwrap_used)]

mod unseen;

use serde_json::{Value, json};
use weir_operator::inject::{Context, Defaults, Injected, Surroundings, inject};
use weir_protocol::bootstrap::{Bootstrap, Capture, Check, Mesh, Operator};

fn answer(pod: &Value, is_restricted: bool, plan: &str, surroundings: &Surroundings) -> Injected {
    answer_with(pod, ("Auto", false), (is_restricted, surroundings), plan)
}

/// `app_cpu` is the chart's value, and `wants_cpu` is whether the policy writes `feedback.cpu`.
fn answer_with(
    pod: &Value,
    (app_cpu, wants_cpu): (&str, bool),
    (is_restricted, surroundings): (bool, &Surroundings),
    plan: &str,
) -> Injected {
    let defaults: Defaults = serde_json::from_value(json!({
        "image": "weir:1", "imagePullPolicy": "Never", "imagePullSecrets": ["registry"], "capture": "Auto",
        "appCpu": app_cpu, "secret": "weir", "threads": 1, "logLevel": "info",
        "resources": {"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"cpu": 1, "memory": "256Mi"}},
    }))
    .unwrap();
    let operator =
        Operator { address: "weir:9444".into(), server_name: "weir".into(), ca: "CA".into() };
    inject(
        pod,
        &Context {
            defaults: &defaults,
            operator,
            is_restricted,
            plan,
            wants_cpu,
            surroundings,
            nonce: "n",
        },
    )
}

fn injected_with(pod: &Value, is_restricted: bool, plan: &str) -> Value {
    let patch = answer(pod, is_restricted, plan, &Surroundings::default()).patch;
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
    let moved = json!({"/app-health/app/livez": {"httpGet": {"port": 8080, "scheme": "HTTPS"}}});
    let istio = json!({"name": "istio-proxy", "env": [{"name": "ISTIO_KUBE_APP_PROBERS", "value": moved.to_string()}]});
    let tls_probe = json!({"livenessProbe": {"httpGet": {"port": "http", "scheme": "HTTPS"}}});
    for (pod, reason) in [
        (pod(json!({"ports": null}), json!({})), "no port looks like plain HTTP"),
        (
            pod(json!({"ports": [{"containerPort": 5432}]}), json!({})),
            "no port looks like plain HTTP",
        ),
        (
            pod(json!({"ports": [{"name": "metrics", "containerPort": 9100}]}), json!({})),
            "no port looks like plain HTTP",
        ),
        (
            pod(json!({}), json!({"spec": {"initContainers": [istio]}})),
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
fn the_starting_plan_is_safe_from_the_kubelet_and_the_kernel() {
    let embedded = |plan: &str| {
        sidecar(&injected_with(&annotated(json!({})), false, plan))["env"][1]["value"].clone()
    };
    assert_eq!(embedded(r#"{"policy":"$(HOME)"}"#), r#"{"policy":"$$(HOME)"}"#);
    assert_eq!(embedded(&" ".repeat(200_000)), "{}");
}

const LINKERD: Mesh = Mesh::Linkerd { user: 2102 };
/// The mesh, its init containers, and its containers: plain, as a native sidecar, and with its CNI plugin.
const MESHES: [(Mesh, &[&str], &[&str]); 8] = [
    (Mesh::Istio, &["istio-init"], &["istio-proxy"]),
    (Mesh::Istio, &["istio-init", "istio-proxy"], &[]),
    (Mesh::Istio, &["istio-validation"], &["istio-proxy"]),
    (Mesh::Istio, &[], &["istio-proxy"]),
    (LINKERD, &["linkerd-init"], &["linkerd-proxy"]),
    (LINKERD, &["linkerd-init", "linkerd-proxy"], &[]),
    (LINKERD, &["linkerd-network-validator"], &["linkerd-proxy"]),
    (LINKERD, &["linkerd-proxy"], &[]),
];

/// As a mesh's webhook leaves it. Going first shifts every index that Weir knew.
fn meshed(pod: &Value, init_containers: &[&str], containers: &[&str]) -> Value {
    let mut pod = pod.clone();
    for (list, names) in
        [("initContainers", init_containers), ("containers", containers), ("volumes", &["certs"])]
    {
        let old = pod["spec"][list].as_array().cloned().unwrap_or_default();
        let all: Vec<_> = names.iter().map(|name| json!({"name": name})).chain(old).collect();
        if !all.is_empty() {
            pod["spec"][list] = all.into();
        }
    }
    pod
}

fn probed_app() -> Value {
    let headers = json!([{"name": "A", "value": "$(b)$$"}]);
    json!({
        "startupProbe": {"tcpSocket": {"port": 8080}, "failureThreshold": 9},
        "readinessProbe": {"httpGet": {"path": "/up", "port": 8080, "scheme": "HTTP", "httpHeaders": headers}},
        "livenessProbe": {"grpc": {"port": 8080, "service": "cart"}},
    })
}

#[test]
fn the_sidecar_stands_behind_a_mesh_or_stays_out_whichever_webhook_runs_first() {
    let own = json!({"spec": {
        "shareProcessNamespace": true, "imagePullSecrets": [{"name": "registry"}],
        "initContainers": [{"name": "setup"}], "volumes": [{"name": "data"}],
    }});
    let elsewhere = json!({"livenessProbe": {"httpGet": {"path": "/probe/0", "port": 9000}}});
    let pods = [
        pod(probed_app(), json!({})),
        pod(elsewhere, own),
        pod(json!({"ports": [{"containerPort": 3000}]}), json!({})),
        annotated(json!({"weir.dev/kernel-drop": "enabled"})),
    ];
    for (mesh, init_containers, containers) in MESHES {
        for (pod, is_restricted) in pods.iter().flat_map(|pod| [(pod, false), (pod, true)]) {
            let weir = |pod: &Value| injected_with(pod, is_restricted, "{}");
            let mesh_only = meshed(pod, init_containers, containers);
            let mesh_first = weir(&mesh_only);
            assert_eq!(weir(&mesh_first), mesh_first);
            assert_eq!(weir(&meshed(&weir(pod), init_containers, containers)), mesh_first);
            if is_restricted {
                assert_eq!(mesh_first["spec"], mesh_only["spec"]);
                assert!(
                    mesh_first["metadata"]["annotations"]["weir.dev/skipped"]
                        .as_str()
                        .unwrap()
                        .contains("authorization")
                );
            } else {
                assert_eq!(bootstrap(&mesh_first).mesh, Some(mesh));
            }
        }
    }
}

#[test]
fn probes_that_istio_took_over_still_test_the_app() {
    let istio = |pod: &Value, list: &str| {
        let (mut pod, mut kept) = (pod.clone(), json!({}));
        for list in ["containers", "initContainers"] {
            let containers = pod["spec"].get_mut(list).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                let name = container["name"].as_str().unwrap().to_string();
                for (kind, end) in [
                    ("startupProbe", "startupz"),
                    ("readinessProbe", "readyz"),
                    ("livenessProbe", "livez"),
                ] {
                    let Some(probe) = container.get_mut(kind) else { continue };
                    let path = format!("/app-health/{name}/{end}");
                    kept[&path] = probe.take();
                    *probe = json!({"httpGet": {"path": path, "port": 15020}});
                }
            }
        }
        let env = json!([{"name": "ISTIO_KUBE_APP_PROBERS", "value": kept.to_string()}]);
        let mut all = pod["spec"][list].as_array().cloned().unwrap_or_default();
        all.insert(0, json!({"name": "istio-proxy", "env": env}));
        pod["spec"][list] = all.into();
        pod
    };
    let pod = pod(probed_app(), json!({}));
    for list in ["containers", "initContainers"] {
        let [after, expected] =
            [injected(&istio(&injected(&pod), list)), injected(&istio(&pod, list))];
        assert_eq!(after["spec"], expected["spec"]);
        assert_eq!(bootstrap(&after).probes.len(), 3);
        assert_eq!(sidecar(&after)["startupProbe"]["httpGet"]["path"], "/ready");
    }
}

#[test]
fn a_pod_that_no_mesh_gave_a_proxy_gets_its_sidecar_whatever_it_asked_for() {
    for changes in [
        json!({"metadata": {"labels": {"sidecar.istio.io/inject": "true", "istio.io/rev": "old"}}}),
        json!({"metadata": {"labels": {"sidecar.istio.io/inject": "false"}}}),
        json!({"metadata": {"annotations": {"linkerd.io/inject": "enabled"}}}),
        json!({"metadata": {"annotations": {"linkerd.io/inject": "disabled"}}}),
        json!({"spec": {"initContainers": [{"name": "wait-for-istio-proxy"}]}}),
    ] {
        let after = injected(&pod(json!({}), changes));
        assert_eq!(sidecar(&after)["name"], "weir-sidecar");
        assert_eq!(after["metadata"]["annotations"].get("weir.dev/skipped"), None);
    }
}

#[test]
fn port_capture_is_never_chosen_where_it_would_break_a_port() {
    let allowing = |port: Value| {
        vec![
            json!({"metadata": {"name": "in"}, "spec": {"podSelector": {}, "ingress": [{"ports": [{"port": port}]}]}}),
        ]
    };
    let balanced = json!({"metadata": {"name": "s", "annotations": {"cloud.google.com/neg-status": "{}"}}, "spec": {"selector": {"app": "a"}}});
    let none = Surroundings::default;
    let pod = pod(json!({}), json!({"metadata": {"labels": {"app": "a"}}}));
    for (surroundings, reason) in [
        (Surroundings { lacks_sidecar_ports: true, ..none() }, Some("before Kubernetes 1.33")),
        (Surroundings { is_ambient: true, ..none() }, Some("authorization")),
        (
            Surroundings { network_policies: allowing(json!(8080)), ..none() },
            Some("allow port 14700"),
        ),
        (
            Surroundings { network_policies: allowing(json!("http")), has_cilium: true, ..none() },
            Some("allow port 14700"),
        ),
        (Surroundings { network_policies: allowing(json!("http")), ..none() }, None),
        (
            Surroundings {
                network_policies: vec![
                    json!({"metadata": {"name": "out"}, "spec": {"podSelector": {"matchLabels": {"app": "b"}}, "egress": [{"to": [{"podSelector": {}}], "ports": [{"port": 8080}]}]}}),
                ],
                ..none()
            },
            Some("NetworkPolicy out"),
        ),
        (Surroundings { services: vec![balanced], ..none() }, Some("BackendConfig")),
    ] {
        let warning = answer(&pod, true, "{}", &surroundings).warning;
        assert_eq!(
            warning.as_ref().map(|it| it.contains(reason.unwrap())),
            reason.map(|_| true),
            "{warning:?}"
        );
        assert_eq!(answer(&pod, false, "{}", &surroundings).warning, None);
    }
    let unsure = Surroundings { is_unsure: true, lacks_sidecar_ports: true, ..none() };
    assert!(
        answer(&pod, false, "{}", &unsure).warning.unwrap().contains("sidecar.podSecurityDefault")
    );
}

#[test]
fn where_load_balancers_copy_the_readiness_probe_it_stays_as_written() {
    let before = pod(probed_app(), json!({}));
    let mut after = before.clone();
    let patch = answer(
        &before,
        false,
        "{}",
        &Surroundings { copies_probes: true, ..Surroundings::default() },
    )
    .patch;
    json_patch::patch(&mut after, &patch).unwrap();
    let is_same =
        |kind| after["spec"]["containers"][0][kind] == before["spec"]["containers"][0][kind];
    assert_eq!(["readinessProbe", "livenessProbe"].map(is_same), [true, false]);
}

#[test]
fn a_pod_that_may_land_on_another_architecture_gets_no_sidecar() {
    let mixed = Surroundings {
        architectures: ["amd64", "arm64", "s390x"].map(Into::into).into(),
        ..Surroundings::default()
    };
    let own = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let is_skipped = |spec: Value| {
        answer(&pod(json!({}), json!({"spec": spec})), false, "{}", &mixed).warning.is_some()
    };
    assert_eq!(
        [json!({}), json!({"nodeSelector": {"kubernetes.io/arch": own}})].map(is_skipped),
        [true, false]
    );
}
