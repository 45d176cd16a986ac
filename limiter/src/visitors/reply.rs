//! What Weir says to a caller that it turns away.

use std::time::Duration;

use super::cookies::{Scope, SetCookie};
use super::proofs::{Callers, user_agent};
use super::signer::{COOKIE_NAME, Cookie, Pass};
use super::token::Token;
use crate::class::Rung;
use crate::limits::refusal::{Refusal, Stub};
use crate::plan::{Stamp, When};
use crate::request::Request;
use crate::request::own_url::{Initiator, OwnUrl};
use crate::{Head, Moment};

/// Seconds before each reload, where there is no line. After the last, the waiting page stops.
pub(super) const RELOAD_AFTER: [u8; 9] = [1, 1, 1, 1, 2, 4, 8, 15, 30];
/// The tries that come at once. A place in a line counts as this many, so that its page is not
/// counted as lost twice, and has a minute left once the line has gone.
const QUICK_TRIES: u8 = 4;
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
        /// A browser with script solves it meanwhile, and then goes at once.
        puzzle: Option<Puzzle>,
    },
    /// Once it has solved the puzzle it reloads, or goes to `url`.
    Puzzle {
        puzzle: Puzzle,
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
    Brand,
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

/// A page solves `text`, and keeps the result in [`PASS_NAME`](super::PASS_NAME) for so many seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Puzzle {
    pub text: Cookie,
    pub seconds: u64,
    pub scope: Scope,
    /// The URL of the script that solves it.
    pub script: String,
}

/// What the plan allows in a reply to one request.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// `None` where the policy does not say.
    pub(crate) challenge: Option<When>,
    pub(crate) valid_for: Duration,
    pub(crate) may_reload: bool,
    pub(crate) scope: Scope,
}

/// That of the stylesheet with the site's logo and colour, relative to the request's.
pub fn brand_url(head: Head) -> Option<String> {
    has_short_query(head).then(|| OwnUrl::Brand.url(head))
}

fn has_short_query(head: Head) -> bool {
    head.query().is_none_or(|query| query.len() <= MAX_QUERY_BYTES)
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
    pub fn still(head: Head) -> Option<Self> {
        let retry = || OwnUrl::of(head).map(|_| OwnUrl::Reload(0, Initiator::of(head)).url(head));
        let is_safe = head.method() == "GET" || head.method() == "HEAD";
        head.is_navigation()
            .then(|| if is_safe { Self::Still { retry: retry() } } else { Self::NotSent })
    }
}

impl Callers {
    fn puzzle(&self, request: &Request, terms: Terms, now: Moment) -> Puzzle {
        let pass = Pass { expiry: (now + terms.valid_for).unix_seconds(), id: self.unique() };
        Puzzle {
            text: self.signer().puzzle(pass, user_agent(request)),
            seconds: terms.valid_for.as_secs(),
            scope: terms.scope,
            script: OwnUrl::PuzzleScript.url(request.head),
        }
    }

    /// `None` where the cookie is to stay as it is.
    fn after_refusal(&self, refusal: &Refusal, old: Option<Token>, now: Moment) -> Option<Token> {
        let old = old.filter(|_| refusal.stub != Stub::Anew);
        let token = Token { asked: refusal.asked, ..self.reissue(old, now) };
        let came = old.and_then(|old| old.came).or(Some(token.issued));
        match refusal.stub {
            Stub::Waits { came: told, expected_in } => {
                Some(Token { came: told.or(came), expected_in, ..token })
            }
            Stub::Anew => Some(Token { came, ..token }),
            Stub::Entered => Some(Token { page_at: Some(token.issued), ..token }),
            Stub::Untouched => None,
        }
    }

    pub(crate) fn reply(
        &self,
        refusal: &Refusal,
        request: &Request,
        terms: Terms,
        now: Moment,
    ) -> Reply {
        let head = request.head;
        if refusal.is_detour {
            return self.detour(refusal, request, terms.scope, now);
        }
        let is_page = head.is_navigation() && head.method() == "GET";
        let challenges = terms.challenge == Some(When::Always)
            || terms.challenge == Some(When::UnderPressure) && refusal.is_pressed;
        if challenges && refusal.rung < Rung::Solved && is_page {
            let again = || OwnUrl::Reload(0, Initiator::OtherSite).url(head);
            let url = (Initiator::of(head) == Initiator::OtherSite).then(again);
            let page = Page::Puzzle { puzzle: self.puzzle(request, terms, now), url };
            return Reply { page: Some(page), cookie: None };
        }
        let old = self.token(request, now);
        let token = self.after_refusal(refusal, old, now);
        if !(is_page && has_short_query(head) && terms.may_reload) {
            let is_due = old.is_none() && refusal.rung < Rung::Solved
                || old.is_some_and(|old| old.came.is_none() && refusal.place.is_some())
                || !matches!(refusal.stub, Stub::Waits { expected_in: 0, .. });
            let cookie = token.filter(|_| is_due).map(|token| self.set(token, terms.scope));
            return Reply { page: Page::still(head), cookie };
        }
        let (page, tries) = self.waiting_page(refusal, request, terms, old, now);
        let cookie = token.map(|token| self.set(Token { tries, ..token }, terms.scope));
        Reply { page: Some(page), cookie }
    }

