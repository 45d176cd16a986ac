//! The operator retunes from the app's CPU.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use weir_tests::cluster::{Shop, app_usage, sum};
use weir_tests::{check, eventually};

/// Of the example's app, which can therefore answer 100 requests a second.
const CPU_LIMIT: f64 = 0.4;

#[test]
fn a_capacity_three_times_too_high_is_cut_to_the_cpu_threshold_and_recovers() {
    let shop = Shop::open_alone("cpu", &[], |example| example);
    shop.enforce(json!({"capacity": {"perPod": "300/s"}, "feedback": {"cpu": {"above": "70%"}}}));
    assert!(shop.pod("shop")["spec"]["shareProcessNamespace"].is_null());
    shop.roll(json!({"metadata": {"annotations": {"release": "2"}}}));
    assert_eq!(shop.pod("shop")["spec"]["shareProcessNamespace"], true);
    shop.await_status("the new pod", |status| status["conditions"][1]["status"] == "True");

    let mut flood = shop.load(&["--rate", "500", "--seconds", "35"]);
    flood.by_ref().take(22).for_each(drop);
    let status = shop.await_status("the cut", |status| status["lastCut"]["reason"] == "CpuHigh");
    assert!(
        status["lastCut"]["message"].as_str().unwrap().contains("of its 400m limit, above 70%")
    );
    let rate: f64 =
        status["effective"]["rate"].as_str().unwrap().trim_end_matches("/s").parse().unwrap();
    assert!((25.0..85.0).contains(&rate), "{status}");
    let settled: Vec<_> = flood.collect();
    let share = app_usage(&settled).1 / CPU_LIMIT;
    assert!((0.5..0.75).contains(&share), "CPU at {share} of its limit: {settled:?}");
    assert_eq!(sum(&settled).2, 0);

    let status =
        shop.await_status("the recovery", |status| status["effective"] == status["derived"]);
    assert_eq!(status["lastRetune"]["reason"], "Recovered");
    eventually("the Event", || {
        let events = shop.run(&["get", "events", "--field-selector", "reason=CpuHigh"]);
        check(events.contains("ratelimitpolicy/shop"), events)
    });
}

/// A resource of the metrics API's name and shape stands in for its server. It is fed the app's own
/// account of its CPU.
#[test]
fn stand_in_metrics_retune_a_pod_that_shares_no_processes() {
    let shop = Shop::open_alone("metrics", &[], |example| example);
    shop.enforce(json!({"capacity": {"perPod": "120/s"}}));
    let lacks_it =
        |status: &serde_json::Value| status["advice"].to_string().contains("has no metrics API");
    shop.await_status("word of the lack", lacks_it);

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let owner =
        weir_tests::cluster::get("", &["namespace", &shop.namespace])["metadata"]["uid"].take();
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "pods.metrics.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": shop.namespace, "uid": owner}],
        },
        "spec": {
            "group": "metrics.k8s.io", "scope": "Namespaced", "names": {"kind": "PodMetrics", "plural": "pods"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    });
    shop.apply(&definition.to_string()).unwrap();
    shop.run(&["wait", "crd/pods.metrics.k8s.io", "--for", "condition=Established"]);
    let (name, mut flood) = (
        shop.pod("shop")["metadata"]["name"].take(),
        shop.load(&["--rate", "300", "--seconds", "100"]),
    );
    // Yields the share of its limit that the app used.
    let mut sample = || {
        let cores = app_usage(&Vec::from_iter(flood.by_ref().take(5))).1;
        let usage = |name, cores: f64| json!({"name": name, "usage": {"cpu": format!("{:.0}n", cores * 1e9)}});
        let metrics = json!({
            "apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": {"name": name},
            "timestamp": Timestamp::now().to_string(), "window": "5s",
            "containers": [usage("app", cores), usage("weir-sidecar", 1.0)],
        });
        shop.apply(&metrics.to_string()).unwrap();
        cores / CPU_LIMIT
    };
    assert!(sample() > 0.85);
    eventually("the app's CPU to come down", || {
        let share = sample();
        check((0.5..0.75).contains(&share), share)
    });
    let status = shop.await_status("the cut", |status| !lacks_it(status));
    assert_eq!(status["lastCut"]["reason"], "CpuHigh");
    assert!(shop.pod("shop")["spec"]["shareProcessNamespace"].is_null());
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}:14790/proxy/metrics",
        shop.namespace,
        name.as_str().unwrap()
    );
    assert!(shop.run(&["get", "--raw", &path]).contains("\nweir_app_cpu_cores 0."));
    shop.run(&["delete", "crd", "pods.metrics.k8s.io"]);
}
