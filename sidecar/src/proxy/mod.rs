//! The request path.

mod body;
mod connection;
mod headers;
mod reply;
mod upstream;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use tracing::warn;

use self::body::Body;
use self::connection::Connection;
use self::reply::{Dialect, Problem};
use self::upstream::{Failure, Upstream};
use crate::admission::Admission;
use crate::load::Stats;

/// Bytes in the head of a request or a response, and in trailers.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// A failing app is logged at most this often, so that a flood is not a flood of logs.
const LOG_EVERY: Duration = Duration::from_secs(1);

/// One listening port and the app's port behind it.
pub(crate) struct Proxy {
    upstream: Arc<Upstream>,
    admission: Arc<Admission>,
    stats: Arc<Stats>,
    last_logged: Mutex<Option<Instant>>,
}

impl Proxy {
    pub(crate) fn new(upstream: SocketAddr, admission: Arc<Admission>, stats: Arc<Stats>) -> Self {
        let upstream = Arc::new(Upstream::new(upstream));
        Self { upstream, admission, stats, last_logged: Mutex::default() }
    }

    async fn handle(&self, from: &Arc<Connection>, request: Request<Incoming>) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let dialect = Dialect::of(&head);
        if head.method == Method::CONNECT {
            return Problem::NotAForwardProxy.reply(dialect);
        }
        let _permit = match self.admission.enter(&head, from.peer).await {
            Ok(permit) => permit,
            Err(refusal) => return Problem::Refused(refusal).reply(dialect),
        };
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let may_upgrade = headers::prepare_request(&mut head, &from.peer_text);

        let mut visit = Visit::begin(&self.stats);
        let mut response = match self.upstream.send(head, body, &from.http2).await {
            Ok(response) => response,
            Err(failure) => {
                visit.ended_as = Ending::Failed;
                self.log(&failure);
                return Problem::from(&failure).reply(dialect);
            }
        };
        visit.ended_as = Ending::Completed;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(client) = upgrade.filter(|_| may_upgrade) else {
                return Problem::BadGateway.reply(dialect);
            };
            from.tunnel(client, hyper::upgrade::on(&mut response));
        } else {
            headers::prepare_response(&mut response);
        }
        response
    }

    fn log(&self, failure: &Failure) {
        let mut last = self.last_logged.lock();
        if last.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            *last = Some(Instant::now());
            warn!(upstream = %self.upstream.address, "{failure}");
        }
    }
}

/// A request's time with the app, counted on drop so that a caller who leaves is counted too.
struct Visit<'a> {
    stats: &'a Stats,
    began: Instant,
    ended_as: Ending,
}

enum Ending {
    Completed,
    Failed,
    Abandoned,
}

impl<'a> Visit<'a> {
    fn begin(stats: &'a Stats) -> Self {
        stats.forwarded.add(1);
        Self { stats, began: Instant::now(), ended_as: Ending::Abandoned }
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.stats.latency.record(self.began.elapsed());
        match self.ended_as {
            Ending::Completed => self.stats.completed.add(1),
            Ending::Failed => self.stats.failed.add(1),
            Ending::Abandoned => self.stats.abandoned.add(1),
        }
    }
}
