//! What the pages say, and in which language.

mod translations;

use weir_limiter::plan::{SiteWords, Wording};

/// Of an `Accept-Language` line. Later ones are ignored.
const MAX_RANGES: usize = 16;

/// None holds anything that HTML must escape.
pub(super) struct Language {
    pub(super) tag: &'static str,
    pub(super) direction: &'static str,

    // Headings.
    pub(super) one_moment: &'static str,
    pub(super) in_line: &'static str,
    pub(super) busy: &'static str,
    pub(super) denied: &'static str,
    pub(super) too_many: &'static str,
    pub(super) checks: &'static str,
    pub(super) form_not_sent: &'static str,
    pub(super) request_not_sent: &'static str,
    pub(super) no_answer: &'static str,

    // Causes.
    pub(super) is_busy: &'static str,
    pub(super) request_is_denied: &'static str,
    pub(super) address_is_denied: &'static str,
    pub(super) limit_is_reached: &'static str,
    pub(super) looks_like_flood: &'static str,
    pub(super) came_slowly: &'static str,

    // What happens next, or what to do.
    pub(super) reloads: &'static str,
    pub(super) keep_open: &'static str,
    pub(super) stays_for_file: &'static str,
    pub(super) calculates: &'static str,
    pub(super) needs_script: &'static str,
    pub(super) needs_cookies: &'static str,
    pub(super) open_page_first: &'static str,
    pub(super) reload_to_send: &'static str,
    pub(super) may_have_arrived: &'static str,
    pub(super) try_soon: &'static str,

    // Labels and links.
    pub(super) place: &'static str,
    pub(super) wait: &'static str,
    pub(super) try_again_in: &'static str,
    pub(super) go_on: &'static str,
    pub(super) try_again: &'static str,
    pub(super) new_tab: &'static str,
    pub(super) help: &'static str,
    /// Seconds, minutes, hours and days, for a number over 1. Where there are three forms, with `|`
    /// between them, they are for 2, for up to 10, and for more.
    units: [&'static str; 4],
}

const ENGLISH: Language = Language {
    tag: "en",
    direction: "ltr",
    one_moment: "One moment",
    in_line: "You are in line",
    busy: "This site is very busy",
    denied: "Access denied",
    too_many: "Too many requests",
    checks: "This site checks each browser",
    form_not_sent: "Your form was not sent",
    request_not_sent: "Your request was not sent",
    no_answer: "This site did not answer",
    is_busy: "This site has more requests than it can answer just now.",
    request_is_denied: "This site does not accept this request.",
    address_is_denied: "This site does not accept requests from your address.",
    limit_is_reached: "One of this site's limits has been reached.",
    looks_like_flood: "Requests from your address look like part of a flood.",
    came_slowly: "It came too slowly.",
    reloads: "This page tries again by itself.",
    keep_open: "Keep this page open to keep your place. It goes on by itself when it is your turn.",
    stays_for_file: "If you asked for a file, this page stays after the download begins.",
    calculates: "Your browser is doing a short calculation to get you in.",
    needs_script: "The check needs JavaScript. Turn it on, and reload this page.",
    needs_cookies: "It needs a cookie to let you in, and your browser did not send that back. Allow cookies for this site.",
    open_page_first: "This site checks each browser. Open one of its pages in another tab first.",
    reload_to_send: "What you typed is kept while this page is open. Reload it to send the form again.",
    may_have_arrived: "Your form may have been received. Check that before you send it again.",
    try_soon: "Try again in a moment.",
    place: "Your place",
    wait: "Estimated wait",
    try_again_in: "Time until you can try again: ",
    go_on: "Continue",
    try_again: "Try again",
    new_tab: "Open in a new tab",
    help: "Help",
    units: ["{} seconds", "{} minutes", "{} hours", "{} days"],
};

impl Language {
    fn of(tag: &str) -> Option<&'static Self> {
        let is = |name: &str| tag.eq_ignore_ascii_case(name);
        let tag = if ["zh-TW", "zh-HK", "zh-MO"].into_iter().any(is) { "zh-Hant" } else { tag };
        [&ENGLISH].into_iter().chain(&translations::ALL).find(|it| it.tag.eq_ignore_ascii_case(tag))
    }

