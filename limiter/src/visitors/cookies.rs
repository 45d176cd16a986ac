//! When Weir sets a cookie, and where a browser is to send it.

use std::time::Duration;

use http::header::{CACHE_CONTROL, EXPIRES, FORWARDED, LAST_MODIFIED};
use http::{HeaderMap, HeaderName};

use super::proofs::{Caller, Callers, user_agent};
use super::signer::{COOKIE_NAME, Cookie, PASS_NAME, Pass};
use super::token::{COOKIE_LIFETIME, Token};
use crate::Moment;
use crate::class::Rung;
use crate::plan::{Plan, Stamp};
use crate::request::Request;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scope {
    /// It may be for a frame in another site's page, where only a partitioned cookie is kept.
    pub is_framed: bool,
    /// A proxy says that the request came over TLS. Only then can a cookie be one that comes with a
    /// form from another site, as after a sign-in or a payment.
    pub is_secure: bool,
    /// The request's host is within the policy's `response.cookieDomain`.
    pub has_domain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SetCookie {
    pub name: &'static str,
    pub value: Cookie,
    /// Until it expires.
    pub seconds: u64,
    pub scope: Scope,
    /// The response says nothing of caching, and must be marked `private`.
    pub needs_private: bool,
}

/// What an admitted page's cookie is made from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Renewal {
    pub(crate) rung: Rung,
    pub(crate) asked: f64,
    pub(crate) scope: Scope,
}

impl Scope {
    pub(crate) fn of(request: &Request, plan: &Plan) -> Self {
        let scheme = request.header(&const { HeaderName::from_static("x-forwarded-proto") });
        let says_https = |line: &[u8]| line.windows(11).any(|it| it == b"proto=https");
        let is_within = |(host, domain): (&str, &String)| {
            let (host, domain) = (host.as_bytes(), domain.as_bytes());
            let (before, end) = host.split_at(host.len().saturating_sub(domain.len()));
            end.eq_ignore_ascii_case(domain) && before.last().is_none_or(|it| *it == b'.')
        };
        Self {
            is_framed: request.is_for_frame(),
            is_secure: scheme.is_some_and(|it| it.starts_with(b"https"))
                || request.header(&FORWARDED).is_some_and(says_https),
            has_domain: plan
                .cookie_domain
                .as_ref()
                .is_some_and(|domain| request.host().is_some_and(|host| is_within((host, domain)))),
        }
    }
}

/// `None` if a shared cache may store the response. Otherwise, whether that must still be said.
fn needs_private(response: &HeaderMap) -> Option<bool> {
    let lines = response.get_all(CACHE_CONTROL).into_iter();
    let mut words = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    let forbids = |word: &[u8]| {
        [&b"private"[..], b"no-store"].iter().any(|w| word.trim_ascii().eq_ignore_ascii_case(w))
    };
    let speaks_to_cdn = response.keys().any(|name| {
        ["cdn-cache-control", "surrogate-control", "x-accel-expires"]
            .iter()
            .any(|end| name.as_str().ends_with(end))
    });
    match words.any(forbids) {
        _ if speaks_to_cdn => None,
        true => Some(false),
        false => [CACHE_CONTROL, EXPIRES, LAST_MODIFIED]
            .iter()
            .all(|name| !response.contains_key(name))
            .then_some(true),
    }
}

impl SetCookie {
    /// `None` if it must not go with this response of the app's.
    pub(crate) fn with(self, response: &HeaderMap) -> Option<Self> {
        Some(Self { needs_private: needs_private(response)?, ..self })
    }
}

impl Callers {
    /// The caller's own, or one with a new name.
    pub(super) fn reissue(&self, old: Option<Token>, now: Moment) -> Token {
        let issued = Stamp::of(now);
        let token = old.unwrap_or_else(|| Token::new(self.unique(), issued));
        Token { issued, is_redirected: false, tries: 0, came: None, expected_in: 0, ..token }
    }

    pub(super) fn set(&self, token: Token, scope: Scope) -> SetCookie {
        let (value, seconds) = (self.signer().visitor(token), COOKIE_LIFETIME.as_secs());
        SetCookie { name: COOKIE_NAME, value, seconds, scope, needs_private: false }
    }

    pub(crate) fn renew(
        &self,
        caller: &Caller,
        Renewal { rung, asked, scope }: Renewal,
        is_redirected: bool,
        now: Moment,
    ) -> SetCookie {
        let token = self.reissue(caller.token.map(|(_, token)| token), now);
        let (rung, page_at) = (rung.max(Rung::Cookie), Some(token.issued));
        self.set(Token { rung, asked, page_at, is_redirected, ..token }, scope)
    }

    /// `None` unless it has a solution that is past half of its time.
    pub(crate) fn renew_pass(
        &self,
        caller: &Caller,
        request: &Request,
        plan: &Plan,
        now: Moment,
    ) -> Option<SetCookie> {
        let after = |time: Duration| (now + time).unix_seconds();
        let valid_for = plan.challenge.valid_for;
        let old = caller.pass.filter(|pass| pass.expiry < after(valid_for / 2))?;
        Some(SetCookie {
            name: PASS_NAME,
            value: self
                .signer()
                .seal(Pass { expiry: after(valid_for), ..old }, user_agent(request)),
            seconds: valid_for.as_secs(),
            scope: Scope::of(request, plan),
            needs_private: false,
        })
    }
}
