//! One request and its response. Their two directions are in `request` and `response`.

use std::time::Duration;

use futures::future::BoxFuture;
use weir_limiter::{Moment, Refusal};

use super::frame::Code;
use super::holding::Holding;
use super::hpack::Fields;
use super::hub::Hub;
use super::message::Outline;
use super::pipe::{Halt, Pipe};
use super::reader::Reader;
use super::side::{REQUEST_WINDOW, RESPONSE_WINDOW};
use crate::admission::Permit;
use crate::connection::TakingIn;
use crate::load::Cut;
use crate::proxy::body::Tab;
use crate::proxy::intake::{Answering, Intake};
use crate::proxy::visit::Visit;

/// A request may hold this much while it waits, as one in HTTP/1 does.
const FREE_REQUEST_BYTES: usize = 16 << 10;

pub(super) struct Stream<'a> {
    pub(super) key: usize,
    /// On the client's connection.
    pub(super) id: u32,
    /// Its link, and its number there.
    pub(super) place: Option<(usize, u32)>,
    pub(super) stage: Stage<'a>,
    /// The request's, until the response begins.
    pub(super) head: Option<Fields>,
    pub(super) outline: Outline,
    pub(super) up: Pipe,
    pub(super) down: Pipe,
    pub(super) upload: Option<Box<Upload<'a>>>,
    pub(super) reader: Option<Box<Reader>>,
    /// Settled when the response has ended.
    pub(super) tab: Option<Tab>,
    holding: Holding,
}

#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each request")]
pub(super) enum Stage<'a> {
    /// It has yet to be judged, perhaps until its body has come.
    New,
    Queued(BoxFuture<'a, Result<Permit<'a>, Refusal>>),
    Asking(Asking<'a>),
    Answering,
    /// The client has reset it, or has been sent a reset.
    Reset,
}

/// A request that has been admitted, and has no response yet.
pub(super) struct Asking<'a> {
    pub(super) permit: Permit<'a>,
    pub(super) visit: Visit<'a>,
    /// The app has this long from when it was last sent something.
    pub(super) patience: Duration,
    pub(super) last_sent: Moment,
    pub(super) tries: u8,
}

pub(super) struct Upload<'a> {
    pub(super) intake: Intake,
    pub(super) must_take_in: bool,
    pub(super) has_continued: bool,
    pub(super) trickling: Option<TakingIn<'a>>,
    pub(super) answering: Option<Answering>,
}

impl<'a> Stream<'a> {
    pub(super) fn new(key: usize, head: Fields, outline: Outline, hub: &Hub) -> Self {
        Self {
            key,
            id: hub.client.last_id,
            place: None,
            stage: Stage::New,
            head: Some(head),
            outline,
            up: Pipe::new(REQUEST_WINDOW, 0, true),
            down: Pipe::new(RESPONSE_WINDOW, hub.client.stream_window, false),
            upload: None,
            reader: None,
            tab: None,
            holding: Holding::default(),
        }
    }

    /// Does all that can be done now. False when the stream is over.
    pub(super) fn advance(&mut self, hub: &mut Hub<'a>) -> bool {
        if let Err(fault) = self.advance_request(hub) {
            self.fail(&hub.proxy.note_fault(fault), hub);
        }
        self.advance_response(hub);
        if self.up.is_done && self.down.has_ended {
            self.leave_app(None, hub);
        }
        self.watch_memory(hub);
        self.up.free(self.id, &mut hub.client.out);
        if self.down.is_done {
            // The request may go on for long after its response.
            self.tab = None;
            self.upload.iter_mut().for_each(|upload| upload.answering = None);
        }
        if !(self.up.is_done && self.down.is_done) {
            return true;
        }
        if !self.up.has_ended {
            // It has its whole answer, and need not send the rest.
            self.reset(Code::NONE, hub);
        }
        false
    }

    pub(super) fn head_size(&self) -> usize {
        self.head.as_ref().map_or(0, |head| head.size)
    }

    fn watch_memory(&mut self, hub: &mut Hub) {
        let request = (self.up.memory() + self.head_size()).saturating_sub(FREE_REQUEST_BYTES);
        if self.holding.must_go(
            request + self.down.memory(),
            self.up.passed + self.down.passed,
            hub,
        ) {
            if self.place.is_some()
                && self.up.len() == 0
                && self.down.len() == 0
                && self.head.is_some()
            {
                // All that it holds is for sending it again.
                self.head = None;
                self.up.let_go(0);
                hub.due.push(self.key);
            } else {
                self.cut(Cut::Memory, hub);
            }
        }
    }

    pub(super) fn await_turn(&self, halt: Halt, hub: &mut Hub) {
        match halt {
            Halt::Turn => hub.due.push(self.key),
            Halt::Connection => hub.stalled.push(self.key),
            Halt::Empty | Halt::OwnWindow => {}
        }
    }

    /// Gives up its place on the link, with a reset if the app is still at work on it.
    pub(super) fn leave_app(&mut self, code: Option<Code>, hub: &mut Hub) {
        let Some((link, id)) = self.place.take() else { return };
        if let Some(link) = hub.links.get_mut(link) {
            link.side.close(id);
            code.into_iter().for_each(|code| link.side.out.reset(id, code));
        }
        hub.has_new_room = true;
    }

    pub(super) fn abandon_request(&mut self, hub: &mut Hub) {
        let is_closed = self.up.is_done && self.down.has_ended;
        self.leave_app((!is_closed).then_some(Code::CANCEL), hub);
        self.up.abandon();
        (self.head, self.upload) = (None, None);
    }

    /// For a stream that the client has reset.
    pub(super) fn abandon(&mut self, hub: &mut Hub) {
        self.abandon_request(hub);
        self.down.abandon();
        self.stage = Stage::Reset;
    }

    pub(super) fn reset(&mut self, code: Code, hub: &mut Hub) {
        if !matches!(self.stage, Stage::Reset) {
            hub.client.out.reset(self.id, code);
            self.abandon(hub);
        }
    }

    pub(super) fn cut(&mut self, cut: Cut, hub: &mut Hub) {
        hub.proxy.stats.cuts[cut as usize].add(1);
        self.reset(Code::ENHANCE_YOUR_CALM, hub);
    }
}
