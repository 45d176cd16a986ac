//! An app of known capacity: each request costs a set amount of CPU, or of a worker's time.
//!
//! `/healthz` and gRPC's health check are free. Every other path does the work and answers with
//! [`Totals`]. Those under `/heavy` keep a worker ten times as long.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, mpsc, oneshot};
use weir_policy::Span;

/// Requests that can wait for the worker; later ones wait to get in.
const BACKLOG: usize = 10_000;

#[derive(clap::Args, Clone, Debug)]
pub struct Options {
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// CPU time for each request, such as 4ms
    #[arg(long, value_name = "TIME")]
    pub cpu: Option<Span>,
    /// Use no more than this share of a core, as under a container's CPU limit
    #[arg(long, value_name = "CORES", default_value_t = 1.0)]
    pub cpu_limit: f64,
    /// Requests that it works on at once. As in many apps, a worker also reads the request's body
    #[arg(long, value_name = "N", requires = "latency", value_parser = clap::value_parser!(u16).range(1..))]
    pub workers: Option<u16>,
    /// A worker's time for each request, such as 10ms
    #[arg(long, value_name = "TIME", requires = "workers")]
    pub latency: Option<Span>,
    /// Exit when standard input closes
    #[arg(long, hide = true)]
    pub exit_with_parent: bool,
}

impl Default for Options {
    /// An app that does no work.
    fn default() -> Self {
        let listen = ([127, 0, 0, 1], 8080).into();
        Self {
            listen,
            cpu: None,
            cpu_limit: 1.0,
            workers: None,
            latency: None,
            exit_with_parent: false,
        }
    }
}

/// The app's own account of itself, since its start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub requests: u64,
    pub cpu_seconds: f64,
    pub uptime_seconds: f64,
}

struct App {
    started: Instant,
    requests: AtomicU64,
    worker: Option<mpsc::Sender<oneshot::Sender<()>>>,
    pool: Option<Arc<Pool>>,
}

struct Pool {
    latency: Duration,
    idle: Semaphore,
    /// When each idle worker was due to finish. Going on from there makes up for a late timer.
    free_since: Mutex<VecDeque<Instant>>,
}

impl Pool {
    async fn work(self: Arc<Self>, request: Request<Incoming>) {
        let arrived = Instant::now();
        let Ok(_worker) = self.idle.acquire().await else { return };
        let mut start =
            self.free_since.lock().pop_front().map_or(arrived, |free| free.max(arrived));
        let factor = if request.uri().path().starts_with("/heavy") { 10 } else { 1 };
        let mut body = request.into_body();
        while let Some(Ok(_)) = body.frame().await {
            start = Instant::now();
        }
        let end = start + self.latency * factor;
        tokio::time::sleep_until(end.into()).await;
        self.free_since.lock().push_back(end);
    }
}

fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

fn start_worker(cost: Duration, cpu_limit: f64) -> mpsc::Sender<oneshot::Sender<()>> {
    let (jobs, mut inbox) = mpsc::channel::<oneshot::Sender<()>>(BACKLOG);
    std::thread::spawn(move || {
        let mut next_start = Instant::now();
        while let Some(done) = inbox.blocking_recv() {
            std::thread::sleep(next_start.saturating_duration_since(Instant::now()));
            // Like a CFS quota, the limit allows a short run at full speed after a rest.
            let rested = Instant::now().checked_sub(Duration::from_millis(50));
            next_start = next_start.max(rested.unwrap_or(next_start)) + cost.div_f64(cpu_limit);
            let until = cpu_time(ClockId::ThreadCPUTime) + cost;
            while cpu_time(ClockId::ThreadCPUTime) < until {
                (0..2000u64).for_each(|step| _ = std::hint::black_box(step));
            }
            _ = done.send(());
        }
    });
    jobs
}

/// gRPC's `HealthCheckResponse { status: SERVING }`.
fn serving() -> Response<BoxBody<Bytes, Infallible>> {
    let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
    let body = Full::from(&[0, 0, 0, 0, 2, 8, 1][..])
        .with_trailers(std::future::ready(Some(Ok(trailers))));
    let mut response = Response::new(body.boxed());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

impl App {
    async fn answer(&self, request: Request<Incoming>) -> Response<BoxBody<Bytes, Infallible>> {
        if request.uri().path() == "/grpc.health.v1.Health/Check" {
            return serving();
        }
        if request.uri().path() == "/healthz" {
            return Response::new(Full::from("ok\n").boxed());
        }
        let totals = Totals {
            requests: self.requests.fetch_add(1, Relaxed) + 1,
            cpu_seconds: cpu_time(ClockId::ProcessCPUTime).as_secs_f64(),
            uptime_seconds: self.started.elapsed().as_secs_f64(),
        };
        if let Some(worker) = &self.worker {
            let (done, finished) = oneshot::channel();
            _ = worker.send(done).await;
            _ = finished.await;
        }
        if let Some(pool) = &self.pool {
            // As in most apps, the work goes on when the caller has left.
            _ = tokio::spawn(pool.clone().work(request)).await;
        }
        Response::new(Full::from(format!("{}\n", serde_json::json!(totals))).boxed())
    }
}

/// Serves for ever.
pub async fn serve(listener: TcpListener, options: &Options) -> Result<()> {
    ensure!((0.01..=1.0).contains(&options.cpu_limit), "--cpu-limit must be from 0.01 to 1");
    let worker = options.cpu.map(|Span(cost)| start_worker(cost, options.cpu_limit));
    let pool = options.workers.zip(options.latency).map(|(workers, Span(latency))| {
        Arc::new(Pool {
            latency,
            idle: Semaphore::new(workers.into()),
            free_since: Mutex::default(),
        })
    });
    let app = Arc::new(App { started: Instant::now(), requests: AtomicU64::new(0), worker, pool });
    let http = Builder::new(TokioExecutor::new());
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        _ = socket.set_nodelay(true);
        let app = app.clone();
        let service = service_fn(move |request| {
            let app = app.clone();
            async move { Ok::<_, Infallible>(app.answer(request).await) }
        });
        tokio::spawn(http.serve_connection(TokioIo::new(socket), service).into_owned());
    }
}

pub(crate) async fn run(options: Options) -> Result<()> {
    weir_sidecar::raise_open_file_limit();
    let mut terminate = signal(SignalKind::terminate())?;
    let socket = if options.listen.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    let listener =
        socket.bind(options.listen).and_then(|()| socket.listen(4096)).context("listening")?;
    writeln!(std::io::stdout(), "{}", listener.local_addr()?)?;
    let parent_gone =
        async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
    tokio::select! {
        result = serve(listener, &options) => result,
        _ = terminate.recv() => Ok(()),
        _ = parent_gone, if options.exit_with_parent => Ok(()),
    }
}
