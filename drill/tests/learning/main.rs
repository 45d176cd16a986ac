//! A policy with nothing but a selector, on apps of every kind and size, in simulated time.
#![allow(clippy::unwrap_used)]

mod world;

use serde_json::{Value, json};
use weir_limiter::Basis;

use self::world::{App, Bound, World, apps};

/// `case` gives a figure, and whether that is good. `WEIR_SEEDS` runs each so many times.
fn on_each(apps: impl Iterator<Item = App>, case: impl Fn(App, u64) -> (String, bool)) {
    let seeds = std::env::var("WEIR_SEEDS").map_or(1, |count| count.parse().unwrap());
    let mut misses = Vec::new();
    for app in apps {
        let (figures, goods): (Vec<_>, Vec<_>) = (1..=seeds).map(|seed| case(app, seed)).unzip();
        let line = format!("{app}: {}", figures.join(", "));
        println!("{line}");
        misses.extend(goods.contains(&false).then_some(line));
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

fn is_measured(world: &mut World, q: f64) -> (String, bool) {
    is_within(0.15, world, q)
}

fn is_within(tolerance: f64, world: &mut World, q: f64) -> (String, bool) {
    let learned = world.learned();
    let error = (learned.per_pod / q - 1.0).abs();
    let is_good = if world.app.is_sparse() {
        error <= tolerance.max(0.25)
    } else {
        learned.basis == Basis::Measured && error <= tolerance
    };
    (format!("{:.2} {}", learned.per_pod / q, learned.basis), is_good)
}

/// For long cases: those of up to 1,000/s in all, and one of 5,000/s.
fn fewer_apps() -> impl Iterator<Item = App> {
    apps().filter(|app| app.q <= 1000.0 || app.bound == Bound::Workers && app.servers == 100)
}

/// For 10 s or 1,000 answers, whichever is later.
fn overload(world: &mut World, bots: f64) {
    let mut answers = world.play(0.3, bots, 10.0).answers;
    while answers < 1000 {
        answers += world.play(0.3, bots, 1.0).answers;
    }
}

fn after_an_overload(app: App, seed: u64) -> World {
    let mut world = World::calm(app, seed);
    overload(&mut world, 3.0);
    world.play(0.3, 0.0, 20.0);
    world
}

#[test]
fn with_no_attack_nothing_is_refused_before_or_after_q_is_measured() {
    on_each(apps(), |app, seed| {
        let steps = [(0.7, 15.0), (0.01, 15.0), (0.23, 15.0), (0.7, 15.0)];
        let refused =
            [World::new(app, json!({}), seed), after_an_overload(app, seed)].map(|mut it| {
                steps
                    .iter()
                    .map(|(users, seconds)| it.play(*users, 0.0, *seconds).refused)
                    .sum::<u32>()
            });
        (format!("{refused:?}"), refused == [0, 0])
    });
}

#[test]
fn calm_traffic_gives_a_lower_bound() {
    on_each(apps(), |app, seed| {
        let learned = World::calm(app, seed).learned();
        let share = learned.per_pod / app.q;
        (format!("{share:.2}"), learned.basis == Basis::LowerBound && (0.2..0.7).contains(&share))
    });
}

#[test]
fn the_first_overload_gives_q_within_15_percent() {
    for bots in [1.0, 8.0] {
        on_each(apps(), |app, seed| {
            let mut world = World::calm(app, seed);
            overload(&mut world, bots);
            is_measured(&mut world, app.q)
        });
    }
}

#[test]
fn a_cut_of_the_rate_by_cpu_feedback_does_not_lower_q() {
    on_each(apps().filter(|app| app.bound == Bound::Cpu && app.q <= 200.0), |app, seed| {
        let shares = (seed..seed + 6).map(|seed| {
            let mut world = World::new(app, json!({}), seed);
            world.sim.app.shows_cpu = true;
            world.play(0.0, 4.0, 60.0);
            world.learned().per_pod / app.q
        });
        let mean = shares.sum::<f64>() / 6.0;
        (format!("{mean:.2}"), (0.9..1.1).contains(&mean))
    });
}

#[test]
fn small_pods_on_one_database_get_that_close_in_nine_runs_of_ten() {
    let mut errors = Vec::new();
    for (app, seed) in
        apps().filter(App::is_sparse).flat_map(|app| (1..=36).map(move |seed| (app, seed)))
    {
        for bots in [1.0, 8.0] {
            let mut world = World::calm(app, seed);
            overload(&mut world, bots);
            errors.push((world.learned().per_pod / app.q - 1.0).abs());
        }
    }
    let close = errors.iter().filter(|error| **error <= 0.15).count();
    println!(
        "{close} of {}, and at worst {:.2}",
        errors.len(),
        errors.iter().copied().fold(0.0, f64::max)
    );
    assert!(10 * close >= 9 * errors.len(), "{errors:.2?}");
}

#[test]
fn so_does_one_that_was_there_before_the_pod() {
    on_each(apps(), |app, seed| {
        let mut world = World::new(app, json!({}), seed);
        overload(&mut world, 5.0);
        // Pods that share a database need another probe together.
        world.play(0.3, 5.0, if app.bound == Bound::Database { 16.0 } else { 0.0 });
        is_measured(&mut world, app.q)
    });
}

fn apps_in_a_flood() -> impl Iterator<Item = App> {
    apps().filter(|app| app.q <= 1000.0 && !app.is_sparse())
}

/// The flood has the app to itself for the first span of seconds, and the policy has the second.
fn empties_queue(world: &mut World, bots: f64, (before, after): (f64, f64)) -> (String, bool) {
    world.play(0.3, bots, before);
    world.sim.apply(&json!({"client": {"trustedProxies": []}})).unwrap();
    world.play(0.3, bots, after);
    let latency = world.play(0.3, bots, 30.0).mean_latency();
    (format!("{bots} {latency:.2} s"), latency < 1.0 + 40.0 / world.app.q)
}

#[test]
fn a_policy_that_is_applied_in_a_flood_empties_the_apps_queue() {
    for bots in [1.5, 3.0] {
        on_each(apps_in_a_flood(), |app, seed| {
            let mut world = World::new(app, json!({"mode": "Bypass"}), seed);
            let (latency, is_empty) = empties_queue(&mut world, bots, (5.0, 90.0));
            let (q, is_good) = is_measured(&mut world, app.q);
            (format!("{latency}, {q}"), is_empty && is_good)
        });
    }
}

/// After 8 s its queue outlasts every caller's patience, so the pod sees no answer at all.
#[test]
fn also_that_of_an_app_that_hangs_up_behind_an_unnamed_ingress() {
    for seconds in [5.0, 8.0] {
        on_each(apps_in_a_flood(), |app, seed| {
            let mut world = World::new(app, json!({"mode": "Bypass"}), seed);
            world.sim.app.hangs_up = true;
            world.add_ingress();
            let (latency, is_empty) = empties_queue(&mut world, 3.0, (seconds, 120.0));
            let (q, is_good) = is_within(0.25, &mut world, app.q);
            (format!("{latency}, {q}"), is_empty && is_good)
        });
    }
}

/// Their backlog is of four seconds and never grows, so it is no overload.
#[test]
fn callers_who_each_wait_for_their_answer_are_served_as_in_bypass() {
    on_each(apps().filter(|app| app.q <= 250.0), |app, seed| {
        let [weir, bypass] = [json!({}), json!({"mode": "Bypass"})].map(|spec| {
            let mut world = World::new(app, json!({"mode": "Bypass"}), seed);
            world.add_eager_bots(4.0);
            world.play(0.3, 0.0, 5.0);
            world.sim.apply(&spec).unwrap();
            world.play(0.3, 0.0, 90.0);
            world.play(0.3, 0.0, 30.0)
        });
        let share = f64::from(weir.answers) / f64::from(bypass.answers);
        (format!("{share:.2} {}", weir.refused), share > 0.9 && 100 * weir.refused <= weir.users)
    });
}

#[test]
fn an_app_whose_answers_always_take_long_is_not_taken_for_full() {
    on_each(apps().filter(|app| app.q < 5000.0), |app, seed| {
        let mut world = World::new(app, json!({}), seed);
        world.wait = 1.0;
        let refused = world.play(0.7, 0.0, 30.0).refused;
        let basis = world.learned().basis;
        (format!("{refused} {basis}"), refused == 0 && basis == Basis::LowerBound)
    });
}

#[test]
fn users_are_served_in_the_first_flood_and_in_the_second_as_with_a_written_q() {
    on_each(fewer_apps(), |app, seed| {
        let written = json!({"capacity": {"perPod": format!("{}/s", app.q)}});
        let [learned, written] = [json!({}), written].map(|spec| {
            let mut world = World::new(app, spec, seed);
            [(); 2].map(|()| {
                world.play(0.3, 0.0, 30.0);
                let (flood, after) = (world.play(0.3, 4.0, 20.0), world.play(0.0, 4.0, 3.0));
                f64::from(flood.in_time + after.in_time) / f64::from(flood.users)
            })
        });
        (
            format!("{learned:.2?} {written:.2?}"),
            learned[0] >= 0.9 && learned[1] >= written[1].min(1.0) - 0.03,
        )
    });
}

#[test]
fn users_of_an_app_that_sheds_load_with_quick_errors_are_served_as_with_a_written_q() {
    on_each(apps_in_a_flood(), |app, seed| {
        let written = json!({"capacity": {"perPod": format!("{}/s", app.q)}});
        let [learned, written, bypass] =
            [json!({}), written, json!({"mode": "Bypass"})].map(|spec| {
                let mut world = World::new(app, spec, seed);
                world.sim.app.sheds = true;
                world.play(0.3, 0.0, 30.0);
                world.play(0.3, 4.0, 60.0).served()
            });
        let is_good = learned >= written - 0.03 && learned >= 2.0 * bypass;
        (format!("{learned:.2} {written:.2} {bypass:.2}"), is_good)
    });
}

#[test]
fn errors_that_come_at_any_load_hold_nobody_back_in_a_rush() {
    for fails in [0.2, 0.6] {
        on_each(apps_in_a_flood(), |app, seed| {
            let [weir, bypass] = [json!({}), json!({"mode": "Bypass"})].map(|spec| {
                let mut world = World::new(app, spec, seed);
                world.play(0.2, 0.0, 30.0);
                world.sim.app.fails = fails;
                world.play(0.8, 0.0, 60.0)
            });
            let is_good = weir.refused == 0 && weir.served() >= bypass.served() - 0.03;
            (format!("{:.2} {:.2} {}", weir.served(), bypass.served(), weir.refused), is_good)
        });
    }
}

#[test]
fn q_drifts_under_10_percent_in_an_overload_that_goes_on_for_an_hour() {
    on_each(apps().filter(|app| app.q <= 200.0), |app, seed| {
        let mut world = World::calm(app, seed);
        let minutes = [(); 60].map(|()| {
            world.play(0.3, 2.0, 60.0);
            world.learned().per_pod / app.q
        });
        let mean = |minutes: &[f64]| minutes.iter().sum::<f64>() / minutes.len() as f64;
        let worst = minutes.iter().map(|share| (share - 1.0).abs()).fold(0.0, f64::max);
        let drift = mean(&minutes[55..]) / mean(&minutes[..5]) - 1.0;
        (format!("{drift:.2}, at worst {worst:.2}"), drift.abs() < 0.1 && worst < 0.2)
    });
}

#[test]
fn a_release_that_halves_or_doubles_capacity_is_followed_within_a_minute() {
    // Users alone overload the slower app.
    for (factor, users, bots) in [(0.5, 0.3, 3.0), (2.0, 0.3, 3.0), (0.5, 0.7, 0.0)] {
        for changes_servers in [false, true] {
            on_each(fewer_apps().filter(|app| app.servers > 1 || !changes_servers), |app, seed| {
                let mut world = after_an_overload(app, seed);
                world.play(users, bots, 20.0);
                match changes_servers {
                    true => world.sim.set_servers((world.sim.app.servers as f64 * factor) as usize),
                    false => world.sim.set_slowness(1.0 / factor),
                }
                world.play(users, bots, 60.0);
                // Users are never held for the app's sake, so with them alone the queue is not steady.
                is_within(if bots > 0.0 { 0.2 } else { 0.35 }, &mut world, factor * app.q)
            });
        }
    }
}

#[test]
fn an_app_that_is_slow_for_its_own_reasons_does_about_as_well_as_in_bypass_and_q_recovers() {
    // Each is a speed and a wait, for so many seconds: a dependency that holds no worker, one that
    // does, a collector, and a cold cache.
    for (speed, wait, seconds) in
        [(1.0, 1.0, 20.0), (0.1, 0.0, 8.0), (1e-9, 0.0, 2.0), (0.4, 0.0, 20.0)]
    {
        for is_known in [false, true] {
            on_each(fewer_apps(), |app, seed| {
                let play = |spec: &Value, run: u64| {
                    let mut world = World::new(app, spec.clone(), seed + 100 * run);
                    world.play(0.3, 0.0, 20.0);
                    world.play(0.3, if is_known { 1.5 } else { 0.0 }, 10.0);
                    world.play(0.5, 0.0, 25.0);
                    let usual = world.wait;
                    world.sim.set_slowness(1.0 / speed);
                    world.wait = usual + wait;
                    let during = world.play(0.5, 0.0, seconds).in_time;
                    world.sim.set_slowness(1.0);
                    world.wait = usual;
                    (during + world.play(0.5, 0.0, 30.0).in_time, world)
                };
                // A small app answers few requests, so its figure is the sum of several runs.
                let runs = if app.q <= 20.0 { 0..4 } else { 0..1 };
                let [mut learned, bypass] = [json!({}), json!({"mode": "Bypass"})]
                    .map(|spec| Vec::from_iter(runs.clone().map(|run| play(&spec, run))));
                let in_time =
                    |runs: &[(u32, World)]| runs.iter().map(|run| f64::from(run.0)).sum::<f64>();
                let (share, mut world) =
                    (in_time(&learned) / in_time(&bypass), learned.remove(0).1);
                let refused = world.play(0.7, 0.0, 20.0).refused;
                overload(&mut world, 2.0);
                let (q, is_good) = is_measured(&mut world, app.q);
                (
                    format!("{speed} {is_known} {share:.2} {refused} {q}"),
                    share >= 0.9 && refused == 0 && is_good,
                )
            });
        }
    }
}

#[test]
fn a_flood_of_requests_that_only_look_cheap_leaves_no_q_that_hurts_users() {
    on_each(apps(), |app, seed| {
        let mut world = World::calm(app, seed);
        world.bots_cost = 20.0;
        world.play(0.3, 1.0, 40.0);
        let taught = world.learned().per_pod / app.q;
        // The app first works off what the bots left with it.
        while world.play(0.3, 0.0, 10.0).served() < 0.9 {
            assert!(world.sim.now() < 3600.0, "{app:?}");
        }
        let after = world.play(0.7, 0.0, 20.0);
        (format!("{taught:.2} {}", after.refused), 100 * after.refused <= after.users)
    });
}

#[test]
fn a_written_q_is_where_learning_starts_and_holds_without_it() {
    on_each(apps().filter(|app| app.q == 200.0 && app.bound != Bound::Database), |app, seed| {
        let cases = [(25, true), (1600, true), (25, false), (1600, false), (200, false)];
        let seen = cases.map(|(q, learns)| {
            let spec = json!({"capacity": {"perPod": format!("{q}/s")}, "learnCapacity": learns});
            let mut world = World::new(app, spec, seed);
            world.play(0.05, 0.0, 20.0);
            let start = world.sim.pods[&0].gate.stages().unwrap().derived.from;
            assert_eq!(start, Some(q.into()));
            world.play(0.05, 3.0, 20.0);
            assert_eq!(world.sim.pods[&0].gate.stages().unwrap().derived.from == start, !learns);
            let status = world.sim.status();
            let advice = status.advice.into_iter().find(|it| it.starts_with("capacity.perPod is"));
            (learns.then(|| world.learned().per_pod.round()), advice)
        });
        let is_near = |case: usize| seen[case].0.is_some_and(|q| (170.0..230.0).contains(&q));
        let says = |case: usize, words| seen[case].1.as_ref().is_some_and(|it| it.contains(words));
        let is_advised = says(2, "set learnCapacity") && says(3, "is full at about");
        (format!("{seen:?}"), is_near(0) && is_near(1) && is_advised && seen[4].1.is_none())
    });
}
