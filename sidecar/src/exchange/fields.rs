//! What a proxy needs to know of a head's fields.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;
pub(crate) use weir_limiter::Fields;
use weir_limiter::name_hash;

/// Each is compared with every field.
const MAX_CONNECTION_OPTIONS: usize = 16;

/// A value, to be joined.
pub(crate) type Pieces<'a> = SmallVec<[&'a [u8]; 4]>;

/// What becomes of a field on its way through.
pub(crate) enum Fate<'a> {
    Dropped,
    Kept,
    Rewritten(Pieces<'a>),
}

pub(crate) fn to_map<'a>(
    fields: Fields<'a>,
    fate: impl Fn(&str, &'a [u8]) -> Fate<'a>,
) -> HeaderMap {
    // With room for the few that are then added.
    let mut kept = HeaderMap::try_with_capacity(fields.lines() + 3).unwrap_or_default();
    match fields {
        Fields::Raw(fields) => fields.iter().for_each(|it| match fate(it.name, it.value) {
            Fate::Dropped => {}
            Fate::Kept => append(&mut kept, it.name, &[it.value]),
            Fate::Rewritten(value) => append(&mut kept, it.name, &value),
        }),
        Fields::Parsed(map) => {
            map.iter().for_each(|(name, value)| match fate(name.as_str(), value.as_bytes()) {
                Fate::Dropped => {}
                Fate::Kept => _ = kept.try_append(name, value.clone()),
                Fate::Rewritten(value) => append(&mut kept, name.as_str(), &value),
            })
        }
    }
    kept
}

pub(crate) fn append(map: &mut HeaderMap, name: &str, value: &[&[u8]]) {
    let name = match name {
        // They go with every exchange, and this spares each an allocation.
        "ratelimit" => Ok(const { HeaderName::from_static("ratelimit") }),
        "ratelimit-policy" => Ok(const { HeaderName::from_static("ratelimit-policy") }),
        _ => HeaderName::from_bytes(name.as_bytes()),
    };
    if let (Ok(name), Ok(value)) =
        (name, HeaderValue::from_maybe_shared(Bytes::from(value.concat())))
    {
        _ = map.try_append(name, value);
    }
}

/// The names that a proxy has to do with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Name {
    Authorization,
    Connection,
    ContentLength,
    ContentType,
    Cookie,
    Expect,
    ForwardedFor,
    Host,
    /// It is for one hop, and means nothing more.
    KeepAlive,
    Origin,
    Te,
    TransferEncoding,
    Upgrade,
    Other,
}

impl Name {
    /// `name` is a token, so one bit is all there is to its case.
    #[inline(always)]
    pub(crate) fn of(name: &str) -> Self {
        let is = |known: &str| {
            let pairs = name.bytes().zip(known.bytes());
            pairs.fold(0, |differs, (byte, known)| differs | (byte | 0x20) ^ known) == 0
        };
        match name.len() {
            2 if is("te") => Self::Te,
            4 if is("host") => Self::Host,
            6 if is("cookie") => Self::Cookie,
            6 if is("expect") => Self::Expect,
            6 if is("origin") => Self::Origin,
            7 if is("upgrade") => Self::Upgrade,
            10 if is("connection") => Self::Connection,
            10 if is("keep-alive") => Self::KeepAlive,
            12 if is("content-type") => Self::ContentType,
            13 if is("authorization") => Self::Authorization,
            14 if is("content-length") => Self::ContentLength,
            15 if is("x-forwarded-for") => Self::ForwardedFor,
            16 if is("proxy-connection") => Self::KeepAlive,
            17 if is("transfer-encoding") => Self::TransferEncoding,
            19 if is("proxy-authorization") => Self::Authorization,
            _ => Self::Other,
        }
    }

    /// It says where a message ends, or whom it is for or from.
    pub(crate) fn is_vital(self) -> bool {
        matches!(
            self,
            Self::ContentLength | Self::TransferEncoding | Self::Host | Self::ForwardedFor
        )
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Names(u16);

impl Names {
    pub(crate) fn with(self, name: Name, is_in: bool) -> Self {
        Self(self.0 | u16::from(is_in) << name as u16)
    }

    pub(crate) fn has(self, name: Name) -> bool {
        self.0 & 1 << name as u16 != 0
    }
}

/// The fields that `Connection` names as being for one hop, each with its hash.
#[derive(Default)]
pub(super) struct Named<'a>(Vec<(u64, &'a [u8])>);

