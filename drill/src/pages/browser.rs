//! One page load: the document, whatever stands in its way, and then its assets.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, StatusCode, Uri};

use super::headers::{Identity, Purpose};
use super::site::Page;
use super::{Reply, url};
use crate::Jar;

/// What browsers open to one host over HTTP/1.1.
const CONNECTIONS: usize = 6;
/// Where Chrome and Firefox stop.
const MAX_REDIRECTS: u8 = 20;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Abilities {
    /// Sends one request, and ignores what the answer says.
    Fetches,
    /// Keeps cookies, and follows redirects and refreshes.
    Follows,
    /// Loads what a page links to.
    Renders,
    Solves,
}

#[derive(Clone, Debug)]
pub(crate) struct Fetch {
    pub(crate) method: Method,
    pub(crate) target: Arc<str>,
    pub(crate) purpose: Purpose,
    redirects: u8,
}

/// What a load does next.
#[derive(Debug)]
pub(crate) enum Step {
    Fetch(Fetch, Duration),
    /// Solve the puzzle, and then make the request.
    Solve(String, Fetch),
    Done {
        is_whole: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Load {
    page: Page,
    abilities: Abilities,
    /// It follows no refresh that is due after this.
    gives_up: Duration,
    /// The target of the document that is shown.
    shown: Arc<str>,
    /// That of its requests, where they are calls and follow no document.
    calls: Option<Purpose>,
    /// The refresh that waits for a refusal's links, and the puzzle that may cut it short.
    refresh: Option<(Fetch, Duration)>,
    puzzle: Option<String>,
    assets_begun: usize,
    /// Assets or links that are on their way.
    open: usize,
    is_broken: bool,
}

impl Fetch {
    fn new(method: Method, target: Arc<str>, purpose: Purpose) -> Self {
        Self { method, target, purpose, redirects: 0 }
    }

    pub(crate) fn request(&self, host: &str, identity: &Identity, jar: &Jar) -> Request<()> {
        let mut request = Request::new(());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = Uri::try_from(&*self.target).unwrap_or_default();
        *request.headers_mut() = identity.headers(host, &self.purpose, &self.target, jar);
        request
    }

    fn follow(&self, reference: &str, purpose: Purpose) -> Self {
        Self::new(Method::GET, url::resolve(&self.target, reference).into(), purpose)
    }
}

impl Load {
    pub(crate) fn begin(
        page: Page,
        purpose: Purpose,
        abilities: Abilities,
        gives_up: Duration,
    ) -> (Self, Vec<Step>) {
        let shown = if let Purpose::Link(from) = &purpose { from.clone() } else { "/".into() };
        let is_call = matches!(purpose, Purpose::Call | Purpose::Api | Purpose::Robot);
        let calls = (is_call && page.document.is_none()).then(|| purpose.clone());
        let first = page.document.clone().map(|at| Fetch::new(page.method.clone(), at, purpose));
        let (refresh, puzzle, assets_begun, open, is_broken) = Default::default();
        let mut load = Self {
            page,
            abilities,
            gives_up,
            shown,
            calls,
            refresh,
            puzzle,
            assets_begun,
            open,
            is_broken,
        };
        let steps = match first {
            Some(fetch) => vec![Step::Fetch(fetch, Duration::ZERO)],
            None => load.load_assets(),
        };
        (load, steps)
    }

    pub(crate) fn hear(&mut self, fetch: &Fetch, reply: &Reply, now: Duration) -> Vec<Step> {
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
            _ if self.calls.is_some() || matches!(fetch.purpose, Purpose::Asset(_)) => {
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
                let purpose =
                    self.calls.clone().unwrap_or_else(|| Purpose::Asset(self.shown.clone()));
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
        self.puzzle = reply.puzzle.clone().filter(|_| solves);
        if let Some(puzzle) = self.puzzle.take_if(|_| reply.refresh.is_none()) {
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
        match (self.refresh.take(), self.puzzle.take()) {
            (Some((fetch, _)), Some(puzzle)) => vec![Step::Solve(puzzle, fetch)],
            (Some((fetch, delay)), None) if now + delay < self.gives_up => {
                vec![Step::Fetch(fetch, delay)]
            }
            _ => vec![Step::Done { is_whole: false }],
        }
    }
}
