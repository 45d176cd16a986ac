//! What a refused caller is told, and what is counted.

use serde_json::{Value, json};

use crate::rig::*;

const ONE_AN_HOUR: &str = "limits: [{name: hourly, per: [IP], rate: 1/h}]";

fn from(client: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: shop\r\nX-Forwarded-For: {client}\r\n\r\n")
}

#[test]
fn a_refusal_is_a_429_that_names_the_limit_and_says_when_to_return() {
    let sidecar = Sidecar::before_plain_app(ONE_AN_HOUR, &[]);
    let mut wire = sidecar.send(GET);
    assert_eq!(wire.response().body, "ok");
    wire.send(GET);
    let Response { status, head, body } = wire.response();
    assert_eq!(status, 429);
    assert!((3500..=3600).contains(&header(&head, "retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!(header(&head, "cache-control"), Some("private, no-store"));
    assert_eq!(header(&head, "content-type"), Some("application/problem+json"));
    let body: Value = serde_json::from_str(&body).unwrap();
    assert_eq!((&body["status"], &body["limit"]), (&json!(429), &json!("hourly")));

    sidecar.await_metric(r#"weir_refusals_total{limit="hourly"} 1"#);
    sidecar.await_metric(r#"weir_requests_total{outcome="forwarded"} 1"#);
    sidecar.await_metric(r#"weir_app_latency_seconds_bucket{le="+Inf"} 1"#);
}

#[test]
fn a_client_that_sends_its_whole_body_before_it_reads_still_gets_its_refusal() {
    let sidecar = Sidecar::before_plain_app(ONE_AN_HOUR, &[]);
    let size = 8 << 20;
    let upload = format!(
        "PUT / HTTP/1.1\r\nHost: shop\r\nContent-Length: {size}\r\n\r\n{}",
        "a".repeat(size)
    );
    assert_eq!([sidecar.statuses(GET), sidecar.statuses(&upload)], [[200], [429]]);
}

#[test]
fn clients_are_told_apart_behind_a_trusted_proxy_only() {
    let trusting = format!("{ONE_AN_HOUR}\nclient: {{trustedProxies: [127.0.0.1]}}");
    for (spec, expected) in [(trusting.as_str(), [200, 429, 200]), (ONE_AN_HOUR, [200, 429, 429])] {
        let sidecar = Sidecar::before_plain_app(spec, &[]);
        let clients = ["203.0.113.7:50001", "203.0.113.7:50002", "203.0.113.8"];
        assert_eq!(clients.map(|client| sidecar.send(&from(client)).response().status), expected);
    }
}

#[test]
fn denied_clients_get_403_and_exempt_ones_are_never_limited() {
    let lists =
        "client: {trustedProxies: [127.0.0.1]}\ndeny: [198.51.100.0/24]\nexempt: [192.0.2.1]";
    let sidecar = Sidecar::before_plain_app(&format!("{ONE_AN_HOUR}\n{lists}"), &[]);
    let denied = sidecar.send(&from("198.51.100.9")).response();
    assert_eq!((denied.status, header(&denied.head, "retry-after")), (403, None));
    assert_eq!(sidecar.statuses(&from("192.0.2.1")), [200; 3]);
}

#[test]
fn shadow_mode_refuses_nothing_and_counts() {
    let sidecar = Sidecar::before_plain_app(&format!("{ONE_AN_HOUR}\nmode: Shadow"), &[]);
    assert_eq!(sidecar.statuses(GET), [200; 3]);
    sidecar.await_metric(r#"weir_shadow_refusals_total{limit="hourly"} 2"#);
}

#[test]
fn several_threads_admit_exactly_the_burst() {
    let sidecar =
        Sidecar::before_plain_app("tokenBucket: {rate: 1/h, burst: 100}", &["--threads", "4"]);
    let address = sidecar.address;
    let client = move || {
        let mut wire = Wire::to(address);
        let mut ask = || {
            wire.send(GET);
            wire.response().status
        };
        (0..50).filter(|_| ask() == 200).count()
    };
    let clients = [(); 8].map(|()| std::thread::spawn(client));
    assert_eq!(clients.into_iter().map(|client| client.join().unwrap()).sum::<usize>(), 100);
}

#[test]
fn a_request_waits_for_the_app_and_a_caller_who_leaves_frees_its_place() {
    let spec = "capacity: {perPod: 1000/s, concurrency: 1}\nleakyBucket: {maxWait: 60s}";
    let (sidecar, app) = Sidecar::with_app(spec);
    let mut first = sidecar.send(GET);
    let mut worker = app.accept();
    worker.head();
    let impatient = sidecar.send("GET /gone HTTP/1.1\r\nHost: shop\r\n\r\n");
    sidecar.await_metric("weir_queue_length 1.0");
    drop(impatient);
    sidecar.await_metric("weir_queue_length 0.0");
    let _patient = sidecar.send("GET /next HTTP/1.1\r\nHost: shop\r\n\r\n");
    sidecar.await_metric("weir_queue_length 1.0");

    worker.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
    assert_eq!(first.response().status, 204);
    assert!(app.accept().head().starts_with("GET /next "));
}

#[test]
fn a_target_or_host_that_a_limit_could_misread_gets_400_with_the_reason() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    let ask = |target, host| {
        sidecar.send(&format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")).response()
    };
    for (target, host, reason) in [
        ("login", "shop", "slash"),
        ("/", "shop:80:80", "host"),
        ("/", "shop:é", "host"),
        ("/", "user@shop", "host"),
        ("/", "[::1", "host"),
        ("http://shop:x/", "shop", "host"),
    ] {
        let answer = ask(target, host);
        assert!(
            answer.status == 400 && answer.body.contains(reason),
            "{target} {host}: {answer:?}"
        );
    }
    for host in ["", "shop.", "a_b:8080", "shop:", "[::1]:80", "10.0.0.1"] {
        assert_eq!(ask("/", host).status, 200, "{host}");
    }
}

#[test]
fn a_refusal_allows_only_the_origins_that_the_policy_or_that_hosts_app_did() {
    let (sidecar, app) = Sidecar::with_app(
        "limits: [{name: a, rate: 3/h}]\nresponse: {corsOrigins: ['HTTPS://Stated.example:443/']}",
    );
    let request = |host: &str, origin: &str| {
        format!("GET / HTTP/1.1\r\nHost: {host}\r\nOrigin: https://{origin}.example\r\n\r\n")
    };
    for (host, origin, allowed) in [
        ("api", "seen", "https://seen.example"),
        ("api", "other", "https://third.example"),
        ("open", "seen", "*"),
    ] {
        let (mut client, mut wire) = (sidecar.send(&request(host, origin)), app.accept());
        wire.head();
        wire.send(&OK.replacen(
            "\r\n",
            &format!("\r\nAccess-Control-Allow-Origin: {allowed}\r\nConnection: close\r\n"),
            1,
        ));
        assert_eq!(client.response().status, 200);
    }
    for (host, origin, allowed, credentials) in [
        ("api", "stated", Some("https://stated.example"), Some("true")),
        ("api", "seen", Some("https://seen.example"), None),
        ("open", "other", Some("*"), None),
        ("api", "other", None, None),
        ("api", "third", None, None),
        ("admin", "seen", None, None),
    ] {
        let Response { status, head, .. } = sidecar.send(&request(host, origin)).response();
        let [origin, with, exposed] = ["allow-origin", "allow-credentials", "expose-headers"]
            .map(|name| header(&head, &format!("access-control-{name}")));
        assert_eq!((status, origin, with), (429, allowed, credentials), "{head}");
        assert_eq!(exposed.is_some_and(|names| names.contains("Retry-After")), allowed.is_some());
    }
}
