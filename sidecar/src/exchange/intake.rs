//! Takes in a request's body before it spends a token or reaches the app.
//!
//! A body that trickles would otherwise keep one of the app's workers for as long as it liked.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::edit::Edit;
use super::problem::Problem;
use super::slow::{MinRate, Stakes, TICK};
use super::upload::Upload;
use super::{Downstream, Exchange, Extent, Response, Stream};
use crate::gauge::Counted;
use crate::load::Cut;

/// Of each body.
pub(super) const INTAKE_BYTES: u64 = 64 << 10;
/// A body that has taken this long trickles, and may be waiting for the app.
const HEAD_START_AFTER: Duration = Duration::from_millis(50);
/// For the app's 100. Some apps send none, and just read.
const CONTINUE_WAIT: Duration = Duration::from_secs(1);

impl<C: Downstream> Exchange<'_, C> {
    pub(super) async fn take_in(&mut self) -> Result<(), Problem> {
        let (proxy, now) = (self.proxy, self.began);
        let mut terms = proxy.admission.gate.body_terms(self.request.head, self.connection.peer);
        if !terms.is_guarded {
            terms.connections.min_body_rate = 0.0;
        }
        let pace =
            MinRate::new(Cut::SlowBody, &terms.connections, proxy.defaults().min_body_rate, now);
        let mut upload = Upload::new(pace, self.watch.seat.charge(0));
        let mut must_take_in = terms.is_guarded;
        if self.request.expects_continue() {
            // It is left to the app to ask for the body, where that puts the app at no risk.
            upload.head_start = terms.is_guarded.then(|| proxy.slow.try_head_start(now)).flatten();
            upload.is_ahead = upload.head_start.is_some();
            must_take_in &= !upload.is_ahead;
            upload.has_continued = must_take_in;
            if must_take_in {
                self.send_continue();
            } else {
                upload.continue_by = Some(now + CONTINUE_WAIT);
            }
        }
        self.upload = Some(upload);
        let mut trickling = None;
        match must_take_in {
            true => poll_fn(|context| self.poll_intake(&mut trickling, context)).await,
            false => Ok(()),
        }
    }

    pub(super) fn send_continue(&mut self) {
        let (response, terms) = (Response::go_ahead(), self.proxy.admission.gate.header_terms());
        self.client.respond(&response, &Edit::of_response(&response, &terms, &|_| {}));
    }

    /// Ready when the body is all here, or enough of it, or when it may go ahead without.
    fn poll_intake(
        &mut self,
        trickling: &mut Option<Counted>,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Problem>> {
        while let Some(upload) = &mut self.upload
            && !upload.has_ended
            && upload.received < INTAKE_BYTES
        {
            let client = (self.client.stream(), self.call.as_deref_mut());
            let most = (INTAKE_BYTES - upload.received) as usize;
            if upload.poll_take(client, most, context).map_err(Problem::of_client)?.is_ready() {
                continue;
            }
            // A stream's second message may depend on the answer to its first.
            if self.call.as_ref().is_some_and(|it| it.sent.at_rest() > Some(0) || it.may_pause()) {
                break;
            }
            let now = self.watch.now();
            let waited = now.since(self.began);
            upload.pace.note(upload.received, true, now);
            let stakes = Stakes { holds_app: false, holds_last_head_start: false };
            let runs_out = self.proxy.judge(&mut upload.pace, stakes, now)?;
            if waited >= HEAD_START_AFTER {
                let is_small = matches!(self.request.body, Extent::Length(..=INTAKE_BYTES));
                upload.head_start =
                    (!is_small).then(|| self.proxy.slow.try_head_start(now)).flatten();
                upload.is_ahead = upload.head_start.is_some();
                if upload.is_ahead {
                    break;
                }
                trickling.get_or_insert_with(|| self.proxy.stats.trickling.count());
            }
            let (wait, next) =
                (upload.pace.wait(), now + (waited / 2).clamp(HEAD_START_AFTER, 20 * TICK));
            _ = self.client.stream().poll_flush(context);
            ready!(self.poll_sleep(wait, runs_out.min(next), context))?;
        }
        Poll::Ready(Ok(()))
    }
}
