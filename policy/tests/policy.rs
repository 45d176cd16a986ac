//! From files as people write them to plans and errors.
#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_limiter::plan::Cpu;
use weir_limiter::{Gate, Moment, Plan, Seed, Tuning};
use weir_policy::status::Parameters;
use weir_policy::{Compiled, PolicyFile, read_contents, read_file};

const HEAD: &str = "apiVersion: weir.dev/v1alpha1\nkind: RateLimitPolicy\nmetadata: {name: shop}\n\
                    spec:\n  selector: {matchLabels: {app: shop}}\n";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn load(bytes: impl Into<Vec<u8>>) -> Result<Compiled, String> {
    PolicyFile::new("p.yaml", bytes).only_policy().map_err(|error| error.to_string())
}

/// `spec` starts on line 6.
fn compile(spec: &str) -> Result<Compiled, String> {
    load(spec.lines().fold(HEAD.to_string(), |text, line| format!("{text}  {line}\n")))
}

fn plan(spec: &str) -> Plan {
    compile(spec).unwrap().plan
}

fn parameters(spec: &str) -> String {
    let all = Parameters::of(&plan(spec), Tuning::NONE).unwrap();
    let burst = all.burst.map(|burst| burst.to_string());
    let shown = [all.token_rate, burst, all.leak_rate, all.max_wait];
    shown.map(|value| value.unwrap_or("-".into())).join(" ")
}

#[test]
fn the_committed_crds_are_the_generated_ones() {
    let committed = |path| std::fs::read_to_string(repository(path)).unwrap();
    let fix = "run: cargo run -p weir-policy --example generate";
    assert!(committed("crds/ratelimitpolicies.yaml") == weir_policy::crd_yaml().unwrap(), "{fix}");
    assert!(
        committed("crds/ratelimitoverrides.yaml") == weir_policy::override_crd_yaml().unwrap(),
        "{fix}"
    );
    assert!(committed("crds/addresslists.yaml") == weir_policy::list_crd_yaml().unwrap(), "{fix}");
    assert!(
        committed("crds/ratelimitincidents.yaml") == weir_policy::incident_crd_yaml().unwrap(),
        "{fix}"
    );
    assert!(committed("docs/reference.md") == weir_policy::reference().unwrap(), "{fix}");
    let template = weir_policy::chart_template().unwrap();
    assert!(committed("charts/weir/templates/crd.yaml") == template, "{fix}");
}

#[test]
fn the_examples_compile_with_no_warning() {
    let files =
        std::fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        files.filter(|path| path.is_file() && !path.ends_with("shop.yaml")).collect();
    assert!(files.len() >= 10);
    for file in files {
        let contents = read_contents(&read_file(&file).unwrap()).unwrap();
        assert!(contents.policies.iter().all(|policy| policy.warnings.is_empty()), "{contents:?}");
    }
}

#[test]
fn overrides_change_a_plan_in_their_order_until_each_one_ends() {
    let amend = |until: &str, changes: &str| {
        let spec = format!(
            "{{policyRef: {{name: shop}}, expiresAt: \"1970-01-01T00:00:{until}Z\", {changes}}}"
        );
        format!("---\napiVersion: weir.dev/v1alpha1\nkind: RateLimitOverride\nspec: {spec}\n")
    };
    let policy = format!("---\n{HEAD}  deny: [192.0.2.1]\n  limits: [{{name: a, rate: 1/s}}]\n");
    let first = amend("20", "mode: Shadow, exempt: [192.0.2.1], limits: [{name: a, rate: 2/s}]");
    let second = amend("10", "mode: Bypass, deny: [192.0.2.2], limits: [{name: b, rate: 3/s}]");
    let plan = load([first, policy.clone(), second].concat()).unwrap().plan;
    let at = |second: u64| {
        let plan = plan.at(Moment::from_nanos(second * 1_000_000_000));
        format!(
            "{:?} {:?} {:?}",
            plan.mode,
            plan.deny,
            Vec::from_iter(plan.limits.iter().map(|l| l.count))
        )
    };
    assert_eq!(
        [9, 10, 20].map(at),
        ["Bypass [192.0.2.2/32] [2.0, 3.0]", "Shadow [] [2.0]", "Enforce [192.0.2.1/32] [1.0]"]
    );

    let misfit =
        load(policy + &amend("10", "limits: [{name: b, per: [Session], rate: 3/s}]")).unwrap_err();
    assert!(misfit.starts_with("p.yaml:12: spec.limits[0].per: Session needs"), "{misfit}");
}

