//! Accepts connections within their caps, serves HTTP/1 or h2c on them, and drains them.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{debug, info, warn};
use weir_limiter::plan::ProxyProtocol;

use super::activity::Activity;
use super::preamble::{self, Foreign};
use super::roster::Roster;
use super::socket::Socket;
use super::watchdog::Alarm;
use super::{Connection, Peer};
use crate::admission::Admission;
use crate::listener::Listener;
use crate::load::{Cut, Stats};
use crate::proxy::{MAX_HEAD_BYTES, MAX_HEADERS, Proxy};
use crate::sampled_log::SampledLog;
use crate::slow::{Gauge, SlowClients};

pub(super) const MAX_STREAMS: u32 = 256;
/// Streams that a client resets before they are served. Past this its connection is closed.
const MAX_PENDING_RESETS: usize = 32;
/// For the admin port, the control stream and files.
const SPARE_DESCRIPTORS: u64 = 32;
const BAD_REQUEST: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// What all ports share.
pub(crate) struct Server {
    admission: Arc<Admission>,
    pub(crate) slow: Arc<SlowClients>,
    pub(super) stats: Arc<Stats>,
    pub(super) roster: Roster,
    pub(super) streams: Gauge,
    pub(super) tasks: TaskTracker,
    /// Since when the pod is being deleted.
    pub(super) retired: OnceLock<Instant>,
    grown_buffers: Gauge,
    draining: CancellationToken,
    /// A third of the descriptors are left for connections to the app.
    most_by_descriptors: usize,
    http1: http1::Builder,
    http2: http2::Builder<TokioExecutor>,
    foreign_log: SampledLog,
    cut_log: SampledLog,
}

