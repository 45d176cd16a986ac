//! The short way for plain HTTP/1.1 requests, which nearly all are, and every flood is.
//!
//! A request is judged in the buffer that it was read into, and goes to the app from the same
//! task. So it costs two system calls if refused and four if served, and allocates nothing.
//! Any other request is handed to hyper with its bytes untouched.

mod framing;
mod relay;
mod request;
mod response;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use tokio::io::AsyncWriteExt;
use weir_limiter::{Head, Moment, Refusal};

use self::request::{Outline, Plain};
use super::Proxy;
use super::reply::{Dialect, Problem};
use super::timer::Timer;
use crate::admission::{Entry, Permit, Waiting};
use crate::buffer::Buffer;
use crate::connection::Socket;
use crate::proxy::wire::{date, push, push_field};

/// The client has left, or its connection must end.
struct Gone;

struct Express<'a> {
    proxy: &'a Proxy,
    socket: &'a mut Socket,
    is_closing: &'a AtomicBool,
    timer: Timer<'a>,
}

/// What is to be done next. The buffer holds what is to be sent.
enum Next<'a> {
    Forward(Permit<'a>),
    Wait(Waiting<'a>),
    /// And whether to close afterwards.
    Reply(bool),
}

impl Proxy {
    /// Serves plain requests. True if the socket has another kind waiting, and false at its end.
    pub(crate) async fn serve_plain(&self, socket: &mut Socket, is_closing: &AtomicBool) -> bool {
        let sleep = pin!(Timer::sleep());
        Express { proxy: self, socket, is_closing, timer: Timer::new(sleep) }.serve().await.is_ok()
    }
}

impl<'a> Express<'a> {
    async fn serve(&mut self) -> Result<(), Gone> {
        loop {
            let received = self.receive().await?;
            let mut rest = &received[..];
            while !rest.is_empty() {
                let mut out = Buffer::small();
                let Some((request, next)) = self.judge(rest, &mut out) else {
                    self.socket.unread = Some(Buffer::of(rest));
                    return Ok(());
                };
                self.socket.begin_plain_exchange();
                let closes = match next {
                    Next::Reply(closes) => self.send_last(&out, closes).await,
                    Next::Forward(permit) => self.forward(request, out, permit).await,
                    Next::Wait(waiting) => Box::pin(self.wait(rest, request, out, waiting)).await,
                };
                self.socket.end_plain_exchange();
                rest = &rest[request.length..];
                if closes? {
                    return Err(Gone);
                }
            }
        }
    }

    async fn receive(&mut self) -> Result<Buffer, Gone> {
        if let Some(unread) = self.socket.unread.take() {
            return Ok(unread);
        }
        let stream = self.socket.stream.watched().map_err(|_| Gone)?;
        poll_fn(|context| match relay::poll_bytes(stream, context) {
            Poll::Ready(read) => Poll::Ready(read.ok().filter(|read| !read.is_empty()).ok_or(Gone)),
            Poll::Pending if self.is_closing.load(Relaxed) => Poll::Ready(Err(Gone)),
            Poll::Pending => Poll::Pending,
        })
        .await
    }

    /// `None` unless `bytes` begin with a plain request.
    fn judge(&self, bytes: &[u8], out: &mut Vec<u8>) -> Option<(Outline, Next<'a>)> {
        let mut room = request::room();
        let (plain, admission) = (Plain::parse(bytes, &mut room)?, &self.proxy.admission);
        let (peer, now) = (self.socket.connection.peer(), admission.now());
        let next = match admission.try_enter(Head::Raw(&plain.head), peer.address, now) {
            Entry::In(permit) => Next::Forward(permit),
            Entry::Later(waiting) => Next::Wait(waiting),
            Entry::Out(refusal) => {
                return Some((plain.outline, Next::Reply(self.refuse(&plain, refusal, now, out))));
            }
        };
        let terms = admission.gate.header_terms();
        plain.write(&peer.text, |name| terms.is_private(name), out);
        Some((plain.outline, next))
    }

    async fn wait(
        &mut self,
        bytes: &[u8],
        request: Outline,
        mut out: Buffer,
        waiting: Waiting<'a>,
    ) -> Result<bool, Gone> {
        self.socket.connection.set_queued(waiting.is_queued());
        let entered = self.unless_gone(pin!(waiting.end())).await?;
        self.socket.connection.set_queued(false);
        match entered {
            Ok(permit) => self.forward(request, out, permit).await,
            Err(refusal) => {
                let closes = self.refuse_late(bytes, refusal, &mut out)?;
                self.send_last(&out, closes).await
            }
        }
    }

    /// Says whether the connection must close.
    async fn forward(
        &mut self,
        request: Outline,
        out: Buffer,
        permit: Permit<'a>,
    ) -> Result<bool, Gone> {
        match self.relay(request, out, permit).await? {
            Ok(closes) => Ok(closes),
            Err(problem) => {
                let mut out = Buffer::small();
                let closes =
                    self.write_problem(&problem, request, self.proxy.admission.now(), &mut out);
                self.send_last(&out, closes).await
            }
        }
    }

    fn refuse_late(&self, bytes: &[u8], refusal: Refusal, out: &mut Vec<u8>) -> Result<bool, Gone> {
        let mut room = request::room();
        out.clear();
        Ok(self.refuse(
            &Plain::parse(bytes, &mut room).ok_or(Gone)?,
            refusal,
            self.proxy.admission.now(),
            out,
        ))
    }

    fn refuse(&self, request: &Plain, refusal: Refusal, now: Moment, out: &mut Vec<u8>) -> bool {
        let problem = self.proxy.refuse(
            refusal,
            Head::Raw(&request.head),
            self.socket.connection.peer().address,
            now,
        );
        self.write_problem(&problem, request.outline, now, out)
    }

    fn write_problem(
        &self,
        problem: &Problem,
        request: Outline,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> bool {
        let status = problem.status(Dialect::Http);
        let reason = status.canonical_reason().unwrap_or_default();
        push(out, &[b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason.as_bytes(), b"\r\n"]);
        problem.fields(Dialect::Http, |name, value| push_field(out, name, value));
        push_field(out, "date", &date(now));
        let closes = self.announce_close(request, out);
        problem.with_body(Dialect::Http, |pieces| {
            let length: usize = pieces.iter().map(|piece| piece.len()).sum();
            push(
                out,
                &[b"content-length: ", itoa::Buffer::new().format(length).as_bytes(), b"\r\n\r\n"],
            );
            pieces
                .iter()
                .filter(|_| !request.is_head)
                .for_each(|piece| out.extend_from_slice(piece.as_bytes()));
        });
        closes
    }

    fn announce_close(&self, request: Outline, out: &mut Vec<u8>) -> bool {
        let closes =
            request.closes || self.is_closing.load(Relaxed) || self.socket.connection.is_retired();
        if closes {
            push_field(out, "connection", b"close");
        }
        closes
    }

    async fn send(&mut self, bytes: &[u8]) -> Result<(), Gone> {
        self.socket.write_all(bytes).await.map_err(|_| Gone)
    }

    /// For the end of a response. It hands back whether the connection `closes`.
    async fn send_last(&mut self, bytes: &[u8], closes: bool) -> Result<bool, Gone> {
        let rest = if closes { self.socket.stream.finish_with(bytes) } else { bytes };
        self.send(rest).await.map(|()| closes)
    }

    async fn unless_gone<T>(
        &mut self,
        mut work: impl Future<Output = T> + Unpin,
    ) -> Result<T, Gone> {
        poll_fn(|context| match Pin::new(&mut work).poll(context) {
            Poll::Ready(result) => Poll::Ready(Ok(result)),
            Poll::Pending => self.socket.poll_gone(context).map(|()| Err(Gone)),
        })
        .await
    }
}
