//! Asks the app in HTTP/2. Each client has its own links to it, so that none can stall another.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use h2::Reason;
use h2::client::{ResponseFuture, SendRequest};
use http::{Version, request};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::codec::http2::{
    CONNECTION_BYTES, Chunk, Http2Stream, MAX_STREAMS, SEND_BUFFER_BYTES, Transport,
};
use crate::connection::Dial;
use crate::exchange::{Edit, Extent, Failure, Fields, MAX_HEAD_BYTES, Request, Response, Upstream};
use crate::gauge::{Counted, Gauge};
use crate::memory::Holder;

/// Until the app has said how many it allows on a link.
const USUAL_STREAMS: usize = 100;
/// What a stream may hold of a response that its client has not taken.
const RESPONSE_WINDOW: u32 = 128 << 10;

type FailedDial = (Instant, io::Error);

/// One client's.
pub(crate) struct Links {
    dial: Dial,
    pub(crate) connection: Arc<Holder>,
    /// The app has sent a GOAWAY. The client is to be told, or it would never find a new pod.
    is_sent_away: Arc<AtomicBool>,
    /// With when and how connecting last failed, which is also the fate of all who were waiting.
    open: Mutex<(Vec<Link>, Option<FailedDial>)>,
}

struct Link {
    sender: SendRequest<Chunk>,
    state: Arc<LinkState>,
    task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(crate) struct LinkState {
    streams: Gauge,
    /// It takes no new streams, and ends after its last.
    is_retired: AtomicBool,
    has_answered: AtomicBool,
}

impl Links {
    pub(crate) fn new(dial: Dial, connection: Arc<Holder>) -> Self {
        Self { dial, connection, is_sent_away: Arc::default(), open: Mutex::default() }
    }

    pub(crate) fn is_sent_away(&self) -> bool {
        self.is_sent_away.load(Relaxed)
    }

    /// There are at most as many links as the client has had streams at once.
    async fn choose(&self) -> io::Result<(SendRequest<Chunk>, Arc<LinkState>)> {
        let asked = Instant::now();
        let (links, failure) = &mut *self.open.lock().await;
        let most = |link: &Link| link.sender.current_max_send_streams().max(1);
        let allowed = links.last().map_or(USUAL_STREAMS, most);
        links.retain(|link| !link.task.is_finished());
        let mut current = links.iter().filter(|link| !link.state.is_retired.load(Relaxed));
        if let Some(link) = current.find(|link| link.state.streams.total() < most(link)) {
            return Ok((link.sender.clone(), link.state.clone()));
        }
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| *at >= asked) {
            return Err(copy(error));
        }
        let opened = Box::pin(self.open_link(allowed)).await;
        let link = opened.inspect_err(|error| *failure = Some((Instant::now(), copy(error))))?;
        let chosen = (link.sender.clone(), link.state.clone());
        links.push(link);
        Ok(chosen)
    }

    async fn open_link(&self, streams: usize) -> io::Result<Link> {
        let holder = self.connection.clone();
        // The streams' windows bound what it receives. What did not fit in a small buffer would be
        // lost when an app closes right behind its last response.
        let socket = super::connect(self.dial, &holder, None).await?;
        let transport = Transport::new(socket, None, holder.clone());
        let handshake = h2::client::Builder::new()
            .initial_window_size(RESPONSE_WINDOW)
            // So wide that streams which stall leave room for the others.
            .initial_connection_window_size(2 * MAX_STREAMS * RESPONSE_WINDOW)
            .initial_max_send_streams(streams)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_local_error_reset_streams(None)
            .enable_push(false)
            .handshake(transport.clone());
        let (sender, mut link) = handshake.await.map_err(io::Error::other)?;
        let (state, mut probe) = (Arc::<LinkState>::default(), sender.clone());
        let (seen, is_sent_away) = (state.clone(), self.is_sent_away.clone());
        let mut charge = holder.charge(CONNECTION_BYTES);
        let task = tokio::spawn(poll_fn(move |context| {
            let ended = Pin::new(&mut link).poll(context);
            charge.set(CONNECTION_BYTES + transport.end_turn().socket.park());
            if let Poll::Ready(Err(error)) = probe.poll_ready(context) {
                seen.is_retired.store(true, Relaxed);
                if error.is_go_away() && error.is_remote() && !is_sent_away.swap(true, Relaxed) {
                    holder.wake();
                }
            }
            ended.map(drop)
        }));
        Ok(Link { sender, state, task: AbortOnDropHandle::new(task) })
    }
}

