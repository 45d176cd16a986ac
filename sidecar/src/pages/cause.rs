//! Why Weir answers in the app's stead, as a person is told it.

use super::words::Language;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    Busy,
    RequestDenied,
    AddressDenied,
    Limit,
    Flood,
    Unchecked,
    /// With a sentence in English, since no browser sends such a request.
    Malformed(&'static str),
    TooSlow,
    /// The app was not reached, or was and may have acted.
    Unreached,
    Unanswered,
}

impl Cause {
    /// A heading, and a sentence.
    pub(super) fn told(self, say: &Language) -> (&'static str, &'static str) {
        match self {
            Self::Busy => (say.busy, say.is_busy),
            Self::RequestDenied => (say.denied, say.request_is_denied),
            Self::AddressDenied => (say.denied, say.address_is_denied),
            Self::Limit => (say.too_many, say.limit_is_reached),
            Self::Flood => (say.too_many, say.looks_like_flood),
            Self::Unchecked => (say.checks, say.open_page_first),
            Self::Malformed(how) => (say.request_not_sent, how),
            Self::TooSlow => (say.request_not_sent, say.came_slowly),
            Self::Unreached | Self::Unanswered => (say.no_answer, say.try_soon),
        }
    }

    pub(super) fn is_denial(self) -> bool {
        matches!(self, Self::RequestDenied | Self::AddressDenied)
    }

    /// The site's title and message ask for patience, so they go only where that is the remedy.
    pub(super) fn asks_patience(self) -> bool {
        matches!(self, Self::Busy | Self::Limit | Self::Flood | Self::Unchecked)
    }

    /// The same form may pass if it is sent again.
    pub(super) fn may_pass(self) -> bool {
        !self.is_denial() && !matches!(self, Self::Malformed(_))
    }
}
