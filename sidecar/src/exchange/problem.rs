//! Every way in which an exchange can end without the app's whole answer.

use std::io::{self, ErrorKind};
use std::time::Duration;

use h2::Reason;
use http::StatusCode;
use weir_limiter::caller::Reply;
use weir_limiter::{Refusal, Refuser};

use super::Broken;
use crate::load::Cut;
use crate::pages::Cause;

#[expect(clippy::large_enum_variant, reason = "a box would cost each refusal an allocation")]
pub(super) enum Problem {
    Malformed(Malformed),
    Refused(Refusal, Reply),
    /// The client was too slow to send, or to read.
    TooSlow(Cut),
    /// It was the worst holder when memory or a cap ran out.
    Evicted,
    App(Failure),
    ClientGone,
    /// It was a health check, and had the result that all such share.
    Checked {
        is_healthy: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Malformed {
    status: StatusCode,
    /// A sentence with nothing in it that JSON or HTML must escape.
    pub(super) reason: &'static str,
}

impl Malformed {
    pub(crate) const HEAD_TOO_LARGE: Self = Self {
        status: StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        reason: "The request's headers are too large.",
    };
    pub(super) const TARGET_TOO_LONG: Self =
        Self { status: StatusCode::URI_TOO_LONG, reason: "The request's target is too long." };
    pub(super) const CONNECT: Self =
        Self { status: StatusCode::NOT_IMPLEMENTED, reason: "CONNECT is not supported." };

    pub(crate) const fn because(reason: &'static str) -> Self {
        Self { status: StatusCode::BAD_REQUEST, reason }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot connect to the app: {0}")]
    Connect(io::Error),
    #[error("the app turned the request away untouched")]
    Untouched,
    /// On a connection that was in use before, and with no word of an answer. So it may have been
    /// closing that connection already.
    #[error("the app closed a reused connection")]
    Stale,
    #[error("the app closed the connection before its response had ended")]
    Closed,
    #[error("the app reset the stream: {0}")]
    Reset(Reason),
    #[error("the app gave no usable response: {0}")]
    Unusable(&'static str),
    #[error("the app did not begin to answer within {0:?}, which is connections.responseTimeout")]
    Silent(Duration),
}

impl From<Broken> for Failure {
    fn from(broken: Broken) -> Self {
        match broken {
            Broken::Closed => Self::Closed,
            Broken::Reset(reason) => Self::Reset(reason),
            Broken::Malformed(how) => Self::Unusable(how),
        }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::App(failure)
    }
}

impl Problem {
    pub(super) fn of_client(broken: Broken) -> Self {
        match broken {
            Broken::Malformed(how) => Self::Malformed(Malformed::because(how)),
            Broken::Closed | Broken::Reset(_) => Self::ClientGone,
        }
    }

    pub(super) fn cause(&self) -> Cause {
        match self {
            Self::Refused(refusal, _) => match refusal.by {
                Refuser::Deny if refusal.route.is_some() => Cause::RequestDenied,
                Refuser::Deny => Cause::AddressDenied,
                Refuser::Limit(_) => Cause::Limit,
                Refuser::TokenBucket | Refuser::Queue => Cause::Busy,
                Refuser::Behavior => Cause::Flood,
                Refuser::Challenge => Cause::Unchecked,
            },
            Self::Malformed(malformed) => Cause::Malformed(malformed.reason),
            Self::TooSlow(_) | Self::ClientGone => Cause::TooSlow,
            Self::App(Failure::Connect(_) | Failure::Untouched) => Cause::Unreached,
            Self::App(_) | Self::Evicted | Self::Checked { .. } => Cause::Unanswered,
        }
    }

    /// The HTTP status, the gRPC status, and a sentence.
    pub(super) fn meaning(&self) -> (StatusCode, u16, &'static str) {
        let too_long = (StatusCode::GATEWAY_TIMEOUT, 14, "The app took too long.");
        match self {
            Self::Refused(..) => {
                let later = |detail| (StatusCode::TOO_MANY_REQUESTS, 8, detail);
                match self.cause() {
                    Cause::RequestDenied => (StatusCode::FORBIDDEN, 7, "This request is denied."),
                    Cause::AddressDenied => (StatusCode::FORBIDDEN, 7, "This address is denied."),
                    Cause::Limit => later("A rate limit is used up."),
                    Cause::Flood => later("This client behaves like a flood."),
                    Cause::Unchecked => later("Load a page in a browser first."),
                    _ => later("The service is at capacity."),
                }
            }
            Self::Malformed(malformed @ Malformed { status, reason }) => match *malformed {
                Malformed::HEAD_TOO_LARGE => (*status, 8, reason),
                Malformed::CONNECT => (*status, 12, reason),
                _ => (*status, 13, reason),
            },
            Self::TooSlow(_) | Self::ClientGone => {
                (StatusCode::REQUEST_TIMEOUT, 4, "The request's body came too slowly.")
            }
            Self::Checked { is_healthy: true } => (StatusCode::OK, 0, "The app passes its probe."),
            Self::Checked { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, 14, "The app fails its probe.")
            }
            Self::Evicted => (StatusCode::SERVICE_UNAVAILABLE, 14, "Too many requests are open."),
            Self::App(Failure::Silent(_)) => too_long,
            Self::App(Failure::Connect(error)) if error.kind() == ErrorKind::TimedOut => too_long,
            Self::App(Failure::Unusable(_)) => {
                (StatusCode::BAD_GATEWAY, 14, "The app's answer is malformed.")
            }
            Self::App(_) => (StatusCode::BAD_GATEWAY, 14, "The app did not answer."),
        }
    }

    /// How the exchange is broken off, or `None` if Weir answers in the app's stead.
    pub(super) fn abort(&self, has_responded: bool, is_grpc: bool) -> Option<Reason> {
        match self {
            // gRPC makes a status of the code, and any client can act on the other two.
            Self::App(Failure::Reset(reason)) if is_grpc && !has_responded => Some(*reason),
            Self::App(Failure::Reset(Reason::HTTP_1_1_REQUIRED)) => Some(Reason::HTTP_1_1_REQUIRED),
            Self::App(Failure::Untouched) => Some(Reason::REFUSED_STREAM),
            Self::ClientGone => Some(Reason::CANCEL),
            Self::TooSlow(Cut::SlowReader) => Some(Reason::ENHANCE_YOUR_CALM),
            _ if !has_responded => None,
            Self::Evicted => Some(Reason::ENHANCE_YOUR_CALM),
            // That may not be said of a response that is not whole.
            Self::App(Failure::Reset(reason)) if *reason != Reason::NO_ERROR => Some(*reason),
            Self::App(_) => Some(Reason::INTERNAL_ERROR),
            _ => Some(Reason::CANCEL),
        }
    }
}
