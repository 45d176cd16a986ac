//! The tuner in a loop with the real gate and a model of a CPU-limited app.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_control::{CpuSample, Reason, SampledCpu, Tuner};
use weir_limiter::plan::{Cpu, Feedback, Mode, Pacing};
use weir_limiter::{Plan, Report, Tuning};

use crate::rig::*;

const CPU_LIMIT: f64 = 0.5;

fn balanced(capacity: f64) -> Plan {
    let queue = queue(0.85 * capacity, (32.0 / (0.85 * capacity)).max(0.1), Pacing::Elastic);
    let token_bucket = tokens(0.9 * capacity, 2.0 * capacity).token_bucket;
    Plan {
        token_bucket,
        feedback: Feedback { restates_default: true, ..Feedback::default() },
        ..queue
    }
}

struct Pod {
    plan: Plan,
    rig: Rig,
    tuner: Tuner,
    /// Requests a second that the app can answer.
    capacity: f64,
    backlog: f64,
    /// Whether a low-priority job soaks up all spare CPU.
    batch_job: bool,
    cpu_is_visible: bool,
    /// The seconds between samples of a metrics API, where CPU comes from one.
    sample_every: Option<usize>,
    sampled: SampledCpu,
    /// Each second's share of the CPU limit.
    used: Vec<f64>,
    connections: u32,
    noise: SmallRng,
    reasons: Vec<Reason>,
}

impl Pod {
    fn new(plan: Plan, capacity: f64, seed: u64) -> Self {
        Self {
            rig: Rig::new(plan.clone()),
            plan,
            tuner: Tuner::default(),
            capacity,
            backlog: 0.0,
            batch_job: false,
            cpu_is_visible: true,
            sample_every: None,
            sampled: SampledCpu::default(),
            used: Vec::new(),
            connections: 10,
            noise: SmallRng::seed_from_u64(seed),
            reasons: Vec::new(),
        }
    }

    /// One second of `demand`. Returns the share of its CPU limit that the app used.
    fn second(&mut self, demand: f64) -> f64 {
        let forwarded = self.rig.offer(demand, 1.0);
        let speed = self.capacity * self.noise.random_range(0.94..1.06);
        let completed = (self.backlog + forwarded as f64).min(speed).floor();
        self.backlog += forwarded as f64 - completed;
        let busy = completed / speed;
        let cpu = if self.batch_job { 1.0 } else { busy };
        let latency = 0.005 / (1.0 - busy).max(0.05) + self.backlog / speed;
        let mut report = Report {
            interval: Duration::from_secs(1),
            forwarded: forwarded as u64,
            completed: completed as u64,
            in_flight: self.backlog as u32,
            connections: self.connections,
            latency: Some(seconds(latency)),
            cpu: self.cpu_is_visible.then_some(cpu * CPU_LIMIT),
            node_cores: 8,
            ..Report::default()
        };
        self.used.push(cpu);
        if let Some(every) = self.sample_every {
            // A sample is some seconds old when it can first be read.
            if let Some(end) =
                self.used.len().checked_sub(7).filter(|it| *it > 0 && it % every == 0)
            {
                self.sampled.hear(CpuSample {
                    cores: mean(&self.used[end - every..end]) * CPU_LIMIT,
                    ended: START + seconds(end as f64),
                    window: seconds(every as f64),
                });
            }
            report.cpu = None;
            self.sampled.fill(&mut report, START + seconds(self.used.len() as f64));
        }
        let retunes = self.tuner.observe(&self.plan, &report, Some(CPU_LIMIT));
        self.reasons.extend(retunes.iter().map(|retune| retune.reason));
        self.rig.install(self.plan.clone(), self.tuner.tuning());
        cpu
    }

