//! What the gate answers, and what it is told back.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use crate::class::Class;
use crate::fleet::store::Voucher;
use crate::pricing::{Quote, Release, RouteKeys};
use crate::rules::{Receipt, Rules};
use crate::standing::Proof;
use crate::{Cost, Moment, Tag, Ticket};

#[derive(Debug)]
pub enum Verdict {
    /// Forward it; the gate keeps no account of it.
    Unmetered,
    /// Forward it, and call [`Gate::finish`](crate::Gate::finish) once the app has answered.
    Admitted(Visit),
    /// [`Gate::advance`](crate::Gate::advance) will hand back its waiter. Call
    /// [`Gate::leave`](crate::Gate::leave) if the caller goes first.
    Queued(Ticket),
    Refused(Refusal),
}

/// How a wait in the queue ended.
#[derive(Debug)]
pub enum Outcome {
    /// As [`Verdict::Admitted`].
    Admitted(Visit),
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub by: Refuser,
    /// After this long the same request passes, if nobody else takes its place.
    pub retry_after: Duration,
    pub class: Class,
    pub allowance: Option<Allowance>,
    pub(crate) proof: Proof,
    pub(crate) is_pressed: bool,
}

/// The caller's own limit that it has least left of. Weir's capacity is never told.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    pub limit: Arc<str>,
    /// So many requests in so many seconds.
    pub count: u32,
    pub seconds: u32,
    pub remaining: u32,
    /// Seconds until a bucket is full, or a window has more room. On a refusal, until a retry fits.
    pub reset: u32,
}

impl Refusal {
    pub fn new(by: Refuser, retry_after: Duration) -> Self {
        Self {
            by,
            retry_after,
            class: Class::Unknown,
            allowance: None,
            proof: Proof::None,
            is_pressed: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refuser {
    Deny,
    Limit(Arc<str>),
    TokenBucket,
    Queue,
    /// A throttle or a ban.
    Behavior,
    /// The challenge is always on, and the caller has not solved it.
    Challenge,
}

impl Refuser {
    /// The refusers that every plan has.
    pub const BUILT_IN: [Self; 5] =
        [Self::Deny, Self::TokenBucket, Self::Queue, Self::Behavior, Self::Challenge];

    /// The policy field that is behind the refusal.
    pub fn name(&self) -> &str {
        match self {
            Self::Deny => "deny",
            Self::Limit(name) => name,
            Self::TokenBucket => "tokenBucket",
            Self::Queue => "leakyBucket",
            Self::Behavior => "behavior",
            Self::Challenge => "challenge",
        }
    }
}

/// A request that the app has been given.
#[derive(Debug)]
#[must_use]
pub struct Visit {
    pub class: Class,
    /// It is on a `longLived` route, so its latency says nothing of the app's load.
    pub is_long_lived: bool,
    pub allowance: Option<Allowance>,
    /// Its address.
    pub(crate) client: Tag,
    pub(crate) began: Moment,
    pub(crate) takes_slot: bool,
    pub(crate) session: Option<Tag>,
    pub(crate) lesson: Option<Lesson>,
    pub(crate) bill: Option<Box<Bill>>,
    pub(crate) voucher: Option<Box<Voucher>>,
}

impl Visit {
    /// When it was let go to the app.
    pub fn began(&self) -> Moment {
        self.began
    }

    /// Whether part of its cost is known only afterwards.
    pub fn is_metered(&self) -> bool {
        self.bill.is_some()
    }

    /// Whether a shared store has the last word. See [`Gate::draws`](crate::Gate::draws).
    pub fn needs_store(&self) -> bool {
        self.voucher.is_some()
    }
}

/// What the pod's stages need in order to learn from an answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lesson {
    pub(crate) client: u64,
    pub(crate) url: u64,
    pub(crate) quote: Quote,
    pub(crate) release: Release,
    /// `None` where the latency is not the app's work, or the cost is configured.
    pub(crate) route: Option<RouteKeys>,
}

/// The head of the app's response.
#[derive(Clone, Copy, Debug)]
pub struct Answer<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
}

/// The part of a request's cost that is known only at its end. Hand it to
/// [`Gate::settle`](crate::Gate::settle) then.
#[must_use]
pub struct Bill {
    pub(crate) rules: Arc<Rules>,
    pub(crate) route: usize,
    pub(crate) receipt: Receipt,
    pub(crate) client: u64,
    pub(crate) began: Moment,
    pub(crate) declared_bytes: u64,
    /// What the pod's stages were paid in advance for this part.
    pub(crate) advance: Cost,
    pub(crate) stated: Cost,
}

impl std::fmt::Debug for Bill {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bill").field("route", &self.route).finish_non_exhaustive()
    }
}
