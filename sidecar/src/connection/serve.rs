//! Accepts connections within their caps.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hyper::server::conn::http1;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};
use weir_limiter::PeerTerms;

use super::activity::Activity;
use super::roster::Roster;
use super::{Accepted, Connection};
use crate::admission::Admission;
use crate::listener::Listener;
use crate::load::{Cut, Stats};
use crate::proxy::{MAX_HEAD_BYTES, MAX_HEADERS, Proxy};
use crate::sampled_log::SampledLog;
use crate::slow::{Gauge, SlowClients};

pub(crate) const MAX_STREAMS: u32 = 256;
/// For the admin port, the control stream and files.
const SPARE_DESCRIPTORS: u64 = 32;

/// What all ports share.
pub(crate) struct Server {
    pub(super) admission: Arc<Admission>,
    pub(crate) slow: Arc<SlowClients>,
    pub(super) stats: Arc<Stats>,
    pub(super) roster: Roster,
    pub(super) streams: Gauge,
    pub(super) tasks: TaskTracker,
    /// Since when the pod is being deleted.
    pub(super) retired: OnceLock<Instant>,
    pub(super) grown_buffers: Gauge,
    pub(super) draining: CancellationToken,
    /// The same, for the request path.
    pub(super) is_draining: AtomicBool,
    /// A third of the descriptors are left for connections to the app.
    most_by_descriptors: usize,
    pub(super) http1: http1::Builder,
    pub(super) foreign_log: SampledLog,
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
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            slow: Arc::new(SlowClients::new(admission.clone())),
            most_by_descriptors: (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 3 * 2).max(1)
                as usize,
            retired: OnceLock::new(),
            is_draining: AtomicBool::new(false),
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
        }
    }

    pub(crate) async fn serve(self: Arc<Self>, listener: Listener, proxy: Arc<Proxy>) {
        self.draining.run_until_cancelled(self.accept_all(listener, &proxy)).await;
        self.is_draining.store(true, Relaxed);
        self.wake_all();
    }

    async fn accept_all(self: &Arc<Self>, mut listener: Listener, proxy: &Arc<Proxy>) {
        loop {
            let (stream, peer) = listener.accept(|| _ = self.roster.drop_worst(None)).await;
            let peer = peer.ip().to_canonical();
            let terms = self.admission.gate.peer_terms(peer);
            if !self.may_connect(&terms, peer) {
                continue;
            }
            self.stats.connections_opened.add(1);
            let activity =
                Activity::new(&terms.connections, self.grown_buffers.take(0), Instant::now());
            let connection = Arc::new(Connection {
                server: self.clone(),
                terms,
                is_late: self.retired.get().is_some(),
                peer: Default::default(),
                activity: Mutex::new(activity),
                taking_in: Default::default(),
                entry: Default::default(),
                cut: Default::default(),
                is_cut: AtomicBool::new(false),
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
            // Boxed, it is copied once and not by each layer of the runtime.
            self.tasks.spawn(Box::pin(self.clone().converse(
                Accepted::Bare(stream),
                peer,
                connection,
                proxy.clone(),
            )));
            if is_over {
                // The dropped connection frees its descriptor only once its task has run.
                tokio::task::yield_now().await;
            }
        }
    }

    fn wake_all(&self) {
        self.roster.all().iter().for_each(|connection| connection.activity.lock().wake());
    }

    pub(super) fn may_connect(&self, terms: &PeerTerms, client: IpAddr) -> bool {
        let is_allowed = terms.connections.rate_per_ip.is_none()
            || self.admission.gate.admit_connection(terms, self.admission.now());
        if !is_allowed {
            self.note_cut(Cut::RatePerIp, client);
        }
        is_allowed
    }

    /// Goes on serving, but keeps no connection alive. The app stops before the sidecar does, and
    /// a client that was still connected then would get a 502.
    pub(crate) fn retire(&self) {
        if self.retired.set(Instant::now()).is_ok() {
            info!("the pod is terminating; connections are no longer kept alive");
            self.wake_all();
        }
    }

    pub(super) fn note_cut(&self, cut: Cut, peer: IpAddr) {
        self.stats.cuts[cut as usize].add(1);
        if self.cut_log.is_due() {
            warn!(reason = cut.as_str(), %peer, "closed a connection");
        }
    }
}
