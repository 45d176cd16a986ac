//! Stage 2.

use weir_limiter::plan::Pacing::{Elastic, Strict};
use weir_limiter::{Plan, Tuning};

use crate::rig::*;

#[test]
fn strict_pacing_spaces_every_request_and_holds_rate_times_wait() {
    let mut rig = Rig::new(queue(100.0, 0.1, Strict));
    assert_eq!(rig.volley(1, 50), 11);
    rig.wait(seconds(1.0));
    assert_eq!(rig.forwarded.len(), 11);
    assert!(rig.forwarded.windows(2).all(|pair| pair[1].since(pair[0]) == seconds(0.01)));
}

#[test]
fn elastic_pacing_banks_one_queue_of_credit_and_no_more() {
    let mut rig = Rig::new(queue(100.0, 0.1, Elastic));
    rig.wait(seconds(60.0));
    assert_eq!(rig.volley(1, 50), 21);
    assert_eq!(rig.forwarded.len(), 11);
}

#[test]
fn credit_shrinks_with_the_burst() {
    let mut rig = Rig::new(queue(100.0, 0.1, Elastic));
    rig.install(queue(100.0, 0.1, Elastic), Tuning { rate: 1.0, burst: 0.5 });
    rig.volley(1, 50);
    assert_eq!(rig.forwarded.len(), 6);
}

#[test]
fn the_release_rate_is_within_one_percent_even_with_a_coarse_timer() {
    for pacing in [Elastic, Strict] {
        for (rate, duration) in [(0.5_f64, 400.0), (850.0, 5.0), (20_000.0, 2.0)] {
            let mut rig = Rig::new(queue(rate, (32.0 / rate).max(0.1), pacing));
            let tick = (0.1 / rate).max(0.007);
            let run = |rig: &mut Rig| {
                let before = rig.forwarded.len();
                for _ in 0..(duration / tick).round() as usize {
                    rig.volley(1, (2.0 * rate * tick).ceil() as usize);
                    rig.now = rig.now + seconds(tick);
                    rig.wait(seconds(0.0));
                }
                (rig.forwarded.len() - before) as f64 / duration
            };
            run(&mut rig);
            let released = run(&mut rig);
            assert!((released / rate - 1.0).abs() < 0.01, "{pacing:?}: {released} for {rate}");
        }
    }
}

#[test]
fn a_caller_who_leaves_frees_its_place_and_its_tokens() {
    let limits = vec![limit("a", &[], 2.0, 3600.0)];
    let mut rig = Rig::new(Plan { limits, ..queue(1.0, 1.0, Strict) });
    assert_eq!(rig.volley(1, 1), 1);
    let Sent::Queued(ticket) = rig.send(&head("/", &[]), address(1)) else { panic!() };
    assert_eq!(rig.volley(2, 1), 0);
    assert!(rig.gate.leave(ticket, rig.now).is_some());
    assert_eq!(rig.volley(2, 1), 1);
}

#[test]
fn releases_never_exceed_the_concurrency() {
    let mut rig = Rig::new(Plan { concurrency: Some(2), ..queue(100.0, 0.5, Elastic) });
    rig.app_holds = true;
    assert_eq!(rig.volley(1, 5), 5);
    rig.wait(seconds(0.2));
    assert_eq!(rig.forwarded.len(), 2);
    rig.answer();
    assert_eq!(rig.forwarded.len(), 3);
    rig.wait(seconds(9.0));
    assert_eq!(rig.waits, [seconds(0.2), seconds(0.5), seconds(0.5)]);
    assert_eq!(rig.counts_of("leakyBucket").refused, 2);
}

#[test]
fn with_no_queue_a_busy_app_means_a_refusal() {
    let mut rig = Rig::new(Plan { concurrency: Some(2), ..tokens(100.0, 100.0) });
    rig.app_holds = true;
    assert_eq!(rig.volley(1, 5), 2);
    rig.answer();
    assert_eq!(rig.volley(1, 5), 1);
}

#[test]
fn a_cut_bites_at_once_and_does_not_lengthen_the_wait() {
    let both =
        Plan { token_bucket: tokens(900.0, 2000.0).token_bucket, ..queue(850.0, 0.1, Elastic) };
    for mut plan in [both, tokens(850.0, 2000.0)] {
        plan.feedback.restates_default = true;
        let mut rig = Rig::new(plan.clone());
        rig.offer(1000.0, 2.0);
        rig.install(plan, Tuning { rate: 0.2, burst: 1.0 });
        let forwarded = rig.offer(1000.0, 1.0);
        assert!((165..=172).contains(&forwarded), "{forwarded}");
        assert!(rig.waits.iter().all(|wait| *wait <= seconds(0.1)));
    }
}

#[test]
fn removing_the_plan_releases_everyone_who_waits() {
    let mut rig = Rig::new(queue(1.0, 10.0, Strict));
    assert_eq!(rig.volley(1, 9), 9);
    rig.wait(seconds(0.5));
    rig.install(Plan::default(), Tuning::NONE);
    assert_eq!(rig.forwarded.len(), 9);
}
