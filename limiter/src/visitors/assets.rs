//! What an admitted page brings with it: its assets, and the redirect that follows it.

use crate::plan::LARGE_PAGE;
use crate::plan::Stamp;

/// Seconds after its page.
const LASTS: f64 = 30.0;
/// Spending is counted in these parts of a request of the usual mix.
const PARTS: f64 = 64.0;

/// One visitor's, on one pod. It is the app's time for [`LARGE_PAGE`] requests of the usual mix.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PageAllowance {
    page_at: Stamp,
    spent: u16,
    has_followed: bool,
}

fn is_recent(page_at: Stamp, now: Stamp) -> bool {
    now.seconds_since(page_at).abs() < LASTS
}

impl PageAllowance {
    /// The same page never renews it twice, so a cookie that is replayed gains nothing.
    pub(super) fn renew(&mut self, page_at: Stamp, now: Stamp) {
        if is_recent(page_at, now) && self.is_older_than(page_at, now) {
            *self = Self { page_at, ..Self::default() };
        }
    }

    pub(super) fn is_open(&self, now: Stamp) -> bool {
        is_recent(self.page_at, now)
    }

    pub(super) fn is_older_than(&self, other: Stamp, now: Stamp) -> bool {
        !self.is_open(now) || other.seconds_since(self.page_at) > 0.0
    }

    pub(super) fn take(&mut self, requests: f64, now: Stamp) -> bool {
        let fits = self.is_open(now) && f64::from(self.spent) < LARGE_PAGE * PARTS;
        if fits {
            self.charge(requests);
        }
        fits
    }

    pub(super) fn charge(&mut self, requests: f64) {
        self.spent = self.spent.saturating_add((requests * PARTS).ceil() as u16);
    }

    pub(super) fn is_used(&self) -> bool {
        self.spent > 0
    }

    /// Once, and only from the latest page.
    pub(super) fn follow(&mut self, page_at: Stamp, now: Stamp) -> bool {
        self.is_open(now)
            && self.page_at == page_at
            && !std::mem::replace(&mut self.has_followed, true)
    }
}
