//! A connection to the app. Each client has its own, so that none can stall another's streams.

use std::io;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use tokio::net::TcpStream;

use super::frame::LARGEST;
use super::side::Side;
use crate::proxy::upstream::Upstream;

enum Socket<'a> {
    Connecting(BoxFuture<'a, io::Result<TcpStream>>),
    Open(TcpStream),
}

pub(super) struct Link<'a> {
    socket: Socket<'a>,
    pub(super) side: Side,
    /// The app has sent a GOAWAY.
    pub(super) is_leaving: bool,
    pub(super) has_answered: bool,
}

impl<'a> Link<'a> {
    /// Requests can be written at once. Some servers say nothing until they have seen one.
    pub(super) fn new(upstream: &'a Upstream) -> Self {
        let socket = Socket::Connecting(Box::pin(upstream.connect()));
        Self { socket, side: Side::app(), is_leaving: false, has_answered: false }
    }

    /// It takes no new streams, and is closed after its last.
    pub(super) fn is_retired(&self) -> bool {
        self.is_leaving || self.side.last_id == LARGEST
    }

    /// It has all the streams that the app has said it allows.
    pub(super) fn is_full(&self) -> bool {
        self.side.has_settings && self.side.streams().len() >= self.side.max_streams
    }

    /// The number of a new stream, if there is room for one now.
    pub(super) fn open(&mut self, key: usize) -> Option<u32> {
        let side = &mut self.side;
        (side.streams().len() < side.max_streams && side.out.room() > 0).then(|| {
            side.last_id = (side.last_id + 1) | 1;
            side.open(key);
            side.last_id
        })
    }

    /// After an error it must be dropped.
    pub(super) fn poll_open(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Socket::Connecting(connecting) = &mut self.socket {
            self.socket = Socket::Open(ready!(connecting.as_mut().poll(context))?);
        }
        Poll::Ready(Ok(()))
    }

    /// `None` while it connects.
    pub(super) fn parts(&mut self) -> Option<(&mut Side, &mut TcpStream)> {
        let Socket::Open(socket) = &mut self.socket else { return None };
        Some((&mut self.side, socket))
    }
}
