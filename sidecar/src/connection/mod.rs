//! One client's connection, and what its requests can ask of it.

mod accepted;
mod activity;
mod converse;
mod head_scan;
mod preamble;
mod roster;
mod serve;
mod socket;
mod watchdog;

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use weir_limiter::PeerTerms;
use weir_limiter::plan::{Connections, ProxyProtocol};

use self::accepted::Accepted;
use self::activity::Activity;
pub(crate) use self::activity::UNSENT_BYTES;
use self::roster::Entry;
pub(crate) use self::serve::{MAX_STREAMS, Server};
pub(crate) use self::socket::{Socket, poll_read_sparingly};
use crate::load::Cut;
use crate::slow::Part;

/// hyper's first read buffer.
const USUAL_BUFFER_BYTES: usize = 8 << 10;
/// For all read buffers that have grown. Past it, no body grows one. Past twice as much, no head may.
const GROWN_BUFFERS_BYTES: usize = 16 << 20;

/// It counts as open until its requests and its tunnel have ended.
pub(crate) struct Connection {
    server: Arc<Server>,
    /// As they stood when it was accepted.
    terms: PeerTerms,
    /// It came when the pod was already terminating.
    is_late: bool,
    /// The socket's peer, or the one that a trusted PROXY header names.
    peer: OnceLock<Peer>,
    activity: Mutex<Activity>,
    /// Requests that are waiting for their body to trickle in.
    taking_in: AtomicU32,
    entry: Mutex<Option<Entry>>,
    is_cut: AtomicBool,
    /// Tells of that where no watchdog runs: before the first request, and in a tunnel.
    cut: Notify,
}

pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    pub(crate) text: String,
}

/// An HTTP/1 request, from its head to the end of its response.
pub(crate) struct Exchange {
    pub(crate) connection: Arc<Connection>,
    /// Its head had a `Content-Length`, whether or not hyper kept that.
    pub(crate) had_length: bool,
    /// To be set once all of its body, if it has one, has been read.
    pub(crate) body_is_read: Option<Arc<AtomicBool>>,
}

/// Marks a connection as one that trickles, until dropped.
pub(crate) struct TakingIn<'a>(&'a Connection);

static NOBODY: Peer =
    Peer { address: IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED), text: String::new() };

impl Connection {
    /// It is known before the first request is read.
    pub(crate) fn peer(&self) -> &Peer {
        self.peer.get().unwrap_or(&NOBODY)
    }

    fn cut(&self) {
        self.is_cut.store(true, Relaxed);
        self.activity.lock().wake();
        self.cut.notify_waiters();
    }

    async fn until_cut(&self) {
        let told = self.cut.notified();
        if !self.is_cut.load(Relaxed) {
            told.await;
        }
    }

    fn begin_exchange(self: &Arc<Self>, has_body: bool) -> Exchange {
        let mut activity = self.activity.lock();
        activity.open += 1;
        activity.has_been_served = true;
        activity.may_half_close = true;
        let had_length = activity.take_head();
        let body_is_read = has_body.then(Arc::default);
        activity.body_is_read.clone_from(&body_is_read);
        Exchange { connection: self.clone(), had_length, body_is_read }
    }

    pub(crate) fn terms(&self) -> &Connections {
        &self.terms.connections
    }

    /// It comes from a trusted proxy, and may carry many users' requests.
    pub(crate) fn is_shared(&self) -> bool {
        self.terms.is_trusted_proxy && self.terms.proxy_protocol == ProxyProtocol::Disabled
    }

    /// Its part in the HTTP/2 streams of all connections, which starts empty.
    pub(crate) fn count_streams(&self) -> Part {
        self.server.streams.take(0)
    }

    /// How an HTTP/2 connection stands, and whether it had a stream open or a new head since the last call.
    pub(crate) fn note_streams(
        &self,
        open: usize,
        had_open: bool,
        had_head: bool,
        unfinished_head: usize,
    ) {
        let mut activity = self.activity.lock();
        (activity.open, activity.unfinished_block) = (open as u32, unfinished_head);
        activity.has_been_served |= had_head;
        activity.is_quiet_anew |= open == 0 && (had_open || had_head);
        activity.buffer.resize(unfinished_head.saturating_sub(USUAL_BUFFER_BYTES));
        if had_head || unfinished_head == 0 {
            activity.head_began = None;
        }
    }

    pub(crate) fn note_cut(&self, cut: Cut) {
        self.server.note_cut(cut, self.peer().address);
    }

    /// All HTTP/2 streams together are held to the cap on connections.
    pub(crate) fn has_too_many_streams(&self) -> bool {
        self.server.streams.total() > self.terms.connections.max as usize + MAX_STREAMS as usize
    }

    /// A request that waits in the queue gives up its place as soon as its caller closes.
    pub(crate) fn set_queued(&self, is_queued: bool) {
        self.activity.lock().may_half_close = !is_queued;
    }

    pub(crate) fn mark_taking_in(&self) -> TakingIn<'_> {
        self.taking_in.fetch_add(1, Relaxed);
        self.server.stats.trickling.fetch_add(1, Relaxed);
        TakingIn(self)
    }

    fn is_taking_in(&self) -> bool {
        self.taking_in.load(Relaxed) > 0
    }

    /// `response` is a whole HTTP/1.1 head.
    pub(crate) fn send_interim(&self, response: &[u8]) {
        self.activity.lock().push_interim(response);
    }

    /// Call it before the final response. Says whether that should close the connection.
    pub(crate) fn prepare_to_respond(&self) -> bool {
        let mut activity = self.activity.lock();
        if !activity.is_flushed {
            // They would land in the middle of an earlier response.
            activity.interim.clear();
        }
        self.is_retired()
    }

    /// The pod is terminating, so no connection is kept alive.
    pub(crate) fn is_retired(&self) -> bool {
        self.server.retired.get().is_some()
    }
}

impl Exchange {
    pub(crate) fn note_frame(&self) {
        if self.connection.server.slow.is_frugal() {
            self.connection.activity.lock().holds_frame = true;
        }
    }

    /// Keeps hyper from queueing up a response. The connection is woken once it has been flushed.
    pub(crate) fn must_flush_first(&self) -> bool {
        self.connection.server.slow.is_frugal() && {
            let mut activity = self.connection.activity.lock();
            activity.awaits_flush = activity.holds_frame;
            activity.awaits_flush
        }
    }

    /// Joins the two sides once both have switched protocols.
    pub(crate) fn tunnel(self, client: OnUpgrade, app: OnUpgrade) {
        let connection = self.connection.clone();
        connection.activity.lock().may_half_close = false;
        connection.server.tasks.spawn(async move {
            let joined = async {
                if let Ok((client, app)) = tokio::try_join!(client, app) {
                    let (mut client, mut app) = (TokioIo::new(client), TokioIo::new(app));
                    _ = tokio::io::copy_bidirectional(&mut client, &mut app).await;
                }
            };
            let open = self;
            tokio::select! {
                () = joined => {}
                () = open.connection.until_cut() => {}
            }
        });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut activity = self.connection.activity.lock();
        activity.open -= 1;
        activity.quiet_since = Instant::now();
    }
}

impl Drop for TakingIn<'_> {
    fn drop(&mut self) {
        self.0.taking_in.fetch_sub(1, Relaxed);
        self.0.server.stats.trickling.fetch_sub(1, Relaxed);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.server.roster.remove(self);
        self.server.stats.connections_closed.add(1);
    }
}
