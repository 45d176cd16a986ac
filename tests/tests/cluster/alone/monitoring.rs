//! The dashboard's queries, on a real Prometheus that scrapes a drill.

use std::process::Command;

use serde_json::{Value, json};
use weir_tests::cluster::{
    SYSTEM, Shop, get, helm_deploy, helm_deploy_with, output, run, sharing_processes,
};
use weir_tests::programs::{Listening, free_address};
use weir_tests::{check, eventually};

use crate::cheap;

fn targets(namespace: &str, app: &str, port: u16) -> Vec<Value> {
    let target = |pod: &Value| {
        let address = format!("{}:{port}", pod["status"]["podIP"].as_str().unwrap());
        json!({"targets": [address], "labels": {"namespace": namespace, "pod": pod["metadata"]["name"]}})
    };
    get(namespace, &["pods", "-l", app])["items"].as_array().unwrap().iter().map(target).collect()
}

#[test]
fn every_query_of_the_dashboard_and_every_metric_of_the_alerts_has_data() {
    let shop = Shop::open_alone("monitoring", &[], |example| sharing_processes(cheap(example)));
    helm_deploy_with(2, &["monitoring.dashboard=true", "networkPolicy.enabled=true"]);
    assert_eq!(run(SYSTEM, &["get", "pdb,networkpolicy", "-o", "name"]).lines().count(), 2);
    let stored = get(SYSTEM, &["configmaps", "-l", "grafana_dashboard=1"]);
    let dashboard: Value =
        serde_json::from_str(stored["items"][0]["data"]["weir.json"].as_str().unwrap()).unwrap();
    shop.enforce(json!({
        "capacity": {"perPod": "100/s"},
        "client": {"trustedProxies": [shop.pod("client")["status"]["podIP"]]},
        "limits": [{"name": "per-ip", "per": ["IP"], "rate": "1/s", "mode": "Shadow"}],
        "redis": {"urlFrom": {"secretKey": "absent"}},
    }));

    let jobs = json!([
        {"job_name": "sidecars", "static_configs": targets(&shop.namespace, "app=shop", 14790)},
        {"job_name": "operator", "honor_labels": true, "static_configs": targets(SYSTEM, "app.kubernetes.io/name=weir", 9090)},
    ]);
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let settings = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});
    std::fs::write(folder.path().join("prometheus.yml"), settings.to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command.current_dir(&folder).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--log.level=error",
    ]);
    let _prometheus =
        Listening::start(command.arg(format!("--web.listen-address={address}")), address);
    let drill = "drill http://shop/ --i-own-the-target --capacity 100/s --attack botnet --calm 5 --seconds 8 --abort-below 0";
    assert!(
        shop.weir(&drill.split(' ').collect::<Vec<_>>()).any(|line| line.starts_with("botnet"))
    );

    let panels = dashboard["panels"].as_array().unwrap();
    let queries =
        panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()).map(|target| {
            let query = target["expr"].as_str().unwrap().replace("$namespace", &shop.namespace);
            query.replace("$pod", ".+").replace("$__rate_interval", "5m")
        });
    let words = include_str!("../../../../charts/weir/files/alerts.yaml")
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    for query in queries.chain(words.filter(|word| word.starts_with("weir_")).map(String::from)) {
        eventually(&query, || {
            let answer = output(
                Command::new("promtool").args([
                    "query",
                    "instant",
                    &format!("http://{address}"),
                    &query,
                ]),
                "",
            )?;
            check(answer.contains("=>") && !answer.lines().all(|line| line.contains("NaN")), answer)
        });
    }
    helm_deploy(2);
}
