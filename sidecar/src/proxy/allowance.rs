//! Tells a caller of its own limit: as in draft-ietf-httpapi-ratelimit-headers-10, or the old way.

use weir_limiter::Allowance;
use weir_limiter::plan::Headers;

use super::line::Line;

/// A quoted name with two parameters.
#[inline(always)]
fn item(name: &str, (first, a): (&str, u32), (second, b): (&str, u32)) -> Line {
    let (mut digits, mut more) = (itoa::Buffer::new(), itoa::Buffer::new());
    Line::of(["\"", name, "\";", first, "=", digits.format(a), ";", second, "=", more.format(b)])
}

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
    match style {
        Headers::Ietf => {
            field("ratelimit-policy", item(limit, ("q", *count), ("w", *seconds)).as_bytes());
            field("ratelimit", item(limit, ("r", *remaining), ("t", *reset)).as_bytes());
        }
        Headers::Legacy if !has("x-ratelimit-limit") => {
            let numbers = [
                ("x-ratelimit-limit", count),
                ("x-ratelimit-remaining", remaining),
                ("x-ratelimit-reset", reset),
            ];
            numbers.into_iter().for_each(|(name, number)| {
                field(name, itoa::Buffer::new().format(*number).as_bytes())
            });
        }
        Headers::Legacy | Headers::None => {}
    }
}
