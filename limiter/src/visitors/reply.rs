//! What Weir says to a caller that it turns away, and the cookie that goes with an admitted page.

use std::time::Duration;

use http::HeaderMap;
use http::header::{CACHE_CONTROL, EXPIRES, LAST_MODIFIED};

use super::proofs::{Caller, Callers, user_agent};
use super::signer::{COOKIE_NAME, Cookie};
use super::token::Token;
use crate::class::Rung;
use crate::limits::refusal::Refusal;
use crate::plan::Stamp;
use crate::plan::When;
use crate::request::Request;
use crate::request::own_url::{Initiator, OwnUrl};
use crate::{Head, Moment};

/// Seconds before each reload. After the last, the waiting page stops.
const RELOAD_AFTER: [u8; 9] = [1, 1, 1, 1, 2, 4, 8, 15, 30];
/// A waiting page repeats the query, and must stay small.
const MAX_QUERY_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    /// `None` for a caller that is not a browser loading a page.
    pub page: Option<Page>,
    pub cookie: Option<SetCookie>,
}

/// URLs are relative to the request's, and hold its query as it was sent.
#[derive(Clone, Debug, PartialEq)]
pub enum Page {
    /// It links to `stylesheet` and `script`, and goes to `url` after so many seconds.
    Waiting {
        seconds: u8,
        url: String,
        stylesheet: String,
        script: String,
    },
    /// It solves `puzzle`, and keeps the result in [`PASS_NAME`](super::PASS_NAME) for so many
    /// seconds. `script` is for where inline scripts are forbidden. It then reloads, or goes to `url`.
    Puzzle {
        puzzle: String,
        seconds: u64,
        script: String,
        url: Option<String>,
    },
    /// It gives the reason and does no more. `retry` begins anew, where that can be linked to.
    Still {
        retry: Option<String>,
    },
    /// The browser came back without the cookie.
    NeedsCookies {
        retry: String,
    },
    /// The request was a form, and the app did not get it.
    NotSent,
    /// The rest are for a [detour](Refusal::is_detour).
    Stylesheet,
    PuzzleScript,
    OnwardScript,
    Redirect {
        url: String,
        /// The first request came from one of the app's pages.
        has_referrer: bool,
    },
    /// In place of a redirect, for a navigation that another site began. It goes to `url` at once,
    /// from an origin that is no site's.
    Onward {
        url: String,
        script: String,
    },
    /// An ingress has removed the sandbox of `Onward`. This goes to `url` from a frame that has one.
    Framed {
        url: String,
        script: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SetCookie {
    pub value: Cookie,
    /// It may be for a frame in another site's page, where only a partitioned cookie is kept.
    pub is_framed: bool,
    /// The response says nothing of caching, and must be marked `private`.
    pub needs_private: bool,
}

/// What the plan allows in a reply to one request.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) challenge: When,
    pub(crate) valid_for: Duration,
    pub(crate) may_reload: bool,
}

/// What an admitted page's cookie is made from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Renewal {
    pub(crate) rung: Rung,
    pub(crate) asked: f64,
    pub(crate) is_framed: bool,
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

/// To the URL that was first asked for. A redirect would keep the trust of the request that it answers.
fn last_hop(head: Head) -> Page {
    match Initiator::of(head) {
        Initiator::OtherSite if head.is_navigation() && head.method() == "GET" => Page::Onward {
            url: OwnUrl::Onward { is_renamed: OwnUrl::is_renamed(head) }.url(head),
            script: OwnUrl::OnwardScript.url(head),
        },
        initiator => Page::Redirect {
            url: OwnUrl::removed(head),
            has_referrer: initiator == Initiator::OwnPage,
        },
    }
}

/// For the request that [`Page::Onward`] makes. A frame can move only the top page.
fn after_sandbox(request: &Request) -> Page {
    let url = OwnUrl::removed(request.head);
    if Initiator::of_last_hop(request.head) == Initiator::OwnPage && !request.is_for_frame() {
        Page::Framed { url, script: OwnUrl::OnwardScript.url(request.head) }
    } else {
        Page::Redirect { url, has_referrer: false }
    }
}

impl Page {
    /// One that does not reload by itself. `None` for anything but a navigation.
    pub(crate) fn still(head: Head) -> Option<Self> {
        let retry = || OwnUrl::of(head).map(|_| OwnUrl::Reload(0, Initiator::of(head)).url(head));
        let is_safe = head.method() == "GET" || head.method() == "HEAD";
        head.is_navigation()
            .then(|| if is_safe { Self::Still { retry: retry() } } else { Self::NotSent })
    }
}

impl Callers {
    /// The caller's own, or one with a new name.
    fn reissue(&self, old: Option<Token>, now: Moment) -> Token {
        let issued = Stamp::of(now);
        let token = old.unwrap_or_else(|| Token::new(self.unique(), issued));
        Token { issued, is_redirected: false, tries: 0, ..token }
    }

