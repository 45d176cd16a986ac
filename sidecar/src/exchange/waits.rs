//! How long a request that is with the app waits for either side, and who is to blame.

use std::task::Context;
use std::time::Duration;

use weir_limiter::Moment;

use super::forward::Trip;
use super::problem::{Failure, Problem};
use super::pump::Halt;
use super::slow::{MinRate, Stakes, TICK};
use super::{Downstream, Exchange, Stream};
use crate::connection::{NEVER, Presence};
use crate::load::Cut;
use crate::memory::Wait;

/// A gRPC call with no answer after this long is most likely a stream, and no load on the app.
const STREAM_AFTER: Duration = Duration::from_secs(1);

/// What is waited for and since when, and when to look again.
type Review = ((Wait, Moment), Moment);

impl<C: Downstream> Exchange<'_, C> {
    /// For a trip whose two directions have halted.
    pub(super) fn review(
        &mut self,
        trip: &mut Trip,
        (up, down): (Halt, Halt),
        context: &mut Context<'_>,
    ) -> Result<Review, Problem> {
        let now = self.watch.now();
        let bytes = self.download.bytes + self.upload.as_ref().map_or(0, |it| it.pump.bytes);
        if bytes != trip.moved.1 {
            trip.moved = (now, bytes);
        }
        let next = self.await_app(trip, up, now)?.min(self.look_for_client(trip, now, context)?);
        let sender = self.await_sender(up == Halt::Sender, now, context)?;
        let reader = match down {
            Halt::Receiver => {
                trip.permit.free_seat(now);
                Some(self.await_reader(true, now)?)
            }
            _ => {
                self.reader.iter_mut().for_each(|pace| pace.note(self.download.bytes, false, now));
                None
            }
        };
        let idle = if trip.half_closed.is_some() { Wait::Idle } else { Wait::Work };
        let wait = reader.or(sender).map_or((idle, trip.moved.0), |(wait, _)| wait);
        Ok((wait, [reader, sender].into_iter().flatten().fold(next, |next, (_, at)| next.min(at))))
    }

    /// The app must begin to answer, and take the body, within the response timeout of the last move.
    fn await_app(&mut self, trip: &mut Trip, up: Halt, now: Moment) -> Result<Moment, Problem> {
        let mut next = NEVER;
        if let (Some(call), None) = (&self.call, self.status) {
            if now < trip.began + STREAM_AFTER {
                next = trip.began + STREAM_AFTER;
            } else if call.sent.at_rest().is_some() && !call.is_unary() {
                trip.permit.free_seat(now);
            }
        }
        let is_awaited = match self.status {
            None => !self.is_long_lived,
            Some(_) => self.download.has_ended && up == Halt::Receiver && !trip.is_tunnel,
        };
        if !is_awaited {
            return Ok(next);
        }
        let timeout = self.proxy.admission.gate.response_timeout();
        if now < trip.moved.0 + timeout {
            return Ok(next.min(trip.moved.0 + timeout));
        }
        let spares_unary = up == Halt::Ended && self.proxy.defaults().response_timeout;
        match &self.call {
            Some(call) if call.may_pause() || spares_unary && call.is_unary() => Ok(next),
            _ if up == Halt::Sender => Err(Problem::TooSlow(Cut::SlowBody)),
            _ => Err(Problem::App(Failure::Silent(timeout))),
        }
    }

    fn look_for_client(
        &mut self,
        trip: &mut Trip,
        now: Moment,
        context: &mut Context<'_>,
    ) -> Result<Moment, Problem> {
        match self.client.presence(now >= trip.began + TICK, context) {
            Presence::Gone => return Err(Problem::ClientGone),
            Presence::Unknown => return Ok(trip.began + TICK),
            Presence::HalfClosed if !trip.is_tunnel => {}
            _ => return Ok(NEVER),
        }
        // It has most likely gone. It still gets its answer if not.
        trip.half_closed.get_or_insert(now);
        trip.permit.abandon(now);
        Ok(NEVER)
    }

    /// `None` unless the client is late with its body.
    fn await_sender(
        &mut self,
        is_awaited: bool,
        now: Moment,
        context: &mut Context<'_>,
    ) -> Result<Option<Review>, Problem> {
        let Some(upload) = &mut self.upload else { return Ok(None) };
        if let Some(due) = upload.continue_by.filter(|_| self.status.is_none()) {
            if now < due {
                return Ok(Some(((Wait::Work, self.began), due)));
            }
            upload.continue_by = None;
            self.send_continue();
            _ = self.client.stream().poll_flush(context);
            return self.await_sender(is_awaited, now, context);
        }
        let may_pause =
            || self.is_long_lived || self.call.as_ref().is_some_and(|it| it.may_pause());
        let is_late = is_awaited && !may_pause();
        upload.pace.note(upload.received, is_late, now);
        let holds_last_head_start = upload.is_ahead && !self.proxy.slow.has_spare_head_start();
        let stakes = Stakes { holds_app: true, holds_last_head_start };
        let next = self.proxy.judge(&mut upload.pace, stakes, now)?;
        Ok(is_late.then(|| (upload.pace.wait(), next)))
    }

    /// For a client that has not taken what it was sent.
    pub(super) fn await_reader(&mut self, holds_app: bool, now: Moment) -> Result<Review, Problem> {
        let pace = self.reader.get_or_insert_with(|| {
            let mut terms = self.proxy.admission.gate.peer_terms(self.connection.peer).connections;
            // gRPC pauses a stream by design, and what a tunnel carries may too.
            let is_tunnel = self.status == Some(http::StatusCode::SWITCHING_PROTOCOLS);
            if is_tunnel || self.call.as_ref().is_some_and(|call| call.is_answered) {
                terms.min_body_rate = 0.0;
            }
            Box::new(MinRate::new(
                Cut::SlowReader,
                &terms,
                self.proxy.defaults().min_body_rate,
                now,
            ))
        });
        pace.note(self.download.bytes, true, now);
        let next =
            self.proxy.judge(pace, Stakes { holds_app, holds_last_head_start: false }, now)?;
        Ok((pace.wait(), next))
    }
}
