//! What the operator costs for 500 to 5,000 sidecars, or for the sizes given as arguments.
//!
//! The operator is a process of its own, with lists of objects in place of an API server. The
//! sidecars are simulated, each on a real TLS stream. Each reports once a second and tells of its
//! spends. Those of one policy in ten are in a flood, and name 100 heavy spenders five times a second.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use weir::demo::operator::{LocalOperator, NAMESPACE};
use weir_limiter::fleet::NEWS_GAP;
use weir_limiter::fleet::{Demand, News, Spend};
use weir_limiter::{Report, Tag};
use weir_operator::fleet::{Name, PolicyObject};
use weir_protocol::bootstrap::Operator;
use weir_protocol::{FromSidecar, Hello, ToSidecar, VERSION};
use weir_sidecar::Connector;
use weir_tests::programs::{cpu_seconds, mebibytes};

const PODS_PER_POLICY: usize = 25;
const STEADY: Duration = Duration::from_secs(15);
const AS_OPERATOR: &str = "WEIR_BENCH_OPERATOR";

fn policy(number: usize, generation: i64) -> PolicyObject {
    let spec = json!({
        "selector": {"matchLabels": {"app": number.to_string()}},
        "capacity": {"perPod": "1000/s", "total": "10000/s"},
        "limits": [
            {"name": "per-ip", "per": ["IP"], "rate": format!("{}/s", 10 + generation)},
            {"name": "search", "rate": "1000/s"},
        ],
    });
    let name = Name { namespace: NAMESPACE.into(), name: number.to_string() };
    PolicyObject { name, uid: number.to_string(), generation, spec, ..PolicyObject::default() }
}

