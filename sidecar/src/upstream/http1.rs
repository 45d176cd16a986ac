//! Asks the app in HTTP/1, for the requests of one client's connection.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::Pool;
use crate::codec::http1::head::{push_request, with_response};
use crate::codec::http1::{NoHead, Wire};
use crate::connection::{Dial, Socket};
use crate::exchange::{Edit, Extent, Failure, Request, Response, Upstream};
use crate::memory::Holder;

/// The kernel doubles it. The app is next door and needs no more, and left alone it would grow to
/// megabytes for each slow download.
const RECEIVE_BUFFER_BYTES: u32 = 64 << 10;

pub(crate) struct Caller<'a> {
    dial: &'a Dial,
    pool: &'a Pool,
    holder: Arc<Holder>,
    /// This client has signed in a connection, so none that it uses is ever shared.
    is_signed_in: bool,
    own: Option<Box<Socket>>,
    /// The connection was in use before, and the app has said nothing since.
    may_be_stale: bool,
    is_reusable: bool,
    has_pooled: bool,
}

impl<'a> Caller<'a> {
    pub(crate) fn new(dial: &'a Dial, pool: &'a Pool, holder: Arc<Holder>) -> Self {
        let (is_signed_in, own, may_be_stale, is_reusable, has_pooled) = Default::default();
        Self { dial, pool, holder, is_signed_in, own, may_be_stale, is_reusable, has_pooled }
    }

    /// Closes what its client has left in the pool, where that would only hold one of the app's workers.
    pub(crate) fn hang_up(self) {
        if let Some(socket) = self.has_pooled.then(|| self.pool.take(*self.dial)).flatten() {
            // The app reads an orderly end. The reset after it frees the port with no TIME_WAIT.
            socket.finish();
            socket.reset();
        }
    }
}

impl Upstream for Caller<'_> {
    const HALF_CLOSES: bool = true;
    type Link = Socket;
    type Stream = Wire;

    async fn connect(&mut self, is_retry: bool) -> Result<Socket, Failure> {
        let own = self.own.take().map(|own| *own).filter(Socket::is_quiet);
        let idle = own.or_else(|| (!is_retry).then(|| self.pool.take(*self.dial)).flatten());
        self.may_be_stale = idle.is_some();
        if let Some(mut socket) = idle {
            socket.attach(&self.holder);
            return Ok(socket);
        }
        Box::pin(super::connect(*self.dial, &self.holder, Some(RECEIVE_BUFFER_BYTES)))
            .await
            .map_err(Failure::Connect)
    }

    fn send(&mut self, socket: Socket, request: &Request, edit: &Edit) -> Result<Wire, Failure> {
        self.is_signed_in |= request.survey.signs_in_connection;
        let mut wire = Wire::new(socket, true, self.holder.charge(0));
        push_request(wire.output.begin(), request, edit);
        wire.is_chunked = request.body == Extent::Chunked;
        Ok(wire)
    }

    fn poll_response<T>(
        &mut self,
        wire: &mut Wire,
        request: &Request,
        context: &mut Context<'_>,
        hear: impl FnOnce(&Response) -> T,
    ) -> Poll<Result<T, Failure>> {
        let polled = wire.poll_head(context);
        let input = wire.socket.input();
        self.may_be_stale &= input.is_empty();
        let length = match polled {
            _ if input
                .iter()
                .zip(b"HTTP/")
                .any(|(sent, expected)| !sent.eq_ignore_ascii_case(expected)) =>
            {
                Err(Failure::Unusable("what it sent is not HTTP/1, which the client spoke"))
            }
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Ok(length)) => Ok(length),
            Poll::Ready(Err(NoHead::TooLarge)) => Err(Failure::Unusable("its head is too large")),
            Poll::Ready(Err(NoHead::Closed)) if self.may_be_stale => Err(Failure::Stale),
            Poll::Ready(Err(NoHead::Closed)) => Err(Failure::Closed),
        }?;
        let heard = with_response(&input[..length], request, |response| {
            wire.decoder.expect(response.body);
            self.is_reusable = !response.closes;
            if response.is_tunnel() {
                (wire.is_chunked, wire.finishes) = (false, true);
            }
            hear(response)
        });
        wire.socket.consume(length);
        Poll::Ready(heard)
    }

    fn half_close(&mut self, wire: &mut Wire) {
        wire.socket.finish();
    }

    fn release(&mut self, Wire { mut socket, .. }: Wire, is_request_whole: bool) {
        if !is_request_whole {
            return;
        }
        socket.detach();
        match self.is_reusable && socket.input().is_empty() {
            true if self.is_signed_in => self.own = Some(Box::new(socket)),
            true => {
                self.pool.keep(*self.dial, socket);
                self.has_pooled = true;
            }
            false => {}
        }
    }
}
