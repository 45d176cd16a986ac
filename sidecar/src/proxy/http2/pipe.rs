//! One direction of one stream: the body that has come from one side, until the other takes it.

use std::collections::VecDeque;

use weir_limiter::HeaderTerms;

use super::frame::Code;
use super::hpack::Fields;
use super::message;
use super::outbox::Outbox;
use super::window::{Inflow, Outflow};

/// A request's body is kept up to this size, in case the app asks for it to be sent again.
const MAX_KEPT_BYTES: usize = 16 << 10;

pub(super) struct Pipe {
    inflow: Inflow,
    pub(super) outflow: Outflow,
    bytes: VecDeque<u8>,
    /// So many of `bytes` were sent, and are kept. `None` once any has been let go.
    kept: Option<usize>,
    /// Those of `bytes` that still count against the sender's window.
    unfreed: usize,
    trailers: Option<Fields>,
    /// All that has been passed on.
    pub(super) passed: u64,
    /// The sender has ended it.
    pub(super) has_ended: bool,
    /// The receiver has been told so, or wants no more.
    pub(super) is_done: bool,
}

/// Why no more was sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Halt {
    Empty,
    /// Other streams get a frame first.
    Turn,
    OwnWindow,
    /// Its window or its socket.
    Connection,
}

impl Pipe {
    pub(super) fn new(inflow: u32, outflow: u32, keeps: bool) -> Self {
        Self {
            inflow: Inflow::new(inflow),
            outflow: Outflow::new(outflow),
            bytes: VecDeque::new(),
            kept: keeps.then_some(0),
            unfreed: 0,
            trailers: None,
            passed: 0,
            has_ended: false,
            is_done: false,
        }
    }

    /// The bytes that wait to be sent.
    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.kept.unwrap_or(0)
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity() + self.trailers.as_ref().map_or(0, |trailers| trailers.size)
    }

    /// Whether its head can end the stream.
    pub(super) fn is_void(&self) -> bool {
        self.has_ended && self.bytes.is_empty() && self.trailers.is_none()
    }

    /// Books a frame against the stream's window. Its bytes go to [`Self::push`] or [`Self::pass`].
    pub(super) fn admit(&mut self, bytes: usize, padding: usize, ends: bool) -> Result<(), Code> {
        if std::mem::replace(&mut self.has_ended, ends) {
            self.has_ended = true;
            return Err(Code::STREAM_CLOSED);
        }
        self.inflow.take(bytes + padding)?;
        self.inflow.free(padding);
        self.unfreed += bytes;
        Ok(())
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        if !self.is_done {
            self.bytes.extend(bytes);
        }
    }

    /// Sends what it can at once, which saves a copy, and holds the rest.
    pub(super) fn pass(&mut self, id: u32, bytes: &[u8], out: &mut Outbox) {
        if !self.bytes.is_empty() {
            return self.push(bytes);
        }
        let count = out.body(id, &mut self.outflow, bytes, self.has_ended);
        self.passed += count as u64;
        self.is_done = self.has_ended && count == bytes.len();
        self.push(&bytes[count..]);
    }

    pub(super) fn end_with(&mut self, trailers: Fields, ends: bool) -> Result<(), Code> {
        self.admit(0, 0, true)?;
        let is_sound = ends && message::are_trailers(&trailers);
        self.trailers = Some(trailers).filter(|_| is_sound);
        if is_sound { Ok(()) } else { Err(Code::PROTOCOL) }
    }

    /// Sends one frame at most, and the trailers after the last.
    pub(super) fn send(
        &mut self,
        id: u32,
        out: &mut Outbox,
        terms: impl FnOnce() -> HeaderTerms,
    ) -> Halt {
        if self.is_done {
            return Halt::Empty;
        }
        let ((front, back), start) = (self.bytes.as_slices(), self.kept.unwrap_or(0));
        let piece =
            if start < front.len() { &front[start..] } else { &back[start - front.len()..] };
        let ends = self.has_ended && self.trailers.is_none() && piece.len() == self.len();
        let count = out.body(id, &mut self.outflow, piece, ends);
        self.passed += count as u64;
        match &mut self.kept {
            Some(kept) if *kept + count <= MAX_KEPT_BYTES => *kept += count,
            _ => self.let_go(count),
        }
        match self.len() {
            0 if self.has_ended => {
                if let Some(trailers) = &self.trailers {
                    let terms = terms();
                    out.head(id, true, |out| message::write(trailers, &terms, out));
                }
                self.is_done = true;
                Halt::Empty
            }
            0 => Halt::Empty,
            _ if self.outflow.left() == 0 => Halt::OwnWindow,
            _ if count > 0 => Halt::Turn,
            _ => Halt::Connection,
        }
    }

    /// Of what was kept, and of `more` after that.
    pub(super) fn let_go(&mut self, more: usize) {
        self.bytes.drain(..self.kept.take().unwrap_or(0) + more);
        if self.bytes.is_empty() {
            self.bytes = VecDeque::new();
        }
    }

    /// Starts over, if nothing has been let go.
    pub(super) fn rewind(&mut self) -> bool {
        self.kept.as_mut().map(|kept| (*kept, self.is_done) = (0, false)).is_some()
    }

    /// The receiver wants no more.
    pub(super) fn abandon(&mut self) {
        (self.bytes, self.kept, self.trailers, self.is_done) = (VecDeque::new(), None, None, true);
    }

    /// Lets the sender go on, by as much as is no longer held.
    pub(super) fn free(&mut self, id: u32, sender: &mut Outbox) {
        let freed = self.unfreed.saturating_sub(self.len());
        self.unfreed -= freed;
        self.inflow.free(freed);
        if !self.has_ended
            && !self.is_done
            && let Some(bytes) = self.inflow.grant()
        {
            sender.window_update(id, bytes);
        }
    }
}
