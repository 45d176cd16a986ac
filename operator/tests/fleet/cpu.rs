//! CPU feedback for pods that share no processes with their sidecar.

use weir_control::CpuSample;
use weir_limiter::Moment;

use super::*;

fn unshared(spec: Value) -> Rig {
    let mut policy = policy("p", 1, "100/s");
    json_patch::merge(&mut policy.spec, &spec);
    let (mut rig, mut pod) = (Rig::new(policy, hello()), pod("a"));
    assert!(rig.fleet.namespaces_needing_cpu().is_empty());
    if let Injection::Present(sidecar) = &mut pod.sidecar {
        sidecar.sees_app = false;
    }
    rig.fleet.apply_pod(pod);
    rig.acknowledge(None);
    assert_eq!(rig.fleet.namespaces_needing_cpu(), ["shop"]);
    rig
}

#[test]
fn each_sample_leads_to_one_cut_at_most() {
    let mut rig = unshared(json!({}));
    let mut seconds = |count, sample: Option<u64>| {
        let sample = sample.map(|ended| CpuSample {
            cores: 1.0,
            ended: Moment::from_nanos(ended * 1_000_000_000),
            window: Duration::from_secs(15),
        });
        rig.fleet.hear_cpu("shop", Ok(Vec::from_iter(sample.map(|it| ("a".into(), it)))));
        for _ in 0..count {
            let epoch = rig.desired().epoch;
            rig.report(epoch, None);
        }
        rig.desired().tuning.rate
    };
    assert_eq!(seconds(20, None), 1.0);
    let cut = seconds(1, Some(18));
    assert!(cut < 1.0 && seconds(14, Some(18)) == cut && seconds(1, Some(33)) < cut);
}

#[test]
fn status_tells_of_a_missing_metrics_api_and_is_degraded_if_cpu_was_asked_for() {
    let asks = json!({"feedback": {"cpu": {"above": "80%"}}});
    for (spec, wants_cpu, degraded) in
        [(json!({}), false, "Healthy"), (asks, true, "CpuUnreadable")]
    {
        let mut rig = unshared(spec);
        assert_eq!(rig.fleet.wants_cpu("shop", &labels()), wants_cpu);
        rig.fleet.hear_cpu("shop", Err("has no metrics API"));
        let status = rig.status_of("p");
        assert_eq!(status.conditions[2].reason, degraded);
        assert!(status.advice[0].contains("since the cluster has no metrics API"));
        rig.fleet.hear_cpu("shop", Ok(Vec::new()));
        assert!(rig.status_of("p").advice.is_empty());
    }
}
