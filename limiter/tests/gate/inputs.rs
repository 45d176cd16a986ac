//! Whatever a client sends, the gate neither panics nor lets it around a limit.
//!
//! `PROPTEST_CASES` makes these run for longer.

use http::{HeaderName, HeaderValue};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_limiter::Plan;
use weir_limiter::caller::Secrets;
use weir_limiter::plan::{
    Challenge, Client, Dimension, Jwt, Key, Limit, Match, Route, RouteCost, Session, When,
};

use crate::rig::*;

const NAMES: [&str; 9] = [
    "accept",
    "authorization",
    "content-length",
    "content-type",
    "cookie",
    "forwarded",
    "host",
    "user-agent",
    "x-forwarded-for",
];

/// Pieces that the parsers look for, among any other bytes that a header can hold.
fn any_value() -> impl Strategy<Value = Vec<u8>> {
    let words = "for= For=\" [ ] : :: :80 % , ; = . \" 10.0.0.1 ::ffff: 2001:db8::1 weir= weir-pass= sid= ffffffffffffffffff \
                 Bearer\t eyJhbGciOiJFUzI1NiJ9 e30 text/html application/grpc 1e999 -1";
    let word = prop::sample::select(
        words.split(' ').map(|word| word.as_bytes().to_vec()).collect::<Vec<_>>(),
    );
    prop::collection::vec(
        prop_oneof![4 => word, 1 => prop::collection::vec(32..=255u8, 1..4)],
        0..12,
    )
    .prop_map(|words| words.concat())
}

fn everything(address_header: &str) -> Plan {
    let jwt = Jwt { claim: "sub".into(), jwks_from: "jwks".into(), ..Jwt::default() };
    let client = Client {
        trusted_proxies: vec![address(1).into()],
        trusted_hops: 1,
        address_header: address_header.into(),
        session: Some(Session::Jwt(jwt)),
        ..Client::default()
    };
    let per = vec![Dimension::Ip, Dimension::Session, Dimension::Path, Dimension::Fingerprint];
    let key = Key { per, query: vec!["q".into()], cookies: vec!["sid".into()], ..Key::default() };
    let hosts = Match { hosts: vec!["*.example".into()], ..Match::default() };
    Plan {
        client,
        limits: vec![
            Limit { key, ..limit("keyed", &[], 9.0, 1.0) },
            Limit { r#match: hosts, ..limit("host", &[], 9.0, 1.0) },
        ],
        routes: vec![Route {
            r#match: Match { path_regex: Some("a/$".into()), ..Match::default() },
            cost: Some(RouteCost { base: 1.0, per_kib: 1.0, ..RouteCost::default() }),
            ..Route::default()
        }],
        challenge: Challenge { when: Some(When::UnderPressure), ..Challenge::default() },
        ..tokens(1.0, 1.0)
    }
}

/// Some server's idea of one slash, and of the letters after it.
fn spelling(segment: &'static str) -> impl Strategy<Value = String> {
    let slash = prop::sample::select(vec![
        "/",
        "//",
        "/./",
        "%2F",
        "%5c",
        "/x/../",
        "/x/%2e%2E/",
        "/;a=b/",
        "/x/..;/",
    ]);
    (slash, prop::collection::vec(0..4u8, segment.len())).prop_map(move |(slash, forms)| {
        let letters = segment.chars().zip(forms).map(|(letter, form)| match form {
            0 => letter.to_ascii_uppercase().to_string(),
            1 => format!("%{:02x}", letter as u8),
            _ => letter.to_string(),
        });
        slash.to_string() + &letters.collect::<String>()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_head_panics_and_an_untrusted_peer_is_always_itself(
        fields in prop::collection::vec((prop::sample::select(&NAMES[..]), any_value()), 0..8),
        target in "(/|a|%|2[eEfF]|00|ff|\\.|;|\\?|q=|&|\\+|é){0,12}",
        header in prop::sample::select(vec!["forwarded", "x-forwarded-for"]),
    ) {
        let mut head = head(&format!("/{target}"), &[]);
        for (name, value) in fields {
            head.headers.extend(HeaderValue::from_bytes(&value).map(|value| (HeaderName::from_static(name), value)));
        }
        let mut rig = Rig::new(everything(header));
        rig.gate.install_secrets(&Secrets::from([("jwks".into(), include_bytes!("tokens/jwks.json").into())]));
        for _ in 0..12 {
            if let Sent::Refused(refusal) = rig.send(&head, address(1)) {
                rig.gate.reply(&refusal, &head, address(1), rig.now);
            }
        }
        let client = everything(header).client;
        let mut rig = Rig::new(Plan { client, ..limits([limit("each", &[Dimension::Ip], 1.0, 60.0)]) });
        prop_assert_eq!((rig.volley(2, 1), rig.passes(&head, address(2))), (1, false));
    }

    #[test]
    fn no_spelling_of_a_path_escapes_its_limit(
        first in spelling("api"), second in spelling("login"), end in "(/|/\\.|;x|\\?a=1)?",
        origin in "(http://shop)?", which in 0..3,
    ) {
        let text = Some("/api/login".to_string());
        let r#match = match which {
            0 => Match { path: text, ..Match::default() },
            1 => Match { path_prefix: text, ..Match::default() },
            _ => Match { path_regex: text.map(|path| format!("^{path}$")), ..Match::default() },
        };
        let mut rig = Rig::new(limits([Limit { r#match, ..limit("login", &[Dimension::Path], 1.0, 60.0) }]));
        prop_assert!(rig.passes(&head("/api/login", &[]), address(1)));
        let target = format!("{origin}/{first}{second}{end}");
        prop_assert!(!rig.passes(&head(&target, &[]), address(1)), "{target}");
    }

    #[test]
    fn a_damaged_key_set_is_refused_or_used_without_a_panic(at: prop::sample::Index, junk in any_value()) {
        let whole = include_bytes!("tokens/jwks.json");
        let at = at.index(whole.len());
        let mut rig = Rig::new(everything("x-forwarded-for"));
        rig.gate.install_secrets(&Secrets::from([("jwks".into(), [&whole[..at], &junk, &whole[at + 1..]].concat())]));
        let forged = [("authorization", "Bearer eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIiwiZXhwIjoxZTEyfQ.AA")];
        prop_assert_eq!(rig.send(&head("/", &forged), address(2)), Sent::Admitted(weir_limiter::Class::Unknown));
    }
}
