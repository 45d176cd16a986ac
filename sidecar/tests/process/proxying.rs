//! What passes through, passes through unchanged.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Body;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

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

#[tokio::test]
async fn grpc_keeps_its_trailers_and_a_refused_call_gets_status_8() {
    let (sidecar, app) =
        Sidecar::with_app("limits: [{name: rpc, match: {grpc: {method: Add}}, rate: 1/h}]");
    let metadata = "m".repeat(16 << 10);
    let trailers: HeaderMap = [("grpc-status", "0"), ("details", &metadata)]
        .into_iter()
        .map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap()))
        .collect();
    let sent = trailers.clone();
    app.0.set_nonblocking(true).unwrap();
    let app = tokio::net::TcpListener::from_std(app.0).unwrap();
    tokio::spawn(async move {
        let service = service_fn(move |_| {
            let body = Full::new(Bytes::from("reply"))
                .with_trailers(std::future::ready(Some(Ok(sent.clone()))));
            async { Ok::<_, Infallible>(http::Response::new(body)) }
        });
        let socket = TokioIo::new(app.accept().await.unwrap().0);
        hyper::server::conn::http2::Builder::new(TokioExecutor::new())
            .serve_connection(socket, service)
            .await
    });
    let socket = TokioIo::new(tokio::net::TcpStream::connect(sidecar.address).await.unwrap());
    let mut http2 = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    let (mut client, connection) =
        http2.max_header_list_size(64 << 10).handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let call = || {
        let request =
            Request::post("http://shop/shop.Cart/Add").header("content-type", "application/grpc");
        request.header("te", "trailers").body(Empty::<Bytes>::new()).unwrap()
    };

    let answer = client.send_request(call()).await.unwrap().into_body().collect().await.unwrap();
    assert_eq!(answer.trailers(), Some(&trailers));
    assert_eq!(answer.to_bytes(), "reply");

    let refusal = client.send_request(call()).await.unwrap();
    assert_eq!(
        (refusal.status().as_u16(), &refusal.headers()["grpc-status"]),
        (200, &"8".parse().unwrap())
    );
    assert!(refusal.headers().contains_key("grpc-retry-pushback-ms"));
    assert!(refusal.body().is_end_stream());
}
