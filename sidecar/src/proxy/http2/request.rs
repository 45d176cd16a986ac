//! A stream's request: taken in, judged, and sent to the app.

use std::task::{Context, Poll};

use weir_limiter::Refusal;

use super::frame::Code;
use super::hpack::{Field, Fields};
use super::hub::Hub;
use super::message::{self, with_head};
use super::pipe::Halt;
use super::side::News;
use super::stream::{Asking, Stage, Stream, Upload};
use super::window::Outflow;
use crate::admission::{Entry, Permit};
use crate::proxy::OPEN_STREAM_AFTER;
use crate::proxy::intake::{Fault, INTAKE_BYTES, Intake};
use crate::proxy::reply::Problem;
use crate::proxy::upstream::Failure;
use crate::proxy::visit::Visit;
use crate::slow::TICK;

impl<'a> Stream<'a> {
    /// `ends` is whether the head was all of the request.
    pub(super) fn begin(&mut self, ends: bool, problem: Option<Problem>, hub: &mut Hub<'a>) {
        self.up.has_ended = ends;
        let crowding =
            || hub.connection.has_too_many_streams().then_some(Problem::Upload(Fault::NoRoom));
        if let Some(problem) = problem.or_else(crowding) {
            return self.fail(&problem, hub);
        }
        let Some(head) = self.head.as_ref().filter(|_| !ends) else { return };
        let terms = with_head(head, |head| {
            hub.proxy.admission.gate.body_terms(head, hub.connection.peer().address)
        });
        let (mut intake, expects) = (
            Intake::new(&terms, hub.proxy.slow.clone(), hub.instant()),
            self.outline.expects_continue,
        );
        let defers = expects && intake.defer_to_app(terms.is_guarded);
        let has_continued = expects && !defers;
        if has_continued {
            hub.client.out.head(self.id, false, |out| Field::new(":status", b"100").write(out));
        }
        let must_take_in = terms.is_guarded && !defers;
        self.upload = Some(Box::new(Upload {
            intake,
            must_take_in,
            has_continued,
            trickling: None,
            answering: None,
        }));
    }

    pub(super) fn hear_client(&mut self, news: News, hub: &mut Hub<'a>) {
        let heard = match news {
            News::Reset(_) => return self.abandon(hub),
            News::Credit(bytes) => self.down.outflow.widen(bytes),
            News::Head { fields, ends } => self.take_trailers(fields, ends, hub),
            News::Body { bytes, padding, ends } => (self.up.admit(bytes.len(), padding, ends))
                .and_then(|()| self.note_upload(bytes.len(), hub))
                .map(|()| self.up.push(bytes)),
        };
        _ = heard.map_err(|code| self.reset(code, hub));
    }

    fn take_trailers(&mut self, trailers: Fields, ends: bool, hub: &mut Hub) -> Result<(), Code> {
        self.up.end_with(trailers, ends)?;
        self.note_upload(0, hub)
    }

