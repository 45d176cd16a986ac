//! A visit: what follows from a page that was let in, or from a first call.

use crate::plan::{LARGE_PAGE, Stamp};

/// Seconds after its last page: of the visit, and in which that page's assets come.
pub(crate) const VISIT_LASTS: f64 = 1800.0;
const ASSETS_LAST: f64 = 30.0;
/// Spending is counted in these parts of a request of the usual mix.
const PARTS: f64 = 64.0;

/// What a visit was last renewed by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Opening {
    #[default]
    None,
    Page,
    /// A page that set no cookie, so only its address can show the visit.
    QuietPage,
    /// A call that followed no page. It brings no assets.
    Call,
}

/// One visitor's, on one pod. A page's assets get the app's time for [`LARGE_PAGE`] requests of the
/// usual mix.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct VisitRecord {
    opened_at: Stamp,
    spent: u16,
    has_followed: bool,
    pub(super) opening: Opening,
}

pub(super) fn is_in_visit(page_at: Stamp, now: Stamp) -> bool {
    now.seconds_since(page_at).abs() < VISIT_LASTS
}

fn is_recent(page_at: Stamp, now: Stamp) -> bool {
    now.seconds_since(page_at).abs() < ASSETS_LAST
}

impl VisitRecord {
    /// The same page never renews it twice, so a cookie that is replayed gains nothing.
    pub(super) fn renew(&mut self, opening: Opening, page_at: Stamp, now: Stamp) {
        if is_recent(page_at, now) && self.is_older_than(page_at, now) {
            *self = Self { opened_at: page_at, opening, ..Self::default() };
        }
    }

    /// Says whether that begins a visit.
    pub(super) fn open_by_call(&mut self, now: Stamp) -> bool {
        let begins = !self.lasts(now);
        if begins {
            *self = Self { opened_at: now, opening: Opening::Call, ..Self::default() };
        }
        begins
    }

    pub(super) fn lasts(&self, now: Stamp) -> bool {
        self.opening != Opening::None && is_in_visit(self.opened_at, now)
    }

    pub(super) fn awaits_assets(&self, now: Stamp) -> bool {
        matches!(self.opening, Opening::Page | Opening::QuietPage) && is_recent(self.opened_at, now)
    }

    pub(super) fn is_older_than(&self, other: Stamp, now: Stamp) -> bool {
        !self.awaits_assets(now) || other.seconds_since(self.opened_at) > 0.0
    }

    pub(super) fn take_asset(&mut self, requests: f64, now: Stamp) -> bool {
        let fits = self.awaits_assets(now) && f64::from(self.spent) < LARGE_PAGE * PARTS;
        if fits {
            self.charge(requests);
        }
        fits
    }

    pub(super) fn charge(&mut self, requests: f64) {
        self.spent = self.spent.saturating_add((requests * PARTS).ceil() as u16);
    }

    pub(super) fn has_had_assets(&self) -> bool {
        self.spent > 0
    }

    /// For the redirect after a page: once, and only from the latest.
    pub(super) fn follow(&mut self, page_at: Stamp, now: Stamp) -> bool {
        self.awaits_assets(now)
            && self.opened_at == page_at
            && !std::mem::replace(&mut self.has_followed, true)
    }
}
