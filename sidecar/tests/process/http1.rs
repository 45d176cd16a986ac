//! What only HTTP/1 has: spelling, framing, tunnels, and requests in a row.

use crate::rig::*;

#[test]
fn a_request_arrives_as_sent_but_for_hop_by_hop_headers() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = sidecar.send(
        "PUT /projects/team%2Fapp//x?q=%20 HTTP/1.1\r\nHost: shop\r\nX-MiXed: 1\r\nContent-Length: 4\r\n\
         X-Forwarded-For: 198.51.100.9\r\nX-Forwarded-For: 203.0.113.7\r\n\
         Connection: X-Hop, Content-Length\r\nX-Hop: 1\r\n\r\nbody",
    );
    let mut worker = app.accept();
    let head = worker.head();
    assert!(
        head.starts_with(
            "PUT /projects/team%2Fapp//x?q=%20 HTTP/1.1\r\nHost: shop\r\nX-MiXed: 1\r\n"
        )
    );
    assert!(
        head.ends_with("X-Forwarded-For: 198.51.100.9\r\nX-Forwarded-For: 203.0.113.7\r\n\r\n")
    );
    assert_eq!([header(&head, "x-hop"), header(&head, "connection")], [None, None]);
    assert_eq!(worker.through("body"), "body");
    worker.send(
        "HTTP/1.1 299 Fine\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 0\r\n\r\n",
    );
    assert!(
        client.head().starts_with("HTTP/1.1 299 Fine\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n")
    );
}

#[test]
fn the_app_is_shown_the_host_that_limits_saw() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let _client = sidecar.send("GET http://me@blog:81/a HTTP/1.1\r\nHost: shop\r\n\r\n");
    assert_eq!(header(&app.accept().head(), "host"), Some("blog:81"));
}

#[test]
fn a_websocket_handshake_as_firefox_sends_it_opens_a_tunnel() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = sidecar
        .send("GET /ws HTTP/1.1\r\nHost: shop\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut worker = app.accept();
    assert_eq!(header(&worker.head(), "upgrade"), Some("websocket"));
    worker.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello");
    assert_eq!(client.response().status, 101);
    assert_eq!(client.through("hello"), "hello");
    client.send("bye");
    drop(client);
    assert_eq!(worker.rest(), "bye");
}

#[test]
fn an_h2c_upgrade_cannot_tunnel_past_the_limits() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let _client =
        sidecar.send("GET / HTTP/1.1\r\nHost: shop\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n");
    assert_eq!(header(&app.accept().head(), "upgrade"), None);
}

#[test]
fn an_http_1_0_caller_is_served_with_no_chunks() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = sidecar.send("GET / HTTP/1.0\r\nHost: shop\r\n\r\n");
    let mut worker = app.accept();
    worker.head();
    worker.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n");
    assert_eq!(header(&client.head(), "transfer-encoding"), None);
    assert_eq!(client.rest(), "ok");
}

#[test]
fn a_close_is_announced_and_a_client_that_closes_its_sending_side_is_answered() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    let mut closing = sidecar.send("GET / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n");
    assert_eq!(header(&closing.response().head, "connection"), Some("close"));
    assert!(closing.is_cut());
    for request in [GET, "GET / HTTP/1.0\r\n\r\n"] {
        let mut client = sidecar.send(request);
        client.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(client.response().body, "ok");
        assert!(client.is_cut());
    }
}

#[test]
fn ambiguous_framing_is_refused_and_never_reaches_the_app() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    for fields in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\ncontent-length: 5",
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: +5",
        "Content-Length:",
        "Content-Length: 5\r\nContent-Length:",
        "Content-Length: 5, 6",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: identity\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding : chunked",
        "Transfer-Encoding:\r\n chunked",
        "Host: other\r\nContent-Length: 5",
        "Transfer-Encoding: chunked\r\n\r\n0x5\r\nhello",
    ] {
        let mut client = sidecar
            .send(&format!("POST / HTTP/1.1\r\nHost: shop\r\n{fields}\r\n\r\n0\r\n\r\n{GET}"));
        assert_eq!(client.response().status, 400, "{fields}");
        assert!(client.is_cut(), "{fields}");
    }
    sidecar.await_metric(r#"weir_requests_total{outcome="forwarded"} 0"#);

    for (length, status) in [("Content-Length: 5\r\n", 400), ("", 200)] {
        let post = format!(
            "POST / HTTP/1.1\r\nHost: shop\r\n{length}Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
        );
        let mut pipelining = sidecar.send(&format!("{GET}{post}"));
        assert_eq!([pipelining.response().status, pipelining.response().status], [200, status]);
    }
}

