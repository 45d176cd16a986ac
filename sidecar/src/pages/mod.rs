//! What a person reads in the app's stead. Only the puzzle, and a URL's fragment, need a script.
//!
//! An ingress may add a policy that forbids inline styles and scripts. So whatever a page needs in
//! order to work can also be had from its own URL.

mod cause;
mod html;
mod words;

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};
use weir_limiter::caller::Page;
use weir_limiter::plan::Wording;

pub(crate) use self::cause::Cause;
pub(crate) use self::html::Occasion;

const SOLVE: &str = include_str!("solve.js");
const ONWARD: &str = include_str!("onward.js");
const STYLE: &str = include_str!("page.css");

/// It makes a page's navigation cross-site. What that leads to may be a download, or open an app.
const SANDBOX: &str = "allow-scripts allow-downloads allow-top-navigation-to-custom-protocols";

static INLINE_POLICY: LazyLock<String> = LazyLock::new(|| {
    let [solve, onward, style] =
        [SOLVE, ONWARD, STYLE].map(|text| STANDARD.encode(digest(&SHA256, text.as_bytes())));
    format!(
        "default-src 'none'; script-src 'self' 'sha256-{solve}' 'sha256-{onward}'; \
         style-src 'self' 'sha256-{style}'; img-src data:"
    )
});

/// Calls `field` with each header's name and value.
pub(crate) fn fields(page: &Page, mut field: impl FnMut(&'static str, &[u8])) {
    let policy = match page {
        Page::Redirect { url, has_referrer } => {
            // The app is not to see the waiting page's URL as the referrer.
            field("referrer-policy", if *has_referrer { b"origin" } else { b"no-referrer" });
            return field("location", url.as_bytes());
        }
        Page::Stylesheet | Page::Brand => return field("content-type", b"text/css"),
        Page::PuzzleScript | Page::OnwardScript => {
            return field("content-type", b"text/javascript");
        }
        Page::Waiting { .. } => {
            "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:"
        }
        Page::Onward { .. } => {
            field("content-security-policy", format!("sandbox {SANDBOX}").as_bytes());
            &INLINE_POLICY
        }
        _ => &INLINE_POLICY,
    };
    field("content-type", b"text/html; charset=utf-8");
    field("content-security-policy", policy.as_bytes());
}

/// The stylesheet with the site's logo and colour. Both were checked when the policy was compiled.
fn brand(Wording { logo, color, .. }: &Wording) -> String {
    let color = color
        .iter()
        .map(|color| format!(":root {{ --accent: {color}; border-top: 0.5rem solid {color}; }}\n"));
    // It is drawn for a light page, so it keeps that background on a dark one.
    let logo = logo.iter().map(|url| {
        format!(
            "#logo {{ content: url(\"{url}\"); max-width: 60%; max-height: 4rem; margin-bottom: 1rem; \
             background: #fff; border: 0.3rem solid #fff; border-radius: 0.3rem; }}\n"
        )
    });
    color.chain(logo).collect()
}

/// Calls `take` with the body, in pieces.
pub(crate) fn with_body<T>(page: &Page, occasion: &Occasion, take: impl FnOnce(&[&str]) -> T) -> T {
    match page {
        Page::Redirect { .. } => take(&[]),
        Page::Stylesheet => take(&[STYLE]),
        Page::Brand => take(&[&brand(occasion.wording)]),
        Page::PuzzleScript => take(&[SOLVE]),
        Page::OnwardScript => take(&[ONWARD]),
        _ => take(&[&html::html(page, occasion)]),
    }
}
