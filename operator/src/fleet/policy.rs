//! One policy: its last good plan, and what has been said about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use weir_control::{Reason, Retune};
use weir_limiter::plan::ProxyIdentities;
use weir_limiter::{Moment, Plan};
use weir_policy::status::{RateLimitPolicyStatus, RetuneRecord};
use weir_policy::{Rate, Selector, compile_json, packed};
use weir_protocol::encode_plan;

use super::conditions::whole_seconds;
use super::incidents::Incidents;
use super::pool::Pool;
use super::{Labels, PodObject, PolicyObject};

/// For each policy and reason.
const EVENT_GAP: SignedDuration = SignedDuration::from_secs(30);
/// Enough for a CDN's proxies, which a pod should know from its first request.
const MAX_LISTED_IN_POD: usize = 256;

/// A plan and its encoding, shared by every pod that has it.
#[derive(Debug, PartialEq)]
pub struct Planned {
    pub plan: Plan,
    /// With its amendments apart, so that a sidecar can end them by itself.
    pub document: Arc<str>,
    /// That, for a pod's spec, which takes only small lists. The rest come on the stream.
    pub starting: Arc<str>,
    pub(super) overrides: usize,
    /// `None` for the plan of a pod that has no policy.
    pub policy_uid: Option<String>,
}

impl Planned {
    pub(super) fn new(amended: &Plan, policy_uid: Option<String>, now: Moment) -> Self {
        let (plan, overrides) = (amended.at(now), amended.amendments.len());
        let document = Arc::<str>::from(encode_plan(amended));
        let (mut small, mut total) = (amended.clone(), 0);
        small.lists.retain(|_, list| {
            let fits = total + list.len() <= MAX_LISTED_IN_POD;
            total += if fits { list.len() } else { 0 };
            fits
        });
        let starting =
            if small == *amended { document.clone() } else { encode_plan(&small).into() };
        Self { document, starting, overrides, plan, policy_uid }
    }
}

#[derive(Debug, Default)]
pub(super) struct Policy {
    pub(super) uid: String,
    pub(super) created: Timestamp,
    pub(super) generation: i64,
    selector: Selector,
    pub(super) is_fallback: bool,
    /// Its spec has `feedback.cpu`.
    pub(super) writes_cpu: bool,
    pub(super) proxy_identities: ProxyIdentities,
    /// From the latest generation that compiled.
    pub(super) compiled: Option<Plan>,
    /// That generation's spec, packed for status.
    pub(super) last_valid_spec: Option<String>,
    /// That, with its overrides.
    pub(super) planned: Option<Arc<Planned>>,
    pub(super) next_expiry: Option<Moment>,
    /// As of its last status: every attached sidecar has `planned`.
    pub(super) is_acknowledged: bool,
    /// The UIDs of the pods that it selects.
    pub(super) pods: BTreeSet<String>,
    pub(super) pool: Pool,
    pub(super) incidents: Incidents,
    pub(super) warnings: Vec<String>,
    /// Why the current generation did not.
    pub(super) error: Option<String>,
    pub(super) last_retune: Option<RetuneRecord>,
    pub(super) last_cut: Option<RetuneRecord>,
    /// The status that the API server holds.
    pub(super) published: Option<RateLimitPolicyStatus>,
    last_events: BTreeMap<Reason, Timestamp>,
}

impl Policy {
    pub(super) fn selects(&self, labels: &Labels, has_sidecar: bool) -> bool {
        self.selector.matches(labels) || self.is_fallback && self.selector.is_empty() && has_sidecar
    }

    /// The pods with the same one share what they learn.
    pub(super) fn workload_of(&self, pod: &PodObject) -> String {
        let own = || pod.workload.clone().unwrap_or_else(|| format!("Pod/{}", pod.name));
        if self.is_fallback { own() } else { String::new() }
    }

