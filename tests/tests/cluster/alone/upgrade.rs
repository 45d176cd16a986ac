//! From the last release and back, under load, with what it has stored. It needs the throwaway node.

use std::net::SocketAddr;
use std::time::Instant;

use serde_json::{Value, json};
use weir_tests::cluster::{OPERATOR, RELEASE, SYSTEM, Shop, get, helm, output, run, setting, sum};
use weir_tests::publisher::{Publisher, ok};
use weir_tests::{check, eventually, redis};

use super::install::uninstall;
use crate::graceful;

#[test]
fn an_upgrade_from_the_release_and_a_rollback_fail_no_request_and_lose_nothing() {
    let shop = Shop::open_alone("released", &[], graceful);
    let (folder, node) =
        (tempfile::tempdir().unwrap(), shop.pod("shop")["status"]["hostIP"].take());
    // A hosted Redis can have any port, also the sidecar's own.
    let address = SocketAddr::new(node.as_str().unwrap().parse().unwrap(), 14700);
    let _redis = redis::start(address, folder.path(), &[]);
    shop.run(&[
        "create",
        "secret",
        "generic",
        "weir",
        "--from-literal",
        &format!("url={}", redis::url(address)),
    ]);

    uninstall();
    run(SYSTEM, &["delete", "secret", "--all"]);
    let helm = |arguments: &[&str]| {
        output(helm(arguments).args(["--wait", "--timeout", "3m"]), "").unwrap()
    };
    helm(&[
        "install",
        RELEASE,
        &setting("WEIR_TEST_RELEASED_CHART"),
        "--set",
        "image.tag=released",
    ]);
    let mut releases = 0;
    let mut roll_to = |tag: &str| {
        releases += 1;
        shop.roll(json!({"metadata": {"annotations": {"release": releases.to_string()}}}));
        let path = "jsonpath={.items[*].spec.initContainers[1].image}";
        let images = shop.run(&["get", "pods", "-l", "app=shop", "-o", path]);
        assert_eq!(images.trim(), format!("weir:{tag} weir:{tag}"));
    };
    shop.scale_to(2);
    roll_to("released");

    let limit =
        |name: &str| json!({"name": name, "match": {"path": format!("/{name}")}, "rate": "5/h"});
    let object = |kind: &str, name: &str, spec: &Value| {
        let object = json!({"apiVersion": "weir.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        shop.apply(&object.to_string()).unwrap();
    };
    let publisher = Publisher::start(address.ip());
    object("AddressList", "kept", &publisher.publish("/", &ok("192.0.2.0/24")));
    let mut edits = 0;
    let mut edit = |degraded: &str| {
        edits += 1;
        let capacity = json!({"perPod": format!("{}/s", 1000 + edits)});
        shop.enforce(json!({"capacity": capacity, "deny": ["list:kept"], "limits": [limit("quota")], "redis": {"urlFrom": {"secretKey": "url"}}}));
        shop.await_status(degraded, |status| status["conditions"][2]["reason"] == degraded);
    };
    shop.enforce(json!({"capacity": {"perPod": "20/s"}}));
    let flood = shop.load(&["--rate", "200", "--seconds", "60", "--no-keep-alive"]);
    eventually("an incident", || {
        check(shop.run(&["get", "wrli", "-o", "name"]).contains("shop"), "none")
    });
    drop(flood);
    edit("Healthy");
    object("RateLimitPolicy", "learned", &json!({"selector": {"matchLabels": {"app": "none"}}}));
    eventually("a learned capacity to be kept", || {
        let status =
            json!({"status": {"capacity": {"perPod": "77/s", "basis": "Measured"}}}).to_string();
        shop.run(&[
            "patch",
            "wrlp",
            "learned",
            "--subresource",
            "status",
            "--type",
            "merge",
            "-p",
            &status,
        ]);
        let capacity = get(&shop.namespace, &["wrlp", "learned"])["status"]["capacity"].take();
        check(capacity["usualMix"] == "77/s", capacity)
    });
    let spec = json!({"policyRef": {"name": "shop"}, "expiresAt": "2099-01-01T00:00:00Z", "limits": [limit("incident")]});
    object("RateLimitOverride", "o", &spec);
    let served = || {
        shop.run(&[
            "wait",
            "wrlo/o",
            "--for",
            "jsonpath={.status.state}=Active",
            "--timeout",
            "2m",
        ]);
        let ask = |name| {
            shop.load_at(
                &format!("http://shop/{name}"),
                &["--rate", "10", "--seconds", "1", "--no-keep-alive"],
            )
        };
        ["quota", "incident"].map(|name| sum(&Vec::from_iter(ask(name))).0)
    };
    assert!(served().iter().all(|count| *count >= 5));
    // Whatever a pod took by itself before it had reached Redis.
    eventually("both limits to be spent", || check(served() == [0, 0], "some left"));

    let stored = || {
        let part = |namespace: &str, what: &[&str], pointer: &str| {
            let found = get(namespace, what).pointer(pointer).cloned();
            found.unwrap_or_else(|| panic!("{what:?} has no {pointer}"))
        };
        let here = &shop.namespace;
        [
            part(here, &["wrlp", "shop"], "/spec/limits"),
            part(here, &["wrlp", "learned"], "/status/capacity"),
            part(here, &["wrlo", "o"], "/spec"),
            part(here, &["wrli"], "/items/0/spec/record/start"),
            part(here, &["addresslist", "kept"], "/status"),
            part(SYSTEM, &["secret", OPERATOR], "/data"),
        ]
    };
    let before = stored();

    let (load, began) = (shop.load(&["--rate", "50", "--seconds", "600"]), Instant::now());
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/weir");
    helm(&["upgrade", RELEASE, chart, "--reset-values", "--set", "image.tag=test"]);
    edit("SidecarTooOld");
    assert_eq!((served(), stored()), ([0, 0], before.clone()), "with the release's sidecars");
    roll_to("test");
    edit("Healthy");
    assert_eq!((served(), stored()), ([0, 0], before.clone()), "with new sidecars");
    helm(&["rollback", RELEASE]);
    roll_to("released");
    edit("Healthy");
    assert_eq!((served(), stored()), ([0, 0], before), "after the rollback");
    let seen = Vec::from_iter(load.take(began.elapsed().as_secs() as usize - 1));
    println!("{:?} served, refused and failed", sum(&seen));
    assert!(matches!(sum(&seen), (1000.., 0, 0)), "{seen:?}");
    shop.run(&["delete", "addresslist", "kept"]);
    weir_tests::cluster::helm_deploy(2);
}