    /// In the largest unit that gives more than one and a half.
    pub(super) fn duration(&self, seconds: u64) -> String {
        let sizes = [1, 60, 3600, 86_400];
        let unit = sizes.iter().rposition(|size| seconds > size * 3 / 2).unwrap_or(0);
        let number = seconds.div_ceil(sizes[unit]).max(2);
        let form = usize::from(number > 2) + usize::from(number > 10);
        let text = self.units[unit].split('|').nth(form).unwrap_or(self.units[unit]);
        text.replace("{}", &number.to_string())
    }
}

/// What `find` gives for the language that is wanted most. A tag that it does not know is tried
/// with fewer and fewer of its parts.
fn best<'a, T>(accepted: &'a str, find: impl Fn(&'a str) -> Option<T>) -> Option<T> {
    let mut best = (0.0, None);
    for range in accepted.split(',').take(MAX_RANGES) {
        let (tag, weight) = range.split_once(';').unwrap_or((range, "q=1"));
        let weight = weight.trim().get(2..).and_then(|it| it.parse::<f32>().ok()).unwrap_or(0.0);
        let shorter = |tag: &&'a str| Some(tag.rsplit_once('-')?.0);
        if weight > best.0
            && let Some(found) = std::iter::successors(Some(tag.trim()), shorter).find_map(&find)
        {
            best = (weight, Some(found));
        }
    }
    best.1
}

/// Weir's language for this `Accept-Language`, and the site's words in the visitor's, with its tag.
pub(super) fn choose<'a>(
    accepted: &str,
    wording: &'a Wording,
) -> (&'static Language, Option<(&'a String, &'a SiteWords)>) {
    let sites = |tag: &str| wording.languages.iter().find(|(it, _)| it.eq_ignore_ascii_case(tag));
    // A language that only Weir has takes the site's default words, and not those of a later choice.
    let words = best(accepted, |tag| {
        let is_base = !tag.contains('-');
        sites(tag).map(Some).or(Language::of(tag).filter(|_| is_base).map(|_| None))
    });
    (best(accepted, Language::of).unwrap_or(&ENGLISH), words.flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_language_is_the_most_wanted_one_that_there_is() {
        let languages = ["it", "pt-br", "de"].map(|tag| (tag.into(), SiteWords::default())).into();
        let wording = Wording { languages, ..Wording::default() };
        for (accepted, expected) in [
            ("", ("en", None)),
            ("*", ("en", None)),
            ("de-CH,de;q=0.9,en;q=0.8", ("de", Some("de"))),
            ("en-GB, de;q=0.9", ("en", None)),
            ("fr;q=0.2, JA;Q=0.7", ("ja", None)),
            ("de;q=0, es;q=0.1", ("es", None)),
            ("it, fr;q=0.5", ("fr", Some("it"))),
            ("pt-BR", ("pt", Some("pt-br"))),
            ("pt-PT", ("pt", None)),
            ("zh-Hans-CN", ("zh", None)),
            ("zh-TW,zh;q=0.9", ("zh-Hant", None)),
            ("zh-Hant-HK", ("zh-Hant", None)),
            ("sw;q=é,;;,-", ("en", None)),
        ] {
            let (language, words) = choose(accepted, &wording);
            assert_eq!((language.tag, words.map(|(tag, _)| &**tag)), expected, "{accepted}");
        }
    }

    #[test]
    fn a_duration_has_the_unit_that_a_person_would_use() {
        let times = [1, 90, 91, 3600, 5401, 129_600, 731 * 3600].map(|it| ENGLISH.duration(it));
        let expected = "2 seconds, 90 seconds, 2 minutes, 60 minutes, 2 hours, 36 hours, 31 days";
        assert_eq!(times.join(", "), expected);
        let arabic = [120, 300, 1200].map(|it| Language::of("ar").unwrap().duration(it));
        assert_eq!(arabic, ["دقيقتان", "5 دقائق", "20 دقيقة"]);
    }
}
