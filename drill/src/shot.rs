//! One scheduled request, and the cookies that its sender keeps.

use std::net::Ipv4Addr;

use http::header::{ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, COOKIE, USER_AGENT};
use http::{HeaderName, HeaderValue, Request, Uri};

pub(crate) const BROWSERS: [&str; 3] = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 Safari/604.1",
    "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Regular,
    Newcomer,
    Attacker,
}

#[derive(Clone, Copy, Debug)]
pub struct Shot {
    /// Seconds from the start.
    pub at: f64,
    /// Its sender's number.
    pub actor: usize,
    pub role: Role,
    pub address: Ipv4Addr,
    pub is_heavy: bool,
    pub keeps_cookies: bool,
    pub looks_like_browser: bool,
}

/// Where requests go.
#[derive(Clone, Debug)]
pub struct Site {
    pub page: Uri,
    pub heavy_page: Uri,
    /// Carries each sender's made-up address.
    pub address_header: HeaderName,
}

/// A sender's cookies, as `name=value`.
#[derive(Clone, Debug, Default)]
pub struct Jar(Vec<String>);

impl Jar {
    const MOST: usize = 16;

    /// Takes a `Set-Cookie` line.
    pub fn keep(&mut self, line: &str) {
        let pair = line.split(';').next().unwrap_or_default();
        let name = pair.split('=').next();
        self.0.retain(|old| old.split('=').next() != name);
        if self.0.len() < Self::MOST {
            self.0.push(pair.into());
        }
    }

    /// The value of a `Cookie` header.
    pub fn line(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.join("; "))
    }
}

impl Shot {
    pub fn request(&self, site: &Site, jar: Option<&Jar>) -> Request<()> {
        let mut request = Request::new(());
        *request.uri_mut() = if self.is_heavy { &site.heavy_page } else { &site.page }.clone();
        let headers = request.headers_mut();
        let fixed: &[_] = match self.looks_like_browser {
            true => &[
                (USER_AGENT, BROWSERS[self.address.to_bits() as usize % BROWSERS.len()]),
                (ACCEPT, "text/html,application/xhtml+xml,*/*;q=0.8"),
                (ACCEPT_LANGUAGE, "en-US,en;q=0.9"),
                (ACCEPT_ENCODING, "identity"),
            ],
            false => &[(USER_AGENT, "weir-drill"), (ACCEPT, "*/*")],
        };
        headers.extend(
            fixed.iter().map(|(name, text)| (name.clone(), HeaderValue::from_static(text))),
        );
        let cookies = jar.and_then(Jar::line).map(|line| (COOKIE, line));
        for (name, text) in
            [(site.address_header.clone(), self.address.to_string())].into_iter().chain(cookies)
        {
            if let Ok(value) = HeaderValue::try_from(text) {
                headers.insert(name, value);
            }
        }
        request
    }
}
