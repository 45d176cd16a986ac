//! An admitted request's trip to the app, and its response's trip back.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::StatusCode;
use weir_limiter::caller::VOUCH_HEADER;
use weir_limiter::{Ending, Moment};

use super::edit::{Add, Edit, deadlines_after, may_be_from_weir, names_client};
use super::fields::Fate;
use super::intake::INTAKE_BYTES;
use super::problem::{Failure, Problem};
use super::pump::{Fault, Halt};
use super::slow::MinRate;
use super::upload::{Sending, Upload};
use super::{
    Changes, Downstream, Exchange, Response, Stream, Upstream, additions, with_request_edit,
};
use crate::admission::Permit;
use crate::connection::{NEVER, Presence};
use crate::load::Cut;
use crate::memory::Wait;

/// How often a request is sent again that the app has not worked on.
const MAX_RETRIES: u8 = 3;
/// A half-close belongs behind the requests that wait, but a client that has gone must not hold the app.
const PIPELINE_GRACE: Duration = Duration::from_secs(4);
/// For one request. Any more are dropped.
const MAX_INTERIM_RESPONSES: u8 = 100;

pub(super) struct Trip<'a> {
    pub(super) permit: Permit<'a>,
    pub(super) began: Moment,
    /// When a byte last passed either way, and how many had by then.
    pub(super) moved: (Moment, u64),
    /// When the client was seen to close its sending side.
    pub(super) half_closed: Option<Moment>,
    /// That has been passed on to the app.
    pub(super) has_hung_up: bool,
    pub(super) is_tunnel: bool,
    /// The app will be sent no more, and whether it got all.
    sent: Option<bool>,
    interim_responses: u8,
}

impl<'a, C: Downstream> Exchange<'a, C> {
    pub(super) async fn forward<U: Upstream>(
        &mut self,
        upstream: &mut U,
        mut permit: Permit<'a>,
    ) -> Result<(), Problem> {
        let (began, mut retries) = (permit.forward(), 0);
        self.is_long_lived = permit.is_long_lived();
        let mut trip = Trip {
            permit,
            began,
            moved: (began, 0),
            half_closed: None,
            has_hung_up: false,
            is_tunnel: false,
            sent: None,
            interim_responses: 0,
        };
        loop {
            let link = {
                let mut connecting = pin!(upstream.connect(retries > 0));
                poll_fn(|context| match connecting.as_mut().poll(context) {
                    Poll::Ready(link) => Poll::Ready(link.map_err(Problem::App)),
                    Poll::Pending if self.client.presence(true, context) == Presence::Gone => {
                        Poll::Ready(Err(Problem::ClientGone))
                    }
                    Poll::Pending => self
                        .poll_sleep((Wait::Work, began), NEVER, context)
                        .map(|_| Err(Problem::Evicted)),
                })
                .await
                .inspect_err(|_| trip.permit.end(Ending::Closed, self.watch.now()))?
            };
            let failure = match self.send_head(upstream, link) {
                Ok(mut app) => {
                    match poll_fn(|context| self.poll_trip(&mut trip, upstream, &mut app, context))
                        .await
                    {
                        Ok(()) => {
                            upstream.release(app, trip.sent == Some(true) && !trip.has_hung_up);
                            return Ok(());
                        }
                        // The app has given up on a client that it takes to be gone.
                        Err(Problem::App(
                            Failure::Closed | Failure::Stale | Failure::Unusable(_),
                        )) if trip.has_hung_up => {
                            trip.permit.end(Ending::Closed, self.watch.now());
                            return Err(Problem::ClientGone);
                        }
                        Err(Problem::ClientGone) => {
                            Box::pin(self.see_out(&mut trip, upstream, &mut app)).await;
                            return Err(Problem::ClientGone);
                        }
                        Err(Problem::App(failure)) => failure,
                        Err(problem) => return Err(problem),
                    }
                }
                Err(failure) => failure,
            };
            if !self.may_repeat(&failure, retries) {
                if !matches!(failure, Failure::Silent(_)) {
                    trip.permit.end(Ending::Closed, self.watch.now());
                }
                return Err(Problem::App(failure));
            }
            (retries, trip.sent) = (retries + 1, None);
        }
    }

