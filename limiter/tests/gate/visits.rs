//! The waiting page, the visitor's cookie, and what an admitted page brings with it.

use weir_limiter::caller::Page;
use weir_limiter::plan::{Action, Behavior, Challenge, Dimension, Match, Route, When};
use weir_limiter::{Class, Plan};

use crate::rig::{head, limit, tokens};
use crate::site::*;

/// It has no room for anyone.
fn full(plan: Plan) -> Site {
    let mut site =
        Site::new(Plan { token_bucket: tokens(1e-4, 1.0).token_bucket, ..plan }, 1, 0.01, 1);
    assert!(site.get(page("/", ""), 9).is_served());
    site
}

/// Does as a browser does. Returns the last answer, and the cookie that it is left with.
fn browse(site: &mut Site, client: u32) -> (Got, String) {
    let (mut target, mut cookie) = ("/".to_string(), String::new());
    loop {
        let got = site.get(page(&target, &cookie), client);
        cookie = got.cookie().unwrap_or(cookie);
        match got.page() {
            Some(Page::Waiting { seconds, url, stylesheet, .. }) => {
                let styled =
                    site.get(head(&format!("/{stylesheet}"), &[("cookie", &cookie)]), client);
                cookie = styled.cookie().unwrap_or(cookie);
                site.wait(seconds.into());
                target = format!("/{url}");
            }
            Some(Page::Redirect { url, .. }) => target = url.replace("./", "/"),
            _ => return (got, cookie),
        }
    }
}

fn redirect(url: &str) -> Page {
    Page::Redirect { url: url.into(), has_referrer: false }
}

fn count_served(answers: Vec<Got>) -> usize {
    answers.iter().filter(|got| got.is_served()).count()
}

#[test]
fn the_waiting_page_keeps_the_query_backs_off_and_stops() {
    let (mut site, mut waits) = (full(Plan::default()), Vec::new());
    let mut got = site.get(page("/find?q=a%20b&x", ""), 1);
    while let Some(Page::Waiting { seconds, url, stylesheet, .. }) = got.page() {
        waits.push(seconds);
        assert_eq!(url, format!("?q=a%20b&x&_weir={}", waits.len().min(4)));
        assert_eq!(stylesheet, "?q=a%20b&x&_weir=css");
        got = site.get(page(&format!("/find{url}"), &got.cookie().unwrap()), 1);
    }
    assert_eq!(waits, [1, 1, 1, 1, 2, 4, 8, 15, 30]);
    assert_eq!(got.page(), Some(Page::Still { retry: Some("?q=a%20b&x&_weir=0".into()) }));
}

#[test]
fn only_a_get_that_lacked_room_reloads_and_every_other_navigation_gets_a_still_page() {
    let feeds = Route {
        r#match: Match { path_prefix: Some("/feed".into()), ..Match::default() },
        challenge: Some(When::Never),
        ..Route::default()
    };
    let mut site = full(Plan {
        routes: vec![feeds],
        deny: vec!["11.0.0.66/32".parse().unwrap()],
        limits: vec![limit("each", &[Dimension::Ip], 1.0, 3600.0)],
        ..Plan::default()
    });
    let still = Some(Page::Still { retry: None });
    for (request, client, expected) in [
        (page("POST /cart", ""), 1, Some(Page::NotSent)),
        (page("/feed", ""), 1, still.clone()),
        (page("/", ""), 9, still.clone()),
        (page("/", ""), 66, still),
        (page("POST /", ""), 66, Some(Page::NotSent)),
        (page("/a/b?_weir=1", ""), 1, Some(Page::NeedsCookies { retry: "?_weir=0".into() })),
        (head("/", &[]), 1, None),
        (head("/?_weir=js", &[]), 66, None),
    ] {
        assert_eq!(site.get(request.clone(), client).page(), expected, "{request:?}");
    }
}

