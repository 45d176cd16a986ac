//! A request's head, in either of the forms that a proxy has it in. Both are judged alike.

use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, Version};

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
    /// In HTTP/2 they begin with `:scheme` and any `:authority`, in either order.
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

    pub(crate) fn query(self) -> Option<&'a str> {
        match self {
            Self::Parsed(parts) => parts.uri.query(),
            Self::Raw(raw) => raw.query,
        }
    }

    pub(crate) fn is_http2(self) -> bool {
        match self {
            Self::Parsed(parts) => parts.version == Version::HTTP_2,
            Self::Raw(raw) => raw.pseudo_fields().next().is_some(),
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

    /// False only if it has no such header, which is far quicker to tell than what one holds.
    #[inline(always)]
    pub(crate) fn may_have(self, name: &str) -> bool {
        match self {
            Self::Parsed(_) => true,
            Self::Raw(raw) => raw.fields.iter().any(|field| field.name.eq_ignore_ascii_case(name)),
        }
    }

    /// Each line of a header, in order.
    pub(crate) fn values<'n>(
        self,
        name: &'n HeaderName,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        match self {
            Self::Parsed(parts) => Values::Parsed(parts.headers.get_all(name).into_iter()),
            Self::Raw(raw) => Values::Raw(raw.fields.iter(), name.as_str()),
        }
    }

    /// Each name once and in lower case, in the order in which they first came.
    pub(crate) fn for_each_name(self, mut act: impl FnMut(&[u8])) {
        let fields = match self {
            Self::Parsed(parts) => return parts.headers.keys().for_each(|name| act(name.as_ref())),
            Self::Raw(raw) => &raw.fields[raw.pseudo_fields().count()..],
        };
        for (index, field) in fields.iter().enumerate() {
            if !fields[..index].iter().any(|earlier| earlier.name.eq_ignore_ascii_case(field.name))
            {
                let mut lower = smallvec::SmallVec::<[u8; 64]>::from_slice(field.name.as_bytes());
                lower.make_ascii_lowercase();
                act(&lower);
            }
        }
    }
}

enum Values<'a, 'n> {
    Parsed(http::header::ValueIter<'a, http::HeaderValue>),
    Raw(std::slice::Iter<'a, httparse::Header<'a>>, &'n str),
}

impl<'a> Iterator for Values<'a, '_> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        match self {
            Self::Parsed(values) => values.next().map(|value| value.as_bytes()),
            Self::Raw(fields, name) => {
                fields.find(|f| f.name.eq_ignore_ascii_case(name)).map(|f| f.value)
            }
        }
    }
}

impl<'a> DoubleEndedIterator for Values<'a, '_> {
    fn next_back(&mut self) -> Option<&'a [u8]> {
        match self {
            Self::Parsed(values) => values.next_back().map(|value| value.as_bytes()),
            Self::Raw(fields, name) => {
                fields.rfind(|f| f.name.eq_ignore_ascii_case(name)).map(|f| f.value)
            }
        }
    }
}