#[test]
fn settings_that_work_but_defeat_their_purpose_are_warned_of() {
    for (spec, warning) in [
        ("tokenBucket: {rate: 100/s}", "tokenBucket.rate is capacity.perPod or more"),
        ("tokenBucket: {rate: 100/s}\nleakyBucket: {rate: 200/s}", "no headroom"),
        (
            "leakyBucket: {maxWait: 1s}\nfeedback: {latency: {above: 250ms}}",
            "longer than the 250ms",
        ),
        ("limits: [{name: a, per: [IP], rate: 1/s}]", "trustedProxies is empty"),
        ("redis: {urlFrom: {secretKey: url}}", "redis is unused"),
    ] {
        let warnings = compile(&format!("capacity: {{perPod: 100/s}}\n{spec}")).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{warnings:?}");
    }
}

#[test]
fn a_likely_mistake_in_a_rule_is_warned_of_with_the_field_to_use() {
    let tiers = "tiers: [{name: a, keysFrom: {secretKey: a}}]";
    for (spec, field) in [
        (
            "limits: [{name: a, match: {headers: {User-Agent: '*BadBot*'}}, rate: 1/s}]",
            "match.headersRegex",
        ),
        ("client: {trustedProxies: [0.0.0.0/0]}", "client.trustedHops"),
        ("limits: [{name: a, match: {path: /pay}, rate: 1/s}]", "match.pathRegex"),
        (
            "limits: [{name: a, match: {pathRegex: login}, perCookies: [a], rate: 1/s}]",
            "count.statuses",
        ),
        ("client: {trustedProxies: [10.0.8.0/24], addressHeader: CF-Connecting-IP}", "CDN"),
        ("limits: [{name: a, match: {methods: [DELETE]}, rate: 1/s}]", "add POST"),
        ("limits: [{name: a, algorithm: FixedWindow, rate: 9/month}]", "set redis"),
        ("routes: [{name: a, match: {path: /hook}, reserve: 5%}]", "match.sources"),
        (
            &format!("client: {{session: {{header: Authorization}}, {tiers}}}"),
            "client.session.scheme",
        ),
    ] {
        let warnings = compile(spec).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(field)), "{spec}: {warnings:?}");
    }
}

#[test]
fn a_rule_that_cannot_work_is_refused_with_its_field() {
    for (spec, field) in [
        ("routes: [{name: a, reserve: 30%}, {name: b, reserve: 30%}]", "reserve"),
        ("limits: [{name: a, rate: 1/s, count: {statuses: [700]}}]", "count.statuses"),
        ("limits: [{name: a, rate: 1/s, match: {headersRegex: {A: '('}}}]", "headersRegex"),
        ("deny: ['list:']", "deny"),
        ("response: {corsOrigins: ['https://a.example/path']}", "corsOrigins"),
        ("response: {page: {helpUrl: 'javascript:alert(1)'}}", "helpUrl"),
        ("response: {page: {languages: {de: {helpUrl: 'javascript:a'}}}}", "languages.de.helpUrl"),
        ("response: {page: {languages: {german: {title: Bald}}}}", "languages"),
        ("response: {page: {logo: 'https://shop.example/logo.png'}}", "logo"),
        ("response: {page: {logo: 'data:image/png;base64,AA\");}'}}", "logo"),
        ("response: {page: {color: 'red; }'}}", "color"),
        ("response: {cookieDomain: 'shop.example; Secure'}", "cookieDomain"),
    ] {
        let error = compile(spec).unwrap_err();
        assert!(error.contains(field), "{spec}: {error}");
    }
}

#[test]
fn parameters_are_derived_from_q_and_the_profile() {
    for (spec, expected) in [
        ("capacity: {perPod: 1000/s}", "900/s 2000 850/s 100ms"),
        ("capacity: {perPod: 60000/min, profile: API}", "800/s 1200 850/s 100ms"),
        ("capacity: {perPod: 1000/s, profile: FlashSale}", "900/s 4500 850/s 2s"),
        ("capacity: {perPod: 20/s}", "18/s 40 17/s 1882ms"),
        ("capacity: {perPod: 1000/s}\nleakyBucket: {pacing: None}", "750/s 2000 - -"),
        ("capacity: {perPod: 1000/s}\ntokenBucket: {burst: 7}", "900/s 7 850/s 100ms"),
        ("tokenBucket: {rate: 600/min}", "10/s 600 - -"),
        ("tokenBucket: {rate: 0.5/s}", "0.5/s 1 - -"),
        ("leakyBucket: {rate: 850/s, capacity: 170}", "- - 850/s 200ms"),
    ] {
        assert_eq!(parameters(spec), expected, "{spec}");
    }
}

