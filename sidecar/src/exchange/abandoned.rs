//! A request whose client has gone keeps its seat for as long as the app works on it.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use weir_limiter::Ending;

use super::forward::Trip;
use super::{Downstream, Exchange, Piece, Response, SMALL_READ_BYTES, Source, Upstream};
use crate::memory::Wait;

/// Of a body that nobody wants. An app that sends more learns from a closed connection to stop.
const MAX_PIECES: usize = 4;

impl<C: Downstream> Exchange<'_, C> {
    /// Passes the hang-up on, and waits for the app to close or to send its body.
    pub(super) async fn see_out<U: Upstream>(
        &mut self,
        trip: &mut Trip<'_>,
        upstream: &mut U,
        app: &mut U::Stream,
    ) {
        trip.permit.abandon(self.watch.now());
        if !U::HALF_CLOSES || !trip.permit.has_seat() {
            return;
        }
        if !trip.has_hung_up {
            upstream.half_close(app);
        }
        let since = self.watch.now();
        let deadline = since + self.proxy.admission.gate.response_timeout();
        let mut has_head = self.status.is_some();
        let ending = poll_fn(|context| {
            while !has_head {
                let is_final = |response: &Response| !response.is_interim();
                match upstream.poll_response(app, self.request, context, is_final) {
                    Poll::Ready(Ok(is_final)) => has_head = is_final,
                    Poll::Ready(Err(_)) => return Poll::Ready(Ending::Closed),
                    Poll::Pending => break,
                }
            }
            if has_head && let Poll::Ready(ending) = poll_end(app, context) {
                return Poll::Ready(ending);
            }
            self.poll_sleep((Wait::Idle, since), deadline, context).map(|_| Ending::Unseen)
        });
        let ending = ending.await;
        trip.permit.end(ending, self.watch.now());
    }
}

/// Ready as soon as any of the body has come.
fn poll_end(app: &mut impl Source, context: &mut Context<'_>) -> Poll<Ending> {
    for number in 0..MAX_PIECES {
        let piece = app.poll_piece(SMALL_READ_BYTES, context);
        if piece.is_pending() && number > 0 {
            break;
        }
        match ready!(piece) {
            Ok(Piece::Data { bytes, is_last: false }) => {
                let count = bytes.len();
                app.consume(count);
            }
            Ok(_) => return Poll::Ready(Ending::Whole),
            Err(_) => return Poll::Ready(Ending::Closed),
        }
    }
    Poll::Ready(Ending::Unseen)
}
