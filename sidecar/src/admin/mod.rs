//! The admin port: metrics, the sidecar's own health and hook, and the app's probes.

mod inspect;
mod metrics;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;
use weir_protocol::inspect::SNAPSHOT_PATH;

use crate::admission::Admission;
use crate::listener::Listener;
use crate::load::Stats;
use crate::memory::Budget;
use crate::probe::Prober;
use crate::server::Server;

/// Past this the oldest connection is closed, so that squatters cannot lock the kubelet out.
const MAX_CONNECTIONS: usize = 128;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The kubelet's word that the pod is being deleted. It comes with or without an operator.
pub(crate) struct PreStop {
    pub(crate) path: String,
    pub(crate) server: Arc<Server>,
}

pub(crate) struct Admin {
    admission: Arc<Admission>,
    stats: Arc<Stats>,
    registry: Registry,
    /// By their paths.
    probers: HashMap<String, Arc<Prober>>,
    pre_stop: Option<PreStop>,
    /// The runtime that serves requests.
    requests: Handle,
    draining: CancellationToken,
}

impl Admin {
    pub(crate) fn new(
        (admission, stats, budget): (Arc<Admission>, Arc<Stats>, Arc<Budget>),
        probers: Vec<Arc<Prober>>,
        pre_stop: Option<PreStop>,
        requests: Handle,
        draining: CancellationToken,
    ) -> Self {
        let mut registry = Registry::with_prefix("weir");
        registry.register_collector(Box::new(metrics::Metrics {
            admission: admission.clone(),
            stats: stats.clone(),
            budget,
        }));
        let probers =
            probers.into_iter().enumerate().map(|(index, it)| (it.probe.path(index), it)).collect();
        Self { admission, stats, registry, probers, pre_stop, requests, draining }
    }

    pub(crate) async fn serve(self, mut listener: Listener) {
        let admin = Arc::new(self);
        let mut open: Vec<AbortHandle> = Vec::new();
        loop {
            let (socket, peer) = listener.accept(|| false).await;
            let Ok(socket) = tokio::net::TcpStream::from_std(socket) else { continue };
            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                open.remove(0).abort();
            }
            let admin = admin.clone();
            let service = service_fn(move |request| {
                let admin = admin.clone();
                async move { Ok::<_, Infallible>(admin.answer(&request, peer.ip()).await) }
            });
            let serving = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(socket), service);
            open.push(tokio::spawn(serving).abort_handle());
        }
    }

    async fn answer(&self, request: &Request<Incoming>, peer: IpAddr) -> Response<Full<Bytes>> {
        let path = request.uri().path();
        if let Some(hook) = self.pre_stop.as_ref().filter(|hook| hook.path == path) {
            hook.server.retire();
            return text(StatusCode::OK, "ok");
        }
        let health = match (path, self.probers.get(path)) {
            (_, Some(prober)) => prober.check(peer).await,
            ("/ready", _) if self.draining.is_cancelled() => Err("draining".into()),
            ("/ready", _) => Ok(()),
            // Answered only once the request threads have had a turn.
            ("/live", _) => self.requests.spawn(async {}).await.map_err(|error| error.to_string()),
            ("/metrics", _) => return self.metrics(),
            _ if path.starts_with(SNAPSHOT_PATH) => return self.inspect(path, peer),
            _ => return text(StatusCode::NOT_FOUND, "try /metrics, /ready or /live"),
        };
        match health {
            Ok(()) => text(StatusCode::OK, "ok"),
            Err(why) => text(StatusCode::SERVICE_UNAVAILABLE, &why),
        }
    }

    fn metrics(&self) -> Response<Full<Bytes>> {
        let mut page = String::new();
        if let Err(error) = prometheus_client::encoding::text::encode(&mut page, &self.registry) {
            return text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string());
        }
        reply(StatusCode::OK, OPEN_METRICS, page)
    }

    fn inspect(&self, path: &str, peer: IpAddr) -> Response<Full<Bytes>> {
        if !inspect::may_see(peer) {
            return text(
                StatusCode::FORBIDDEN,
                "client data is shown only on loopback; see weir top",
            );
        }
        match inspect::answer(path, &self.admission, &self.stats) {
            Some(json) => reply(StatusCode::OK, "application/json", json),
            None => text(
                StatusCode::NOT_FOUND,
                "try /inspect, /inspect/incidents or /inspect/client/IP",
            ),
        }
    }
}

fn text(status: StatusCode, line: &str) -> Response<Full<Bytes>> {
    reply(status, "text/plain", format!("{line}\n"))
}

fn reply(status: StatusCode, kind: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
