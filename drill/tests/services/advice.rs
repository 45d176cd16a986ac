//! What advice says of a written Q is applied, and the run is played again.

use serde_json::{Value, json};
use weir_drill::services::{Event, Service, in_parallel, play};

use crate::{cases, true_q, written};

struct Trial {
    before: f64,
    /// The score once the advice is followed, and the Q that it gave over the true one.
    after: Option<f64>,
    advised: Option<f64>,
}

fn try_advice(service: &Service, event: Event, error: f64) -> Trial {
    let q = true_q(service, event);
    let outcome = play(service, event, Some(&written(error * q))).unwrap();
    let advice = outcome.advice.iter().find(|text| text.starts_with("capacity.perPod is"));
    let number = advice.and_then(|text| text.split_once("set it to ")?.1.split_once('/'));
    let number = number.map(|(number, _)| number.parse::<f64>().unwrap());
    let followed: Option<Value> = advice.map(|_| match number {
        Some(number) => written(number),
        None => json!({"capacity": written(error * q)["capacity"], "learnCapacity": true}),
    });
    Trial {
        before: outcome.score,
        after: followed.map(|spec| play(service, event, Some(&spec)).unwrap().score),
        advised: number.map(|number| number / q),
    }
}

#[test]
fn in_harmless_events_it_costs_nothing() {
    for error in [0.5, 1.0, 2.0] {
        in_parallel(&cases(6, Event::is_harmless), |(service, event)| {
            let Trial { before, after, .. } = try_advice(service, *event, error);
            assert!(
                after.is_none_or(|after| after >= before - 1.0),
                "{before} to {after:?} with {error}: {event:?} on {service:?}"
            );
        });
    }
}

/// Any change to a policy sends an overload another way, so one run can differ by chance. Their
/// mean cannot, and no number may hold the app under its capacity.
#[test]
fn in_overloads_it_corrects_a_q_that_is_twofold_wrong_and_does_no_harm() {
    let cases = cases(6, |event| !event.is_harmless());
    let mut advised = 0;
    for error in [0.5, 2.0] {
        let trials = in_parallel(&cases, |(service, event)| try_advice(service, *event, error));
        let gains = Vec::from_iter(trials.iter().filter_map(|it| Some(it.after? - it.before)));
        let mean = gains.iter().sum::<f64>() / gains.len() as f64;
        println!(
            "{error} times Q: {} of {} are advised, and gain {mean:.1}",
            gains.len(),
            trials.len()
        );
        assert!(mean >= -2.0, "{gains:.1?}");
        for (Trial { advised, .. }, case) in trials.iter().zip(&cases) {
            assert!(advised.is_none_or(|it| it >= error.min(0.95)), "{advised:?} in {case:?}");
        }
        advised += gains.len();
    }
    assert!(10 * advised >= 9 * 2 * cases.len(), "{advised} of {}", 2 * cases.len());
}
