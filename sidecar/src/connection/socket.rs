//! A client's socket, which notes its own progress.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::activity::Activity;
use super::{Accepted, Connection, GROWN_BUFFERS_BYTES, USUAL_BUFFER_BYTES};
use crate::buffer::Buffer;

/// Closing on a client that is still sending resets the connection, and it may never see its answer.
/// So what it sends is thrown away for this long.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) struct Socket {
    pub(crate) stream: Accepted,
    /// What was read to tell the protocol by, or was read by the other of the two paths.
    pub(crate) unread: Option<Buffer>,
    pub(crate) connection: Arc<Connection>,
    pub(super) linger: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    /// Takes back the start of a next request, which hyper had read ahead.
    pub(super) fn put_back(self, ahead: &[u8]) -> Self {
        let mut unread = Buffer::of(ahead.trim_ascii_start());
        unread.extend_from_slice(self.unread.as_ref().map_or(&[], |rest| rest));
        Self { unread: Some(unread).filter(|unread| !unread.is_empty()), ..self }
    }

    pub(crate) fn begin_plain_exchange(&self) {
        let mut activity = self.connection.activity.lock();
        (activity.open, activity.has_been_served, activity.may_half_close) = (1, true, true);
    }

    /// All of the response has been written.
    pub(crate) fn end_plain_exchange(&self) {
        let mut activity = self.connection.activity.lock();
        (activity.open, activity.is_flushed, activity.is_quiet_anew) = (0, true, true);
    }

    /// Ready if a client that is owed an answer has left. It takes none of its bytes.
    pub(crate) fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Ok(stream) = self.stream.watched() else { return Poll::Ready(()) };
        let peeked = ready!(stream.poll_peek(context, &mut ReadBuf::new(&mut [0])));
        let mut activity = self.connection.activity.lock();
        match peeked {
            Ok(1..) => {}
            // The watchdog takes it from here.
            Ok(0) if activity.may_half_close => {
                _ = activity.half_closed.get_or_insert_with(Instant::now)
            }
            _ => return Poll::Ready(()),
        }
        Poll::Pending
    }
}

fn write_interim(
    stream: &mut TcpStream,
    activity: &mut Activity,
    context: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    while activity.is_flushed && !activity.interim.is_empty() {
        let written = ready!(Pin::new(&mut *stream).poll_write(context, &activity.interim))?;
        activity.interim = activity.interim.split_off(written);
    }
    Poll::Ready(Ok(()))
}

/// hyper grows its buffer when a read fills it, so this one never does.
pub(crate) fn poll_read_sparingly(
    stream: &mut TcpStream,
    context: &mut Context<'_>,
    buffer: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    let room = buffer.remaining().min(USUAL_BUFFER_BYTES - 1);
    let mut small = ReadBuf::new(buffer.initialize_unfilled_to(room));
    ready!(Pin::new(stream).poll_read(context, &mut small))?;
    let count = small.filled().len();
    buffer.advance(count);
    Poll::Ready(Ok(()))
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, unread, connection, .. } = self.get_mut();
        let mut activity = connection.activity.lock();
        let before = buffer.filled().len();
        if let Some(mut bytes) = unread.take() {
            // A head pins the buffer that hyper read it into, so little else should be in that.
            let count = bytes.len().min(buffer.remaining()).min(USUAL_BUFFER_BYTES / 2);
            buffer.put_slice(bytes.drain(..count).as_slice());
            *unread = Some(bytes).filter(|rest| !rest.is_empty());
        } else if activity.buffer.total() > GROWN_BUFFERS_BYTES {
            ready!(poll_read_sparingly(stream.watched()?, context, buffer))?;
        } else {
            ready!(Pin::new(stream.watched()?).poll_read(context, buffer))?;
        }
        let read = &buffer.filled()[before..];
        let is_answering = activity.open > 0 || !activity.is_flushed;
        if read.is_empty() && is_answering && activity.may_half_close {
            // The watchdog takes it from here.
            activity.half_closed.get_or_insert_with(Instant::now);
            return Poll::Pending;
        }
        activity.scan(read);
        let largest = read.len().max(activity.head.bytes);
        if largest >= USUAL_BUFFER_BYTES {
            activity.buffer.grow_to(2 * largest);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, connection, .. } = self.get_mut();
        let (stream, mut activity) = (stream.watched()?, connection.activity.lock());
        activity.is_write_blocked = true;
        ready!(write_interim(stream, &mut activity, context))?;
        activity.is_flushed = false;
        let written = ready!(match slices {
            // `send` is a shorter way through the kernel than `writev`.
            [only] => Pin::new(stream).poll_write(context, only),
            _ => Pin::new(stream).poll_write_vectored(context, slices),
        })?;
        (activity.is_write_blocked, activity.holding) = (false, None);
        activity.reader.note_progress(written, Instant::now);
        activity.half_closed = activity.half_closed.map(|_| Instant::now());
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes only once its own buffer is empty.
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, connection, .. } = self.get_mut();
        let mut activity = connection.activity.lock();
        (activity.is_flushed, activity.holds_frame) = (true, false);
        if std::mem::take(&mut activity.awaits_flush) {
            context.waker().wake_by_ref();
        }
        write_interim(stream.watched()?, &mut activity, context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, connection, linger, .. } = self.get_mut();
        let stream = stream.watched()?;
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
            let activity = connection.activity.lock();
            // An HTTP/2 client sends window updates for as long as it reads.
            if !activity.is_mid_request() && !activity.is_http2 {
                return Poll::Ready(Ok(()));
            }
        }
        let deadline = linger.get_or_insert_with(|| Box::pin(sleep(LINGER)));
        while deadline.as_mut().poll(context).is_pending() {
            let mut space = [0; USUAL_BUFFER_BYTES];
            let mut discarded = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut discarded))?;
            if discarded.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
