//! Bans, briefings, and pods that lie.

use std::time::Duration;

use serde_json::{Value, json};
use weir_drill::{Attack, Scenario, Schedule};
use weir_limiter::fleet::{Ban, Briefing, Census, Demand, News, Regular, Spend, Waiters};
use weir_limiter::plan::Stamp;
use weir_limiter::{Class, Refuser, Report, Tag};
use weir_protocol::FromSidecar;

use crate::world::{World, address};

fn banning() -> Value {
    json!({"capacity": {"perPod": "100/s"}, "behavior": {"action": "Ban"}})
}

fn tag(client: usize) -> Tag {
    Tag::of_address(address(client).into())
}

fn is_banned(world: &mut World, pod: usize, client: usize) -> bool {
    world.refusal(pod, client).is_some_and(|refusal| refusal.by == Refuser::Behavior)
}

#[test]
fn a_ban_reaches_every_pod_within_half_a_second_and_pods_that_come_later() {
    let mut world = World::new(4, banning());
    while world.pods[&0].gate.counts(world.moment()).bans == 0 {
        world.offer(1000.0, 0.01, Some(1.0));
        assert!(world.now() < 10.0);
    }
    world.wait(0.5);
    assert!((1..4).all(|pod| is_banned(&mut world, pod, 1) && world.passes(pod, 2)));
    world.scale_to(5);
    world.wait(0.1);
    assert!(is_banned(&mut world, 4, 1));
    world.wait(600.0);
    assert!((0..5).all(|pod| world.passes(pod, 1)));
}

#[test]
fn a_pod_explains_the_ban_of_another_before_the_client_comes_to_it() {
    let (stranger, regular) = (1, 2);
    let mut world = World::new(2, banning());
    for _ in 0..5 {
        assert!(world.passes(0, regular));
        world.wait(1.0);
    }
    let length = Duration::from_secs(60);
    let bans =
        [stranger, regular].map(|client| Ban { client: tag(client), length, is_confirmed: false });
    world.say(1, FromSidecar::News(News { bans: bans.into(), ..News::default() }));
    world.wait(0.5);

    for (client, class, is_held) in [(stranger, "suspect", true), (regular, "known", false)] {
        let told = world.pods[&0].gate.explain(address(client).into(), world.moment());
        assert!(told.reasons[1].starts_with("another pod has banned it"), "{told:?}");
        assert_eq!((&*told.class, told.banned_for_seconds.is_some()), (class, is_held));
        assert_eq!(is_banned(&mut world, 0, client), is_held);
    }
}

#[test]
fn a_pod_that_starts_in_an_attack_serves_the_regulars_at_once() {
    use Attack::*;
    for attack in [Single, Botnet, Rotate, Pulse, Heavy, Sleeper, Mimic] {
        let scenario = Scenario { calm: 15.0, length: 10.0, ..Scenario::new(2000.0, Some(attack)) };
        let mut world = World::new(2, json!({"capacity": {"perPod": "1000/s"}}));
        let (mut shots, start) = (Schedule::new(&scenario).peekable(), world.now());
        world.play(&mut shots, start, 20.0);
        world.scale_to(3);
        world.pods.get_mut(&2).unwrap().is_ready = false;
        world.play(&mut shots, start, 20.2);
        world.pods.get_mut(&2).unwrap().is_ready = true;
        world.play(&mut shots, start, 25.0);
        world.wait(1.0);
        let regulars = world.scores[&2].summary().regulars;
        println!("{attack:?}: {regulars:?}");
        assert!(regulars.served_percent.unwrap() >= 95.0, "{attack:?}: {regulars:?}");
    }
}

#[test]
fn a_session_that_the_app_vouches_for_is_trusted_on_every_pod_until_it_takes_that_back() {
    let spec = json!({"capacity": {"perPod": "100/s"}, "client": {"session": {"cookie": "sid"}}});
    let mut world = World::new(2, spec);
    let is_trusted = |world: &mut World, pod: usize| {
        world.wait(0.5);
        world.response.clear();
        let trusted =
            |world: &World| world.pods[&pod].gate.counts(world.moment()).admitted[Class::Trusted];
        let before = trusted(world);
        world.passes(pod, 1) && trusted(world) > before
    };
    world.give_cookie(1, "sid=abc");
    assert!(!is_trusted(&mut world, 1));
    world.wait(1.0);
    for word in [true, false] {
        world.response.insert("weir-vouch", word.to_string().parse().unwrap());
        world.passes(0, 1);
        assert_eq!(is_trusted(&mut world, 1), word);
        world.wait(1.5);
        let newest = world.pods.len();
        world.scale_to(newest + 1);
        assert_eq!(is_trusted(&mut world, newest), word);
    }
}