#[test]
fn a_tight_wait_is_kept_with_a_warning() {
    let policy = compile("capacity: {perPod: 20/s}\nleakyBucket: {maxWait: 100ms}").unwrap();
    assert_eq!(policy.plan.leaky_bucket.unwrap().max_wait, Duration::from_millis(100));
    assert!(policy.warnings[0].starts_with("leakyBucket.maxWait leaves room for 1 "));
}

#[test]
fn feedback_takes_its_defaults_and_its_settings() {
    let default = plan("capacity: {perPod: 9/s}").feedback;
    assert_eq!((default.cpu_above, default.reduce_rate), (Cpu::Share(0.7), 0.2));
    let set = plan(
        "capacity: {perPod: 9/s}\nfeedback: {cpu: {above: 800m, reduceRate: 30%}, minRate: 5%, \
         latency: {above: 1s}, connections: {above: 9, reduceBurst: 25%}}",
    )
    .feedback;
    assert_eq!((set.cpu_above, set.reduce_rate, set.min_rate), (Cpu::Cores(0.8), 0.3, 0.05));
    assert_eq!(set.latency_above, Some(Duration::from_secs(1)));
    assert_eq!((set.connections_above, set.reduce_burst), (Some(9), 0.25));
}

#[test]
fn a_mistake_is_named_by_file_line_and_field() {
    let limit = |fields: &str| format!("limits:\n- name: a\n  rate: 1/s\n  {fields}");
    let with = |field: &str| format!("capacity: {{perPod: 1/s}}\n{field}");
    for (spec, expected) in [
        ("capacity:\n  perPod: 100".into(), "7: spec.capacity.perPod: 100 needs a period"),
        (
            "capacity: {perpod: 1/s}".into(),
            "6: spec.capacity.perpod: unknown field \"perpod\"; did you mean \"perPod\"?",
        ),
        ("capacity: {}".into(), "6: spec.capacity: missing field `perPod`"),
        ("mode: shadow".into(), "6: spec.mode: unknown value \"shadow\"; did you mean \"Shadow\"?"),
        ("deny:\n- 10.0.0.0/8\n- 10.0.0.0/33".into(), "8: spec.deny[1]: \"10.0.0.0/33\" is not"),
        ("learnCapacity: false".into(), "4: spec: with learnCapacity: false, set at least one of"),
        ("tokenBucket: {burst: 5}".into(), "6: spec.tokenBucket.rate: is required"),
        ("leakyBucket: {rate: 1/s, maxWait: 2m}".into(), "6: spec.leakyBucket.maxWait: means"),
        (limit("burst: 0"), "9: spec.limits[0].burst: must be at least 1"),
        (limit("per: [Session]"), "9: spec.limits[0].per: Session needs spec.client.session"),
        (limit("match: {path: login}"), "9: spec.limits[0].match.path: must start with /"),
        (limit("match: {pathRegex: (}"), "9: spec.limits[0].match.pathRegex: \"(\" is not"),
        (limit("match: {hosts: ['a:80']}"), "9: spec.limits[0].match.hosts: \"a:80\" is not"),
        (limit("\n- {name: a, rate: 2/s}"), "10: spec.limits[1].name: \"a\" is the name of an"),
        (
            limit("match: {tiers: [gold]}"),
            "9: spec.limits[0].match.tiers: \"gold\" is not in spec.client.tiers",
        ),
        (
            with("leakyBucket: {weights: {known: 0}}"),
            "7: spec.leakyBucket.weights.known: must be from 1",
        ),
        (
            with("routes: [{name: a, cost: {base: -1}}]"),
            "7: spec.routes[0].cost.base: must be from 0",
        ),
        (
            with("routes: [{name: a, cost: {fromHeader: Host}}]"),
            "7: spec.routes[0].cost.fromHeader: is removed",
        ),
        (
            with("client: {tiers: [{name: a, keysFrom: {secretKey: k}}]}"),
            "7: spec.client.tiers[0].keysFrom: needs",
        ),
        (
            with("client: {session: {jwt: {jwksFrom: {secretKey: ../token}}}}"),
            "7: spec.client.session.jwt.jwksFrom.secretKey: ",
        ),
        (
            with("connections: {minBodyRate: 500}"),
            "7: spec.connections.minBodyRate: \"500\" is not a rate of bytes",
        ),
        (with("challenge: {validFor: 1s}"), "7: spec.challenge.validFor: must be at least 10s"),
        (
            with(&format!("routes: [{}]", "{name: a}, ".repeat(65))),
            "7: spec.routes: has a length of 65; the most is 64",
        ),
        (limit("match: {pathRegex: '(a{999}){999}'}"), "9: spec.limits[0].match.pathRegex: "),
        ("capacity: {perPod: 1/s}\ncapacity: {perPod: 2/s}".into(), "7: duplicate"),
        ("capacity:\n  perPod: 1/s\n profile: API".into(), "8: "),
    ] {
        let error = compile(&spec).unwrap_err();
        assert!(error.starts_with(&format!("p.yaml:{expected}")), "{spec}\ngave: {error}");
    }
}

