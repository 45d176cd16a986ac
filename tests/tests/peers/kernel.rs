//! Kernel drop, across a veth pair. It takes root.

use weir_tests::cluster::output;
use weir_tests::hosts::{Hosts, POD, POD_V6};
use weir_tests::programs::{built, policy_file};
use weir_tests::{check, eventually};

const LISTS: &str = "capacity: {perPod: 1000/s}, deny: [192.0.2.10/31, 192.0.2.12, \"2001:db8:0:10::/64\"], \
    exempt: [192.0.2.11], client: {trustedProxies: [192.0.2.12]}";
/// What curl shows when no connection came about.
const DROPPED: &str = "000";

fn statuses(
    hosts: &Hosts,
    client: u8,
    is_ipv6: bool,
    port_and_path: &str,
    extra: &[&str],
) -> Vec<String> {
    let (from, to) = match is_ipv6 {
        true => (format!("2001:db8:0:{client}::1"), POD_V6),
        false => (format!("192.0.2.{client}"), POD),
    };
    let mut curl = hosts.outside("sh");
    curl.args([
        "-c",
        "curl \"$@\" | grep ^=",
        "sh",
        "-s",
        "--connect-timeout",
        "0.5",
        "-w",
        "\\n=%{http_code}\\n",
    ]);
    let said = output(
        curl.args(["--interface", &from, &format!("http://{to}:{port_and_path}")]).args(extra),
        "",
    );
    said.unwrap().lines().map(|line| line[1..].into()).collect()
}

fn status(hosts: &Hosts, client: u8, is_ipv6: bool, port: &str) -> String {
    statuses(hosts, client, is_ipv6, port, &[]).remove(0)
}

fn await_status(hosts: &Hosts, client: u8, is_ipv6: bool, wanted: &str) {
    eventually(wanted, || {
        let seen = status(hosts, client, is_ipv6, "8080");
        check(seen == wanted, seen)
    });
}

#[test]
fn denied_sources_are_dropped_on_the_protected_port_alone_and_never_a_proxy_or_an_exempt_one() {
    let (mut hosts, folder) = (Hosts::join(), tempfile::tempdir().unwrap());
    let sidecar = hosts.start_pod(&built(""), LISTS, folder.path(), &[]);
    assert_eq!(hosts.metric("weir_kernel_drop_up"), Some(1.0));
    for is_ipv6 in [false, true] {
        await_status(&hosts, 13, is_ipv6, "200");
        assert_eq!(
            ["8080", "3000"].map(|port| status(&hosts, 10, is_ipv6, port)),
            [DROPPED, "200"]
        );
    }
    assert_eq!([11, 12].map(|client| status(&hosts, client, false, "8080")), ["200", "403"]);
    eventually("the count", || {
        check(hosts.metric("weir_kernel_drops_total{reason=\"listed\"}") >= Some(2.0), "less")
    });
    for thread in std::fs::read_dir(format!("/proc/{sidecar}/task")).unwrap().flatten() {
        let status = std::fs::read_to_string(thread.path().join("status")).unwrap();
        // None, that to bind a low port, or before Linux 5.19 that to change a map.
        let kept = ["0000000000000000", "0000000000000400", "0000008000000000"];
        assert!(kept.iter().any(|set| status.contains(&format!("CapPrm:\t{set}"))), "{status}");
    }

    policy_file(&format!("{LISTS}, mode: Shadow"), folder.path());
    await_status(&hosts, 10, false, "200");
}

#[test]
fn a_ban_is_dropped_until_it_ends() {
    let (mut hosts, folder) = (Hosts::join(), tempfile::tempdir().unwrap());
    let spec = "tokenBucket: {rate: 10/s}, behavior: {action: Ban, banFor: 4s}";
    hosts.start_pod(&built(""), spec, folder.path(), &[]);
    for is_ipv6 in [false, true] {
        await_status(&hosts, 13, is_ipv6, "200");
        statuses(&hosts, 14, is_ipv6, "8080/?[1-400]", &["--max-time", "1", "--fail-early"]);
        await_status(&hosts, 14, is_ipv6, DROPPED);
        await_status(&hosts, 13, is_ipv6, "200");
    }
    eventually("the ban to end", || check(status(&hosts, 14, false, "8080") != DROPPED, DROPPED));
}

#[test]
fn new_connections_are_held_to_their_rate_by_the_kernel_or_else_by_the_sidecar() {
    let spec = format!("{LISTS}, connections: {{ratePerIP: 3/h}}");
    let no_privilege = ["setpriv", "--bounding-set", "-all", "--inh-caps", "-all"];
    for (before, is_up, counter) in [
        (&[][..], 1.0, "weir_kernel_drops_total{reason=\"ratePerIP\"}"),
        (&no_privilege, 0.0, "weir_connection_cuts_total{reason=\"ratePerIP\"}"),
    ] {
        let (mut hosts, folder) = (Hosts::join(), tempfile::tempdir().unwrap());
        hosts.start_pod(&built(""), &spec, folder.path(), before);
        assert_eq!(hosts.metric("weir_kernel_drop_up"), Some(is_up));
        let five = |client, is_ipv6| {
            statuses(&hosts, client, is_ipv6, "8080/?[1-5]", &["-H", "Connection: close"])
        };
        for is_ipv6 in [false, true] {
            assert_eq!(five(13, is_ipv6), ["200", "200", "200", DROPPED, DROPPED]);
        }
        assert_eq!(five(11, false), ["200"; 5]);
        assert_eq!(
            statuses(&hosts, 14, false, "8080/?[1-5]", &[]),
            ["200"; 5],
            "on one connection"
        );
        eventually("the count", || check(hosts.metric(counter) >= Some(4.0), "less"));
        assert_eq!(status(&hosts, 10, false, "8080"), if is_up == 1.0 { DROPPED } else { "403" });
    }
}