#[test]
fn a_route_can_have_a_challenge_of_its_own() {
    let route = |prefix: &str, when| Route {
        r#match: Match { path_prefix: Some(prefix.into()), ..Match::default() },
        challenge: Some(when),
        ..Route::default()
    };
    for (all, own) in [(When::Never, When::Always), (When::Always, When::Never)] {
        let challenge = Challenge { when: Some(all), ..Challenge::default() };
        let plan = Plan { challenge, routes: vec![route("/own", own)], ..capacity(100.0) };
        let mut site = Site::new(plan, 6, 0.06, 1);
        for (target, when) in [("/", all), ("/own", own)] {
            let is_puzzle =
                matches!(site.get(page(target, ""), 1).page(), Some(Page::Puzzle { .. }));
            assert_eq!(is_puzzle, when == When::Always, "{target}");
        }
    }
}

#[test]
fn the_app_never_sees_the_reserved_parameter() {
    for plan in [capacity(100.0), Plan::default()] {
        let mut site = Site::new(plan, 6, 0.06, 1);
        for (target, expected) in [
            ("/a/b?_weir=3", redirect("./b")),
            ("//evil.example/?_weir=junk", redirect("./")),
            ("/?a=1&_weir=1&b", redirect("?a=1&b")),
            ("/?_weir=css", Page::Stylesheet),
            ("/?_weir=js", Page::PuzzleScript),
            ("/?_weir=go.js", Page::OnwardScript),
            ("POST /a?_weir=js", redirect("./a")),
        ] {
            assert_eq!(site.get(page(target, ""), 1).page(), Some(expected), "{target}");
        }
        assert!(site.gate.limit_counts().iter().all(|limit| limit.refused == 0));
    }
}

#[test]
fn a_wait_ends_with_no_more_trust_than_its_first_request_had() {
    let from = |target: &str, (name, value)| {
        head(target, &[("accept", "text/html"), ("host", "a.test"), (name, value)])
    };
    let [typed, own, sibling, foreign] =
        ["none", "same-origin", "same-site", "cross-site"].map(|site| ("sec-fetch-site", site));
    let onward = Page::Onward { url: "?_weir=go".into(), script: "?_weir=go.js".into() };
    let referred = Page::Redirect { url: "./".into(), has_referrer: true };
    for (target, first, expected) in [
        ("/", typed, redirect("./")),
        ("/", own, referred.clone()),
        ("/", ("referer", "http://a.test/"), referred),
        ("/", sibling, onward.clone()),
        ("/", foreign, onward.clone()),
        ("/?_weir=0s", foreign, onward.clone()),
        ("/", ("referer", "http://a.test.example/"), onward.clone()),
        ("/", ("referer", ""), onward),
    ] {
        let got = full(Plan::default()).get(from(target, first), 1).page();
        let Some(Page::Waiting { url, .. }) = got else { panic!("{got:?}") };
        let last = Site::new(capacity(100.0), 6, 0.06, 1).get(from(&format!("/{url}"), own), 1);
        assert_eq!(last.page(), Some(expected), "{target} {first:?}");
    }
}

#[test]
fn another_sites_visitor_is_sent_on_only_if_the_sandbox_has_held() {
    let mut site = full(Plan::default());
    let framed = Page::Framed { url: "./a".into(), script: "?_weir=go.js".into() };
    let own = ("sec-fetch-site", "same-origin");
    for (target, fields, expected) in [
        ("/a?_weir=go", vec![("sec-fetch-site", "cross-site")], redirect("./a")),
        ("/a?_weir=go", vec![], redirect("./a")),
        ("/a?_weir=renamed.go", vec![], redirect("?")),
        ("/a?_weir=go", vec![own], framed.clone()),
        ("/a?_weir=go", vec![("referer", "http://a.test/a?_weir=1x")], framed),
        ("/a?_weir=go", vec![own, ("sec-fetch-dest", "iframe")], redirect("./a")),
    ] {
        let request = head(target, &[&[("host", "a.test")], &fields[..]].concat());
        assert_eq!(site.get(request, 1).page(), Some(expected), "{target} {fields:?}");
    }
    let reload = [("accept", "text/html"), ("referer", "http://a.test/shop?_weir=0x")];
    let got = Site::new(capacity(100.0), 6, 0.06, 1).get(head("/?_weir=1x", &reload), 1).page();
    assert!(
        matches!(&got, Some(Page::Onward { url, .. }) if url == "?_weir=renamed.go"),
        "{got:?}"
    );
}

