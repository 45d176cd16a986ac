//! Each piece of advice comes from its own symptom, and from no other.

use std::time::Duration;

use weir_control::{Advisor, Topic};
use weir_limiter::fleet::Demand;
use weir_limiter::plan::{Challenge, Dimension, Feedback, Pacing, When};
use weir_limiter::{LimitReport, Plan, Report};

use crate::rig::{Rig, Sent, address, head, limit, limits, queue, seconds, tokens};

fn plan() -> Plan {
    Plan {
        token_bucket: tokens(90.0, 200.0).token_bucket,
        limits: vec![limit("per-ip", &[Dimension::Ip], 10.0, 1.0)],
        feedback: Feedback { latency_above: Some(seconds(0.25)), ..Feedback::default() },
        ..queue(85.0, 0.2, Pacing::Elastic)
    }
}

fn calm() -> Report {
    Report {
        interval: seconds(1.0),
        forwarded: 50,
        completed: 50,
        cpu: Some(0.5),
        latency_p99: Some(seconds(0.02)),
        queue_wait_p99: Some(Duration::ZERO),
        demand: Demand { usual: 50.0, ..Demand::default() },
        ..refusing("per-ip", 0)
    }
}

fn refusing(name: &str, refused: u64) -> Report {
    let seen = |one: &str| LimitReport {
        name: one.into(),
        consumed: 50.0,
        refused: if one == name { refused } else { 0 },
    };
    Report {
        limits: ["per-ip", "tokenBucket", "leakyBucket"].map(seen).into(),
        ..Report::default()
    }
}

/// After two minutes in which every `every`th report is `odd`.
fn advice(every: usize, odd: Report) -> Vec<(Topic, String)> {
    advice_under(&plan(), every, odd)
}

fn advice_under(plan: &Plan, every: usize, odd: Report) -> Vec<(Topic, String)> {
    let mut advisor = Advisor::default();
    for second in 1..=120 {
        advisor.observe(
            plan,
            &if second % every == 0 { odd.clone() } else { calm() },
            Some(1.0),
            1,
        );
    }
    advisor.advice().map(|(topic, text)| (topic.clone(), text.into())).collect()
}

#[test]
fn each_symptom_gives_its_advice_with_the_field_to_change() {
    let refused = |name, count| Report { limits: refusing(name, count).limits, ..calm() };
    let waiting = |wait, latency| Report {
        queue_wait_p99: Some(seconds(wait)),
        latency_p99: Some(seconds(latency)),
        ..calm()
    };
    let demand = Demand { refused_browsers: 40.0, ..calm().demand };
    let browsers = Report { demand, ..waiting(0.19, 0.02) };
    let cases = [
        (20, refused("per-ip", 10), Topic::BurstSpent("per-ip".into()), "limits[per-ip].burst"),
        (
            20,
            refused("tokenBucket", 30),
            Topic::BurstSpent("tokenBucket".into()),
            "tokenBucket.burst",
        ),
        (
            1,
            Report { cpu: Some(0.1), ..refused("per-ip", 90) },
            Topic::RefusingWhileIdle,
            "limits[per-ip].rate",
        ),
        (1, waiting(0.19, 0.02), Topic::QueueFull, "leakyBucket.rate"),
        (1, browsers.clone(), Topic::QueueFull, "leakyBucket.rate"),
        (1, waiting(0.1, 0.2), Topic::OverBudget, "leakyBucket.maxWait"),
        (1, waiting(0.0, 0.3), Topic::OverBudget, "tokenBucket.burst"),
        (
            20,
            Report { latency_p99: Some(seconds(0.6)), ..refused("leakyBucket", 20) },
            Topic::AppPauses,
            "leakyBucket.maxWait",
        ),
        (
            1,
            Report { untrusted_proxy: Some(address(1)), ..calm() },
            Topic::UntrustedProxy,
            "client.trustedProxies",
        ),
    ];
    for (every, odd, topic, field) in cases {
        assert_eq!(advice(100, odd.clone()), [], "once is chance: {topic:?}");
        let given = advice(every, odd);
        assert!(
            matches!(&given[..], [(only, text)] if *only == topic && text.contains(field)),
            "{topic:?}: {given:?}"
        );
    }
    assert_eq!(advice(1, refused("per-ip", 90)), [], "a busy app that refuses is as it should be");

    // By default the waiting page runs the proof of work, so only `Never` has that to change.
    let challenge = Challenge { when: Some(When::Never), ..Challenge::default() };
    let given = advice_under(&Plan { challenge, ..plan() }, 1, browsers);
    let field = "challenge.when: UnderPressure";
    assert!(matches!(&given[..], [(Topic::QueueFull, text)] if text.contains(field)), "{given:?}");
}

