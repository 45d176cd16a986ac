//! Generated messages must mean the same to hyper whether they come directly or through Weir.

use std::convert::Infallible;
use std::net::SocketAddr;

use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::runtime::Runtime;

use super::{End, Path, on};
use crate::rig::App;

const SEEDS: u64 = 150;
const SPEC: &str = "capacity: {perPod: 100000/s}\nconnections: {headerTimeout: 1h}";
/// hyper takes no folded line.
const PATHS: [Path; 5] = [Path::Plain, Path::Split, Path::Closing, Path::Old, Path::Http2];
/// A proxy may add these, or change them.
const OF_THE_HOP: [&str; 3] = ["connection", "transfer-encoding", "te"];

struct Message {
    fields: String,
    pieces: Vec<String>,
    trailers: String,
}

fn words(random: &mut SmallRng, from: &[&str], most: usize) -> String {
    (0..random.random_range(0..=most)).map(|_| *from.choose(random).unwrap()).collect()
}

fn fields(random: &mut SmallRng, most: usize) -> String {
    let names = ["x-a", "x-b", "x_c", "accept", "cookie", "set-cookie", "vary", "x-!#$%&'*+.^`~9"];
    let parts = ["a", "B", "0", ", ", ";q=1", "\"", "é", ":", "\t", "chunked", "\\", "%0d%0a"];
    let field = |_| {
        let value = words(random, &parts, 9).repeat(*[1, 1, 1, 90].choose(random).unwrap());
        format!("{} {}", names.choose(random).unwrap(), value.trim())
    };
    Vec::from_iter((0..most).map(field)).join("|")
}

impl Message {
    fn new(random: &mut SmallRng, path: Path, has_body: bool) -> Self {
        let parts = ["a", "0\r\n\r\n", "\r\n", "\n", "\0", "GET / HTTP/1.1\r\n\r\n", "é", "5\r\n"];
        let count = if has_body { random.random_range(0..5) } else { 0 };
        let piece = |_| words(random, &parts, 5).repeat(*[1, 1, 9, 150].choose(random).unwrap());
        let pieces = Vec::from_iter((0..count).map(piece));
        let (most, is_open) =
            (random.random_range(0..9), has_body && path != Path::Old && random.random());
        let (mut head, most) = (fields(random, most), random.random_range(0..3));
        if has_body && !is_open {
            head += &format!("|content-length {}", pieces.concat().len());
        }
        Self { fields: head, pieces, trailers: fields(random, if is_open { most } else { 0 }) }
    }

    fn send(&self, line: &str, end: &mut End, has_body: bool) {
        end.send_head(line, &self.fields, !has_body);
        if has_body {
            self.pieces.iter().for_each(|piece| end.send(piece));
            end.finish(&self.trailers);
        }
    }
}

async fn describe(line: String, head: HeaderMap, body: Incoming) -> String {
    let listed = |map: &HeaderMap| {
        let mut fields =
            Vec::from_iter(map.iter().filter(|it| !OF_THE_HOP.contains(&it.0.as_str())));
        fields.sort_by_key(|field| field.0.as_str());
        format!("{fields:?}")
    };
    let body = body.collect().await.unwrap();
    let trailers = listed(body.trailers().unwrap_or(&HeaderMap::new()));
    format!("{line} {} {trailers} {:?}", listed(&head), body.to_bytes())
}

/// It answers each request with all that it made of it.
fn start_mirror(app: &App) -> Runtime {
    let (runtime, listener) = (Runtime::new().unwrap(), app.0.try_clone().unwrap());
    listener.set_nonblocking(true).unwrap();
    runtime.spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            let service = service_fn(async |request: Request<Incoming>| {
                let (head, body) = request.into_parts();
                let line = format!("{} {} {:?}", head.method, head.uri, head.version);
                Ok::<_, Infallible>(Response::new(describe(line, head.headers, body).await))
            });
            tokio::spawn(async move {
                let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                _ = server.serve_connection(TokioIo::new(socket), service).await;
            });
        }
    });
    runtime
}

#[test]
fn a_request_means_the_same_to_the_app() {
    on(&PATHS, SPEC, |way| {
        let _mirror = start_mirror(&way.app);
        for seed in 0..SEEDS {
            let random = &mut SmallRng::seed_from_u64(seed);
            let method =
                ["GET", "POST", "PUT", "DELETE", "PATCH", "M-SEARCH"].choose(random).unwrap();
            let parts =
                ["a", "/", ".", "..", "%2F", "%", "?", "&", "=", ";", "+", "{", "~", ":", "@"];
            let (line, has_body) =
                (format!("{method} /{}", words(random, &parts, 12)), random.random());
            let message = Message::new(random, way.path, has_body);
            let [direct, through] = [way.app.address(), way.sidecar.address].map(|address| {
                let mut client = End::client(address, way.path);
                message.send(&line, &mut client, has_body);
                client.answer()
            });
            assert!(direct.0 == 200 && direct == through, "seed {seed}:\n{direct:?}\n{through:?}");
        }
    });
}

async fn fetch(address: SocketAddr, path: Path, method: &str) -> String {
    let socket = TokioIo::new(tokio::net::TcpStream::connect(address).await.unwrap());
    let request = Request::builder().method(method).uri("http://shop/").header("te", "trailers");
    let request = match path {
        Path::Old => request.version(http::Version::HTTP_10),
        _ => request,
    };
    let request = request.body(Full::<bytes::Bytes>::default()).unwrap();
    let response = if path == Path::Http2 {
        let (mut client, connection) =
            http2::handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(connection);
        client.send_request(request).await
    } else {
        let (mut client, connection) = http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        client.send_request(request).await
    };
    let (head, body) = response.unwrap().into_parts();
    describe(head.status.to_string(), head.headers, body).await
}

#[test]
fn a_response_means_the_same_to_the_client() {
    on(&PATHS, SPEC, |way| {
        let runtime = Runtime::new().unwrap();
        for seed in 0..SEEDS {
            let random = &mut SmallRng::seed_from_u64(seed);
            let status = *["200", "204", "206", "304", "404", "503", "799"].choose(random).unwrap();
            let (method, hints) =
                (*["GET", "GET", "HEAD"].choose(random).unwrap(), fields(random, 2));
            let has_hints = way.path != Path::Old && random.random();
            let has_body = method == "GET" && !["204", "304"].contains(&status);
            let mut message = Message::new(random, way.path, has_body);
            message.fields += if way.path == Path::Http2 { "" } else { "|connection close" };
            let [direct, through] = [way.app.address(), way.sidecar.address].map(|address| {
                let (fetched, mut app) =
                    (runtime.spawn(fetch(address, way.path, method)), way.accept());
                app.head();
                if has_hints {
                    app.send_head("103", &hints, false);
                }
                message.send(status, &mut app, has_body);
                runtime.block_on(fetched).unwrap()
            });
            assert_eq!(direct, through, "seed {seed}");
        }
    });
}
