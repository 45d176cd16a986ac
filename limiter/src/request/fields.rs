//! The fields of a request or a response, in either of the forms that a proxy has them in.

use http::{HeaderMap, HeaderName, HeaderValue};
use httparse::Header;

#[derive(Clone, Copy)]
pub enum Fields<'a> {
    /// Still in the buffer that they were read into.
    Raw(&'a [Header<'a>]),
    Parsed(&'a HeaderMap),
}

impl<'a> Fields<'a> {
    /// The lines of one header come in their order, though not always together.
    #[inline]
    pub fn for_each(self, mut act: impl FnMut(&'a str, &'a [u8])) {
        match self {
            Self::Raw(fields) => fields.iter().for_each(|field| act(field.name, field.value)),
            Self::Parsed(map) => {
                map.iter().for_each(|(name, it)| act(name.as_str(), it.as_bytes()))
            }
        }
    }

    /// The first line of a header.
    #[inline]
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        match self {
            Self::Raw(fields) => Values::Raw(fields.iter(), name).next(),
            Self::Parsed(map) => map.get(name).map(HeaderValue::as_bytes),
        }
    }

    /// Each line of a header, in order.
    pub(crate) fn values<'n>(
        self,
        name: &'n HeaderName,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        match self {
            Self::Raw(fields) => Values::Raw(fields.iter(), name.as_str()),
            Self::Parsed(map) => Values::Parsed(map.get_all(name).into_iter()),
        }
    }

    pub fn lines(self) -> usize {
        match self {
            Self::Raw(fields) => fields.len(),
            Self::Parsed(map) => map.len(),
        }
    }
}

/// A browser's names of one length mostly begin alike, so their last bytes are compared first.
#[inline(always)]
fn is_named(field: &Header, name: &str) -> bool {
    let last = |name: &str| name.bytes().next_back().map(|byte| byte | 0x20);
    field.name.len() == name.len()
        && last(field.name) == last(name)
        && field.name.eq_ignore_ascii_case(name)
}

enum Values<'a, 'n> {
    Parsed(http::header::ValueIter<'a, HeaderValue>),
    Raw(std::slice::Iter<'a, Header<'a>>, &'n str),
}

impl<'a> Iterator for Values<'a, '_> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        match self {
            Self::Parsed(values) => values.next().map(|value| value.as_bytes()),
            Self::Raw(fields, name) => fields.find(|f| is_named(f, name)).map(|f| f.value),
        }
    }
}

impl<'a> DoubleEndedIterator for Values<'a, '_> {
    fn next_back(&mut self) -> Option<&'a [u8]> {
        match self {
            Self::Parsed(values) => values.next_back().map(|value| value.as_bytes()),
            Self::Raw(fields, name) => fields.rfind(|f| is_named(f, name)).map(|f| f.value),
        }
    }
}
