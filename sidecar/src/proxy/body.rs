//! A body on its way through: streamed frame by frame, and never held.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};

use super::upstream::Lease;

pub(super) enum Body {
    /// The sidecar's own; `None` once sent, or if empty.
    Whole(Option<Bytes>),
    Streamed {
        body: Incoming,
        /// The app's connection, which goes back to the pool when the body is dropped.
        _lease: Option<Lease>,
    },
}

impl Body {
    pub(super) const EMPTY: Self = Self::Whole(None);

    pub(super) fn streamed(body: Incoming, lease: Option<Lease>) -> Self {
        Self::Streamed { body, _lease: lease }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Self::Streamed { body, .. } => Pin::new(body).poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_none(),
            Self::Streamed { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Streamed { body, .. } => body.size_hint(),
        }
    }
}
