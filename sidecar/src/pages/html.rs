//! The HTML of each page.

use std::fmt::Write;

use html_escape::encode_double_quoted_attribute as escape;
use http::header::ACCEPT_LANGUAGE;
use weir_limiter::caller::{PASS_NAME, PUZZLE_BITS, PUZZLE_PARTS, Page, Puzzle, brand_url};
use weir_limiter::plan::{SiteWords, Wording};
use weir_limiter::{Head, PlaceInLine};

use super::words::{Language, choose};
use super::{Cause, ONWARD, SANDBOX, SOLVE, STYLE};

/// Seconds. It is called a moment.
const MOMENT: u64 = 10;

/// All that a page is made from, beside its kind.
pub(crate) struct Occasion<'a> {
    pub(crate) head: Head<'a>,
    pub(crate) cause: Cause,
    pub(crate) wording: &'a Wording,
    pub(crate) cookie_domain: Option<&'a str>,
    pub(crate) place: Option<PlaceInLine>,
    /// In seconds.
    pub(crate) retry_after: Option<u64>,
}

struct Writer<'a> {
    html: String,
    occasion: &'a Occasion<'a>,
    say: &'static Language,
    /// The site's words in the visitor's language, with its tag.
    own: Option<(&'a String, &'a SiteWords)>,
}

/// A site's text, and its language if that is known.
type Text<'a> = (&'a str, Option<&'a str>);

impl<'a> Writer<'a> {
    fn put<const N: usize>(&mut self, pieces: [&str; N]) {
        self.html.extend(pieces);
    }

