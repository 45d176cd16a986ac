//! Tells a caller of its own limit: as in draft-ietf-httpapi-ratelimit-headers-10, or the old way.

use weir_limiter::Allowance;
use weir_limiter::plan::Headers;

use super::line::Line;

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
    let (mut digits, mut more) = (itoa::Buffer::new(), itoa::Buffer::new());
    match style {
        Headers::Ietf => {
            let policy = Line::of([
                "\"",
                limit,
                "\";q=",
                digits.format(*count),
                ";w=",
                more.format(*seconds),
            ]);
            field("ratelimit-policy", policy.as_bytes());
            let state = Line::of([
                "\"",
                limit,
                "\";r=",
                digits.format(*remaining),
                ";t=",
                more.format(*reset),
            ]);
            field("ratelimit", state.as_bytes());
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
