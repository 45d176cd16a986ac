//! Programs that overload generated services. `weir drill --apis` plays as many as you like.
#![allow(clippy::unwrap_used)]

use weir_drill::apis::{Case, compare};
use weir_drill::services::{Service, in_parallel};
use weir_drill::{Bound, Figure, Table};

/// The first so many that are quick to play. `WEIR_SEEDS` sets the count.
const SERVICES: usize = 9;

/// The median service reaches each bound. Some small or erratic ones cannot.
fn check(cases: &[Case]) {
    let count = std::env::var("WEIR_SEEDS").map_or(SERVICES, |count| count.parse().unwrap());
    let services = (1..).map(Service::generate).filter(Service::is_small).take(count);
    let runs =
        Vec::from_iter(services.flat_map(|it| cases.iter().map(move |case| (it.clone(), *case))));
    let runs = in_parallel(&runs, |(service, case)| compare(service, *case).unwrap());
    let table = Table::of(&runs);
    println!("{table}");
    for row in &table.rows {
        let median = Figure { name: row.figure, value: row.weir, bound: row.bound };
        assert!(median.shortfall() <= 0.0, "{row:?}");
        assert!(!matches!(row.bound, Bound::AtLeast(_)) || row.weir >= row.direct - 1.0, "{row:?}");
    }
}

fn check_seeds(case: Case, seeds: &[u64]) {
    for seed in seeds {
        let run = compare(&Service::generate(*seed), case).unwrap();
        assert!(run.weir.iter().all(|figure| figure.shortfall() <= 0.0), "{run:#?}");
    }
}

#[test]
fn what_matters_most_gets_through_and_starves_nobody() {
    check(&[Case::Priority, Case::HighRunaway]);
}

#[test]
fn answers_come_in_time_and_little_work_is_wasted() {
    check(&[Case::Deadlines, Case::StatedDeadlines, Case::HarmlessDeadlines]);
}

#[test]
fn a_storm_of_retries_ends_with_the_stall() {
    check(&[Case::Stall]);
}

#[test]
fn tenants_that_run_away_share_what_the_others_leave() {
    check(&[Case::Tenant, Case::GreedyTenants]);
}

#[test]
fn a_route_that_hangs_is_held_back_only_where_it_hurts() {
    check(&[Case::Hang, Case::HarmlessHang]);
}

#[test]
fn streams_of_tokens_share_the_slots_by_time() {
    check(&[Case::Streams]);
}

#[test]
fn callers_that_keep_their_connections_move_only_to_pods_with_room() {
    check(&[Case::Pinned, Case::AllFull]);
}

#[test]
fn known_callers_that_grow_get_their_pods() {
    check(&[Case::Growth]);
}

#[test]
fn an_apps_only_route_is_not_taken_to_hang_when_costly_bodies_fill_it() {
    check_seeds(Case::Tenant, &[51]);
}

#[test]
fn a_hang_is_found_from_the_workers_that_it_has_taken_or_the_callers_who_give_up() {
    check_seeds(Case::Hang, &[109, 19_037, 20_021]);
    check_seeds(Case::HarmlessHang, &[105, 163]);
}

#[test]
fn a_hang_is_found_after_its_route_has_left_the_usual_mix() {
    check_seeds(Case::Hang, &[134]);
}

#[test]
fn what_was_measured_in_a_stall_is_void() {
    check_seeds(Case::Stall, &[115, 147, 20_084]);
}

#[test]
fn a_flood_of_high_calls_does_not_take_the_room_of_callers_who_are_a_little_out_of_line() {
    check_seeds(Case::HighRunaway, &[19_013, 19_088, 19_090]);
}

#[test]
fn calls_that_outlast_their_callers_on_an_idle_app_are_no_queue() {
    check_seeds(Case::HarmlessDeadlines, &[17]);
}
