//! What tokens, keys, the app's word, cookies and solutions earn, and what forgeries do not.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use weir_limiter::caller::{Page, Secrets, solve};
use weir_limiter::plan::{
    self, Challenge, Dimension, Jwt, Limit, Match, Membership, Session, Tier, When,
};
use weir_limiter::{Answer, Class, Plan, Refuser, Tuning, Verdict};

use crate::rig::*;

const JWKS: &str = include_str!("tokens/jwks.json");
static TOKENS: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("tokens/tokens.json")).unwrap());
const BROWSER: [(&str, &str); 2] = [("user-agent", "Firefox"), ("accept", "text/html,*/*")];

fn token(name: &str) -> &'static str {
    TOKENS["good"][name].as_str().unwrap()
}

fn secrets(files: &[(&str, &str)]) -> Secrets {
    files.iter().map(|(name, text)| (name.to_string(), text.as_bytes().to_vec())).collect()
}

fn with_session(session: Session, tiers: Vec<Tier>) -> Plan {
    Plan {
        client: plan::Client { session: Some(session), tiers, ..Default::default() },
        ..tokens(1e6, 1e6)
    }
}

fn jwt_rig(limits: Vec<Limit>) -> Rig {
    let (issuer, audience) = (Some("https://id.example".into()), Some("shop".into()));
    let jwt =
        Jwt { issuer, audience, claim: "sub".into(), jwks_from: "jwks".into(), ..Jwt::default() };
    let membership = Membership::Claim { name: "realm.plans".into(), value: "gold".into() };
    let rig = Rig::new(Plan {
        limits,
        ..with_session(Session::Jwt(jwt), vec![Tier { name: "gold".into(), membership }])
    });
    rig.gate.install_secrets(&secrets(&[("jwks", JWKS)]));
    rig
}

fn bearing(rig: &mut Rig, token: &str, client: u32) -> Sent {
    rig.send(&head("/", &[("authorization", &format!("Bearer {token}"))]), address(client))
}

fn is_trusted(sent: Sent) -> bool {
    sent == Sent::Admitted(Class::Trusted)
}

fn for_gold(count: f64) -> Limit {
    Limit {
        r#match: Match { tiers: vec!["gold".into()], ..Match::default() },
        ..limit("gold", &[Dimension::Session], count, 3600.0)
    }
}

#[test]
fn tokens_of_every_algorithm_are_trusted_until_they_expire_and_bad_ones_never() {
    let mut rig = jwt_rig(Vec::new());
    for (kind, expected) in [("good", true), ("bad", false)] {
        for ((name, token), client) in TOKENS[kind].as_object().unwrap().iter().zip(0..) {
            assert_eq!(
                is_trusted(bearing(&mut rig, token.as_str().unwrap(), client)),
                expected,
                "{name}"
            );
        }
    }
    rig.wait(seconds(631.0));
    assert!(!is_trusted(bearing(&mut rig, token("RS256"), 1)));
}

#[test]
fn a_session_is_the_verified_claim_and_a_forged_one_counts_as_its_address() {
    let mut rig = jwt_rig(vec![limit("each", &[Dimension::Session], 1.0, 3600.0)]);
    let calls =
        [(token("RS256"), 1), (token("ES256"), 2), (token("bob"), 1), ("a.b.c", 1), ("d.e.f", 1)];
    let passed =
        calls.map(|(token, client)| matches!(bearing(&mut rig, token, client), Sent::Admitted(_)));
    assert_eq!(passed, [true, false, true, true, false]);
}

#[test]
fn a_claim_puts_its_bearer_in_a_tier() {
    let mut rig = jwt_rig(vec![for_gold(1.0)]);
    let passed =
        ["gold", "gold", "bob", "bob"].map(|name| is_trusted(bearing(&mut rig, token(name), 1)));
    assert_eq!(passed, [true, false, true, true]);
}

