//! Counts by answer, conditions, denying routes, months and lists, from policies as they are written.

use http::StatusCode;
use weir_limiter::{Moment, Tuning};

use crate::rig::*;

const DAY: f64 = 86_400.0;

fn guessing(algorithm: &str, more: &str) -> weir_limiter::Plan {
    let limit = format!("name: tries, per: [IP], rate: 5/day, algorithm: {algorithm}");
    policy(&format!("limits: [{{{limit}, count: {{statuses: [401, 5xx]}}}}]"), more)
}

fn with_each_algorithm(test: impl Fn(&str, Rig)) {
    for algorithm in ["TokenBucket", "SlidingWindow", "FixedWindow"] {
        test(algorithm, Rig::new(guessing(algorithm, "")));
    }
}

#[test]
fn only_the_answers_that_are_named_spend() {
    with_each_algorithm(|algorithm, mut rig| {
        for (status, tries, passed) in
            [(200, 50, 50), (401, 3, 3), (403, 9, 9), (503, 9, 2), (200, 1, 0)]
        {
            rig.response.status = StatusCode::from_u16(status).unwrap();
            assert_eq!(rig.volley(1, tries), passed, "{algorithm} {status}");
        }
    });
}

#[test]
fn tries_at_once_cannot_outrun_the_count() {
    with_each_algorithm(|algorithm, mut rig| {
        rig.app_holds = true;
        assert_eq!(rig.volley(1, 100), 5, "{algorithm}");
        rig.wait(seconds(3.0));
        (0..2).for_each(|_| rig.answer());
        assert_eq!(rig.volley(1, 100), 2, "{algorithm}");
    });
}

#[test]
fn a_good_answer_gives_nothing_to_the_window_after_its_own() {
    let mut rig = Rig::new(guessing("FixedWindow", ""));
    rig.app_holds = true;
    assert_eq!(rig.volley(1, 5), 5);
    rig.wait(seconds(DAY));
    assert_eq!(rig.volley(1, 9), 5);
    (0..5).for_each(|_| rig.answer());
    assert_eq!(rig.volley(1, 9), 0);
}

#[test]
fn a_pardon_starts_a_count_afresh_once_and_for_its_network_alone() {
    with_each_algorithm(|algorithm, mut rig| {
        rig.response.status = StatusCode::UNAUTHORIZED;
        assert_eq!([rig.volley(1, 9), rig.volley(2, 9)], [5, 5]);
        for passed in [5, 0] {
            let pardoned = guessing(algorithm, &for_an_hour("pardon: [11.0.0.1]"));
            rig.install(pardoned.at(rig.now), Tuning::NONE);
            assert_eq!([rig.volley(1, 9), rig.volley(2, 9)], [passed, 0], "{algorithm}");
        }
    });
}

#[test]
fn a_monthly_window_follows_the_calendar() {
    let mut rig = Rig::new(policy(
        "limits: [{name: quota, per: [IP], algorithm: FixedWindow, rate: 3/month}]",
        "",
    ));
    // From 2027-02-01, through a leap year's February.
    let mut first = Moment::from_nanos(1_801_440_000 * 1_000_000_000);
    for days in [28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 29, 31] {
        rig.wait(first.since(rig.now));
        assert_eq!(rig.volley(1, 9), 3);
        rig.wait(seconds(f64::from(days) * DAY - 1.0));
        let Sent::Refused(refusal) = rig.send(&head("/", &[]), address(1)) else {
            panic!("{days}")
        };
        assert_eq!(refusal.retry_after, seconds(1.0));
        first = rig.now + seconds(1.0);
    }
}

#[test]
fn any_route_that_denies_applies_except_to_the_exempt_and_in_shadow() {
    let spec = "exempt: [11.0.0.9], routes: [{name: pages, match: {pathPrefix: /a}, cost: {base: 0}}, \
        {name: bot, action: Deny, match: {headersRegex: {User-Agent: '(?i)badbot'}, except: [{path: /a/open}]}}]";
    let (mut rig, bot) = (Rig::new(policy(spec, "")), ("user-agent", "x BadBot/2"));
    for (request, client, refuser) in [
        (head("/a", &[bot]), 1, "bot"),
        (head("/a", &[("user-agent", "Firefox"), bot]), 1, "bot"),
        (head("/a/open/../shut", &[bot]), 1, "bot"),
        (head("/a/open", &[bot]), 1, ""),
        (head("/a", &[("user-agent", "Firefox")]), 1, ""),
        (head("/a", &[]), 1, ""),
        (head("/a", &[bot]), 9, ""),
    ] {
        assert_eq!(rig.refuser(&request, address(client)), refuser, "{request:?}");
    }
    let mut rig = Rig::new(policy(&format!("mode: Shadow, {spec}"), ""));
    assert!(rig.passes(&head("/a", &[bot]), address(1)));
    assert_eq!(rig.counts_of("deny").shadowed, 1);
}

