//! The query parameter by which the waiting page speaks to Weir. The app never sees it.
//!
//! It goes on the page's own URL, since an ingress may send any other path elsewhere.

use http::HeaderName;
use http::header::REFERER;

use super::Head;

const PARAMETER: &str = "_weir";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OwnUrl {
    /// The page again, after so many tries.
    Reload(u8, Initiator),
    Stylesheet {
        is_framed: bool,
    },
    /// The site's logo and colour.
    Brand,
    PuzzleScript,
    OnwardScript,
    /// Asked for by a page in a sandbox, to show that the sandbox held.
    Onward {
        is_renamed: bool,
    },
}

/// Who began a navigation. Weir's pages are on the app's origin, so what they load would
/// otherwise look like the app's own doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Initiator {
    /// The address was typed, or bookmarked.
    User,
    OwnPage,
    OtherSite,
}

impl Initiator {
    /// A link can carry any mark, so a mark is never trusted more than the request that brings it.
    pub(crate) fn of(head: Head) -> Self {
        match (Self::of_last_hop(head), OwnUrl::of(head)) {
            (Self::OtherSite, _) => Self::OtherSite,
            (_, Some(OwnUrl::Reload(_, marked))) => marked,
            (own, _) => own,
        }
    }

    /// Over plain HTTP there is only `Referer` to go by, and another site can hold that back.
    pub(crate) fn of_last_hop(head: Head) -> Self {
        let is_own = || {
            let (_, rest) = referer(head)?.split_once("://")?;
            Some(rest.split('/').next()?.eq_ignore_ascii_case(head.host()?))
        };
        match head.values(&const { HeaderName::from_static("sec-fetch-site") }).next() {
            Some(b"none") => Self::User,
            Some(b"same-origin") => Self::OwnPage,
            None if is_own() == Some(true) => Self::OwnPage,
            _ => Self::OtherSite,
        }
    }

    fn mark(self) -> &'static str {
        match self {
            Self::User => "",
            Self::OwnPage => "s",
            Self::OtherSite => "x",
        }
    }
}

fn referer(head: Head<'_>) -> Option<&str> {
    str::from_utf8(head.values(&REFERER).next()?).ok()
}

fn value(pair: &str) -> Option<&str> {
    pair.strip_prefix(PARAMETER)?.strip_prefix('=')
}

fn last_segment(url: &str) -> &str {
    url.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

impl OwnUrl {
    pub(crate) fn of(head: Head) -> Option<Self> {
        Some(match head.query()?.rsplit('&').find_map(value)? {
            _ if !matches!(head.method(), "GET" | "HEAD") => Self::Reload(u8::MAX, Initiator::User),
            "css" => Self::Stylesheet { is_framed: false },
            "framed.css" => Self::Stylesheet { is_framed: true },
            "brand.css" => Self::Brand,
            "js" => Self::PuzzleScript,
            "go.js" => Self::OnwardScript,
            "go" => Self::Onward { is_renamed: false },
            "renamed.go" => Self::Onward { is_renamed: true },
            text => {
                let marked = |it: Initiator| Some((text.strip_suffix(it.mark())?, it));
                let (tries, initiator) = (marked(Initiator::OtherSite))
                    .or(marked(Initiator::OwnPage))
                    .unwrap_or((text, Initiator::User));
                Self::Reload(tries.parse().unwrap_or(u8::MAX), initiator)
            }
        })
    }

    /// Whether it comes from a waiting page, past a cache that drops the query.
    pub(crate) fn was_dropped(head: Head) -> bool {
        let query = || referer(head)?.split_once('?').map(|(_, query)| query);
        head.query().is_none()
            && query().is_some_and(|it| it.split('&').any(|it| value(it).is_some()))
    }

    pub(crate) fn other_parameters(head: Head<'_>) -> impl Iterator<Item = &str> {
        let pairs = head.query().into_iter().flat_map(|query| query.split('&'));
        pairs.filter(|pair| value(pair).is_none())
    }

    /// The request's URL with this as the parameter, relative to itself.
    pub(crate) fn url(self, head: Head) -> String {
        let mut url: String =
            ["?"].into_iter().chain(Self::other_parameters(head).flat_map(|p| [p, "&"])).collect();
        url.extend([PARAMETER, "="]);
        match self {
            Self::Reload(tries, initiator) => url + &tries.to_string() + initiator.mark(),
            Self::Stylesheet { is_framed: false } => url + "css",
            Self::Stylesheet { is_framed: true } => url + "framed.css",
            Self::Brand => url + "brand.css",
            Self::PuzzleScript => url + "js",
            Self::OnwardScript => url + "go.js",
            Self::Onward { is_renamed: false } => url + "go",
            Self::Onward { is_renamed: true } => url + "renamed.go",
        }
    }

    /// Whether an ingress has rewritten the last segment of the path.
    pub(crate) fn is_renamed(head: Head) -> bool {
        match Self::of(head) {
            // A sandbox sends no referer.
            Some(Self::Onward { is_renamed }) => is_renamed,
            // A reload's referer is its own URL, as the browser knows it.
            _ => referer(head).is_some_and(|url| last_segment(url) != last_segment(head.path())),
        }
    }

    /// The request's URL without the parameter. It is relative, since an ingress may have
    /// rewritten the path.
    pub(crate) fn removed(head: Head) -> String {
        match &Vec::from_iter(Self::other_parameters(head))[..] {
            [] if Self::is_renamed(head) => "?".into(),
            [] => format!("./{}", last_segment(head.path())),
            pairs => format!("?{}", pairs.join("&")),
        }
    }
}
