//! One page load: the document, whatever stands in its way, and then its assets.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};

use super::headers::Purpose;
use super::site::Page;
use super::{Reply, url};

/// What browsers open to one host over HTTP/1.1.
const CONNECTIONS: usize = 6;
/// Where Chrome and Firefox stop.
const MAX_REDIRECTS: u8 = 20;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Abilities {
    /// Sends one request, and ignores what the answer says.
    Fetches,
    /// Keeps cookies, and follows redirects and refreshes.
    Follows,
    /// Loads what a page links to.
    Renders,
    Solves,
}

#[derive(Clone, Debug)]
pub(super) struct Fetch {
    pub(super) method: Method,
    pub(super) target: Arc<str>,
    pub(super) purpose: Purpose,
    redirects: u8,
}

/// What a load does next.
#[derive(Debug)]
pub(super) enum Step {
    Fetch(Fetch, Duration),
    /// Solve the puzzle, and then make the request.
    Solve(String, Fetch),
    Done {
        is_whole: bool,
    },
}

#[derive(Debug)]
pub(super) struct Load {
    page: Page,
    abilities: Abilities,
    /// It follows no refresh that is due after this.
    gives_up: Duration,
    /// The target of the document that is shown.
    shown: Arc<str>,
    /// The refresh that waits for a refusal's links.
    refresh: Option<(Fetch, Duration)>,
    assets_begun: usize,
    /// Assets or links that are on their way.
    open: usize,
    is_broken: bool,
}

impl Fetch {
    fn new(method: Method, target: Arc<str>, purpose: Purpose) -> Self {
        Self { method, target, purpose, redirects: 0 }
    }

    fn follow(&self, reference: &str, purpose: Purpose) -> Self {
        Self::new(Method::GET, url::resolve(&self.target, reference).into(), purpose)
    }
}

impl Load {
    pub(super) fn begin(
        page: Page,
        purpose: Purpose,
        abilities: Abilities,
        gives_up: Duration,
    ) -> (Self, Vec<Step>) {
        let shown = if let Purpose::Link(from) = &purpose { from.clone() } else { "/".into() };
        let first = page.document.clone().map(|at| Fetch::new(page.method.clone(), at, purpose));
        let (refresh, assets_begun, open, is_broken) = Default::default();
        let mut load =
            Self { page, abilities, gives_up, shown, refresh, assets_begun, open, is_broken };
        let steps = match first {
            Some(fetch) => vec![Step::Fetch(fetch, Duration::ZERO)],
            None => load.load_assets(),
        };
        (load, steps)
    }

    pub(super) fn hear(&mut self, fetch: &Fetch, reply: &Reply, now: Duration) -> Vec<Step> {
        let follows = self.abilities >= Abilities::Follows && fetch.redirects < MAX_REDIRECTS;
        if let Some(location) = reply.redirect().filter(|_| follows) {
            let mut next = fetch.follow(location, fetch.purpose.clone());
            next.redirects = fetch.redirects + 1;
            if matches!(
                reply.status,
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
            ) {
                next.method = fetch.method.clone();
            }
            return vec![Step::Fetch(next, Duration::ZERO)];
        }
        let is_served = reply.is_served() && fetch.redirects < MAX_REDIRECTS;
        match fetch.purpose {
            Purpose::Style(_) => {
                self.open -= 1;
                self.refresh_if_ready(now)
            }
            Purpose::Asset(_) => {
                self.open -= 1;
                self.is_broken |= !is_served;
                self.load_assets()
            }
            _ if is_served => {
                self.shown = fetch.target.clone();
                self.load_assets()
            }
            _ => self.show_refusal(fetch, reply, now),
        }
    }

    fn load_assets(&mut self) -> Vec<Step> {
        let assets = if self.abilities >= Abilities::Renders { &self.page.assets[..] } else { &[] };
        let next = assets.iter().skip(self.assets_begun).take(CONNECTIONS - self.open);
        let steps: Vec<_> = next
            .map(|(method, target)| {
                let purpose = Purpose::Asset(self.shown.clone());
                Step::Fetch(Fetch::new(method.clone(), target.clone(), purpose), Duration::ZERO)
            })
            .collect();
        self.assets_begun += steps.len();
        self.open += steps.len();
        if self.open == 0 { vec![Step::Done { is_whole: !self.is_broken }] } else { steps }
    }

    fn show_refusal(&mut self, fetch: &Fetch, reply: &Reply, now: Duration) -> Vec<Step> {
        let purpose = match reply.is_sandboxed {
            true => Purpose::Arrival,
            false => Purpose::Refresh(fetch.target.clone()),
        };
        let again = |url| fetch.follow(url, purpose.clone());
        let solves = self.abilities == Abilities::Solves && now < self.gives_up;
        if let Some(puzzle) = reply.puzzle.clone().filter(|_| solves) {
            // The script reloads, which repeats the method.
            return vec![Step::Solve(puzzle, Fetch { method: fetch.method.clone(), ..again("") })];
        }
        let refresh = reply.refresh.as_ref().filter(|_| self.abilities >= Abilities::Follows);
        self.refresh = refresh.map(|refresh| (again(&refresh.url), refresh.delay));
        if self.abilities < Abilities::Renders || reply.links.is_empty() {
            return self.refresh_if_ready(now);
        }
        self.open = reply.links.len();
        let link = |url: &String| fetch.follow(url, Purpose::Style(fetch.target.clone()));
        reply.links.iter().map(|url| Step::Fetch(link(url), Duration::ZERO)).collect()
    }

    fn refresh_if_ready(&mut self, now: Duration) -> Vec<Step> {
        if self.open > 0 {
            return Vec::new();
        }
        match self.refresh.take().filter(|(_, delay)| now + *delay < self.gives_up) {
            Some((fetch, delay)) => vec![Step::Fetch(fetch, delay)],
            None => vec![Step::Done { is_whole: false }],
        }
    }
}
