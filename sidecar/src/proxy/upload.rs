//! A request's body: taken in before the app is given it, and then held to a minimum rate.
//!
//! A body that trickles would otherwise keep one of the app's workers for as long as it liked.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};
use weir_limiter::BodyTerms;

use crate::connection::Connection;
use crate::slow::{Gauge, Part, Patience, SlowClients, TICK};

/// Of each body.
const INTAKE_BYTES: usize = 64 << 10;
/// For all bodies. Past it, those that trickle give way; past twice as much, all that wait do.
const BUDGET_BYTES: usize = 16 << 20;
/// A body that holds no more than this is within the cost of its connection.
const FREE_BYTES: usize = 4 << 10;
/// A client may wait for the app before it sends: for a 100, an early refusal, or its turn in a
/// stream. So this many requests at a time go ahead of their bodies.
const MAX_HEAD_STARTS: usize = 3;
const HEAD_START_AFTER: Duration = Duration::from_millis(50);
/// For the app's 100. Some apps send none, and just read.
const CONTINUE_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("the request's body came too slowly")]
    TooSlow,
    #[error("the request's body is malformed or cut short")]
    Broken,
    #[error("too many bodies are being taken in")]
    NoRoom,
}

/// What the rest of the exchange can see of a body, once hyper has taken it.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub(super) bytes: AtomicU64,
    state: Mutex<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    fault: Option<Fault>,
    head_start: Option<Part>,
    /// Enough of it has come, or it has been given up on.
    has_arrived: bool,
    /// Set while the body is held back for the app's 100. Reading it would make hyper send its own.
    awaits_continue: bool,
    waker: Option<Waker>,
}

impl Progress {
    pub(super) fn fault(&self) -> Option<Fault> {
        self.state.lock().fault
    }

    pub(super) fn has_arrived(&self) -> bool {
        self.state.lock().has_arrived
    }

    pub(super) fn note_continue(&self) {
        let mut state = self.state.lock();
        state.awaits_continue = false;
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// While the app is answering, it is not left waiting for this body.
    pub(super) fn note_response(self: &Arc<Self>) -> Answering {
        self.note_continue();
        let lent = self.state.lock().head_start.take().map(|part| part.gauge());
        Answering { progress: self.clone(), lent }
    }

    fn end_head_start(&self) {
        let mut state = self.state.lock();
        (state.head_start, state.has_arrived) = (None, true);
    }
}

/// Lasts as long as the response. If the body still trickles then, it is a head start again.
pub(super) struct Answering {
    progress: Arc<Progress>,
    lent: Option<Gauge>,
}

impl Drop for Answering {
    fn drop(&mut self) {
        let mut state = self.progress.state.lock();
        if !state.has_arrived {
            state.head_start = self.lent.as_ref().map(|gauge| gauge.take(1));
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.progress.end_head_start();
    }
}

pub(super) struct Upload {
    rest: Incoming,
    has_ended: bool,
    /// Tells the connection that nothing of this body is left on it.
    is_read: Option<Arc<AtomicBool>>,
    taken: BytesMut,
    trailers: Option<HeaderMap>,
    room: Part,
    patience: Patience,
    holding: Option<[Part; 2]>,
    timer: Option<Pin<Box<Sleep>>>,
    slow: Arc<SlowClients>,
    pub(super) progress: Arc<Progress>,
}

impl Upload {
    pub(super) fn new(
        body: Incoming,
        terms: &BodyTerms,
        is_read: Option<Arc<AtomicBool>>,
        slow: Arc<SlowClients>,
    ) -> Self {
        let rate = if terms.is_guarded { terms.connections.min_body_rate } else { 0.0 };
        let start = terms.connections.header_timeout;
        Self {
            rest: body,
            has_ended: false,
            is_read,
            taken: BytesMut::new(),
            trailers: None,
            room: slow.buffered.take(0),
            patience: Patience::new(rate, start, 3 * start),
            holding: None,
            timer: None,
            slow,
            progress: Arc::default(),
        }
    }