#[test]
fn forgeries_use_up_only_their_own_budget_of_signature_checks() {
    let mut rig = jwt_rig(Vec::new());
    assert!(is_trusted(bearing(&mut rig, token("RS256"), 1)));
    rig.volley(1, 1);
    rig.wait(seconds(2.0));
    (100..1100)
        .for_each(|client| _ = bearing(&mut rig, &format!("{}{client}", token("RS256")), client));
    // No check is made for a stranger now, while a token seen before and a known client still pass.
    assert!(!is_trusted(bearing(&mut rig, token("ES256"), 2)));
    assert!(is_trusted(bearing(&mut rig, token("RS256"), 2)));
    assert!(is_trusted(bearing(&mut rig, token("EdDSA"), 1)));
    rig.wait(seconds(0.1));
    assert!(is_trusted(bearing(&mut rig, token("ES256"), 2)));
}

#[test]
fn a_broken_key_set_keeps_the_last_one_and_an_empty_one_revokes() {
    let mut rig = jwt_rig(Vec::new());
    assert_eq!(rig.gate.secret_trouble(), None);
    for (files, trouble, trusts) in [
        (&[("jwks", "{\"keys\": [")][..], Some("is not JSON"), true),
        (&[("jwks", "{\"keys\": []}")], None, false),
        (&[("jwks", &format!("\u{feff}{}", JWKS.replace('\n', "\r\n")))], None, true),
        (&[], Some("\"jwks\" is missing"), false),
    ] {
        rig.gate.install_secrets(&secrets(files));
        let said = rig.gate.secret_trouble();
        assert!(
            trouble.map_or(said.is_none(), |text| said.as_ref().unwrap().contains(text)),
            "{said:?}"
        );
        assert_eq!(is_trusted(bearing(&mut rig, token("RS256"), 1)), trusts, "{files:?}");
    }
}

#[test]
fn listed_keys_are_trusted_and_in_their_tier() {
    let tiers = vec![Tier { name: "gold".into(), membership: Membership::KeysFrom("keys".into()) }];
    let mut rig = Rig::new(Plan {
        limits: vec![for_gold(1.0)],
        ..with_session(Session::Header("x-api-key".into()), tiers)
    });
    rig.gate.install_secrets(&secrets(&[("keys", "\u{feff}one\r\n\r\n# old\r\n  two  ")]));
    let mut send = |key| rig.send(&head("/", &[("x-api-key", key)]), address(1));
    assert!(is_trusted(send("one")) && is_trusted(send("two")));
    assert!(matches!(send("one"), Sent::Refused(_)));
    for unlisted in ["three", "# old", "ONE", "on"] {
        assert_eq!(send(unlisted), Sent::Admitted(Class::Unknown));
    }
}

#[test]
fn the_app_vouches_for_the_session_that_it_sets_and_can_take_that_back() {
    let mut rig = Rig::new(with_session(Session::Cookie("sid".into()), Vec::new()));
    let mut visit = |sid: &str, answer: &[(&str, &str)]| {
        rig.response.headers = head("/", answer).headers;
        is_trusted(rig.send(
            &head("/", &[("cookie", &format!("sid={sid}")), ("weir-vouch", "true")]),
            address(1),
        ))
    };
    assert!(!visit("guest", &[("set-cookie", "sid=member; HttpOnly"), ("weir-vouch", "true")]));
    assert!(!visit("guest", &[]));
    assert!(visit("member", &[("weir-vouch", "false")]));
    assert!(!visit("member", &[("weir-vouch", "1")]));
    assert!(visit("member", &[]));
    assert!(!visit("forged; sid=member", &[("weir-vouch", "true")]) && !visit("forged", &[]));
}

fn challenged() -> Rig {
    let rig = Rig::new(Plan {
        challenge: Challenge { when: Some(When::Always), valid_for: seconds(60.0) },
        ..tokens(100.0, 1e6)
    });
    rig.gate.install_secrets(&secrets(&[("signing-key", "shared by the policy's pods")]));
    rig
}

fn page(rig: &mut Rig, target: &str, headers: &[(&str, &str)]) -> Option<Page> {
    let head = head(target, headers);
    let Sent::Refused(refusal) = rig.send(&head, address(1)) else { panic!("it passed") };
    rig.gate.reply(&refusal, &head, address(1), rig.now).page
}

static PASS: LazyLock<String> = LazyLock::new(|| {
    let Some(Page::Puzzle { puzzle, .. }) = page(&mut challenged(), "/", &BROWSER) else {
        panic!()
    };
    solve(&puzzle.text).unwrap()
});

