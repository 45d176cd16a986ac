//! HTTP/2, frame by frame. One task serves a client's connection, all of its streams, and its link
//! to the app. So a request costs four system calls at most, and streams that come together share them.

mod frame;
mod from_app;
mod from_client;
mod holding;
mod hpack;
mod hub;
mod link;
mod message;
mod outbox;
mod pipe;
mod reader;
mod request;
mod response;
mod side;
mod stream;
mod window;

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use slab::Slab;
use tokio::io::AsyncWriteExt;
use tracing::debug;
use weir_limiter::Moment;

use self::frame::{Code, LARGEST, kind};
use self::holding::Holding;
use self::hub::Hub;
use self::outbox::Outbox;
use self::stream::Stream;
use super::Proxy;
use super::timer::Timer;
use crate::connection::{Connection, Socket};
use crate::load::Cut;
use crate::slow::Part;

/// After so many rounds of reading and writing, other connections get theirs.
const ROUNDS: usize = 4;
/// An idle connection keeps room for no more streams than this.
const SPARE_STREAMS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Open,
    /// The client has been told to open no more streams. Some may be on their way.
    Warned,
    Finishing,
    /// All that is left is to write why.
    Failed,
}

struct Session<'a> {
    hub: Hub<'a>,
    streams: Slab<Stream<'a>>,
    /// Its part in the streams of all clients.
    counted: Part,
    holding: Holding,
    life: Life,
    chatter_began: Moment,
    /// Since the connection was last told.
    has_heard_head: bool,
}

impl Proxy {
    pub(crate) async fn serve_http2(&self, socket: &mut Socket, is_closing: &AtomicBool) {
        let connection = socket.connection.clone();
        let sleep = pin!(Timer::sleep());
        let (mut session, mut timer) = (Session::new(self, &connection), Timer::new(sleep));
        socket.unread.take().into_iter().for_each(|unread| session.hear(&unread));
        let served = poll_fn(|context| {
            if is_closing.load(Relaxed) {
                session.warn();
            }
            let (before, served) =
                (session.streams.len(), session.poll(socket, &mut timer, context));
            session.report(before);
            served
        });
        if served.await.is_ok() {
            drop(session);
            _ = socket.shutdown().await;
        }
    }
}

impl<'a> Session<'a> {
    fn new(proxy: &'a Proxy, connection: &'a Connection) -> Self {
        Self {
            hub: Hub::new(proxy, connection),
            streams: Slab::new(),
            counted: connection.count_streams(),
            holding: Holding::default(),
            life: Life::Open,
            chatter_began: Moment::default(),
            has_heard_head: false,
        }
    }

    /// Ready once all is written that ever will be, or the client has gone.
    fn poll(
        &mut self,
        socket: &mut Socket,
        timer: &mut Timer,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        self.hub.client.out.is_frugal = self.hub.proxy.slow.is_frugal();
        for _ in 0..ROUNDS {
            let mut has_moved = false;
            if self.life != Life::Failed
                && !self.hub.client.out.is_overfull()
                && let Poll::Ready(input) =
                    self.hub.client.poll_input(socket.stream.watched()?, context)?
            {
                self.hear(&input);
                has_moved = true;
            }
            has_moved |= self.hear_apps(context);
            self.poll_queue(context);
            has_moved |= self.poll_timer(timer, context) | self.advance();
            let has_written =
                self.flush_apps(context) | self.hub.client.out.flush(&mut *socket, context)?;
            if has_written && !self.hub.stalled.is_empty() {
                self.hub.has_new_room = true;
                self.hub.read_clock();
            }
            if has_moved || has_written {
                self.watch_memory()?;
            }
            let is_ending = matches!(self.life, Life::Finishing | Life::Failed);
            if is_ending && self.streams.is_empty() && self.hub.outboxes().all(Outbox::is_empty) {
                return Poll::Ready(Ok(()));
            }
            if !has_moved && !has_written {
                return Poll::Pending;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    fn hear(&mut self, input: &[u8]) {
        let Err(code) = self.hear_client(input) else { return };
        debug!(
            code = code.0,
            peer = self.hub.connection.peer().text,
            "closed an HTTP/2 connection"
        );
        if code == Code::ENHANCE_YOUR_CALM {
            self.hub.connection.note_cut(Cut::FrameFlood);
        }
        if self.life != Life::Finishing {
            self.hub.client.out.go_away(self.hub.client.last_id, code);
        }
        self.streams.clear();
        self.hub.links.clear();
        self.life = Life::Failed;
    }

    /// The answer to the ping comes after every stream that the client opened unwarned.
    fn warn(&mut self) {
        if self.life == Life::Open {
            self.hub.client.out.go_away(LARGEST, Code::NONE);
            self.hub.client.out.frame(kind::PING, 0, 0, &[0; 8]);
            self.life = Life::Warned;
        }
    }

    fn take_no_more(&mut self) {
        if matches!(self.life, Life::Open | Life::Warned) {
            self.hub.client.out.go_away(self.hub.client.last_id, Code::NONE);
            self.life = Life::Finishing;
        }
    }

    fn poll_queue(&mut self, context: &mut Context<'_>) {
        let mut queued = std::mem::take(&mut self.hub.queued);
        queued.retain(|key| {
            let Some(stream) = self.streams.get_mut(*key) else { return false };
            stream.poll_queue(&mut self.hub, context).map(|()| self.hub.due.push(*key)).is_pending()
        });
        self.hub.queued = queued;
    }

    /// Says whether it was due.
    fn poll_timer(&mut self, timer: &mut Timer, context: &mut Context<'_>) -> bool {
        let admission = &self.hub.proxy.admission;
        let is_due = self
            .hub
            .next_look
            .is_some_and(|due| timer.poll_until(due, admission, context).is_ready());
        if is_due {
            self.hub.next_look = None;
            self.hub.read_clock();
            self.streams.iter().for_each(|(key, _)| self.hub.due.push(key));
        }
        is_due
    }

    /// Gives each stream that has news its turn. Says whether any had.
    fn advance(&mut self) -> bool {
        let mut has_news = false;
        while let Some(key) = self.hub.next_turn() {
            has_news = true;
            self.advance_stream(key);
        }
        has_news
    }

    fn advance_stream(&mut self, key: usize) {
        if let Some(stream) = self.streams.get_mut(key)
            && !stream.advance(&mut self.hub)
        {
            self.hub.client.close(stream.id);
            self.hub.queued.retain(|queued| *queued != key);
            self.streams.remove(key);
        }
    }

    /// For frames that the sockets have not taken.
    fn watch_memory(&mut self) -> io::Result<()> {
        let (bytes, passed) = self
            .hub
            .outboxes()
            .fold((0, 0), |(bytes, passed), out| (bytes + out.len(), passed + out.written));
        if self.holding.must_go(bytes, passed, &mut self.hub) {
            self.hub.connection.note_cut(Cut::Memory);
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(())
    }

    /// `before` is how many streams were open at the last report.
    fn report(&mut self, before: usize) {
        let (open, has_heard_head) = (self.streams.len(), std::mem::take(&mut self.has_heard_head));
        self.counted.resize(open);
        if open == 0 && self.streams.capacity() > SPARE_STREAMS {
            self.streams = Slab::new();
        }
        let unfinished_head =
            if self.life == Life::Failed { 0 } else { self.hub.client.unfinished_head() };
        self.hub.connection.note_streams(open, before > 0, has_heard_head, unfinished_head);
    }
}
