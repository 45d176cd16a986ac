//! What each release has stored opens whole. Its own programs wrote `fixtures/`, on a throwaway cluster.
#![allow(clippy::unwrap_used)]

use std::num::NonZeroUsize;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weir::load::Load;
use weir_operator::inject::{injection, items};
use weir_operator::tls::{Authority, Identity};
use weir_policy::status::{AddressListStatus, RateLimitOverrideStatus, RateLimitPolicyStatus};
use weir_policy::{RateLimitIncidentSpec, amend, compile_json, lists, packed, read_override};
use weir_protocol::bootstrap::{BOOTSTRAP_VARIABLE, PLAN_VARIABLE};
use weir_protocol::{decode_plan, encode_plan};
use weir_sidecar::{Config, Forward, OperatorLink, Sidecar, Source};
use weir_tests::fixtures::{FORMATS, folder, object, text};

/// Reads it, and checks that writing it again would lose nothing.
fn whole<T: Serialize + DeserializeOwned>(stored: &Value) -> T {
    fn holds(all: &Value, part: &Value) -> bool {
        match part {
            Value::Object(fields) => fields.iter().all(|(name, it)| holds(&all[name], it)),
            Value::Array(list) => list.iter().enumerate().all(|(at, it)| holds(&all[at], it)),
            Value::Number(number) => all.as_f64() == number.as_f64(),
            _ => all == part,
        }
    }
    let read: T = serde_json::from_value(stored.clone()).unwrap();
    assert!(!stored.is_null() && holds(&json!(read), stored), "{stored} became {}", json!(read));
    read
}

#[test]
fn a_policy_and_its_override_come_to_the_plan_that_was_cached() {
    for format in FORMATS {
        let (policy, change) = (object(format, "policy.json"), object(format, "override.json"));
        whole::<RateLimitPolicyStatus>(&policy["status"]);
        whole::<RateLimitOverrideStatus>(&change["status"]);
        let mut plan = compile_json("shop", &policy["spec"]).unwrap().plan;
        amend(&mut plan, &read_override(&change["spec"]).unwrap()).unwrap();

        let cached = decode_plan(&text(format, "plan.json")).unwrap();
        whole::<weir_limiter::Plan>(&object(format, "plan.json"));
        assert_eq!(decode_plan(&encode_plan(&cached)).unwrap(), cached);
        let rules = |it: &weir_limiter::Plan| {
            json!([it.limits, it.routes, it.deny, it.client, it.amendments, it.feedback])
        };
        assert_eq!(rules(&plan), rules(&cached), "format {format}");
    }
}

#[test]
fn a_pods_spec_tells_how_it_was_injected() {
    for format in FORMATS {
        let pod = object(format, "pod.json");
        let (sidecar, bootstrap) = injection(&pod).unwrap();
        let variable = |name| {
            let found = items(&sidecar["env"]).find(|it| it["name"] == name).unwrap();
            serde_json::from_str::<Value>(found["value"].as_str().unwrap()).unwrap()
        };
        assert_eq!(bootstrap, whole(&variable(BOOTSTRAP_VARIABLE)));
        whole::<weir_limiter::Plan>(&variable(PLAN_VARIABLE));
    }
}

#[test]
fn the_operators_secret_gives_the_authority_and_the_key_that_pods_have() {
    for format in FORMATS {
        let secret: Secret = serde_json::from_value(object(format, "secret.json")).unwrap();
        let [certificate, key] = ["ca.crt", "ca.key"]
            .map(|name| String::from_utf8(secret.data.as_ref().unwrap()[name].0.clone()).unwrap());
        let (identity, policy) = (Identity::default(), object(format, "policy.json"));
        identity.renew(&Authority { certificate, key }, "weir").unwrap();
        let key = identity.signing_key(policy["metadata"]["uid"].as_str().unwrap()).unwrap();
        assert_eq!(
            (identity.ca().unwrap(), key.0),
            (text(format, "plan.ca"), text(format, "plan.key"))
        );
    }
}

#[test]
fn a_list_an_incident_and_a_last_valid_spec_are_read_back() {
    let list = object(2, "list.json");
    lists::read_list(&list["spec"]).unwrap();
    let networks = lists::restore(&whole::<AddressListStatus>(&list["status"]).data.unwrap());
    let networks = Vec::from_iter(networks.unwrap().iter().map(ToString::to_string));
    assert_eq!(networks, ["198.51.100.0/24", "2001:db8:bad::/48"]);

    let incident = whole::<RateLimitIncidentSpec>(&object(2, "incident.json")["spec"]).record;
    let rule = weir_incident::rule::route(&incident.signatures[0]).unwrap();
    assert!(rule["match"].to_string().contains("/search"), "{rule}");

    let policy = object(2, "policy.json");
    let packed = policy["status"]["lastValidSpec"].as_str().unwrap();
    assert_eq!(packed::unpack_spec(packed).as_ref(), Some(&policy["spec"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sidecar_starts_from_a_cached_plan_and_a_learned_capacity() {
    for format in FORMATS {
        let cache = tempfile::tempdir().unwrap();
        for file in std::fs::read_dir(folder(format)).unwrap().flatten() {
            std::fs::copy(file.path(), cache.path().join(file.file_name())).unwrap();
        }
        let mut operator = injection(&object(format, "pod.json")).unwrap().1.operator;
        operator.address = "127.0.0.1:9".into();
        let link = OperatorLink {
            operator,
            token_file: PathBuf::new(),
            starting_plan: Default::default(),
            cache_file: cache.path().join("plan.json"),
            pod: Default::default(),
        };
        let unused = "127.0.0.1:0".parse().unwrap();
        let sidecar = Sidecar::start(Config {
            forwards: vec![Forward { listen: unused, upstream: unused }],
            admin: Some(unused),
            threads: NonZeroUsize::MIN,
            source: Source::Operator(link.into()),
            secrets: None,
            app: None,
            probes: Vec::new(),
        })
        .unwrap();
        let url = format!("http://{}/metrics", sidecar.admin_address().unwrap()).parse().unwrap();
        let page = Load::default().get(url).await.unwrap().1;
        let page = String::from_utf8_lossy(&page);
        assert!(page.contains("limit=\"quota\""), "{page}");
        if format > 1 {
            let q = object(format, "plan.capacity")["perPod"].as_f64().unwrap();
            let line = page.lines().find(|line| line.starts_with("weir_learned_capacity")).unwrap();
            let shown: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
            assert!((shown - q).abs() < 1.0, "{line}, and not {q}");
        }
    }
}
