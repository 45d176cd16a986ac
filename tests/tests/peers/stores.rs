//! One suite for both stores: a pod's own memory, and Redis behind three pods that take turns.
//!
//! Time is simulated, also in the script: its one call for the server's clock reads a key instead.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Request, StatusCode};
use serde_json::{Value, json};
use weir_limiter::{Answer, Ending, Gate, Moment, Outcome, Refusal, Seed, Tuning, Verdict};
use weir_sidecar::store::{Redis, SCRIPT};
use weir_tests::fixtures;
use weir_tests::programs::free_address;
use weir_tests::redis::{self as server, ask, url};

const CLOCK: &str = "redis.call('TIME')";
const START: Moment = Moment::from_nanos(1_800_000_000 * 1_000_000_000);

struct Rig {
    gates: Vec<Gate<()>>,
    redis: Option<(Redis, redis::Connection)>,
    now: Moment,
    sent: usize,
    round_trips: usize,
    /// How the app answers, and after how many seconds.
    answer: (u16, f64),
}

impl Rig {
    async fn new(server: Option<SocketAddr>, owner: &str, spec: Value) -> Self {
        assert_eq!(SCRIPT.matches(CLOCK).count(), 1);
        let script = SCRIPT.replace(CLOCK, "{0, redis.call('GET', 'now')}");
        let redis = match server.map(url) {
            Some(url) => Some((
                Redis::connect(&url, None, owner, &script).await.unwrap(),
                redis::Client::open(url).unwrap().get_connection().unwrap(),
            )),
            None => None,
        };
        let gate = |seed| Gate::new(Arc::default(), Seed([seed; 16]), START).unwrap();
        let gates = (1..=if redis.is_some() { 3 } else { 1 }).map(gate).collect();
        let rig = Self { gates, redis, now: START, sent: 0, round_trips: 0, answer: (200, 0.0) };
        rig.edit(spec);
        rig
    }

    fn edit(&self, mut spec: Value) {
        spec["selector"] = json!({"matchLabels": {"app": "shop"}});
        if self.redis.is_some() {
            spec["redis"] = json!({"urlFrom": {"secretKey": "url"}});
        }
        let plan = Arc::new(weir_policy::compile_json("shop", &spec).unwrap().plan);
        for gate in &self.gates {
            gate.install(plan.clone(), Tuning::NONE, self.now).unwrap();
            gate.set_store_is_up(true);
        }
    }

    fn wait(&mut self, seconds: f64) {
        self.now = self.now + Duration::from_secs_f64(seconds);
    }

    /// The app states a further cost of `extra`.
    async fn send(&mut self, path: &str, client: u8, extra: u32) -> Result<(), Refusal> {
        self.sent += 1;
        let (gate, now) = (&self.gates[self.sent % self.gates.len()], self.now);
        let head = Request::get(path).body(()).unwrap().into_parts().0;
        let mut visit = match gate.admit(&head, Ipv4Addr::new(11, 0, 0, client).into(), now, || ())
        {
            Verdict::Admitted(visit) => visit,
            Verdict::Refused(refusal) => return Err(refusal),
            other => panic!("{other:?}"),
        };
        if let Some((redis, clock)) = &mut self.redis {
            redis::cmd("SET").arg("now").arg(now.as_nanos() / 1000).exec(clock).unwrap();
            self.round_trips += 1;
            let answers = redis.spend(&gate.draws(&visit), false).await.unwrap();
            visit = match gate.conclude(visit, &answers, now) {
                Outcome::Admitted(visit) => visit,
                Outcome::Refused(refusal) => return Err(refusal),
            };
        }
        let headers = HeaderMap::from_iter([("x-cost".parse().unwrap(), extra.into())]);
        let (status, now) = (
            StatusCode::from_u16(self.answer.0).unwrap(),
            now + Duration::from_secs_f64(self.answer.1),
        );
        let (_, bill) = gate.hear_answer(&mut visit, Answer { status, headers: &headers }, now);
        gate.finish(visit, Ending::Whole, now);
        if let Some(mut bill) = bill {
            let draws = [bill.take_refunds(), gate.settle(&bill, 0, now)].concat();
            if let Some((redis, clock)) = &mut self.redis {
                redis::cmd("SET").arg("now").arg(now.as_nanos() / 1000).exec(clock).unwrap();
                redis.spend(&draws, true).await.unwrap();
            }
        }
        self.now = now;
        Ok(())
    }

    /// How many of `count` requests at once pass.
    async fn volley(&mut self, path: &str, client: u8, count: usize) -> usize {
        let mut passed = 0;
        for _ in 0..count {
            passed += usize::from(self.send(path, client, 0).await.is_ok());
        }
        passed
    }
}

