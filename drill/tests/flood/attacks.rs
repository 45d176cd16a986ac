//! Real users get through each attack, with a policy that has only a capacity.

use serde_json::{Value, json};
use weir_drill::Attack::{self, *};
use weir_drill::services::Shape;
use weir_drill::{Role, Scenario, Schedule, Shot};

use crate::world::{App, World, percentile, run, run_timed, unbounded};

/// The least share of regulars' and of newcomers' requests that must be served within a second.
const TARGETS: [(Attack, f64, f64); 8] = [
    (Single, 99.0, 95.0),
    (Botnet, 99.0, 80.0),
    (Rotate, 99.0, 80.0),
    (Pulse, 99.0, 90.0),
    (Heavy, 99.0, 80.0),
    (Sleeper, 90.0, 50.0),
    (Mimic, 99.0, 0.0),
    (Ramp, 95.0, 0.0),
];

/// What is asked of regulars beyond [`TARGETS`].
struct Bar {
    p95_ms: f64,
    /// In place of the target under `heavy`.
    heavy: f64,
}

const FULL: Bar = Bar { p95_ms: 50.0, heavy: 99.0 };
/// A small pod banks credit for a page load, which takes its app most of a second, and a flood's
/// first requests use it. That second is a twelfth of the attack.
const SMALL_POD: Bar = Bar { p95_ms: 1000.0, heavy: 90.0 };

/// Plays every attack, and prints a table that `--nocapture` shows.
fn meets_targets(
    title: &str,
    app: &App,
    extra: Value,
    bar: Bar,
    scenario: impl Fn(Attack) -> Scenario,
) {
    let mut table = format!("{title}\n");
    let mut misses = 0;
    for (attack, regulars, newcomers) in TARGETS {
        let regulars = if attack == Heavy { bar.heavy } else { regulars };
        let (seen, mut times) = run_timed(&scenario(attack), app, &extra);
        let served = [seen.regulars, seen.newcomers].map(|role| role.served_percent.unwrap());
        let p95 = seen.regulars.p95_ms.unwrap();
        let calm = percentile(&mut times.calm, 50);
        let is_quick = p95 <= bar.p95_ms
            && percentile(&mut times.attack, 50) <= (2.5 * calm).max(calm + 300.0);
        let is_met = served[0] >= regulars && served[1] >= newcomers && is_quick;
        misses += usize::from(!is_met);
        table += &format!(
            "{:8} {:5.1} / {:5.1}  p95 {p95:5.1} ms  stopped {:5.1}{}\n",
            attack.name(),
            served[0],
            served[1],
            seen.stopped_percent.unwrap(),
            if is_met { "" } else { "  MISSED" },
        );
    }
    assert_eq!(misses, 0, "{table}");
    println!("{table}");
}

fn usual(capacity: f64) -> impl Fn(Attack) -> Scenario {
    move |attack| unbounded(capacity, Some(attack))
}

fn ten_workers() -> App {
    App::new(10, 0.01)
}

#[test]
fn at_a_capacity_of_1000() {
    meets_targets("Q = 1,000/s", &ten_workers(), json!({}), FULL, usual(1000.0));
}

/// The backlog is never too long, but its callers give up.
#[test]
fn with_bots_that_have_only_so_many_connections() {
    let scenario = |attack| Scenario::new(1000.0, Some(attack));
    meets_targets("4,000 connections", &ten_workers(), json!({}), FULL, scenario);
}

#[test]
fn at_a_capacity_of_5000() {
    meets_targets("Q = 5,000/s", &App::new(50, 0.01), json!({}), FULL, usual(5000.0));
}

#[test]
fn at_a_capacity_of_50_with_four_slow_workers() {
    meets_targets("Q = 50/s, 4 workers", &App::new(4, 0.08), json!({}), SMALL_POD, usual(50.0));
}

#[test]
fn at_a_capacity_of_50_with_one_worker() {
    meets_targets("Q = 50/s, 1 worker", &App::new(1, 0.02), json!({}), SMALL_POD, usual(50.0));
}

/// A long call can hold up a whole small app, so the 95th percentile is left to the app.
#[test]
fn where_every_latency_varies() {
    for shape in [Shape::Exponential, Shape::LongTailed, Shape::HitOrMiss] {
        let app = App { shape: Some(shape), ..ten_workers() };
        let bar = Bar { p95_ms: 300.0, ..FULL };
        meets_targets(&format!("{shape:?}"), &app, json!({}), bar, usual(1000.0));
    }
}

#[test]
fn with_bots_that_run_like_clockwork() {
    let scenario = |attack| Scenario { disguised: false, ..usual(1000.0)(attack) };
    meets_targets("undisguised bots", &ten_workers(), json!({}), FULL, scenario);
}

