//! What a sidecar leaves as it was: a pod's processes, its callers' addresses, and its namespace's quota.

use super::*;

fn patched(pod: &Value, injected: Injected) -> Value {
    let mut pod = pod.clone();
    json_patch::patch(&mut pod, &injected.patch).unwrap();
    pod
}

#[test]
fn processes_are_shared_only_where_someone_asks() {
    let [plain, yes, no] = [
        json!({}),
        json!({"weir.dev/app-cpu": "enabled"}),
        json!({"weir.dev/app-cpu": "disabled"}),
    ]
    .map(annotated);
    let own_init = pod(json!({"command": ["/init"]}), json!({}));
    let shared = pod(json!({}), json!({"spec": {"shareProcessNamespace": true}}));
    let apart = pod(json!({}), json!({"spec": {"shareProcessNamespace": false}}));
    for (pod, asked, expected) in [
        (&apart, ("enabled", true), false),
        (&plain, ("Auto", false), false),
        (&plain, ("Auto", true), true),
        (&plain, ("enabled", false), true),
        (&plain, ("disabled", true), false),
        (&yes, ("disabled", false), true),
        (&no, ("enabled", true), false),
        (&own_init, ("enabled", true), false),
        (&shared, ("Auto", false), true),
    ] {
        let after = patched(pod, answer_with(pod, asked, (false, &Surroundings::default()), "{}"));
        let found = (after["spec"]["shareProcessNamespace"] == true, bootstrap(&after).sees_app);
        assert_eq!(found, (expected, expected), "{asked:?} {pod}");
    }
}

#[test]
fn port_capture_stays_out_where_outside_callers_would_lose_their_address() {
    let by_name = json!([{"port": 80, "targetPort": "http"}]);
    let host_port = json!({"ports": [{"name": "http", "containerPort": 8080, "hostPort": 80}]});
    for (app, service, way) in [
        (json!({}), json!({"type": "LoadBalancer", "ports": by_name}), Some("Service s")),
        (json!({}), json!({"type": "NodePort", "ports": [{"port": 8080}]}), Some("Service s")),
        (json!({}), json!({"externalIPs": ["192.0.2.1"], "ports": by_name}), Some("Service s")),
        (host_port, json!({}), Some("host port 80")),
        (json!({}), json!({"ports": by_name}), None),
        (json!({}), json!({"type": "NodePort", "ports": [{"port": 22}]}), None),
        (json!({}), json!({"type": "NodePort", "ports": by_name, "selector": {"app": "b"}}), None),
    ] {
        let mut whole = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": {"selector": {"app": "a"}}});
        json_patch::merge(&mut whole["spec"], &service);
        let surroundings = Surroundings { services: vec![whole], ..Surroundings::default() };
        let warning = |annotations: Value, is_restricted| {
            let metadata =
                json!({"metadata": {"labels": {"app": "a"}, "annotations": annotations}});
            answer(&pod(app.clone(), metadata), is_restricted, "{}", &surroundings).warning
        };
        for found in [warning(json!({}), true), warning(json!({"weir.dev/capture": "Port"}), false)]
        {
            assert_eq!(
                found.as_ref().map(|it| it.contains(way.unwrap())),
                way.map(|_| true),
                "{found:?}"
            );
        }
        assert_eq!(warning(json!({"weir.dev/peer-address": "Lost"}), true), None);
        assert_eq!(warning(json!({}), false), None);
    }
}

#[test]
fn a_sidecar_takes_nothing_of_a_quota_or_else_nothing_of_its_last_half() {
    let in_quota = |pod: &Value, used: &str| {
        let quota = json!({"metadata": {"name": "q"}, "spec": {"hard": {"limits.cpu": "2"}}, "status": {"used": {"limits.cpu": used}}});
        let surroundings = Surroundings { quotas: vec![quota], ..Surroundings::default() };
        let injected = answer(pod, false, "{}", &surroundings);
        match injected.warning.clone() {
            Some(why) => Err(why),
            None => Ok(sidecar(&patched(pod, injected))["resources"].clone()),
        }
    };
    let limits = json!({"cpu": "200m", "memory": "64Mi"});
    let burstable = json!({"resources": {"requests": {"cpu": "100m"}, "limits": limits}});
    let free = json!({"requests": {"cpu": "0", "memory": "32Mi"}, "limits": {"cpu": "0", "memory": "256Mi"}});
    for used in ["800m", "1800m"] {
        assert_eq!(in_quota(&pod(burstable.clone(), json!({})), used), Ok(free.clone()));
    }
    let guaranteed = |annotations| {
        pod(
            json!({"resources": {"limits": limits}}),
            json!({"metadata": {"annotations": annotations}}),
        )
    };
    assert_eq!(in_quota(&guaranteed(json!({})), "200m").unwrap()["limits"]["cpu"], "250m");
    assert!(
        in_quota(&guaranteed(json!({})), "800m")
            .unwrap_err()
            .contains("set weir.dev/sidecar-cpu-limit")
    );
    let willing = guaranteed(json!({"weir.dev/sidecar-cpu-limit": "300m"}));
    assert_eq!(in_quota(&willing, "800m").unwrap()["limits"]["cpu"], "300m");
}

#[test]
fn a_quota_of_storage_gives_no_limit_to_a_pod_that_had_none() {
    let quota = json!({"spec": {"hard": {"limits.ephemeral-storage": "9Gi"}}});
    let range = json!({"spec": {"limits": [{"type": "Container", "default": {"ephemeral-storage": "1Gi"}}]}});
    for (limit_ranges, expected) in [(Vec::new(), Value::Null), (vec![range], json!("0"))] {
        let surroundings =
            Surroundings { quotas: vec![quota.clone()], limit_ranges, ..Surroundings::default() };
        let before = annotated(json!({}));
        let after = patched(&before, answer(&before, false, "{}", &surroundings));
        assert_eq!(sidecar(&after)["resources"]["limits"]["ephemeral-storage"], expected);
    }
}
