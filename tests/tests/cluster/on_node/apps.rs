//! Apps that are not what the injector took them for, and what the kubelet asks of an app.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::channel;

use serde_json::{Value, json};
use weir_tests::cluster::Shop;
use weir_tests::node::in_pod;
use weir_tests::{check, eventually};

use super::{GET, address, exchange, serve};
use crate::cheap;

/// Its policy lets one request through.
fn empty_pod(shop: &Shop, name: &str, app: Value, metadata: Value) -> Value {
    let pod = super::empty_pod(shop, name, &app, &json!({"metadata": metadata}));
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "tokenBucket": {"rate": "1/h"}});
    shop.apply(&weir_tests::cluster::policy(spec).to_string()).unwrap();
    pod
}

fn listen(pod: &Value, host: &str, handle: impl Fn(TcpStream) + Clone + Send + 'static) {
    serve(in_pod(pod, || TcpListener::bind((host, 7000)).unwrap()), handle);
}

#[test]
fn a_wrong_guess_breaks_no_port_and_status_says_so() {
    let shop = Shop::open("guess", &[], cheap);
    let await_gap = |reason: &str, words: &str| {
        shop.await_status(words, |status| {
            status["conditions"][1]["reason"] == reason && status.to_string().contains(words)
        })
    };
    let pod = empty_pod(&shop, "tls", json!({}), json!({}));
    listen(&pod, "0.0.0.0", |mut client| {
        let mut hello = [0; 6];
        _ = client.read_exact(&mut hello).and_then(|()| client.write_all(&hello));
    });
    assert_eq!(
        [(); 3].map(|()| exchange(address(&pod, 7000), "\x16\x03\x01\0\x01a")),
        ["\x16\x03\x01\0\x01a"; 3]
    );
    await_gap("TrafficBypass", "port 7000 speaks TLS");

    let pod = empty_pod(&shop, "greets", json!({}), json!({}));
    listen(&pod, "0.0.0.0", |mut client| _ = client.write_all(b"220 hello\r\n"));
    assert_eq!([(); 3].map(|()| exchange(address(&pod, 7000), "")), ["220 hello\r\n"; 3]);
    await_gap("TrafficBypass", "pod greets");

    // An HTTP/2 server speaks first too, and a lenient one takes what Weir would not. Neither opens a way around.
    let pod = empty_pod(&shop, "grpc", json!({}), json!({}));
    let (sender, called) = channel();
    listen(&pod, "0.0.0.0", move |mut client| {
        _ = client.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).map(|()| sender.send(()))
    });
    let _silent = TcpStream::connect(address(&pod, 7000)).unwrap();
    called.recv().unwrap();
    eventually("the guess to close", || {
        check(exchange(address(&pod, 7000), "\0").starts_with("HTTP/1.1 400"), "a tunnel")
    });

    let pod = empty_pod(&shop, "lenient", json!({}), json!({}));
    listen(&pod, "0.0.0.0", |mut client| {
        while matches!(client.read(&mut [0; 999]), Ok(1..))
            && client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").is_ok()
        {}
    });
    let odd = format!("{}{GET}", "\r\n".repeat(16)).replace("GET", "G\0T");
    assert_eq!(
        [(); 2].map(|()| exchange(address(&pod, 7000), &odd)[9..12].to_string()),
        ["200", "400"]
    );

    listen(&empty_pod(&shop, "loopback", json!({}), json!({})), "127.0.0.1", drop);
    await_gap("AppUnreachable", "only on loopback");
}

#[test]
fn probes_and_hooks_ask_what_the_kubelet_would_while_the_limits_are_spent() {
    let shop = Shop::open("hooks", &[], cheap);
    let asked = |name: &str, metadata: Value| {
        let get = |path| json!({"httpGet": {"path": path, "port": 7000}});
        let mut app = json!({"readinessProbe": get("/a/start?q=\"x\""), "lifecycle": {"preStop": get("/bye")}});
        app["readinessProbe"]["periodSeconds"] = 1.into();
        let (pod, (sender, seen)) = (empty_pod(&shop, name, app, metadata), channel());
        listen(&pod, "0.0.0.0", move |mut client| {
            let head = Vec::from_iter(
                BufReader::new(&client)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty()),
            );
            let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { return };
            let status = if target.starts_with("/a/start") {
                "302 Found\r\nLocation: next"
            } else {
                "200 OK"
            };
            let peer = client.peer_addr().unwrap().ip();
            _ = sender.send((target.replace("%22", "\""), peer));
            _ = write!(
                client,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
            );
        });
        if name != "bare" {
            eventually("the limit", || {
                check(exchange(address(&pod, 7000), GET).contains(" 429 "), "an answer")
            });
        }
        if name == "kept" {
            shop.run(&["patch", "wrlp", "shop", "--type", "merge", "-p", r#"{"spec":{"client":{"proxyProtocol":"Required","trustedProxies":["192.0.2.1"]}}}"#]);
            eventually("a header to be required", || {
                check(exchange(address(&pod, 7000), GET).contains("PROXY header"), "an answer")
            });
        }
        seen.try_iter().for_each(drop);
        let mut asked = Vec::new();
        eventually("three more probes", || {
            asked.extend(seen.try_iter());
            check(asked.len() >= 6, &asked)
        });
        shop.run(&["wait", "pod", name, "--for", "condition=Ready", "--timeout", "2m"]);
        shop.run(&["delete", "pod", name]);
        std::collections::BTreeSet::from_iter(asked.into_iter().chain(seen.try_iter()))
    };
    let by_kubelet = asked("bare", json!({"labels": {"weir.dev/inject": "disabled"}}));
    let targets = Vec::from_iter(by_kubelet.iter().map(|(target, _)| target));
    assert_eq!(targets, ["/a/next", "/a/start?q=\"x\"", "/bye"]);
    assert_eq!(asked("rewritten", json!({})), by_kubelet);
    assert_eq!(
        asked("kept", json!({"annotations": {"weir.dev/readiness-probe": "Keep"}})),
        by_kubelet
    );
}
