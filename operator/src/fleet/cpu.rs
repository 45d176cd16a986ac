//! Where each pod's CPU comes from, and what status says when nothing gives it.

use std::collections::HashMap;

use weir_control::CpuSample;
use weir_limiter::Plan;
use weir_limiter::plan::{Cpu, Mode};
use weir_protocol::ToSidecar;

use super::{Fleet, Labels, Namespace, Pod, holder, selecting};

pub(super) fn is_retuned(plan: &Plan) -> bool {
    plan.mode == Mode::Enforce && plan.pod_rate().is_some()
}

impl Fleet {
    /// Whether the policy of a pod that is about to be created writes `feedback.cpu`.
    pub fn wants_cpu(&self, namespace: &str, labels: &Labels) -> bool {
        self.namespaces.get(namespace).is_some_and(|Namespace { policies, .. }| {
            let names = selecting(policies, labels, true);
            holder(policies, &names).is_some_and(|(name, _)| policies[name].writes_cpu)
        })
    }

    /// Those with a pod that has a policy, and whose sidecar cannot see its app.
    pub fn namespaces_needing_cpu(&self) -> Vec<String> {
        let needs =
            |pod: &Pod| pod.session.is_some() && !pod.object.sees_app() && !pod.policies.is_empty();
        let needing = self.namespaces.iter().filter(|(_, it)| it.pods.values().any(needs));
        needing.map(|(name, _)| name.clone()).collect()
    }

    /// Samples by the name of their pod. An error says what the cluster lacks.
    pub fn hear_cpu(&mut self, name: &str, read: Result<Vec<(String, CpuSample)>, &'static str>) {
        let Some(namespace) = self.namespaces.get_mut(name) else { return };
        let trouble = read.as_ref().err().copied();
        let samples: HashMap<_, _> = read.into_iter().flatten().collect();
        for Pod { object, session, .. } in namespace.pods.values_mut() {
            if let Some((session, sample)) = session.as_mut().zip(samples.get(&object.name)) {
                session.sampled_cpu.hear(*sample);
                session.line.iter().for_each(|line| line.send(ToSidecar::AppCpu(sample.cores)));
            }
        }
        if std::mem::replace(&mut namespace.metrics_trouble, trouble) != trouble {
            self.mark_namespace_stale(name);
        }
    }
}

/// Why a pod has no CPU feedback, and the ways to get it.
pub(super) fn lack(pod: &Pod, namespace: &Namespace) -> Option<String> {
    let trouble = namespace.metrics_trouble.filter(|_| !pod.object.sees_app())?;
    Some(format!(
        "CPU feedback is off, since the cluster {trouble}: install metrics-server, or annotate the \
         pods weir.dev/app-cpu=enabled to share their processes with the sidecar"
    ))
}

pub(super) fn advice(plan: &Plan, pod: &Pod) -> Option<&'static str> {
    let is_share = matches!(plan.feedback.cpu_above, Cpu::Share(_));
    (is_share && pod.object.cpu_limit.is_none()).then_some(
        "the app has no CPU limit, so feedback.cpu.above is a share of the node's cores; \
         set a limit, or give the threshold in cores",
    )
}
