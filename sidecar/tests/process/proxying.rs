//! What passes through, passes through unchanged.

use crate::rig::*;

#[test]
fn a_request_arrives_as_sent_but_for_hop_by_hop_headers_and_the_peer() {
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
    assert_eq!(header(&head, "x-forwarded-for"), Some("198.51.100.9, 203.0.113.7, 127.0.0.1"));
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
fn bodies_stream_in_both_directions() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client =
        sidecar.send("POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n");
    let mut worker = app.accept();
    worker.head();
    worker.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    client.head();
    for word in ["one", "two"] {
        let chunk = format!("3\r\n{word}\r\n");
        client.send(&chunk);
        assert_eq!(worker.through(&chunk), chunk);
        worker.send(&chunk);
        assert_eq!(client.through(&chunk), chunk);
    }
}

#[test]
fn each_server_sent_event_is_passed_on_before_the_next_is_written() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let (mut client, mut worker) = (sidecar.send(GET), app.accept());
    worker.head();
    worker.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n");
    client.head();
    for event in ["data: one\n\n", "data: two\n\n"] {
        worker.send(event);
        assert!(client.through("\n\n").ends_with(event));
    }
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
fn when_the_app_closes_a_reused_connection_a_get_is_repeated_and_a_post_is_not() {
    for (method, is_repeated) in [("GET", true), ("POST", false)] {
        let (sidecar, app) = Sidecar::with_app(ROOMY);
        let mut client = sidecar.send(GET);
        let mut worker = app.accept();
        worker.head();
        worker.send(OK);
        client.response();
        client
            .send(&format!("{method} /again HTTP/1.1\r\nHost: shop\r\nContent-Length: 0\r\n\r\n"));
        worker.head();
        drop(worker);
        if is_repeated {
            let mut worker = app.accept();
            assert!(worker.head().starts_with("GET /again "));
            worker.send(OK);
        }
        assert_eq!(client.response().status, if is_repeated { 200 } else { 502 });
    }
}

#[test]
fn a_dead_app_gives_502_and_the_cause_is_logged() {
    // Bound, so that no other test can take the port, but not listening.
    let dead = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    dead.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let sidecar = Sidecar::start(ROOMY, dead.local_addr().unwrap().as_socket().unwrap(), &[]);
    assert_eq!(sidecar.statuses(GET), [502]);
    sidecar.logged("cannot connect to the app: Connection refused");
}

#[test]
fn a_silent_app_gives_504_and_the_cause_is_logged() {
    let (sidecar, _app) =
        Sidecar::with_app(&format!("{ROOMY}\nconnections: {{responseTimeout: 50ms}}"));
    assert_eq!(sidecar.statuses(GET), [504]);
    sidecar.logged("connections.responseTimeout");
}

#[test]
fn early_hints_come_before_the_response_is_ready() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = sidecar.send(GET);
    let mut worker = app.accept();
    for _ in 0..2 {
        worker.head();
        worker.send("HTTP/1.1 103 Early Hints\r\nlink: </a.css>\r\n\r\n");
        assert_eq!(client.head(), "HTTP/1.1 103 Early Hints\r\nlink: </a.css>\r\n\r\n");
        worker.send(&format!("HTTP/1.1 102 Processing\r\n\r\n{OK}"));
        assert_eq!([client.response().status, client.response().status], [102, 200]);
        client.send(GET);
    }
}

#[test]
fn the_app_decides_whether_a_client_may_continue() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let request =
        "PUT / HTTP/1.1\r\nHost: shop\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    let (mut client, mut worker) = (sidecar.send(request), app.accept());
    assert_eq!(header(&worker.head(), "expect"), Some("100-continue"));
    worker.send("HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(client.response().status, 401);

    let (mut client, mut worker) = (sidecar.send(request), app.accept());
    worker.head();
    worker.send("HTTP/1.1 100 Continue\r\n\r\n");
    assert_eq!(client.response().status, 100);
    client.send("body");
    assert_eq!(worker.through("body"), "body");
    worker.send(OK);
    assert_eq!(client.response().status, 200);
}

#[test]
fn an_early_response_reaches_a_client_that_is_still_uploading() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client =
        sidecar.send("PUT / HTTP/1.1\r\nHost: shop\r\nContent-Length: 99999999\r\n\r\nstart");
    let mut worker = app.accept();
    worker.head();
    worker.send("HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(client.response().status, 413);
}

#[test]
fn http_1_trailers_pass_in_both_directions() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let message =
        "Trailer: x-sum\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nx-sum: 7\r\n\r\n";
    let mut client =
        sidecar.send(&format!("POST / HTTP/1.1\r\nHost: shop\r\nTE: trailers\r\n{message}"));
    let mut worker = app.accept();
    worker.head();
    assert_eq!(worker.head(), "2\r\nok\r\n0\r\nx-sum: 7\r\n\r\n");
    worker.send(&format!("HTTP/1.1 200 OK\r\n{message}"));
    client.head();
    assert_eq!(client.head(), "2\r\nok\r\n0\r\nx-sum: 7\r\n\r\n");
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
fn the_app_learns_that_a_caller_has_gone() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let (client, mut worker) = (sidecar.send(GET), app.accept());
    worker.head();
    drop(client);
    assert!(worker.is_cut());
}

#[test]
fn ambiguous_framing_is_refused_and_never_reaches_the_app() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    for fields in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\ncontent-length: 5",
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: +5",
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
fn an_app_that_answers_first_still_gets_the_whole_upload() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let body = "a".repeat(40 << 20);
    let mut client = sidecar
        .send(&format!("PUT / HTTP/1.1\r\nHost: shop\r\nContent-Length: {}\r\n\r\n", body.len()));
    let mut worker = app.accept();
    worker.head();
    worker.send(OK);
    assert_eq!(client.response().status, 200);
    std::thread::scope(|scope| {
        scope.spawn(|| client.send(&body));
        std::io::Read::read_exact(&mut worker.0, &mut vec![0; body.len()]).unwrap();
    });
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
