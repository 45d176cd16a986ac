//! One HTTP/2 connection, to the client or to the app. It settles what concerns the connection
//! itself, and turns the rest into events for its streams.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::frame::{Code, Frame, LARGEST, MAX_PAYLOAD, PREFACE, flag, kind, setting};
use super::hpack::{Decoder, Fields};
use super::outbox::Outbox;
use super::window::{self, Inflow};
use crate::buffer::Buffer;
use crate::connection::MAX_STREAMS;
use crate::proxy::MAX_HEAD_BYTES;

/// What the client and the app may send ahead on each stream.
pub(super) const REQUEST_WINDOW: u32 = 256 << 10;
pub(super) const RESPONSE_WINDOW: u32 = 128 << 10;
/// It is opened again as soon as bytes are read, so a stream that waits takes nothing from others.
const CONNECTION_WINDOW: u32 = 16 << 20;
/// Until the app has said. RFC 9113 asks it for at least so many.
const USUAL_STREAMS: usize = 100;
/// Of a head as it is sent.
const MAX_BLOCK_BYTES: usize = 2 * MAX_HEAD_BYTES;
/// Frames in a second that no request or response accounts for. No limit would see them.
const MAX_CHATTER: u32 = 20_000;

pub(super) enum Event<'a> {
    Stream(u32, News<'a>),
    /// The window of each stream changes by so much, and there may be room for more streams.
    Settings(i64),
    /// The connection's window has grown.
    Room,
    /// Streams with a higher number were not worked on.
    GoAway(u32),
    Pong,
}

pub(super) enum News<'a> {
    Head { fields: Fields, ends: bool },
    Body { bytes: &'a [u8], padding: usize, ends: bool },
    Credit(u32),
    Reset(Code),
}

/// A head that goes on in a further frame.
struct Block {
    id: u32,
    ends: bool,
    bytes: Vec<u8>,
}

pub(super) struct Side {
    pub(super) out: Outbox,
    inflow: Inflow,
    /// What the peer's settings allow.
    pub(super) stream_window: u32,
    pub(super) max_streams: usize,
    /// The highest that has been opened.
    pub(super) last_id: u32,
    /// The number of each open stream and its key in the session, in order.
    streams: Vec<(u32, usize)>,
    pub(super) chatter: u32,
    /// What is still to come of it.
    preface: &'static [u8],
    pub(super) has_settings: bool,
    /// The start of a frame.
    unfinished: Vec<u8>,
    block: Option<Block>,
    decoder: Decoder,
}

impl Side {
    pub(super) fn client() -> Self {
        let settings =
            [(setting::MAX_STREAMS, MAX_STREAMS), (setting::STREAM_WINDOW, REQUEST_WINDOW)];
        Self { preface: PREFACE, ..Self::new(&[], settings) }
    }

    pub(super) fn app() -> Self {
        let settings = [(setting::ENABLE_PUSH, 0), (setting::STREAM_WINDOW, RESPONSE_WINDOW)];
        Self::new(PREFACE, settings)
    }

    fn new(preface: &[u8], [first, second]: [(u16, u32); 2]) -> Self {
        let mut out = Outbox::new(preface);
        out.settings(&[first, second, (setting::MAX_HEAD_SIZE, MAX_HEAD_BYTES as u32)]);
        out.window_update(0, CONNECTION_WINDOW - window::DEFAULT_BYTES);
        Self {
            out,
            inflow: Inflow::new(CONNECTION_WINDOW),
            stream_window: window::DEFAULT_BYTES,
            max_streams: USUAL_STREAMS,
            last_id: 0,
            streams: Vec::new(),
            chatter: 0,
            preface: &[],
            has_settings: false,
            unfinished: Vec::new(),
            block: None,
            decoder: Decoder::default(),
        }
    }

    pub(super) fn streams(&self) -> &[(u32, usize)] {
        &self.streams
    }

