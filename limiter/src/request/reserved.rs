//! The query parameter by which the waiting page speaks to Weir. The app never sees it.
//!
//! It goes on the page's own URL, since an ingress may send any other path elsewhere.

use http::header::REFERER;

use super::Head;

const PARAMETER: &str = "_weir";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reserved {
    /// The page again, after so many tries.
    Reload(u8),
    Stylesheet {
        is_framed: bool,
    },
    Script,
}

fn value(pair: &str) -> Option<&str> {
    pair.strip_prefix(PARAMETER)?.strip_prefix('=')
}

fn last_segment(url: &str) -> &str {
    url.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

impl Reserved {
    pub(crate) fn of(head: Head) -> Option<Self> {
        Some(match head.query()?.rsplit('&').find_map(value)? {
            _ if !matches!(head.method(), "GET" | "HEAD") => Self::Reload(u8::MAX),
            "css" => Self::Stylesheet { is_framed: false },
            "framed.css" => Self::Stylesheet { is_framed: true },
            "js" => Self::Script,
            tries => Self::Reload(tries.parse().unwrap_or(u8::MAX)),
        })
    }

    fn pairs(head: Head<'_>) -> impl Iterator<Item = &str> {
        let pairs = head.query().into_iter().flat_map(|query| query.split('&'));
        pairs.filter(|pair| value(pair).is_none())
    }

    /// The request's URL with this as the parameter, relative to itself.
    pub(crate) fn url(self, head: Head) -> String {
        let mut url: String =
            ["?"].into_iter().chain(Self::pairs(head).flat_map(|p| [p, "&"])).collect();
        url.extend([PARAMETER, "="]);
        match self {
            Self::Reload(tries) => url + &tries.to_string(),
            Self::Stylesheet { is_framed: false } => url + "css",
            Self::Stylesheet { is_framed: true } => url + "framed.css",
            Self::Script => url + "js",
        }
    }

    /// The request's URL without the parameter. It is relative, since an ingress may have
    /// rewritten the path.
    pub(crate) fn removed(head: Head) -> String {
        let name = last_segment(head.path());
        // A reload's referer is its own URL, as the browser knows it.
        let referer = head.values(&REFERER).next().and_then(|text| str::from_utf8(text).ok());
        let is_renamed = referer.is_some_and(|url| last_segment(url) != name);
        match &Vec::from_iter(Self::pairs(head))[..] {
            [] if is_renamed => "?".into(),
            [] => format!("./{name}"),
            pairs => format!("?{}", pairs.join("&")),
        }
    }
}
