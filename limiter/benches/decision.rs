//! The gate's time for one request, with both stages, standing, a per-IP and a global limit.
//!
//! Each figure is the median of nine rounds. A clock read in the same run stands in for a peer.
//! Arguments pick cases by a word in their name.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode};
use httparse::Header;
use weir_limiter::fleet::Shares;
use weir_limiter::plan::{Dimension, Headers, Key, LeakyBucket, Limit, Pacing, Scope, TokenBucket};
use weir_limiter::{Answer, Ending, Gate, Head, Moment, Outcome, Plan, RawHead, Seed, Verdict};

const BATCH: u32 = 32;
const ROUND: u32 = 1 << 20;

const TERSE: &[(&str, &str)] = &[("Host", "shop"), ("Accept", "*/*")];
const BROWSER: &[(&str, &str)] = &[
    ("Host", "shop.example.com"),
    ("Connection", "keep-alive"),
    ("sec-ch-ua", r#""Chromium";v="140", "Not=A?Brand";v="24""#),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", r#""Linux""#),
    ("Upgrade-Insecure-Requests", "1"),
    ("User-Agent", "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0 Safari/537.36"),
    ("Accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
    ("Sec-Fetch-Site", "none"),
    ("Sec-Fetch-Mode", "navigate"),
    ("Sec-Fetch-Dest", "document"),
    ("Accept-Encoding", "gzip, deflate, br, zstd"),
    ("Accept-Language", "en-US,en;q=0.9"),
];

/// Its clients take turns, at 100,000 requests a second in all.
struct Case {
    plan: Plan,
    clients: u32,
    fields: &'static [(&'static str, &'static str)],
    /// Zero with no operator.
    pods: u32,
}

fn case(plan: Plan, clients: u32) -> Case {
    Case { plan, clients, fields: TERSE, pods: 0 }
}

fn plan(per_ip: f64, burst: f64) -> Plan {
    let limit = |name: &str, per: &[Dimension], count, burst| Limit {
        name: name.into(),
        key: Key { per: per.into(), ..Key::default() },
        count,
        period: Duration::from_secs(1),
        burst,
        scope: Scope::Workload,
        ..Limit::default()
    };
    Plan {
        limits: vec![limit("per-ip", &[Dimension::Ip], per_ip, burst), limit("all", &[], 1e6, 1e6)],
        token_bucket: Some(TokenBucket { rate: 9e5, burst: 2e6 }),
        leaky_bucket: Some(LeakyBucket {
            rate: 85e4,
            max_wait: Duration::from_millis(100),
            pacing: Pacing::Elastic,
        }),
        headers: Headers::Ietf,
        ..Plan::default()
    }
}

/// With none of the pod's stages, and so no standing or pricing.
fn limits_alone(plan: Plan) -> Plan {
    Plan { token_bucket: None, leaky_bucket: None, ..plan }
}

/// For a pod that can serve a fiftieth of the load.
fn small(mut plan: Plan) -> Plan {
    plan.token_bucket = Some(TokenBucket { rate: 2200.0, burst: 4000.0 });
    plan.leaky_bucket.iter_mut().for_each(|queue| queue.rate = 2000.0);
    plan
}

/// With 100,000 denied networks among the clients, so that each is looked up in another place.
fn listing(plan: Plan) -> Plan {
    let deny = (0..100_000)
        .map(|number| IpAddr::from(Ipv4Addr::from_bits(0x0b00_0001 + 20 * number)).into());
    Plan { deny: deny.collect(), ..plan }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Nanoseconds for a decision, and for taking in the answer. Also the share that was admitted.
fn measure(Case { plan, clients, fields, pods }: Case) -> (f64, f64, f64) {
    let mut now = Moment::from_nanos(1_800_000_000 * 1_000_000_000);
    let gate = Gate::<()>::new(Arc::new(plan), Seed(*b"not very secret!"), now).unwrap();
    gate.set_shares(Shares { pods, ..Shares::default() }, now);
    let fields =
        Vec::from_iter(fields.iter().map(|(name, value)| Header { name, value: value.as_bytes() }));
    let head = RawHead { method: "GET", path: "/catalog/books", query: None, fields: &fields };
    let answer = Answer { status: StatusCode::OK, headers: &HeaderMap::new() };
    let (mut visits, mut admitted) = (Vec::with_capacity(BATCH as usize), 0);
    let mut round = || {
        let (mut deciding, mut finishing) = (Duration::ZERO, Duration::ZERO);
        admitted = 0;
        for first in (0..ROUND).step_by(BATCH as usize) {
            let peers: [IpAddr; BATCH as usize] = std::array::from_fn(|offset| {
                Ipv4Addr::from_bits(
                    0x0b00_0000
                        + 2 * (((first + offset as u32) % clients).wrapping_mul(0x9e37_79b9)
                            % (1 << 20)),
                )
                .into()
            });
            let began = Instant::now();
            for peer in black_box(peers) {
                now = Moment::from_nanos(now.as_nanos() + 10_000);
                match gate.admit(Head::Raw(black_box(&head)), peer, now, || ()) {
                    Verdict::Admitted(visit) => visits.push(visit),
                    Verdict::Refused(refusal) => drop(black_box(refusal)),
                    Verdict::Queued(_) => {}
                    Verdict::Unmetered => panic!("the plan limits nothing"),
                }
            }
            let decided = Instant::now();
            gate.advance(now, |(), outcome| {
                if let Outcome::Admitted(visit) = outcome {
                    visits.push(visit);
                }
            });
            admitted += visits.len();
            visits.drain(..).for_each(|visit| {
                let mut visit = visit;
                gate.hear_answer(&mut visit, answer, now);
                gate.finish(visit, Ending::Whole, now);
            });
            (deciding, finishing) = (deciding + (decided - began), finishing + decided.elapsed());
        }
        [deciding, finishing].map(|time| time.as_nanos() as f64 / f64::from(ROUND))
    };
    round();
    let (deciding, finishing) = (0..9).map(|_| round().into()).unzip();
    (median(deciding), median(finishing), admitted as f64 / f64::from(ROUND))
}

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let began = Instant::now();
    (0..ROUND).for_each(|_| _ = black_box(Instant::now()));
    println!(
        "Reading the clock takes {:.0} ns.\n",
        began.elapsed().as_nanos() as f64 / f64::from(ROUND)
    );
    println!("| Case | Decision | Taking in the answer | Admitted |\n|---|---|---|---|");
    let (ample, slow) = (|| plan(1e5, 1e5), || plan(0.05, 1e4));
    for (name, case) in [
        ("64 clients, admitted", case(ample(), 64)),
        ("64 clients, refused", case(plan(1e-3, 1.0), 64)),
        ("a million clients, none with a full bucket", case(slow(), 1_000_000)),
        ("10,000 clients", case(ample(), 10_000)),
        ("10,000 clients, 100,000 denied networks", case(listing(ample()), 10_000)),
        ("64 clients, one of four pods", Case { pods: 4, ..case(ample(), 64) }),
        ("a flood of 10,000 browsers", Case { fields: BROWSER, ..case(small(ample()), 10_000) }),
        ("64 clients, named limits alone", case(limits_alone(ample()), 64)),
        ("a million clients, named limits alone", case(limits_alone(slow()), 1_000_000)),
    ] {
        if !wanted.iter().all(|word| name.contains(word)) {
            continue;
        }
        let (deciding, finishing, admitted) = measure(case);
        println!("| {name} | {deciding:.0} ns | {finishing:.0} ns | {:.0}% |", admitted * 100.0);
    }
}
