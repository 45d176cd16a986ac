//! What an autoscaler makes of `weir_demand_pods`.

use serde_json::json;
use weir_drill::{Attack, Scenario, Schedule};
use weir_limiter::Report;
use weir_limiter::fleet::Demand;
use weir_protocol::FromSidecar;

use crate::world::World;

const Q: f64 = 200.0;
const TARGET: f64 = 0.7;

/// Real users fill 60% of `pods`.
fn scenario(pods: usize, attack: Option<Attack>) -> Scenario {
    let scenario = Scenario::new(Q * pods as f64, attack);
    Scenario {
        regulars: scenario.regulars * 2,
        calm: 15.0,
        length: 30.0,
        newcomers: 0.25,
        heavy_share: 0.0,
        ..scenario
    }
}

/// Plays it under an autoscaler, and returns the most pods, and the pods a while after its end.
fn scale(pods: usize, scenario: &Scenario) -> (usize, usize) {
    let mut world = World::new(pods, json!({"capacity": {"perPod": format!("{Q}/s")}}));
    let (mut shots, start) = (Schedule::new(scenario).peekable(), world.now());
    for second in (10..=scenario.end() as u32).step_by(5) {
        world.play(&mut shots, start, second.into());
        let wanted = (world.demand_pods() / TARGET).ceil() as usize;
        world.scale_to(wanted.max(world.pods.len()));
    }
    world.wait(30.0);
    (world.pods.len(), (world.demand_pods() / TARGET).ceil() as usize)
}

#[test]
fn real_users_who_double_double_the_pods_whether_they_are_the_same_or_new() {
    for pods in [1, 4] {
        let calm = scenario(pods, None);
        assert_eq!(scale(pods, &calm).0, pods);
        let faster = Scenario { rush: 2.0, ..calm.clone() };
        let more = Scenario { newcomers: f64::from(calm.regulars) / 10.0, stay: 60.0, ..calm };
        for scenario in [faster, more] {
            let (most, afterwards) = scale(pods, &scenario);
            assert!(
                (pods * 7).div_ceil(4) <= most && most <= 2 * pods && afterwards <= 1,
                "{most}: {scenario:?}"
            );
        }
    }
}

#[test]
fn a_botnet_adds_at_most_one_pod_and_one_that_keeps_cookies_at_most_doubles_them() {
    use Attack::*;
    for pods in [1, 4] {
        for attack in [Single, Botnet, Rotate, Pulse, Mimic] {
            let (most, _) = scale(pods, &scenario(pods, Some(attack)));
            assert!(
                most <= pods + if attack == Mimic { pods } else { 1 },
                "{attack:?}: {pods} to {most}"
            );
        }
    }
}

#[test]
fn a_lying_pod_adds_a_few_pods_at_most() {
    let mut world = World::new(2, json!({"capacity": {"perPod": "100/s"}}));
    world.pods.get_mut(&1).unwrap().is_lying = true;
    let report =
        Report { demand: Demand { usual: 1e18, ..Demand::default() }, ..Report::default() };
    world.say(1, FromSidecar::Report { epoch: 0, report });
    world.wait(30.0);
    assert!((2.9..=3.0).contains(&world.demand_pods()));
}
