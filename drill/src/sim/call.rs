//! A request, and what became of it.

use std::net::IpAddr;
use std::rc::Rc;

use http::{StatusCode, request, response};
use weir_limiter::Refusal;
use weir_limiter::caller::{Reply, SetCookie};

use super::Job;

/// `T` is whatever its sender wants back.
pub struct Call<T> {
    pub head: Rc<request::Parts>,
    pub peer: IpAddr,
    pub job: Job,
    /// What the app answers with. By default, a bare 200.
    pub response: Option<Rc<response::Parts>>,
    /// When its caller gives up.
    pub timeout: Option<f64>,
    pub tag: T,
}

impl<T> Call<T> {
    pub fn new(head: impl Into<Rc<request::Parts>>, peer: IpAddr, job: Job, tag: T) -> Self {
        Self { head: head.into(), peer, job, response: None, timeout: None, tag }
    }
}

pub struct Ended<T> {
    pub tag: T,
    pub pod: usize,
    pub sent: f64,
    /// When it reached the app, if it did.
    pub forwarded: Option<f64>,
    pub end: End,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a flood is mostly refusals, so a box would not pay")]
pub enum End {
    Answered(StatusCode, Option<SetCookie>),
    Refused(Refusal, Reply),
    TimedOut,
}

impl End {
    pub fn is_served(&self) -> bool {
        matches!(self, Self::Answered(status, _) if !status.is_server_error())
    }

    /// The cookie that Weir has set, as `name=value`.
    pub fn cookie(&self) -> Option<String> {
        let (Self::Answered(_, cookie) | Self::Refused(_, Reply { cookie, .. })) = self else {
            return None;
        };
        cookie.map(|cookie| format!("{}={}", cookie.name, cookie.value))
    }
}
