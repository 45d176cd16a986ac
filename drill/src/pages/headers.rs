//! The headers of a browser's requests. People and bots get theirs from the same place.

use std::net::Ipv4Addr;
use std::sync::Arc;

use http::header::{ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, COOKIE, HOST, REFERER, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use rand::Rng;

use crate::Jar;
use crate::shot::BROWSERS;

const LANGUAGES: [&str; 4] =
    ["en-US,en;q=0.9", "en-GB,en;q=0.9", "de-DE,de;q=0.9,en;q=0.8", "es-ES,es;q=0.9"];
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const DEST: HeaderName = HeaderName::from_static("sec-fetch-dest");
const MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");
const SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const USER: HeaderName = HeaderName::from_static("sec-fetch-user");

/// What stays the same in all of a client's requests.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    address: Ipv4Addr,
    agent: HeaderValue,
    language: &'static str,
}

/// Why a request is made. The target in it is that of the page that led to it.
#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    /// The address was typed, or bookmarked.
    Typed,
    /// A link on another site.
    Arrival,
    Link(Arc<str>),
    Refresh(Arc<str>),
    /// What a refusal's page links to.
    Style(Arc<str>),
    Asset(Arc<str>),
    /// By a single-page app's script.
    Call,
    Api,
    /// A search engine, or another program in a log.
    Robot,
}

impl Identity {
    pub(crate) fn browser(address: Ipv4Addr, random: &mut impl Rng) -> Self {
        let agent = HeaderValue::from_static(BROWSERS[random.random_range(0..BROWSERS.len())]);
        Self { address, agent, language: LANGUAGES[random.random_range(0..LANGUAGES.len())] }
    }

    pub(crate) fn agent(&self) -> &[u8] {
        self.agent.as_bytes()
    }

    pub(crate) fn with_agent(self, agent: HeaderValue) -> Self {
        Self { agent, ..self }
    }

    pub(crate) fn headers(
        &self,
        host: &str,
        purpose: &Purpose,
        target: &str,
        jar: &Jar,
    ) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(12);
        headers.extend(HeaderValue::try_from(host).map(|host| (HOST, host)));
        headers.insert(USER_AGENT, self.agent.clone());
        let mut set = |name, text| _ = headers.insert(name, HeaderValue::from_static(text));
        let (accept, fetch) = purpose.accept_and_fetch(target);
        set(ACCEPT, accept);
        // A refusal must be readable, whatever proxy it comes through.
        set(ACCEPT_ENCODING, "identity");
        if let Some((dest, mode)) = fetch {
            set(ACCEPT_LANGUAGE, self.language);
            set(DEST, dest);
            set(MODE, mode);
            set(SITE, purpose.site());
        }
        if matches!(purpose, Purpose::Typed | Purpose::Arrival | Purpose::Link(_)) {
            set(USER, "?1");
        }
        let address = Some(self.address.to_string());
        for (name, text) in
            [(REFERER, purpose.referer(host)), (COOKIE, jar.line()), (FORWARDED_FOR, address)]
        {
            headers.extend(text.and_then(|text| Some((name, HeaderValue::try_from(text).ok()?))));
        }
        headers
    }
}

impl Purpose {
    /// `Accept`, and a browser's `Sec-Fetch-Dest` and `Sec-Fetch-Mode`.
    fn accept_and_fetch(
        &self,
        target: &str,
    ) -> (&'static str, Option<(&'static str, &'static str)>) {
        const STYLE: (&str, &str) = ("text/css,*/*;q=0.1", "style");
        let (accept, dest) = match self {
            Self::Api => return ("application/json", None),
            Self::Call => return ("*/*", Some(("empty", "cors"))),
            Self::Robot => return ("*/*", None),
            Self::Typed | Self::Arrival | Self::Link(_) | Self::Refresh(_) => {
                let accept = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
                return (accept, Some(("document", "navigate")));
            }
            Self::Style(_) => STYLE,
            Self::Asset(_) => match super::url::extension(target).to_ascii_lowercase().as_str() {
                "css" => STYLE,
                "js" | "mjs" => ("*/*", "script"),
                "woff" | "woff2" | "ttf" => ("*/*", "font"),
                _ => ("image/avif,image/webp,image/*,*/*;q=0.8", "image"),
            },
        };
        (accept, Some((dest, "no-cors")))
    }

    fn site(&self) -> &'static str {
        match self {
            Self::Typed => "none",
            Self::Arrival => "cross-site",
            _ => "same-origin",
        }
    }

    fn referer(&self, host: &str) -> Option<String> {
        match self {
            Self::Typed | Self::Api | Self::Robot => None,
            Self::Call => Some("https://app.example/".into()),
            Self::Arrival => Some("https://search.example/".into()),
            Self::Link(page) | Self::Refresh(page) | Self::Style(page) | Self::Asset(page) => {
                Some(format!("https://{host}{page}"))
            }
        }
    }
}
