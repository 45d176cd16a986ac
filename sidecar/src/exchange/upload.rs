//! A request's body, between the client and the app.

use std::task::{Context, Poll, ready};

use http::HeaderMap;
use weir_limiter::Moment;

use super::grpc::Call;
use super::pump::Pump;
use super::slow::MinRate;
use super::{Broken, Piece, Source};
use crate::gauge::Counted;
use crate::memory::{Buffer, Charge};

/// A body is kept up to this size until the response begins, in case it must be sent again.
const MAX_KEPT_BYTES: usize = 16 << 10;

pub(super) struct Upload {
    held: Buffer,
    /// So much of `held` has gone to the app.
    sent: usize,
    /// All that has come is still in `held`.
    is_kept: bool,
    trailers: Option<HeaderMap>,
    charge: Charge,
    pub(super) received: u64,
    pub(super) has_ended: bool,
    pub(super) pump: Pump,
    pub(super) pace: MinRate,
    /// It went to the app before it had been taken in, and has still not come.
    pub(super) is_ahead: bool,
    /// Given up while the app is answering, and so is not left waiting for it.
    pub(super) head_start: Option<Counted>,
    /// The client waits for the app's 100, until this time.
    pub(super) continue_by: Option<Moment>,
    /// Weir has sent the 100 itself.
    pub(super) has_continued: bool,
}

impl Upload {
    pub(super) fn new(pace: MinRate, charge: Charge) -> Box<Self> {
        Box::new(Self {
            held: Buffer::default(),
            sent: 0,
            is_kept: true,
            trailers: None,
            charge,
            received: 0,
            has_ended: false,
            pump: Pump::default(),
            pace,
            is_ahead: false,
            head_start: None,
            continue_by: None,
            has_continued: false,
        })
    }

    /// Takes the next piece from the client.
    pub(super) fn poll_take(
        &mut self,
        (client, call): (&mut impl Source, Option<&mut Call>),
        most: usize,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Broken>> {
        match ready!(client.poll_piece(most, context))? {
            Piece::Data { bytes, is_last } => {
                let count = bytes.len();
                if self.held.is_empty() && count > MAX_KEPT_BYTES {
                    self.held = Buffer::large();
                }
                self.held.append(bytes);
                call.into_iter().for_each(|call| call.sent.feed(bytes));
                client.consume(count);
                (self.received, self.has_ended) = (self.received + count as u64, is_last);
            }
            Piece::Trailers(trailers) => (self.trailers, self.has_ended) = (Some(trailers), true),
        }
        self.continue_by = None;
        Poll::Ready(Ok(()))
    }

    /// Starts over, if nothing has been let go.
    pub(super) fn rewind(&mut self) -> bool {
        (self.sent, self.pump) = Default::default();
        self.is_kept
    }

    /// It will not be sent again.
    pub(super) fn let_go(&mut self) {
        self.is_kept = false;
        if self.sent == self.held.len() {
            (self.held, self.sent) = Default::default();
        }
    }

    pub(super) fn park(&mut self) {
        if self.held.is_roomy_for(self.held.len()) {
            self.held = Buffer::of(&self.held);
        }
        let trailers = self.trailers.as_ref().map_or(0, super::fields::memory_of);
        self.charge.set(size_of::<Self>() + self.held.capacity() + trailers);
    }
}

/// What has been taken in, and then the rest.
pub(super) struct Sending<'a, 'c, S> {
    pub(super) upload: &'a mut Upload,
    pub(super) client: &'a mut S,
    pub(super) call: Option<&'a mut Call<'c>>,
}

impl<S: Source> Source for Sending<'_, '_, S> {
    fn poll_piece(
        &mut self,
        most: usize,
        context: &mut Context<'_>,
    ) -> Poll<Result<Piece<'_>, Broken>> {
        let upload = &mut *self.upload;
        if upload.sent == upload.held.len() && !upload.has_ended {
            ready!(upload.poll_take((self.client, self.call.as_deref_mut()), most, context))?;
        }
        Poll::Ready(Ok(match (&upload.held[upload.sent..], &upload.trailers) {
            ([], Some(trailers)) => Piece::Trailers(trailers.clone()),
            (bytes, trailers) => {
                Piece::Data { bytes, is_last: upload.has_ended && trailers.is_none() }
            }
        }))
    }

    fn consume(&mut self, count: usize) {
        self.upload.sent += count;
        if !self.upload.is_kept || self.upload.sent > MAX_KEPT_BYTES {
            self.upload.let_go();
        }
    }
}
