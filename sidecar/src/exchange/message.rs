//! The heads of a request and of a response, and what each must be in order to pass.
//!
//! Whatever is untidy passes, unless a proxy in front, a limit or the app could read it another way.

use http::{StatusCode, Version};
use weir_limiter::Head;

use super::fields::{Fields, Name, Survey};
use super::problem::{Failure, Malformed};

/// Bytes in the head of a request or a response, and in trailers.
pub(crate) const MAX_HEAD_BYTES: usize = 128 << 10;
/// HTTP/2 clients send each cookie as a field of its own.
const MAX_FIELDS: usize = 512;
const MAX_TARGET_BYTES: usize = 64 << 10;

/// Where a body ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extent {
    /// There is none, whatever length the head gives.
    Absent,
    Length(u64),
    Chunked,
    /// With its stream, or its connection.
    Open,
}

pub(crate) struct Request<'a> {
    pub(crate) head: Head<'a>,
    pub(crate) version: Version,
    /// From `:authority`, or from a target that is a whole URL.
    pub(super) authority: Option<&'a [u8]>,
    pub(crate) fields: Fields<'a>,
    pub(crate) survey: Survey<'a>,
    pub(crate) body: Extent,
    /// What the codec could not parse.
    pub(crate) fault: Option<Malformed>,
}

pub(crate) struct Response<'a> {
    pub(crate) status: StatusCode,
    pub(crate) reason: &'a str,
    pub(crate) fields: Fields<'a>,
    pub(crate) survey: Survey<'a>,
    pub(crate) body: Extent,
    /// Its connection can take no other request.
    pub(crate) closes: bool,
}

/// A name or an address, and perhaps a port.
fn is_host(text: &[u8]) -> bool {
    let end = match text {
        [b'[', ..] => memchr::memchr(b']', text).map_or(0, |bracket| bracket + 1),
        _ => memchr::memchr(b':', text).unwrap_or(text.len()),
    };
    let (name, port) = text.split_at(end);
    let is_plain =
        |byte: &u8| !matches!(byte, 0..=b' ' | 0x7f..=0xff | b'@' | b'/' | b'\\' | b'?' | b'#');
    let is_port =
        |(colon, digits): (&u8, &[u8])| *colon == b':' && digits.iter().all(u8::is_ascii_digit);
    name.iter().all(is_plain) && port.split_first().is_none_or(is_port)
}

impl Survey<'_> {
    fn ends_connection(&self, version: Version) -> bool {
        self.closes || version == Version::HTTP_10 && !self.keeps_alive
    }
}

impl<'a> Request<'a> {
    pub(crate) fn new(
        head: Head<'a>,
        version: Version,
        authority: Option<&'a [u8]>,
        fields: Fields<'a>,
    ) -> Self {
        let survey = Survey::of(fields);
        let body = match survey.length {
            _ if survey.is_chunked => Extent::Chunked,
            Some(length @ 1..) => Extent::Length(length),
            _ => Extent::Absent,
        };
        Self { head, version, authority, fields, survey, body, fault: None }
    }

    pub(crate) fn check(&self) -> Result<(), Malformed> {
        let Self { head, survey, .. } = self;
        let (has, path) = (|name| survey.seen.has(name), head.path());
        let reason = match self.fault {
            Some(fault) => return Err(fault),
            None if head.method() == "CONNECT" => return Err(Malformed::CONNECT),
            None if self.fields.lines() > MAX_FIELDS || survey.names_too_many => {
                return Err(Malformed::HEAD_TOO_LARGE);
            }
            None if path.len() + head.query().map_or(0, str::len) > MAX_TARGET_BYTES => {
                return Err(Malformed::TARGET_TOO_LONG);
            }
            None if !(path.starts_with('/') || (head.method(), path) == ("OPTIONS", "*")) => {
                "The request's target does not begin with a slash."
            }
            None if survey.repeated.has(Name::Host) => "The request has more than one Host.",
            None if !is_host(survey.host) || !self.authority.is_none_or(is_host) => {
                "The request's host is not a name or an address with a port."
            }
            None if has(Name::ContentLength) && survey.length.is_none()
                || survey.has_blank_length =>
            {
                "The request's Content-Length is not one number."
            }
            None if !has(Name::TransferEncoding) => return Ok(()),
            None if has(Name::ContentLength) => {
                "The request has both Transfer-Encoding and Content-Length."
            }
            None if self.version == Version::HTTP_10 => "HTTP/1.0 has no Transfer-Encoding.",
            None if survey.codings == 1 && survey.is_chunked && !survey.names_identity => {
                return Ok(());
            }
            None => "The only Transfer-Encoding allowed is chunked.",
        };
        Err(Malformed::because(reason))
    }

    pub(crate) fn is_head(&self) -> bool {
        self.head.method() == "HEAD"
    }

    pub(crate) fn closes(&self) -> bool {
        self.survey.ends_connection(self.version)
    }

    pub(super) fn is_harmless_to_repeat(&self) -> bool {
        matches!(self.head.method(), "GET" | "HEAD" | "PUT" | "DELETE" | "OPTIONS" | "TRACE")
            && self.body == Extent::Absent
    }

    pub(crate) fn expects_continue(&self) -> bool {
        self.survey.expects_continue && self.version != Version::HTTP_10
    }

    /// Every request in an h2c tunnel would escape the limits.
    pub(super) fn may_upgrade(&self) -> bool {
        let survey = &self.survey;
        self.version == Version::HTTP_11
            && survey.upgrades
            && survey.seen.has(Name::Upgrade)
            && !survey.offers_h2c
    }
}

impl<'a> Response<'a> {
    pub(crate) fn check(
        (status, reason): (StatusCode, &'a str),
        version: Version,
        fields: Fields<'a>,
        request: &Request,
    ) -> Result<Self, Failure> {
        let survey = Survey::of(fields);
        let (is_coded, has_length) = (survey.codings > 0, survey.seen.has(Name::ContentLength));
        let is_blank = survey.has_blank_length && !survey.repeated.has(Name::ContentLength);
        let body = match (status.as_u16(), survey.length) {
            (101, _) if request.may_upgrade() => Extent::Open,
            (101, _) => return Err(Failure::Unusable("it switched protocols unasked")),
            (..200 | 204 | 304, _) => Extent::Absent,
            _ if request.is_head() => Extent::Absent,
            _ if is_coded && version == Version::HTTP_10 => {
                return Err(Failure::Unusable("HTTP/1.0 has no Transfer-Encoding"));
            }
            _ if survey.is_chunked => Extent::Chunked,
            (_, Some(length)) if !is_coded => Extent::Length(length),
            _ if is_coded || !has_length || is_blank => Extent::Open,
            _ => return Err(Failure::Unusable("its Content-Length is not one number")),
        };
        let closes =
            survey.ends_connection(version) || body == Extent::Open || is_coded && has_length;
        Ok(Self { status, reason, fields, survey, body, closes })
    }

    pub(super) fn go_ahead() -> Self {
        let (status, fields, survey) = (StatusCode::CONTINUE, Fields::Raw(&[]), Survey::default());
        Self { status, reason: "Continue", fields, survey, body: Extent::Absent, closes: false }
    }

    pub(crate) fn is_tunnel(&self) -> bool {
        self.status == StatusCode::SWITCHING_PROTOCOLS
    }

    pub(crate) fn is_interim(&self) -> bool {
        self.status.is_informational() && !self.is_tunnel()
    }
}
