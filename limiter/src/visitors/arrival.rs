//! A request as its client's reputation sees it, and what is made of it.

use std::time::Duration;

use super::kinds::KindKeys;
use super::proofs::Caller;
use crate::class::{Footing, Position, Rung};
use crate::plan::Priority;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Page,
    /// The waiting page asks for its page again.
    Reload,
    Other,
}

/// How a request belongs to one that has already been counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FollowUp {
    Asset,
    /// With whether a reload has paid half of it.
    Redirect(bool),
    Reload,
}

#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) purpose: Purpose,
    /// It is a page that a waiting page can ask for again.
    pub(crate) can_wait: bool,
    /// It is a navigation that the browser will not repeat by itself.
    pub(crate) is_form: bool,
    /// It is a reload whose query a cache on the way has dropped.
    pub(crate) is_bare_reload: bool,
    pub(crate) is_browser: bool,
    /// `None` where its route is not known.
    pub(crate) kind: &'a dyn Fn() -> Option<KindKeys>,
    pub(crate) url: u64,
    /// Its route's, and the one that it states.
    pub(crate) priority: Priority,
    pub(crate) stated: Option<Priority>,
    /// Its address stands for all who come through an ingress that the policy does not name.
    pub(crate) is_anonymous: bool,
    /// It is never suspect: it is pardoned, or is a proxy whose client is not known.
    pub(crate) is_spared: bool,
    pub(crate) fingerprint: &'a dyn Fn() -> u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Assessment {
    pub(crate) position: Position,
    pub(crate) rung: Rung,
    pub(crate) footing: Footing,
    pub(crate) follow_up: Option<FollowUp>,
    /// It has a visit by a page that set no cookie.
    pub(crate) has_quiet_visit: bool,
    /// Neither its kind nor its kind of client asks for more than its share.
    pub(crate) is_uncrowded: bool,
    /// Of its page, on this pod.
    pub(crate) is_first_asset: bool,
    /// Its client is trusted or known, and asks for no more than it did in calm times. The app
    /// has already shown that it can take such demand.
    pub(crate) is_usual: bool,
    /// The demand that its cookie is to carry.
    pub(crate) asked: f64,
    /// The wait that a throttle or a ban imposes.
    pub(crate) sanction: Option<Duration>,
}
