//! Whether an autoscaler that goes by CPU can ever fire, while feedback holds the CPU down.

use weir_limiter::Plan;
use weir_limiter::plan::Cpu;

use super::{AutoscalerObject, CpuTarget, PodObject};

/// An autoscaler does nothing until its metric is this far over its target.
const TOLERANCE: f64 = 1.1;

/// The cores at which it would add a pod.
fn trigger(target: &CpuTarget, pod: &PodObject) -> Option<f64> {
    let is_counted = |name: &String| target.container.as_ref().is_none_or(|only| only == name);
    let requests = pod.cpu_requests.iter().filter(|(name, _)| is_counted(name));
    let cores = target.amount.cores(requests.map(|(_, cores)| cores).sum());
    Some(cores * TOLERANCE).filter(|cores| *cores > 0.0)
}

pub(super) fn advice<'a>(
    mut autoscalers: impl Iterator<Item = &'a AutoscalerObject>,
    plan: &Plan,
    pod: &PodObject,
    node_cores: Option<u32>,
) -> Option<String> {
    let autoscaler =
        autoscalers.find(|autoscaler| Some(&autoscaler.workload) == pod.workload.as_ref())?;
    let held_at = match plan.feedback.cpu_above {
        Cpu::Cores(cores) => cores,
        Cpu::Share(share) => share * pod.cpu_limit.or(node_cores.map(f64::from))?,
    };
    let lowest =
        autoscaler.cpu.iter().filter_map(|target| trigger(target, pod)).reduce(f64::min)?;
    let never_fires =
        lowest >= held_at && plan.feedback.min_rate < 1.0 && !autoscaler.has_other_metrics;
    never_fires.then(|| {
        format!(
            "HorizontalPodAutoscaler {} can never add a pod: it needs {:.0}m of CPU, and \
             feedback.cpu.above holds the app under {:.0}m; scale on weir_demand_pods, or lower its target",
            autoscaler.name.name,
            lowest * 1e3,
            held_at * 1e3,
        )
    })
}
