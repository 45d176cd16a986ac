//! Kubelet probes of a redirected port, made on the kubelet's behalf so that they spend no tokens.
//!
//! Anyone who can reach the admin port can ask. So the request is fixed by the pod's spec, only
//! pass or fail comes back, and callers share one result for a while.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes};
use http::header::{ACCEPT, CONNECTION, CONTENT_TYPE, HOST, LOCATION, TE, USER_AGENT};
use http::{HeaderValue, Request};
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use weir_protocol::bootstrap::{Check, Probe};

/// Half of the kubelet's shortest period, so it always gets a fresh result.
const RESULT_LIFETIME: Duration = Duration::from_millis(500);
/// As the kubelet.
const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 10 << 10;

type Health = Result<(), String>;

pub(super) struct Prober {
    address: SocketAddr,
    probe: Arc<Probe>,
    last: Arc<Mutex<Option<(Instant, Health)>>>,
}

impl Prober {
    pub(super) fn new(app: IpAddr, probe: Probe) -> Self {
        Self { address: (app, probe.port).into(), probe: Arc::new(probe), last: Arc::default() }
    }

    pub(super) async fn check(&self) -> Health {
        let asked = Instant::now();
        let mut last = self.last.clone().lock_owned().await;
        if let Some((at, health)) = &*last
            && asked < *at + RESULT_LIFETIME
        {
            return health.clone();
        }
        let (address, probe) = (self.address, self.probe.clone());
        // On its own task, or a caller could hang up and ask again to get past the sharing.
        let checking = tokio::spawn(async move {
            let limit = Duration::from_secs(probe.timeout_seconds.into());
            let result =
                timeout(limit, run(address, &probe.check)).await.context("the app is silent");
            let health = result.flatten().map_err(|error| format!("{error:#}"));
            *last = Some((Instant::now(), health.clone()));
            health
        });
        checking.await.map_err(|error| error.to_string())?
    }
}

async fn connect(address: SocketAddr) -> Result<TokioIo<TcpStream>> {
    Ok(TokioIo::new(TcpStream::connect(address).await.context("connecting to the app")?))
}

async fn run(address: SocketAddr, check: &Check) -> Result<()> {
    match check {
        Check::Tcp => connect(address).await.map(drop),
        Check::Http { path, headers } => http(address, path, headers).await,
        Check::Grpc { service } => grpc(address, service).await,
    }
}

async fn http(address: SocketAddr, path: &str, headers: &[(String, String)]) -> Result<()> {
    let mut path = format!("/{}", path.strip_prefix('/').unwrap_or(path)).replace(' ', "%20");
    for _ in 0..MAX_REDIRECTS {
        let request = headers.iter().fold(Request::get(&path), |r, (n, v)| r.header(n, v));
        let mut request = request.body(Empty::<Bytes>::new())?;
        let host = address.to_string();
        for (name, value) in [
            (HOST, &*host),
            (USER_AGENT, "kube-probe/weir"),
            (ACCEPT, "*/*"),
            (CONNECTION, "close"),
        ] {
            request.headers_mut().entry(name).or_insert(HeaderValue::from_str(value)?);
        }
        let (mut sender, connection) = http1::handshake(connect(address).await?).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await?;
        let status = response.status();
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let local = location.map(|url| url.trim_start_matches(&format!("http://{address}")));
        match local.filter(|url| url.starts_with('/') && !url.starts_with("//")) {
            Some(next) if status.is_redirection() => path = next.into(),
            _ => {
                ensure!(
                    status.is_success() || status.is_redirection(),
                    "the app answered {status}"
                );
                // Read as the kubelet does, so that the app logs no broken pipe.
                _ = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await;
                return Ok(());
            }
        }
    }
    bail!("the app redirected {MAX_REDIRECTS} times")
}

/// `grpc.health.v1.HealthCheckRequest`.
#[derive(Message)]
struct HealthRequest {
    #[prost(string, tag = "1")]
    service: String,
}

/// `grpc.health.v1.HealthCheckResponse`.
#[derive(Message)]
struct HealthResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

async fn grpc(address: SocketAddr, service: &str) -> Result<()> {
    const SERVING: i32 = 1;
    let message = HealthRequest { service: service.into() }.encode_to_vec();
    // A gRPC frame: not compressed, then the length.
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    frame.extend(message);
    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .body(Full::new(Bytes::from(frame)))?;
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), connect(address).await?).await?;
    tokio::spawn(connection);
    let body = Limited::new(sender.send_request(request).await?.into_body(), MAX_BODY_BYTES);
    let body = body.collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    let status = HealthResponse::decode(body.get(5..).context("the health call failed")?)?.status;
    ensure!(status == SERVING, "the app's health status is {status}, not SERVING");
    Ok(())
}
