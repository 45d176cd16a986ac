//! Reads apps' CPU from the cluster's metrics API, for pods whose sidecars cannot see it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use weir_control::CpuSample;

use super::call;
use crate::control::Role;
use crate::fleet::{Fleet, moment};
use crate::inject::{KERNEL_NAME, SIDECAR_NAME, items, quantity};
use crate::survey::METRICS_GROUP;

/// A third of the time between a metrics server's samples.
const READ_EVERY: Duration = Duration::from_secs(5);
const READS_AT_ONCE: usize = 4;

/// Runs while this replica leads.
pub(super) async fn follow(
    client: Client,
    fleet: Arc<Mutex<Fleet>>,
    mut role: watch::Receiver<Role>,
) {
    let kind = GroupVersionKind::gvk(METRICS_GROUP, "v1beta1", "PodMetrics");
    let resource = ApiResource::from_gvk_with_plural(&kind, "pods");
    let read = async |namespace: String| {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
        let samples = match call(api.list(&ListParams::default())).await {
            Ok(pods) => Ok(Vec::from_iter(pods.iter().filter_map(sample))),
            Err(error) => Err(match error.downcast_ref() {
                Some(kube::Error::Api(status)) if status.code == 404 => "has no metrics API",
                _ => "has a metrics API that does not answer the operator",
            }),
        };
        fleet.lock().hear_cpu(&namespace, samples);
    };
    while role.wait_for(|role| *role == Role::Leader).await.is_ok() {
        let namespaces = fleet.lock().namespaces_needing_cpu();
        futures::stream::iter(namespaces).for_each_concurrent(READS_AT_ONCE, &read).await;
        tokio::time::sleep(READ_EVERY).await;
    }
}

/// With the pod's name. It counts the same containers as the app's limit does.
fn sample(pod: &DynamicObject) -> Option<(String, CpuSample)> {
    let apps = items(&pod.data["containers"])
        .filter(|it| it["name"] != SIDECAR_NAME && it["name"] != KERNEL_NAME);
    let cores =
        apps.map(|it| quantity::parse(it["usage"]["cpu"].as_str()?)).sum::<Option<f64>>()?;
    let ended: Timestamp = pod.data["timestamp"].as_str()?.parse().ok()?;
    let window: SignedDuration = pod.data["window"].as_str()?.parse().ok()?;
    Some((pod.name_any(), CpuSample { cores, ended: moment(ended), window: window.unsigned_abs() }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sample_counts_every_container_but_weirs() {
        let container = |name, cpu| json!({"name": name, "usage": {"cpu": cpu, "memory": "9Ki"}});
        let pod = json!({
            "metadata": {"name": "shop"},
            "timestamp": "1970-01-01T00:01:40Z",
            "window": "1m0.25s",
            "containers": [
                container("app", "250000000n"),
                container(SIDECAR_NAME, "900m"),
                container("logs", "250000u"),
            ],
        });
        let (name, got) = sample(&serde_json::from_value(pod).unwrap()).unwrap();
        assert_eq!((&*name, got.ended.as_nanos()), ("shop", 100_000_000_000));
        assert_eq!(got.window, Duration::from_millis(60_250));
        assert!((got.cores - 0.5).abs() < 1e-9, "{got:?}");
    }
}
