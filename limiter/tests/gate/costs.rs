//! Configured routes: what their requests count as.

use weir_limiter::Plan;
use weir_limiter::plan::{Algorithm, Dimension, Limit, Match, Pacing, Route, RouteCost};

use crate::rig::*;

fn route(prefix: &str, cost: RouteCost) -> Route {
    Route {
        r#match: Match { path_prefix: Some(prefix.into()), ..Match::default() },
        cost: Some(cost),
        ..Route::default()
    }
}

fn base(base: f64) -> RouteCost {
    RouteCost { base, ..RouteCost::default() }
}

/// Each has 20 to spend: the pod's bucket, and a named limit of each algorithm.
fn budgets(routes: &[Route]) -> impl Iterator<Item = Rig> {
    let algorithms = [Algorithm::TokenBucket, Algorithm::SlidingWindow, Algorithm::FixedWindow];
    let named = algorithms.map(|algorithm| {
        limits([Limit { algorithm, ..limit("a", &[Dimension::Ip], 20.0, 3600.0) }])
    });
    named
        .into_iter()
        .chain([tokens(20.0 / 3600.0, 20.0)])
        .map(|plan| Rig::new(Plan { routes: routes.to_vec(), ..plan }))
}

#[test]
fn the_first_route_that_matches_sets_the_cost() {
    for mut rig in budgets(&[route("/export/free", base(0.0)), route("/export", base(8.0))]) {
        let mut passes = |target| rig.passes(&head(target, &[]), address(1));
        assert_eq!(["/export"; 3].map(&mut passes), [true, true, false]);
        assert_eq!(["/"; 5].map(&mut passes), [true, true, true, true, false]);
        assert!(passes("/export/free"));
    }
}

#[test]
fn a_body_is_charged_once_whether_or_not_its_length_is_declared() {
    for headers in [&[("content-length", "10240")][..], &[]] {
        for mut rig in budgets(&[route("/upload", RouteCost { per_kib: 0.5, ..base(1.0) })]) {
            rig.body_bytes = 10_240;
            assert!(rig.passes(&head("POST /upload", headers), address(1)));
            assert_eq!(rig.volley(1, 20), 14, "{headers:?}");
        }
    }
}

#[test]
fn time_held_and_the_apps_header_are_charged_afterwards() {
    let cost = RouteCost { per_second: 2.0, from_header: Some("x-queries".into()), ..base(0.0) };
    for (stated, left) in [("5", 9), ("junk", 14), ("-9", 14), ("NaN", 14), ("1e30", 0)] {
        for mut rig in budgets(&[route("/report", cost.clone())]) {
            (rig.app_holds, rig.response.headers) =
                (true, head("/", &[("x-queries", stated)]).headers);
            assert!(rig.passes(&head("/report", &[]), address(1)));
            rig.wait(seconds(3.0));
            rig.answer();
            assert_eq!(rig.volley(1, 20), left, "{stated}");
        }
    }
}

#[test]
fn a_huge_declared_body_does_not_stop_the_pod() {
    let routes = vec![route("/upload", RouteCost { per_kib: 1.0, ..base(1.0) })];
    let mut rig = Rig::new(Plan {
        routes,
        token_bucket: tokens(900.0, 2000.0).token_bucket,
        ..queue(850.0, 0.1, Pacing::Elastic)
    });
    assert!(rig.passes(&head("POST /upload", &[("content-length", "999999999999")]), address(2)));
    rig.wait(seconds(0.01));
    assert_eq!(rig.offer(500.0, 1.0), 500);
}

#[test]
fn nor_does_one_answer_that_states_a_huge_cost() {
    let spec = "capacity: {perPod: 1000/s}, routes: [{name: all, cost: {fromHeader: x-queries}}]";
    let mut rig = Rig::new(policy(spec, ""));
    assert_eq!(rig.offer(100.0, 3.0), 300);
    rig.response.headers = head("/", &[("x-queries", "20000")]).headers;
    assert!(rig.passes(&head("/", &[]), address(2)));
    rig.response.headers.clear();
    assert_eq!(rig.offer(100.0, 5.0), 500);
}

#[test]
fn a_long_lived_request_takes_none_of_the_concurrency() {
    let routes = vec![Route { long_lived: true, cost: None, ..route("/events", base(1.0)) }];
    let mut rig = Rig::new(Plan { routes, concurrency: Some(2), ..tokens(100.0, 100.0) });
    rig.app_holds = true;
    assert!((0..20).all(|_| rig.passes(&head("/events", &[]), address(1))));
    assert_eq!(rig.volley(1, 3), 2);
    assert!(rig.passes(&head("/events", &[]), address(1)));
}
