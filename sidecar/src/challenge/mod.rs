//! The page that has a browser solve a puzzle, keep the result as a cookie, and come back.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use ring::digest::{SHA256, digest};
use weir_limiter::caller::{PASS_NAME, PUZZLE_BITS, PUZZLE_PARTS};

const SCRIPT: &str = include_str!("solve.js");
const STYLE: &str = include_str!("page.css");

/// Before and after the part that differs for each caller.
static FRAME: LazyLock<(String, String)> = LazyLock::new(|| {
    let page =
        include_str!("page.html").replace("/* STYLE */", STYLE).replace("/* SCRIPT */", SCRIPT);
    let (before, after) = page.split_once("data-puzzle").unwrap_or_default();
    (before.into(), after.into())
});

/// The page can run its own script and style, and nothing else.
pub(crate) static SECURITY_POLICY: LazyLock<Option<HeaderValue>> = LazyLock::new(|| {
    let [script, style] =
        [SCRIPT, STYLE].map(|text| STANDARD.encode(digest(&SHA256, text.as_bytes())));
    format!("default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:").try_into().ok()
});

/// Nothing that the caller sent is in it: a puzzle is hexadecimal digits and dots.
pub(crate) fn page(puzzle: &str, seconds: u64) -> String {
    let (before, after) = &*FRAME;
    format!(
        r#"{before}data-puzzle="{puzzle}" data-bits="{PUZZLE_BITS}" data-parts="{PUZZLE_PARTS}" data-cookie="{PASS_NAME}" data-seconds="{seconds}"{after}"#
    )
}