#[test]
fn advice_keeps_its_wording_and_goes_some_time_after_its_cause() {
    let mut advisor = Advisor::default();
    let slow = |millis| Report { latency_p99: Some(Duration::from_millis(millis)), ..calm() };
    let reports = (300..400).map(slow).chain(std::iter::repeat_n(calm(), 700));
    assert_eq!(reports.filter(|report| advisor.observe(&plan(), report, Some(1.0), 1)).count(), 2);
    assert_eq!(advisor.advice().count(), 0);
}

#[test]
fn a_gate_sees_an_ingress_that_is_not_trusted_and_what_a_normal_user_sends() {
    let mut rig = Rig::new(tokens(1000.0, 1000.0));
    for number in 0..3000 {
        rig.send(&head("/", &[]), address(number % 50));
        rig.wait(seconds(0.02));
    }
    assert_eq!(rig.gate.untrusted_proxy(rig.now), None);
    let (mut advisor, normal_user) = (Advisor::default(), rig.gate.normal_user(rig.now));
    advisor.observe(&limits([]), &Report { normal_user, ..calm() }, None, 1);
    let (_, text) = advisor.advice().next().unwrap();
    assert!(text.contains("per: [IP], rate: 160/min, burst: 128"), "{text}");

    for _ in 0..1000 {
        rig.send(&head("/", &[("x-forwarded-for", "203.0.113.7")]), address(99));
        rig.wait(seconds(0.02));
    }
    assert_eq!(rig.gate.untrusted_proxy(rig.now), Some(address(99)));
}

#[test]
fn the_busiest_client_and_path_stand_out_of_a_flood_of_strangers() {
    let mut rig = Rig::new(limits([limit("per-ip", &[Dimension::Ip], 100.0, 1.0)]));
    for number in 0..100_000 {
        let (path, client) =
            if number % 5 == 0 { ("/cart".into(), 1) } else { (format!("/{number}"), number) };
        rig.send(&head(&path, &[]), address(client));
        rig.wait(seconds(1e-4));
    }
    let busiest = rig.gate.busiest(rig.now);
    for (first, name) in [(&busiest.clients[0], "11.0.0.1"), (&busiest.paths[0], "/cart")] {
        assert!(first.name == name && (1500.0..2500.0).contains(&first.requests), "{first:?}");
        assert!(first.refused > 0.85 * first.requests, "{first:?}");
    }
}

#[test]
fn the_busiest_clients_refusals_count_once_whether_or_not_they_waited() {
    let (mut rig, head) = (Rig::new(queue(400.0, 0.2, Pacing::Strict)), head("/cart", &[]));
    let mut late = 0;
    for _ in 0..20_000 {
        if let Sent::Refused(refusal) = rig.send(&head, address(1)) {
            rig.gate.reply(&refusal, &head, address(1), rig.now);
        }
        rig.wait(seconds(0.001));
        for refusal in rig.refused_waiters.drain(..) {
            late += 1;
            rig.gate.reply(&refusal, &head, address(1), rig.now);
        }
    }
    assert!(late > 4000, "{late}");
    let busiest = rig.gate.busiest(rig.now);
    for first in [&busiest.clients[0], &busiest.paths[0]] {
        assert!((570.0..630.0).contains(&first.refused), "{first:?}");
    }
}
