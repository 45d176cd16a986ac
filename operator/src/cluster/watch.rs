//! Feeds the fleet from watches of Weir's own objects, pods, Services, namespaces and autoscalers.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Error, Event, watcher};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::warn;
use weir_policy::{AddressList, RateLimitIncident, RateLimitOverride, RateLimitPolicy};

use super::objects;
use crate::fleet::Fleet;
use crate::inject::INJECT_LABEL;

/// How one kind of object enters and leaves the fleet.
struct Feed<K, Id> {
    api: Api<K>,
    config: Config,
    id: fn(&K) -> Id,
    apply: fn(&mut Fleet, K),
    remove: fn(&mut Fleet, &Id),
}

/// So that one bad object cannot stall the watch.
fn untyped<K: Resource<DynamicType = ()>>(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::erase::<K>(&()))
}

/// Returns once every kind has been listed in full.
pub(super) async fn start(client: &Client, fleet: &Arc<Mutex<Fleet>>, tasks: &mut JoinSet<()>) {
    let policies = Feed {
        api: untyped::<RateLimitPolicy>(client),
        config: Config::default(),
        id: objects::name,
        apply: |fleet, policy| fleet.apply_policy(objects::policy(policy)),
        remove: Fleet::remove_policy,
    };
    let overrides = Feed {
        api: untyped::<RateLimitOverride>(client),
        config: Config::default(),
        id: objects::name,
        apply: |fleet, object| fleet.apply_override(objects::r#override(object)),
        remove: Fleet::remove_override,
    };
    let lists = Feed {
        api: untyped::<AddressList>(client),
        config: Config::default(),
        id: objects::name,
        apply: |fleet, list| fleet.apply_list(objects::list(list)),
        remove: |fleet, name| fleet.remove_list(&name.name),
    };
    let pods = Feed {
        api: Api::all(client.clone()),
        config: Config::default().fields("status.phase!=Succeeded,status.phase!=Failed"),
        id: objects::pod_id,
        apply: |fleet, pod| fleet.apply_pod(objects::pod(pod)),
        remove: Fleet::remove_pod,
    };
    let services = Feed {
        api: Api::all(client.clone()),
        config: Config::default(),
        id: objects::name,
        apply: |fleet, service: Service| fleet.apply_service(service.into()),
        remove: Fleet::remove_service,
    };
    let autoscalers = Feed {
        api: Api::all(client.clone()),
        config: Config::default(),
        id: objects::name,
        apply: |fleet, autoscaler| fleet.apply_autoscaler(objects::autoscaler(autoscaler)),
        remove: Fleet::remove_autoscaler,
    };
    let namespaces = Feed {
        api: Api::all(client.clone()),
        config: Config::default().labels(INJECT_LABEL),
        id: |namespace| objects::name(namespace).name,
        apply: |fleet, namespace| {
            fleet.apply_namespace(&objects::name(&namespace).name, objects::labelled_at(&namespace))
        },
        remove: |fleet, name| fleet.apply_namespace(name, None),
    };
    // These only give advice, so nothing waits for them.
    drop(namespaces.spawn(fleet, tasks));
    drop(autoscalers.spawn(fleet, tasks));
    for listed in [
        policies.spawn(fleet, tasks),
        overrides.spawn(fleet, tasks),
        lists.spawn(fleet, tasks),
        pods.spawn(fleet, tasks),
        services.spawn(fleet, tasks),
    ] {
        _ = listed.await;
    }
    let incidents = Feed {
        api: untyped::<RateLimitIncident>(client),
        config: Config::default(),
        id: objects::name,
        apply: |fleet, object| {
            if let Some((policy, uid, incident)) = objects::incident(object) {
                fleet.apply_incident(&policy, &uid, incident);
            }
        },
        remove: |_, _| {},
    };
    // Each needs its policy, and a leader that lacked them would use their numbers again.
    _ = incidents.spawn(fleet, tasks).await;
}

impl<K, Id> Feed<K, Id>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    Id: Clone + Eq + Hash + Send + 'static,
{
    fn spawn(self, fleet: &Arc<Mutex<Fleet>>, tasks: &mut JoinSet<()>) -> oneshot::Receiver<()> {
        let (listed, receiver) = oneshot::channel();
        tasks.spawn(self.run(fleet.clone(), listed));
        receiver
    }

    async fn run(self, fleet: Arc<Mutex<Fleet>>, listed: oneshot::Sender<()>) {
        let mut listed = Some(listed);
        let mut known = HashSet::new();
        // Known before a relist, and not yet seen in it.
        let mut unconfirmed = HashSet::new();
        let mut events = watcher(self.api, self.config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => unconfirmed.clone_from(&known),
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    let id = (self.id)(&object);
                    unconfirmed.remove(&id);
                    known.insert(id);
                    (self.apply)(&mut fleet.lock(), object);
                }
                Ok(Event::Delete(object)) => {
                    let id = (self.id)(&object);
                    known.remove(&id);
                    (self.remove)(&mut fleet.lock(), &id);
                }
                Ok(Event::InitDone) => {
                    for id in std::mem::take(&mut unconfirmed) {
                        known.remove(&id);
                        (self.remove)(&mut fleet.lock(), &id);
                    }
                    listed.take().map(|listed| listed.send(()));
                }
                Err(error) => {
                    warn!(%error, "a watch failed, and will be tried again");
                    // Where CRDs are installed by hand, a new one may be missing. Then it has no objects.
                    if matches!(error, Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404)
                    {
                        listed.take().map(|listed| listed.send(()));
                    }
                }
            }
        }
    }
}
