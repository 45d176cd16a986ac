//! Life without the operator, and what its stream gives to whom.

use std::time::Instant;

use serde_json::{Value, json};
use tonic::Code;
use weir_operator::tls::Authority;
use weir_protocol::bootstrap::{Bootstrap, Operator};
use weir_protocol::{ToSidecar, decode_plan};
use weir_tests::cluster::{
    OPERATOR, Process, RELEASE, SYSTEM, Shop, app_usage, get, helm, helm_deploy, helm_deploy_with,
    kubectl, leader, output, run, sum,
};
use weir_tests::stream::first_message;
use weir_tests::{check, eventually};

use crate::cheap;

#[test]
fn with_the_operator_gone_traffic_and_limits_go_on() {
    let shop = Shop::open("outage", &[], cheap);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    helm_deploy(0);
    let flood = shop.flood(400, 6);
    let pods = shop.run(&["get", "pods", "-l", "app=shop"]);
    helm_deploy(2);

    assert!(matches!(sum(&flood), (_, 1500.., 0)), "{flood:?}");
    assert!((70.0..88.0).contains(&app_usage(&flood[1..]).0), "{flood:?}");
    assert!(pods.contains("2/2"), "{pods}");
    // The new operator has the old CA, so the sidecar comes back to it.
    shop.enforce(json!({"capacity": {"perPod": "1000/s"}}));
    assert_eq!(sum(&shop.flood(400, 2)), (800, 0, 0));
}

#[test]
fn an_upgrade_a_new_ca_and_an_uninstall_cost_no_traffic() {
    let shop = Shop::open("upgrade", &[], cheap);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    let first = shop.pod("shop")["metadata"]["uid"].clone();
    let load = shop.load(&["--rate", "20", "--seconds", "600"]);
    let began = Instant::now();

    let ca = Authority::generate().unwrap();
    let patch = json!({"stringData": {"ca.crt": ca.certificate, "ca.key": ca.key}});
    run(SYSTEM, &["patch", "secret", OPERATOR, "-p", &patch.to_string()]);
    eventually("both replicas to serve under the new CA", || {
        let logs = run(SYSTEM, &["logs", "-l", "app.kubernetes.io/name=weir", "--tail", "-1"]);
        check(logs.matches("issued a serving certificate").count() == 4, logs)
    });
    // The running sidecar has only the old CA in its spec, and must attach to the new operators.
    let old_leader = leader();
    helm_deploy_with(2, &["operator.podAnnotations.upgraded=once"]);
    shop.enforce(json!({"capacity": {"perPod": "200/s"}}));
    assert_ne!(leader(), old_leader);

    output(&mut helm(&["uninstall", RELEASE, "--wait"]), "").unwrap();
    assert_eq!(
        run(SYSTEM, &["get", "mutatingwebhookconfigurations", OPERATOR, "--ignore-not-found"]),
        ""
    );
    shop.scale_to(2);
    eventually("a pod with no sidecar", || check(shop.addresses().len() == 2, "one"));
    helm_deploy(2);
    shop.await_status("the policy to be seen again", |status| {
        status["podsMatched"] == 2 && status["podsProtected"] == 1
    });

    let seen: Vec<_> = load.take(began.elapsed().as_secs() as usize).collect();
    assert!(matches!(sum(&seen), (100.., 0, 0)), "{seen:?}");
    assert!(get(&shop.namespace, &["pods"]).to_string().contains(first.as_str().unwrap()));
}

fn token(shop: &Shop, pod: Option<&Value>, audience: &str) -> String {
    let mut arguments = vec!["create", "token", "default", "--audience", audience];
    if let Some(pod) = pod {
        arguments.extend([
            "--bound-object-kind",
            "Pod",
            "--bound-object-name",
            pod["metadata"]["name"].as_str().unwrap(),
        ]);
    }
    shop.run(&arguments)
}

#[tokio::test]
async fn a_stream_gets_nothing_but_the_plan_of_the_pod_that_its_token_is_bound_to() {
    let shop = Shop::open("tokens", &[], cheap);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    let (protected, other) = (shop.pod("shop"), shop.pod("client"));
    let settings = protected["spec"]["initContainers"][1]["env"][0]["value"].as_str().unwrap();
    let mut tunnel = Process::spawn(&mut kubectl(SYSTEM, &["port-forward", &leader(), ":9444"]));
    let operator = Operator {
        address: tunnel.local_address(),
        ..serde_json::from_str::<Bootstrap>(settings).unwrap().operator
    };
    let policy_for =
        async |token: Option<String>| match first_message(&operator, token.as_deref()).await? {
            ToSidecar::Push(push) => Ok(decode_plan(&push.plan.unwrap()).unwrap().policy),
            _ => Err(Code::Unavailable),
        };

    assert_eq!(policy_for(None).await, Err(Code::Unauthenticated));
    assert_eq!(policy_for(Some("forged".into())).await, Err(Code::Unauthenticated));
    let for_the_api_server = token(&shop, Some(&protected), "https://kubernetes.default.svc");
    assert_eq!(policy_for(Some(for_the_api_server)).await, Err(Code::Unauthenticated));
    assert_eq!(policy_for(Some(token(&shop, None, "weir.dev"))).await, Err(Code::PermissionDenied));
    // The same service account, but a pod that no policy selects.
    assert_eq!(policy_for(Some(token(&shop, Some(&other), "weir.dev"))).await, Ok(String::new()));
    assert_eq!(
        policy_for(Some(token(&shop, Some(&protected), "weir.dev"))).await,
        Ok("shop".into())
    );

    let account = format!("system:serviceaccount:{SYSTEM}:{OPERATOR}");
    let rights = shop.run(&["auth", "can-i", "--list", "--as", &account]);
    assert!(rights.contains("tokenreviews") && !rights.contains("secrets"), "{rights}");
}