async fn on_both(spec: Value, case: impl AsyncFn(&mut Rig)) {
    for program in ["redis-server", "valkey-server"] {
        on_both_with(program, &spec, &case).await;
    }
}

async fn on_both_with(program: &str, spec: &Value, case: &impl AsyncFn(&mut Rig)) {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let _server = server::start_program(program, address, folder.path(), &[]);
    // The second owner shows that policies share nothing.
    for (server, owner) in [(None, ""), (Some(address), "one"), (Some(address), "another")] {
        println!("on {program} at {server:?}");
        case(&mut Rig::new(server, owner, spec.clone()).await).await;
    }
    for key in ask(address, &["keys", "weir:*"]).lines() {
        assert_ne!(ask(address, &["pttl", key]), "-1", "{key} has no expiry");
    }
}

fn per_ip(algorithm: &str, rate: &str) -> Value {
    json!({"limits": [{"name": "it", "per": ["IP"], "algorithm": algorithm, "rate": rate}]})
}

#[tokio::test]
async fn a_bucket_admits_its_burst_and_then_its_rate() {
    on_both(per_ip("TokenBucket", "6/min"), async |rig| {
        assert_eq!(rig.volley("/a", 1, 4).await + rig.volley("/b", 1, 4).await, 6);
        assert_eq!(rig.volley("/", 2, 9).await, 6);
        assert_eq!(rig.send("/", 1, 0).await.unwrap_err().retry_after.as_millis(), 10_000);
        rig.wait(9.99);
        assert_eq!(rig.volley("/", 1, 3).await, 0);
        rig.wait(0.01);
        assert_eq!(rig.volley("/", 1, 3).await, 1);
        rig.wait(600.0);
        assert_eq!(rig.volley("/", 1, 9).await, 6);
    })
    .await;
}

#[tokio::test]
async fn a_sliding_window_frees_each_request_a_period_later_and_a_fixed_one_all_on_the_minute() {
    for (algorithm, expected) in
        [("SlidingWindow", [2, 3, 0, 2, 3]), ("FixedWindow", [2, 3, 5, 0, 0])]
    {
        on_both(per_ip(algorithm, "5/min"), async |rig| {
            let mut passed = Vec::new();
            for (wait, count) in [(20.0, 2), (20.0, 9), (21.0, 9), (19.0, 9), (20.0, 9)] {
                rig.wait(wait);
                passed.push(rig.volley("/", 1, count).await);
            }
            assert_eq!(passed, expected);
        })
        .await;
    }
}

#[tokio::test]
async fn a_request_spends_from_all_of_its_limits_or_from_none_and_a_shadow_refuses_nothing() {
    let spec = json!({"limits": [
        {"name": "all", "rate": "10/h"},
        {"name": "trial", "rate": "1/h", "mode": "Shadow"},
        {"name": "each", "per": ["IP"], "algorithm": "SlidingWindow", "rate": "4/h"},
    ]});
    on_both(spec, async |rig| {
        let mut passed = Vec::new();
        for client in 1..=3 {
            passed.push(rig.volley("/", client, 20).await);
        }
        assert_eq!(passed, [4, 4, 2]);
        assert_eq!(rig.send("/", 4, 0).await.unwrap_err().by.name(), "all");
    })
    .await;
}

#[tokio::test]
async fn costs_count_also_when_they_are_known_only_afterwards() {
    for algorithm in ["TokenBucket", "SlidingWindow"] {
        let mut spec = per_ip(algorithm, "20/h");
        spec["routes"] = json!([{"name": "dear", "match": {"path": "/dear"}, "cost": {"base": 6, "fromHeader": "x-cost"}}]);
        on_both(spec, async |rig| {
            rig.send("/dear", 1, 4).await.unwrap();
            assert_eq!(rig.volley("/dear", 1, 5).await, 1);
            assert_eq!(rig.volley("/", 1, 9).await, 4);
        })
        .await;
    }
}

#[tokio::test]
async fn an_edit_keeps_the_balances() {
    for (algorithm, freed) in [("TokenBucket", 0), ("SlidingWindow", 5)] {
        on_both(per_ip(algorithm, "5/h"), async |rig| {
            assert_eq!(rig.volley("/", 1, 9).await, 5);
            rig.edit(per_ip(algorithm, "10/h"));
            assert_eq!(rig.volley("/", 1, 9).await, freed);
        })
        .await;
    }
}

