//! What must hold of each of the sidecar's own parsers, for any input. `cargo fuzz` and the seeded
//! tests both call these, and they panic where it does not.
#![allow(clippy::unwrap_used, clippy::panic)]

#[cfg(test)]
mod seeded;

use std::sync::LazyLock;

use httparse::{EMPTY_HEADER, Header, Status};
use weir_limiter::{Gate, Moment, Seed};

use crate::codec::http1::head::{RequestHead, push_fields, push_request, with_response};
use crate::codec::http1::{Decoded, Decoder};
use crate::codec::http2::frames::Frames;
use crate::connection::preamble::parse;
use crate::exchange::grpc::Messages;
use crate::exchange::{Changes, Edit, Extent, Request, with_request_edit};

static GATE: LazyLock<Gate<()>> =
    LazyLock::new(|| Gate::new(Default::default(), Seed([0; 16]), Moment::from_nanos(0)).unwrap());

/// The first byte says how the rest is split up.
fn pieces(input: &[u8]) -> (&[u8], std::slice::Chunks<'_, u8>) {
    let (size, bytes) = input.split_first().unwrap_or((&0, &[]));
    (bytes, bytes.chunks(1 + usize::from(size % 32)))
}

fn first_head(input: &[u8]) -> Option<&[u8]> {
    let input = &input[input.iter().position(|byte| !b"\r\n".contains(byte))?..];
    Some(&input[..Decoder::new(false).block(input).ok()??])
}

fn with_request(bytes: &[u8], act: impl FnOnce(&Request)) {
    let mut mended = Vec::new();
    let mut head = RequestHead::default();
    head.read(Ok(bytes), &mut mended);
    act(&head.request(&head.raw()));
}

/// Each line ends in CRLF, and at most one field says where the body ends, as Weir took it to.
fn assert_plain(out: &[u8], fields: &[Header], body: Extent) {
    let count = |wanted| out.iter().filter(|byte| **byte == wanted).count();
    assert_eq!([count(b'\r'), count(b'\n')], [fields.len() + 2; 2]);
    let all = |name: &str| {
        Vec::from_iter(
            fields.iter().filter(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value),
        )
    };
    let (lengths, codings) = (all("content-length"), all("transfer-encoding"));
    assert!(lengths.len() + codings.len().min(1) < 2);
    match body {
        Extent::Length(length) => assert_eq!(lengths, [length.to_string().as_bytes()]),
        Extent::Chunked => assert!(!codings.is_empty()),
        Extent::Absent | Extent::Open => {}
    }
}

/// What is passed on needs no leniency, and means what the limits saw.
pub fn request(input: &[u8]) {
    let Some(bytes) = first_head(input) else { return };
    with_request(bytes, |request| {
        if request.check().is_err() {
            return;
        }
        let (mut out, mut room) = (Vec::new(), [EMPTY_HEADER; 300]);
        let push = |edit: &Edit| push_request(&mut out, request, edit);
        with_request_edit(
            request,
            Changes { client: Some("2001:db8::1"), ..Changes::default() },
            &GATE.header_terms(),
            push,
        );
        let mut strict = httparse::Request::new(&mut room);
        assert_eq!(strict.parse(&out), Ok(Status::Complete(out.len())));
        assert_plain(&out, strict.headers, request.body);
        let host = strict.headers.iter().find(|field| field.name.eq_ignore_ascii_case("host"));
        assert!(host.is_some() || request.fields.get("host").is_none());
        with_request(&out, |again| {
            let [first, second] =
                [request, again].map(|it| (it.head.method(), it.head.path(), it.head.query()));
            assert!(again.check().is_err() || (first, request.body) == (second, again.body));
        });
    });
}

