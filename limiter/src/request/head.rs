//! A request's head, in either of the forms that a proxy has it in. Both are judged alike.

use http::HeaderName;
use http::header::{ACCEPT, HOST};
use http::request::Parts;
use smallvec::SmallVec;

use super::Fields;

#[derive(Clone, Copy, Debug)]
pub enum Head<'a> {
    Parsed(&'a Parts),
    /// Still in the buffer that it was read into.
    Raw(&'a RawHead<'a>),
}

#[derive(Clone, Copy, Debug)]
pub struct RawHead<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: Option<&'a str>,
    /// They may begin with pseudo-fields. An `:authority` there takes the place of `Host`.
    pub fields: &'a [httparse::Header<'a>],
}

impl<'a> RawHead<'a> {
    fn pseudo_fields(&self) -> impl Iterator<Item = &'a httparse::Header<'a>> {
        self.fields.iter().take_while(|field| field.name.starts_with(':'))
    }
}

impl<'a> From<&'a Parts> for Head<'a> {
    fn from(parts: &'a Parts) -> Self {
        Self::Parsed(parts)
    }
}

impl<'a> Head<'a> {
    pub fn method(self) -> &'a str {
        match self {
            Self::Parsed(parts) => parts.method.as_str(),
            Self::Raw(raw) => raw.method,
        }
    }

    /// As it was sent.
    pub fn path(self) -> &'a str {
        match self {
            Self::Parsed(parts) => parts.uri.path(),
            Self::Raw(raw) => raw.path,
        }
    }

    pub fn query(self) -> Option<&'a str> {
        match self {
            Self::Parsed(parts) => parts.uri.query(),
            Self::Raw(raw) => raw.query,
        }
    }

    /// A browser loading a page, by any method. Over plain HTTP it sends no `Sec-Fetch` headers,
    /// and a service worker that passes a navigation on may change its mode.
    pub fn is_navigation(self) -> bool {
        // Feed readers and package managers accept HTML too, but not first.
        let wants_html =
            || self.values(&ACCEPT).next().is_some_and(|it| it.starts_with(b"text/html"));
        match self.values(&const { HeaderName::from_static("sec-fetch-mode") }).next() {
            None | Some(b"same-origin") => wants_html(),
            Some(mode) => mode == b"navigate",
        }
    }

    /// Perhaps with a port.
    pub(crate) fn host(self) -> Option<&'a str> {
        let authority = match self {
            Self::Parsed(parts) => parts.uri.host().map(str::as_bytes),
            Self::Raw(raw) => raw
                .pseudo_fields()
                .find(|field| field.name == ":authority")
                .map(|field| field.value),
        };
        let host =
            authority.filter(|host| !host.is_empty()).or_else(|| self.values(&HOST).next())?;
        str::from_utf8(host).ok().filter(|host| host.is_ascii())
    }

    /// With no pseudo-fields.
    #[inline]
    pub fn fields(self) -> Fields<'a> {
        match self {
            Self::Parsed(parts) => Fields::Parsed(&parts.headers),
            Self::Raw(raw) => Fields::Raw(&raw.fields[raw.pseudo_fields().count()..]),
        }
    }

    /// Each line of a header, in order.
    pub(crate) fn values<'n>(
        self,
        name: &'n HeaderName,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        self.fields().values(name)
    }

    pub(crate) fn for_each_field(self, mut act: impl FnMut(&'a [u8], &'a [u8])) {
        self.fields().for_each(|name, value| act(name.as_bytes(), value));
    }

    /// Each name once and in lower case, in the order in which they first came.
    pub(crate) fn for_each_name(self, mut act: impl FnMut(&[u8])) {
        // Sorted, or a head with hundreds of fields would take a comparison for each pair.
        let mut seen = SmallVec::<[(u64, &[u8]); 32]>::new();
        self.for_each_field(|name, _| {
            let hash = name_hash(name);
            let order = |(other_hash, other): &(u64, &[u8])| {
                other_hash.cmp(&hash).then_with(|| lowered(other).cmp(lowered(name)))
            };
            if let Err(place) = seen.binary_search_by(order) {
                seen.insert(place, (hash, name));
                act(&SmallVec::<[u8; 64]>::from_iter(lowered(name)));
            }
        });
    }
}

fn lowered(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().map(u8::to_ascii_lowercase)
}

/// The same for a header's name in any case. Anyone can make two collide.
#[inline]
pub fn name_hash(name: &[u8]) -> u64 {
    const LOWER_CASE: u64 = u64::from_ne_bytes([0x20; 8]);
    let mix = |hash: u64, word: u64| {
        (hash.rotate_left(29) ^ (word | LOWER_CASE)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let last = match name.last_chunk() {
        Some(last) => u64::from_le_bytes(*last),
        None => name.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    let words = name.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    mix(words.fold(name.len() as u64, mix), last)
}
