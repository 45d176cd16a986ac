//! Turns running counts into a report each second.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use weir_limiter::Report;
use weir_limiter::fleet::Demand;

use super::Stats;
use super::cpu::{Processes, node_cores};
use super::histogram::Snapshot;
use crate::AppProcesses;
use crate::admission::Admission;

const INTERVAL: Duration = Duration::from_secs(1);
const REMEMBER_FOREIGN_TRAFFIC: Duration = Duration::from_secs(600);

pub(crate) struct Sampler {
    pub(crate) stats: Arc<Stats>,
    admission: Arc<Admission>,
    app: Option<AppProcesses>,
    node_cores: u32,
    last: Sample,
    foreign_traffic: Option<(Instant, String)>,
}

struct Sample {
    at: Instant,
    forwarded: u64,
    completed: u64,
    refused: u64,
    latency: Snapshot,
    queue_wait: Snapshot,
    processes: Option<Processes>,
    demand: Demand,
    has_regulars: bool,
    asked: Vec<(String, f64)>,
}

impl Sample {
    fn take(stats: &Stats, admission: &Admission, app: Option<AppProcesses>) -> Self {
        let (demand, has_regulars) = admission.gate.demand();
        Self {
            demand,
            has_regulars,
            asked: admission.gate.asked(),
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
            last: Sample::take(&stats, &admission, app),
            admission,
            stats,
            app,
            node_cores: node_cores(),
            foreign_traffic: None,
        }
    }

    /// Begins the interval anew, so that the next report shows only what follows a change.
    pub(crate) fn restart(&mut self) {
        self.last = Sample::take(&self.stats, &self.admission, self.app);
    }

    /// Safe to cancel.
    pub(crate) async fn next_report(&mut self) -> Report {
        tokio::time::sleep_until(self.last.at + INTERVAL).await;
        let then =
            std::mem::replace(&mut self.last, Sample::take(&self.stats, &self.admission, self.app));
        let now = &self.last;
        let interval = now.at - then.at;
        let cpu = (now.processes.as_ref().zip(then.processes.as_ref()))
            .map(|(now, then)| now.seconds_since(then) / interval.as_secs_f64());
        *self.stats.app_cpu.lock() = cpu;
        // The first account is kept, or a scanner could make status change each second.
        self.foreign_traffic.take_if(|(at, _)| now.at - *at > REMEMBER_FOREIGN_TRAFFIC);
        if let Some((at, what)) = self.stats.foreign_traffic.lock().take() {
            self.foreign_traffic.get_or_insert((at, what)).0 = at;
        }
        let asked = |(name, total): &(String, f64)| {
            let before = then.asked.iter().find(|(old, _)| old == name);
            (name.clone(), total - before.map_or(0.0, |(_, total)| *total))
        };
        Report {
            demand: now.demand.since(then.demand),
            asked: now.asked.iter().map(asked).collect(),
            is_pressed: self.admission.gate.is_under_pressure(self.admission.now()),
            has_regulars: now.has_regulars,
            store_trouble: self.admission.store.trouble(),
            interval,
            forwarded: now.forwarded - then.forwarded,
            completed: now.completed - then.completed,
            refused: now.refused - then.refused,
            in_flight: self.stats.in_flight() as u32,
            connections: self.stats.connections() as u32,
            latency: now.latency.p95_since(&then.latency),
            queue_wait: now.queue_wait.p95_since(&then.queue_wait),
            cpu,
            node_cores: self.node_cores,
            secret_trouble: self.stats.secret_trouble.lock().clone(),
            foreign_traffic: self.foreign_traffic.as_ref().map(|(_, what)| what.clone()),
        }
    }
}
