//! Generated services, with Weir and without. `weir drill --services` plays as many as you like.
#![allow(clippy::unwrap_used)]

mod advice;

use serde_json::{Value, json};
use weir_drill::services::{Comparison, Event, Service, Table, in_parallel, play};

/// The first so many that are quick to play, each with each event. `WEIR_SEEDS` sets the count.
fn cases(count: usize, is_wanted: impl Fn(Event) -> bool) -> Vec<(Service, Event)> {
    let count = std::env::var("WEIR_SEEDS").map_or(count, |count| count.parse().unwrap());
    let services = (1..).map(Service::generate).filter(Service::is_small).take(count);
    let events = Vec::from_iter(Event::ALL.into_iter().filter(|event| is_wanted(*event)));
    services.flat_map(|service| events.iter().map(move |event| (service.clone(), *event))).collect()
}

/// One pod's Q.
fn true_q(service: &Service, event: Event) -> f64 {
    service.q() * event.room() as f64 / service.pods as f64
}

fn written(q: f64) -> Value {
    json!({"capacity": {"perPod": format!("{q:.3}/s")}})
}

fn with_no_numbers(cases: &[(Service, Event)]) -> Vec<Comparison> {
    let runs = in_parallel(cases, |(service, event)| {
        Comparison::play(service.clone(), *event, &json!({})).unwrap()
    });
    let table = Table::of(&runs);
    println!("{table}");
    assert_eq!(table.misses(), [""; 0]);
    runs
}

#[test]
fn harmless_events_leave_a_service_no_worse_off() {
    with_no_numbers(&cases(30, Event::is_harmless));
}

/// Each has thousands of calls in flight, whose times vary widely.
#[test]
fn a_new_pod_does_not_take_its_slow_calls_for_a_queue() {
    with_no_numbers(&[2004, 2030].map(|seed| (Service::generate(seed), Event::Steady)));
}

#[test]
fn a_new_pod_is_not_misled_by_first_calls_that_are_quick_by_chance() {
    with_no_numbers(&[4778, 5349].map(|seed| (Service::generate(seed), Event::Steady)));
}

#[test]
fn a_slow_dependency_is_no_rush() {
    with_no_numbers(&[2092, 2098].map(|seed| (Service::generate(seed), Event::Slow)));
}

#[test]
fn nor_is_it_the_outcome_of_an_experiment_that_began_long_before() {
    with_no_numbers(&[(Service::generate(17032), Event::Slow)]);
}

#[test]
fn beside_a_job_no_regular_waits_until_it_gives_up() {
    with_no_numbers(&[(Service::generate(3099), Event::Job)]);
}

#[test]
fn a_job_on_a_slow_app_with_hits_and_misses_is_no_overload() {
    with_no_numbers(&[7058, 9990].map(|seed| (Service::generate(seed), Event::Job)));
}

#[test]
fn users_get_through_overloads_and_are_not_kept_long_in_a_flood() {
    let runs = with_no_numbers(&cases(10, |event| !event.is_harmless()));
    let floods = runs.iter().filter(|run| matches!(run.event, Event::Flood | Event::BigFlood));
    let slow = Vec::from_iter(floods.clone().filter(|run| run.is_slow()));
    println!("{} of {} floods keep users long", slow.len(), floods.clone().count());
    assert!(10 * slow.len() <= floods.count(), "{slow:#?}");
}

/// Some of its routes are rare, and some of its users have no history yet.
#[test]
fn a_flood_with_the_usual_mix_of_routes_gains_no_lane_by_kind() {
    with_no_numbers(&[21028, 21112, 21138].map(|seed| (Service::generate(seed), Event::Flood)));
}

#[test]
fn with_a_true_written_q_nothing_is_refused_under_70_percent_of_it() {
    let cases = cases(30, |event| matches!(event, Event::Steady | Event::Pause));
    in_parallel(&cases, |(service, event)| {
        let outcome = play(service, *event, Some(&written(true_q(service, *event)))).unwrap();
        assert_eq!(outcome.refused, 0, "{event:?} on {service:?}");
    });
}

#[test]
fn a_calm_service_is_refused_nothing_for_an_hour() {
    let services = cases(8, |event| event == Event::Steady);
    in_parallel(&services, |(service, event)| {
        let hour = Service { least_beat: 3600.0 / weir_drill::services::BEATS, ..service.clone() };
        let outcome = play(&hour, *event, Some(&json!({}))).unwrap();
        assert_eq!(outcome.refused, 0, "{service:?}");
    });
}
