//! The rate that a real sidecar admits under overload, against the configured one.
//!
//! The app notes when each request arrives. The first seconds, which spend the burst, are left out.
//! Arguments narrow it to some of the rates.
#![allow(clippy::unwrap_used)]

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use weir_tests::programs::sidecar_in_process;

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
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sidecar = sidecar_in_process(spec, listener.local_addr().unwrap(), directory.path());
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
    weir_sidecar::raise_open_file_limit();
    println!(
        "| Configured | `tokenBucket` | per-IP limit | `Elastic` queue | `Strict` queue |\n|---|---|---|---|---|"
    );
    let named: Vec<f64> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    for rate in RATES.into_iter().filter(|rate| named.is_empty() || named.contains(rate)) {
        let burst = (rate / 2.0).max(2.0) as u32;
        print!("| {rate}/s |");
        for spec in [
            format!("tokenBucket: {{rate: {rate}/s, burst: {burst}}}"),
            format!("limits: [{{name: a, per: [IP], rate: {rate}/s, burst: {burst}}}]"),
            format!("leakyBucket: {{rate: {rate}/s}}"),
            format!("leakyBucket: {{rate: {rate}/s, pacing: Strict}}"),
        ] {
            // A strict queue that runs empty never catches up, so it gets 30 ms of waiting requests.
            let seconds = if spec.contains("Strict") { 0.03 } else { 0.01 };
            let connections = (rate * seconds).max(8.0) as usize;
            print!(" {:+.2}% |", (admitted(&spec, connections).await / rate - 1.0) * 100.0);
        }
        println!();
    }
}
