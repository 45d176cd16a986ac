//! Kernel drop in a real pod.

use serde_json::json;
use weir_tests::cluster::{Shop, sum};
use weir_tests::{check, eventually};

use crate::{RESTRICTED, cheap};

fn opted_in(example: String) -> String {
    cheap(example).replace(
        "      labels: {app: shop}",
        "      labels: {app: shop}\n      annotations: {weir.dev/kernel-drop: enabled}",
    )
}

#[test]
fn a_denied_pod_gets_no_answer_at_all_while_the_kubelet_still_does() {
    let shop = Shop::open("xdp", &[], opted_in);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}, "deny": ["0.0.0.0/0"]}));
    let pod = shop.pod("shop");
    let metrics = format!(
        "/api/v1/namespaces/{}/pods/{}:14790/proxy/metrics",
        shop.namespace,
        pod["metadata"]["name"].as_str().unwrap()
    );
    let mut load = shop.load(&["--rate", "2", "--seconds", "120", "--no-keep-alive"]);
    eventually("drops", || {
        let (second, page) = (load.next(), shop.run(&["get", "--raw", &metrics]));
        let is_dropping =
            page.contains("weir_kernel_drop_up 1") && !page.contains("{reason=\"listed\"} 0\n");
        check(is_dropping && second.is_some_and(|second| sum(&[second]) == (0, 0, 0)), page)
    });
    assert!(load.take(4).all(|second| second.served + second.refused == 0));
    assert_eq!(shop.addresses().len(), 1);
    shop.await_status("no complaint", |status| status["conditions"][2]["reason"] == "Healthy");

    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    eventually("an answer", || check(sum(&shop.flood(2, 1)).0 == 2, "none"));
}

#[test]
fn where_it_is_forbidden_the_sidecar_denies_and_status_says_so() {
    let shop = Shop::open("no-xdp", &[RESTRICTED], opted_in);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}, "deny": ["0.0.0.0/0"]}));
    assert_eq!(sum(&shop.flood(5, 1)), (0, 5, 0));
    shop.await_status("the complaint", |status| {
        status["conditions"][2]["reason"] == "KernelDropUnavailable"
    });
}
