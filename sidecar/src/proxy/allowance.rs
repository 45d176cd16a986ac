//! Tells a caller of its own limit: as in draft-ietf-httpapi-ratelimit-headers-10, or the old way.

use smallvec::SmallVec;
use weir_limiter::Allowance;
use weir_limiter::plan::Headers;

/// Calls `field` with each name and value. A limit's name needs no escaping.
///
/// The IETF fields are lists, so the app's own stay beside them. The old ones are left to an app
/// that `has` set any.
pub(super) fn fields(
    Allowance { limit, count, seconds, remaining, reset }: &Allowance,
    style: Headers,
    has: impl Fn(&str) -> bool,
    mut field: impl FnMut(&'static str, &[u8]),
) {
    let mut digits = itoa::Buffer::new();
    match style {
        Headers::Ietf => {
            let items = [
                ("ratelimit-policy", [(&b"\";q="[..], count), (b";w=", seconds)]),
                ("ratelimit", [(&b"\";r="[..], remaining), (b";t=", reset)]),
            ];
            for (name, parameters) in items {
                let mut value = SmallVec::<[u8; 128]>::from_slice(b"\"");
                value.extend_from_slice(limit.as_bytes());
                for (key, number) in parameters {
                    value.extend_from_slice(key);
                    value.extend_from_slice(digits.format(*number).as_bytes());
                }
                field(name, &value);
            }
        }
        Headers::Legacy if !has("x-ratelimit-limit") => {
            let numbers = [
                ("x-ratelimit-limit", count),
                ("x-ratelimit-remaining", remaining),
                ("x-ratelimit-reset", reset),
            ];
            numbers
                .into_iter()
                .for_each(|(name, number)| field(name, digits.format(*number).as_bytes()));
        }
        Headers::Legacy | Headers::None => {}
    }
}