#[test]
fn with_more_regulars_who_ask_less_often_and_a_wider_botnet() {
    let scenario = |attack| Scenario {
        regulars: 1000,
        user_rate: 0.4,
        calm: 60.0,
        stay: 30.0,
        length: 30.0,
        newcomers: 5.0,
        cookieless: 0.0,
        bot_rate: 0.2,
        sleeper_rate: 0.05,
        intensity: 5.0,
        ..usual(1000.0)(attack)
    };
    meets_targets("1,000 regulars, 25,000 bots", &ten_workers(), json!({}), FULL, scenario);
}

#[test]
fn with_few_busy_regulars_no_cookies_and_a_route_never_seen_before() {
    let scenario = |attack| Scenario {
        regulars: 40,
        user_rate: 8.0,
        newcomers: 2.0,
        cookieless: 1.0,
        heavy_share: 0.0,
        bot_rate: 20.0,
        sleeper_rate: 2.0,
        ..usual(1000.0)(attack)
    };
    meets_targets("40 regulars, no cookies", &ten_workers(), json!({}), FULL, scenario);
}

#[test]
fn where_tokens_are_scarcer_than_the_queue() {
    let api = json!({"capacity": {"perPod": "1000/s", "profile": "API"}});
    meets_targets("the API profile", &ten_workers(), api, FULL, usual(1000.0));
}

#[test]
fn with_strict_pacing_and_a_stated_concurrency() {
    let strict = json!({"capacity": {"perPod": "1000/s", "concurrency": 10}, "leakyBucket": {"pacing": "Strict"}});
    meets_targets(
        "Strict, concurrency 10",
        &ten_workers(),
        strict,
        Bar { p95_ms: 80.0, ..FULL },
        usual(1000.0),
    );
}

#[test]
fn with_no_queue_the_buckets_reserve_keeps_regulars_served() {
    for attack in [Single, Botnet, Rotate, Pulse, Mimic] {
        let no_queue = json!({"leakyBucket": {"pacing": "None"}});
        let seen = run(&usual(1000.0)(attack), &ten_workers(), &no_queue);
        assert!(seen.regulars.served_percent >= Some(90.0), "{attack:?}: {seen:#?}");
    }
}

#[test]
fn a_challenge_tells_newcomers_from_mimics() {
    let scenario = Scenario { cookieless: 0.0, ..usual(1000.0)(Mimic) };
    let seen = run(&scenario, &ten_workers(), &json!({"challenge": {"when": "UnderPressure"}}));
    println!(
        "mimic, with the challenge: {:?} / {:?}",
        seen.regulars.served_percent, seen.newcomers.served_percent
    );
    assert!(seen.regulars.served_percent >= Some(99.0), "{seen:#?}");
    assert!(seen.newcomers.served_percent >= Some(90.0), "{seen:#?}");
}

#[test]
fn costly_requests_that_look_like_the_rest_are_held_by_the_learned_concurrency() {
    let seen = run(&usual(1000.0)(Heavy), &App { heavy_page: "/", ..ten_workers() }, &json!({}));
    assert!(seen.regulars.served_percent >= Some(99.0), "{seen:#?}");
    assert!(seen.newcomers.served_percent >= Some(80.0), "{seen:#?}");
}

#[test]
fn sleepers_who_wake_up_to_the_costly_route_are_held_too() {
    let scenario = Scenario { intensity: 1.5, ..usual(1000.0)(Sleeper) };
    let wakes = |shot: &Shot| shot.role == Role::Attacker && shot.at >= scenario.calm;
    let shots = Schedule::new(&scenario)
        .map(|shot| Shot { is_heavy: shot.is_heavy || wakes(&shot), ..shot });
    let seen = World::new(&scenario, &ten_workers(), &json!({})).play(shots);
    assert!(seen.regulars.served_percent >= Some(95.0), "{seen:#?}");
    assert!(seen.newcomers.served_percent >= Some(50.0), "{seen:#?}");
}

/// One costly request keeps the only worker for 200 ms.
#[test]
fn for_an_hour() {
    let scenario = |attack| Scenario { length: 3600.0, ..usual(50.0)(attack) };
    meets_targets(
        "Q = 50/s, for an hour",
        &App::new(1, 0.02),
        json!({}),
        Bar { p95_ms: 400.0, ..FULL },
        scenario,
    );
}

#[test]
fn regulars_keep_their_standing_through_ten_million_addresses() {
    let scenario = Scenario { intensity: 101.0, length: 100.0, ..usual(1000.0)(Rotate) };
    let mut world = World::new(&scenario, &ten_workers(), &json!({}));
    let seen = world.play(Schedule::new(&scenario));
    assert!(seen.attackers.sent > 10_000_000);
    assert_eq!(world.counts().clients, weir_limiter::MAX_CLIENTS);
    assert!(seen.regulars.served_percent >= Some(99.9), "{seen:#?}");
}
