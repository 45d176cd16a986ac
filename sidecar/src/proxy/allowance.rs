//! Tells a caller of its own limit: as in draft-ietf-httpapi-ratelimit-headers-10, or the old way.

use std::io::Write;

use http::{HeaderMap, HeaderName, HeaderValue};
use weir_limiter::Allowance;
use weir_limiter::plan::Headers;

/// Calls `field` with each name and value. A limit's name needs no escaping.
pub(crate) fn fields(
    allowance: &Allowance,
    style: Headers,
    mut field: impl FnMut(&'static str, &[u8]),
) {
    let Allowance { limit, count, seconds, remaining, reset } = allowance;
    let mut one = |name, value: std::fmt::Arguments| {
        let mut room = std::io::Cursor::new([0; 128]);
        if room.write_fmt(value).is_ok() {
            field(name, &room.get_ref()[..room.position() as usize]);
        }
    };
    match style {
        Headers::Ietf => {
            one("ratelimit-policy", format_args!("\"{limit}\";q={count};w={seconds}"));
            one("ratelimit", format_args!("\"{limit}\";r={remaining};t={reset}"));
        }
        Headers::Legacy => {
            one("x-ratelimit-limit", format_args!("{count}"));
            one("x-ratelimit-remaining", format_args!("{remaining}"));
            one("x-ratelimit-reset", format_args!("{reset}"));
        }
        Headers::None => {}
    }
}

/// The IETF fields are lists, so the app's own stay beside them. The old ones are the app's if it set any.
pub(super) fn state(allowance: &Allowance, style: Headers, headers: &mut HeaderMap) {
    if style == Headers::Legacy && headers.contains_key("x-ratelimit-limit") {
        return;
    }
    fields(allowance, style, |name, value| {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            headers.append(HeaderName::from_static(name), value);
        }
    });
}
