//! How fast the loop reacts on a real cluster: to an edit, and to a CPU that is too busy.
//!
//! It calls the Service directly, so it needs the throwaway cluster of `tests/cluster/with`.
#![allow(clippy::unwrap_used)]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::json;
use weir_tests::cluster::{Process, Shop, app_usage, get, kubectl, sharing_processes};

const EDITS: usize = 100;
const FLOODS: usize = 3;
const FLOOD_SECONDS: usize = 50;

fn status_of(address: &str, head: &str, body: &str) -> u16 {
    let mut socket = TcpStream::connect(address).unwrap();
    let fields = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n{fields}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response[9..12].parse().unwrap()
}

/// From just before the PATCH is sent until a request through the Service shows its effect.
fn edit_to_enforcement() {
    let shop = Shop::open("edit", &[], |example| example.replace(", --cpu=4ms", ""));
    shop.enforce(json!({"capacity": {"perPod": "100000/s"}}));
    let service = format!(
        "{}:80",
        get(&shop.namespace, &["service", "shop"])["spec"]["clusterIP"].as_str().unwrap()
    );
    let mut proxy = Process::spawn(&mut kubectl(&shop.namespace, &["proxy", "--port", "0"]));
    let api = proxy.local_address();
    let patch = format!(
        "PATCH /apis/weir.dev/v1alpha1/namespaces/{}/ratelimitpolicies/shop HTTP/1.1\r\n\
         Content-Type: application/merge-patch+json",
        shop.namespace
    );
    let edits = [(json!(["0.0.0.0/0"]), 403), (json!([]), 200)].into_iter().cycle().take(EDITS);
    let mut times: Vec<_> = edits
        .map(|(deny, expected)| {
            std::thread::sleep(Duration::from_millis(130));
            let began = Instant::now();
            assert_eq!(status_of(&api, &patch, &json!({"spec": {"deny": deny}}).to_string()), 200);
            while status_of(&service, "GET / HTTP/1.1", "") != expected {
                assert!(began.elapsed() < Duration::from_secs(10), "the edit never took effect");
                std::thread::sleep(Duration::from_millis(1));
            }
            began.elapsed()
        })
        .collect();
    times.sort();
    println!(
        "edit to enforcement, {EDITS} edits: median {:.1?}, worst {:.1?}",
        times[EDITS / 2],
        times[EDITS - 1]
    );
}

/// The level is the mean of the last 30 s. The rate has settled once it stays within 15% of that.
fn settling() {
    let shop = Shop::open("settle", &[], sharing_processes);
    shop.enforce(json!({"capacity": {"perPod": "300/s"}}));
    for _ in 0..FLOODS {
        shop.await_status("the full rate", |status| status["effective"] == status["derived"]);
        let flood = shop.flood(500, FLOOD_SECONDS + 1);
        // What the sidecar let through in each second is what it did not refuse.
        let rates: Vec<_> =
            flood[..FLOOD_SECONDS].iter().map(|second| 500.0 - second.refused as f64).collect();
        let level = rates[FLOOD_SECONDS - 30..].iter().sum::<f64>() / 30.0;
        let off = |rate: &f64| (rate / level - 1.0).abs();
        let settled =
            rates.iter().rposition(|rate| off(rate) > 0.15).map_or(0, |second| second + 1);
        let worst = rates[15..].iter().map(off).fold(0.0, f64::max);
        let cpu = app_usage(&flood[FLOOD_SECONDS - 30..FLOOD_SECONDS]).1 / 0.4;
        println!(
            "tuner: settled after {settled} s at {level:.0}/s; from 15 s on, within {:.0}%; CPU at {:.0}% of its limit",
            worst * 100.0,
            cpu * 100.0
        );
    }
}

fn main() {
    assert_eq!(
        std::env::var("WEIR_TEST_CONTEXT").as_deref(),
        Ok("weir-test"),
        "run under tests/cluster/with"
    );
    edit_to_enforcement();
    settling();
}
