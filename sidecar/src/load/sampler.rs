//! Turns running counts into a report each second.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use weir_limiter::{Report, Reporter};

use super::Stats;
use super::cpu::{Processes, node_cores};
use super::histogram::Snapshot;
use crate::AppProcesses;
use crate::admission::Admission;

const INTERVAL: Duration = Duration::from_secs(1);
const SHOW_TOLD_CPU: Duration = Duration::from_secs(30);
const REMEMBER_TRAFFIC: Duration = Duration::from_secs(600);

pub(crate) struct Sampler {
    pub(crate) stats: Arc<Stats>,
    admission: Arc<Admission>,
    app: Option<AppProcesses>,
    /// When the operator last gave the app's CPU, in cores.
    pub(crate) told_cpu: Option<(Instant, f64)>,
    node_cores: u32,
    last: Sample,
    reporter: Reporter,
    foreign_traffic: Lately,
    bypass: Lately,
}

/// The first account is kept, or a scanner could make status change each second.
#[derive(Default)]
struct Lately(Option<(Instant, String)>);

impl Lately {
    fn hear(&mut self, news: Option<(Instant, String)>, now: Instant) -> Option<String> {
        self.0.take_if(|(at, _)| now - *at > REMEMBER_TRAFFIC);
        if let Some((at, what)) = news {
            self.0.get_or_insert((at, what)).0 = at;
        }
        self.0.as_ref().map(|(_, what)| what.clone())
    }
}

struct Sample {
    at: Instant,
    forwarded: u64,
    completed: u64,
    refused: u64,
    latency: Snapshot,
    queue_wait: Snapshot,
    processes: Option<Processes>,
}

impl Sample {
    fn take(stats: &Stats, app: Option<AppProcesses>) -> Self {
        Self {
            processes: app.and_then(Processes::read),
            at: Instant::now(),
            forwarded: stats.forwarded.get(),
            completed: stats.completed.get(),
            refused: stats.refused.get(),
            latency: stats.latency.snapshot(),
            queue_wait: stats.queue_wait.snapshot(),
        }
    }
}

impl Sampler {
    pub(crate) fn new(
        stats: Arc<Stats>,
        admission: Arc<Admission>,
        app: Option<AppProcesses>,
    ) -> Self {
        Self {
            last: Sample::take(&stats, app),
            reporter: Reporter::new(&admission.gate, admission.now()),
            admission,
            stats,
            app,
            told_cpu: None,
            node_cores: node_cores(),
            foreign_traffic: Lately::default(),
            bypass: Lately::default(),
        }
    }

    /// Begins the interval anew, so that the next report shows only what follows a change.
    pub(crate) fn restart(&mut self) {
        self.last = Sample::take(&self.stats, self.app);
        self.reporter.restart(&self.admission.gate, self.admission.now());
    }

    /// Safe to cancel.
    pub(crate) async fn next_report(&mut self) -> Report {
        tokio::time::sleep_until(self.last.at + INTERVAL).await;
        let then = std::mem::replace(&mut self.last, Sample::take(&self.stats, self.app));
        let now = &self.last;
        let interval = now.at - then.at;
        let cpu = (now.processes.as_ref().zip(then.processes.as_ref()))
            .map(|(now, then)| now.seconds_since(then) / interval.as_secs_f64());
        let told = self.told_cpu.filter(|(at, _)| now.at - *at < SHOW_TOLD_CPU).map(|it| it.1);
        *self.stats.app_cpu.lock() = cpu.or(told);

        let latency = now.latency.percentile_since(95, &then.latency);
        *self.stats.latency_p95.lock() = latency;
        Report {
            latency_p99: now.latency.percentile_since(99, &then.latency),
            queue_wait_p99: now.queue_wait.percentile_since(99, &then.queue_wait),
            kernel_trouble: self
                .stats
                .kernel
                .lock()
                .as_ref()
                .and_then(|state| state.trouble.clone()),
            store_trouble: self.admission.store.trouble(),
            forwarded: now.forwarded - then.forwarded,
            completed: now.completed - then.completed,
            refused: now.refused - then.refused,
            in_flight: self.stats.in_flight.total() as u32,
            connections: self.stats.connections.total() as u32,
            latency,
            queue_wait: now.queue_wait.percentile_since(95, &then.queue_wait),
            cpu,
            node_cores: self.node_cores,
            secret_trouble: self.stats.secret_trouble.lock().clone(),
            foreign_traffic: self
                .foreign_traffic
                .hear(self.stats.foreign_traffic.lock().take(), now.at),
            bypass: self.bypass.hear(self.stats.bypass.lock().take(), now.at),
            app_trouble: self.stats.app_trouble.lock().clone(),
            capture_trouble: self.stats.capture_trouble.lock().clone(),
            ..self.reporter.report(&self.admission.gate, self.admission.now())
        }
    }
}
