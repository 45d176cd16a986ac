//! What must hold for any plan and any traffic.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_limiter::plan::{Algorithm, Dimension, LeakyBucket, Limit, Pacing, TokenBucket};
use weir_limiter::{Moment, Plan, Tuning};

use crate::rig::*;

fn any_limit() -> impl Strategy<Value = Limit> {
    let algorithms = [Algorithm::TokenBucket, Algorithm::SlidingWindow, Algorithm::FixedWindow];
    let algorithm = prop::sample::select(algorithms.to_vec());
    (algorithm, any::<bool>(), 1..20u32, 0.1..5.0, 1..20u32).prop_map(
        |(algorithm, per_ip, count, period, burst)| {
            let per: &[_] = if per_ip { &[Dimension::Ip] } else { &[] };
            Limit { algorithm, burst: burst.into(), ..limit("", per, count.into(), period) }
        },
    )
}

fn any_queue() -> impl Strategy<Value = LeakyBucket> {
    let pacing = prop::sample::select(vec![Pacing::Elastic, Pacing::Strict]);
    (0.3..100.0, 0.0..2.0, pacing).prop_map(|(rate, wait, pacing)| LeakyBucket {
        rate,
        max_wait: seconds(wait),
        pacing,
    })
}

fn any_plan() -> impl Strategy<Value = Plan> {
    let bucket = (0.3..100.0, 1.0..30.0).prop_map(|(rate, burst)| TokenBucket { rate, burst });
    let limits = prop::collection::vec(any_limit(), 0..4);
    (limits, prop::option::of(bucket), prop::option::of(any_queue())).prop_map(
        |(mut limits, token_bucket, leaky_bucket)| {
            limits.iter_mut().enumerate().for_each(|(n, limit)| limit.name = n.to_string());
            Plan { limits, token_bucket, leaky_bucket, ..Plan::default() }
        },
    )
}

/// A pause, then a request from one of three clients.
fn any_traffic() -> impl Strategy<Value = Vec<(Duration, u32)>> {
    let pause = prop_oneof![4 => Just(0.0), 4 => 0.0..0.05, 1 => 0.0..2.0].prop_map(seconds);
    prop::collection::vec((pause, 0..3u32), 1..250)
}

fn play(rig: &mut Rig, traffic: &[(Duration, u32)]) -> Vec<Sent> {
    let head = head("/", &[]);
    let play = |(pause, client): &(Duration, u32)| {
        rig.wait(*pause);
        rig.send(&head, address(*client))
    };
    traffic.iter().map(play).collect()
}

/// The most by which any span of `times` exceeds `allowed(span in seconds)`.
fn excess(times: &[Moment], allowed: impl Fn(f64) -> f64) -> f64 {
    let spans =
        (0..times.len()).flat_map(|first| (first..times.len()).map(move |last| (first, last)));
    let over = |(first, last): (usize, usize)| {
        (last - first + 1) as f64 - allowed(times[last].since(times[first]).as_secs_f64())
    };
    spans.map(over).fold(0.0, f64::max)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_bucket_never_admits_more_than_burst_plus_rate_times_time(
        rate in 0.3..100.0, burst in 1.0..30.0, keyed: bool, traffic in any_traffic(),
    ) {
        let keyed_plan = limits([Limit { burst, ..limit("a", &[], rate, 1.0) }]);
        let mut rig = Rig::new(if keyed { keyed_plan } else { tokens(rate, burst) });
        play(&mut rig, &traffic);
        prop_assert!(excess(&rig.forwarded, |span| burst + rate * span) < 0.002);
    }

    #[test]
    fn a_sliding_window_never_admits_more_than_its_count_in_a_period(
        count in 1..40u32, period in 0.1..5.0, traffic in any_traffic(),
    ) {
        let count = f64::from(count);
        let window = Limit { algorithm: Algorithm::SlidingWindow, ..limit("a", &[], count, period) };
        let mut rig = Rig::new(limits([window]));
        play(&mut rig, &traffic);
        let allowed = |span: f64| if span < period - 1e-8 { count } else { f64::MAX };
        prop_assert!(excess(&rig.forwarded, allowed) <= 0.0);
    }

    #[test]
    fn the_queue_never_releases_more_than_its_credit_plus_rate_times_time(
        queue in any_queue(), traffic in any_traffic(),
    ) {
        let mut rig = Rig::new(Plan { leaky_bucket: Some(queue), ..Plan::default() });
        play(&mut rig, &traffic);
        rig.wait(queue.max_wait);
        let credit = if queue.pacing == Pacing::Elastic { queue.capacity() } else { 0.0 };
        prop_assert!(excess(&rig.forwarded, |span| 1.0 + credit + queue.rate * span) < 0.002);
    }

    #[test]
    fn retry_after_is_enough(plan in any_plan(), traffic in any_traffic()) {
        let mut rig = Rig::new(plan);
        let head = head("/", &[]);
        for (pause, client) in traffic {
            rig.wait(pause);
            if let Sent::Refused(refusal) = rig.send(&head, address(client)) {
                rig.wait(refusal.retry_after);
                prop_assert!(rig.passes(&head, address(client)), "after {refusal:?}");
            }
        }
    }

    #[test]
    fn a_refusal_spends_nothing(mut plan in any_plan(), traffic in any_traffic()) {
        // Undoing a request can leave a sliding window's slice counting up to 1/128 longer.
        plan.limits.retain(|limit| limit.algorithm != Algorithm::SlidingWindow);
        let (mut noisy, mut quiet) = (Rig::new(plan.clone()), Rig::new(plan));
        let head = head("/", &[]);
        for (pause, client) in traffic {
            noisy.wait(pause);
            quiet.wait(pause);
            // Refusals lower a client's rank, which decides whose wait runs out. Then the two part.
            if [&noisy, &quiet].iter().any(|rig| rig.waits.len() > rig.served_waiters.len()) {
                return Ok(());
            }
            if noisy.passes(&head, address(client)) {
                prop_assert!(quiet.passes(&head, address(client)));
            }
            // From here on, refusals count against their clients' rank. Balances still agree.
            if noisy.gate.counts(noisy.now).is_under_pressure {
                for rig in [&mut noisy, &mut quiet] {
                    rig.install(limits(rig.gate.in_force().0.limits.clone()), Tuning::NONE);
                }
                break;
            }
        }
        for client in 0..3 {
            let left = |rig: &mut Rig| (0..99).take_while(|_| rig.passes(&head, address(client))).count();
            if noisy.gate.counts(noisy.now).is_under_pressure && noisy.gate.in_force().0.pod_rate().is_some() {
                break;
            }
            prop_assert_eq!(left(&mut noisy), left(&mut quiet));
        }
        prop_assert_eq!(noisy.forwarded, quiet.forwarded);
    }

    #[test]
    fn no_wait_exceeds_max_wait_through_a_retune_or_a_busy_app(
        plan in any_plan(), queue in any_queue(), concurrency in prop::option::of(1..5u32),
        rate in 0.1..1.0, before in any_traffic(), after in any_traffic(),
    ) {
        let plan = Plan { leaky_bucket: Some(queue), concurrency, ..plan };
        let mut rig = Rig::new(plan.clone());
        rig.app_holds = concurrency.is_some();
        play(&mut rig, &before);
        rig.install(plan, Tuning { rate, burst: 1.0 });
        rig.answer();
        play(&mut rig, &after);
        rig.wait(queue.max_wait);
        prop_assert_eq!(rig.gate.counts(rig.now).waiting, 0);
        prop_assert!(rig.waits.iter().all(|wait| *wait <= queue.max_wait));
    }
}
