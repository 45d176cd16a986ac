//! Kubelet probes and hooks of a redirected port, made on the kubelet's behalf so that they spend no tokens.
//!
//! Anyone who can reach the admin port can ask. So the request is fixed by the pod's spec, only
//! pass or fail comes back, and callers share one result for a while. A hook's path has a secret.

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
use url::{Position, Url};
use weir_limiter::{Checker, Head};
use weir_protocol::bootstrap::{Check, Probe};

use crate::connection::Dial;

/// Half of the kubelet's shortest period, so it always gets a fresh result.
const RESULT_LIFETIME: Duration = Duration::from_millis(500);
/// As the kubelet.
const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 10 << 10;

type Health = Result<(), String>;
type Checked = (Instant, Health);

pub(crate) struct Prober {
    address: SocketAddr,
    url: Option<Url>,
    pub(crate) probe: Arc<Probe>,
    /// The sidecar's port for this one of the app's, and the addresses that the app is to see as they are.
    kubelet: Option<(u16, Vec<IpAddr>)>,
    /// For others, and for the kubelet: the app may answer the two differently.
    last: [Arc<Mutex<Option<Checked>>>; 2],
}

impl Prober {
    pub(crate) fn new(app: IpAddr, probe: Probe, kubelet: Option<(u16, Vec<IpAddr>)>) -> Self {
        let address = (app, probe.port).into();
        let url = if let Check::Http { path, .. } = &probe.check {
            url(address, path).ok()
        } else {
            None
        };
        Self { address, url, probe: Arc::new(probe), kubelet, last: Default::default() }
    }

    pub(crate) fn is_kept_on(&self, port: u16) -> bool {
        self.probe.is_kept && self.probe.port == port
    }

    /// Whether a request on the app's own port is this probe. `agent` is `None` for a trusted proxy's
    /// own request with no `User-Agent`, as Azure's Application Gateway sends.
    pub(crate) fn is_asked(&self, head: Head, agent: Option<&[u8]>) -> bool {
        let Check::Http { headers, .. } = &self.probe.check else { return false };
        let is_checker = |agent: &[u8]| {
            Checker::of(agent) == Some(Checker::Probe)
                || headers.iter().any(|(name, own)| {
                    name.eq_ignore_ascii_case("user-agent") && own.as_bytes() == agent
                })
        };
        let is_it = |url: &Url| {
            head.method() == "GET"
                && url.path() == head.path()
                && url.query().is_some() == head.query().is_some()
        };
        self.url.as_ref().is_some_and(is_it) && agent.is_none_or(is_checker)
    }

    pub(crate) async fn check(&self, asker: IpAddr) -> Health {
        let (asked, asker, address) = (Instant::now(), asker.to_canonical(), self.address);
        let dial = match &self.kubelet {
            Some((port, known))
                if known.contains(&asker) && asker.is_ipv4() == address.is_ipv4() =>
            {
                Dial::as_caller((asker, *port).into(), address.ip())
            }
            _ => Dial::plain(address),
        };
        let mut last = self.last[usize::from(dial.keeps_peer())].clone().lock_owned().await;
        if let Some((at, health)) = &*last
            && asked < *at + RESULT_LIFETIME
            && self.probe.hook.is_none()
        {
            return health.clone();
        }
        let probe = self.probe.clone();
        // On its own task, or a caller could hang up and ask again to get past the sharing.
        let checking = tokio::spawn(async move {
            let limit = Duration::from_secs(probe.timeout_seconds.into());
            let result =
                timeout(limit, run(address, dial, &probe.check)).await.context("the app is silent");
            let health = result.flatten().map_err(|error| format!("{error:#}"));
            *last = Some((Instant::now(), health.clone()));
            health
        });
        checking.await.map_err(|error| error.to_string())?
    }
}

async fn connect(dial: Dial) -> Result<TokioIo<TcpStream>> {
    Ok(TokioIo::new(dial.connect().await.context("connecting to the app")?))
}

async fn run(address: SocketAddr, dial: Dial, check: &Check) -> Result<()> {
    match check {
        Check::Tcp => connect(dial).await.map(drop),
        Check::Http { path, headers } => http(address, dial, path, headers).await,
        Check::Grpc { service } => grpc(address, dial, service).await,
    }
}

fn url(address: SocketAddr, path: &str) -> Result<Url> {
    Ok(format!("http://{address}/{}", path.strip_prefix('/').unwrap_or(path)).parse()?)
}

async fn http(app: SocketAddr, dial: Dial, path: &str, headers: &[(String, String)]) -> Result<()> {
    let mut url = url(app, path)?;
    for _ in 0..MAX_REDIRECTS {
        let address = SocketAddr::new(app.ip(), url.port_or_known_default().unwrap_or_default());
        let dial = if address == app { dial } else { Dial::plain(address) };
        let request = Request::get(&url[Position::BeforePath..Position::AfterQuery]);
        let mut request =
            headers.iter().fold(request, |r, (n, v)| r.header(n, v)).body(Empty::<Bytes>::new())?;
        let host = address.to_string();
        for (name, value) in [
            (HOST, &*host),
            (USER_AGENT, "kube-probe/weir"),
            (ACCEPT, "*/*"),
            (CONNECTION, "close"),
        ] {
            request.headers_mut().entry(name).or_insert(HeaderValue::from_str(value)?);
        }
        let (mut sender, connection) = http1::handshake(connect(dial).await?).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await?;
        let status = response.status();
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        // The kubelet takes a redirect to another host for a pass.
        let next = location.and_then(|location| url.join(location).ok());
        match next.filter(|next| next.host() == url.host() && next.scheme() == "http") {
            Some(next) if matches!(status.as_u16(), 301..=303 | 307 | 308) => url = next,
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

async fn grpc(address: SocketAddr, dial: Dial, service: &str) -> Result<()> {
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
        http2::handshake(TokioExecutor::new(), connect(dial).await?).await?;
    tokio::spawn(connection);
    let body = Limited::new(sender.send_request(request).await?.into_body(), MAX_BODY_BYTES);
    let body = body.collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    let status = HealthResponse::decode(body.get(5..).context("the health call failed")?)?.status;
    ensure!(status == SERVING, "the app's health status is {status}, not SERVING");
    Ok(())
}