#[test]
fn heads_as_large_as_users_bring_pass_and_larger_ones_get_431() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    let fields = |count, size| {
        (0..count).map(|n| format!("x-{n}: {}\r\n", "v".repeat(size))).collect::<String>()
    };
    for (fields, status) in [
        (fields(200, 9), 200),
        (fields(1, 100_000), 200),
        (fields(300, 9), 431),
        (fields(1, 131_072), 431),
    ] {
        assert_eq!(
            sidecar.statuses(&format!("GET / HTTP/1.1\r\nHost: shop\r\n{fields}\r\n")),
            [status]
        );
    }
}

#[test]
fn requests_in_one_write_are_answered_in_order_on_one_connection_to_the_app() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let chunked =
        "POST /b HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nb\r\n0\r\n\r\n";
    let posted =
        "POST /a HTTP/1.1\r\nHost: shop\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n";
    let mut client = sidecar.send(&[posted, chunked].concat());
    let mut worker = app.accept();
    assert!(worker.head().starts_with("POST /a") && worker.head() == "GET / HTTP/1.1\r\n\r\n");
    worker.send(&OK.replace("200", "201"));
    assert!(worker.through("0\r\n\r\n").starts_with("POST /b"));
    worker.send(&OK.replace("200", "202"));
    assert_eq!([client.response().status, client.response().status], [201, 202]);

    client.send(GET);
    assert!(worker.head().starts_with("GET / "));
    worker.send(OK);
    assert_eq!(client.response().status, 200);
}

#[test]
fn a_body_that_ends_with_the_apps_connection_does_not_end_the_clients() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = sidecar.connect();
    for _ in 0..2 {
        client.send(GET);
        let mut worker = app.accept();
        worker.head();
        worker.send("HTTP/1.0 200 OK\r\n\r\nall of it");
        drop(worker);
        assert_eq!(header(&client.head(), "transfer-encoding"), Some("chunked"));
        assert_eq!(client.head(), "9\r\nall of it\r\n0\r\n\r\n");
    }
}

#[test]
fn what_an_app_sends_beyond_its_response_reaches_no_other_client() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut workers = Vec::new();
    for _ in 0..2 {
        let (mut client, mut worker) = (sidecar.send(GET), app.accept());
        worker.head();
        worker.send(&[OK, &OK.replace("200", "418")].concat());
        assert_eq!(client.response().status, 200);
        workers.push(worker);
    }
}

#[test]
fn a_response_that_browsers_accept_is_mended_and_passed() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let crowded = format!(
        "HTTP/1.1 200 OK\r\nA: b c\r\n{}Content-Length: 2\r\n\r\nok",
        "B: c\r\n".repeat(300)
    );
    for response in [
        &crowded,
        "http/2.0 200 OK\r\nA: b c\r\nTransfer-Encoding: identity\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nA: b c\r\nContent-Length:\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nA: b c\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nB: c\r\n d\r\n\r\n",
        "HTTP/1.1 200 OK\r\nA: b\r\n c\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200\r\nA : b c\r\nContent-Length: 2, 2\r\n\r\nok",
        "\r\nHTTP/1.1  200  OK\nA:b c\nno colon\n(bad): 1\nContent-Length:2\n\nok",
        "HTTP/1.1 200 \u{e9}\x01\r\nA: b\x01c\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nA: b c\r\nContent-Length: 1\r\nTransfer-Encoding: Chunked\r\n\r\n2 \nok\n0\n\n",
    ] {
        let (mut client, mut worker) = (sidecar.send("GET / HTTP/1.0\r\n\r\n"), app.accept());
        worker.head();
        worker.send(response);
        drop(worker);
        let head = client.head();
        assert!(head.starts_with("HTTP/1.1 200 ") && header(&head, "a") == Some("b c"), "{head}");
        assert_eq!(client.rest(), "ok", "{response}");
    }
}

#[test]
fn a_request_that_apps_accept_is_mended_and_passed() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    for (request, target) in [
        (&b"\r\nGET  /a#b  HTTP/1.1\nHost:shop\nA:  b c \n\n"[..], "/a"),
        (b"GET /caf\xe9?\x7f HTTP/1.1\r\nHost: shop\r\nA: b\x01c\r\n\r\n", "/caf%E9?%7F"),
        (b"GET /a HTTP/1.1 \r\nHost: shop\r\nX[a]: 1\r\nA: b c\r\n\r\n", "/a"),
        (b"GET HTTP://shop?a HTTP/1.1\r\nA: b\r\n c\r\nContent-Length: 0, 0\r\n\r\n", "/?a"),
    ] {
        let mut client = sidecar.connect();
        std::io::Write::write_all(client.0.get_mut(), request).unwrap();
        let head = app.accept().head();
        assert!(head.starts_with(&format!("GET {target} HTTP/1.1\r\n")), "{head}");
        assert_eq!([header(&head, "host"), header(&head, "a")], [Some("shop"), Some("b c")]);
    }
}