#[test]
fn an_empty_selector_is_refused() {
    let text = HEAD.replace("{app: shop}", "{}") + "  capacity: {perPod: 1/s}";
    assert!(load(text).unwrap_err().starts_with("p.yaml:5: spec.selector: must not be empty"));
}

#[test]
fn a_file_gives_the_same_plan_however_it_was_saved() {
    let clean = format!("{HEAD}  capacity: {{perPod: 10/s}}\n");
    let json = r#"{"apiVersion": "weir.dev/v1alpha1", "kind": "RateLimitPolicy",
	"metadata": {"name": "shop"},
	"spec": {"selector": {"matchLabels": {"app": "shop"}}, "capacity": {"perPod": "10/s"}}}"#;
    let other = "apiVersion: kuadrant.io/v1\nkind: RateLimitPolicy\n---\nkind: Service\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("---\n# nothing\n---\n{other}---\n{clean}  limits:\n---\n").into_bytes(),
        format!(r#"{{"kind": "List", "items": [{json}]}}"#).into_bytes(),
        json.into(),
        utf16,
    ] {
        assert_eq!(load(saved), load(clean.clone()));
    }
}

#[test]
fn a_file_with_no_policy_or_with_two_says_so() {
    assert_eq!(load("").unwrap_err(), "p.yaml: holds no object with kind: RateLimitPolicy");
    let one = format!("{HEAD}  capacity: {{perPod: 10/s}}\n");
    assert!(load(format!("{one}---\n{one}")).unwrap_err().contains("several policies"));
    assert!(load(one.replace("v1alpha1", "v1")).unwrap_err().contains(":1: apiVersion: must be"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_gives_an_error_or_a_plan_that_can_be_enforced(
        damage in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, "[-0-9:{}\\[\\],&*!|>'\"#. \n\teé]{0,3}"), 1..4),
    ) {
        let mut bytes = include_bytes!("../../examples/api.yaml").to_vec();
        for (at, length, junk) in damage {
            let at = at.index(bytes.len() - length);
            bytes.splice(at..at + length, junk.bytes());
        }
        match load(bytes) {
            Ok(policy) => prop_assert!(Gate::<()>::new(policy.plan.into(), Seed([1; 16]), Moment::default()).is_ok()),
            Err(error) => prop_assert!(error.starts_with("p.yaml"), "{error}"),
        }
    }
}

#[test]
fn a_signature_may_name_no_header_that_holds_a_secret() {
    let compile = |header: &str| {
        let spec = serde_json::json!({
            "selector": {"matchLabels": {"app": "shop"}},
            "client": {"session": {"header": "X-Customer"}},
            "signatures": {"headers": [header]},
        });
        weir_policy::compile_json("", &spec)
            .map(|it| it.plan.signature_headers)
            .map_err(|it| it.to_string())
    };
    assert_eq!(compile("CF-IPCountry"), Ok(vec!["cf-ipcountry".into()]));
    for header in ["Authorization", "Cookie", "X-Api-Key", "x-customer", "Referer"] {
        assert!(compile(header).unwrap_err().contains("may hold a secret"), "{header}");
    }
}
