//! Keeps a measured Q in a file, so that it outlasts a restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use tracing::{info, warn};
use weir_limiter::fleet::News;
use weir_limiter::{Basis, Plan};

use crate::admission::Admission;

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Kept {
    #[serde(deserialize_with = "above_zero")]
    per_pod: f64,
    /// The written Q that it was learned from. Writing another begins anew.
    start: Option<f64>,
}

fn above_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let rate = f64::deserialize(deserializer)?;
    if rate > 0.0 { Ok(rate) } else { Err(D::Error::custom("perPod must be above 0")) }
}

fn start(plan: &Plan) -> Option<f64> {
    plan.learning?.start
}

/// Puts what the file holds in force, and returns the task that keeps it current.
pub(crate) fn keep(file: Option<PathBuf>, admission: Arc<Admission>) -> impl Future<Output = ()> {
    let text = file.as_ref().and_then(|file| std::fs::read(file).ok());
    let kept = text.and_then(|text| {
        let kept = serde_json::from_slice::<Kept>(&text);
        kept.inspect_err(|error| warn!(%error, "ignoring the file of the learned capacity")).ok()
    });
    let written = start(&admission.in_force().0);
    let mut q = kept.filter(|kept| written.is_none() || written == kept.start).map(|it| it.per_pod);
    admission.gate.hear(&News { capacity: q, ..News::default() }, admission.now());
    async move {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let plan = admission.in_force().0;
            let learned = plan.learning.and(admission.gate.capacity(admission.now()));
            let Some(per_pod) =
                learned.filter(|it| it.basis == Basis::Measured).map(|it| it.per_pod)
            else {
                continue;
            };
            if q.is_some_and(|q| (per_pod / q - 1.0).abs() < 0.05) {
                continue;
            }
            q = Some(per_pod);
            info!("the app's capacity is measured at {per_pod:.0}/s");
            let text =
                serde_json::to_string(&Kept { per_pod, start: start(&plan) }).unwrap_or_default();
            if let Some(Err(error)) = file.as_ref().map(|file| super::cache(file, &text)) {
                warn!(%error, "cannot keep the learned capacity");
            }
        }
    }
}