#[tokio::test]
async fn a_flood_is_no_flood_on_the_store() {
    let mut spec = per_ip("TokenBucket", "10/min");
    spec["tokenBucket"] = json!({"rate": "30/min"});
    on_both(spec, async |rig| {
        assert_eq!(rig.volley("/", 1, 3000).await, 10);
        assert!(rig.round_trips <= 13, "{}", rig.round_trips);
        for client in 2..250 {
            rig.volley("/", client, 10).await;
        }
        // No more than the pods' own buckets admit, and one for each key that they then spare it.
        assert!(rig.round_trips <= 3 * 30 + 3, "{}", rig.round_trips);
    })
    .await;
}

#[tokio::test]
async fn keys_and_values_keep_their_released_form() {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let _server = server::start(address, folder.path(), &[]);
    let spec = json!({"limits": [
        {"name": "a", "per": ["IP"], "rate": "5/h"},
        {"name": "b", "per": ["IP", "Path"], "algorithm": "FixedWindow", "rate": "5/h"},
    ]});
    Rig::new(Some(address), "uid", spec).await.send("/login", 1, 0).await.unwrap();
    let show = "return cjson.encode(cmsgpack.unpack(redis.call('GET', KEYS[1])))";
    let mut keys: Vec<_> = ask(address, &["keys", "weir:*"]).lines().map(String::from).collect();
    keys.sort();
    let stored: Vec<_> = keys
        .iter()
        .map(|key| format!("{key} {}", ask(address, &["eval", show, "1", key])))
        .collect();
    assert_eq!(
        stored,
        [
            "weir:1:{uid}:a:b:0000ffff0b000001 [4,1.8e+15]",
            "weir:1:{uid}:b:w:4e06eeb5cb76574d [1.8e+15,1]"
        ]
    );
}

#[tokio::test]
async fn only_the_answers_that_are_named_spend() {
    for algorithm in ["TokenBucket", "SlidingWindow", "FixedWindow"] {
        let mut spec = per_ip(algorithm, "5/day");
        spec["limits"][0]["count"] = json!({"statuses": [401]});
        on_both(spec, async |rig| {
            for (answer, tries, passed) in
                [((401, 0.0), 2, 2), ((200, 20.0), 60, 60), ((401, 0.0), 9, 3), ((200, 0.0), 3, 0)]
            {
                rig.answer = answer;
                assert_eq!(rig.volley("/", 1, tries).await, passed, "{algorithm} {answer:?}");
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_monthly_window_follows_the_calendar_through_leap_years() {
    on_both(per_ip("FixedWindow", "2/month"), async |rig| {
        // To 2027-02-01.
        rig.wait(1_440_000.0);
        for days in [28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 29, 31] {
            assert_eq!(rig.volley("/", 1, 1).await, 1);
            rig.wait(f64::from(days) * 86_400.0 - 2.0);
            assert_eq!(rig.volley("/", 1, 3).await, 1);
            for _ in 0..3 {
                assert_eq!(rig.send("/", 1, 0).await.unwrap_err().retry_after.as_secs(), 2);
            }
            rig.wait(2.0);
        }
    })
    .await;
}

#[tokio::test]
async fn a_monthly_quota_outlasts_every_pod() {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let _server = server::start(address, folder.path(), &[]);
    for (day, passed) in [(0.0, 4), (8.0, 2), (16.0, 0), (17.0, 4)] {
        let mut rig = Rig::new(Some(address), "one", per_ip("FixedWindow", "6/month")).await;
        rig.wait(day * 86_400.0);
        assert_eq!(rig.volley("/", 1, 4).await, passed, "{day}");
    }
}

#[tokio::test]
async fn what_each_release_spent_in_redis_stays_spent() {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let _server = server::start(address, folder.path(), &[]);
    for format in fixtures::FORMATS {
        let [policy, stored] = ["policy.json", "redis.json"].map(|it| fixtures::object(format, it));
        let (owner, limits) =
            (policy["metadata"]["uid"].as_str().unwrap(), &policy["spec"]["limits"]);
        let mut rig = Rig::new(Some(address), owner, json!({"limits": limits})).await;
        rig.now = Moment::from_nanos(stored["savedAt"].as_u64().unwrap() * 1_000_000_000);
        for (key, value) in stored["keys"].as_object().unwrap() {
            let bytes: Vec<u8> = serde_json::from_value(value.clone()).unwrap();
            redis::cmd("SET").arg(key).arg(bytes).exec(&mut rig.redis.as_mut().unwrap().1).unwrap();
        }
        let passed = [rig.volley("/quota", 1, 1).await, rig.volley("/login", 1, 1).await];
        assert_eq!((passed, rig.volley("/login", 2, 1).await), ([0, 0], 1), "format {format}");
        assert_eq!(rig.round_trips, 3);
    }
}