    /// A body must be as long as its head says, since limits charge by that.
    fn note_upload(&mut self, bytes: usize, hub: &mut Hub) -> Result<(), Code> {
        let Some(upload) = &mut self.upload else { return Ok(()) };
        let received = upload.intake.note_bytes(bytes, self.up.has_ended);
        hub.client.chatter = hub.client.chatter.saturating_sub(u32::from(bytes > 0));
        match self.outline.declared_bytes {
            Some(declared) if received > declared || self.up.has_ended && received < declared => {
                Err(Code::PROTOCOL)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn advance_request(&mut self, hub: &mut Hub<'a>) -> Result<(), Fault> {
        if matches!(self.stage, Stage::New) && self.take_in(hub)? {
            self.judge(hub);
        }
        if self.place.is_none() && matches!(self.stage, Stage::Asking(_)) {
            self.dispatch(hub);
        }
        self.send_body(hub).map(|()| self.watch_app(hub))
    }

    /// Says whether the request may go on.
    fn take_in(&mut self, hub: &mut Hub<'a>) -> Result<bool, Fault> {
        let memory = self.up.memory() + self.head_size();
        let Some(upload) = self.upload.as_mut().filter(|upload| upload.must_take_in) else {
            return Ok(true);
        };
        if !self.up.has_ended && self.up.len() < INTAKE_BYTES {
            upload.intake.hold(memory);
            let (declared, now) = (self.outline.declared_bytes, hub.instant());
            if let Some(delay) =
                upload.intake.wait_for_more(declared, hub.connection, &mut upload.trickling, now)?
            {
                hub.look_in(delay);
                return Ok(false);
            }
        }
        upload.intake.hold(0);
        upload.trickling = None;
        Ok(true)
    }

    fn judge(&mut self, hub: &mut Hub<'a>) {
        let Some(head) = &self.head else { return };
        let (proxy, peer, now) = (hub.proxy, hub.connection.peer().address, hub.read_clock());
        match with_head(head, |head| proxy.admission.try_enter(head, peer, now)) {
            Entry::In(permit) => self.ask(permit, hub),
            Entry::Out(refusal) => self.refuse(refusal, hub),
            Entry::Later(waiting) => {
                self.stage = Stage::Queued(Box::pin(waiting.end()));
                hub.queued.push(self.key);
            }
        }
    }

    /// Ready once it is not in the queue.
    pub(super) fn poll_queue(&mut self, hub: &mut Hub<'a>, context: &mut Context<'_>) -> Poll<()> {
        let Stage::Queued(waiting) = &mut self.stage else { return Poll::Ready(()) };
        waiting.as_mut().poll(context).map(|entered| {
            hub.read_clock();
            match entered {
                Ok(permit) => self.ask(permit, hub),
                Err(refusal) => self.refuse(refusal, hub),
            }
        })
    }

    fn refuse(&mut self, refusal: Refusal, hub: &mut Hub) {
        let (proxy, peer) = (hub.proxy, hub.connection.peer().address);
        let explain = |head| with_head(head, |head| proxy.refuse(refusal, head, peer, hub.now));
        self.fail(&self.head.as_ref().map_or(Problem::BadGateway, explain), hub);
    }

    fn ask(&mut self, permit: Permit<'a>, hub: &Hub<'a>) {
        let (proxy, began) = (hub.proxy, permit.began());
        self.stage = Stage::Asking(Asking {
            visit: Visit::begin(&proxy.stats, &proxy.admission, permit.is_long_lived(), began),
            patience: proxy.patience(&permit, self.outline.dialect),
            last_sent: began,
            tries: 0,
            permit,
        });
    }

    /// Sends the head, if the app has room for it.
    fn dispatch(&mut self, hub: &mut Hub<'a>) {
        let key = hub.current_link();
        let link = &mut hub.links[key];
        let (Some(head), Some(id)) = (&self.head, link.open(self.key)) else {
            return self.await_turn(Halt::Connection, hub);
        };
        self.place = Some((key, id));
        (self.up.outflow, self.up.is_done) =
            (Outflow::new(link.side.stream_window), self.up.is_void());
        let (terms, peer) = (hub.proxy.admission.gate.header_terms(), &hub.connection.peer().text);
        let has_continued = self.upload.as_ref().is_some_and(|upload| upload.has_continued);
        link.side.out.head(id, self.up.is_done, |out| {
            message::write_request(head, &terms, peer, has_continued, out)
        });
    }

    fn send_body(&mut self, hub: &mut Hub<'a>) -> Result<(), Fault> {
        let Some((link, id)) = self.place.filter(|_| !self.up.is_done) else { return Ok(()) };
        let (gate, before) = (&hub.proxy.admission.gate, self.up.passed);
        let Some(link) = hub.links.get_mut(link) else { return Ok(()) };
        let halt = self.up.send(id, &mut link.side.out, || gate.header_terms());
        self.await_turn(halt, hub);
        if let Stage::Asking(asking) = &mut self.stage
            && self.up.passed > before
        {
            asking.last_sent = hub.now;
        }
        let is_awaited = halt == Halt::Empty && !self.up.has_ended;
        if let Some(upload) =
            self.upload.as_mut().filter(|upload| is_awaited && !upload.intake.is_endless())
        {
            upload.intake.wait_in_app(hub.instant())?;
            hub.look_in(TICK);
        }
        Ok(())
    }

    fn watch_app(&mut self, hub: &mut Hub<'a>) {
        let Stage::Asking(Asking { permit, visit, patience, last_sent, .. }) = &mut self.stage
        else {
            return;
        };
        let is_sending =
            || self.upload.as_ref().is_some_and(|upload| !upload.intake.progress.has_arrived());
        if self.outline.dialect.is_grpc() && !visit.is_long_lived && is_sending() {
            let due = permit.began() + OPEN_STREAM_AFTER;
            if hub.now < due {
                hub.look_at(due);
            } else {
                permit.give_up_place();
                visit.is_long_lived = true;
            }
        }
        if hub.now >= *last_sent + *patience {
            let problem = hub.proxy.blame(&Failure::Silent(*patience), None, visit);
            return self.fail(&problem, hub);
        }
        hub.look_at(*last_sent + *patience);
    }
}
