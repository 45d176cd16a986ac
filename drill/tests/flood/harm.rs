//! With no attack, or on the edge of one, good traffic loses nothing.

use std::net::Ipv4Addr;

use serde_json::json;
use weir_drill::{Attack, Role, Scenario, Schedule, Shot};
use weir_limiter::Class;

use crate::world::{App, World, anonymous, unbounded};

/// Real users alone, at this share of the capacity.
fn calm(capacity: f64, share: f64, length: f64) -> Scenario {
    let usual = unbounded(capacity, None);
    let user_rate = capacity * share / f64::from(usual.regulars);
    Scenario { user_rate, newcomers: 0.0, calm: 0.0, length, ..usual }
}

fn play(scenario: &Scenario, app: &App) -> World {
    let mut world = World::new(scenario, app, &json!({}));
    world.play(Schedule::new(scenario));
    world
}

fn refused(world: &World) -> u64 {
    world.counts().refused.0.iter().sum()
}

#[test]
fn poisson_traffic_at_70_percent_loses_nothing() {
    for capacity in [20.0, 200.0, 2000.0] {
        for (heavy_share, is_anonymous) in [(0.0, false), (0.02, false), (0.02, true)] {
            let scenario = Scenario { heavy_share, ..calm(capacity, 0.7, 100_000.0 / capacity) };
            let mut world = World::new(&scenario, &App::of_capacity(capacity), &json!({}));
            let seen = if is_anonymous {
                world.play(anonymous(&scenario))
            } else {
                world.play(Schedule::new(&scenario))
            };
            assert!(seen.regulars.sent > 69_000);
            assert_eq!(
                refused(&world),
                0,
                "Q = {capacity}, {heavy_share} heavy, anonymous: {is_anonymous}"
            );
        }
    }
}

#[test]
fn at_30_percent_the_queue_adds_under_a_millisecond_at_p95() {
    for capacity in [20.0, 200.0, 2000.0] {
        let mut waits =
            play(&calm(capacity, 0.3, 20_000.0 / capacity), &App::of_capacity(capacity)).waits;
        waits.sort_by(f64::total_cmp);
        assert!(waits[waits.len() * 95 / 100] < 0.001, "Q = {capacity}");
    }
}

#[test]
fn an_idle_small_pod_serves_a_page_load_as_fast_as_its_workers_can() {
    let scenario = calm(15.0, 0.1, 60.0);
    let mut world = World::new(&scenario, &App::new(3, 0.2), &json!({}));
    let first = Schedule::new(&scenario).next().unwrap();
    for visit in 0..5 {
        let at = f64::from(visit) * 30.0;
        world.play([Shot { at, is_heavy: false, ..first }; 20]);
        // Three workers take seven turns.
        assert!(world.now() - at < 7.0 * 0.2 + 0.01, "{}", world.now() - at);
    }
    assert_eq!((world.waits.len(), refused(&world)), (100, 0));
}

#[test]
fn when_real_users_triple_none_turns_suspect_and_the_app_stays_at_its_release_rate() {
    let before = Scenario { calm: 20.0, heavy_share: 0.0, ..calm(1000.0, 0.5, 30.0) };
    let busier = Scenario { rush: 3.0, ..before.clone() };
    let more = Scenario { newcomers: 40.0, stay: 30.0, ..before };
    // The newcomers take ten seconds to arrive, so their mean is lower.
    for (scenario, least) in [(busier, 845.0), (more, 770.0)] {
        let world = play(&scenario, &App::new(10, 0.01));
        let (counts, rate) = (world.counts(), world.waits.len() as f64 / scenario.length);
        assert!(counts.is_under_pressure);
        assert!((least..860.0).contains(&rate), "{rate}");
        let suspect = counts.admitted[Class::Suspect] + counts.refused[Class::Suspect];
        assert_eq!(suspect, 0);
    }
}

/// Plays a botnet in which the regulars' requests are changed by `recast`.
fn regulars_served(action: &str, mut recast: impl FnMut(Shot) -> Option<Shot>) -> Option<f64> {
    let scenario = Scenario { disguised: false, ..unbounded(1000.0, Some(Attack::Botnet)) };
    let mut world =
        World::new(&scenario, &App::new(10, 0.01), &json!({"behavior": {"action": action}}));
    let shots = Schedule::new(&scenario);
    world
        .play(
            shots.filter_map(
                |shot| if shot.role == Role::Regular { recast(shot) } else { Some(shot) },
            ),
        )
        .regulars
        .served_percent
}

#[test]
fn an_office_behind_one_address_and_a_clockwork_api_client_are_served() {
    for action in ["Deprioritize", "Throttle", "Ban"] {
        let office = |shot| Some(Shot { address: Ipv4Addr::new(192, 0, 2, 1), ..shot });
        assert!(regulars_served(action, office) >= Some(99.9), "{action}");

        // The first request in each fifth of a second stands in for a poll. It has the bots' headers.
        let mut last_beat = -1.0;
        let poller = |shot: Shot| {
            let beat = (shot.at * 5.0).floor();
            let is_due = std::mem::replace(&mut last_beat, beat) != beat;
            is_due.then(|| Shot {
                looks_like_browser: false,
                keeps_cookies: false,
                ..office(shot).unwrap()
            })
        };
        assert_eq!(regulars_served(action, poller), Some(100.0), "{action}");
    }
}

#[test]
fn a_slow_route_that_takes_no_worker_costs_no_traffic() {
    for heavy_factor in [100.0, 3000.0] {
        let app = App { heavy_factor, heavy_is_idle: true, ..App::new(10, 0.01) };
        let scenario = calm(1000.0, 0.7, 90.0);
        let mut world = World::new(&scenario, &app, &json!({}));
        world.play(anonymous(&scenario));
        assert_eq!(refused(&world), 0, "{heavy_factor}");
    }
}

#[test]
fn an_app_that_slows_down_for_its_own_reasons_is_not_held_back() {
    let scenario = Scenario { calm: 20.0, ..calm(1000.0, 0.6, 60.0) };
    let mut world =
        World::new(&scenario, &App { slowdown: 10.0, ..App::new(200, 0.01) }, &json!({}));
    world.play(anonymous(&scenario));
    assert_eq!(refused(&world), 0);
}

#[test]
fn pressure_ends_with_the_attack_even_on_a_busy_pod() {
    let busy = Scenario { calm: 10.0, ..calm(1000.0, 0.75, 40.0) };
    let scenario = Scenario { attack: Some(Attack::Botnet), ..busy };
    let mut world = World::new(&scenario, &App::new(10, 0.01), &json!({}));
    world.play(anonymous(&scenario).filter(|shot| shot.role == Role::Regular || shot.at < 15.0));
    assert!(refused(&world) > 0 && !world.counts().is_under_pressure);
}

/// The crowd is 4 s of the app's work.
#[test]
fn a_crowd_of_strangers_is_pressure_only_if_they_give_up_after_a_real_wait() {
    for (timeout, is_pressure) in [(0.5, false), (2.0, true), (10.0, false)] {
        let crowd = Scenario { length: 0.5, timeout, ..unbounded(1000.0, Some(Attack::Botnet)) };
        let world = play(&crowd, &App::new(10, 0.01));
        assert_eq!(world.counts().is_under_pressure, is_pressure, "{timeout}");
        assert!(is_pressure || refused(&world) == 0, "{timeout}");
    }
}
