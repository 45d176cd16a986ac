//! `weir doctor` in a namespace with something wrong in it.

use std::process::Command;

use serde_json::{Value, json};
use weir_tests::cluster::{Shop, get, setting};
use weir_tests::programs::built;
use weir_tests::{check, eventually};

use crate::{RESTRICTED, cheap};

/// Each finding as `level subject: message; fix`, after it has checked the exit status.
pub(crate) fn doctor(namespace: &str, options: &[&str]) -> String {
    let mut command = Command::new(built("weir"));
    let said = command
        .args(["doctor", "-o", "json", "--context", &setting("WEIR_TEST_CONTEXT"), "-n", namespace])
        .args(options)
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&said.stdout).unwrap_or_else(|_| panic!("{said:?}"));
    assert_eq!(said.status.success(), report["faults"] == 0);
    let line = |it: &Value| {
        assert_eq!(it["level"] == "ok", it["fix"].is_null(), "{it}");
        let [level, subject, message, fix] =
            ["level", "subject", "message", "fix"].map(|key| it[key].as_str().unwrap_or_default());
        format!("{level} {subject}: {message}; {fix}\n")
    };
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

pub(crate) fn assert_says(findings: &str, all: &[&str]) {
    all.iter().for_each(|words| assert!(findings.contains(words), "no {words:?} in\n{findings}"));
}

/// Another admission policy, for this namespace alone. It goes when the namespace does.
pub(crate) fn forbid_init_containers(shop: &Shop) {
    let uid = get(&shop.namespace, &["namespace", &shop.namespace])["metadata"]["uid"].take();
    let metadata = json!({"name": shop.namespace, "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": shop.namespace, "uid": uid}]});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let here = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": shop.namespace}}});
    for (kind, spec) in [
        (
            "Policy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "!has(object.spec.initContainers)", "message": "no init containers"}]}),
        ),
        (
            "PolicyBinding",
            json!({"policyName": shop.namespace, "validationActions": ["Deny"], "matchResources": here}),
        ),
    ] {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("ValidatingAdmission{kind}"), "metadata": metadata, "spec": spec});
        shop.apply(&object.to_string()).unwrap();
    }
    eventually("the policy to refuse the sidecar", || {
        let findings = doctor(&shop.namespace, &[]);
        check(
            findings.contains("fault Deployment shop: is refused with a sidecar")
                && findings.contains("no init containers"),
            findings,
        )
    });
}

#[test]
fn it_tells_what_would_break_and_changes_nothing() {
    let shop = Shop::open("doctor", &[RESTRICTED], cheap);
    let objects = || shop.run(&["get", "all,wrlp,configmaps", "-o", "name"]);
    let before = objects();
    let healthy = doctor(&shop.namespace, &[]);
    assert_says(
        &healthy,
        &[
            "ok webhook",
            "ok Pod Security: restricted",
            "ok Deployment shop: gets a sidecar, with Port capture of port 8080",
            "ok Deployment client: its label",
        ],
    );
    assert!(!healthy.contains("fault ") && objects() == before, "{healthy}");

    shop.run(&["create", "rolebinding", "look", "--clusterrole", "view", "--user", "viewer"]);
    assert_says(
        &doctor(&shop.namespace, &["--as", "viewer"]),
        &["warning Deployment shop: not checked: pods is forbidden"],
    );

    shop.run(&[
        "patch",
        "service",
        "shop",
        "-p",
        r#"{"spec":{"ports":[{"port":80,"targetPort":8080}]}}"#,
    ]);
    let closed = json!({"podSelector": {}, "policyTypes": ["Egress"]});
    shop.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "closed"}, "spec": closed}).to_string()).unwrap();

    shop.run(&["create", "quota", "all", "--hard", "limits.memory=560Mi"]);
    shop.run(&["wait", "resourcequota/all", "--for", "jsonpath={.status.used}", "--timeout", "2m"]);
    let findings = doctor(&shop.namespace, &[]);
    assert_says(
        &findings,
        &[
            "set that targetPort to http",
            "NetworkPolicy closed keeps its sidecar from the operator",
            "ok ResourceQuota all: limits.memory has 176Mi left; sidecars need 0",
        ],
    );
    forbid_init_containers(&shop);
}