    fn sites(&self, field: fn(&SiteWords) -> &Option<String>) -> Option<Text<'a>> {
        let own = self.own.and_then(|(tag, words)| Some((field(words).as_deref()?, Some(&**tag))));
        own.or_else(|| Some((field(&self.occasion.wording.words).as_deref()?, None)))
    }

    fn title(&self) -> Option<Text<'a>> {
        self.sites(|it| &it.title).filter(|_| self.occasion.cause.asks_patience())
    }

    fn put_text(&mut self, element: &str, (text, tag): Text) {
        self.put(["<", element, " dir=\"auto\""]);
        tag.into_iter().for_each(|tag| self.put([" lang=\"", &escape(tag), "\""]));
        self.put([">", &escape(text), "</", element, ">"]);
    }

    /// The empty icon keeps a browser from asking the app for one.
    fn begin_head(&mut self, heading: &str, title: Option<Text>) {
        self.put([
            "<!doctype html>\n<html lang=\"",
            self.say.tag,
            "\" dir=\"",
            self.say.direction,
            "\"><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
             <meta name=\"robots\" content=\"noindex\"><link rel=\"icon\" href=\"data:,\"><title>",
            &title.map_or(heading.into(), |(text, _)| escape(text)),
            "</title>",
        ]);
    }

    fn begin_main(&mut self, heading: &str, title: Option<Text>) {
        let Occasion { wording, head, .. } = *self.occasion;
        let has_brand = wording.logo.is_some() || wording.color.is_some();
        let brand = has_brand.then(|| brand_url(head)).flatten();
        brand.iter().for_each(|url| self.put_stylesheet(url));
        self.put(["<main>", if wording.logo.is_some() { "<div id=\"logo\"></div>" } else { "" }]);
        match title {
            Some(title) => self.put_text("h1", title),
            None => self.put(["<h1>", heading, "</h1>"]),
        }
    }

    /// For a page that does not reload.
    fn begin_still(&mut self, heading: &str, title: Option<Text>) {
        self.begin_head(heading, title);
        self.put(["<style>", STYLE, "</style>"]);
        self.begin_main(heading, title);
    }

    fn end_main(&mut self) {
        let message = match self.occasion.cause {
            cause if cause.is_denial() => self.sites(|it| &it.denied_message),
            cause => self.sites(|it| &it.message).filter(|_| cause.asks_patience()),
        };
        message.into_iter().for_each(|message| self.put_text("p", message));
        if let Some((url, _)) = self.sites(|it| &it.help_url) {
            self.put_link(url, "", self.say.help);
        }
        self.put(["</main>"]);
    }

    fn put_stylesheet(&mut self, url: &str) {
        self.put(["<link rel=\"stylesheet\" href=\"", &escape(url), "\">"]);
    }

    fn put_script(&mut self, url: &str) {
        self.put(["<script src=\"", &escape(url), "\"></script>"]);
    }

    /// `attributes` is HTML.
    fn put_link(&mut self, url: &str, attributes: &str, text: &str) {
        self.put(["<p><a href=\"", &escape(url), "\"", attributes, ">", text, "</a></p>"]);
    }

    fn put_refresh(&mut self, seconds: u8, url: &str) {
        let mut digits = itoa::Buffer::new();
        let seconds = digits.format(seconds);
        self.put([
            "<meta http-equiv=\"refresh\" content=\"",
            seconds,
            "; url=",
            &escape(url),
            "\">",
        ]);
    }

    /// The attributes by which `solve.js` knows its task.
    fn put_puzzle(&mut self, Puzzle { text, seconds, scope, .. }: &Puzzle) {
        _ = write!(
            self.html,
            " data-puzzle=\"{text}\" data-bits=\"{PUZZLE_BITS}\" data-parts=\"{PUZZLE_PARTS}\" \
             data-cookie=\"{PASS_NAME}\" data-seconds=\"{seconds}\" data-solving=\"{}\"",
            self.say.calculates
        );
        if let Some(domain) = self.occasion.cookie_domain.filter(|_| scope.has_domain) {
            self.put([" data-domain=\"", &escape(domain), "\""]);
        }
    }

    fn put_retry_time(&mut self) {
        match self.occasion.retry_after {
            // Waiting earns no solution.
            _ if self.occasion.cause == Cause::Unchecked => {}
            None => {}
            Some(..=MOMENT) => self.put(["<p>", self.say.try_soon, "</p>"]),
            Some(time) => {
                self.put(["<p>", self.say.try_again_in, &self.say.duration(time), "</p>"])
            }
        }
    }

    /// A flood is sent this one, so it is small, and links to all that it needs.
    fn waiting(
        &mut self,
        seconds: u8,
        [url, stylesheet, script]: [&str; 3],
        puzzle: Option<&Puzzle>,
    ) {
        let say = self.say;
        let place = self.occasion.place.filter(PlaceInLine::is_shown);
        let (heading, next) = if place.is_some() {
            (say.in_line, say.keep_open)
        } else {
            (say.one_moment, say.reloads)
        };
        self.begin_head(heading, self.title());
        self.put_refresh(seconds, url);
        self.put_stylesheet(stylesheet);
        self.begin_main(heading, self.title());
        self.put(["<p role=\"status\">", say.is_busy, " ", next, "</p>"]);
        if let Some(PlaceInLine { number, seconds, .. }) = place {
            _ = write!(
                self.html,
                "<dl data-place=\"{number}\" data-wait=\"{seconds}\">\
                 <dt>{}<dd>{number}<dt>{}<dd>{}</dl>",
                say.place,
                say.wait,
                say.duration(seconds.into())
            );
        }
        if let Some(puzzle) = puzzle {
            self.put(["<p"]);
            self.put_puzzle(puzzle);
            self.put(["></p>"]);
        }
        self.put_link(url, "", say.try_again);
        self.put(["<p><small>", say.stays_for_file, "</small></p>"]);
        self.end_main();
        puzzle.into_iter().for_each(|puzzle| self.put_script(&puzzle.script));
        self.put_script(script);
    }

    fn puzzle(&mut self, puzzle: &Puzzle, url: Option<&str>) {
        let say = self.say;
        self.begin_still(say.checks, self.title());
        self.put(["<p role=\"status\""]);
        self.put_puzzle(puzzle);
        self.put([" data-url=\"", &escape(url.unwrap_or_default())]);
        self.put([
            "\" data-cookies=\"",
            say.needs_cookies,
            "\" data-later=\"",
            say.try_soon,
            "\">",
        ]);
        self.put([
            say.needs_script,
            "</p><progress value=\"0\" aria-hidden=\"true\" hidden></progress>",
        ]);
        if self.occasion.cause == Cause::Busy {
            self.put(["<noscript><p>", say.is_busy, " ", say.try_soon, "</p></noscript>"]);
        }
        self.put(["<p><small>", say.stays_for_file, "</small></p>"]);
        self.end_main();
        self.put(["<script>", SOLVE, "</script>"]);
        self.put_script(&puzzle.script);
    }

    /// A link, and the script that follows it.
    fn put_way_on(&mut self, url: &str, attributes: &str, script: &str) {
        self.put_link(url, attributes, self.say.go_on);
        self.put(["<script>", ONWARD, "</script>"]);
        self.put_script(script);
    }

    fn framed(&mut self, url: &str, script: &str) {
        self.put_way_on(url, " target=\"_top\"", script);
        let (inside, go_on) = (std::mem::take(&mut self.html), self.say.go_on);
        self.begin_head(self.say.one_moment, self.title());
        self.put(["<meta name=\"referrer\" content=\"no-referrer\"><iframe title=\"", go_on]);
        self.put(["\" sandbox=\"", SANDBOX, " allow-top-navigation\" srcdoc=\"", &escape(&inside)]);
        // Only a browser with no frames takes what is inside the element for markup.
        let url = escape(url);
        self.put(["\"><meta http-equiv=\"refresh\" content=\"0; url=", &url, "\">"]);
        self.put(["<a href=\"", &url, "\">", go_on, "</a></iframe>"]);
    }

    fn form(&mut self) {
        let (say, cause) = (self.say, self.occasion.cause);
        if cause == Cause::Unanswered {
            self.begin_still(say.no_answer, None);
            self.put(["<p>", say.may_have_arrived, "</p>"]);
        } else {
            self.begin_still(say.form_not_sent, None);
            self.put(["<p>", cause.told(say).1, "</p>"]);
            self.put_retry_time();
        }
        if cause.may_pass() {
            self.put(["<p>", say.reload_to_send, "</p>"]);
        }
        self.end_main();
    }

    /// `page` must be one that is HTML.
    fn page(&mut self, page: &Page) {
        let (say, (heading, why)) = (self.say, self.occasion.cause.told(self.say));
        match page {
            Page::Waiting { seconds, url, stylesheet, script, puzzle } => {
                self.waiting(*seconds, [url, stylesheet, script], puzzle.as_ref());
            }
            Page::Puzzle { puzzle, url } => self.puzzle(puzzle, url.as_deref()),
            Page::Onward { url, script } => {
                self.begin_head(say.one_moment, self.title());
                // Over plain HTTP, only a referrer shows that the sandbox is gone.
                self.put(["<meta name=\"referrer\" content=\"same-origin\">"]);
                self.put_refresh(0, url);
                self.put(["<style>", STYLE, "</style><main>"]);
                self.put(["<p><small>", say.stays_for_file, "</small></p>"]);
                self.put_way_on(url, "", script);
                self.put(["</main>"]);
            }
            Page::Framed { url, script } => self.framed(url, script),
            Page::NotSent => self.form(),
            Page::Still { retry } => {
                self.begin_still(heading, self.title());
                self.put(["<p>", why, "</p>"]);
                self.put_retry_time();
                retry.iter().for_each(|url| self.put_link(url, "", say.try_again));
                self.end_main();
                retry.iter().for_each(|_| self.put(["<script>", ONWARD, "</script>"]));
            }
            Page::NeedsCookies { retry } => {
                self.begin_still(heading, self.title());
                self.put(["<p>", say.needs_cookies, "</p>"]);
                self.put_link(retry, "", say.try_again);
                // A frame in another site's page may get no cookie, whatever is allowed.
                self.put_link(retry, " target=\"_blank\"", say.new_tab);
                self.end_main();
                self.put(["<script>", ONWARD, "</script>"]);
            }
            _ => {}
        }
        self.put(["</html>\n"]);
    }
}

pub(super) fn html(page: &Page, occasion: &Occasion) -> String {
    let accepted = occasion.head.fields().get(ACCEPT_LANGUAGE.as_str()).unwrap_or_default();
    let (say, own) = choose(str::from_utf8(accepted).unwrap_or_default(), occasion.wording);
    let mut writer = Writer { html: String::with_capacity(1024), occasion, say, own };
    writer.page(page);
    writer.html
}
