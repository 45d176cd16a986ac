//! A body on its way through, frame by frame.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use weir_limiter::Bill;

use super::upload::{Answering, Progress, Upload};
use super::upstream::Lease;
use crate::admission::Admission;
use crate::connection::Exchange;

type Error = Box<dyn std::error::Error + Send + Sync>;

enum Source {
    /// The sidecar's own; `None` once sent, or if empty.
    Whole(Option<Bytes>),
    Client(Box<Upload>),
    /// With the app's connection, which goes back to the pool when the body is dropped.
    App(Incoming, #[expect(dead_code, reason = "held for its drop")] Option<Lease>),
}

pub(crate) struct Body {
    source: Source,
    /// These end with the body.
    pub(super) exchange: Option<Exchange>,
    pub(super) answering: Option<Answering>,
    pub(super) tab: Option<Box<Tab>>,
}

/// A metered request's bill, settled on drop.
pub(super) struct Tab {
    pub(super) admission: Arc<Admission>,
    pub(super) bill: Box<Bill>,
    pub(super) upload: Option<Arc<Progress>>,
}

impl Drop for Tab {
    fn drop(&mut self) {
        let bytes = self.upload.as_ref().map_or(0, |upload| upload.bytes.load(Relaxed));
        self.admission.settle(&self.bill, bytes);
    }
}

impl Body {
    pub(super) const EMPTY: Self = Self::of(Source::Whole(None));

    const fn of(source: Source) -> Self {
        Self { source, exchange: None, answering: None, tab: None }
    }

    pub(super) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self::of(Source::Whole(Some(bytes.into())))
    }

    pub(super) fn from_client(upload: Box<Upload>) -> Self {
        Self::of(Source::Client(upload))
    }

    pub(super) fn from_app(body: Incoming, lease: Option<Lease>) -> Self {
        Self::of(Source::App(body, lease))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { source, exchange, .. } = self.get_mut();
        match source {
            Source::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Source::Client(upload) => {
                Pin::new(&mut **upload).poll_frame(context).map_err(Into::into)
            }
            Source::App(..) if exchange.as_ref().is_some_and(Exchange::must_flush_first) => {
                Poll::Pending
            }
            Source::App(body, _) => {
                let frame = Pin::new(body).poll_frame(context);
                exchange.iter().filter(|_| frame.is_ready()).for_each(Exchange::note_frame);
                frame.map_err(Into::into)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Whole(bytes) => bytes.is_none(),
            Source::Client(upload) => upload.is_end_stream(),
            Source::App(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Whole(bytes) => {
                SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64)
            }
            Source::Client(upload) => upload.size_hint(),
            Source::App(body, _) => body.size_hint(),
        }
    }
}