impl Named<'_> {
    #[inline]
    pub(super) fn has(&self, name: &str) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let (name, hash) = (name.as_bytes(), name_hash(name.as_bytes()));
        self.0.iter().any(|named| named.0 == hash && named.1.eq_ignore_ascii_case(name))
    }
}

/// What one pass over a head's fields finds.
#[derive(Default)]
pub(crate) struct Survey<'a> {
    pub(crate) seen: Names,
    pub(super) repeated: Names,
    /// `None` also if `Content-Length` is not one number, however often that is given.
    pub(crate) length: Option<u64>,
    pub(super) has_blank_length: bool,
    /// It is no coding, and is not counted as one.
    pub(super) names_identity: bool,
    /// How many transfer codings there are, and whether the last is `chunked`.
    pub(crate) codings: usize,
    pub(super) is_chunked: bool,
    /// The options in `Connection`.
    pub(super) closes: bool,
    pub(super) keeps_alive: bool,
    pub(super) upgrades: bool,
    pub(super) named: Named<'a>,
    pub(super) names_too_many: bool,
    pub(super) host: &'a [u8],
    pub(super) content_type: &'a [u8],
    pub(super) te: &'a [u8],
    pub(super) wants_trailers: bool,
    pub(super) expects_continue: bool,
    pub(super) offers_h2c: bool,
    /// NTLM and Negotiate sign in a connection, and not a request.
    pub(crate) signs_in_connection: bool,
}

fn tokens(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|token| !token.is_empty())
}

fn lists(value: &[u8], token: &[u8]) -> bool {
    tokens(value).any(|listed| listed.eq_ignore_ascii_case(token))
}

/// Digits alone.
fn number(text: &[u8]) -> Option<u64> {
    let digit = |sum: u64, byte: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    };
    text.iter().try_fold(0, digit).filter(|_| !text.is_empty())
}

impl<'a> Survey<'a> {
    pub(super) fn of(fields: Fields<'a>) -> Self {
        let mut survey = Self::default();
        fields.for_each(|name, value| match Name::of(name) {
            Name::Other => {}
            name => survey.note(name, value),
        });
        survey
    }

    fn note(&mut self, name: Name, value: &'a [u8]) {
        let is_first = !self.seen.has(name);
        (self.seen, self.repeated) =
            (self.seen.with(name, true), self.repeated.with(name, !is_first));
        match name {
            Name::ContentLength if value.is_empty() => self.has_blank_length = true,
            Name::ContentLength => {
                let mut lengths =
                    value.split(|byte| *byte == b',').map(|it| number(it.trim_ascii()));
                let first = if is_first { lengths.next().flatten() } else { self.length };
                self.length = first.filter(|_| lengths.all(|length| length == first));
            }
            Name::TransferEncoding => tokens(value).for_each(|coding| {
                if coding.eq_ignore_ascii_case(b"identity") {
                    return self.names_identity = true;
                }
                self.codings += 1;
                self.is_chunked = coding.eq_ignore_ascii_case(b"chunked");
            }),
            Name::Connection => tokens(value).for_each(|token| match token {
                _ if token.eq_ignore_ascii_case(b"keep-alive") => self.keeps_alive = true,
                _ if token.eq_ignore_ascii_case(b"close") => self.closes = true,
                _ if token.eq_ignore_ascii_case(b"upgrade") => self.upgrades = true,
                _ if self.named.0.len() < MAX_CONNECTION_OPTIONS => {
                    self.named.0.push((name_hash(token), token))
                }
                _ => self.names_too_many = true,
            }),
            Name::Authorization => {
                let scheme = value.split(u8::is_ascii_whitespace).next().unwrap_or_default();
                self.signs_in_connection |= scheme.eq_ignore_ascii_case(b"ntlm")
                    || scheme.eq_ignore_ascii_case(b"negotiate");
            }
            Name::Te => {
                self.te = value;
                self.wants_trailers |= lists(value, b"trailers");
            }
            Name::Host => self.host = value,
            Name::ContentType if is_first => self.content_type = value,
            Name::Expect => self.expects_continue |= value.eq_ignore_ascii_case(b"100-continue"),
            Name::Upgrade => self.offers_h2c |= lists(value, b"h2c"),
            _ => {}
        }
    }
}

/// Roughly.
pub(crate) fn memory_of(map: &HeaderMap) -> usize {
    map.iter().map(|(name, value)| name.as_str().len() + value.len() + 128).sum()
}
