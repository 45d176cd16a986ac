//! Turns running counts into a report each second.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use weir_limiter::fleet::Demand;
use weir_limiter::insight::Harm;
use weir_limiter::{LimitCounts, LimitReport, Report};

use super::Stats;
use super::cpu::{Processes, node_cores};
use super::histogram::Snapshot;
use crate::AppProcesses;
use crate::admission::Admission;

const INTERVAL: Duration = Duration::from_secs(1);
const MEASURE_USERS_EVERY: Duration = Duration::from_secs(30);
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
    measured_users_at: Instant,
    /// As of the last report. A restart leaves it, so that no page goes untold.
    harm: Harm,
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
    demand: Demand,
    has_regulars: bool,
    limits: Vec<LimitCounts>,
    asked: Vec<(String, f64)>,
}

impl Sample {
    fn take(stats: &Stats, admission: &Admission, app: Option<AppProcesses>) -> Self {
        let (demand, has_regulars) = admission.gate.demand();
        Self {
            demand,
            has_regulars,
            limits: admission.gate.limit_counts(),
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
            told_cpu: None,
            node_cores: node_cores(),
            measured_users_at: Instant::now(),
            harm: Harm::default(),
            foreign_traffic: Lately::default(),
            bypass: Lately::default(),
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
        let told = self.told_cpu.filter(|(at, _)| now.at - *at < SHOW_TOLD_CPU).map(|it| it.1);
        *self.stats.app_cpu.lock() = cpu.or(told);

        let asked = |(name, total): &(String, f64)| {
            let before = then.asked.iter().find(|(old, _)| old == name);
            (name.clone(), total - before.map_or(0.0, |(_, total)| *total))
        };
        let limit = |counts: &LimitCounts| {
            let before = then.limits.iter().find(|old| old.name == counts.name).unwrap_or(counts);
            let refused =
                (counts.refused + counts.shadowed).saturating_sub(before.refused + before.shadowed);
            let consumed = counts.consumed - before.consumed;
            (refused > 0 || consumed > 0.0).then(|| LimitReport {
                name: counts.name.to_string(),
                consumed,
                refused,
            })
        };
        let (gate, moment) = (&self.admission.gate, self.admission.now());
        let measures_users =
            now.forwarded > then.forwarded && now.at - self.measured_users_at > MEASURE_USERS_EVERY;
        if measures_users {
            self.measured_users_at = now.at;
        }
        let latency = now.latency.percentile_since(95, &then.latency);
        *self.stats.latency_p95.lock() = latency;
        let harm = gate.harm();
        Report {
            harm: harm.since(std::mem::replace(&mut self.harm, harm)),
            samples: gate.take_samples(moment),
            latency_p99: now.latency.percentile_since(99, &then.latency),
            queue_wait_p99: now.queue_wait.percentile_since(99, &then.queue_wait),
            limits: now.limits.iter().filter_map(limit).collect(),
            reading: gate.reading(),
            capacity: gate.capacity(moment),
            untrusted_proxy: gate.untrusted_proxy(moment),
            never_verifies: gate.never_verifies(),
            normal_user: measures_users.then(|| gate.normal_user(moment)).flatten(),
            demand: now.demand.since(then.demand),
            asked: now.asked.iter().map(asked).collect(),
            is_pressed: gate.is_under_pressure(moment),
            has_regulars: now.has_regulars,
            kernel_trouble: self
                .stats
                .kernel
                .lock()
                .as_ref()
                .and_then(|state| state.trouble.clone()),
            store_trouble: self.admission.store.trouble(),
            interval,
            forwarded: now.forwarded - then.forwarded,
            completed: now.completed - then.completed,
            refused: now.refused - then.refused,
            in_flight: self.stats.in_flight.total() as u32,
            connections: self.stats.connections.total() as u32,
            latency,
            queue_wait: now.queue_wait.percentile_since(95, &then.queue_wait),
            cpu,
            cpu_window: None,
            node_cores: self.node_cores,
            secret_trouble: self.stats.secret_trouble.lock().clone(),
            foreign_traffic: self
                .foreign_traffic
                .hear(self.stats.foreign_traffic.lock().take(), now.at),
            bypass: self.bypass.hear(self.stats.bypass.lock().take(), now.at),
            app_trouble: self.stats.app_trouble.lock().clone(),
            capture_trouble: self.stats.capture_trouble.lock().clone(),
        }
    }
}
