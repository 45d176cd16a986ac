//! An answer, as far as a browser acts on it.

use std::time::Duration;

use http::header::{CONTENT_SECURITY_POLICY, LOCATION, REFRESH, SET_COOKIE};
use http::{HeaderMap, StatusCode};

/// URLs are as they were sent, and may be relative.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub status: StatusCode,
    /// `Set-Cookie` lines.
    pub cookies: Vec<String>,
    pub location: Option<String>,
    pub refresh: Option<Refresh>,
    /// Its refresh comes from no site's origin.
    pub is_sandboxed: bool,
    /// What a refusal's page loads before its refresh timer starts.
    pub links: Vec<String>,
    pub puzzle: Option<String>,
    /// The seconds that a waiting page says are left.
    pub estimate: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refresh {
    pub delay: Duration,
    /// Empty for the same page.
    pub url: String,
}

impl Reply {
    pub fn new(status: StatusCode) -> Self {
        Self { status, ..Self::default() }
    }

    /// For a request that got no answer.
    pub fn failure() -> Self {
        Self::new(StatusCode::BAD_GATEWAY)
    }

    /// Only the body of a refusal is read: the model knows what the app's own pages load.
    pub fn parse(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let texts = |name| headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
        let mut reply = Self {
            cookies: texts(SET_COOKIE).map(String::from).collect(),
            location: texts(LOCATION).next().map(String::from),
            is_sandboxed: texts(CONTENT_SECURITY_POLICY).any(|it| it.starts_with("sandbox")),
            refresh: texts(REFRESH).find_map(Refresh::parse),
            ..Self::new(status)
        };
        if !reply.is_served() {
            body.split('<').skip(1).for_each(|tag| reply.read_tag(tag));
        }
        reply
    }

    fn read_tag(&mut self, text: &str) {
        let tag = text.split('>').next().unwrap_or_default();
        let is = |name, value| attribute(tag, name).is_some_and(|a| a.eq_ignore_ascii_case(value));
        let link = match tag.split_ascii_whitespace().next() {
            Some("link") if is("rel", "stylesheet") => attribute(tag, "href"),
            Some("img" | "script") => attribute(tag, "src"),
            Some("meta") if is("http-equiv", "refresh") => {
                self.refresh = attribute(tag, "content").as_deref().and_then(Refresh::parse);
                None
            }
            _ => None,
        };
        self.links.extend(link.filter(|url| !url.starts_with("data:")));
        self.puzzle = self.puzzle.take().or_else(|| attribute(tag, "data-puzzle"));
        self.estimate = self.estimate.or_else(|| attribute(tag, "data-wait")?.parse().ok());
    }

    /// A 404 is the app's own answer, and a log has many.
    pub(super) fn is_served(&self) -> bool {
        !matches!(self.status.as_u16(), 400 | 403 | 408 | 429 | 500..)
    }

    pub(super) fn redirect(&self) -> Option<&str> {
        self.location.as_deref().filter(|_| self.status.is_redirection())
    }
}

impl Refresh {
    /// Such as `1; url=?page=2`. Browsers drop the fraction of a delay.
    fn parse(text: &str) -> Option<Self> {
        let (delay, url) = text.split_once([';', ',']).unwrap_or((text, ""));
        let seconds: u32 = delay.trim().split('.').next()?.parse().ok()?;
        let url = url.trim();
        let url = match url.split_at_checked(4) {
            Some((name, rest)) if name.eq_ignore_ascii_case("url=") => rest,
            _ => url,
        };
        Some(Self {
            delay: Duration::from_secs(seconds.into()),
            url: url.trim_matches('\'').into(),
        })
    }
}

/// The value of a double-quoted attribute, unescaped.
fn attribute(tag: &str, name: &str) -> Option<String> {
    let value = tag.match_indices(name).find_map(|(at, _)| {
        let begins = tag[..at].ends_with(char::is_whitespace);
        tag[at + name.len()..].strip_prefix("=\"").filter(|_| begins)?.split('"').next()
    })?;
    let entities = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&#39;", "'"),
        ("&#x27;", "'"),
        ("&amp;", "&"),
    ];
    Some(entities.iter().fold(value.into(), |text: String, (from, to)| text.replace(from, to)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_page_gives_its_refresh_links_and_puzzle() {
        let page = r#"<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">
            <meta http-equiv="refresh" content="2; url=?a=1&amp;_weir=x">
            <link rel="stylesheet" href="?a=1&amp;_weir=y"><main data-puzzle="1.2.3">Busy</main>"#;
        let reply = Reply::parse(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), page);
        let refresh = Refresh { delay: Duration::from_secs(2), url: "?a=1&_weir=x".into() };
        assert_eq!(reply.refresh, Some(refresh));
        assert_eq!(reply.links, ["?a=1&_weir=y"]);
        assert_eq!(reply.puzzle.as_deref(), Some("1.2.3"));
        assert_eq!(Reply::parse(StatusCode::OK, &HeaderMap::new(), page), Reply::default());
    }
}