#[test]
fn a_path_that_is_too_costly_to_match_gains_nothing() {
    let mut state = 1u32;
    let letters = (0..60_000).map(|_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        if state >> 31 == 0 { 'a' } else { 'b' }
    });
    // It does not match, but to find that out takes a new state for each letter.
    let (costly, wanted) =
        (head(&format!("/{}", String::from_iter(letters)), &[]), "{pathRegex: 'a[ab]{200}[c-z]'}");
    for wanted in [wanted.to_string(), format!("{{except: [{wanted}]}}")] {
        let mut rig =
            Rig::new(policy(&format!("limits: [{{name: a, match: {wanted}, rate: 1/h}}]"), ""));
        assert_eq!(rig.passing(3, &costly, address(1)), 1, "{wanted}");
    }
}

#[test]
fn preflights_have_twice_a_limits_allowance_unless_it_names_them() {
    let preflight = head(
        "OPTIONS /a",
        &[("origin", "https://a.example"), ("access-control-request-method", "PUT")],
    );
    let mut rig = Rig::new(policy("limits: [{name: a, per: [IP], rate: 2/h}]", ""));
    assert_eq!(rig.passing(9, &preflight, address(1)), 4);
    assert_eq!(rig.passing(9, &head("PUT /a", &[]), address(1)), 2);
    let mut rig = Rig::new(policy(
        "limits: [{name: a, match: {methods: [OPTIONS]}, per: [IP], rate: 2/h}]",
        "",
    ));
    assert_eq!(rig.passing(9, &preflight, address(1)), 2);
}

#[test]
fn a_list_stands_wherever_a_network_does_and_a_missing_one_matches_nothing() {
    let spec = "client: {trustedProxies: ['list:cdn']}, exempt: ['list:office'], deny: ['list:abuse'], \
        limits: [{name: cloud, match: {sources: ['list:cloud']}, rate: 1/h}]";
    let lists = [
        ("cdn", "11.0.0.1"),
        ("office", "11.0.0.2"),
        ("abuse", "11.0.0.3"),
        ("cloud", "11.0.0.2, 11.0.0.4/30"),
    ];
    let through = |client: u32| head("/", &[("x-forwarded-for", &address(client).to_string())]);
    let mut rig =
        Rig::new(policy(spec, &lists.map(|(name, networks)| list(name, networks)).concat()));
    assert_eq!(
        [2, 3, 5, 6, 8].map(|client| rig.passing(3, &through(client), address(1))),
        [3, 0, 1, 0, 3]
    );
    assert_eq!(rig.passing(3, &through(2), address(3)), 0, "only a listed proxy is believed");
    rig.install(policy(spec, ""), Tuning::NONE);
    assert_eq!([3, 5].map(|client| rig.volley(client, 3)), [3, 3]);
}

#[test]
fn an_override_closes_or_challenges_a_path_for_its_time_and_leaves_the_rest_of_a_route() {
    let routes = "routes: [{name: shut, match: {pathPrefix: /shut}, action: Deny}, {name: search, challenge: Always}, \
        {name: all, match: {pathPrefix: /export}, priority: Low}]";
    let spec = "limits: [{name: each, per: [IP], rate: 10/h}], \
        routes: [{name: search, match: {pathPrefix: /search}}, {name: export, match: {pathPrefix: /export}, cost: {base: 5}}]";
    let plan = policy(spec, &for_an_hour(routes));
    for (at, refusers) in [(0.0, ["shut", "challenge", ""]), (3600.0, ["", "", ""])] {
        let mut rig = Rig::new(plan.at(START + seconds(at)));
        assert_eq!(
            ["/shut", "/search", "/"].map(|path| rig.refuser(&head(path, &[]), address(1))),
            refusers
        );
        assert_eq!(rig.passing(9, &head("/export", &[]), address(2)), 2);
    }
    let mut rig = Rig::new(policy(spec, &for_an_hour("challenge: {when: Always}")).at(START));
    assert_eq!(rig.refuser(&head("/", &[]), address(1)), "challenge");
}

#[test]
fn a_limit_on_get_counts_head() {
    let mut rig =
        Rig::new(policy("limits: [{name: a, match: {methods: [GET]}, rate: 3/h, burst: 3}]", ""));
    let passed = ["HEAD /", "GET /", "POST /"].map(|it| rig.passing(2, &head(it, &[]), address(1)));
    assert_eq!(passed, [2, 1, 2]);
}