fn showing(rig: &mut Rig, pass: &str, agent: &str, client: u32) -> Sent {
    rig.send(
        &head("/", &[("user-agent", agent), ("cookie", &format!("a=b; weir-pass={pass}"))]),
        address(client),
    )
}

#[test]
fn only_a_browsers_navigation_gets_a_puzzle() {
    let is_puzzle = |target, headers| {
        matches!(page(&mut challenged(), target, headers), Some(Page::Puzzle { .. }))
    };
    assert!(is_puzzle("/", &BROWSER) && is_puzzle("/", &[("sec-fetch-mode", "navigate")]));
    assert!(!is_puzzle("POST /", &BROWSER) && !is_puzzle("/", &[("accept", "*/*")]));
    assert!(!is_puzzle("/", &[("accept", "text/html"), ("sec-fetch-mode", "cors")]));
}

#[test]
fn a_solution_is_good_on_every_pod_for_its_browser_at_any_address_until_it_expires() {
    let mut rig = challenged();
    let is_challenged =
        |sent| matches!(sent, Sent::Refused(refusal) if refusal.by == Refuser::Challenge);
    assert_eq!(showing(&mut rig, &PASS, "Firefox", 1), Sent::Admitted(Class::Known));
    let cookie = format!("weir-pass={}", *PASS);
    let request = head("/", &[("user-agent", "Firefox"), ("cookie", &cookie)]);
    for moved in [address(2), "2001:db8::7".parse().unwrap()] {
        assert_eq!(rig.send(&request, moved), Sent::Admitted(Class::Known));
    }
    assert!(is_challenged(showing(&mut rig, &PASS, "curl", 1)));
    let unsolved = format!("{}.0.0.0.0", PASS.rsplitn(5, '.').last().unwrap());
    assert!(is_challenged(showing(&mut rig, &unsolved, "Firefox", 1)));

    let mut other_policy = Rig::new(Plan::default());
    other_policy.install(Plan::clone(&rig.gate.in_force().0), Tuning::NONE);
    assert!(is_challenged(showing(&mut other_policy, &PASS, "Firefox", 1)));
    rig.wait(seconds(60.0));
    assert!(is_challenged(showing(&mut rig, &PASS, "Firefox", 1)));
}

#[test]
fn use_renews_a_solution_on_answers_that_no_shared_cache_may_store() {
    let renewed = |after: f64, pass: &str, caching: &str| {
        let (rig, now) = (challenged(), START + seconds(after));
        let request =
            head("/", &[("user-agent", "Firefox"), ("cookie", &format!("weir-pass={pass}"))]);
        let Verdict::Admitted(visit) = rig.gate.admit(&request, address(1), now, || now) else {
            panic!("refused after {after} s")
        };
        let headers = &head("/", &[("cache-control", caching)]).headers;
        let cookie = rig.gate.cookie(&visit, Answer { status: http::StatusCode::OK, headers }, now);
        cookie.map(|cookie| cookie.value.to_string())
    };
    assert_eq!(renewed(10.0, &PASS, "private"), None);
    assert_eq!(renewed(40.0, &PASS, "public, max-age=60"), None);
    let mut pass = PASS.clone();
    for after in [40.0, 80.0, 120.0, 160.0] {
        pass = renewed(after, &pass, "private").unwrap();
    }
}

#[test]
fn a_solution_makes_its_holder_known_only_within_its_allowance() {
    let mut rig = challenged();
    let known =
        (0..500).filter(|_| showing(&mut rig, &PASS, "Firefox", 1) == Sent::Admitted(Class::Known));
    assert_eq!(known.count(), 100);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_token_or_solution_earns_nothing(at: prop::sample::Index, junk in "[1-9a-zA-Z._%-]{0,3}") {
        let damaged = |text: &str| {
            // The last character of base64 has spare bits.
            let at = at.index(text.len() - 1);
            format!("{}{junk}{}", &text[..at], &text[at + 1..])
        };
        let (token, forged) = (token("ES256"), damaged(token("ES256")));
        prop_assume!(forged != token && !damaged(&PASS).eq_ignore_ascii_case(&PASS));
        prop_assert!(!is_trusted(bearing(&mut jwt_rig(Vec::new()), &forged, 1)));
        prop_assert!(matches!(showing(&mut challenged(), &damaged(&PASS), "Firefox", 1), Sent::Refused(_)));
    }
}