#[test]
fn the_redirect_keeps_to_a_path_that_the_ingress_has_rewritten() {
    let mut site = Site::new(capacity(100.0), 6, 0.06, 1);
    for (referer, expected) in [("http://a.test/shop?_weir=1", "?"), ("http://a.test/shop/", "./")]
    {
        let got = site.get(head("/?_weir=2", &[("referer", referer)]), 1);
        assert_eq!(got.page(), Some(redirect(expected)));
    }
}

/// The cookie of the redirect that ends a wait, after one try.
fn redirected(site: &mut Site) -> String {
    let cookie = site.get(page("/", ""), 1).cookie().unwrap();
    let got = site.get(page("/?_weir=1", &cookie), 1);
    assert!(matches!(got.page(), Some(Page::Redirect { .. })), "{got:?}");
    got.cookie().unwrap()
}

#[test]
fn a_redirects_cookie_earns_no_more_than_another_however_often_it_is_shown() {
    let mut site = Site::flooded(capacity(100.0), 1);
    let cookie = redirected(&mut site);
    let served = count_served((1..200).map(|bot| site.get(page("/", &cookie), bot)).collect());
    assert!((1..70).contains(&served), "{served}");
}

#[test]
fn a_wait_long_after_another_begins_at_the_first_try() {
    let cookie = redirected(&mut Site::flooded(capacity(100.0), 1));
    let mut site = full(Plan::default());
    site.wait(60.0);
    let got = site.get(page("/", &cookie), 1).page();
    assert!(matches!(&got, Some(Page::Waiting { url, .. }) if url == "?_weir=1"), "{got:?}");
}

#[test]
fn reloads_that_no_waiting_page_led_to_spend_a_named_limit() {
    let limits = vec![limit("each", &[Dimension::Ip], 5.0, 3600.0)];
    let mut site = Site::flooded(Plan { limits, ..capacity(100.0) }, 1);
    let (_, cookie) = browse(&mut site, 1);
    let pages = (0..20).map(|_| site.get(page("/?_weir=1", &cookie), 1).page());
    assert_eq!(pages.filter(|page| matches!(page, Some(Page::Redirect { .. }))).count(), 4);
}

#[test]
fn a_page_that_was_let_in_brings_its_assets_on_another_pod_and_from_another_address() {
    let (got, cookie) = browse(&mut Site::flooded(capacity(100.0), 1), 1);
    assert!(got.is_served(), "{got:?}");
    let mut other = Site::flooded(capacity(100.0), 2);
    other.wait(2.0);
    assert_eq!(count_served(other.volley((0..80).map(|n| asset(n, &cookie)), 2)), 80);
}

#[test]
fn a_pages_assets_outwait_an_app_that_has_become_slow() {
    for (seed, times) in (1..=4).flat_map(|seed| [3.0, 10.0, 30.0, 60.0].map(|times| (seed, times)))
    {
        let mut site = Site::flooded(capacity(100.0), seed);
        let (got, cookie) = browse(&mut site, 1);
        assert!(got.is_served(), "{got:?}");
        site.page_time *= times;
        site.wait(3.0);
        let served = count_served(site.volley((0..40).map(|n| asset(n, &cookie)), 1));
        assert_eq!(served, 40, "seed {seed}, {times} times slower");
    }
}

