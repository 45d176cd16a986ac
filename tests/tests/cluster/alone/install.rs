//! When Helm returns, the webhook answers.

use serde_json::{Value, json};
use weir_operator::inject::injection;
use weir_tests::cluster::{
    OPERATOR, RELEASE, SYSTEM, Shop, admit, get, helm, helm_deploy, helm_deploy_with, helm_upgrade,
    leader, output, run,
};
use weir_tests::{check, eventually};

use crate::cheap;
use crate::doctor::{assert_says, doctor, forbid_init_containers};

pub(super) fn gets_a_sidecar(shop: &Shop) -> impl Fn() -> bool {
    let spec = get(&shop.namespace, &["deployment", "shop"])["spec"]["template"]["spec"].take();
    let pod: Value =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
    move || injection(&admit(&shop.namespace, &pod).unwrap()).is_some()
}

pub(super) fn uninstall() {
    output(&mut helm(&["uninstall", RELEASE, "--wait"]), "").unwrap();
}

#[test]
fn a_pod_gets_its_sidecar_straight_after_each_of_twenty_installs_and_upgrades() {
    let shop = Shop::open_alone("install", &[], cheap);
    let is_injected = gets_a_sidecar(&shop);
    for round in 0..20 {
        if round % 4 != 3 {
            uninstall();
        }
        helm_upgrade(2, &[&format!("operator.podAnnotations.round=r{round}")]);
        assert!(is_injected(), "round {round}");
    }
    helm_deploy(2);
    let operator = format!("system:serviceaccount:{SYSTEM}:{OPERATOR}");
    let may_create = weir_tests::cluster::kubectl(
        SYSTEM,
        &["auth", "can-i", "create", "pods", "--as", &operator],
    )
    .output()
    .unwrap();
    assert_eq!(may_create.stdout, b"no\n");
    assert_eq!(
        run(SYSTEM, &["get", "role,job", "-o", "name"]),
        format!("role.rbac.authorization.k8s.io/{OPERATOR}")
    );
}

#[test]
fn the_webhook_can_move_its_port_and_take_the_nodes_network_and_the_lease_comes_back() {
    let shop = Shop::open_alone("values", &[], cheap);
    for values in [
        &["webhook.port=10250", "openshift=true"][..],
        &["operator.hostNetwork=true", "operator.adminPort=19090"],
    ] {
        helm_deploy_with(1, values);
        assert!(gets_a_sidecar(&shop)(), "{values:?}");
        shop.enforce(json!({"capacity": {"perPod": format!("{}/s", values[0].len())}}));
    }
    helm_deploy(2);
    run(SYSTEM, &["delete", "lease", OPERATOR]);
    eventually("the Lease", || {
        check(!run(SYSTEM, &["get", "lease", "-o", "name"]).is_empty(), "none")
    });
    leader();
    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    // The new one is not Helm's, which must still be able to upgrade.
    helm_deploy_with(2, &["operator.logLevel=warn"]);
    helm_deploy(2);
}

#[test]
fn doctor_tries_workloads_before_the_install_and_finds_a_silent_webhook() {
    let shop = Shop::open_alone("before", &[], cheap);
    helm_deploy(0);
    assert_says(&doctor(&shop.namespace, &[]), &["fault webhook: it does not answer"]);
    uninstall();
    shop.roll(json!({"metadata": {"annotations": {"weir.dev/sidecar-memory-limit": "128Mi"}}}));
    shop.scale_to(3);
    eventually("three pods", || check(shop.addresses().len() == 3, "fewer"));
    shop.run(&["create", "quota", "all", "--hard", "limits.memory=800Mi"]);
    shop.run(&["wait", "resourcequota/all", "--for", "jsonpath={.status.used}", "--timeout", "2m"]);
    assert_says(
        &doctor(&shop.namespace, &[]),
        &[
            "ok Weir: not installed",
            "the cluster's default: Redirect capture is allowed",
            "ok Deployment shop: gets a sidecar, with Redirect capture",
            "fault ResourceQuota all: limits.memory has 288Mi left; sidecars need 384Mi, and a rollout's extra pod 128Mi; raise limits.memory by 224Mi",
        ],
    );
    forbid_init_containers(&shop);
    helm_deploy(2);
}
