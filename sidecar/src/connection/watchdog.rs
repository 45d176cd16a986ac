//! Decides when a connection has been idle or slow for too long. One timer serves all its requests.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::{Connection, GROWN_BUFFERS_BYTES, USUAL_BUFFER_BYTES};
use crate::load::Cut;
use crate::slow::{SlowClients, TICK};

/// A client that has closed its sending side has most likely gone, but may be waiting.
const HALF_CLOSED_WAIT: Duration = Duration::from_secs(2);
/// A busy connection is told to close in a response, which races with no request.
const RETIRED_IDLE: Duration = Duration::from_secs(1);
/// For an HTTP/2 client to heed a GOAWAY.
const CLOSING_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub(super) enum Alarm {
    /// Close it in good order.
    Idle,
    Gone,
    Cut(Cut),
}

enum Finding {
    Alarm(Alarm),
    FineUntil(Instant),
}

fn by(deadline: Instant, now: Instant, alarm: Alarm) -> Finding {
    if now < deadline { Finding::FineUntil(deadline) } else { Finding::Alarm(alarm) }
}

impl Connection {
    fn examine(&self, slow: &SlowClients, is_closing: bool, context: &Context<'_>) -> Finding {
        let (terms, now) = (&self.terms.connections, Instant::now());
        let mut activity = self.activity.lock();
        if std::mem::take(&mut activity.is_quiet_anew) {
            activity.quiet_since = now;
        }
        if !activity.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            activity.waker = Some(context.waker().clone());
        }
        if activity.is_write_blocked && !activity.reader.is_endless() {
            let stalled = activity.reader.wait(now);
            // With its response all read from the app, it holds nothing there.
            if activity.open == 0 {
                activity.holding = None;
            } else if activity.holding.is_none() {
                activity.holding = Some(slow.holders.take(1));
            }
            let must_shed = activity.holding.is_some() && slow.must_shed(stalled, now);
            return match must_shed || activity.reader.has_run_out(stalled) {
                true => Finding::Alarm(Alarm::Cut(Cut::SlowReader)),
                false => Finding::FineUntil(now + TICK.max(stalled / 4)),
            };
        }
        if let Some(since) = activity.half_closed.filter(|_| !activity.is_write_blocked) {
            let is_waiting = activity.open > 0 && activity.may_half_close;
            return if is_waiting {
                by(since + HALF_CLOSED_WAIT, now, Alarm::Gone)
            } else {
                Finding::Alarm(Alarm::Gone)
            };
        }
        let retired = self.server.retired.get();
        if retired.is_some() && activity.is_http2 && !self.is_late && !is_closing {
            return Finding::Alarm(Alarm::Idle);
        }
        if activity.is_reading_head() {
            if activity.head.bytes.max(activity.unfinished_block) >= USUAL_BUFFER_BYTES
                && activity.buffer.total() > 2 * GROWN_BUFFERS_BYTES
            {
                return Finding::Alarm(Alarm::Cut(Cut::Memory));
            }
            let began = *activity.head_began.get_or_insert(now);
            return by(began + terms.header_timeout, now, Alarm::Cut(Cut::SlowHead));
        }
        if activity.open > 0 {
            return Finding::FineUntil(now + terms.idle_timeout);
        }
        let idle_at = activity.quiet_since + terms.idle_timeout;
        let idle_at =
            retired.map_or(idle_at, |at| idle_at.min(activity.quiet_since.max(*at) + RETIRED_IDLE));
        if is_closing {
            by(idle_at + CLOSING_TIME, now, Alarm::Gone)
        } else {
            by(idle_at, now, Alarm::Idle)
        }
    }

    /// Poll it after hyper, which may have changed things.
    pub(super) fn poll_alarm(
        &self,
        mut timer: Pin<&mut Sleep>,
        slow: &SlowClients,
        is_closing: bool,
        context: &mut Context<'_>,
    ) -> Poll<Alarm> {
        loop {
            let deadline = match self.examine(slow, is_closing, context) {
                Finding::Alarm(alarm) => return Poll::Ready(alarm),
                Finding::FineUntil(deadline) => deadline,
            };
            // A timer that is early only causes another look, so most requests never touch it.
            if timer.is_elapsed() || deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            if timer.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            }
        }
    }
}
