//! Limits that count across pods, with no Redis.

use serde_json::{Value, json};

use crate::world::World;

const BALANCES: [Option<f64>; 2] = [None, Some(0.9)];

fn limit(fields: Value) -> Value {
    let mut limit = fields;
    limit["name"] = "it".into();
    json!({"limits": [limit]})
}

/// Each with its rate, and what it may admit on top of that.
fn budgets() -> Vec<(Value, f64, f64)> {
    vec![
        (json!({"capacity": {"perPod": "1000/s", "total": "400/s"}}), 300.0, 0.0),
        (
            json!({"capacity": {"perPod": "1000/s", "total": "400/s"}, "leakyBucket": {"pacing": "Strict"}}),
            300.0,
            0.0,
        ),
        (limit(json!({"rate": "100/s"})), 100.0, 100.0),
        (limit(json!({"rate": "10/s"})), 10.0, 10.0),
        (limit(json!({"rate": "600/min"})), 10.0, 600.0),
        (limit(json!({"rate": "100/s", "algorithm": "SlidingWindow"})), 100.0, 0.0),
        (limit(json!({"rate": "10/s", "burst": 20, "per": ["IP"]})), 10.0, 20.0),
        (limit(json!({"rate": "200/s", "burst": 10, "per": ["IP"]})), 200.0, 10.0),
        (
            limit(json!({"rate": "50/s", "algorithm": "FixedWindow", "per": ["IP", "Path"]})),
            50.0,
            0.0,
        ),
        (
            limit(json!({"rate": "1500/min", "algorithm": "SlidingWindow", "per": ["IP"]})),
            0.0,
            1500.0,
        ),
    ]
}