    fn send_head<U: Upstream>(
        &self,
        upstream: &mut U,
        link: U::Link,
    ) -> Result<U::Stream, Failure> {
        let has_continued = self.upload.as_ref().is_some_and(|upload| upload.has_continued);
        let terms = self.proxy.admission.gate.header_terms();
        let is_named = || self.connection.is_lost_proxy && names_client(self.request, &terms);
        let deadlines = deadlines_after(self.waited, self.request, &terms);
        let changes = Changes {
            deadlines: &deadlines,
            client: self.connection.lost_client.as_deref().filter(|_| !is_named()),
            has_continued,
            keeps_cookies: self.proxy.has_weir_behind.load(Relaxed),
        };
        with_request_edit(self.request, changes, &terms, |edit| {
            upstream.send(link, self.request, edit)
        })
    }

    /// A request goes again if the app never worked on it, or once if that would do no harm.
    fn may_repeat(&mut self, failure: &Failure, retries: u8) -> bool {
        let is_safe = match failure {
            Failure::Untouched => retries < MAX_RETRIES,
            Failure::Stale => retries == 0 && self.request.is_harmless_to_repeat(),
            _ => false,
        };
        is_safe && self.upload.as_mut().is_none_or(|upload| upload.rewind())
    }

    /// Both directions go on at once, since either side may wait for the other.
    fn poll_trip<U: Upstream>(
        &mut self,
        trip: &mut Trip<'a>,
        upstream: &mut U,
        app: &mut U::Stream,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Problem>> {
        loop {
            let was_tunnel = trip.is_tunnel;
            let up = self.send_body(trip, app, context)?;
            let down = match self.pass_heads(trip, upstream, app, context)? {
                Some(halt) => halt,
                None => self.pass_body(app, context)?,
            };
            if trip.is_tunnel != was_tunnel {
                continue;
            }
            if down == Halt::Ended {
                trip.permit.end(Ending::Whole, self.watch.now());
                self.settle();
                // The app may read on after it has answered. A tunnel's two ends close apart.
                let is_read = |presence| match presence {
                    Presence::HalfClosed => trip.is_tunnel,
                    presence => presence != Presence::Gone,
                };
                let is_unasked = self.upload.as_ref().is_some_and(|it| it.continue_by.is_some());
                if up == Halt::Ended || is_unasked || !is_read(app.presence(context)) {
                    return Poll::Ready(Ok(()));
                }
                _ = self.client.stream().poll_flush(context).map_err(Problem::of_client)?;
            }
            let (wait, mut next) = self.review(trip, (up, down), context)?;
            if let Some(since) = trip.half_closed.filter(|_| !trip.is_tunnel && !trip.has_hung_up) {
                let due = if self.client.has_sent_more() { since + PIPELINE_GRACE } else { since };
                if due > self.watch.now() {
                    next = next.min(due);
                } else if trip.sent.is_some() {
                    upstream.half_close(app);
                    trip.has_hung_up = true;
                }
            }
            app.park(context);
            ready!(self.poll_sleep(wait, next, context))?;
        }
    }

    /// An app that takes no more may have answered first, so that is no failure yet.
    fn send_body(
        &mut self,
        trip: &mut Trip,
        app: &mut impl Stream,
        context: &mut Context<'_>,
    ) -> Result<Halt, Problem> {
        let mut halt = Ok(Halt::Ended);
        if let (Some(upload), None) = (&mut self.upload, trip.sent) {
            let mut pump = std::mem::take(&mut upload.pump);
            let (client, call) = (self.client.stream(), self.call.as_deref_mut());
            let mut from = Sending { upload, client, call };
            halt = pump.run((&mut from, app), &self.proxy.admission, |_| {}, context);
            upload.pump = pump;
            upload.is_ahead &= !upload.has_ended && upload.received < INTAKE_BYTES;
            let is_answering = self.status.is_some() && !self.download.has_ended;
            let head_start = upload.head_start.take();
            if upload.is_ahead && !is_answering {
                upload.head_start = head_start.or_else(|| Some(self.proxy.slow.head_start()));
            }
        }
        match halt {
            Ok(Halt::Ended) if trip.sent.is_none() => match app.poll_flush(context) {
                Poll::Ready(flushed) => trip.sent = Some(flushed.is_ok()),
                Poll::Pending => return Ok(Halt::Receiver),
            },
            Ok(halt) => return Ok(halt),
            Err(Fault::Receiver) => trip.sent = Some(false),
            Err(Fault::Sender(broken)) => return Err(Problem::of_client(broken)),
        }
        Ok(Halt::Ended)
    }

    /// `None` once the final head has passed.
    fn pass_heads<U: Upstream>(
        &mut self,
        trip: &mut Trip<'a>,
        upstream: &mut U,
        app: &mut U::Stream,
        context: &mut Context<'_>,
    ) -> Result<Option<Halt>, Problem> {
        while self.status.is_none() {
            let request = self.request;
            let hear = |response: &Response| self.pass_head(trip, response);
            if upstream.poll_response(app, request, context, hear)?.is_pending() {
                let flushed =
                    self.client.stream().poll_flush(context).map_err(Problem::of_client)?;
                return Ok(Some(if flushed.is_ready() { Halt::Sender } else { Halt::Receiver }));
            }
        }
        Ok(None)
    }

    fn pass_head(&mut self, trip: &mut Trip<'a>, response: &Response) {
        let terms = self.proxy.admission.gate.header_terms();
        if response.is_interim() {
            let is_wanted = response.status != StatusCode::CONTINUE
                || self.upload.as_mut().and_then(|upload| upload.continue_by.take()).is_some();
            if is_wanted && trip.interim_responses < MAX_INTERIM_RESPONSES {
                trip.interim_responses += 1;
                self.client.respond(response, &Edit::of_response(response, &terms, &|_| {}));
            }
            return;
        }
        let (now, fields) = (self.watch.now(), response.fields);
        let is_vouched = fields.get(VOUCH_HEADER.as_str()).is_some();
        let heard = trip.permit.hear(
            response.status,
            is_vouched,
            || super::to_map(fields, |_, _| Fate::Kept),
            now,
        );
        if !self.proxy.has_weir_behind.load(Relaxed) && may_be_from_weir(response) {
            self.proxy.has_weir_behind.store(true, Relaxed);
        }
        self.proxy.slow.note_answer(trip.began);
        self.proxy.origins.hear(self.request, fields, now);
        self.proxy.services.hear(self.call.as_deref_mut(), response);
        let add = |add: Add| {
            heard
                .allowance
                .iter()
                .for_each(|it| additions::allowance(it, terms.style(), fields, add));
            heard.cookie.iter().for_each(|cookie| additions::cookie(cookie, &terms, add));
            if response.is_tunnel() {
                add("connection", &[b"Upgrade"]);
            }
        };
        if !response.is_tunnel() {
            self.spread_load(now);
        }
        self.client.respond(response, &Edit::of_response(response, &terms, &add));
        (self.status, self.bill, trip.moved.0) = (Some(response.status), heard.bill, now);
        if response.is_tunnel() {
            trip.permit.end(Ending::Whole, now);
            self.settle();
            let pace = MinRate::new(Cut::SlowBody, &self.connection.terms.connections, true, now);
            self.upload = Some(Upload::new(pace, self.watch.seat.charge(0)));
            (self.is_long_lived, trip.is_tunnel, trip.sent) = (true, true, None);
        }
        self.upload.iter_mut().for_each(|upload| upload.let_go());
    }

    fn pass_body(
        &mut self,
        app: &mut impl Stream,
        context: &mut Context<'_>,
    ) -> Result<Halt, Problem> {
        let tap = |bytes: &[u8]| self.call.iter_mut().for_each(|call| call.received.feed(bytes));
        let halt =
            self.download.run((app, self.client.stream()), &self.proxy.admission, tap, context);
        halt.map_err(|fault| match fault {
            Fault::Sender(broken) => Problem::App(broken.into()),
            Fault::Receiver => Problem::ClientGone,
        })
    }
}
