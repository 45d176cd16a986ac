//! The headers that Weir adds to a response, its own or the app's.

use std::cell::Cell;
use std::time::{Duration, UNIX_EPOCH};

use weir_limiter::caller::{PASS_NAME, Scope, SetCookie};
use weir_limiter::plan::Headers;
use weir_limiter::{Allowance, HeaderTerms, Moment};

use super::edit::Add;
use super::fields::Fields;

const DATE_BYTES: usize = "Thu, 01 Jan 1970 00:00:00 GMT".len();

pub(super) fn date(now: Moment) -> [u8; DATE_BYTES] {
    thread_local! {
        static LAST: Cell<(u64, [u8; DATE_BYTES])> = const { Cell::new((u64::MAX, [0; DATE_BYTES])) };
    }
    let second = now.as_nanos() / 1_000_000_000;
    if LAST.get().0 != second {
        let text = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(second));
        LAST.set((second, text.as_bytes().try_into().unwrap_or([b' '; DATE_BYTES])));
    }
    LAST.get().1
}

/// As in draft-ietf-httpapi-ratelimit-headers-10, or the old way. A limit's name needs no escaping.
///
/// The IETF fields are lists, so the app's `own` stay beside them. The old ones are left to an app
/// that has set any.
pub(super) fn allowance(allowance: &Allowance, style: Headers, own: Fields, add: Add) {
    let Allowance { limit, count, seconds, remaining, reset } = allowance;
    let [mut digits, mut more] = [itoa::Buffer::new(); 2];
    match style {
        Headers::Ietf => {
            let (count, seconds) = (digits.format(*count), more.format(*seconds));
            add(
                "ratelimit-policy",
                &["\"", limit, "\";q=", count, ";w=", seconds].map(str::as_bytes),
            );
            let (remaining, reset) = (digits.format(*remaining), more.format(*reset));
            add("ratelimit", &["\"", limit, "\";r=", remaining, ";t=", reset].map(str::as_bytes));
        }
        Headers::Legacy if own.get("x-ratelimit-limit").is_none() => {
            add("x-ratelimit-limit", &[digits.format(*count).as_bytes()]);
            add("x-ratelimit-remaining", &[digits.format(*remaining).as_bytes()]);
            add("x-ratelimit-reset", &[digits.format(*reset).as_bytes()]);
        }
        Headers::Legacy | Headers::None => {}
    }
}

pub(super) fn cookie(cookie: &SetCookie, terms: &HeaderTerms, add: Add) {
    let SetCookie { name, value, seconds, scope, needs_private } = cookie;
    let domain = terms.cookie_domain().filter(|_| scope.has_domain);
    let mut digits = itoa::Buffer::new();
    let pieces: [&str; _] = [
        name,
        "=",
        value,
        "; Path=/; Max-Age=",
        digits.format(*seconds),
        domain.map_or("", |_| "; Domain="),
        domain.unwrap_or_default(),
        // The challenge's script must be able to replace a solution.
        if *name == PASS_NAME { "" } else { "; HttpOnly" },
        match scope {
            Scope { is_framed: true, .. } => "; SameSite=None; Secure; Partitioned",
            Scope { is_secure: true, .. } => "; SameSite=None; Secure",
            _ => "; SameSite=Lax",
        },
    ];
    add("set-cookie", &pieces.map(str::as_bytes));
    if *needs_private {
        add("cache-control", &[b"private"]);
    }
}