#[test]
fn the_fleet_admits_its_limit_however_it_is_balanced_while_pods_come_and_go() {
    let mut misses = Vec::new();
    for (spec, rate, burst) in budgets() {
        let allowed = rate * 30.0 + burst;
        for (first_gets, overload) in BALANCES.into_iter().flat_map(|b| [(b, 1.5), (b, 8.0)]) {
            let mut world = World::new(2, spec.clone());
            let mut stretch = |pods| {
                world.scale_to(pods);
                world.offer(allowed / 30.0 * overload, 10.0, first_gets)
            };
            let error = [2, 5, 2].map(&mut stretch).iter().sum::<f64>() / allowed - 1.0;
            let case = format!("{:+5.1}% at {overload}x, {first_gets:?}: {spec}", error * 100.0);
            println!("{case}");
            misses.extend((error.abs() > 0.1).then_some(case));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn traffic_under_a_limit_all_passes_however_it_is_balanced() {
    for (spec, rate, _) in budgets().into_iter().filter(|(_, rate, _)| *rate >= 50.0) {
        for first_gets in [None, Some(0.9), Some(1.0)] {
            let mut world = World::new(4, spec.clone());
            // A share of `capacity.total` takes a report to follow the demand.
            let (gap, is_total) = (1.0 / (0.6 * rate), spec.get("capacity").is_some());
            for number in 0..(20.0 / gap) as usize {
                let pod = world.pick(first_gets);
                let refusal = world.refusal(pod, 1).filter(|_| !is_total || world.now() > 3.0);
                assert_eq!(refusal, None, "request {number}, {first_gets:?}: {spec}");
                world.wait(gap);
            }
        }
    }
}

#[test]
fn with_scope_pod_each_pod_admits_the_whole_limit() {
    let mut world = World::new(3, limit(json!({"rate": "10/s", "scope": "Pod"})));
    assert!((900.0..=930.0).contains(&world.offer(200.0, 30.0, None)));
}

fn login(algorithm: &str, rate: &str) -> Value {
    limit(json!({"rate": rate, "algorithm": algorithm, "per": ["IP"]}))
}

/// Tries on each pod in turn, a moment apart.
fn tries(world: &mut World, count: usize) -> usize {
    let mut attempt = |number: &usize| {
        world.wait(0.5);
        let pod = *world.pods.keys().nth(number % world.pods.len()).unwrap();
        world.passes(pod, 1)
    };
    (0..count).filter(&mut attempt).count()
}

#[test]
fn a_small_limit_is_exact_for_a_caller_who_takes_turns_and_holds_on_new_pods() {
    for algorithm in ["TokenBucket", "SlidingWindow", "FixedWindow"] {
        let mut world = World::new(3, login(algorithm, "5/10m"));
        assert_eq!(tries(&mut world, 12), 5, "{algorithm}");
        world.scale_to(5);
        assert_eq!(tries(&mut world, 10), 0, "{algorithm}");
        assert!(world.passes(4, 2));
        let wait = world.refusal(4, 1).unwrap().retry_after.as_secs_f64();
        world.wait(wait - 1.0);
        assert!(!world.passes(4, 1));
        world.wait(1.0);
        assert!(world.passes(4, 1), "{algorithm}");
    }
}

#[test]
fn the_worst_overshoot_is_the_count_on_every_pod_and_it_is_paid_back() {
    let mut world = World::new(5, login("SlidingWindow", "5/10m"));
    let at_once = (0..50).filter(|number| world.passes(number % 5, 1)).count();
    assert_eq!(at_once, 25);
    world.wait(1.0);
    let wait = world.refusal(0, 1).unwrap().retry_after.as_secs();
    assert!((2990..=3000).contains(&wait), "{wait}");
}

#[test]
fn raising_a_limit_frees_those_that_the_fleet_had_paused() {
    let mut world = World::new(3, login("SlidingWindow", "5/10m"));
    assert_eq!(tries(&mut world, 9), 5);
    world.edit(login("SlidingWindow", "8/10m"));
    assert_eq!(tries(&mut world, 9), 3);
}

#[test]
fn what_a_later_limit_refuses_is_not_counted_against_the_fleet() {
    let spec = json!({"limits": [
        {"name": "all", "rate": "20/10m"},
        {"name": "each", "rate": "2/10m", "per": ["IP"], "scope": "Pod"},
    ]});
    let mut world = World::new(2, spec);
    assert_eq!(tries(&mut world, 60), 4);
    assert!(world.passes(0, 2));
}

#[test]
fn a_new_leader_learns_what_was_spent_and_when() {
    let mut world = World::new(3, login("SlidingWindow", "5/1m"));
    assert_eq!(tries(&mut world, 3), 3);
    world.wait(30.0);
    world.lose_leader();
    (0..3).for_each(|pod| world.attach(pod));
    // The same leader is not told twice.
    world.wait(1.0);
    world.attach(0);
    assert_eq!(tries(&mut world, 9), 2);
    world.wait(25.0);
    assert_eq!(tries(&mut world, 9), 3);
}

#[test]
fn no_budget_is_handed_out_twice_across_a_change_of_leader() {
    for (spec, rate, _) in budgets().into_iter().take(3) {
        let mut world = World::new(3, spec.clone());
        world.offer(rate * 1.2, 10.0, Some(0.9));
        world.lose_leader();
        let mut stretches = vec![world.offer(rate * 6.0, 12.0, None) / 12.0];
        // The pod with the largest share comes back last.
        for pod in [2, 1, 0] {
            world.attach(pod);
            stretches.push(world.offer(rate * 6.0, 4.0, None) / 4.0);
            for budget in ["/total", "it"] {
                let shares =
                    world.pods.values().filter_map(|pod| pod.gate.shares().of.get(budget).copied());
                assert!(shares.sum::<f64>() < 1.001, "{spec}");
            }
        }
        assert!(
            stretches.iter().all(|seen| (0.8..1.2).contains(&(seen / rate))),
            "{stretches:?}: {spec}"
        );
    }
}

#[test]
fn an_idle_fleet_and_a_calm_one_change_no_status() {
    let mut world = World::new(4, budgets().remove(0).0);
    let writes =
        |world: &mut World| world.operator.fleet.take_statuses(false, Default::default()).len();
    // The first answers tell how Q is read.
    world.offer(100.0, 5.0, None);
    assert_eq!(writes(&mut world), 1);
    for rate in [1e-3, 100.0] {
        for _ in 0..30 {
            world.offer(rate, 1.0, None);
            assert_eq!(writes(&mut world), 0, "at {rate}/s");
        }
    }
}

#[test]
fn what_a_pod_admits_while_it_is_alone_counts_on_the_pods_that_follow() {
    let mut world = World::new(2, login("SlidingWindow", "5/10m"));
    world.scale_to(1);
    assert_eq!(tries(&mut world, 5), 5);
    world.scale_to(3);
    assert_eq!(tries(&mut world, 6), 0);
}

#[test]
fn a_limit_that_changes_its_algorithm_and_back_pauses_nobody_for_it() {
    let mut world = World::new(2, login("TokenBucket", "5/min"));
    world.wait(300.0);
    assert_eq!(tries(&mut world, 2), 2);
    for algorithm in ["SlidingWindow", "TokenBucket"] {
        world.edit(login(algorithm, "5/min"));
        world.wait(1.0);
    }
    assert_eq!(tries(&mut world, 3), 3);
}