/// Prints its address and its pods' tokens. Then it edits every policy for each line that it reads.
async fn be_operator(pods: usize) {
    let (operator, folder) = (LocalOperator::start().await.unwrap(), tempfile::tempdir().unwrap());
    let edit = |generation| {
        (0..pods / PODS_PER_POLICY)
            .for_each(|n| operator.fleet.lock().apply_policy(policy(n, generation)));
    };
    edit(0);
    let token = |pod: usize| {
        let labels = [("app".into(), (pod / PODS_PER_POLICY).to_string())].into();
        let link = operator.add_pod(&pod.to_string(), labels, Some(1.0), folder.path()).unwrap();
        std::fs::read_to_string(link.token_file).unwrap()
    };
    println!("{}", json!((&operator.endpoint, (0..pods).map(token).collect::<Vec<_>>())));
    let fleet = operator.fleet.clone();
    tokio::spawn(async move {
        loop {
            fleet.lock().take_statuses(false, Timestamp::now());
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    });
    std::io::stdin().lines().zip(1..).for_each(|(_, generation)| edit(generation));
}

#[derive(Default)]
struct Seen {
    plans: Mutex<Vec<Instant>>,
    pauses: AtomicUsize,
}

async fn be_sidecar(
    pod: usize,
    operator: Arc<(Connector, String, Semaphore)>,
    token: String,
    seen: Arc<Seen>,
) {
    let (outbox, messages) = mpsc::channel(64);
    let send = async |message: FromSidecar| _ = outbox.send(message.into_wire()).await;
    send(FromSidecar::Hello(Hello {
        version: VERSION.into(),
        has_regulars: true,
        ..Hello::default()
    }))
    .await;
    let mut request = tonic::Request::new(ReceiverStream::new(messages));
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    let turn = operator.2.acquire().await;
    let mut client = operator.0.connect(&operator.1).await.unwrap();
    let mut inbox = client.attach(request).await.unwrap().into_inner();
    drop(turn);

    let is_flooded = (pod / PODS_PER_POLICY).is_multiple_of(10);
    let gap = if is_flooded { NEWS_GAP } else { Duration::from_secs(1) };
    let mut ticks =
        tokio::time::interval_at(tokio::time::Instant::now() + gap.mul_f64(rand::random()), gap);
    let (mut epoch, mut tick) = (0, 0);
    loop {
        tokio::select! {
            message = inbox.message() => match message.ok().flatten().map(|m| ToSidecar::from_wire(m).unwrap().unwrap()) {
                Some(ToSidecar::Push(push)) => {
                    seen.plans.lock().unwrap().extend(push.plan.map(|_| Instant::now()));
                    epoch = push.epoch;
                    send(FromSidecar::Ack { epoch, error: None }).await;
                }
                Some(ToSidecar::Shares { serial, .. }) => send(FromSidecar::SharesAck(serial)).await,
                Some(ToSidecar::News(news)) => _ = seen.pauses.fetch_add(news.pauses.len(), Relaxed),
                Some(_) => {}
                None => return,
            },
            _ = ticks.tick() => {
                tick += 1;
                if !is_flooded || tick % 5 == 0 {
                    send(FromSidecar::Report { epoch, report: report(is_flooded) }).await;
                }
                send(FromSidecar::News(spends(if is_flooded { 100 } else { 3 }))).await;
            }
        }
    }
}

fn report(is_pressed: bool) -> Report {
    let usual = rand::random_range(100.0..200.0);
    Report {
        interval: Duration::from_secs(1),
        forwarded: usual as u64,
        completed: usual as u64,
        cpu: Some(0.3),
        demand: Demand {
            usual,
            returning: 0.0,
            other: if is_pressed { 8000.0 } else { 0.0 },
            ..Demand::default()
        },
        asked: vec![("search".into(), rand::random_range(5.0..15.0))],
        is_pressed,
        ..Report::default()
    }
}

fn spends(heavy: usize) -> News {
    let spend = |limit: &str, key| Spend {
        limit: limit.into(),
        key,
        thousandths: 2000,
        age: Duration::ZERO,
    };
    let keyed = (0..heavy).map(|_| spend("per-ip", Tag(rand::random_range(1..1000))));
    News { spends: keyed.chain([spend("search", Tag::EVERYONE)]).collect(), ..News::default() }
}

async fn await_plans(seen: &Seen, pods: usize) -> Vec<Instant> {
    while seen.plans.lock().unwrap().len() < pods {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    std::mem::take(&mut seen.plans.lock().unwrap())
}

async fn measure(pods: usize) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(AS_OPERATOR, pods.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let (mut child, mut line) = (command.spawn().unwrap(), String::new());
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let (endpoint, tokens): (Operator, Vec<String>) = serde_json::from_str(&line).unwrap();
    let operator =
        Arc::new((Connector::new(&endpoint).unwrap(), endpoint.address, Semaphore::new(64)));
    let seen = Arc::<Seen>::default();
    for (pod, token) in tokens.into_iter().enumerate() {
        tokio::spawn(be_sidecar(pod, operator.clone(), token, seen.clone()));
    }
    await_plans(&seen, pods).await;

    tokio::time::sleep(Duration::from_secs(5)).await;
    let before = cpu_seconds(child.id());
    tokio::time::sleep(STEADY).await;
    let cores = (cpu_seconds(child.id()) - before) / STEADY.as_secs_f64();
    assert!(seen.pauses.load(Relaxed) > 0);

    let edited = Instant::now();
    writeln!(child.stdin.as_mut().unwrap()).unwrap();
    let reached = await_plans(&seen, pods).await[pods * 99 / 100 - 1] - edited;
    let (policies, memory) = (pods / PODS_PER_POLICY, mebibytes(child.id(), "VmHWM"));
    println!("| {pods} | {policies} | {cores:.2} | {memory:.0} MiB | {} ms |", reached.as_millis());
    drop(child.stdin.take());
    child.wait().unwrap();
}

fn main() {
    weir_sidecar::raise_open_file_limit();
    if let Ok(pods) = std::env::var(AS_OPERATOR) {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        return runtime.unwrap().block_on(be_operator(pods.parse().unwrap()));
    }
    let given: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    println!("| Sidecars | Policies | Cores | Peak memory | An edit of all reaches 99% |");
    println!("|---|---|---|---|---|");
    for pods in if given.is_empty() { vec![500, 1000, 2500, 5000] } else { given } {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(measure(pods));
    }
}
