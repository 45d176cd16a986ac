//! What a dropped source costs, against a 429 on a new connection. It takes root.
//!
//! On a veth the receiver's work is done in the sender's time. So a drop is charged what the sender
//! spends beyond a packet that never leaves it, and a 429 only what the sidecar's process spends.
#![allow(clippy::unwrap_used)]

use std::net::SocketAddr;

use socket2::{Domain, Protocol, Socket, Type};
use weir_tests::cluster::output;
use weir_tests::hosts::{Hosts, POD};
use weir_tests::programs::{cpu_seconds, shipped};

const PACKETS: u32 = 300_000;
const AS_SENDER: &str = "WEIR_BENCH_SENDER";

/// Prints the microseconds for each SYN.
fn send_syns() {
    let socket = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::TCP)).unwrap();
    let address = |text: &str| SocketAddr::new(text.parse().unwrap(), 0).into();
    socket.bind(&address("192.0.2.11")).unwrap();
    socket.connect(&address(POD)).unwrap();
    let syn = [0x80, 0, 0x1f, 0x90, 0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x02, 0xff, 0xff, 0, 0, 0, 0];
    let before = cpu_seconds(std::process::id());
    (0..PACKETS).for_each(|_| _ = socket.send(&syn).unwrap());
    println!("{}", (cpu_seconds(std::process::id()) - before) / f64::from(PACKETS) * 1e6);
}

fn main() {
    if std::env::var_os(AS_SENDER).is_some() {
        return send_syns();
    }
    let (mut hosts, folder) = (Hosts::join(), tempfile::tempdir().unwrap());
    let spec = "limits: [{name: each, per: [IP], rate: 1/h}], deny: [192.0.2.11]";
    let sidecar = hosts.start_pod(&shipped(), spec, folder.path(), &[]);
    let round = |_| {
        let before = cpu_seconds(sidecar);
        let load =
            ["-t1", "-c64", "-d1s", "-H", "Connection: close", &format!("http://{POD}:8080/")];
        let said = output(hosts.outside("wrk").args(load), "").unwrap();
        let requests: f64 =
            said.split_once(" requests in").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
        let refusal = (cpu_seconds(sidecar) - before) / requests * 1e6;
        let send = || {
            let said =
                output(hosts.outside(std::env::current_exe().unwrap()).env(AS_SENDER, "1"), "");
            said.unwrap().parse::<f64>().unwrap()
        };
        let tc = |line: &str| output(hosts.outside("tc").args(line.split(' ')), "").unwrap();
        let dropped = send();
        tc("qdisc add dev eth0 root pfifo limit 0");
        let unsent = send();
        tc("qdisc del dev eth0 root");
        [refusal, dropped, unsent]
    };
    let rounds = [(); 9].map(round);
    let [refusal, dropped, unsent] = [0, 1, 2].map(|column| {
        let mut all = rounds.map(|round| round[column]);
        all.sort_by(f64::total_cmp);
        all[all.len() / 2]
    });
    assert!(
        hosts.metric("weir_kernel_drops_total{reason=\"listed\"}").unwrap()
            > f64::from(PACKETS) * 7.0
    );
    println!("A 429 on a new connection: {refusal:.1} µs.");
    for (what, cost) in [("With its sending", dropped), ("In the pod", dropped - unsent)] {
        println!("{what}, a dropped SYN: {cost:.2} µs. Ratio: {:.3}", cost / refusal);
    }
}
