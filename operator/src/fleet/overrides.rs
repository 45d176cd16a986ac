//! Overrides: which are part of a policy's plan, and what each one's status says.

use k8s_openapi::jiff::Timestamp;
use weir_limiter::Moment;
use weir_policy::status::{OverrideState, RateLimitOverrideStatus};
use weir_policy::{RateLimitOverrideSpec, amend, lists, read_override};

use super::{Fleet, Name, OverrideObject};

#[derive(Debug)]
pub(super) struct Override {
    uid: String,
    created: Timestamp,
    generation: i64,
    is_disposable: bool,
    spec: Result<RateLimitOverrideSpec, String>,
    /// Why its policy cannot take it.
    misfit: Option<String>,
    /// The status that the API server holds.
    published: Option<RateLimitOverrideStatus>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OverrideUpdate {
    pub name: Name,
    pub uid: String,
    pub status: RateLimitOverrideStatus,
    /// It has expired, and nobody's files hold it.
    pub should_delete: bool,
}

impl Override {
    fn policy(&self) -> Option<String> {
        self.spec.as_ref().ok().map(|spec| spec.policy_ref.name.clone())
    }
}

fn has_expired(spec: &RateLimitOverrideSpec, now: Moment) -> bool {
    i128::from(spec.expires_at.0.as_second()) * 1_000_000_000 <= now.as_nanos().into()
}

impl Fleet {
    pub fn apply_override(&mut self, object: OverrideObject) {
        let OverrideObject { name, uid, created, generation, spec, status, is_disposable } = object;
        let overrides = &mut self.namespaces.entry(name.namespace.clone()).or_default().overrides;
        if let Some(old) = overrides
            .get_mut(&name.name)
            .filter(|old| (&old.uid, old.generation) == (&uid, generation))
        {
            // One that has expired is deleted along with its next status.
            old.published = status.filter(|_| old.is_disposable == is_disposable);
            old.is_disposable = is_disposable;
            return;
        }
        let spec = read_override(&spec).map_err(|error| error.to_string());
        let new = Override {
            uid,
            created,
            generation,
            is_disposable,
            spec,
            misfit: None,
            published: status,
        };
        let policies =
            [new.policy(), overrides.insert(name.name, new).and_then(|old| old.policy())];
        for policy in policies.into_iter().flatten() {
            self.replan(&Name { namespace: name.namespace.clone(), name: policy });
        }
    }

    pub fn remove_override(&mut self, name: &Name) {
        let removed =
            self.namespaces.get_mut(&name.namespace).and_then(|n| n.overrides.remove(&name.name));
        if let Some(policy) = removed.and_then(|old| old.policy()) {
            self.replan(&Name { namespace: name.namespace.clone(), name: policy });
        }
        self.forget_if_empty(&name.namespace);
    }

    /// Works a policy's overrides and lists into its last good plan, and hands that to its pods.
    pub(super) fn replan(&mut self, name: &Name) {
        let Some(namespace) = self.namespaces.get_mut(&name.namespace) else { return };
        let Some(policy) = namespace.policies.get_mut(&name.name) else { return };
        if let Some(mut plan) = policy.compiled.clone() {
            let mut overrides: Vec<_> = namespace.overrides.values_mut().collect();
            overrides.sort_by_key(|one| one.created);
            for one in overrides {
                let spec = one.spec.as_ref().ok().filter(|spec| spec.policy_ref.name == name.name);
                if let Some(spec) = spec.filter(|spec| !has_expired(spec, self.now)) {
                    one.misfit = amend(&mut plan, spec).err().map(|error| error.to_string());
                }
            }
            lists::attach(&mut plan, |name| self.lists.get(name)?.networks.as_ref());
            plan.proxy_identities = policy.proxy_identities.clone();
            policy.enact(plan, self.now);
        }
        self.may_have_new_proxies = true;
        self.reassign_for(name);
        self.stale.insert(name.clone());
    }

    pub(super) fn expire_overrides(&mut self) {
        let mut due = Vec::new();
        for (namespace, objects) in &self.namespaces {
            let policies = objects.policies.iter();
            let expired =
                policies.filter(|(_, policy)| policy.next_expiry.is_some_and(|at| at <= self.now));
            due.extend(
                expired.map(|(name, _)| Name { namespace: namespace.clone(), name: name.clone() }),
            );
        }
        due.iter().for_each(|name| self.replan(name));
    }

    /// Call it just after [`Self::take_statuses`]. Each is taken as written unless
    /// [`Self::override_status_failed`] is called.
    pub fn take_override_statuses(&mut self) -> Vec<OverrideUpdate> {
        let mut updates = Vec::new();
        for (namespace, objects) in &mut self.namespaces {
            for (name, one) in &mut objects.overrides {
                let policy = one
                    .spec
                    .as_ref()
                    .ok()
                    .and_then(|spec| objects.policies.get(&spec.policy_ref.name));
                let was = one
                    .published
                    .as_ref()
                    .filter(|status| status.observed_generation == one.generation);
                let was_active = was.is_some_and(|status| status.state == OverrideState::Active);
                let (state, message) = match (&one.spec, &one.misfit, policy) {
                    (Ok(spec), ..) if has_expired(spec, self.now) => {
                        (OverrideState::Expired, "it has ended")
                    }
                    (Err(error), ..) | (_, Some(error), Some(_)) => {
                        (OverrideState::Invalid, error.as_str())
                    }
                    (.., Some(policy))
                        if policy.planned.is_some() && (was_active || policy.is_acknowledged) =>
                    {
                        (OverrideState::Active, "every attached sidecar of the policy has it")
                    }
                    (.., Some(policy)) if policy.planned.is_some() => (
                        OverrideState::Pending,
                        "not every sidecar has it; see the policy's status",
                    ),
                    _ => (
                        OverrideState::NoPolicy,
                        "policyRef names no valid policy in this namespace",
                    ),
                };
                if was.is_some_and(|status| (status.state, &*status.message) == (state, message)) {
                    continue;
                }
                let status = RateLimitOverrideStatus {
                    observed_generation: one.generation,
                    state,
                    message: message.into(),
                };
                updates.push(OverrideUpdate {
                    name: Name { namespace: namespace.clone(), name: name.clone() },
                    uid: one.uid.clone(),
                    status: one.published.insert(status).clone(),
                    should_delete: one.is_disposable && state == OverrideState::Expired,
                });
            }
        }
        updates
    }

    pub fn override_status_failed(&mut self, name: &Name) {
        if let Some(one) =
            self.namespaces.get_mut(&name.namespace).and_then(|n| n.overrides.get_mut(&name.name))
        {
            one.published = None;
        }
    }
}