/// For one request.
pub(crate) struct Caller<'a> {
    links: &'a Links,
    head: &'a request::Parts,
    holder: Arc<Holder>,
    asking: Option<(ResponseFuture, Arc<LinkState>, Counted)>,
    may_be_stale: bool,
}

impl<'a> Caller<'a> {
    pub(crate) fn new(links: &'a Links, head: &'a request::Parts, holder: Arc<Holder>) -> Self {
        Self { links, head, holder, asking: None, may_be_stale: false }
    }

    fn blame(&self, error: &h2::Error) -> Failure {
        match error.reason() {
            // h2 fails only those streams with the app's GOAWAY that come after its last.
            Some(_) if error.is_remote() && error.is_go_away() => Failure::Untouched,
            Some(Reason::REFUSED_STREAM) if error.is_remote() => Failure::Untouched,
            Some(reason) if error.is_remote() => Failure::Reset(reason),
            Some(_) if error.is_reset() => Failure::Unusable("it breaks the rules of HTTP/2"),
            Some(_) => Failure::Unusable("what it sent is not HTTP/2, which the client spoke"),
            // That is how h2 tells of half a frame.
            None if error.get_io().is_some_and(|it| it.kind() == io::ErrorKind::Other) => {
                Failure::Closed
            }
            None if self.may_be_stale => Failure::Stale,
            None => Failure::Closed,
        }
    }
}

impl Upstream for Caller<'_> {
    type Link = (SendRequest<Chunk>, Arc<LinkState>);
    type Stream = Http2Stream;

    async fn connect(&mut self, _: bool) -> Result<Self::Link, Failure> {
        self.asking = None;
        self.links.choose().await.map_err(Failure::Connect)
    }

    fn send(
        &mut self,
        (mut sender, link): Self::Link,
        request: &Request,
        edit: &Edit,
    ) -> Result<Http2Stream, Failure> {
        let mut head = http::Request::new(());
        head.method_mut().clone_from(&self.head.method);
        head.uri_mut().clone_from(&self.head.uri);
        // This is left at HTTP/1.1, for which h2 does not insist on an authority.
        *head.headers_mut() = edit.apply(request.fields);
        let mut stream = Http2Stream::new(self.holder.charge(0), self.links.connection.clone());
        stream.has_sent_end = request.body == Extent::Absent;
        let (response, body) = sender.send_request(head, stream.has_sent_end).map_err(|_| {
            link.is_retired.store(true, Relaxed);
            Failure::Untouched
        })?;
        (stream.sender, self.may_be_stale) = (Some(body), link.has_answered.load(Relaxed));
        let counted = link.streams.count();
        self.asking = Some((response, link, counted));
        Ok(stream)
    }

    fn poll_response<T>(
        &mut self,
        stream: &mut Http2Stream,
        request: &Request,
        context: &mut Context<'_>,
        hear: impl FnOnce(&Response) -> T,
    ) -> Poll<Result<T, Failure>> {
        let (response, link, _) = self.asking.as_mut().ok_or(Failure::Closed)?;
        let head = match ready!(response.poll_informational(context)) {
            Some(interim) => interim.map(|interim| interim.into_parts().0),
            None => ready!(Pin::new(response).poll(context)).map(|response| {
                link.has_answered.store(true, Relaxed);
                let (head, body) = response.into_parts();
                stream.receiver = Some(body);
                head
            }),
        };
        let head = head.map_err(|error| self.blame(&error))?;
        self.may_be_stale = false;
        let fields = Fields::Parsed(&head.headers);
        let mut response = Response::check((head.status, ""), Version::HTTP_2, fields, request)?;
        if let Some(body) = &stream.receiver {
            response.body = if body.is_end_stream() { Extent::Absent } else { Extent::Open };
        }
        Poll::Ready(Ok(hear(&response)))
    }

    fn release(&mut self, _: Http2Stream, _: bool) {}
}
