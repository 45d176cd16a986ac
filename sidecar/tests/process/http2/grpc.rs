//! gRPC, between hyper on both sides.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use hyper::body::{Body, Frame};
use hyper::client::conn::http2::SendRequest;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::rig::*;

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

type Endless = StreamBody<futures::stream::Pending<Result<Frame<Bytes>, Infallible>>>;

/// An app that never answers `/open`, and that sends a GOAWAY after each `/last`.
fn start_app(app: App) {
    app.0.set_nonblocking(true).unwrap();
    let app = tokio::net::TcpListener::from_std(app.0).unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = app.accept().await {
            let last = std::sync::Arc::new(tokio::sync::Notify::new());
            let asked = last.clone();
            let service = service_fn(move |request: Request<_>| {
                let asked = asked.clone();
                async move {
                    match request.uri().path() {
                        "/open" => std::future::pending().await,
                        "/last" => asked.notify_one(),
                        _ => {}
                    }
                    Ok::<_, Infallible>(http::Response::new(Empty::<Bytes>::new()))
                }
            });
            let serving = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(socket), service);
            tokio::spawn(async move {
                let mut serving = std::pin::pin!(serving);
                tokio::select! {
                    _ = &mut serving => return,
                    () = last.notified() => serving.as_mut().graceful_shutdown(),
                }
                _ = serving.await;
            });
        }
    });
}

async fn client_of(sidecar: &Sidecar) -> SendRequest<Endless> {
    let socket = TokioIo::new(tokio::net::TcpStream::connect(sidecar.address).await.unwrap());
    let (client, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    client
}

fn stream(path: &str) -> Request<Endless> {
    let request =
        Request::post(format!("http://shop{path}")).header("content-type", "application/grpc");
    request.body(StreamBody::new(futures::stream::pending())).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_stream_gives_up_its_concurrency_and_the_apps_goaway_fails_no_call() {
    let (sidecar, app) = Sidecar::with_app(
        "capacity: {perPod: 1000/s, concurrency: 1}\nleakyBucket: {maxWait: 60s}",
    );
    start_app(app);
    let mut client = client_of(&sidecar).await;
    let _open = tokio::spawn(client.send_request(stream("/open")));
    sidecar.await_metric("weir_in_flight 1.0");
    for path in ["/last", "/next", "/last", "/next"] {
        let response = client.send_request(stream(path)).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers().get("grpc-status")),
            (200, None),
            "{path}"
        );
    }
}
