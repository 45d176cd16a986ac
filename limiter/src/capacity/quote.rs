//! What a request is expected to take.

use super::mix::Mix;
use super::route::LONG;

/// No request costs more than this, or less than its inverse.
pub(super) const DEAREST: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Half a page or less.
    Cheap,
    Ordinary,
    /// Over a page and a half.
    Costly,
    /// So far above the rest that it may only be waiting.
    Long,
    /// Never answered so far.
    Unseen,
    /// Its route's calls have stopped coming back. Its price is from before that.
    Hanging,
    /// It only waits, and holds no seat.
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quote {
    pub(crate) kind: Kind,
    /// Its price: in seconds, in pages, and in requests of the usual mix.
    pub(crate) seconds: f64,
    pub(crate) pages: f64,
    pub(crate) requests: f64,
    /// Its price is from few answers.
    pub(crate) is_rough: bool,
    /// The one that the price is of, or 0.
    pub(super) route: u64,
    pub(super) eager: Option<Eager>,
}

/// A flow that asks for far more than it used to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Eager {
    pub(super) flow: u64,
    /// What its calls take, over their routes' prices.
    pub(super) factor: f64,
}

/// A price that is 1 but for noise is 1, so that uniform requests get exactly the pod's rate.
fn bounded(units: f64) -> f64 {
    if (0.9..1.1).contains(&units) { 1.0 } else { units.clamp(1.0 / DEAREST, DEAREST) }
}

impl Quote {
    /// For a call that holds no seat. Setting it up is taken to be like any request.
    pub(crate) const WAITING: Self = Self {
        kind: Kind::Waiting,
        seconds: 0.0,
        pages: 1.0,
        requests: 1.0,
        is_rough: false,
        route: 0,
        eager: None,
    };
    /// For a call that Weir has found to be waiting. Q is seldom measured with such calls in it.
    pub(super) const POLL: Self = Self { pages: 0.1, requests: 0.1, ..Self::WAITING };
    /// For a call that is not priced, as to an app that has never answered.
    pub(crate) const UNKNOWN: Self = Self { kind: Kind::Unseen, ..Self::WAITING };

    pub(super) fn of(seconds: f64, mix: Mix) -> Self {
        let kind = match seconds / mix.page {
            ..=0.5 => Kind::Cheap,
            ..=1.5 => Kind::Ordinary,
            _ => Kind::Costly,
        };
        Self {
            kind,
            seconds,
            pages: bounded(seconds / mix.page),
            requests: bounded(seconds / mix.mean),
            is_rough: false,
            route: 0,
            eager: None,
        }
    }

    /// Otherwise it may turn out to be only waiting.
    pub(crate) fn is_work(&self) -> bool {
        self.kind != Kind::Unseen && self.seconds < LONG
    }

    pub(super) fn work_seconds(&self) -> f64 {
        if matches!(self.kind, Kind::Long | Kind::Hanging) { 0.0 } else { self.seconds }
    }

    /// What it adds to its caller's history. Time that may be only a wait must not make a large one.
    pub(crate) fn served_pages(&self) -> f64 {
        if self.kind == Kind::Long { self.pages.min(1.0) } else { self.pages }
    }

    /// Its price may not be work at all.
    pub(crate) fn is_guess(&self) -> bool {
        matches!(self.kind, Kind::Unseen | Kind::Long | Kind::Hanging)
    }

    /// It is known how long it should take, so it can be seen to hang.
    pub(super) fn is_watched(&self) -> bool {
        matches!(self.kind, Kind::Cheap | Kind::Ordinary | Kind::Costly)
    }

    /// For a route whose cost the user wrote.
    pub(crate) fn at_cost(self, requests: f64) -> Self {
        Self { pages: requests, requests: bounded(requests), ..self }
    }
}
