//! A request's body on its way from hyper to the app, by the rules of its [`Intake`].

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep};
use weir_limiter::BodyTerms;

use super::intake::{Fault, INTAKE_BYTES, Intake};
use crate::connection::Connection;
use crate::slow::{SlowClients, TICK};

/// For the app's 100. Some apps send none, and just read.
const CONTINUE_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Upload {
    rest: Incoming,
    has_ended: bool,
    /// Tells the connection that nothing of this body is left on it.
    is_read: Option<Arc<AtomicBool>>,
    taken: BytesMut,
    trailers: Option<HeaderMap>,
    timer: Option<Pin<Box<Sleep>>>,
    pub(super) intake: Intake,
}

impl Upload {
    pub(super) fn new(
        body: Incoming,
        terms: &BodyTerms,
        is_read: Option<Arc<AtomicBool>>,
        slow: Arc<SlowClients>,
    ) -> Self {
        Self {
            rest: body,
            has_ended: false,
            is_read,
            taken: BytesMut::new(),
            trailers: None,
            timer: None,
            intake: Intake::new(terms, slow, Instant::now()),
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
        self.has_ended = match &frame {
            Some(Ok(frame)) => frame.is_trailers() || self.rest.is_end_stream(),
            Some(Err(_)) => false,
            None => true,
        };
        if let Some(is_read) = self.is_read.as_ref().filter(|_| self.has_ended) {
            is_read.store(true, Relaxed);
        }
        self.intake.note_bytes(bytes, self.has_ended);
        Poll::Ready(frame.map(|frame| frame.map_err(|_| Fault::Broken)))
    }

    /// Ends when the body is all here, or enough of it, or when it may go ahead without.
    pub(super) async fn take_in(&mut self, connection: &Connection) -> Result<(), Fault> {
        let (declared, mut trickling) = (self.rest.size_hint().exact(), None);
        let taking = poll_fn(|context| {
            while !self.has_ended && self.taken.len() < INTAKE_BYTES {
                if let Poll::Ready(frame) = self.poll_client(context) {
                    match frame.transpose()?.map(Frame::into_data) {
                        Some(Ok(data)) => self.taken.extend_from_slice(&data),
                        Some(Err(other)) => self.trailers = other.into_trailers().ok(),
                        None => {}
                    }
                    self.intake.hold(self.taken.capacity());
                    continue;
                }
                match self.intake.wait_for_more(
                    declared,
                    connection,
                    &mut trickling,
                    Instant::now(),
                )? {
                    Some(delay) => ready!(self.poll_delay(delay, context)),
                    None => break,
                }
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
            self.intake.hold(0);
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.taken).freeze()))));
        }
        if self.has_ended {
            return Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
        }
        if self.intake.progress.awaits_continue(context.waker()) {
            ready!(self.poll_delay(CONTINUE_WAIT, context));
            self.intake.progress.note_continue();
        }
        loop {
            let frame = self.poll_client(context);
            if frame.is_ready() || self.intake.is_endless() {
                return frame;
            }
            self.intake.wait_in_app(Instant::now())?;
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
            upload.intake.progress.note_fault(fault);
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