#[test]
fn assets_do_not_get_past_a_named_limit() {
    let limits = vec![limit("each", &[Dimension::Ip], 10.0, 3600.0)];
    let mut site = Site::flooded(Plan { limits, ..capacity(100.0) }, 1);
    let (_, cookie) = browse(&mut site, 1);
    assert_eq!(count_served(site.volley((0..20).map(|n| asset(n, &cookie)), 1)), 9);
}

#[test]
fn a_new_browsers_burst_of_unseen_images_is_no_cause_for_a_ban() {
    let behavior = Behavior { action: Action::Ban, ..Behavior::default() };
    let mut site = Site::flooded(Plan { behavior, ..capacity(100.0) }, 1);
    let (_, cookie) = browse(&mut site, 1);
    let name = |n: u8| format!("/images/{}{}", char::from(b'g' + n / 8), char::from(b'g' + n % 8));
    let images = (0..40).map(|n| head(&name(n), &[("cookie", &cookie)]));
    assert_eq!(count_served(site.volley(images, 1)), 40);
    assert_eq!(site.gate.counts(site.now).bans, 0);
}

#[test]
fn with_a_challenge_a_newcomer_whose_page_happens_to_be_let_in_gets_its_assets() {
    let challenge = Challenge { when: Some(When::UnderPressure), ..Challenge::default() };
    let mut site = Site::flooded(Plan { challenge, ..capacity(100.0) }, 1);
    let mut tries = (1..900).map(|client| {
        site.wait(0.00007);
        (client, site.get(page("/", ""), client))
    });
    let (client, got) = tries.find(|(_, got)| got.is_served()).unwrap();
    let cookie = got.cookie().unwrap();
    assert_eq!(count_served(site.volley((0..40).map(|n| asset(n, &cookie)), client)), 40);
}

#[test]
fn the_cookie_is_set_only_under_pressure_and_never_where_a_shared_cache_may_store_it() {
    assert_eq!(Site::new(capacity(100.0), 6, 0.06, 1).get(page("/", ""), 1).cookie(), None);
    let mut site = Site::flooded(capacity(100.0), 1);
    for (client, (headers, needs_private)) in (1..).zip([
        (&[][..], Some(true)),
        (&[("cache-control", "max-age=0, Private")], Some(false)),
        (&[("cache-control", "no-store")], Some(false)),
        (&[("cache-control", "public, max-age=60")], None),
        (&[("last-modified", "Sun, 06 Nov 1994 08:49:37 GMT")], None),
        (&[("cache-control", "private"), ("cdn-cache-control", "max-age=60")], None),
    ]) {
        site.response = head("/", headers).headers;
        let (got, _) = browse(&mut site, client);
        assert!(got.is_served(), "{got:?}");
        assert_eq!(got.set_cookie().map(|it| it.needs_private), needs_private, "{headers:?}");
    }
}

/// The pages that 2,000 bots get in 10 s, all with this cookie.
fn botnets_take(site: &mut Site, cookie: &str) -> usize {
    let send = |client| {
        // Out of step with the flood, or it would always come second.
        site.wait(0.00507);
        site.send(page("/", cookie), client)
    };
    let sent: Vec<_> = (5000..7000).map(send).collect();
    site.wait(3.0);
    count_served(sent.into_iter().filter_map(|index| site.got[index].clone()).collect())
}

#[test]
fn a_forged_cookie_earns_nothing_and_a_shared_one_a_visitors_allowance() {
    let take = |change: fn(String) -> String| {
        let mut site = Site::flooded(capacity(100.0), 1);
        let (_, cookie) = browse(&mut site, 1);
        botnets_take(&mut site, &change(cookie))
    };
    let forge = |cookie: String| {
        format!("weir={}{}", if cookie.starts_with("weir=0") { 1 } else { 0 }, &cookie[6..])
    };
    let (none, forged, shared) = (take(|_| String::new()), take(forge), take(|cookie| cookie));
    assert_eq!(forged, none);
    assert!(shared <= none + 48, "{shared} against {none}");
}