    fn position(&self, id: u32) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |(id, _)| *id).ok()
    }

    pub(super) fn key(&self, id: u32) -> Option<usize> {
        self.position(id).map(|position| self.streams[position].1)
    }

    /// For the stream whose number is `last_id`.
    pub(super) fn open(&mut self, key: usize) {
        self.streams.push((self.last_id, key));
    }

    pub(super) fn close(&mut self, id: u32) {
        _ = self.position(id).map(|position| self.streams.remove(position));
    }

    /// The bytes that are held of a head that has begun.
    pub(super) fn unfinished_head(&self) -> usize {
        match &self.block {
            Some(block) => 1 + block.bytes.len() + self.unfinished.len(),
            None if self.unfinished.get(3) == Some(&kind::HEADERS) => self.unfinished.len(),
            None => 0,
        }
    }

    /// Pass what it returns to [`Self::next`], to its end.
    pub(super) fn poll_input(
        &mut self,
        socket: &mut TcpStream,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Buffer>> {
        // Most calls end here, with no buffer taken.
        ready!(socket.poll_read_ready(context))?;
        let mut input = Buffer::large();
        input.extend_from_slice(&self.unfinished);
        Poll::Ready(match ready!(pin!(socket.read_buf(&mut *input)).poll(context))? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(input),
        })
    }

    /// An error ends the connection.
    pub(super) fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Event<'a>>, Code> {
        if !self.preface.is_empty() {
            let count = self.preface.len().min(input.len());
            if input.split_off(..count) != self.preface.split_off(..count) {
                return Err(Code::PROTOCOL);
            }
        }
        while let Some(frame) = Frame::take(input)? {
            self.chatter = self.chatter.saturating_sub(std::mem::take(&mut self.out.earned)) + 1;
            if self.chatter > MAX_CHATTER {
                return Err(Code::ENHANCE_YOUR_CALM);
            }
            if let Some(event) = self.interpret(frame)? {
                return Ok(Some(event));
            }
        }
        self.unfinished = input.to_vec();
        Ok(None)
    }

    fn interpret<'a>(&mut self, frame: Frame<'a>) -> Result<Option<Event<'a>>, Code> {
        let Frame { id, payload, .. } = frame;
        if self.block.is_some() != (frame.kind == kind::CONTINUATION)
            || !self.has_settings && frame.kind != kind::SETTINGS
        {
            return Err(Code::PROTOCOL);
        }
        let (was_opened, ends) = (id % 2 == 1 && id <= self.last_id, frame.has(flag::END_STREAM));
        let news = match frame.kind {
            kind::HEADERS if id % 2 == 1 && frame.has(flag::END_HEADERS) => {
                self.decode(frame.content()?, ends)?
            }
            kind::HEADERS if id % 2 == 1 => {
                self.block = Some(Block { id, ends, bytes: frame.content()?.into() });
                return Ok(None);
            }
            kind::CONTINUATION => {
                let mut block =
                    self.block.take().filter(|block| block.id == id).ok_or(Code::PROTOCOL)?;
                block.bytes.extend_from_slice(payload);
                if block.bytes.len() > MAX_BLOCK_BYTES {
                    return Err(Code::ENHANCE_YOUR_CALM);
                }
                if !frame.has(flag::END_HEADERS) {
                    self.block = Some(block);
                    return Ok(None);
                }
                self.decode(&block.bytes, block.ends)?
            }
            kind::DATA if was_opened => {
                let bytes = frame.content()?;
                self.inflow.take(payload.len())?;
                self.inflow.free(payload.len());
                self.inflow.grant().into_iter().for_each(|bytes| self.out.window_update(0, bytes));
                News::Body { bytes, padding: payload.len() - bytes.len(), ends }
            }
            kind::RST_STREAM if was_opened => News::Reset(Code(frame.number()?)),
            kind::WINDOW_UPDATE if was_opened => News::Credit(frame.number()? & LARGEST),
            kind::PRIORITY if id != 0 => {
                return if payload.len() == 5 { Ok(None) } else { Err(Code::FRAME_SIZE) };
            }
            kind::SETTINGS | kind::PING | kind::GOAWAY | kind::WINDOW_UPDATE if id == 0 => {
                return self.interpret_own(frame);
            }
            kind::DATA..=kind::PUSH_PROMISE | kind::PING..=kind::WINDOW_UPDATE => {
                return Err(Code::PROTOCOL);
            }
            _ => return Ok(None),
        };
        Ok(Some(Event::Stream(id, news)))
    }

    fn decode(&mut self, block: &[u8], ends: bool) -> Result<News<'static>, Code> {
        let fields = self.decoder.decode(block)?;
        // Only a block that names one large field over and over grows by this much.
        self.chatter += (fields.size.saturating_sub(2 * block.len() + (16 << 10)) / 256) as u32;
        Ok(News::Head { fields, ends })
    }

    /// A frame for the connection itself.
    fn interpret_own(&mut self, frame: Frame) -> Result<Option<Event<'static>>, Code> {
        match (frame.kind, frame.payload) {
            (kind::WINDOW_UPDATE, _) => {
                self.out.window.widen(frame.number()? & LARGEST).map(|()| Some(Event::Room))
            }
            (kind::SETTINGS, []) if frame.has(flag::ACK) => Ok(None),
            (kind::SETTINGS, settings) if !frame.has(flag::ACK) && settings.len() % 6 == 0 => {
                self.adopt(settings.as_chunks().0).map(|shift| Some(Event::Settings(shift)))
            }
            (kind::PING, echo) if echo.len() == 8 => {
                if !frame.has(flag::ACK) {
                    self.out.frame(kind::PING, flag::ACK, 0, echo);
                }
                Ok(frame.has(flag::ACK).then_some(Event::Pong))
            }
            (kind::GOAWAY, &[a, b, c, d, _, _, _, _, ..]) => {
                Ok(Some(Event::GoAway(u32::from_be_bytes([a, b, c, d]) & LARGEST)))
            }
            _ => Err(Code::FRAME_SIZE),
        }
    }

    /// Returns by how much the window of each stream changes.
    fn adopt(&mut self, settings: &[[u8; 6]]) -> Result<i64, Code> {
        if !std::mem::replace(&mut self.has_settings, true) {
            self.max_streams = usize::MAX;
        }
        let before = i64::from(self.stream_window);
        for &[a, b, c, d, e, f] in settings {
            match (u16::from_be_bytes([a, b]), u32::from_be_bytes([c, d, e, f])) {
                (setting::TABLE_SIZE, _) => self.out.owes_table_size = true,
                (setting::ENABLE_PUSH, 2..) => return Err(Code::PROTOCOL),
                (setting::MAX_STREAMS, most) => self.max_streams = most as usize,
                (setting::STREAM_WINDOW, bytes @ ..=LARGEST) => self.stream_window = bytes,
                (setting::STREAM_WINDOW, _) => return Err(Code::FLOW_CONTROL),
                (setting::MAX_FRAME_SIZE, bytes)
                    if !(MAX_PAYLOAD..1 << 24).contains(&(bytes as usize)) =>
                {
                    return Err(Code::PROTOCOL);
                }
                _ => {}
            }
        }
        // Each stream is visited for it.
        self.chatter += self.streams.len() as u32 / 16;
        self.out.frame(kind::SETTINGS, flag::ACK, 0, &[]);
        Ok(i64::from(self.stream_window) - before)
    }
}