    /// The rate fraction and the CPU share in each second.
    fn run(&mut self, demand: f64, seconds: usize) -> (Vec<f64>, Vec<f64>) {
        (0..seconds).map(|_| (self.tuner.tuning().rate, self.second(demand))).unzip()
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[test]
fn the_rate_settles_within_15_seconds_stays_within_15_percent_and_recovers() {
    let cases = [(30.0, 3.0), (200.0, 1.2), (200.0, 3.0), (200.0, 5.0), (1000.0, 3.0)];
    for (seed, (capacity, overstated)) in cases.into_iter().cycle().take(15).enumerate() {
        let mut pod = Pod::new(balanced(capacity * overstated), capacity, seed as u64);
        pod.run(capacity * 0.2, 3);
        pod.run(capacity * overstated * 1.5, 15);
        let (rates, cpus) = pod.run(capacity * overstated * 1.5, 45);
        let level = mean(&rates);
        let worst = rates.iter().map(|rate| (rate / level - 1.0).abs()).fold(0.0, f64::max);
        assert!(worst < 0.15, "{capacity} x {overstated}: {rates:?}");
        assert!((0.58..0.71).contains(&mean(&cpus)), "{capacity} x {overstated}: {cpus:?}");

        pod.run(capacity * 0.2, 25);
        assert_eq!(pod.tuner.tuning(), Tuning::NONE);
        assert_eq!(pod.reasons.first(), Some(&Reason::CpuHigh));
        assert_eq!(pod.reasons.last(), Some(&Reason::Recovered));
    }
}

fn sampled_pods(overstated: f64) -> impl Iterator<Item = (usize, Pod)> {
    (0..12).map(move |seed| {
        let every = [15, 30, 60][seed % 3];
        let mut pod = Pod::new(balanced(200.0 * overstated), 200.0, seed as u64);
        pod.sample_every = Some(every);
        pod.run(40.0, 5 * seed);
        (every, pod)
    })
}

#[test]
fn samples_of_a_metrics_api_settle_the_rate_and_let_it_recover() {
    for (every, mut pod) in sampled_pods(1.2).chain(sampled_pods(3.0)) {
        pod.run(900.0, 2 * every + 7);
        assert!(pod.tuner.tuning().rate * pod.plan.pod_rate().unwrap() < 200.0, "every {every} s");
        // This app gives up on nothing that it was sent meanwhile.
        while pod.backlog > 0.0 {
            assert!(pod.used.len() < 1200);
            pod.second(900.0);
        }
        pod.run(900.0, 3 * every);
        let (_, cpus) = pod.run(900.0, 300);
        assert!((0.5..0.72).contains(&mean(&cpus)), "every {every} s: {cpus:?}");
        assert!(cpus.iter().all(|cpu| *cpu < 0.9), "every {every} s: {cpus:?}");
        pod.run(40.0, 30);
        assert_eq!(pod.tuner.tuning(), Tuning::NONE);
    }
}

#[test]
fn a_sample_from_a_quiet_time_cuts_no_burst_and_one_from_a_flood_cuts_nothing_after_it() {
    for (every, mut pod) in sampled_pods(1.0) {
        pod.run(1.0, 2 * every);
        pod.run(110.0, 3 * every);
        assert_eq!(pod.reasons, [], "every {every} s");
        pod.run(400.0, 2 * every);
        pod.run(40.0, 5);
        pod.reasons.clear();
        pod.run(40.0, 2 * every);
        assert!(!pod.reasons.contains(&Reason::CpuHigh), "every {every} s: {:?}", pod.reasons);
    }
}

#[test]
fn a_sampled_batch_job_costs_traffic_for_two_samples_at_most() {
    for (every, mut pod) in sampled_pods(1.0) {
        pod.run(100.0, 2 * every);
        pod.batch_job = true;
        let (rates, _) = pod.run(100.0, 10 * every);
        let cut = rates.iter().filter(|rate| **rate * 170.0 < 100.0).count();
        assert!(cut <= 2 * every, "every {every} s: {rates:?}");
        assert_eq!(pod.tuner.tuning(), Tuning::NONE);
    }
}

#[test]
fn an_app_that_stalls_between_samples_is_not_taken_to_be_idle() {
    let (_, mut pod) = sampled_pods(3.0).next().unwrap();
    while pod.tuner.tuning() == Tuning::NONE {
        pod.second(900.0);
    }
    let cut = pod.tuner.tuning().rate;
    pod.capacity = 20.0;
    assert!(pod.run(900.0, 14).0.iter().all(|rate| *rate <= cut));
}

#[test]
fn a_metrics_api_that_falls_silent_means_the_configured_rate() {
    let (_, mut pod) = sampled_pods(3.0).next().unwrap();
    pod.run(900.0, 60);
    assert!(pod.tuner.tuning().rate < 0.5);
    pod.sample_every = Some(usize::MAX);
    pod.run(900.0, 180);
    assert_eq!(pod.reasons.last(), Some(&Reason::SignalMissing));
}

#[test]
fn a_threshold_in_cores_ignores_the_limit() {
    let feedback = Feedback { cpu_above: Cpu::Cores(0.2), ..Feedback::default() };
    let mut pod = Pod::new(Plan { feedback, ..balanced(200.0) }, 200.0, 1);
    pod.run(400.0, 15);
    let cores = mean(&pod.run(400.0, 10).1) * CPU_LIMIT;
    assert!((0.16..0.205).contains(&cores), "{cores}");
}

#[test]
fn a_batch_job_does_not_cost_traffic_for_long() {
    let mut pod = Pod::new(balanced(200.0), 200.0, 1);
    pod.batch_job = true;
    pod.run(100.0, 4);
    assert!(pod.reasons.contains(&Reason::CutsIneffective), "{:?}", pod.reasons);
    assert!(pod.run(100.0, 60).0.iter().all(|rate| *rate == 1.0));
}

#[test]
fn a_warm_up_with_no_traffic_cuts_nothing() {
    let mut pod = Pod::new(balanced(200.0), 200.0, 1);
    pod.batch_job = true;
    pod.run(1.0, 30);
    assert_eq!(pod.reasons, []);
}

#[test]
fn a_flood_during_a_batch_job_is_still_cut() {
    let mut pod = Pod::new(balanced(600.0), 200.0, 1);
    pod.batch_job = true;
    pod.run(100.0, 10);
    pod.run(900.0, 30);
    let (rates, _) = pod.run(900.0, 60);
    assert!(mean(&rates) * 510.0 < 210.0, "{rates:?}");
    assert!(pod.backlog < 400.0, "{}", pod.backlog);
}

#[test]
fn latency_alone_holds_the_rate_near_capacity() {
    let feedback = Feedback { latency_above: Some(seconds(0.05)), ..Feedback::default() };
    let mut pod = Pod::new(Plan { feedback, ..balanced(600.0) }, 200.0, 1);
    pod.cpu_is_visible = false;
    pod.run(900.0, 20);
    let rate = mean(&pod.run(900.0, 30).0) * 510.0;
    assert!((140.0..200.0).contains(&rate), "{rate}");
    assert_eq!(pod.reasons[0], Reason::LatencyHigh);
}

#[test]
fn the_rate_never_falls_under_the_floor() {
    let mut pod = Pod::new(balanced(2000.0), 20.0, 1);
    assert_eq!(pod.run(2000.0, 5).0, [1.0, 0.1, 0.1, 0.1, 0.1]);
}

#[test]
fn a_missing_signal_means_the_configured_rate() {
    let mut pod = Pod::new(balanced(600.0), 200.0, 1);
    pod.run(900.0, 5);
    pod.cpu_is_visible = false;
    pod.second(900.0);
    assert_eq!(pod.tuner.tuning(), Tuning::NONE);
    assert_eq!(pod.reasons.last(), Some(&Reason::SignalMissing));
}

#[test]
fn connections_halve_the_burst_once_and_it_recovers_with_hysteresis() {
    let feedback = Feedback { connections_above: Some(100), ..Feedback::default() };
    let mut pod = Pod::new(Plan { feedback, ..balanced(200.0) }, 200.0, 1);
    for (connections, burst) in [(100, 1.0), (101, 0.5), (95, 0.5), (50, 1.0)] {
        pod.connections = connections;
        pod.run(20.0, 10);
        assert_eq!(pod.tuner.tuning(), Tuning { rate: 1.0, burst }, "{connections}");
    }
}

#[test]
fn shadow_mode_is_not_retuned() {
    let mut pod = Pod::new(Plan { mode: Mode::Shadow, ..balanced(600.0) }, 200.0, 1);
    pod.run(900.0, 5);
    assert_eq!(pod.reasons, []);
}

#[test]
fn an_edit_keeps_a_cut_rate_in_requests_per_second() {
    let mut tuner = Tuner::resuming(Tuning { rate: 0.4, burst: 1.0 });
    tuner.replan(&tokens(100.0, 1.0), &tokens(200.0, 1.0));
    assert_eq!(tuner.tuning().rate, 0.2);
    tuner.replan(&tokens(200.0, 1.0), &tokens(30.0, 1.0));
    assert_eq!(tuner.tuning().rate, 1.0);
}
