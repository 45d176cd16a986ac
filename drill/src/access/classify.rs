//! Tells a log's assets from its documents, and its robots from its people.

use std::time::Duration;

use foldhash::HashMap;
use weir_limiter::is_id;

use super::Entry;
use crate::url;

/// Within this a request is the browser's doing, and not a click. A log's clock is coarse.
pub(crate) const AT_ONCE: Duration = Duration::from_secs(2);
/// After a click, the time within which an asset belongs to it. Later ones load on scrolling.
pub const PAGE_SPAN: Duration = Duration::from_secs(5);
const ASSET_EXTENSIONS: [&str; 18] = [
    "css", "js", "mjs", "map", "json", "png", "jpg", "jpeg", "gif", "webp", "avif", "svg", "ico",
    "woff", "woff2", "ttf", "eot", "otf",
];
const ROBOT_WORDS: [&str; 5] = ["bot", "crawl", "spider", "slurp", "http"];
/// When there are more, the rare ones are forgotten.
const MAX_ROUTES: usize = 1 << 13;

/// The routes whose requests are assets, though their names do not say so.
#[derive(Default)]
pub struct AssetRoutes(HashMap<String, Counts>);

#[derive(Default)]
struct Counts {
    asked: u64,
    at_once: u64,
    referred: u64,
}

/// One browser's latest request, unless that was redirected.
#[derive(Clone, Copy, Default)]
pub struct Trail(Option<Duration>);

/// The first two segments of the path, with ids folded.
pub fn route(target: &str) -> String {
    let segments = url::path(target).split('/').skip(1).take(2);
    let is_id = |text: &str| text.split('.').chain([text]).any(|part| is_id(part.as_bytes()));
    let mut route = String::with_capacity(32);
    route.extend(segments.flat_map(|text| ["/", if is_id(text) { "*" } else { text }]));
    route
}

pub(crate) fn is_redirect(status: u16) -> bool {
    matches!(status, 301..=303 | 307 | 308)
}

pub fn says_it_is_a_robot(agent: Option<&str>) -> bool {
    agent.map(str::to_ascii_lowercase).is_some_and(|agent| {
        let is_browser = agent.starts_with("mozilla/") || agent.starts_with("opera/");
        !is_browser || ROBOT_WORDS.iter().any(|word| agent.contains(word))
    })
}

impl AssetRoutes {
    /// For each request of a browser, in order.
    pub fn note(&mut self, entry: &Entry, trail: &mut Trail) {
        if self.0.len() >= MAX_ROUTES {
            let mut uses = Vec::from_iter(self.0.values().map(|it| it.asked + it.referred));
            let median = *uses.select_nth_unstable(MAX_ROUTES / 2).1;
            self.0.retain(|_, it| it.asked + it.referred > median);
        }
        let before =
            std::mem::replace(&mut trail.0, Some(entry.at).filter(|_| !is_redirect(entry.status)));
        let follows = before.is_some_and(|before| entry.at <= before + AT_ONCE);
        let referer = entry.referer().and_then(url::target_of);
        let counts = self.0.entry(route(entry.target())).or_default();
        counts.asked += 1;
        counts.at_once += u64::from(follows && referer.is_some());
        if let Some(referer) = referer {
            self.0.entry(route(referer)).or_default().referred += 1;
        }
    }

    /// An asset mostly comes right after another request, names a referer, and is seldom one.
    pub fn has(&self, target: &str) -> bool {
        let is_asset = |it: &Counts| 2 * it.at_once > it.asked.max(20 * it.referred);
        let extension = url::extension(target);
        ASSET_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
            || self.0.get(&route(target)).is_some_and(is_asset)
    }
}
