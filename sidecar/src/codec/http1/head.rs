//! Heads and trailers, parsed in place by httparse and written anew.

use std::mem::MaybeUninit;
use std::sync::LazyLock;

use http::{HeaderMap, StatusCode, Version};
use httparse::{Error, Header, ParserConfig, Status};
use memchr::memmem::Finder;
use smallvec::SmallVec;
use weir_limiter::{Head, RawHead};

use super::mend::mend;
use crate::exchange::{
    Broken, Edit, Extent, Failure, Fate, Fields, Malformed, Name, Request, Response, Survey, to_map,
};

const MAX_FIELDS: usize = 256;
/// A response may have more, at the cost of a second pass.
const MAX_APP_FIELDS: usize = 4096;
const AUTHORITY: &str = ":authority";

/// Where the first empty line ends, of those that begin at `from` or later.
pub(super) fn end_of_block(bytes: &[u8], from: usize) -> Option<usize> {
    static ENDS: LazyLock<[Finder; 2]> = LazyLock::new(|| ["\n\r\n", "\n\n"].map(Finder::new));
    let bytes = &bytes[from..];
    let end = ENDS[0].find(bytes).map(|at| at + 3);
    let bare = ENDS[1].find(&bytes[..end.unwrap_or(bytes.len())]).map(|at| at + 2);
    bare.or(end).map(|end| from + end)
}

fn parser() -> ParserConfig {
    let mut parser = ParserConfig::default();
    parser.allow_multiple_spaces_in_request_line_delimiters(true);
    parser.allow_multiple_spaces_in_response_status_delimiters(true);
    parser
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}

/// A request's head. One that cannot be parsed has a fault, and its first line as its path.
#[derive(Default)]
pub(crate) struct RequestHead<'a> {
    method: &'a str,
    target: &'a str,
    version: Version,
    /// The first is the authority, if the target was a whole URL.
    fields: SmallVec<[Header<'a>; 24]>,
    fault: Option<Malformed>,
}

impl<'a> RequestHead<'a> {
    /// `mended` is room for a head that is untidy.
    pub(crate) fn read(&mut self, bytes: Result<&'a [u8], Malformed>, mended: &'a mut Vec<u8>) {
        let parsed = bytes.and_then(|bytes| {
            self.parse(bytes).or_else(|_| {
                let mended = mended;
                let line = bytes.split(|byte| matches!(byte, b'\r' | b'\n')).next();
                self.target =
                    line.and_then(|it| it.utf8_chunks().next()).map_or("", |it| it.valid());
                *mended = mend(bytes, false).map_err(Malformed::because)?;
                let mended: &'a [u8] = mended;
                self.parse(mended)
            })
        });
        self.fault = parsed.err();
    }

    fn parse(&mut self, bytes: &'a [u8]) -> Result<(), Malformed> {
        let mut room = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Request::new(&mut []);
        match parser().parse_request_with_uninit_headers(&mut parsed, bytes, &mut room) {
            Ok(Status::Complete(_)) => {}
            Err(Error::TooManyHeaders) => return Err(Malformed::HEAD_TOO_LARGE),
            _ => return Err(Malformed::because("The request's first line is malformed.")),
        }
        (self.method, self.version) = (parsed.method.unwrap_or_default(), version(parsed.version));
        // A fragment is no part of a target, and limits must see what the app does.
        let target = parsed.path.unwrap_or_default();
        self.target = memchr::memchr(b'#', target.as_bytes()).map_or(target, |at| &target[..at]);
        if !self.target.starts_with('/')
            && let Some((scheme, rest)) = self.target.split_once("://")
            && ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme))
        {
            let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            let host = authority.rsplit('@').next().unwrap_or_default();
            self.fields.push(Header { name: AUTHORITY, value: host.as_bytes() });
            self.target = target;
        }
        self.fields.extend_from_slice(parsed.headers);
        Ok(())
    }

    fn authority(&self) -> Option<&'a [u8]> {
        self.fields.first().filter(|field| field.name == AUTHORITY).map(|field| field.value)
    }

    /// As the gate takes it.
    pub(crate) fn raw(&self) -> RawHead<'_> {
        let (path, query) = match memchr::memchr(b'?', self.target.as_bytes()) {
            Some(mark) => (&self.target[..mark], Some(&self.target[mark + 1..])),
            None => (self.target, None),
        };
        let path = if path.is_empty() && self.authority().is_some() { "/" } else { path };
        RawHead { method: self.method, path, query, fields: &self.fields }
    }

    pub(crate) fn request<'r>(&'r self, raw: &'r RawHead<'r>) -> Request<'r> {
        let fields = Fields::Raw(&self.fields[self.authority().map_or(0, |_| 1)..]);
        let mut request = Request::new(Head::Raw(raw), self.version, self.authority(), fields);
        request.fault = self.fault;
        request
    }
}

