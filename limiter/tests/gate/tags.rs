//! The names of keys, on which pods of different releases and Redis must agree.

use weir_limiter::plan::Dimension::{Fingerprint, Ip, Path, Session};
use weir_limiter::plan::{Dimension, Key, Limit, Redis, Scope};
use weir_limiter::{Plan, Verdict};

use crate::rig::*;

fn tag(key: Key) -> String {
    let limit = Limit { key, scope: Scope::Workload, ..limit("any", &[], 5.0, 60.0) };
    let rig = Rig::new(Plan { redis: Some(Redis::default()), ..limits([limit]) });
    let headers = [
        ("host", "shop"),
        ("accept", "text/html"),
        ("cookie", "cart=7"),
        ("user-agent", "a browser"),
        ("accept", "*/*"),
        ("referer", "/"),
        ("accept-encoding", "gzip"),
        ("x-api-key", "secret"),
    ];
    match rig.gate.admit(&head("/books?page=2", &headers), address(1), rig.now, || rig.now) {
        Verdict::Admitted(visit) => format!("{:016x}", rig.gate.draws(&visit)[0].key.0),
        _ => panic!("the first request fits"),
    }
}

#[test]
fn every_kind_of_key_keeps_its_released_tag() {
    let per = |per: &[Dimension]| Key { per: per.into(), ..Key::default() };
    for (key, released) in [
        (per(&[]), "0000000000000000"),
        (per(&[Ip]), "0000ffff0b000001"),
        (per(&[Path]), "67ab84e49568b8dd"),
        (per(&[Session]), "5502e565da516bba"),
        (per(&[Fingerprint]), "42bfb38173fc5b89"),
        (per(&[Ip, Fingerprint]), "47b9edbb7374d6c2"),
        (Key { headers: vec!["x-api-key".into()], ..Key::default() }, "5dddee00616fdcb5"),
        (Key { query: vec!["page".into()], ..Key::default() }, "5807e8c74b9497a7"),
        (Key { cookies: vec!["cart".into()], ..Key::default() }, "64e726f275b8c73a"),
    ] {
        assert_eq!(tag(key.clone()), released, "{key:?}");
    }
}
