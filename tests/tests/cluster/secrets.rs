//! The pod's Secret, the policy's signing key, and what status says of traffic that is not HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use weir_limiter::caller::solve;
use weir_tests::cluster::{Process, Shop, get, kubectl};

use crate::cheap;

/// Whether the second pod takes the solution to the first one's puzzle.
pub(crate) fn shares_a_key(shop: &Shop, first: &str, second: &str) -> bool {
    let page = ask(shop, first, &with("Accept: text/html"));
    let pass =
        solve(page.split("data-puzzle=\"").nth(1).unwrap().split('"').next().unwrap()).unwrap();
    ask(shop, second, &with(&format!("Cookie: weir-pass={pass}"))).starts_with("HTTP/1.1 200")
}

fn with(field: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n{field}\r\n\r\n")
}

/// Straight to one pod's sidecar, whose own port is open only with Port capture.
fn ask(shop: &Shop, pod: &str, request: &str) -> String {
    let mut tunnel =
        Process::spawn(&mut kubectl(&shop.namespace, &["port-forward", pod, ":14700"]));
    let mut socket = TcpStream::connect(tunnel.local_address()).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    _ = socket.read_to_string(&mut response);
    response
}

#[test]
fn keys_come_from_the_secret_and_every_pod_accepts_a_solution() {
    let shop = Shop::open("secret", &[crate::RESTRICTED], |text| {
        cheap(text).replace(
            "spec:\n  selector:\n    match",
            "spec:\n  replicas: 2\n  selector:\n    match",
        )
    });
    let tiers = json!([{"name": "gold", "keysFrom": {"secretKey": "gold"}}]);
    shop.enforce(json!({
        "capacity": {"perPod": "100/s"},
        "client": {"session": {"header": "X-API-Key"}, "tiers": tiers},
        "challenge": {"when": "Always"},
    }));
    let status = shop
        .await_status("Degraded", |status| status["conditions"][2]["reason"] == "SecretUnusable");
    assert!(status["conditions"][2]["message"].as_str().unwrap().contains("\"gold\" is missing"));

    shop.run(&["create", "secret", "generic", "weir", "--from-literal", "gold=k1"]);
    // Any change to a pod makes the kubelet refresh its volumes now, and not within a minute.
    shop.run(&["annotate", "pods", "-l", "app=shop", "refresh=now"]);
    shop.await_status("no more Degraded", |status| status["conditions"][2]["status"] == "False");

    let pods = get(&shop.namespace, &["pods", "-l", "app=shop"]);
    let [first, second] =
        [0, 1].map(|index| pods["items"][index]["metadata"]["name"].as_str().unwrap());

    assert!(ask(&shop, first, &with("X-API-Key: k1")).starts_with("HTTP/1.1 200"));
    assert!(ask(&shop, first, &with("X-API-Key: k2")).starts_with("HTTP/1.1 429"));
    assert!(shares_a_key(&shop, first, second));

    ask(&shop, first, "\x16\x03\x01");
    shop.await_status("advice", |status| {
        status["advice"].to_string().contains("port 8080 was sent TLS")
    });
}
