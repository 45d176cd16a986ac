//! Frames for one peer. All that one turn produces goes out in one system call.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

use super::frame::{self, Code, HEAD_BYTES, MAX_PAYLOAD, flag, kind};
use super::hpack;
use super::window::{self, Outflow};
use crate::buffer::Buffer;

/// Bodies and new requests wait past this, or past the second while many clients are slow.
const FULL_BYTES: usize = 112 << 10;
const FRUGAL_BYTES: usize = 8 << 10;
/// Past this, nothing more is read that might need an answer.
const OVERFULL_BYTES: usize = 256 << 10;

pub(super) struct Outbox {
    /// `None` while empty, so that an idle connection holds none.
    bytes: Option<Buffer>,
    pub(super) window: Outflow,
    pub(super) is_frugal: bool,
    /// The peer has set the size of its table, and may insist on an answer.
    pub(super) owes_table_size: bool,
    /// Frames that the peer may send in reply to the heads and bodies put here.
    pub(super) earned: u32,
    /// In all: what the socket has taken, and what was put here of bodies.
    pub(super) written: u64,
    pub(super) body_bytes: u64,
}

impl Outbox {
    pub(super) fn new(preface: &[u8]) -> Self {
        let window = Outflow::new(window::DEFAULT_BYTES);
        let mut outbox = Self {
            bytes: None,
            window,
            is_frugal: false,
            owes_table_size: false,
            earned: 0,
            written: 0,
            body_bytes: 0,
        };
        outbox.buffer().extend_from_slice(preface);
        outbox
    }

    fn buffer(&mut self) -> &mut Vec<u8> {
        self.bytes.get_or_insert_with(Buffer::small)
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.as_ref().map_or(0, |bytes| bytes.len())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_none()
    }

    pub(super) fn room(&self) -> usize {
        if self.is_frugal { FRUGAL_BYTES } else { FULL_BYTES }.saturating_sub(self.len())
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.len() > OVERFULL_BYTES
    }

    pub(super) fn frame(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) {
        let bytes = self.bytes.get_or_insert_with(Buffer::small);
        bytes.make_room(HEAD_BYTES + payload.len());
        bytes.extend_from_slice(&frame::head(kind, flags, id, payload.len()));
        bytes.extend_from_slice(payload);
    }

    pub(super) fn settings(&mut self, settings: &[(u16, u32)]) {
        let pair =
            |(key, value): &(u16, u32)| [&key.to_be_bytes()[..], &value.to_be_bytes()].concat();
        self.frame(kind::SETTINGS, 0, 0, &Vec::from_iter(settings.iter().flat_map(pair)));
    }

    pub(super) fn reset(&mut self, id: u32, code: Code) {
        self.frame(kind::RST_STREAM, 0, id, &code.0.to_be_bytes());
    }

    pub(super) fn window_update(&mut self, id: u32, bytes: u32) {
        self.frame(kind::WINDOW_UPDATE, 0, id, &bytes.to_be_bytes());
    }

    pub(super) fn go_away(&mut self, last_id: u32, code: Code) {
        self.frame(kind::GOAWAY, 0, 0, [last_id, code.0].map(u32::to_be_bytes).as_flattened());
    }

    /// `write` puts the fields in.
    pub(super) fn head(&mut self, id: u32, ends: bool, write: impl FnOnce(&mut Vec<u8>)) {
        self.earned = self.earned.saturating_add(4);
        let (owes_table_size, start) = (std::mem::take(&mut self.owes_table_size), self.len());
        let (bytes, ends) = (self.buffer(), if ends { flag::END_STREAM } else { 0 });
        bytes.extend_from_slice(&[0; HEAD_BYTES]);
        bytes.extend(owes_table_size.then_some(hpack::NO_TABLE));
        write(bytes);
        let length = (bytes.len() - start - HEAD_BYTES).min(MAX_PAYLOAD);
        let rest = bytes.split_off(start + HEAD_BYTES + length);
        let (mut pieces, last_if) =
            (rest.chunks(MAX_PAYLOAD), |is_last| if is_last { flag::END_HEADERS } else { 0 });
        let head = frame::head(kind::HEADERS, ends | last_if(rest.is_empty()), id, length);
        bytes[start..][..HEAD_BYTES].copy_from_slice(&head);
        while let Some(piece) = pieces.next() {
            self.frame(kind::CONTINUATION, last_if(pieces.len() == 0), id, piece);
        }
    }

    /// Sends as much of `body` as one frame, both windows and the room allow, and says how much.
    /// The stream `ends` only if that is all of it.
    pub(super) fn body(&mut self, id: u32, window: &mut Outflow, body: &[u8], ends: bool) -> usize {
        let count =
            body.len().min(MAX_PAYLOAD).min(window.left()).min(self.window.left()).min(self.room());
        let ends = ends && count == body.len();
        if count > 0 || ends {
            self.frame(kind::DATA, if ends { flag::END_STREAM } else { 0 }, id, &body[..count]);
            window.spend(count);
            self.window.spend(count);
            self.body_bytes += count as u64;
            self.earned = self.earned.saturating_add(4 + count as u32 / 256);
        }
        count
    }

    /// For a peer that has gone. Says whether there was anything.
    pub(super) fn discard(&mut self) -> bool {
        self.bytes.take().is_some()
    }

    /// Says whether anything was written.
    pub(super) fn flush(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
    ) -> io::Result<bool> {
        let Some(bytes) = &mut self.bytes else { return Ok(false) };
        let mut written = 0;
        while written < bytes.len() {
            match Pin::new(&mut *socket).poll_write(context, &bytes[written..])? {
                Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
                Poll::Ready(count) => {
                    (written, self.written) = (written + count, self.written + count as u64)
                }
                Poll::Pending => {
                    bytes.drain(..written);
                    return Ok(written > 0);
                }
            }
        }
        self.bytes = None;
        Ok(true)
    }
}