    /// With the tries that its cookie is to show.
    fn waiting_page(
        &self,
        refusal: &Refusal,
        request: &Request,
        terms: Terms,
        old: Option<Token>,
        now: Moment,
    ) -> (Page, u8) {
        let head = request.head;
        let reload = |tries| OwnUrl::Reload(tries, Initiator::of(head)).url(head);
        let by_url = match OwnUrl::of(head) {
            Some(OwnUrl::Reload(tries, _)) => Some(tries),
            _ => None,
        };
        let is_fresh = |old: &Token| Stamp::of(now).seconds_since(old.issued) < 5.0;
        let tries = match (by_url, old) {
            (Some(0), _) | (None, None) => 0,
            (Some(tries), Some(old)) => tries.max(old.tries),
            // Its cookie is of no use, so nothing else would count its tries.
            (Some(QUICK_TRIES..), None) => u8::MAX,
            (Some(tries), None) => tries,
            // It has just been sent on from a reload, and was refused after all.
            (None, Some(old)) if old.is_redirected && is_fresh(&old) => old.tries,
            (None, Some(old)) if OwnUrl::was_dropped(head) => old.tries,
            (None, Some(_)) => 0,
        };
        let (seconds, next) = match refusal.place {
            _ if tries > 0 && request.cookie(COOKIE_NAME).is_none() => {
                return (Page::NeedsCookies { retry: reload(0) }, tries);
            }
            Some(place) if place.reload_after > 1 || tries >= QUICK_TRIES => {
                (place.reload_after, QUICK_TRIES)
            }
            _ => match RELOAD_AFTER.get(usize::from(tries)) {
                Some(seconds) => (*seconds, tries + 1),
                None => return (Page::Still { retry: Some(reload(0)) }, tries),
            },
        };
        let offers_puzzle = refusal.needs_proof && terms.challenge.is_none();
        let page = Page::Waiting {
            seconds,
            // After more than a second, a refresh to another URL would add to the browser's history.
            url: reload(by_url.filter(|_| seconds > 1).unwrap_or(next.min(QUICK_TRIES))),
            stylesheet: OwnUrl::Stylesheet { is_framed: terms.scope.is_framed }.url(head),
            script: OwnUrl::OnwardScript.url(head),
            puzzle: offers_puzzle.then(|| self.puzzle(request, terms, now)),
        };
        (page, next)
    }

    fn detour(&self, refusal: &Refusal, request: &Request, scope: Scope, now: Moment) -> Reply {
        let old = self.token(request, now);
        let (page, cookie) = match OwnUrl::of(request.head) {
            Some(OwnUrl::PuzzleScript) => (Page::PuzzleScript, None),
            Some(OwnUrl::OnwardScript) => (Page::OnwardScript, None),
            Some(OwnUrl::Brand) => (Page::Brand, None),
            Some(OwnUrl::Onward { .. }) => (after_sandbox(request), None),
            Some(OwnUrl::Stylesheet { is_framed }) => {
                // It renews nothing, or loading it would keep a rung from lapsing.
                let climbs = old.filter(|old| old.rung < Rung::Renders);
                let token = climbs.map(|old| Token { rung: Rung::Renders, ..old });
                (Page::Stylesheet, token.map(|it| self.set(it, Scope { is_framed, ..scope })))
            }
            // Only one that the queue or the line has let in is given a rung here.
            _ => {
                let token = old.filter(|_| refusal.rung > Rung::Nothing).map(|old| {
                    let token = self.reissue(Some(old), now);
                    let (rung, asked, page_at) = (refusal.rung, refusal.asked, Some(token.issued));
                    Token { rung, asked, page_at, is_redirected: true, tries: old.tries, ..token }
                });
                (last_hop(request.head), token.map(|token| self.set(token, scope)))
            }
        };
        Reply { page: Some(page), cookie }
    }
}
