//! Whom a pod in a mesh believes.

use super::*;

#[test]
fn a_meshed_pod_is_told_the_identities_of_the_pods_with_trusted_addresses() {
    let mut policy = policy("p", 1, "100/s");
    policy.spec["client"] = json!({"trustedProxies": ["10.0.8.0/24", "fd00:8::/64"]});
    let mut rig = Rig::new(policy, hello());
    let mut after = |pod: PodObject| {
        rig.fleet.apply_pod(pod);
        rig.second += 1;
        rig.fleet.tick(at(rig.second));
        json!(rig.desired().plan.plan.proxy_identities)
    };
    let other = |name: &str, address: &str, is_meshed: bool| PodObject {
        id: PodId { namespace: "edge".into(), uid: name.into() },
        addresses: vec![address.parse().unwrap()],
        mesh_account: is_meshed.then(|| name.into()),
        ..PodObject::default()
    };
    let believed =
        |accounts, has_anonymous| json!({"accounts": accounts, "hasAnonymous": has_anonymous});
    assert_eq!(after(other("job", "10.0.9.1", true)), believed(json!({}), false));

    let mut meshed = pod("a");
    if let Injection::Present(sidecar) = &mut meshed.sidecar {
        sidecar.is_behind_mesh = true;
    }
    assert_eq!(after(meshed), believed(json!({}), true));
    let gateway = json!({"edge": ["gateway"]});
    assert_eq!(after(other("gateway", "fd00:8::1", true)), believed(gateway.clone(), false));
    assert_eq!(after(other("nginx", "10.0.8.2", false)), believed(gateway, true));
}
