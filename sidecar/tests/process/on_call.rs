//! What callers, logs, metrics and the admin port say of limits.

use std::io::Write;

use crate::rig::{GET, Sidecar, Wire, header};

const LIMITS: &str = "capacity: {perPod: 1000/s}\nlimits:\n- {name: all, rate: 3/h}\n\
    - {name: roomy, per: [IP], rate: 100/s}\n- {name: own, per: [IP], rate: 2/min}";

#[test]
fn headers_tell_of_the_callers_tightest_limit_and_never_of_a_shared_one() {
    let sidecar = Sidecar::before_plain_app(LIMITS, &[]);
    let heads = [(); 3].map(|()| sidecar.send(GET).response().head);
    assert!(
        heads.iter().all(|head| header(head, "ratelimit-policy") == Some("\"own\";q=2;w=60")),
        "{heads:?}"
    );
    assert_eq!(header(&heads[0], "ratelimit"), Some("\"own\";r=1;t=30"));
    let refused = format!("\"own\";r=0;t={}", header(&heads[2], "retry-after").unwrap());
    assert_eq!(header(&heads[2], "ratelimit"), Some(&*refused));

    let legacy =
        Sidecar::before_plain_app(&format!("{LIMITS}\nresponse: {{headers: Legacy}}"), &[]);
    let head = legacy.send(GET).response().head;
    let values =
        ["limit", "remaining", "reset"].map(|name| header(&head, &format!("x-ratelimit-{name}")));
    assert_eq!(values, ["2", "1", "30"].map(Some));

    for spec in [
        &format!("{LIMITS}\nresponse: {{headers: None}}"),
        "tokenBucket: {rate: 1/h}",
        "limits: [{name: a, per: [Path], rate: 1/h}]",
    ] {
        let sidecar = Sidecar::before_plain_app(spec, &[]);
        assert!(
            (0..3).all(|_| !sidecar.send(GET).response().head.to_lowercase().contains("ratelimit")),
            "{spec}"
        );
    }
}

#[test]
fn a_refusal_shows_in_the_log_the_metrics_and_the_clients_account() {
    let sidecar = Sidecar::before_plain_app(LIMITS, &[]);
    assert_eq!(sidecar.statuses(GET), [200, 200, 429, 429]);
    let line = sidecar.logged("refused");
    assert!(
        line.contains("limit=\"own\" class=")
            && line.contains("client=127.0.0.1 method=GET path=\"/\""),
        "{line}"
    );
    for metric in [
        "weir_tokens_consumed_total{limit=\"own\",dimension=\"IP\"} 2.0",
        "weir_tokens_consumed_total{limit=\"all\",dimension=\"Global\"} 2.0",
        "weir_tokens_consumed_total{limit=\"tokenBucket\",dimension=\"Pod\"} 2.0",
        "weir_ran_dry_total{limit=\"own\",dimension=\"IP\"} 1",
        "weir_policy_info{policy=\"shop\",mode=\"Enforce\"} 1",
    ] {
        sidecar.await_metric(metric);
    }
    let account: serde_json::Value =
        serde_json::from_str(&sidecar.admin_get("/inspect/client/127.0.0.1").body).unwrap();
    assert_eq!(
        (&account["refusals"][0]["limit"], &account["refusals"][0]["count"]),
        (&"own".into(), &2.into())
    );
    assert!(account["balances"][1]["remaining"].as_f64() < Some(1.0), "{account}");
}

#[test]
fn client_data_is_shown_to_the_pods_own_loopback_alone() {
    let sidecar = Sidecar::before_plain_app(LIMITS, &[]);
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&"127.0.0.6:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    socket.connect(&sidecar.admin.into()).unwrap();
    let mut wire = Wire(std::io::BufReader::new(socket.into()));
    for (path, status) in [("/inspect", 403), ("/inspect/client/127.0.0.1", 403), ("/metrics", 200)]
    {
        wire.send(&format!("GET {path} HTTP/1.1\r\nHost: admin\r\n\r\n"));
        assert_eq!(wire.response().status, status);
    }
}

#[test]
fn an_override_ends_by_itself() {
    let sidecar = Sidecar::before_plain_app("capacity: {perPod: 1000/s}", &[]);
    let until = std::process::Command::new("date")
        .args(["-u", "-d", "3 seconds", "+%FT%TZ"])
        .output()
        .unwrap()
        .stdout;
    let spec = format!(
        "{{policyRef: {{name: shop}}, deny: [127.0.0.1], expiresAt: {}}}",
        String::from_utf8(until).unwrap().trim()
    );
    let mut file = std::fs::OpenOptions::new().append(true).open(&sidecar.file).unwrap();
    file.write_all(
        format!("---\napiVersion: weir.dev/v1alpha1\nkind: RateLimitOverride\nspec: {spec}\n")
            .as_bytes(),
    )
    .unwrap();
    sidecar.logged("plan in force");
    assert_eq!(sidecar.statuses(GET), [403]);
    sidecar.logged("an override has ended");
    assert_eq!(sidecar.statuses(GET), [200]);
}
