//! Faults that take the node's own root: a killed leader, a cut network, a dead API server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::panic::AssertUnwindSafe;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;
use weir::load::Tally;
use weir_tests::cluster::{
    OPERATOR, Process, SYSTEM, Shop, get, helm_deploy, leader, run, setting, sum,
};
use weir_tests::node::{in_pod, on_node, process_of, restart_api_server};
use weir_tests::programs::built;
use weir_tests::{check, eventually};

use crate::cheap;
use crate::doctor::{assert_says, doctor};

#[test]
fn a_killed_or_cut_off_leader_and_a_dead_api_server_fail_no_request_and_double_no_budget() {
    let shop = Shop::open_alone("faults", &[], cheap);
    shop.scale_to(3);
    eventually("three pods", || check(shop.addresses().len() == 3, "fewer"));
    let mut edits = 0;
    let mut edit = || {
        edits += 1;
        shop.enforce(
            json!({"capacity": {"perPod": format!("{}/s", 1000 + edits), "total": "200/s"}}),
        );
    };
    edit();
    // From the node, since `kubectl exec` ends with the API server.
    let url = format!(
        "http://{}/",
        get(&shop.namespace, &["service", "shop"])["spec"]["clusterIP"].as_str().unwrap()
    );
    let mut sender = Command::new(built("weir"));
    sender.args([
        "sample-load",
        &url,
        "--i-own-the-target",
        "--rate",
        "400",
        "--seconds",
        "600",
        "--no-keep-alive",
    ]);
    let mut load =
        Process::spawn(&mut sender).map(|line| serde_json::from_str::<Tally>(&line).unwrap());
    load.by_ref().take(3).for_each(drop);
    let began = Instant::now();
    let mut recover = |fault: &str| {
        let since = Instant::now();
        edit();
        println!("after {fault}, an edit was in force on every pod in {:.1?}", since.elapsed());
    };

    // With no pod to restart in, the other replica must wait out the Lease.
    let first = leader();
    on_node("kill", &["-KILL", &process_of(&get(SYSTEM, &["pod", &first]))]);
    run(SYSTEM, &["delete", "pod", &first, "--wait=false"]);
    recover("a kill");
    helm_deploy(2);

    let second = leader();
    let process = process_of(&get(SYSTEM, &["pod", &second]));
    let nft = |rules: &str| on_node("nsenter", &["--target", &process, "--net", "nft", rules]);
    // Only the kubelet's probes get through, so it stays in the Service.
    nft(
        "table inet cut { chain in { type filter hook input priority 0; tcp dport != 9090 drop; }; }",
    );
    recover("a partition");
    assert_ne!(leader(), second);
    nft("delete table inet cut");

    restart_api_server();
    recover("the API server's return");
    eventually("both replicas", || {
        let pods = run(SYSTEM, &["get", "pods", "--no-headers"]);
        check(pods.lines().filter(|line| line.contains("Running   0")).count() == 2, pods)
    });

    let seen: Vec<_> = load.take(began.elapsed().as_secs() as usize - 1).collect();
    assert!(seen.len() >= 30);
    for stretch in seen.chunks_exact(10) {
        assert!(matches!(sum(stretch), (1300..1650, _, 0)), "{seen:?}");
    }
}

#[test]
fn under_a_cluster_wide_pod_security_default_every_pod_still_starts() {
    let shop = Shop::open_alone("default", &[], cheap);
    let set_default = |level: &str| {
        let settings = json!({"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration", "defaults": {"enforce": level}});
        let file = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": [{"name": "PodSecurity", "configuration": settings}]});
        std::fs::write(format!("{}/admission.json", setting("WEIR_TEST_NODE")), file.to_string())
            .unwrap();
        restart_api_server();
    };
    // As on Talos. A default that changes after the install is known from the next upgrade on.
    set_default("baseline");
    let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| {
        assert_says(
            &doctor(&shop.namespace, &[]),
            &["fault Pod Security", "set sidecar.podSecurityDefault=restricted"],
        );
        helm_deploy(2);
        crate::corpus::hold("talos", &json!({}));
        shop.roll(json!({"metadata": {"annotations": {"release": "2"}}}));
        shop.enforce(json!({"tokenBucket": {"rate": "1/h"}}));
        eventually("the limit", || check(sum(&shop.flood(5, 1)) == (0, 5, 0), "an answer"));
    }));
    set_default("privileged");
    helm_deploy(2);
    outcome.unwrap();
}

#[test]
fn the_webhook_answers_only_the_api_server_and_does_so_while_others_hold_its_port() {
    let shop = Shop::open_alone("held", &[], cheap);
    let is_injected = super::install::gets_a_sidecar(&shop);
    let ca = run(
        SYSTEM,
        &["get", "secret", OPERATOR, "-o", "go-template={{index .data \"ca.crt\" | base64decode}}"],
    );
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
    let config = ClientConfig::builder_with_provider(weir_operator::tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let replicas = run(SYSTEM, &["get", "pods", "-o", "jsonpath={.items[*].status.podIP}"]);
    let send = |replica: &str, path: &str| {
        let request = format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: 7000000\r\n\r\n");
        let request = request + &" ".repeat(if path == "/admit" { 0 } else { 128 << 10 });
        let session = ClientConnection::new(
            config.clone(),
            format!("{OPERATOR}.{SYSTEM}.svc").try_into().unwrap(),
        )
        .unwrap();
        let mut stream = StreamOwned::new(session, TcpStream::connect((replica, 9443)).unwrap());
        stream.write_all(request.as_bytes()).ok().map(|()| stream)
    };
    let (mut held, stranger) = (Vec::new(), shop.pod("client"));
    let mut guess =
        in_pod(&stranger, || send(replicas.split(' ').next().unwrap(), "/admit")).unwrap();
    let mut status = [0; 12];
    guess.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 403");

    // Even one who has learned the path cannot shut the API server out.
    let path = "jsonpath={.webhooks[0].clientConfig.service.path}";
    let path = run(SYSTEM, &["get", "mutatingwebhookconfiguration", OPERATOR, "-o", path]);
    let hold = |replica| send(replica, &path);
    for _ in 0..5 {
        held.extend(in_pod(&stranger, || {
            Vec::from_iter(replicas.split(' ').cycle().take(160).filter_map(hold))
        }));
        assert!(is_injected(), "with {} slow requests", held.len());
    }
    assert!(held.len() > 400, "{}", held.len());
}
