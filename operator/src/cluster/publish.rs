//! Writes what the fleet has to say: each policy's status, and an Event for retunes.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};
use weir_policy::RateLimitPolicy;

use super::admin::RetuneCounts;
use super::call;
use crate::command::Options;
use crate::control::Role;
use crate::fleet::{Fleet, Notice, StatusUpdate};

/// No policy's status is written more often than this.
const WRITE_EVERY: Duration = Duration::from_millis(500);
/// Longer than a sidecar takes to find a new leader.
const SETTLING_TIME: Duration = Duration::from_secs(8);
const WRITES_AT_ONCE: usize = 8;
const MANAGER: &str = "weir-operator";

pub(super) struct Publisher {
    client: Client,
    fleet: Arc<Mutex<Fleet>>,
    resource: ApiResource,
    recorder: Recorder,
    retunes: RetuneCounts,
}

impl Publisher {
    pub(super) fn new(
        client: Client,
        fleet: Arc<Mutex<Fleet>>,
        options: &Options,
        retunes: RetuneCounts,
    ) -> Self {
        let reporter =
            Reporter { controller: MANAGER.into(), instance: Some(options.pod_name.clone()) };
        let resource = ApiResource::erase::<RateLimitPolicy>(&());
        Self { recorder: Recorder::new(client.clone(), reporter), client, fleet, resource, retunes }
    }

    pub(super) async fn run(self, mut role: watch::Receiver<Role>) {
        while role.wait_for(|role| *role == Role::Leader).await.is_ok() {
            let began = Instant::now();
            while *role.borrow() == Role::Leader {
                self.publish(began.elapsed() < SETTLING_TIME).await;
                sleep(WRITE_EVERY).await;
            }
        }
    }

    async fn publish(&self, settling: bool) {
        let statuses = self.fleet.lock().take_statuses(settling, Timestamp::now());
        let notices = self.fleet.lock().take_notices();
        futures::stream::iter(statuses)
            .for_each_concurrent(WRITES_AT_ONCE, |s| self.write(s))
            .await;
        futures::stream::iter(notices)
            .for_each_concurrent(WRITES_AT_ONCE, |n| self.announce(n))
            .await;
    }

    async fn write(&self, StatusUpdate { policy, uid, status }: StatusUpdate) {
        let api = Api::<DynamicObject>::namespaced_with(
            self.client.clone(),
            &policy.namespace,
            &self.resource,
        );
        let patch = Patch::Apply(json!({
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            // So that it cannot land on a new policy of the same name.
            "metadata": {"uid": uid},
            "status": status,
        }));
        let options = PatchParams::apply(MANAGER).force();
        if let Err(error) = call(api.patch_status(&policy.name, &options, &patch)).await {
            warn!(policy.namespace, policy.name, "cannot write status: {error:#}");
            self.fleet.lock().status_failed(policy);
        }
    }

    async fn announce(&self, Notice { policy, policy_uid, pod, retune, merits_event }: Notice) {
        let reason = retune.reason.as_str();
        self.retunes.get_or_create(&[("reason", reason)]).inc();
        info!(policy.namespace, policy.name, pod, reason, "{}", retune.message);
        if !merits_event {
            return;
        }
        let event = Event {
            type_: if retune.reason.is_cut() { EventType::Warning } else { EventType::Normal },
            reason: reason.into(),
            note: Some(format!("pod {pod}: {}", retune.message)),
            action: "Retune".into(),
            secondary: None,
        };
        let reference = ObjectReference {
            api_version: Some(self.resource.api_version.clone()),
            kind: Some(self.resource.kind.clone()),
            namespace: Some(policy.namespace),
            name: Some(policy.name),
            uid: Some(policy_uid),
            ..ObjectReference::default()
        };
        if let Err(error) = call(self.recorder.publish(&event, &reference)).await {
            warn!("cannot write an Event: {error:#}");
        }
    }
}
