//! The sidecar's metrics, read from its counters at each scrape.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use weir_limiter::Basis;
use weir_limiter::insight::{Calls, Harm};
use weir_limiter::{BURST_USE_BOUNDS, Class, LimitCounts, MAX_CLIENTS, PerClass};

use crate::admission::Admission;
use crate::load::{Cut, Histogram, Stats};
use crate::memory::Budget;

const BOUNDS_IN_SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub(super) struct Metrics {
    pub(super) admission: Arc<Admission>,
    pub(super) stats: Arc<Stats>,
    pub(super) budget: Arc<Budget>,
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
        self.scaled_histogram(name, help, histogram, 1.0)
    }

    /// For one whose durations were recorded at `scale` times their length.
    fn scaled_histogram(
        &mut self,
        name: &str,
        help: &str,
        histogram: &Histogram,
        scale: f64,
    ) -> fmt::Result {
        let snapshot = histogram.snapshot();
        let mut counted = 0;
        let buckets = BOUNDS_IN_SECONDS.into_iter().chain([f64::INFINITY]).map(|bound| {
            let edge = Duration::try_from_secs_f64(bound).unwrap_or(Duration::MAX);
            let below = snapshot.count_below(edge);
            ((bound / scale * 1e9).round() / 1e9, below - std::mem::replace(&mut counted, below))
        });
        let buckets: Vec<_> = buckets.collect();
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(
            snapshot.sum.as_secs_f64() / scale,
            counted,
            &buckets,
            None,
        )
    }

    /// One family, with a series for each limit that has tokens.
    fn by_dimension(
        &mut self,
        (name, help, kind): (&str, &str, MetricType),
        limits: &[LimitCounts],
        encode: impl Fn(&mut MetricEncoder, &LimitCounts) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        limits.iter().try_for_each(|limit| {
            let Some(dimension) = limit.dimension.as_deref() else { return Ok(()) };
            encode(
                &mut family.encode_family(&[("limit", &*limit.name), ("dimension", dimension)])?,
                limit,
            )
        })
    }

    fn harm(&mut self, harm: Harm) -> fmt::Result {
        let families: [(_, _, &[_], _); 2] = [
            (
                "pages",
                "Real users' pages, by what became of them.",
                &["whole", "delayed", "broken"],
                0,
            ),
            ("api_calls", "Requests of known API clients.", &["served", "refused"], 3),
        ];
        for (name, help, outcomes, first) in families {
            let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (rung, counts) in harm.by_rung() {
                for (outcome, count) in outcomes.iter().zip(&counts.to_array()[first..]) {
                    let labels = [("rung", rung), ("outcome", outcome)];
                    family
                        .encode_family(&labels)?
                        .encode_counter::<NoLabelSet, _, f64>(count, None)?;
                }
            }
        }
        Ok(())
    }

    fn calls<'v>(
        &mut self,
        label: &str,
        help: &str,
        values: impl IntoIterator<Item = (&'v str, Calls)>,
    ) -> fmt::Result {
        let name = format!("{label}_calls");
        let mut family = self.0.encode_descriptor(&name, help, None, MetricType::Counter)?;
        for (value, calls) in values {
            for (outcome, count) in [("served", calls.served), ("refused", calls.refused)] {
                family
                    .encode_family(&[(label, value), ("outcome", outcome)])?
                    .encode_counter::<NoLabelSet, _, u64>(&(count as u64), None)?;
            }
        }
        Ok(())
    }

    fn limits(&mut self, limits: &[LimitCounts]) -> fmt::Result {
        let family = ("tokens_consumed", "Tokens spent, less refunds.", MetricType::Counter);
        self.by_dimension(family, limits, |to, l| {
            to.encode_counter::<NoLabelSet, _, f64>(&l.consumed, None)
        })?;
        let family = ("ran_dry", "Spends that took the last token.", MetricType::Counter);
        self.by_dimension(family, limits, |to, l| {
            to.encode_counter::<NoLabelSet, _, u64>(&l.ran_dry, None)
        })?;
        let family = (
            "burst_use_ratio",
            "The share of the burst that is gone after a spend.",
            MetricType::Histogram,
        );
        self.by_dimension(family, limits, |to, limit| {
            let buckets: Vec<_> = BURST_USE_BOUNDS
                .into_iter()
                .zip(limit.burst_use)
                .chain([(f64::INFINITY, 0)])
                .collect();
            // Each spend is taken to be in the middle of its bucket.
            let sum = buckets
                .iter()
                .filter(|(_, n)| *n > 0)
                .map(|(edge, n)| (edge - 0.125) * *n as f64)
                .sum();
            to.encode_histogram::<NoLabelSet>(sum, limit.burst_use.iter().sum(), &buckets, None)
        })?;
        let keyed: Vec<_> =
            limits.iter().filter(|limit| limit.table_fill.is_some()).cloned().collect();
        let family =
            ("table_fill_ratio", "The share of a limit's table that is in use.", MetricType::Gauge);
        self.by_dimension(family, &keyed, |to, l| {
            to.encode_gauge(&l.table_fill.unwrap_or_default())
        })?;

        let help = "Requests refused, by what refused them and by the caller's class.";
        let mut family =
            self.0.encode_descriptor("refusals_by_class", help, None, MetricType::Counter)?;
        for (limit, class) in limits.iter().flat_map(|limit| Class::ALL.map(|class| (limit, class)))
        {
            let labels = [("limit", &*limit.name), ("class", class.as_str())];
            family
                .encode_family(&labels)?
                .encode_counter::<NoLabelSet, _, u64>(&limit.refused_by_class[class], None)?;
        }
        Ok(())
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
        let help = "Requests with a new key that found its table full.";
        page.counters("table_overflows", help, "limit", by_limit(|l| l.overflows))?;
        page.limits(&counts.limits)?;
        page.harm(self.admission.gate.harm())?;
        let calls = self.admission.gate.call_harm(self.admission.now());
        page.calls("priority", "Requests of known API clients.", calls.by_priority())?;
        page.calls("tenant", "The same, for tenants that were lately refused.", calls.by_tenant())?;
        let hanging = self.admission.gate.hanging_routes();
        let help = "Routes whose calls have stopped coming back.";
        page.gauge("routes_hanging", help, f64::from(hanging.free + hanging.held))?;
        page.gauge("routes_held", "Those of them that are held back.", f64::from(hanging.held))?;
        let help = "Connections closed so that their callers find a pod with room.";
        page.counter("connections_sent_away", help, stats.sent_away.get())?;
        let help = "The limiter's own time for a decision, on a sample.";
        page.scaled_histogram("decision_seconds", help, &stats.decision_time, 1e3)?;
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
        let last = counts.last_place;
        page.gauge(
            "line_length",
            "Visitors who wait in line, for all pods of the app.",
            last.map_or(0.0, |it| it.number.into()),
        )?;
        page.gauge(
            "line_wait_seconds",
            "The estimate for a visitor who comes now.",
            last.map_or(0.0, |it| it.seconds.into()),
        )?;
        page.counter(
            "queue_evictions",
            "Requests that made room for a better one.",
            counts.evictions,
        )?;
        page.counter("bans", "Clients banned for their behaviour.", counts.bans)?;
        page.gauge("clients", "Clients with a history.", counts.clients as f64)?;
        page.gauge(
            "clients_fill_ratio",
            "The share of their table that is in use.",
            counts.clients as f64 / MAX_CLIENTS as f64,
        )?;
        let help = "Requests that the app is taken to work on at once.";
        page.gauge("learned_concurrency", help, counts.learned_concurrency.map(f64::from))?;
        page.gauge("queue_length", "Requests waiting.", counts.waiting as f64)?;
        page.histogram("queue_wait_seconds", "Wait of admitted requests.", &stats.queue_wait)?;

        page.histogram("app_latency_seconds", "Time to the app's response head.", &stats.latency)?;
        page.counter("app_failures", "Requests that ended in 502 or 504.", stats.failed.get())?;
        page.gauge("app_cpu_cores", "CPU that the app uses.", *stats.app_cpu.lock())?;
        page.gauge("in_flight", "Requests that the app has.", stats.in_flight.total() as f64)?;
        page.gauge("connections", "Open client connections.", stats.connections.total() as f64)?;

        let help = "Slow bodies that are being kept from the app.";
        page.gauge("bodies_trickling", help, stats.trickling.total() as f64)?;
        let help = "The sidecar's memory, with what the kernel holds for its sockets.";
        page.gauge("memory_used_bytes", help, self.budget.used() as f64)?;
        let help = "The part of that which tables of clients and keys have grown to.";
        page.gauge("memory_tables_bytes", help, weir_limiter::table_memory() as f64)?;
        let help = "Past three quarters of this, the worst holders go.";
        page.gauge("memory_budget_bytes", help, self.budget.limit.bytes as f64)?;
        let help = "Requests refused because they could not be read in one way.";
        page.counter("malformed_requests", help, stats.malformed.get())?;
        let cuts = Cut::ALL.map(|cut| (cut.as_str(), stats.cuts[cut as usize].get()));
        page.counters("connection_cuts", "Connections and bodies given up on.", "reason", cuts)?;

        let store = &self.admission.store;
        if let Some(is_up) = store.is_up() {
            page.gauge("redis_up", "1 while Redis makes limits exact.", f64::from(is_up))?;
            page.histogram("redis_latency_seconds", "Round trips to Redis.", &store.latency)?;
            let help = "Requests that went by the pod's own count, for want of Redis.";
            page.counter("redis_fallbacks", help, store.fallbacks.get())?;
        }
        if let Some(kernel) = stats.kernel.lock().clone() {
            page.gauge(
                "kernel_drop_up",
                "1 while the kernel follows the sidecar's lists.",
                f64::from(kernel.trouble.is_none()),
            )?;
            let drops = [("listed", kernel.listed), ("ratePerIP", kernel.too_many_connections)];
            page.counters("kernel_drops", "Packets dropped in the kernel.", "reason", drops)?;
        }
        let gate = &self.admission.gate;
        page.gauge(
            "fleet_pods",
            "Pods that share the policy's limits.",
            f64::from(gate.shares().pods.max(1)),
        )?;
        let (plan, tuning) = (gate.in_force().0, gate.effective_tuning());
        let stages = gate.stages().unwrap_or_default();
        let learned = plan.learning.and(gate.capacity(self.admission.now()));
        let help = "Q, in requests of the usual mix a second, where it is learned.";
        page.gauge("learned_capacity", help, learned.map(|learned| learned.per_pod))?;
        let help = "1 once that Q is measured, and 0 while it is written or a lower bound.";
        let is_measured = learned.map(|learned| f64::from(learned.basis == Basis::Measured));
        page.gauge("learned_capacity_measured", help, is_measured)?;
        let rate = stages.pod_rate().map(|rate| rate * tuning.rate);
        page.gauge("effective_rate", "The pod's rate per second, after feedback.", rate)?;
        let burst = stages.token_bucket.map(|bucket| tuning.token_bucket(bucket).burst);
        page.gauge("effective_burst", "The pod's burst, after feedback.", burst)?;
        let room = stages.leaky_bucket.map(|queue| tuning.leaky_bucket(queue).capacity());
        page.gauge("queue_capacity", "Typical requests that can wait.", room)?;
        page.counter("retunes", "Changes of the rate or burst by feedback.", stats.retunes.get())?;
        page.counter("operator_streams", "Control streams opened.", stats.streams_opened.get())?;
        let help = "The policy in force, which is empty for none.";
        let labels = [
            ("policy", plan.policy.escape_default().to_string()),
            ("mode", format!("{:?}", plan.mode)),
        ];
        page.0
            .encode_descriptor("policy_info", help, None, MetricType::Gauge)?
            .encode_family(&labels)?
            .encode_gauge(&1i64)?;
        let help = "Policy files and pushes that could not be used.";
        page.counter("rejected_plans", help, stats.rejected_plans.get())?;
        let is_attached = f64::from(stats.is_attached.load(Relaxed));
        page.gauge("operator_attached", "1 while the control stream is up.", is_attached)
    }
}
