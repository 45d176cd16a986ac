//! The rate that a real sidecar admits under overload, against the configured one.
//!
//! The app notes when each request arrives. The first seconds, which spend the burst, are left out.
#![allow(clippy::unwrap_used)]

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use weir_sidecar::{Config, Forward, Sidecar, Source};

const RATES: [f64; 5] = [0.5, 10.0, 500.0, 5000.0, 20_000.0];
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(12);

async fn app(listener: TcpListener, arrivals: Arc<Mutex<Vec<Instant>>>) {
    while let Ok((mut socket, _)) = listener.accept().await {
        let arrivals = arrivals.clone();
        tokio::spawn(async move {
            let mut buffer = [0; 1024];
            while socket.read(&mut buffer).await.is_ok_and(|count| count > 0) {
                arrivals.lock().unwrap().push(Instant::now());
                _ = socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await;
            }
        });
    }
}

/// Asks again as soon as it is answered, or after a short rest if it was refused.
async fn client(address: SocketAddr) {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let mut buffer = [0; 1024];
    loop {
        socket.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        assert!(socket.read(&mut buffer).await.unwrap() > 0);
        if !buffer.starts_with(b"HTTP/1.1 204") {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

async fn admitted(spec: &str, connections: usize) -> f64 {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("policy.yaml");
    let head = "apiVersion: weir.dev/v1alpha1\nkind: RateLimitPolicy";
    std::fs::write(&path, format!("{head}\nspec: {{selector: {{matchLabels: {{a: b}}}}, {spec}}}"))
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sidecar = Sidecar::start(Config {
        secrets: None,
        forwards: vec![Forward {
            listen: "127.0.0.1:0".parse().unwrap(),
            upstream: listener.local_addr().unwrap(),
        }],
        admin: None,
        threads: NonZeroUsize::MIN,
        source: Source::File { path, cpu_limit: None },
        app: None,
        probes: Vec::new(),
    })
    .unwrap();
    let (arrivals, mut tasks) = (Arc::<Mutex<Vec<Instant>>>::default(), JoinSet::new());
    tasks.spawn(app(listener, arrivals.clone()));
    (0..connections).for_each(|_| _ = tasks.spawn(client(sidecar.addresses()[0])));
    tokio::time::sleep(WARM_UP).await;
    arrivals.lock().unwrap().clear();
    tokio::time::sleep(MEASURED).await;
    let arrivals = std::mem::take(&mut *arrivals.lock().unwrap());
    tasks.shutdown().await;
    (arrivals.len() - 1) as f64 / (arrivals[arrivals.len() - 1] - arrivals[0]).as_secs_f64()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!(
        "| Configured | `tokenBucket` | per-IP limit | `Elastic` queue | `Strict` queue |\n|---|---|---|---|---|"
    );
    for rate in RATES {
        let (burst, connections) = ((rate / 2.0).max(2.0) as u32, (rate / 100.0).max(8.0) as usize);
        print!("| {rate}/s |");
        for spec in [
            format!("tokenBucket: {{rate: {rate}/s, burst: {burst}}}"),
            format!("limits: [{{name: a, per: [IP], rate: {rate}/s, burst: {burst}}}]"),
            format!("leakyBucket: {{rate: {rate}/s}}"),
            format!("leakyBucket: {{rate: {rate}/s, pacing: Strict}}"),
        ] {
            print!(" {:+.2}% |", (admitted(&spec, connections).await / rate - 1.0) * 100.0);
        }
        println!();
    }
}
