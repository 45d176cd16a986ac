//! Policies with no capacity, on the site of a page drill.

use serde_json::{Value, json};
use weir_tests::cluster::{Process, Shop, get, sum};
use weir_tests::{check, eventually};

use crate::graceful;

/// Of one pod, in requests of the drill's mix and in pages.
const Q: (f64, f64) = (75.0, 12.5);

/// It is slow, since two cores must open a connection for each request of several pods.
fn site(example: String) -> String {
    let flags = "--pages, --workers=3, --page-time=240ms, --asset-time=16ms, --costly-time=600ms";
    graceful(example.replace("--cpu=4ms", flags))
}

/// People who would fill so many pods, for a calm and then for the seconds that are scored.
fn people(shop: &Shop, pods: f64, calm: u32, seconds: u32) -> Process {
    let service = get(&shop.namespace, &["service", "shop"]);
    let address = service["spec"]["clusterIP"].as_str().unwrap();
    let flags = format!(
        "drill http://{address}/ --i-own-the-target --no-keep-alive --flood none --measured-on mix --abort-below 0 \
         --capacity {:.0}/s --people 50 --api-clients 0 --calm {calm} --seconds {seconds} -o json",
        2.0 * pods * Q.0
    );
    shop.weir(&Vec::from_iter(flags.split_whitespace()))
}

/// The percentage of all pages.
fn whole(drill: Process) -> f64 {
    let report: Value = serde_json::from_str(&drill.collect::<String>()).unwrap();
    let scored = &report["floods"][0]["flood"];
    let total = |name: &str| {
        ["first", "later", "before"]
            .map(|kind| scored[kind][name].as_f64().unwrap())
            .iter()
            .sum::<f64>()
    };
    println!("{} of {} pages were whole", total("whole"), total("clicked"));
    100.0 * total("whole") / total("clicked")
}

fn botnet(shop: &Shop, rate: f64) -> impl Iterator<Item = weir::load::Tally> + use<> {
    let options = [
        "--rate",
        &format!("{rate:.0}"),
        "--clients",
        "20000",
        "--seconds",
        "300",
        "--no-keep-alive",
    ];
    shop.load_at("http://shop/product/1", &options)
}

#[test]
fn a_fallback_that_is_applied_in_a_flood_brings_whole_pages_back_and_its_q_outlasts_the_pod() {
    let shop = Shop::open("learn", &[], site);
    let mut flood = botnet(&shop, 3.0 * Q.1);
    assert_eq!(sum(&Vec::from_iter(flood.by_ref().take(5))).1, 0);
    let mut policy = weir_tests::cluster::policy(json!({"fallback": true}));
    policy["spec"].as_object_mut().unwrap().remove("selector");
    shop.apply(&policy.to_string()).unwrap();
    let is_measured = |status: &Value| status["workloads"][0]["basis"] == "Measured";
    let status = shop.await_status("a measured Q", is_measured);
    assert_eq!(
        (&status["workloads"][0]["name"], &status["podsMatched"]),
        (&"Deployment/shop".into(), &1.into())
    );
    eventually("the app's queue to empty", || {
        let latest = flood.next().unwrap();
        check(latest.refused > latest.served && latest.failed == 0, latest)
    });
    assert!(whole(people(&shop, 0.25, 10, 30)) >= 85.0);
    shop.await_status("the line to add", |status| {
        status["advice"].to_string().contains("client: {trustedProxies: [")
    });

    drop(flood);
    shop.roll(json!({"metadata": {"annotations": {"release": "2"}}}));
    eventually("the new pod to have that Q", || {
        let log = shop.run(&["logs", "deployment/shop", "--all-containers"]);
        check(log.contains("capacity is measured at"), log)
    });
}

#[test]
fn the_readmes_policy_measures_an_app_that_its_cpu_limit_bounds() {
    let shop = Shop::open("readme", &[], |example| example);
    shop.apply(&include_str!("../../../examples/fallback.yaml").replace("default", "shop"))
        .unwrap();
    shop.await_status("Programmed", |status| status["conditions"][1]["status"] == "True");
    // At twice its Q, the queue takes 8 s to grow too long.
    let seconds = shop.flood(200, 15);
    let status = shop.await_status("Q", |status| status["workloads"][0]["basis"] == "Measured");
    println!("{} after {seconds:?}", status["workloads"]);
    assert!(matches!(sum(&seconds[10..]), (100.., 100.., 0)), "{seconds:?}");
}

#[test]
fn browsers_that_grow_fivefold_get_their_pods() {
    let shop = Shop::open("crowd", &[], site);
    shop.enforce(json!({"client": {"trustedProxies": ["0.0.0.0/0"]}}));
    shop.apply(include_str!("../../../examples/autoscaling/hpa.yaml")).unwrap();
    let replicas =
        || get(&shop.namespace, &["deployment", "shop"])["spec"]["replicas"].as_u64().unwrap();
    let _regulars = people(&shop, 0.4, 300, 1);
    shop.await_status("a lower bound", |status| status["capacity"]["basis"] == "LowerBound");
    assert!(shop.run(&["get", "wrlp"]).contains("LowerBound"));

    let crowd = people(&shop, 1.6, 120, 30);
    shop.await_status("a measured Q", |status| status["capacity"]["basis"] == "Measured");
    let (whole, pods) = (whole(crowd), replicas());

    assert!(whole >= 99.0 && (3..=7).contains(&pods), "{whole}% with {pods} pods");
}
