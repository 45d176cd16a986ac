//! What keeping a caller's address takes, and what happens where it cannot be kept.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use weir_tests::cluster::{Shop, admit, get};
use weir_tests::node::{in_pod, on_node, process_of_container};
use weir_tests::{check, eventually};

use super::witness::Witness;
use super::{OUTSIDE, address, connect, connect_from, empty_pod};
use crate::doctor::{assert_says, doctor};
use crate::{RESTRICTED, cheap};

const FORGED: &str = "GET / HTTP/1.1\r\nHost: shop\r\nX-Forwarded-For: 10.1.1.1\r\n\r\n";

/// What the app says that it saw, and the connection, which is still open.
fn call(from: IpAddr, to: SocketAddr) -> std::io::Result<(String, TcpStream)> {
    ask(connect(from, to)?)
}

fn ask(socket: TcpStream) -> std::io::Result<(String, TcpStream)> {
    let mut input = BufReader::new(socket);
    input.get_mut().write_all(FORGED.as_bytes())?;
    let (mut seen, mut lines) = (String::new(), input.by_ref().lines());
    while !seen.to_lowercase().contains("x-forwarded-for") {
        seen += &(lines.next().ok_or(std::io::ErrorKind::UnexpectedEof)?? + "\n");
    }
    Ok((seen, input.into_inner()))
}

fn protect(shop: &Shop, pod: &str) {
    shop.enforce(
        json!({"selector": {"matchLabels": {"app": pod}}, "capacity": {"perPod": "5000/s"}}),
    );
}

#[test]
fn callers_keep_their_address_with_no_egress_and_nothing_that_is_meant_for_the_app_reaches_them() {
    let shop = Shop::open("peers", &[], cheap);
    let pod = empty_pod(&shop, "kept", &json!({}), &json!({}));
    let app = Witness::start(&pod);
    protect(&shop, "kept");
    // As a NetworkPolicy that denies all egress. It counts what the pod begins, but to the operator.
    let [v4, v6] = app.addresses.map(|it| it.ip());
    let outward = "ct state != established meta l4proto tcp tcp dport != 9444 counter drop";
    on_node(
        "nft",
        &[&format!(
            "table inet egress {{ chain denied {{ type filter hook prerouting priority 0; \
         ip saddr {v4} {outward}; ip6 saddr {v6} {outward}; }}; }}"
        )],
    );
    for (from, to) in OUTSIDE.into_iter().zip(app.addresses) {
        let seen = call(from.parse().unwrap(), to).unwrap().0;
        assert!(
            seen.contains(&format!("from {from} to")) && seen.ends_with(": 10.1.1.1\n"),
            "{seen}"
        );
        assert!(call(from.parse().unwrap(), (to.ip(), 14700).into()).is_err());
        // NAT can give a caller any port, also one that the rules of capture name.
        for port in [7000, 14700, 14790] {
            let socket = connect_from(SocketAddr::new(from.parse().unwrap(), port), to);
            let seen = socket.and_then(ask).unwrap_or_else(|error| panic!("{port}: {error}")).0;
            assert!(seen.contains(&format!("from {from} to")), "{seen}");
        }
    }

    let callers = (0..400).map(|n| IpAddr::from(Ipv4Addr::from_bits(0xc612_0100 + n)));
    let held = Vec::from_iter(callers.map(|from| {
        let (seen, socket) = call(from, app.addresses[0]).unwrap();
        assert!(seen.contains(&format!("from {from} to")), "{seen}");
        socket
    }));
    let await_open = |count| {
        eventually("the app's connections", || {
            let open = app.connections.load(Relaxed);
            check(open == count, open)
        })
    };
    await_open(256);
    drop(held);
    await_open(0);

    // With NAT's memory gone, both ends of a call still address the caller.
    let mut waiting = connect(OUTSIDE[0].parse().unwrap(), app.addresses[0]).unwrap();
    waiting.write_all(FORGED.replace("GET /", "GET /wait").as_bytes()).unwrap();
    assert_eq!(app.next_event(), "asked");
    let port = waiting.local_addr().unwrap().port();
    let dropped = in_pod(&pod, || {
        on_node(
            "nft",
            &[&format!(
                "table inet count {{ chain before {{ type filter hook postrouting priority 100; \
             oif != lo tcp sport 7000 tcp dport != {port} counter; }}; }}"
            )],
        );
        on_node("conntrack", &["-D", "-p", "tcp", "--dport", "14700"]);
        // The app's reset, and the sidecar's.
        on_node("ss", &["-K", "sport", "=", ":7000", "or", "dport", "=", ":14700"]);
        on_node("nft", &["list table inet count"])
    });
    assert!(!dropped.contains("packets 0"), "{dropped}");
    let counted = on_node("nft", &["list table inet egress"]);
    on_node("nft", &["delete table inet egress"]);
    assert_eq!(counted.matches("packets 0 ").count(), 2, "{counted}");

    // A sidecar that finds no rules says so, and the app is as it was with none.
    in_pod(&pod, || on_node("nft", &["delete table inet weir"]));
    on_node("kill", &["-KILL", &process_of_container(&pod["status"]["initContainerStatuses"][1])]);
    shop.await_status("the failure", |status| status["conditions"][1]["reason"] == "CaptureFailed");
    assert!(call(OUTSIDE[0].parse().unwrap(), app.addresses[0]).unwrap().0.contains(OUTSIDE[0]));
}

#[test]
fn port_capture_stays_out_of_a_pod_that_outside_callers_reach_unless_it_accepts_the_loss() {
    let shop = Shop::open("exposed", &[RESTRICTED], cheap);
    protect(&shop, "shop");
    shop.run(&["patch", "service", "shop", "-p", r#"{"spec":{"type":"NodePort"}}"#]);
    shop.await_status("the loss", |status| status["conditions"][1]["reason"] == "PeerAddressLost");
    assert_says(
        &doctor(&shop.namespace, &[]),
        &["fault Pod shop-", "warning Deployment shop: starts with no sidecar", "by Service shop"],
    );
    let running = shop.pod("shop");
    shop.run(&[
        "annotate",
        "pod",
        running["metadata"]["name"].as_str().unwrap(),
        "weir.dev/peer-address=Lost",
    ]);
    shop.await_status("the consent", |status| status["conditions"][1]["reason"] == "Enforced");

    let mut template = get(&shop.namespace, &["deployment", "shop"])["spec"]["template"].take();
    json_patch::merge(
        &mut template,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}),
    );
    assert_eq!(admit(&shop.namespace, &template).unwrap()["spec"]["initContainers"], Value::Null);

    // Weir is then the first proxy, and names the caller.
    let hardened = &template["spec"]["containers"][0]["securityContext"];
    let metadata =
        json!({"labels": {"app": "shop"}, "annotations": {"weir.dev/peer-address": "Lost"}});
    let more = json!({"metadata": metadata, "spec": {"securityContext": template["spec"]["securityContext"]}});
    let app =
        json!({"securityContext": hardened, "ports": [{"name": "http", "containerPort": 7000}]});
    let pod = empty_pod(&shop, "lost", &app, &more);
    let _app = Witness::start(&pod);
    for (from, named) in [(OUTSIDE[0], OUTSIDE[0]), ("10.213.0.1", "10.1.1.1")] {
        let seen = call(from.parse().unwrap(), address(&pod, 14700)).unwrap().0;
        assert!(
            seen.contains("from the pod's") && seen.ends_with(&format!(": {named}\n")),
            "{seen}"
        );
    }
}
