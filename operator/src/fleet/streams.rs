//! What sidecars' streams, and the passing of time, do to the fleet.

use k8s_openapi::jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use weir_control::Retune;
use weir_limiter::fleet::Shares;
use weir_protocol::{FromSidecar, Hello, ToSidecar};

use super::session::Session;
use super::{Desired, Fleet, Name, Notice, PodId, holder, moment};

/// Retunes that wait to be taken; the oldest go first.
const MAX_NOTICES: usize = 1024;

/// Names one stream. A pod's next stream makes it void.
#[derive(Clone, Debug)]
pub struct SessionId {
    pod: PodId,
    pub(super) number: u64,
}

pub struct Attachment {
    pub session: SessionId,
    /// Closed when the pod is deleted, or attaches again.
    pub desired: watch::Receiver<Option<Desired>>,
    /// With their serial. This and `mail` are closed for a sidecar that is older than its operator.
    pub shares: watch::Receiver<(u64, Shares)>,
    pub mail: mpsc::Receiver<Box<ToSidecar>>,
}

impl Fleet {
    fn set_time(&mut self, now: Timestamp) {
        self.now = self.now.max(moment(now));
    }

    /// The leader calls it ten times a second.
    pub fn tick(&mut self, now: Timestamp) {
        self.set_time(now);
        self.expire_overrides();
        self.identify_proxies();
        for (namespace, objects) in &mut self.namespaces {
            for (name, policy) in &mut objects.policies {
                policy.incidents.tick(now, self.now);
                if policy.pool.tick(self.now) {
                    self.stale.insert(Name { namespace: namespace.clone(), name: name.clone() });
                }
            }
        }
    }

    /// A follower calls it in place of [`Self::tick`].
    pub fn stand_by(&mut self, now: Timestamp) {
        self.set_time(now);
        self.expire_overrides();
        self.identify_proxies();
        self.has_stood_by = true;
    }

    /// `None` for a pod that the fleet has not been told of.
    pub fn attach(&mut self, id: PodId, hello: Hello) -> Option<Attachment> {
        if std::mem::take(&mut self.has_stood_by) {
            let policies = self.namespaces.values_mut().flat_map(|n| n.policies.values_mut());
            policies.for_each(|policy| policy.pool.restart(self.now));
        }
        self.identify_proxies();
        let namespace = self.namespaces.get_mut(&id.namespace)?;
        let pod = namespace.pods.get_mut(&id.uid)?;
        self.sessions_opened += 1;
        let (session, attachment) =
            Session::open(SessionId { pod: id, number: self.sessions_opened }, hello);
        pod.session = Some(session);
        pod.reassign(&mut namespace.policies, &mut self.stale, self.now);
        Some(attachment)
    }

    pub fn detach(&mut self, id: &SessionId) {
        if let Some(namespace) = self.namespaces.get_mut(&id.pod.namespace)
            && let Some(pod) = namespace.pods.get_mut(&id.pod.uid)
            && pod.session.take_if(|session| session.number == id.number).is_some()
        {
            pod.reassign(&mut namespace.policies, &mut self.stale, self.now);
        }
    }

    /// A sidecar's reports change only its own pod's tuning, and its news only its own policy's pods.
    pub fn receive(&mut self, id: &SessionId, mut message: FromSidecar, now: Timestamp) {
        self.set_time(now);
        let Some(namespace) = self.namespaces.get_mut(&id.pod.namespace) else { return };
        let Some(pod) = namespace.pods.get_mut(&id.pod.uid) else { return };
        let Some(session) = pod.session.as_mut().filter(|s| s.number == id.number) else { return };
        let name = holder(&namespace.policies, &pod.policies).map(|(name, _)| name.to_string());
        let mut policy = name.as_ref().and_then(|name| namespace.policies.get_mut(name));
        if let (FromSidecar::Report { report, .. }, Some(policy)) = (&mut message, &mut policy) {
            policy.incidents.journal.observe(&pod.object.name, report, now);
        }
        let pool = policy.map(|policy| &mut policy.pool);
        let uid = &id.pod.uid;
        match (message, pool) {
            (FromSidecar::Ack { epoch, error }, _) => {
                session.acknowledge(epoch, error);
                pod.mark_stale(&mut self.stale);
            }
            (FromSidecar::Report { epoch, mut report }, pool) => {
                if !pod.object.sees_app() {
                    session.sampled_cpu.fill(&mut report, self.now);
                }
                let pods = pool.as_ref().map_or(1, |pool| pool.len());
                pool.into_iter().for_each(|pool| pool.observe(uid, &report, session.tuning()));
                let has_new_advice = session.advise(&report, pod.object.cpu_limit, pods);
                let complaints = session.complaints();
                let retunes = session.observe(epoch, report, pod.object.cpu_limit);
                if has_new_advice || complaints != session.complaints() {
                    pod.mark_stale(&mut self.stale);
                }
                if let Some(name) = name.filter(|_| !retunes.is_empty()) {
                    let (name, pod) = (
                        Name { namespace: id.pod.namespace.clone(), name },
                        pod.object.name.clone(),
                    );
                    retunes.into_iter().for_each(|retune| self.notify(&name, &pod, retune, now));
                }
            }
            (FromSidecar::News(news), Some(pool)) => pool.hear(uid, news, self.now),
            (FromSidecar::SharesAck(serial), Some(pool)) => pool.acknowledge(uid, serial),
            _ => {}
        }
    }

    fn notify(&mut self, name: &Name, pod: &str, retune: Retune, now: Timestamp) {
        let namespace = self.namespaces.get_mut(&name.namespace);
        let Some(policy) = namespace.and_then(|n| n.policies.get_mut(&name.name)) else { return };
        if self.notices.len() >= MAX_NOTICES {
            self.notices.pop_front();
        }
        self.notices.push_back(Notice {
            merits_event: policy.record(pod, &retune, now),
            policy: name.clone(),
            policy_uid: policy.uid.clone(),
            pod: pod.into(),
            retune,
        });
    }
}