    fn set(&self, token: Token, is_framed: bool) -> Option<SetCookie> {
        Some(SetCookie { value: self.signer().visitor(token), is_framed, needs_private: false })
    }

    pub(crate) fn renew(
        &self,
        caller: &Caller,
        Renewal { rung, asked, is_framed }: Renewal,
        (is_redirected, response): (bool, &HeaderMap),
        now: Moment,
    ) -> Option<SetCookie> {
        let needs_private = needs_private(response)?;
        let token = self.reissue(caller.token.map(|(_, token)| token), now);
        let (rung, page_at) = (rung.max(Rung::Cookie), Some(token.issued));
        let cookie = self.set(Token { rung, asked, page_at, is_redirected, ..token }, is_framed)?;
        Some(SetCookie { needs_private, ..cookie })
    }

    pub(crate) fn reply(
        &self,
        refusal: &Refusal,
        request: &Request,
        terms: Terms,
        now: Moment,
    ) -> Reply {
        let (head, reserved) = (request.head, OwnUrl::of(request.head));
        let (is_page, is_get) = (head.is_navigation(), head.method() == "GET");
        let reload = |tries| OwnUrl::Reload(tries, Initiator::of(head)).url(head);
        if refusal.is_detour {
            return self.detour(refusal, request, reserved, now);
        }
        let challenges = terms.challenge == When::Always
            || terms.challenge == When::UnderPressure && refusal.is_pressed;
        if challenges && refusal.rung < Rung::Solved && is_page && is_get {
            let puzzle =
                self.signer().puzzle(self.unique(), user_agent(request), now + terms.valid_for);
            let script = OwnUrl::PuzzleScript.url(head);
            let url = (Initiator::of(head) == Initiator::OtherSite).then(|| reload(0));
            let page = Page::Puzzle { puzzle, seconds: terms.valid_for.as_secs(), script, url };
            return Reply { page: Some(page), cookie: None };
        }
        let is_framed = request.is_for_frame();
        let old = self.token(request, now);
        let token = Token { asked: refusal.asked, ..self.reissue(old, now) };
        let is_short = head.query().is_none_or(|query| query.len() <= MAX_QUERY_BYTES);
        if !(is_page && is_get && is_short && terms.may_reload) {
            let is_due = old.is_none() && refusal.rung < Rung::Solved;
            return Reply {
                page: Page::still(head),
                cookie: is_due.then(|| self.set(token, is_framed)).flatten(),
            };
        }
        let is_fresh = |old: &Token| token.issued.seconds_since(old.issued) < 5.0;
        let tries = match reserved {
            Some(OwnUrl::Reload(tries, _)) => tries,
            // It has just been sent on from a reload, and lost its place after all.
            _ => old.filter(|old| old.is_redirected && is_fresh(old)).map_or(0, |old| old.tries),
        };
        let next = tries.saturating_add(1);
        let page = match RELOAD_AFTER.get(usize::from(tries)) {
            _ if tries > 0 && request.cookie(COOKIE_NAME).is_none() => {
                Page::NeedsCookies { retry: reload(0) }
            }
            Some(&seconds) => Page::Waiting {
                seconds,
                url: reload(next),
                stylesheet: OwnUrl::Stylesheet { is_framed }.url(head),
                script: OwnUrl::OnwardScript.url(head),
            },
            None => Page::Still { retry: Some(reload(0)) },
        };
        Reply { page: Some(page), cookie: self.set(Token { tries: next, ..token }, is_framed) }
    }

    fn detour(
        &self,
        refusal: &Refusal,
        request: &Request,
        reserved: Option<OwnUrl>,
        now: Moment,
    ) -> Reply {
        let old = self.token(request, now);
        let (page, cookie) = match reserved {
            Some(OwnUrl::PuzzleScript) => (Page::PuzzleScript, None),
            Some(OwnUrl::OnwardScript) => (Page::OnwardScript, None),
            Some(OwnUrl::Onward { .. }) => (after_sandbox(request), None),
            Some(OwnUrl::Stylesheet { is_framed }) => {
                // It renews nothing, or loading it would keep a rung from lapsing.
                let climbs = old.filter(|old| old.rung < Rung::Renders);
                let token = climbs.map(|old| Token { rung: Rung::Renders, ..old });
                (Page::Stylesheet, token.and_then(|token| self.set(token, is_framed)))
            }
            // Only one that the queue has let in is given a rung here.
            _ => {
                let token = old.filter(|_| refusal.rung > Rung::Nothing).map(|old| {
                    let token = self.reissue(Some(old), now);
                    let (rung, asked, page_at) = (refusal.rung, refusal.asked, Some(token.issued));
                    Token { rung, asked, page_at, is_redirected: true, tries: old.tries, ..token }
                });
                let cookie = token.and_then(|token| self.set(token, request.is_for_frame()));
                (last_hop(request.head), cookie)
            }
        };
        Reply { page: Some(page), cookie }
    }
}
