//! Each row of the table reaches its targets. `examples/table.rs` tries other numbers.

use weir_drill::pages::{Model, Reading, Row, Setup, Targets, heading, line};
use weir_drill::services::Shape;

use crate::world::{Options, log, run};

fn check_against(
    name: &str,
    targets: Targets,
    change: impl FnOnce(Setup) -> Setup,
    options: &Options,
) {
    let setup = Row::named(name).unwrap().setup(Model::default());
    let summary = run(&change(Setup { log: log(), ..setup }), options);
    println!("{}\n{}", heading(), line(name, &summary));
    assert_eq!(targets.misses(&summary), [""; 0], "{name}");
}

fn check(name: &str, change: impl FnOnce(Setup) -> Setup, options: &Options) {
    check_against(name, Row::named(name).unwrap().targets, change, options);
}

macro_rules! rows {
    ($($test:ident: $name:literal,)*) => {$(
        #[test]
        fn $test() {
            check($name, |setup| setup, &Options::default());
        }
    )*};
}

rows! {
    a_botnet: "botnet",
    a_botnet_on_8_pods: "botnet-8",
    a_botnet_that_was_there_before_the_pod: "cold",
    a_crawler: "crawler",
    a_crawler_on_4_pods: "crawler-4",
    a_crawler_in_a_real_browser: "scraper",
    a_crawler_that_is_there_in_the_calm_too: "endless",
    a_botnet_that_keeps_cookies: "mimic",
    real_browsers_that_do_not_solve_the_challenge: "challenge",
    no_attack: "none",
}

/// In these two, a few pages more or less decide one run.
#[test]
fn a_botnet_that_keeps_cookies_on_8_pods() {
    check("mimic-8", |setup| setup, &Options { runs: 3, ..Options::default() });
}

#[test]
fn real_browsers() {
    check("headless", |setup| setup, &Options { runs: 12, ..Options::default() });
}

#[test]
fn pods_that_hear_of_each_other_do_as_well() {
    check("botnet-8", |setup| setup, &Options { has_operator: true, ..Options::default() });
}

#[test]
fn so_do_apps_whose_every_latency_varies() {
    for shape in [Shape::Exponential, Shape::HitOrMiss] {
        for name in ["botnet", "crawler", "mimic", "none"] {
            // A slow call or two in a page of twenty take their time in any flood.
            let targets = Targets { later_delay: 1.0, ..Row::named(name).unwrap().targets };
            check_against(
                name,
                targets,
                |setup| setup,
                &Options { shape: Some(shape), ..Options::default() },
            );
        }
    }
}

#[test]
fn q_may_have_been_measured_either_way() {
    for (name, reading) in
        [("botnet", Reading::Page), ("crawler", Reading::Page), ("none", Reading::Mix)]
    {
        check(name, |setup| Setup { reading, ..setup }, &Options::default());
    }
}

#[test]
fn small_and_large_pods_do_as_well() {
    for name in ["botnet", "crawler", "none"] {
        // A small pod sees few pages, so its figures are the sum of several runs.
        let targets = Row::named(name).unwrap().targets.on_a_small_pod();
        let options = Options { runs: 16, ..Options::default() };
        check_against(name, targets, |setup| setup.with_capacity(50.0), &options);
        check(name, |setup| setup.with_capacity(5000.0), &Options::default());
    }
}

#[test]
fn a_site_that_is_full_in_the_calm_too_recovers_its_prices() {
    for seed in 1..=3 {
        let model = |setup: &Setup| Model { people_share: 0.5, ..setup.model.clone() };
        let setup = Row::named("endless").unwrap().setup(Model::default());
        let flood = run(&Setup { model: model(&setup), seed, ..setup }, &Options::default()).flood;
        assert!(flood.first.whole_percent >= Some(97.0), "{flood:#?}");
    }
}

#[test]
fn crawling_for_an_hour_wears_nothing_down() {
    let hour = |setup: Setup| Setup { model: Model { length: 3600.0, ..setup.model }, ..setup };
    check("endless", hour, &Options::default());
}