    /// Says whether the spec is new.
    pub(super) fn update(&mut self, object: PolicyObject) -> bool {
        if self.uid != object.uid {
            *self = Self {
                uid: object.uid,
                created: object.created,
                generation: -1,
                ..Self::default()
            };
        }
        if let Some(status) = &object.status {
            // Another replica may have been leading.
            keep_later(&mut self.last_retune, &status.last_retune);
            keep_later(&mut self.last_cut, &status.last_cut);
        }
        self.published = object.status;
        let is_new =
            std::mem::replace(&mut self.generation, object.generation) != object.generation;
        if is_new {
            let stored =
                self.published.as_ref().and_then(|status| status.last_valid_spec.as_deref());
            if let Some(earlier) =
                stored.filter(|_| self.compiled.is_none()).and_then(packed::unpack_spec)
            {
                self.compile(&object.name.name, &earlier);
            }
            self.compile(&object.name.name, &object.spec);
        }
        self.recall_capacity();
        is_new
    }

    fn recall_capacity(&mut self) {
        let learning = self.compiled.as_ref().and_then(|plan| plan.learning);
        let Some((status, learning)) = self.published.as_ref().zip(learning) else { return };
        // An edit may have written another Q to start from.
        if learning.start.is_none() || status.observed_generation == self.generation {
            let own = status.capacity.iter().map(|it| ("", &it.per_pod, it.basis));
            let others = status.workloads.iter().map(|it| (&*it.name, &it.per_pod, it.basis));
            for (workload, rate, basis) in own.chain(others) {
                if let Ok(rate) = rate.parse::<Rate>() {
                    self.pool.recall(workload, (rate.per_second(), basis));
                }
            }
        }
    }

    fn compile(&mut self, name: &str, spec: &Value) {
        match compile_json(name, spec) {
            Ok(mut compiled) => {
                compiled.plan.redis.iter_mut().for_each(|redis| redis.owner.clone_from(&self.uid));
                (self.selector, self.warnings, self.error) =
                    (compiled.selector, compiled.warnings, None);
                (self.is_fallback, self.pool.stranger_pods) =
                    (compiled.is_fallback, compiled.stranger_pods);
                self.writes_cpu = spec["feedback"]["cpu"].is_object();
                (self.compiled, self.last_valid_spec) =
                    (Some(compiled.plan), packed::pack_spec(spec));
            }
            Err(error) => {
                self.error = Some(error.to_string());
                if self.compiled.is_none() {
                    self.selector = Selector::deserialize(&spec["selector"]).unwrap_or_default();
                    self.is_fallback = spec["fallback"] == true;
                }
            }
        }
    }

    pub(super) fn enact(&mut self, amended: Plan, now: Moment) {
        self.next_expiry = amended.next_expiry(now);
        let planned = Planned::new(&amended, Some(self.uid.clone()), now);
        if self.planned.as_deref() != Some(&planned) {
            self.pool.replan(&planned.plan, now);
            (self.planned, self.is_acknowledged) = (Some(Arc::new(planned)), false);
        }
    }

    /// Says whether the retune is worth an Event too.
    pub(super) fn record(&mut self, pod: &str, retune: &Retune, now: Timestamp) -> bool {
        self.incidents.journal.note_retune(pod, retune, now);
        let record = RetuneRecord {
            time: whole_seconds(now),
            pod: pod.into(),
            reason: retune.reason.as_str().into(),
            message: retune.message.clone(),
        };
        if retune.reason.is_cut() {
            self.last_cut = Some(record.clone());
        }
        self.last_retune = Some(record);
        let last = self.last_events.get(&retune.reason);
        let is_due = last.is_none_or(|last| now.duration_since(*last) >= EVENT_GAP);
        if is_due {
            self.last_events.insert(retune.reason, now);
        }
        is_due
    }
}

fn keep_later(ours: &mut Option<RetuneRecord>, theirs: &Option<RetuneRecord>) {
    let time = |record: &Option<RetuneRecord>| record.as_ref().map(|record| record.time.0);
    if time(theirs) > time(ours) {
        ours.clone_from(theirs);
    }
}
