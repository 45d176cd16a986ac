//! What a person reads in the app's stead. Only the puzzle, and a URL's fragment, need a script.
//!
//! An ingress may add a policy that forbids inline styles and scripts. So whatever a page needs in
//! order to work can also be had from its own URL.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use html_escape::encode_double_quoted_attribute as escape;
use ring::digest::{SHA256, digest};
use weir_limiter::caller::{PASS_NAME, PUZZLE_BITS, PUZZLE_PARTS, Page};
use weir_limiter::plan::Wording;
use weir_limiter::{Refusal, Refuser};

const SOLVE: &str = include_str!("solve.js");
const ONWARD: &str = include_str!("onward.js");
const STYLE: &str = include_str!("page.css");

/// Up to the title. The empty icon keeps a browser from asking the app for one.
const START: &str = "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
    <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
    <meta name=\"robots\" content=\"noindex\"><link rel=\"icon\" href=\"data:,\"><title>";

/// It makes a page's navigation cross-site. What that leads to may be a download, or open an app.
const SANDBOX: &str = "allow-scripts allow-downloads allow-top-navigation-to-custom-protocols";

static INLINE_POLICY: LazyLock<String> = LazyLock::new(|| {
    let [solve, onward, style] =
        [SOLVE, ONWARD, STYLE].map(|text| STANDARD.encode(digest(&SHA256, text.as_bytes())));
    format!(
        "default-src 'none'; script-src 'self' 'sha256-{solve}' 'sha256-{onward}'; \
         style-src 'sha256-{style}'; img-src data:"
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
        Page::Stylesheet => return field("content-type", b"text/css"),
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

/// Why a request is refused.
pub(crate) struct Reason {
    /// For a person: a heading, and a sentence.
    pub(crate) page: (&'static str, &'static str),
    /// For a program.
    pub(crate) detail: &'static str,
}

pub(crate) fn reason(refusal: &Refusal) -> Reason {
    let reason = |heading, sentence, detail| Reason { page: (heading, sentence), detail };
    match refusal.by {
        Refuser::Deny if refusal.route.is_some() => reason(
            "Access denied",
            "This site does not accept this request.",
            "This request is denied.",
        ),
        Refuser::Deny => reason(
            "Access denied",
            "This site does not accept requests from your address.",
            "This address is denied.",
        ),
        Refuser::Limit(_) => reason(
            "Too many requests",
            "You have reached one of this site's limits.",
            "A rate limit is used up.",
        ),
        Refuser::TokenBucket | Refuser::Queue => reason(
            "This site is very busy",
            "It has more visitors than it can serve just now.",
            "The service is at capacity.",
        ),
        Refuser::Behavior => reason(
            "Too many requests",
            "Requests from your address look like part of a flood.",
            "This client behaves like a flood.",
        ),
        Refuser::Challenge => reason(
            "This site checks each browser",
            "Open one of its pages first, and it will do so.",
            "Load a page in a browser first.",
        ),
    }
}

/// The site's own words, as HTML.
pub(crate) struct Words<'a> {
    title: Option<Cow<'a, str>>,
    /// Its message and its link, which end a page.
    ending: String,
}

impl<'a> Words<'a> {
    /// Its title and message ask for patience, so they go only where waiting helps.
    pub(crate) fn new(wording: &'a Wording, does_waiting_help: bool) -> Self {
        let [title, message] = [&wording.title, &wording.message]
            .map(|text| text.as_ref().filter(|_| does_waiting_help).map(escape));
        let message = message.map(|text| format!("<p>{text}</p>"));
        let link = wording
            .help_url
            .as_ref()
            .map(|url| format!("<p><a href=\"{}\">Help</a></p>", escape(url)));
        Self { title, ending: message.into_iter().chain(link).collect() }
    }

    fn title_or<'b>(&'b self, usual: &'b str) -> &'b str {
        self.title.as_deref().unwrap_or(usual)
    }
}

fn when_to_retry(seconds: Option<u64>) -> String {
    match seconds {
        None => String::new(),
        Some(..=10) => " Try again in a moment.".into(),
        Some(seconds @ ..=90) => format!(" Try again in {seconds} seconds."),
        Some(seconds @ ..=5400) => format!(" Try again in {} minutes.", seconds.div_ceil(60)),
        Some(seconds) => format!(" Try again in {} hours.", seconds.div_ceil(3600)),
    }
}

/// `main` is HTML.
fn still(title: &str, main: &str, Words { ending, .. }: &Words) -> String {
    format!(
        "{START}{title}</title><style>{STYLE}</style><main><h1>{title}</h1>{main}{ending}</main></html>\n"
    )
}

fn puzzle(
    puzzle: &str,
    seconds: u64,
    (script, url): (&str, Option<&str>),
    words: &Words,
) -> String {
    let url = escape(url.unwrap_or_default());
    let main = format!(
        "<p role=\"status\" data-puzzle=\"{puzzle}\" data-bits=\"{PUZZLE_BITS}\" \
         data-parts=\"{PUZZLE_PARTS}\" data-cookie=\"{PASS_NAME}\" data-seconds=\"{seconds}\" \
         data-url=\"{url}\">\
         This site is very busy, and needs JavaScript to let you in. Without it, try again in a \
         little while.</p><progress value=\"0\" aria-label=\"Progress\" hidden></progress>\
         <script>{SOLVE}</script><script src=\"{}\"></script>",
        escape(script)
    );
    still(words.title_or("One moment"), &main, words)
}

/// A link, and the script that follows it.
fn way_on(url: &str, target: &str, script: &str) -> String {
    format!(
        "<p><a href=\"{}\" target=\"{target}\">Continue</a></p>\
         <script>{ONWARD}</script><script src=\"{}\"></script>",
        escape(url),
        escape(script),
    )
}

/// Calls `take` with the body, in pieces. `retry_after` is in seconds.
pub(crate) fn with_body<T>(
    page: &Page,
    (title, why): (&str, &str),
    words: &Words,
    retry_after: Option<u64>,
    take: impl FnOnce(&[&str]) -> T,
) -> T {
    let whole = match page {
        Page::Redirect { .. } => return take(&[]),
        Page::Stylesheet => return take(&[STYLE]),
        Page::PuzzleScript => return take(&[SOLVE]),
        Page::OnwardScript => return take(&[ONWARD]),
        // A flood is sent this one, so it is small, and is not put together first.
        Page::Waiting { seconds, url, stylesheet, script } => {
            let (url, title) = (escape(url), words.title_or("One moment"));
            return take(&[
                START,
                title,
                "</title><meta http-equiv=\"refresh\" content=\"",
                itoa::Buffer::new().format(*seconds),
                "; url=",
                &url,
                "\"><link rel=\"stylesheet\" href=\"",
                &escape(stylesheet),
                "\"><main><h1>",
                title,
                "</h1><p role=\"status\">This site is very busy. Your \
                 page will load by itself.</p><p><a href=\"",
                &url,
                "\">Continue</a> if it does not.</p>",
                &words.ending,
                "</main><script src=\"",
                &escape(script),
                "\"></script></html>\n",
            ]);
        }
        // Over plain HTTP, only a referrer shows that the sandbox is gone.
        Page::Onward { url, script } => format!(
            "{START}{}</title><meta name=\"referrer\" content=\"same-origin\">\
             <meta http-equiv=\"refresh\" content=\"0; url={}\">{}</html>\n",
            words.title_or("One moment"),
            escape(url),
            way_on(url, "_self", script),
        ),
        // The link inside the element is for browsers with no frames.
        Page::Framed { url, script } => format!(
            "{START}{}</title><meta name=\"referrer\" content=\"no-referrer\">\
             <iframe title=\"Continue\" sandbox=\"{SANDBOX} allow-top-navigation\" srcdoc=\"{}\">\
             <a href=\"{}\">Continue</a></iframe></html>\n",
            words.title_or("One moment"),
            escape(&way_on(url, "_top", script)),
            escape(url),
        ),
        Page::Puzzle { puzzle: text, seconds, script, url } => {
            puzzle(text, *seconds, (script, url.as_deref()), words)
        }
        Page::Still { retry } => {
            let link = retry.as_ref().map(|url| {
                format!("<p><a href=\"{}\">Try again</a></p><script>{ONWARD}</script>", escape(url))
            });
            let when = when_to_retry(retry_after);
            still(
                words.title_or(title),
                &format!("<p>{why}{when}</p>{}", link.unwrap_or_default()),
                words,
            )
        }
        Page::NeedsCookies { retry } => {
            let main = format!(
                "<p>It uses a cookie to keep your place, and your browser did not send that back. \
                 Allow cookies for this site, or wait a little, and <a href=\"{0}\">try again</a>.\
                 </p><p>If this is a frame in another site's page, <a href=\"{0}\" \
                 target=\"_blank\">open it in a new tab</a>.</p><script>{ONWARD}</script>",
                escape(retry)
            );
            still(words.title_or(title), &main, words)
        }
        Page::NotSent => {
            let main = format!(
                "<p>{title}. {why}{}</p><p>Your browser's Back button returns to the form, so that \
                 you can send it again.</p>",
                when_to_retry(retry_after)
            );
            still("Your form was not sent", &main, words)
        }
    };
    take(&[&whole])
}