#[test]
fn a_visitor_who_reads_becomes_known_in_a_flood_and_one_who_rushes_or_stays_away_does_not() {
    for (pause, expected) in [(10.0, Class::Known), (0.1, Class::Unknown), (250.0, Class::Unknown)]
    {
        let mut site = Site::flooded(capacity(100.0), 1);
        let (mut got, mut cookie) = browse(&mut site, 1);
        site.flood = 200.0;
        for _ in 0..3 {
            site.wait(pause);
            got = site.get(page("/next", &cookie), 1);
            cookie = got.cookie().unwrap();
        }
        assert!(matches!(got, Got::Served(class, _) if class == expected), "{got:?}");
    }
}

#[test]
fn copies_of_a_visits_cookie_share_one_allowance_for_forms() {
    let take = |is_shared| {
        let mut site = Site::flooded(capacity(100.0), 1);
        let cookie = if is_shared { browse(&mut site, 1).1 } else { String::new() };
        site.bot = page("POST /", "");
        site.wait(2.0);
        (5000..5300).filter(|bot| site.get(page("POST /", &cookie), *bot).is_served()).count()
    };
    let (none, shared) = (take(false), take(true));
    assert!((none + 10..=none + 60).contains(&shared), "{shared} against {none}");
}

#[test]
fn reloads_back_off_behind_a_cache_that_drops_the_query() {
    let (mut site, mut waits, mut cookie) = (full(Plan::default()), Vec::new(), String::new());
    let mut referer = String::new();
    loop {
        let fields = [("accept", "text/html"), ("cookie", &*cookie), ("referer", &*referer)];
        let got = site.get(head("/a", &fields), 1);
        let Some(Page::Waiting { seconds, url, .. }) = got.page() else { break };
        waits.push(seconds);
        assert!(waits.len() < 20, "{waits:?}");
        cookie = got.cookie().unwrap();
        // The page that a reload comes from has the parameter in its URL, from the second on.
        referer = format!("http://a.test/a{}", if waits.len() > 1 { &url } else { "" });
        site.wait(seconds.into());
    }
    assert!(waits.ends_with(&[2, 4, 8, 15, 30]), "{waits:?}");
}

#[test]
fn a_navigation_that_a_service_worker_passes_on_gets_the_waiting_page() {
    for (accept, is_page) in [("text/html,application/xhtml+xml,*/*;q=0.8", true), ("*/*", false)] {
        let request = head("/", &[("accept", accept), ("sec-fetch-mode", "same-origin")]);
        let got = full(Plan::default()).get(request, 1).page();
        assert_eq!(matches!(got, Some(Page::Waiting { .. })), is_page, "{accept}");
    }
}

#[test]
fn a_program_from_a_new_address_gets_past_a_flood_of_another_kind() {
    let mut site = Site::flooded(capacity(100.0), 1);
    let git = |line| head(line, &[("user-agent", "git/2.47.3"), ("accept", "*/*")]);
    for client in 1..=40 {
        for line in ["/repo/info/refs", "POST /repo/git-upload-pack", "POST /repo/git-upload-pack"]
        {
            assert!(site.get(git(line), client).is_served(), "{client}: {line}");
        }
        site.wait(0.2);
    }
}

#[test]
fn a_flood_gains_nothing_by_inventing_kinds() {
    let take = |kind: fn(u32) -> String| {
        let mut site = Site::flooded(capacity(100.0), 1);
        let sent = Vec::from_iter((5000..15_000).map(|bot| {
            site.wait(0.00107);
            site.send(head("/", &[("user-agent", &kind(bot))]), bot)
        }));
        site.wait(11.0);
        count_served(sent.into_iter().filter_map(|index| site.got[index].clone()).collect())
    };
    let (one, many) = (take(|_| "bot".into()), take(|bot| format!("bot{bot}")));
    assert!(many <= one + one / 10, "{many} against {one}");
}