impl Server {
    pub(crate) fn new(
        admission: Arc<Admission>,
        stats: Arc<Stats>,
        tasks: TaskTracker,
        draining: CancellationToken,
    ) -> Self {
        let mut http1 = http1::Builder::new();
        // hyper's own head timeout would also close idle connections. The watchdog tells them apart.
        http1
            .header_read_timeout(None)
            .max_buf_size(MAX_HEAD_BYTES)
            .max_header_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .preserve_header_case(true);
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        http2
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
            .max_send_buf_size(64 << 10)
            .max_header_list_size(MAX_HEAD_BYTES as u32);
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            slow: Arc::new(SlowClients::new(admission.clone())),
            most_by_descriptors: (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 3 * 2).max(1)
                as usize,
            retired: OnceLock::new(),
            roster: Roster::default(),
            streams: Gauge::default(),
            grown_buffers: Gauge::default(),
            foreign_log: SampledLog::default(),
            cut_log: SampledLog::default(),
            admission,
            stats,
            tasks,
            draining,
            http1,
            http2,
        }
    }

    pub(crate) async fn serve(self: Arc<Self>, mut listener: Listener, proxy: Arc<Proxy>) {
        let make_room = || _ = self.roster.drop_worst(None);
        while let Some((stream, peer)) =
            self.draining.run_until_cancelled(listener.accept(make_room)).await
        {
            let peer = peer.ip().to_canonical();
            let terms = self.admission.gate.peer_terms(peer);
            self.stats.connections_opened.add(1);
            let activity =
                Activity::new(&terms.connections, self.grown_buffers.take(0), Instant::now());
            let connection = Arc::new(Connection {
                server: self.clone(),
                terms,
                is_late: self.retired.get().is_some(),
                peer: Default::default(),
                http2: Default::default(),
                activity: Mutex::new(activity),
                taking_in: Default::default(),
                entry: Default::default(),
                cut: CancellationToken::new(),
            });
            self.roster.add(&connection);
            if !self.roster.assign(&connection, &terms) {
                self.note_cut(Cut::PerIp, peer);
                continue;
            }
            let is_over =
                self.roster.len() > self.most_by_descriptors.min(terms.connections.max as usize);
            if is_over {
                self.note_cut(Cut::Max, peer);
                if !self.roster.drop_worst(Some(&connection)) {
                    continue;
                }
            }
            self.tasks.spawn(self.clone().converse(stream, peer, connection, proxy.clone()));
            if is_over {
                // The dropped connection frees its descriptor only once its task has run.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Goes on serving, but keeps no connection alive. The app stops before the sidecar does, and
    /// a client that was still connected then would get a 502.
    pub(crate) fn retire(&self) {
        if self.retired.set(Instant::now()).is_ok() {
            info!("the pod is terminating; connections are no longer kept alive");
            self.roster.all().iter().for_each(|connection| connection.activity.lock().wake());
        }
    }

    fn note_cut(&self, cut: Cut, peer: IpAddr) {
        self.stats.cuts[cut as usize].add(1);
        if self.cut_log.is_due() {
            warn!(reason = cut.as_str(), %peer, "closed a connection");
        }
    }

    /// Reads up to the first request. Returns whether it is HTTP/2, and what was read of it.
    async fn open(
        &self,
        stream: &TcpStream,
        peer: IpAddr,
        connection: &Connection,
        port: u16,
    ) -> Option<(bool, Bytes)> {
        let terms = &connection.terms;
        if terms.is_trusted_proxy {
            // An ingress may open connections ahead of need.
            timeout(terms.connections.idle_timeout, stream.readable()).await.ok()?.ok()?;
        }
        let reading = preamble::read(stream, terms.proxy_protocol == ProxyProtocol::Required);
        let read = timeout(terms.connections.header_timeout, reading).await;
        let (preamble, unread) =
            match read.inspect_err(|_| self.note_cut(Cut::SlowHead, peer)).ok()?.ok()? {
                Ok(read) => read,
                Err(Foreign(what)) => {
                    let account = format!("port {port} was sent {what}");
                    if self.foreign_log.is_due() {
                        warn!(%peer, "{account}; Weir passes only plain HTTP");
                    }
                    self.stats.cuts[Cut::NotHttp as usize].add(1);
                    *self.stats.foreign_traffic.lock() = Some((Instant::now(), account));
                    _ = stream.try_write(BAD_REQUEST);
                    return None;
                }
            };
        let named =
            preamble.source.filter(|_| terms.is_trusted_proxy).map(|source| source.to_canonical());
        if let Some(client) = named
            && !self.roster.assign(connection, &self.admission.gate.peer_terms(client))
        {
            self.note_cut(Cut::PerIp, client);
            return None;
        }
        let address = named.unwrap_or(peer);
        connection.peer.get_or_init(|| Peer { address, text: address.to_string() });
        connection.activity.lock().is_http2 = preamble.is_http2;
        Some((preamble.is_http2, unread))
    }

    async fn converse(
        self: Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        connection: Arc<Connection>,
        proxy: Arc<Proxy>,
    ) {
        // A token of its own, so that polling it takes no lock that all connections share.
        let draining = self.draining.child_token();
        let opened = tokio::select! {
            biased;
            opened = self.open(&stream, peer, &connection, proxy.port()) => opened,
            () = connection.cut.cancelled() => None,
            () = draining.cancelled() => None,
        };
        let Some((is_http2, unread)) = opened else { return };
        let socket = TokioIo::new(Socket { stream, unread, connection: connection.clone() });
        let service = service_fn(|request| {
            // Boxed, so that an idle connection keeps no room for a request.
            let (proxy, exchange) = (proxy.clone(), connection.begin_exchange());
            Box::pin(async move { Ok::<_, Infallible>(proxy.handle(exchange, request).await) })
        });
        if is_http2 {
            let serving = Box::pin(self.http2.serve_connection(socket, service));
            self.supervise(serving, http2::Connection::graceful_shutdown, &connection, &draining)
                .await;
        } else {
            let serving = Box::pin(self.http1.serve_connection(socket, service).with_upgrades());
            self.supervise(
                serving,
                http1::UpgradeableConnection::graceful_shutdown,
                &connection,
                &draining,
            )
            .await;
        }
    }

    async fn supervise<C: Future<Output = hyper::Result<()>>>(
        &self,
        mut serving: Pin<Box<C>>,
        close: fn(Pin<&mut C>),
        connection: &Connection,
        draining: &CancellationToken,
    ) {
        let (mut cut, mut drain) = (pin!(connection.cut.cancelled()), pin!(draining.cancelled()));
        let (mut timer, mut is_closing) = (pin!(sleep(Duration::ZERO)), false);
        poll_fn(|context| {
            while cut.as_mut().poll(context).is_pending() {
                if let Poll::Ready(result) = serving.as_mut().poll(context) {
                    _ = result.inspect_err(
                        |error| debug!(%error, peer = connection.peer().text, "connection ended"),
                    );
                    break;
                }
                match connection.poll_alarm(timer.as_mut(), &self.slow, is_closing, context) {
                    Poll::Ready(Alarm::Gone) => break,
                    Poll::Ready(Alarm::Cut(cut)) => {
                        self.note_cut(cut, connection.peer().address);
                        break;
                    }
                    Poll::Pending if is_closing || drain.as_mut().poll(context).is_pending() => {
                        return Poll::Pending;
                    }
                    Poll::Ready(Alarm::Idle) | Poll::Pending => {
                        is_closing = true;
                        close(serving.as_mut());
                    }
                }
            }
            Poll::Ready(())
        })
        .await;
    }
}
