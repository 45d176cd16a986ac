//! One workload's demand, as autoscalers and advice see it.

use serde::{Deserialize, Serialize};
use weir_control::{DemandPods, PodDemand};

/// The weight of the latest second. An HPA acts on any one reading, and pages come in bursts.
const SMOOTHING: f64 = 1.0 / 6.0;
/// Pods' worth of demand that is worth a word, if it is not counted.
const WORTH_SAYING: f64 = 0.25;

/// The pods that real users' demand would fill.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkloadDemand {
    pub namespace: String,
    pub policy: String,
    /// As `Kind/name`. It is empty unless the policy is a fallback.
    #[serde(default)]
    pub workload: String,
    pub pods: f64,
}

impl WorkloadDemand {
    /// Kind and name are apart, since no label selector can hold a slash.
    pub fn labels(&self) -> Vec<(&'static str, String)> {
        let mut labels =
            vec![("namespace", self.namespace.clone()), ("policy", self.policy.clone())];
        if let Some((kind, name)) = self.workload.split_once('/') {
            labels.extend([("kind", kind.into()), ("workload", name.into())]);
        }
        labels
    }
}

#[derive(Debug, Default)]
pub(super) struct Demand {
    /// `None` while no pod reports, or none knows its capacity.
    smoothed: Option<DemandPods>,
    /// It follows `smoothed` in steps, while enough is left out.
    pub(super) left_out: Option<DemandPods>,
}

/// What a workload's pods have reported in the last second.
#[derive(Default)]
pub(super) struct Reports {
    pub(super) heard: Vec<PodDemand>,
    /// Pods that serve and have not reported. They are taken to be like the others.
    pub(super) unheard: usize,
}

impl Demand {
    pub(super) fn pods(&self) -> Option<f64> {
        self.smoothed.map(|demand| demand.counted)
    }

    /// More than `most` pods would be of no use.
    pub(super) fn review(&mut self, reports: &Reports, stranger_pods: Option<u32>, most: f64) {
        let heard = reports.heard.len() as f64;
        self.smoothed = (heard > 0.0).then(|| {
            let latest = DemandPods::of(reports.heard.iter().copied(), stranger_pods);
            let counted = (latest.counted * (1.0 + reports.unheard as f64 / heard)).min(most);
            let usual = self.smoothed.unwrap_or(DemandPods { counted, ..DemandPods::default() });
            let smoothed = |usual: f64, latest: f64| usual + (latest - usual) * SMOOTHING;
            DemandPods {
                counted: smoothed(usual.counted, counted),
                strangers: smoothed(usual.strangers, latest.strangers),
                left_out: smoothed(usual.left_out, latest.left_out),
            }
        });
        let least = if self.left_out.is_some() { WORTH_SAYING / 2.0 } else { WORTH_SAYING };
        let now = self.smoothed.filter(|demand| demand.left_out > least);
        let has_moved = match now.zip(self.left_out) {
            Some((now, said)) => !(0.7..1.3).contains(&(now.strangers / said.strangers)),
            None => now != self.left_out,
        };
        self.left_out = if has_moved { now } else { self.left_out };
    }
}
