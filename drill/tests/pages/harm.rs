//! What Weir says of its users, against what their browsers saw.

use std::ops::RangeInclusive;

use weir_drill::pages::{Model, Row, Setup, Simulation};
use weir_incident::Journal;
use weir_limiter::insight::Harm;

use crate::world::{Options, log, report};

/// The percentages of pages that came within 5 s, and of API calls served: told, and true.
fn compare(setup: &Setup, options: &Options) -> [(f64, f64); 2] {
    let (mut simulation, mut journal) =
        (Simulation::new(setup, options).unwrap(), Journal::default());
    let mut told_by = |seconds: RangeInclusive<u64>| {
        seconds.for_each(|second| report(&mut simulation, &mut journal, second));
        let mut all = Harm::default();
        simulation.world.pods.values().for_each(|pod| all += pod.gate.harm());
        all
    };
    // A page is told of when it ends, and scored by when it began.
    let [from, to] = [setup.calm(), setup.end()].map(|time| time as u64 + 2);
    let before = told_by(1..=from);
    let told = told_by(from + 1..=to).since(before).total();
    simulation.play_until(setup.duration());
    let seen = simulation.crowd.score().summary().flood;

    let pages = [seen.first, seen.later, seen.before];
    let [whole, clicked] = [pages.map(|it| it.whole), pages.map(|it| it.clicked)]
        .map(|it| it.iter().sum::<u64>() as f64);
    [
        (100.0 * (1.0 - told.broken / told.pages()), 100.0 * whole / clicked),
        (
            100.0 * told.api_served / (told.api_served + told.api_refused),
            seen.api.whole_percent.unwrap(),
        ),
    ]
}

fn check(cases: impl IntoIterator<Item = (String, Setup, Options)>) {
    let mut misses = Vec::new();
    for (name, setup, options) in cases {
        let shares = compare(&setup, &options);
        println!("{name}: {shares:.1?}");
        misses.extend(
            (!shares.iter().all(|(told, seen)| (told - seen).abs() <= 5.0)).then_some(name),
        );
    }
    assert_eq!(misses, [""; 0]);
}

fn setup(row: &str) -> Setup {
    Setup {
        log: log(),
        ..Row::named(row).unwrap().setup(Model { length: 60.0, ..Model::default() })
    }
}

#[test]
fn in_floods_the_estimate_is_within_5_points() {
    let rows =
        ["botnet", "botnet-8", "crawler", "crawler-4", "scraper", "mimic", "mimic-8", "challenge"];
    check(rows.map(|row| (row.into(), setup(row), Options::default())));
}

/// A bot's first page is like a person's, so the estimate is too dark while new bots come.
#[test]
fn in_a_flood_of_real_browsers_it_is_once_each_has_asked_twice() {
    let setup = Setup { log: None, ..setup("headless") };
    let (mut simulation, mut journal) =
        (Simulation::new(&setup, &Options::default()).unwrap(), Journal::default());
    let [(told_before, seen_before), (told, seen)] = [1..=40, 41..=80].map(|seconds| {
        seconds.for_each(|second| report(&mut simulation, &mut journal, second));
        (simulation.world.pods[&0].gate.harm(), simulation.crowd.score().progress())
    });
    let (told, seen) = (told.since(told_before).total(), seen.since(seen_before));
    let (told, seen) = (1.0 - told.broken / told.pages(), seen.whole as f64 / seen.ended as f64);
    assert!((told - seen).abs() <= 0.05, "{told} {seen}");

    let [(told, seen), _] = compare(&setup, &Options::default());
    println!("the first minute: {told:.1} {seen:.1}");
    assert!((seen - 30.0..seen + 5.0).contains(&told));
}

#[test]
fn so_it_is_where_many_users_are_hurt() {
    let crowd = |(growth, pods)| {
        let setup = Setup { growth, pods, flood: None, log: None, ..setup("botnet") };
        (format!("{growth} times the people on {pods} pods"), setup, Options::default())
    };
    check([(5.0, 1), (6.0, 1), (12.0, 1), (6.0, 4), (12.0, 8)].map(crowd));
}
