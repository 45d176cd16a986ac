//! People and programs with something to finish. `weir drill --journeys` plays as many as you like.
#![allow(clippy::unwrap_used)]

use weir_drill::journeys::{Case, Website, compare};
use weir_drill::services::in_parallel;
use weir_drill::{Figure, Table};

/// The second site has four pods, and the others one. `docs/benchmarks.md` has sites that do worse.
const SEEDS: [u64; 3] = [3, 6, 7];

/// The median site reaches each bound, and the one with four pods that of each case's main figure.
fn check(cases: &[Case]) {
    let runs = Vec::from_iter(cases.iter().flat_map(|case| SEEDS.map(|seed| (*case, seed))));
    let runs =
        in_parallel(&runs, |(case, seed)| compare(&Website::generate(*seed), *case).unwrap());
    let table = Table::of(&runs);
    println!("{table}");
    for row in &table.rows {
        let median = Figure { name: row.figure, value: row.weir, bound: row.bound };
        assert!(median.shortfall() <= 0.0, "{row:?}");
    }
    for run in runs.iter().filter(|run| run.seed == SEEDS[1]) {
        assert!(run.weir[0].shortfall() <= 0.0, "{run:#?}");
    }
}

#[test]
fn editors_who_come_in_a_flood_send_their_forms() {
    check(&[Case::FormsCrawler]);
}

#[test]
fn a_single_page_app_works_beside_a_scraper_of_one_of_its_routes() {
    check(&[Case::App, Case::AppNoCookies]);
}

#[test]
fn programs_from_new_addresses_work_beside_a_crawler() {
    check(&[Case::Programs]);
}

#[test]
fn first_pages_get_past_a_crawler_that_loads_the_stylesheet() {
    check(&[Case::Renderer]);
}

#[test]
fn a_crowd_gets_in_by_order_and_finishes_whatever_else_comes() {
    check(&[Case::Crowd5Botnet, Case::FlashSale]);
}

/// A pod of this site can take the queue inside its app for its pages' price, and let everyone in.
#[test]
fn prices_do_not_run_away_behind_a_line() {
    let run = compare(&Website::generate(2), Case::Crowd5).unwrap();
    assert!(run.weir[0].value > 70.0 && run.weir[1].value > 90.0, "{run:#?}");
}

/// A crowd fills these four pods slowly, so many get a first page before there is any pressure.
#[test]
fn one_who_came_just_before_the_line_goes_on_at_any_pod() {
    let run = compare(&Website::generate(124), Case::Crowd5).unwrap();
    assert!(run.weir[1].shortfall() <= 0.0, "{run:#?}");
}

/// Their times are hits and misses, or they have few workers, so a call may wait long for a seat.
#[test]
fn programs_lose_nothing_to_weir_where_the_app_drops_what_a_crawler_leaves() {
    for run in in_parallel(&[21008, 21010], |it| compare(&Website::generate(*it), Case::Programs)) {
        let run = run.unwrap();
        assert!(run.weir.iter().all(|figure| figure.shortfall() <= 0.0), "{run:#?}");
    }
}

/// Such a page takes 8 s, which looks like a long poll, and its crawler leaves after 5.
#[test]
fn a_flood_of_slow_pages_is_not_taken_for_calls_that_only_wait() {
    for run in in_parallel(&[14, 76], |it| compare(&Website::generate(*it), Case::FormsCrawler)) {
        let run = run.unwrap();
        assert!(run.weir[0].shortfall() <= 0.0, "{run:#?}");
    }
}

/// Costly pages hold every seat of these small pods for longer than an asset waits.
#[test]
fn a_visitors_assets_go_on_where_no_seat_comes_free() {
    let run = compare(&Website::generate(14), Case::FormsScraper).unwrap();
    assert!(run.weir[..2].iter().all(|figure| figure.shortfall() <= 0.0), "{run:#?}");
}
