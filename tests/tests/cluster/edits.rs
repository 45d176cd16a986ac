//! Changing a policy under load.

use serde_json::json;
use weir_tests::cluster::{Shop, app_usage, sum};

use crate::cheap;

#[test]
fn an_edit_fails_no_request_and_grants_no_fresh_burst_and_deleting_lifts_the_limits() {
    let shop = Shop::open("edits", &[], cheap);
    let limit =
        |rate: &str, burst: u32| json!({"limits": [{"name": "all", "rate": rate, "burst": burst}]});
    shop.enforce(limit("20/s", 200));

    let mut load = shop.load(&["--rate", "300", "--seconds", "120"]);
    let mut seen: Vec<_> = load.by_ref().take(6).collect();
    assert!((18.0..22.0).contains(&app_usage(&seen[2..]).0), "{seen:?}");

    shop.enforce(limit("60/s", 5000));
    // These seconds may lie on either side of the edit.
    while seen.last().unwrap().served < 50 {
        seen.push(load.next().unwrap());
    }
    seen.extend(load.by_ref().take(4));
    assert!((56.0..64.0).contains(&app_usage(&seen[seen.len() - 4..]).0), "{seen:?}");
    assert!(seen[2..].iter().all(|second| second.served < 120), "a fresh burst: {seen:?}");

    shop.run(&["delete", "wrlp", "shop"]);
    while seen.last().unwrap().refused > 0 {
        seen.push(load.next().unwrap());
    }
    let lifted: Vec<_> = load.take(2).collect();
    assert!(matches!(sum(&lifted), (500.., 0, 0)), "{lifted:?}");
    assert_eq!(sum(&seen).2, 0, "{seen:?}");
}
