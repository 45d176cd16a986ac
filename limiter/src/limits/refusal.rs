//! Why a request does not go to the app.

use std::sync::Arc;
use std::time::Duration;

use crate::class::{Class, Need, Rung};
use crate::plan::Stamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub by: Refuser,
    /// After this long the same request passes, if nobody else takes its place.
    pub retry_after: Duration,
    pub class: Class,
    pub allowance: Option<Allowance>,
    /// The route that denied it.
    pub route: Option<Arc<str>>,
    /// Where it stands, if there is a line.
    pub place: Option<PlaceInLine>,
    pub(crate) stub: Stub,
    /// Browsers that only load a stylesheet are more than the app can serve.
    pub(crate) needs_proof: bool,
    pub(crate) rung: Rung,
    pub(crate) is_pressed: bool,
    /// What its cookie is to say of its demand, in pages.
    pub(crate) asked: f64,
    pub(crate) is_detour: bool,
    /// It was decided on arrival, and not after a wait for the queue or the store.
    pub(crate) is_immediate: bool,
    /// What it takes from a real user, and from whom.
    pub(crate) loss: Option<(Need, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlaceInLine {
    /// From 1. This and the seconds until its turn are estimates.
    pub number: u32,
    pub seconds: u32,
    /// The seconds after which it is to ask again.
    pub reload_after: u8,
}

impl PlaceInLine {
    /// On a page. A shorter wait is over before its figures are read.
    pub fn is_shown(&self) -> bool {
        self.seconds >= 5
    }
}

/// What a refusal's cookie is to say of the line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stub {
    /// It keeps its time of arrival, or gets one: `came`, or else the present. See `Token::expected_in`.
    Waits { came: Option<Stamp>, expected_in: u8 },
    /// It has a visit that its cookie does not show yet.
    Entered,
    /// Its place has just been used. A cookie would overwrite the one that another tab got for it.
    Untouched,
    /// Its place was used by someone else.
    Anew,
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
            route: None,
            place: None,
            stub: Stub::Waits { came: None, expected_in: 0 },
            needs_proof: false,
            rung: Rung::Nothing,
            is_pressed: false,
            asked: 0.0,
            is_detour: false,
            is_immediate: false,
            loss: None,
        }
    }

    pub(crate) fn detour() -> Self {
        Self { is_detour: true, ..Self::new(Refuser::Queue, Duration::ZERO) }
    }

    /// When a program should come back. Those who found no room together are told different times,
    /// or they would find none again. `chance` is any number that differs between them.
    pub fn spread_retry_after(&self, chance: u64) -> Duration {
        /// Headers give whole seconds, so a shorter one would not spread them.
        const LEAST_SPREAD: Duration = Duration::from_secs(2);
        let share = (chance.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as f64 / f64::from(1 << 24);
        let spread = match self.by {
            _ if self.place.is_some() => Duration::ZERO,
            Refuser::TokenBucket | Refuser::Queue => LEAST_SPREAD.max(self.retry_after / 2),
            _ => Duration::ZERO,
        };
        self.retry_after.saturating_add(spread.mul_f64(share))
    }

    /// Nobody was turned away: the request was for Weir itself, by the `_weir` parameter.
    pub fn is_detour(&self) -> bool {
        self.is_detour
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