pub fn response(input: &[u8]) {
    let Some(bytes) = first_head(input) else { return };
    with_request(b"GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: a\r\n\r\n", |request| {
        _ = with_response(bytes, request, |response| {
            let (status, reason) = (response.status.as_str(), response.reason);
            let (mut out, mut room) = (
                Vec::from(format!("HTTP/1.1 {status} {reason}\r\n")),
                vec![EMPTY_HEADER; response.fields.lines() + 8],
            );
            let terms = GATE.header_terms();
            let edit = Edit::of_response(response, &terms, &|_| {});
            push_fields(&mut out, (response.fields, &response.survey), &edit, true);
            out.extend(b"\r\n");
            let mut strict = httparse::Response::new(&mut room);
            assert_eq!(strict.parse(&out), Ok(Status::Complete(out.len())));
            assert_plain(&out, strict.headers, response.body);
        });
    });
}

/// The data, and how it ended: `None` if malformed, or else whether it has, and with what trailers.
type Chunked = (Vec<u8>, Option<(bool, Option<http::HeaderMap>)>);

fn decode<'a>(pieces: impl Iterator<Item = &'a [u8]>, is_trusted: bool) -> Chunked {
    let (mut decoder, mut input, mut data) = (Decoder::new(is_trusted), Vec::new(), Vec::new());
    decoder.expect(Extent::Chunked);
    for piece in pieces {
        input.extend(piece);
        loop {
            let Ok((used, decoded)) = decoder.decode(&input) else { return (data, None) };
            input.drain(..used);
            match decoded {
                Decoded::Data { is_last: true, .. } => return (data, Some((true, None))),
                Decoded::Data { count, .. } => {
                    decoder.take(count);
                    data.extend(input.drain(..count));
                }
                Decoded::Trailers(trailers) => return (data, Some((true, Some(trailers)))),
                Decoded::Pending => break,
            }
        }
    }
    (data, Some((false, None)))
}

/// Where the bytes pause changes nothing, and httparse finds the same data in a client's body.
pub fn chunks(input: &[u8]) {
    let (mut bytes, pieces) = pieces(input);
    let [_, strict] = [true, false].map(|is_trusted| {
        let whole = decode([bytes].into_iter(), is_trusted);
        assert_eq!(decode(pieces.clone(), is_trusted), whole);
        whole
    });
    let (mut data, Some((true, _))) = (&strict.0[..], strict.1) else { return };
    // It gives up on a size of over 16 digits, though they be zeros.
    while let Ok(Status::Complete((used, size @ 1..))) = httparse::parse_chunk_size(bytes) {
        let (chunk, rest) = bytes[used..].split_at(size as usize);
        (data, bytes) = (data.strip_prefix(chunk).unwrap(), rest.strip_prefix(b"\r\n").unwrap());
    }
    assert!(data.is_empty() || bytes.iter().take(17).all(u8::is_ascii_hexdigit));
}

/// A PROXY header that has been read is never read another way once more has come.
pub fn preamble(input: &[u8]) {
    for needs_header in [false, true] {
        let whole = parse(input, needs_header);
        let early =
            (0..input.len().min(200)).find_map(|end| parse(&input[..end], needs_header).ok()?);
        assert!(early.is_none() || whole.as_ref() == Ok(&early));
        assert!(whole != Ok(None) || input.len() < 4200);
    }
}

pub fn frames(input: &[u8]) {
    let ((bytes, pieces), mut whole, mut split) =
        (pieces(input), Frames::default(), Frames::default());
    whole.feed(bytes);
    pieces.for_each(|piece| split.feed(piece));
    assert!(whole == split && 9 * (whole.opened + whole.others) <= bytes.len() as u64);
}

pub fn grpc(input: &[u8]) {
    let ((mut bytes, pieces), mut messages, mut count) = (pieces(input), Messages::default(), 0);
    pieces.for_each(|piece| messages.feed(piece));
    while let Some(([0 | 1, length @ ..], rest)) = bytes.split_first_chunk::<5>()
        && let Some(rest) = rest.get(u32::from_be_bytes(*length) as usize..)
    {
        (bytes, count) = (rest, count + 1);
    }
    assert_eq!(messages.at_rest(), bytes.is_empty().then_some(count));
}
