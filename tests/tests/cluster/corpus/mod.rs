//! Every pod that the API server admits without Weir, it admits with Weir, in the same QoS class.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_operator::inject::injection;
use weir_operator::inject::resources::{Resource, total};
use weir_tests::cluster::{Turn, kubectl, output, run};

fn read(yaml: &str) -> BTreeMap<String, Value> {
    serde_saphyr::from_str(yaml).unwrap()
}

fn pod(name: &str, shape: &Value, is_hardened: bool, inject: &str) -> Value {
    let mut app =
        json!({"name": "app", "image": "app", "ports": [{"name": "http", "containerPort": 8080}]});
    json_patch::merge(&mut app, shape.get("app").unwrap_or(&json!({})));
    let mut spec = json!({"containers": [app]});
    json_patch::merge(&mut spec, shape.get("spec").unwrap_or(&json!({})));
    let hard = json!({"securityContext": {
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    }});
    for list in ["containers", "initContainers"].into_iter().filter(|_| is_hardened) {
        spec.get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(|it| json_patch::merge(it, &hard));
    }
    let metadata = json!({"name": format!("{name}.{is_hardened}"), "labels": {"weir.dev/inject": inject}, "annotations": shape["annotations"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// Those that are admitted, by name, and what was said of the others.
fn admit_all(
    namespace: &str,
    shapes: &BTreeMap<String, Value>,
    inject: &str,
) -> (BTreeMap<String, Value>, String) {
    let pods = shapes.iter().flat_map(|(name, shape)| {
        [false, true].map(|is_hardened| pod(name, shape, is_hardened, inject))
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, String::from_iter(pods.map(|pod| pod.to_string()))).unwrap();
    let create = ["create", "--dry-run=server", "--validate=false", "-o", "json", "-f"];
    let said = kubectl(namespace, &create).arg(file.path()).output().unwrap();
    let admitted =
        serde_json::Deserializer::from_slice(&said.stdout).into_iter::<Value>().map(Result::unwrap);
    let by_name = admitted.map(|pod| (pod["metadata"]["name"].as_str().unwrap().into(), pod));
    (by_name.collect(), String::from_utf8_lossy(&said.stderr).into())
}

/// Returns how many pods it has compared.
pub(crate) fn hold(name: &str, rules: &Value) -> usize {
    let namespace = format!("weir-test-{name}-{}", std::process::id());
    let object = |version: &str, kind: &str, name: &str, rest: Value| {
        let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
        json_patch::merge(&mut object, &rest);
        output(&mut kubectl(&namespace, &["apply", "-f", "-"]), &object.to_string()).unwrap();
    };
    object(
        "v1",
        "Namespace",
        &namespace,
        json!({"metadata": {"labels": rules["labels"], "annotations": rules["annotations"]}}),
    );
    object("v1", "ServiceAccount", "default", json!({}));
    let overhead = json!({"podFixed": {"cpu": "50m", "memory": "40Mi"}});
    for (class, rest) in [
        ("gvisor", json!({"handler": "runsc"})),
        ("kata", json!({"handler": "kata-qemu", "overhead": overhead})),
        ("wasm", json!({"handler": "spin"})),
    ] {
        object("node.k8s.io/v1", "RuntimeClass", &format!("weir-test-{class}"), rest);
    }
    if let Some(limits) = rules.get("limits") {
        object("v1", "LimitRange", "rules", json!({"spec": {"limits": limits}}));
    }
    if let Some(quota) = rules.get("quota") {
        object("v1", "ResourceQuota", "rules", json!({"spec": quota}));
        run(
            &namespace,
            &["wait", "resourcequota/rules", "--for", "jsonpath={.status.used}", "--timeout", "2m"],
        );
    }
    let shapes = read(include_str!("pods.yaml"));
    let [(before, _), (after, refusals)] =
        ["disabled", "enabled"].map(|inject| admit_all(&namespace, &shapes, inject));
    run(
        &namespace,
        &[
            "delete",
            "--wait=false",
            &format!("namespace/{namespace}"),
            "runtimeclass/weir-test-gvisor",
            "runtimeclass/weir-test-kata",
            "runtimeclass/weir-test-wasm",
        ],
    );

    let mut faults = Vec::new();
    for (pod, bare) in &before {
        let Some(admitted) = after.get(pod) else {
            faults.push(format!(
                "{pod} is refused: {:?}",
                refusals.lines().rfind(|line| line.contains(&format!("\"{pod}\"")))
            ));
            continue;
        };
        let (expected, why) = (
            &shapes[pod.split('.').next().unwrap()]["skip"],
            admitted["metadata"]["annotations"]["weir.dev/skipped"].as_str(),
        );
        let is_told = |reason: &Value| {
            why.zip(reason.as_str()).is_some_and(|(why, reason)| why.contains(reason))
        };
        let is_right = match injection(admitted) {
            Some((sidecar, _)) => {
                expected.is_null()
                    && (rules["annotations"].is_null()
                        || sidecar["securityContext"]["runAsUser"] == 1_000_689_999)
            }
            // There, a pod that cannot have NET_ADMIN has no safe capture.
            None => {
                is_told(expected)
                    || is_told(&rules["tight"])
                    || is_told(&json!("before Kubernetes 1.33"))
            }
        };
        // Where a sidecar can take nothing of a quota, the pods that fitted before still fit.
        let counted = |pod: &Value| {
            ["requests", "limits"]
                .map(|bound| Resource::ALL.map(|it| total(&pod["spec"], bound, it)))
        };
        let shape = &shapes[pod.split('.').next().unwrap()];
        let must_be_free = rules["isFree"] == true
            && bare["status"]["qosClass"] == "Burstable"
            && bare["spec"]["resources"].is_null()
            && !shape["annotations"].to_string().contains("sidecar-");
        if must_be_free && (counted(admitted) != counted(bare) || is_told(&rules["tight"])) {
            faults.push(format!("{pod} takes {:?}, skipped for {why:?}", counted(admitted)));
        }
        if !is_right || admitted["status"]["qosClass"] != bare["status"]["qosClass"] {
            faults
                .push(format!("{pod} is {}, skipped for {why:?}", admitted["status"]["qosClass"]));
        }
    }
    assert!(faults.is_empty() && !before.is_empty(), "in {name}: {faults:#?}");
    before.len()
}

#[test]
fn injection_makes_no_rule_refuse_a_pod() {
    let _turn = Turn::shared();
    let compared: usize =
        read(include_str!("namespaces.yaml")).iter().map(|(name, rules)| hold(name, rules)).sum();
    println!("{compared} pods compared");
    assert!(compared > 500, "{compared}");
}
