//! The sidecar's metrics, read from its counters at each scrape.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use weir_limiter::{Class, LimitCounts, PerClass};

use crate::admission::Admission;
use crate::load::{Cut, Histogram, Stats};

const BOUNDS_IN_SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub(super) struct Metrics {
    pub(super) admission: Arc<Admission>,
    pub(super) stats: Arc<Stats>,
}

impl Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        metric.encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    fn counters<'v>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'v str, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        values.into_iter().try_for_each(|(value, count)| {
            family
                .encode_family(&[(label, value)])?
                .encode_counter::<NoLabelSet, _, u64>(&count, None)
        })
    }

    /// Left out when there is no value.
    fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) -> fmt::Result {
        let Some(value) = value.into() else { return Ok(()) };
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) -> fmt::Result {
        let snapshot = histogram.snapshot();
        let mut counted = 0;
        let buckets = BOUNDS_IN_SECONDS.into_iter().chain([f64::INFINITY]).map(|bound| {
            let edge = Duration::try_from_secs_f64(bound).unwrap_or(Duration::MAX);
            let below = snapshot.count_below(edge);
            (bound, below - std::mem::replace(&mut counted, below))
        });
        let buckets: Vec<_> = buckets.collect();
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(snapshot.sum.as_secs_f64(), counted, &buckets, None)
    }
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut page, stats) = (Page(encoder), &self.stats);
        let outcomes = [("forwarded", stats.forwarded.get()), ("refused", stats.refused.get())];
        page.counters("requests", "Requests, by what became of them.", "outcome", outcomes)?;

        let counts = self.admission.counts();
        let by_limit = |count: fn(&LimitCounts) -> u64| {
            counts.limits.iter().map(move |limit| (&*limit.name, count(limit)))
        };
        page.counters("refusals", "Requests refused.", "limit", by_limit(|l| l.refused))?;
        let help = "Requests that Shadow mode let through.";
        page.counters("shadow_refusals", help, "limit", by_limit(|l| l.shadowed))?;
        let help = "Requests counted with their network because a key table was full.";
        page.counters("table_overflows", help, "limit", by_limit(|l| l.overflows))?;
        let by_class =
            |counts: PerClass<u64>| Class::ALL.map(|class| (class.as_str(), counts[class]));
        let help = "Requests that the pod's stages admitted.";
        page.counters("class_admitted", help, "class", by_class(counts.admitted))?;
        page.counters(
            "class_refused",
            "Requests refused, by the caller's class.",
            "class",
            by_class(counts.refused),
        )?;
        page.gauge(
            "pressure",
            "1 while classes decide who is served.",
            f64::from(counts.is_under_pressure),
        )?;
        page.counter(
            "queue_evictions",
            "Requests that made room for a better one.",
            counts.evictions,
        )?;
        page.counter("bans", "Clients banned for their behaviour.", counts.bans)?;
        page.gauge("clients", "Clients with a history.", counts.clients as f64)?;
        let help = "Requests that the app is taken to work on at once.";
        page.gauge("learned_concurrency", help, counts.learned_concurrency.map(f64::from))?;
        page.gauge("queue_length", "Requests waiting.", counts.waiting as f64)?;
        page.histogram("queue_wait_seconds", "Wait of admitted requests.", &stats.queue_wait)?;

        page.histogram("app_latency_seconds", "Time to the app's response head.", &stats.latency)?;
        page.counter("app_failures", "Requests that ended in 502 or 504.", stats.failed.get())?;
        page.gauge("app_cpu_cores", "CPU that the app uses.", *stats.app_cpu.lock())?;
        page.gauge("in_flight", "Requests that the app has.", stats.in_flight() as f64)?;
        page.gauge("connections", "Open client connections.", stats.connections() as f64)?;

        let help = "Slow bodies that are being kept from the app.";
        page.gauge("bodies_trickling", help, stats.trickling.load(Relaxed) as f64)?;
        let cuts = Cut::ALL.map(|cut| (cut.as_str(), stats.cuts[cut as usize].get()));
        page.counters("connection_cuts", "Connections and bodies given up on.", "reason", cuts)?;

        let store = &self.admission.store;
        if let Some(is_up) = store.is_up() {
            page.gauge("redis_up", "1 while Redis makes limits exact.", f64::from(is_up))?;
            page.histogram("redis_latency_seconds", "Round trips to Redis.", &store.latency)?;
            let help = "Requests that went by the pod's own count, for want of Redis.";
            page.counter("redis_fallbacks", help, store.fallbacks.get())?;
        }
        let gate = &self.admission.gate;
        page.gauge(
            "fleet_pods",
            "Pods that share the policy's limits.",
            f64::from(gate.shares().pods.max(1)),
        )?;
        let (plan, tuning) = (gate.in_force().0, gate.effective_tuning());
        let rate = plan.pod_rate().map(|rate| rate * tuning.rate);
        page.gauge("effective_rate", "The pod's rate per second, after feedback.", rate)?;
        let burst = plan.token_bucket.map(|bucket| tuning.token_bucket(bucket).burst);
        page.gauge("effective_burst", "The pod's burst, after feedback.", burst)?;
        let help = "Policy files and pushes that could not be used.";
        page.counter("rejected_plans", help, stats.rejected_plans.get())?;
        let is_attached = f64::from(stats.is_attached.load(Relaxed));
        page.gauge("operator_attached", "1 while the control stream is up.", is_attached)
    }
}