/// Shows `hear` the response that these bytes are the head of.
pub(crate) fn with_response<T>(
    bytes: &[u8],
    request: &Request,
    hear: impl FnOnce(&Response) -> T,
) -> Result<T, Failure> {
    let (mended, mut second_room);
    let mut room = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Response::new(&mut []);
    let mut status = parser().parse_response_with_uninit_headers(&mut parsed, bytes, &mut room);
    if status.is_err() {
        mended = mend(bytes, true).map_err(Failure::Unusable)?;
        second_room = vec![MaybeUninit::uninit(); MAX_APP_FIELDS];
        status =
            parser().parse_response_with_uninit_headers(&mut parsed, &mended, &mut second_room);
    }
    let status = match (status, parsed.code.map(StatusCode::from_u16)) {
        (Ok(Status::Complete(_)), Some(Ok(status))) => status,
        (Err(Error::TooManyHeaders), _) => return Err(Failure::Unusable("its head is too large")),
        _ => return Err(Failure::Unusable("its status line is malformed")),
    };
    let (line, fields) = ((status, parsed.reason.unwrap_or_default()), Fields::Raw(parsed.headers));
    Ok(hear(&Response::check(line, version(parsed.version), fields, request)?))
}

/// As with chunks, only a peer that `is_trusted` may end a line with a bare line feed.
pub(super) fn parse_trailers(bytes: &[u8], is_trusted: bool) -> Result<HeaderMap, Broken> {
    let has_bare_line =
        || memchr::memchr_iter(b'\n', bytes).any(|at| !bytes[..at].ends_with(b"\r"));
    match httparse::parse_headers(bytes, &mut vec![httparse::EMPTY_HEADER; MAX_FIELDS]) {
        Ok(Status::Complete((_, fields))) if is_trusted || !has_bare_line() => {
            Ok(to_map(Fields::Raw(fields), |_, _| Fate::Kept))
        }
        // The body is whole, and browsers read no trailers.
        _ if is_trusted => Ok(HeaderMap::new()),
        _ => Err(Broken::Malformed("The trailers are malformed.")),
    }
}

// Inlined, a piece of known length is a move or two, and not a call.
#[inline(always)]
pub(crate) fn push<const N: usize>(out: &mut Vec<u8>, pieces: [&[u8]; N]) {
    out.reserve(pieces.iter().map(|piece| piece.len()).sum());
    pieces.into_iter().for_each(|piece| out.extend_from_slice(piece));
}

#[inline(always)]
pub(crate) fn push_field(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    push(out, [name.as_bytes(), b": ", value, b"\r\n"]);
}

pub(crate) fn push_pieces(out: &mut Vec<u8>, name: &str, value: &[&[u8]]) {
    push(out, [name.as_bytes(), b": "]);
    value.iter().for_each(|piece| out.extend_from_slice(piece));
    out.extend_from_slice(b"\r\n");
}

/// Each line is written anew, and says the length once, so the other side can read it only as Weir did.
pub(crate) fn push_fields(
    out: &mut Vec<u8>,
    (fields, survey): (Fields, &Survey),
    edit: &Edit,
    keeps_codings: bool,
) {
    let mut length = survey.length.filter(|_| survey.codings == 0);
    fields.for_each(|name, value| match Name::of(name) {
        Name::ContentLength => (length.take().into_iter()).for_each(|length| {
            push_field(out, name, itoa::Buffer::new().format(length).as_bytes())
        }),
        Name::TransferEncoding if !keeps_codings || survey.codings == 0 => {}
        kind => match edit.fate(kind, name, value) {
            Fate::Dropped => {}
            Fate::Kept => push_field(out, name, value),
            Fate::Rewritten(value) => push_pieces(out, name, &value),
        },
    });
    (edit.add)(&mut |name, value| push_pieces(out, name, value));
}

pub(crate) fn push_request(out: &mut Vec<u8>, request: &Request, edit: &Edit) {
    let (head, is_old) = (request.head, request.version == Version::HTTP_10);
    push(out, [head.method().as_bytes(), b" ", head.path().as_bytes()]);
    head.query().into_iter().for_each(|query| push(out, [b"?", query.as_bytes()]));
    out.extend_from_slice(if is_old { b" HTTP/1.0\r\n" } else { b" HTTP/1.1\r\n" });
    push_fields(out, (request.fields, &request.survey), edit, false);
    if request.body == Extent::Chunked {
        push_field(out, "Transfer-Encoding", b"chunked");
    }
    if is_old {
        push_field(out, "connection", b"keep-alive");
    }
    out.extend_from_slice(b"\r\n");
}