    /// Pending until `delay` has passed since the call that began the wait.
    fn poll_delay(&mut self, delay: Duration, context: &mut Context<'_>) -> Poll<()> {
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(delay))).as_mut().poll(context));
        self.timer = None;
        Poll::Ready(())
    }

    fn poll_client(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let frame = ready!(Pin::new(&mut self.rest).poll_frame(context));
        let bytes =
            frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
        self.patience.note_progress(bytes, Instant::now);
        self.holding = None;
        self.has_ended = match &frame {
            Some(Ok(frame)) => frame.is_trailers() || self.rest.is_end_stream(),
            Some(Err(_)) => false,
            None => true,
        };
        if let Some(is_read) = self.is_read.as_ref().filter(|_| self.has_ended) {
            is_read.store(true, Relaxed);
        }
        let total = self.progress.bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        if self.has_ended || total >= INTAKE_BYTES as u64 {
            self.progress.end_head_start();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(|_| Fault::Broken)))
    }

    /// Returns for how long the client has sent nothing.
    fn check_rate(&mut self, now: Instant) -> Result<Duration, Fault> {
        let stalled = self.patience.wait(now);
        if self.patience.has_run_out(stalled) {
            self.slow.note_slow_body(now);
            return Err(Fault::TooSlow);
        }
        Ok(stalled)
    }

    fn try_head_start(&mut self, now: Instant) -> bool {
        let is_granted = self.slow.head_starts.total() < MAX_HEAD_STARTS && !self.slow.is_wary(now);
        if is_granted {
            self.progress.state.lock().head_start = Some(self.slow.head_starts.take(1));
        }
        is_granted
    }

    /// Leaves it to the app to ask for the body, where that puts the app at no risk.
    pub(super) fn defer_to_app(&mut self, is_guarded: bool) -> bool {
        let defers = !is_guarded || self.try_head_start(Instant::now());
        self.progress.state.lock().awaits_continue = defers;
        defers
    }

    /// Ends when the body is all here, or enough of it, or when it may go ahead without.
    pub(super) async fn take_in(&mut self, connection: &Connection) -> Result<(), Fault> {
        let is_small =
            self.rest.size_hint().exact().is_some_and(|size| size <= INTAKE_BYTES as u64);
        let (began, mut trickling) = (Instant::now(), None);
        let taking = poll_fn(|context| {
            while !self.has_ended && self.taken.len() < INTAKE_BYTES {
                if let Poll::Ready(frame) = self.poll_client(context) {
                    match frame.transpose()?.map(Frame::into_data) {
                        Some(Ok(data)) => self.taken.extend_from_slice(&data),
                        Some(Err(other)) => self.trailers = other.into_trailers().ok(),
                        None => {}
                    }
                    self.room.grow_to(self.taken.capacity());
                    continue;
                }
                let now = Instant::now();
                self.check_rate(now)?;
                let (waited, total) = (now - began, self.room.total());
                let is_crowded =
                    total > 2 * BUDGET_BYTES || total > BUDGET_BYTES && waited > 5 * TICK;
                if is_crowded && self.room.size() > FREE_BYTES {
                    return Poll::Ready(Err(Fault::NoRoom));
                }
                if waited >= HEAD_START_AFTER {
                    if !is_small && self.try_head_start(now) {
                        break;
                    }
                    trickling.get_or_insert_with(|| connection.mark_taking_in());
                }
                ready!(self.poll_delay((waited / 2).clamp(HEAD_START_AFTER, 5 * TICK), context));
            }
            Poll::Ready(Ok(()))
        });
        let result = taking.await;
        self.timer = None;
        result
    }

    fn poll_next(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        if !self.taken.is_empty() {
            self.room = self.slow.buffered.take(0);
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.taken).freeze()))));
        }
        if self.has_ended {
            return Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
        }
        let awaits_continue = {
            let mut state = self.progress.state.lock();
            state.waker = state.awaits_continue.then(|| context.waker().clone());
            state.awaits_continue
        };
        if awaits_continue {
            ready!(self.poll_delay(CONTINUE_WAIT, context));
            self.progress.note_continue();
        }
        loop {
            let frame = self.poll_client(context);
            if frame.is_ready() || self.patience.is_endless() {
                return frame;
            }
            let now = Instant::now();
            let stalled = self.check_rate(now)?;
            self.holding
                .get_or_insert_with(|| [self.slow.holders.take(1), self.slow.senders.take(1)]);
            if self.slow.must_shed(stalled, now) {
                return Poll::Ready(Some(Err(Fault::TooSlow)));
            }
            ready!(self.poll_delay(TICK, context));
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let upload = self.get_mut();
        let frame = ready!(upload.poll_next(context));
        if let Some(Err(fault)) = frame {
            upload.progress.state.lock().fault = Some(fault);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.taken.is_empty() && self.trailers.is_none()
    }

    /// A body of unknown length stays one, so that its framing and its trailers are kept.
    fn size_hint(&self) -> SizeHint {
        let left = self.rest.size_hint().exact();
        left.map(|left| SizeHint::with_exact(left + self.taken.len() as u64)).unwrap_or_default()
    }
}
