//! A TCP socket to a client or to the app, whose memory is charged to a holder.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, sendmsg, shutdown, sockopt};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use crate::gauge::Counted;
use crate::memory::{Buffer, Holder, LARGE_BYTES, queued_bytes};

/// Writing stops while the kernel has this much to send. It would otherwise take megabytes.
pub(crate) const UNSENT_BYTES: u32 = 32 << 10;
/// What a socket that is not being read fills up with, by the kernel's default.
const UNREAD_BYTES: usize = 128 << 10;
/// So little is left to the kernel when a socket is closed, with no questions asked.
const TRIFLE_BYTES: usize = 4 << 10;

/// Many connections bring one request, which is there when they are accepted. Those save the two
/// system calls that it takes for the runtime to watch a socket and to stop.
enum Stream {
    Bare(std::net::TcpStream),
    Watched(TcpStream),
    /// The runtime could not take it.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    Present,
    /// It has closed its sending side. Whether it still reads cannot be told without writing.
    HalfClosed,
    Gone,
    /// It has not been looked for, since a quick answer would make that needless.
    Unknown,
}

pub(crate) struct Socket {
    stream: Stream,
    /// `None` while it is in a pool.
    holder: Option<Arc<Holder>>,
    input: Buffer,
    /// So much of `input` has been consumed.
    start: usize,
    /// What came while it was not being read.
    news: PollFlags,
    is_blocked: bool,
    /// Since it was attached.
    written: usize,
    _descriptor: Counted,
}

impl Stream {
    fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        match self {
            Self::Bare(stream) => Ok(stream.as_fd()),
            Self::Watched(stream) => Ok(stream.as_fd()),
            Self::Lost => Err(ErrorKind::NotConnected.into()),
        }
    }

    fn watched(&mut self) -> io::Result<&mut TcpStream> {
        if let Self::Bare(_) = self
            && let Self::Bare(stream) = std::mem::replace(self, Self::Lost)
        {
            *self = Self::Watched(TcpStream::from_std(stream)?);
        }
        match self {
            Self::Watched(stream) => Ok(stream),
            Self::Bare(_) | Self::Lost => Err(ErrorKind::NotConnected.into()),
        }
    }
}

impl Socket {
    pub(crate) fn accepted(stream: std::net::TcpStream, holder: &Arc<Holder>) -> Self {
        Self::of(Stream::Bare(stream), holder)
    }

    pub(crate) fn connected(stream: TcpStream, holder: &Arc<Holder>) -> Self {
        Self::of(Stream::Watched(stream), holder)
    }

    fn of(stream: Stream, holder: &Arc<Holder>) -> Self {
        let (input, start, is_blocked, written) = Default::default();
        let (news, _descriptor) = (PollFlags::empty(), holder.budget.sockets.count());
        let mut socket =
            Self { stream, holder: None, input, start, news, is_blocked, written, _descriptor };
        socket.attach(holder);
        socket
    }

    pub(crate) fn attach(&mut self, holder: &Arc<Holder>) {
        _ = self.stream.descriptor().map(|socket| holder.add_socket(socket.as_raw_fd()));
        self.holder = Some(holder.clone());
    }

    /// What it has written is then sent even if it is dropped.
    pub(crate) fn detach(&mut self) {
        if let (Some(holder), Ok(socket)) = (self.holder.take(), self.stream.descriptor()) {
            holder.remove_socket(socket.as_raw_fd());
        }
        self.written = 0;
    }