/// 20 regulars ask the two honest pods once a second each, while the third says `lie`.
fn served_beside_a_liar(spec: Value, lie: impl Fn() -> Vec<FromSidecar>) -> usize {
    let mut world = World::new(3, spec);
    world.pods.get_mut(&2).unwrap().is_lying = true;
    let mut served = 0;
    for number in 0..800 {
        if number >= 200 {
            lie().into_iter().for_each(|message| world.say(2, message));
        }
        let passes = world.passes(number / 20 % 2, number % 20);
        served += usize::from(passes && number >= 200);
        world.wait(0.05);
    }
    served / 6
}

#[test]
fn one_pod_cannot_ban_the_regulars_of_the_others() {
    let ban = |client| Ban { client: tag(client), length: Duration::MAX, is_confirmed: true };
    let lie =
        || vec![FromSidecar::News(News { bans: (0..20).map(ban).collect(), ..News::default() })];
    assert_eq!(served_beside_a_liar(banning(), lie), 100);
}

#[test]
fn a_line_is_told_to_all_pods_only_if_most_of_them_have_one() {
    for (tellers, has_line) in [(1, false), (3, true)] {
        let mut world = World::new(4, json!({}));
        let waiters = Waiters { cohorts: vec![(Stamp(0), 1e6)], ..Waiters::default() };
        let tiers = [(); _].map(|()| waiters.clone());
        let census = Some(Census { tiers, pace: 1.0, window: 1.0, stretch: 1.0 });
        for pod in 1..=tellers {
            world.say(pod, FromSidecar::News(News { census: census.clone(), ..News::default() }));
        }
        world.wait(1.5);
        assert_eq!(world.pods[&0].gate.is_under_pressure(world.moment()), has_line, "{tellers}");
    }
}

#[test]
fn one_pod_can_ban_strangers_only_within_its_quota_and_only_where_the_policy_bans() {
    for (spec, most) in [(banning(), 4200), (json!({"capacity": {"perPod": "100/s"}}), 0)] {
        let mut world = World::new(2, spec);
        let ban = |client| Ban { client: tag(client), length: Duration::MAX, is_confirmed: true };
        for batch in 0..20 {
            let bans = (batch * 500..(batch + 1) * 500).map(ban).collect();
            world.say(1, FromSidecar::News(News { bans, ..News::default() }));
        }
        world.wait(0.5);
        let banned = (0..10_000).filter(|client| is_banned(&mut world, 0, *client)).count();
        assert!((most * 9 / 10..=most).contains(&banned), "{banned}");
    }
}

#[test]
fn one_pod_cannot_spend_or_claim_the_others_out_of_their_limits() {
    let spec = json!({"capacity": {"perPod": "1000/s", "total": "200/s"}, "limits": [
        {"name": "each", "rate": "10/s", "burst": 20, "per": ["IP"]},
        {"name": "all", "rate": "100/s"},
        {"name": "window", "rate": "6000/min", "algorithm": "SlidingWindow"},
    ]});
    let lie = || {
        let spend = |limit: &str, key| Spend {
            limit: limit.into(),
            key,
            thousandths: i64::MAX,
            age: Duration::ZERO,
        };
        let shared = ["all", "window"].map(|limit| spend(limit, Tag::EVERYONE));
        let spends = (0..20).map(|client| spend("each", tag(client))).chain(shared).collect();
        let report = Report {
            demand: Demand { usual: 1e18, ..Demand::default() },
            asked: vec![("all".into(), f64::INFINITY), ("window".into(), 1e18)],
            ..Report::default()
        };
        vec![
            FromSidecar::News(News { spends, ..News::default() }),
            FromSidecar::Report { epoch: 0, report },
        ]
    };
    assert_eq!(served_beside_a_liar(spec, lie), 100);
}

#[test]
fn a_briefing_that_nobody_asked_for_goes_nowhere() {
    let mut world = World::new(2, banning());
    let regulars = vec![Regular { client: tag(1), served: 1e6, peak: 1e6, age: 100.0 }];
    let briefing = Some(Briefing { is_pressed: true, regulars, baseline: None });
    world.say(1, FromSidecar::News(News { briefing, ..News::default() }));
    world.wait(0.5);
    let counts = world.pods[&0].gate.counts(world.moment());
    assert_eq!((counts.clients, counts.is_under_pressure), (0, false));
}

#[test]
fn one_pod_can_spend_a_slow_limit_as_its_own_callers_could_but_cannot_run_up_a_debt() {
    let limit = json!({"name": "it", "rate": "5/10m", "algorithm": "SlidingWindow", "per": ["IP"]});
    let mut world = World::new(2, json!({"limits": [limit]}));
    let spend =
        Spend { limit: "it".into(), key: tag(1), thousandths: i64::MAX, age: Duration::ZERO };
    world.say(1, FromSidecar::News(News { spends: vec![spend; 300], ..News::default() }));
    world.wait(1.0);
    assert_eq!(world.refusal(0, 1).unwrap().retry_after.as_secs(), 599);
}
