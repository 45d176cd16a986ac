//! A request's head, as limits see it.

pub(crate) mod client;
mod fields;
pub(crate) mod fingerprint;
mod head;
pub(crate) mod key;
pub(crate) mod matcher;
mod mesh;
pub(crate) mod networks;
pub(crate) mod own_url;
mod path;
pub(crate) mod pattern;
mod seed;
pub(crate) mod stated;
mod tag;
pub(crate) mod well_known;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::hash::Hasher;
use std::net::IpAddr;

use http::header::{
    ACCEPT, ACCESS_CONTROL_REQUEST_METHOD, CONTENT_TYPE, COOKIE, HeaderName, ORIGIN, USER_AGENT,
};

pub use self::fields::Fields;
pub use self::head::{Head, RawHead, name_hash};
pub use self::path::is_id;
pub(crate) use self::path::normalize;
pub(crate) use self::seed::HashedKey;
pub use self::seed::Seed;
pub use self::tag::Tag;

/// Whom a token, a tier key or the app's word shows a caller to be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Verified {
    /// Never zero.
    pub(crate) identity: Tag,
    /// An index into the plan's tiers.
    pub(crate) tier: Option<u8>,
}

pub(crate) struct Request<'a> {
    pub(crate) head: Head<'a>,
    /// The client's address, behind any trusted proxies.
    pub(crate) address: IpAddr,
    /// The part of the address that names one client: an IPv6 client owns a whole prefix.
    pub(crate) subscriber: IpAddr,
    /// Of `subscriber`.
    pub(crate) tag: Tag,
    pub(crate) key: HashedKey,
    pub(crate) verified: Option<Verified>,
    /// Or would be, but for `Shadow` mode.
    pub(crate) is_refused: bool,
    path: OnceCell<Cow<'a, [u8]>>,
    unresolved_path: OnceCell<Option<Cow<'a, [u8]>>>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(head: Head<'a>, address: IpAddr, subscriber: IpAddr, seed: &Seed) -> Self {
        let tag = Tag::of_address(subscriber);
        Self {
            head,
            address,
            subscriber,
            tag,
            key: HashedKey::new(tag, seed),
            verified: None,
            is_refused: false,
            path: OnceCell::new(),
            unresolved_path: OnceCell::new(),
        }
    }

    pub(crate) fn path(&self) -> &[u8] {
        self.path.get_or_init(|| normalize(self.head.path(), true))
    }

    /// The path to a server that takes `..` for a name, if that makes a difference.
    pub(crate) fn unresolved_path(&self) -> Option<&[u8]> {
        let unresolved =
            || Some(normalize(self.head.path(), false)).filter(|path| **path != *self.path());
        let is_normal = self.path() == self.head.path().as_bytes();
        if is_normal { None } else { self.unresolved_path.get_or_init(unresolved).as_deref() }
    }

    pub(crate) fn is_preflight(&self) -> bool {
        self.head.method() == "OPTIONS"
            && self.header(&ORIGIN).is_some()
            && self.header(&ACCESS_CONTROL_REQUEST_METHOD).is_some()
    }

    /// With no port and no trailing dot.
    pub(crate) fn host(&self) -> Option<&'a str> {
        let host = self.head.host()?;
        let host = match host.rsplit_once(':') {
            Some((name, port)) if !port.contains(']') => name,
            _ => host,
        };
        Some(host.trim_end_matches('.'))
    }

    /// An empty value counts as none, here and for cookies.
    pub(crate) fn header(&self, name: &HeaderName) -> Option<&'a [u8]> {
        self.head.values(name).next().filter(|value| !value.is_empty())
    }

    pub(crate) fn cookie(&self, name: &str) -> Option<&'a [u8]> {
        self.cookies(name).next()
    }

    pub(crate) fn cookies(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        static NAME: HeaderName = COOKIE;
        let pairs = self.head.values(&NAME).flat_map(|line| line.split(|byte| *byte == b';'));
        pairs.filter_map(move |pair| cookie_value(pair, name))
    }

    /// Every decoded value of a query parameter.
    pub(crate) fn query(&self, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
        form_urlencoded::parse(self.head.query().unwrap_or_default().as_bytes())
            .filter_map(move |(key, value)| (key == name).then_some(value))
    }

    pub(crate) fn is_for_frame(&self) -> bool {
        let place = self.header(&const { HeaderName::from_static("sec-fetch-dest") });
        place.is_some_and(|place| place.ends_with(b"frame"))
    }

    /// By its own word.
    pub(crate) fn is_browser(&self) -> bool {
        self.header(&USER_AGENT).is_some_and(|agent| agent.starts_with(b"Mozilla/"))
    }

    /// The name of its software with no version, and what it wants most. All browsers have one name.
    pub(crate) fn client_kind(&self, seed: &Seed) -> u64 {
        let mut hasher = seed.quick_hasher();
        for (name, ends) in [(&USER_AGENT, b"/ "), (&ACCEPT, b",;")] {
            let value = self.header(name).unwrap_or_default();
            hasher.write(value.split(|byte| ends.contains(byte)).next().unwrap_or_default());
        }
        hasher.finish()
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.header(&CONTENT_TYPE).is_some_and(|kind| kind.starts_with(b"application/grpc"))
    }
}

/// The value in `name=value`.
pub(crate) fn cookie_value<'a>(pair: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let value =
        pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii_start().strip_prefix(b"=")?;
    let value = value.trim_ascii_start();
    let unquoted = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\""));
    Some(unquoted.unwrap_or(value)).filter(|value| !value.is_empty())
}