    pub(crate) fn is_watched(&self) -> bool {
        !matches!(self.stream, Stream::Bare(_))
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub(crate) fn input(&self) -> &[u8] {
        &self.input[self.start..]
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.input.len() {
            (self.input, self.start) = Default::default();
        }
    }

    /// Reads what is there already, with no waiting. A later read tells of an error.
    pub(crate) fn read_now(&mut self) {
        let mut read = Buffer::large();
        if let Ok(socket) = self.stream.descriptor() {
            _ = recv(socket, spare_capacity(&mut read), RecvFlags::empty());
        }
        self.input = Buffer::of(&read);
    }

    /// Adds at most so many bytes to the input. Returns how many, which is zero at the end.
    pub(crate) fn poll_fill(
        &mut self,
        most: usize,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let stream = self.stream.watched()?;
        ready!(stream.poll_read_ready(context))?;
        ready!(self.holder.as_ref().map_or(Poll::Ready(()), |it| it.budget.poll_room(context)));
        let mut read = Buffer::large();
        let mut room = (&mut *read).limit(most.min(LARGE_BYTES));
        let count = ready!(poll_read_buf(std::pin::Pin::new(stream), context, &mut room))?;
        self.news.remove(PollFlags::IN);
        if self.input.is_empty() && count > 0 {
            self.input = read;
        } else {
            self.input.append(&read);
        }
        Poll::Ready(Ok(count))
    }

    /// Call it before the task sleeps. Returns the bytes that it holds meanwhile.
    pub(crate) fn park(&mut self) -> usize {
        if self.input.is_roomy_for(self.input().len()) {
            (self.input, self.start) = (Buffer::of(self.input()), 0);
        }
        // More can come at any time, faster than a review would see.
        self.input.capacity() + if self.news.contains(PollFlags::IN) { UNREAD_BYTES } else { 0 }
    }

    /// `is_last` holds the packet back, for [`Self::finish`] to put the end of the stream in it.
    pub(crate) fn poll_send(
        &mut self,
        slices: &[IoSlice<'_>],
        is_last: bool,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let flags =
            SendFlags::NOSIGNAL | if is_last { SendFlags::MORE } else { SendFlags::empty() };
        let write = |socket: BorrowedFd| match slices {
            // It is a shorter way through the kernel.
            [only] => send(socket, only, flags).map_err(io::Error::from),
            _ => sendmsg(socket, slices, &mut Default::default(), flags).map_err(io::Error::from),
        };
        loop {
            let sent = if self.is_blocked {
                let stream = self.stream.watched()?;
                ready!(stream.poll_write_ready(context))?;
                stream.try_io(Interest::WRITABLE, || write(stream.as_fd()))
            } else {
                write(self.stream.descriptor()?)
            };
            self.is_blocked = matches!(&sent, Err(error) if error.kind() == ErrorKind::WouldBlock);
            // Once this side is blocked, the one that feeds it fills up.
            let count = *sent.as_ref().unwrap_or(&UNREAD_BYTES);
            self.holder.iter().for_each(|holder| holder.suspect_queued(count));
            if !self.is_blocked {
                self.written = self.written.saturating_add(count);
                return Poll::Ready(sent);
            }
        }
    }

    pub(crate) fn finish(&self) {
        _ = self.stream.descriptor().map(|socket| shutdown(socket, Shutdown::Write));
    }

    /// For a socket that is not being read. It takes no system call while nothing comes.
    pub(crate) fn presence(&mut self, context: &mut Context<'_>) -> Presence {
        let Ok(stream) = self.stream.watched() else { return Presence::Gone };
        while !self.news.intersects(PollFlags::ERR | PollFlags::HUP) {
            // With something to read, the runtime has no more to say of reading. Each later packet
            // is told of as room to write, unless the writer is waiting for that itself.
            let (interest, is_ready) = match self.news.is_empty() {
                true => (Interest::READABLE, stream.poll_read_ready(context).is_ready()),
                false if self.is_blocked => (Interest::WRITABLE, false),
                false => (Interest::WRITABLE, stream.poll_write_ready(context).is_ready()),
            };
            if !is_ready {
                let is_closed = self.news.contains(PollFlags::RDHUP);
                return if is_closed { Presence::HalfClosed } else { Presence::Present };
            }
            _ = stream.try_io(interest, || {
                let mut asked = [PollFd::new(&*stream, PollFlags::IN | PollFlags::RDHUP)];
                poll(&mut asked, Some(&Timespec::default()))?;
                self.news = asked[0].revents();
                let is_readable = interest.is_readable() && !self.news.is_empty();
                if is_readable { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
            });
            self.holder.iter().for_each(|holder| holder.suspect_queued(1));
        }
        Presence::Gone
    }

    /// Whether more has come than the spare line end with which some peers follow a body.
    pub(crate) fn has_unread_text(&self) -> bool {
        let mut next = [b' '; 8];
        _ = self.stream.descriptor().map(|socket| recv(socket, &mut next, RecvFlags::PEEK));
        !self.input().iter().chain(&next).all(u8::is_ascii_whitespace)
    }

    /// For one in a pool. It takes no system call unless the app has closed it, or has spoken.
    pub(crate) fn is_quiet(&self) -> bool {
        let would_block = |error: io::Error| error.kind() == ErrorKind::WouldBlock;
        matches!(&self.stream, Stream::Watched(it) if it.try_read(&mut [0]).is_err_and(would_block))
    }

    /// Closed now, it would leave the kernel holding this, out of the budget's sight.
    pub(crate) fn has_unsent(&self) -> bool {
        let unsent = |socket: BorrowedFd| queued_bytes(socket.as_raw_fd()).unsent > TRIFLE_BYTES;
        self.written > TRIFLE_BYTES && self.stream.descriptor().is_ok_and(unsent)
    }

    /// Dropping it then throws away what is unsent, and tells the peer of an error.
    pub(crate) fn reset(&self) {
        let linger = |socket| sockopt::set_socket_linger(socket, Some(Duration::ZERO));
        _ = self.stream.descriptor().map(linger);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.has_unsent() {
            self.reset();
        }
        self.detach();
    }
}
