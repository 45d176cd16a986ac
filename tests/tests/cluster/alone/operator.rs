//! Life without the operator.

use std::time::Instant;

use serde_json::json;
use weir_operator::tls::Authority;
use weir_tests::cluster::{
    OPERATOR, RELEASE, SYSTEM, Shop, app_usage, get, helm, helm_deploy, helm_deploy_with, leader,
    output, run, sharing_processes, sum,
};
use weir_tests::{check, eventually};

use crate::{busybox, cheap};

fn replace_ca() {
    let issued = || {
        run(SYSTEM, &["logs", "-l", "app.kubernetes.io/name=weir", "--tail", "-1"])
            .matches("issued a serving certificate")
            .count()
    };
    let (before, ca) = (issued(), Authority::generate().unwrap());
    let patch = json!({"stringData": {"ca.crt": ca.certificate, "ca.key": ca.key}});
    run(SYSTEM, &["patch", "secret", OPERATOR, "-p", &patch.to_string()]);
    eventually("both replicas to serve under the new CA", || {
        check(issued() == before + 2, issued())
    });
}

#[test]
fn with_the_operator_gone_traffic_and_limits_go_on() {
    let shop = Shop::open_alone("outage", &[], cheap);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    helm_deploy(0);
    let flood = shop.flood(400, 6);
    let pods = shop.run(&["get", "pods", "-l", "app=shop"]);
    helm_deploy(2);

    assert!(matches!(sum(&flood), (_, 1500.., 0)), "{flood:?}");
    assert!((70.0..88.0).contains(&app_usage(&flood[1..]).0), "{flood:?}");
    assert!(pods.contains("2/2"), "{pods}");
    // The new operator has the old CA, so the sidecar comes back to it.
    shop.enforce(json!({"capacity": {"perPod": "1000/s"}}));
    assert_eq!(sum(&shop.flood(400, 2)), (800, 0, 0));
}

#[test]
fn an_upgrade_a_new_ca_and_an_uninstall_cost_no_traffic() {
    let shop = Shop::open_alone("upgrade", &[], cheap);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    let first = shop.pod("shop")["metadata"]["uid"].clone();
    let load = shop.load(&["--rate", "20", "--seconds", "600"]);
    let began = Instant::now();

    replace_ca();
    // The running sidecar has only the old CA in its spec, and must attach to the new operators.
    let old_leader = leader();
    helm_deploy_with(2, &["operator.podAnnotations.upgraded=once"]);
    shop.enforce(json!({"capacity": {"perPod": "200/s"}}));
    assert_ne!(leader(), old_leader);

    output(&mut helm(&["uninstall", RELEASE, "--wait"]), "").unwrap();
    assert_eq!(
        run(SYSTEM, &["get", "mutatingwebhookconfigurations", OPERATOR, "--ignore-not-found"]),
        ""
    );
    shop.scale_to(2);
    eventually("a pod with no sidecar", || check(shop.addresses().len() == 2, "one"));
    helm_deploy(2);
    shop.await_status("the policy to be seen again", |status| {
        status["podsMatched"] == 2 && status["podsProtected"] == 1
    });

    let seen: Vec<_> = load.take(began.elapsed().as_secs() as usize).collect();
    assert!(matches!(sum(&seen), (100.., 0, 0)), "{seen:?}");
    assert!(get(&shop.namespace, &["pods"]).to_string().contains(first.as_str().unwrap()));
}

#[test]
fn a_killed_sidecar_comes_back_with_its_last_plan_while_the_operator_is_away() {
    // The killer must see the sidecar's process.
    let shop = Shop::open_alone("killed", &[], |example| sharing_processes(cheap(example)));
    // The pod began with no policy, so only its cache can have this one.
    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    helm_deploy(0);
    let killer = json!({"spec": {"ephemeralContainers": [{
        "name": "killer",
        "image": busybox(),
        "command": ["/bin/busybox", "killall", "-9", "weir-sidecar"],
        "securityContext": {"runAsUser": 14700},
    }]}});
    let pod = shop.pod("shop")["metadata"]["name"].as_str().unwrap().to_string();
    shop.run(&[
        "patch",
        "pod",
        &pod,
        "--subresource",
        "ephemeralcontainers",
        "-p",
        &killer.to_string(),
    ]);
    eventually("the sidecar to restart", || {
        let status = shop.pod("shop")["status"]["initContainerStatuses"][1].take();
        check(status["restartCount"] == 1 && status["ready"] == true, status)
    });
    eventually("the Service to answer", || check(sum(&shop.flood(1, 1)).0 == 1, "no answer"));
    let flood = shop.flood(400, 5);
    helm_deploy(2);
    assert!(matches!(sum(&flood), (_, 1200.., 0)), "{flood:?}");
    assert!((70.0..88.0).contains(&app_usage(&flood[1..]).0), "{flood:?}");
}

#[test]
fn pods_from_before_and_after_a_new_ca_sign_with_one_key() {
    let shop = Shop::open_alone("key", &[crate::RESTRICTED], cheap);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}, "challenge": {"when": "Always"}}));
    replace_ca();
    shop.scale_to(2);
    shop.await_status("both pods", |status| status["podsProtected"] == 2);
    let pods = shop.run(&["get", "pods", "-l", "app=shop", "-o", "name"]);
    let (first, second) = pods.split_once('\n').unwrap();
    eventually("two ready pods", || check(shop.addresses().len() == 2, "one"));
    assert!(crate::secrets::shares_a_key(&shop, first, second));
}
