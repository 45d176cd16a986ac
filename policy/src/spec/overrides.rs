//! A change to a policy for a while, as its author writes it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_plan::{Listed, Mode};

use super::{Challenge, Limit, MAX_ENTRIES, MAX_NETWORKS, Route};
use crate::status::RateLimitOverrideStatus;
use crate::{Network, Source};

pub(crate) const NOTHING_TO_CHANGE: &str =
    "set at least one of mode, deny, exempt, pardon, limits, challenge or routes";

/// What changes, and until when. Where overrides disagree, the newer one wins.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "weir.dev", version = "v1alpha1", kind = "RateLimitOverride", namespaced)]
#[kube(shortname = "wrlo", status = "RateLimitOverrideStatus")]
#[kube(doc = "Changes a RateLimitPolicy for a while, with no edit to the policy itself.")]
#[serde(remote = "Self", deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.mode) || has(self.deny) || has(self.exempt) || has(self.pardon) || has(self.limits) || has(self.challenge) || has(self.routes)",
    "message": NOTHING_TO_CHANGE,
}]))]
pub struct RateLimitOverrideSpec {
    /// A policy in the same namespace.
    pub policy_ref: PolicyRef,
    /// When it ends, such as `2030-01-31T18:00:00Z`. Sidecars end it even with no operator.
    pub expires_at: Time,
    /// In place of the policy's.
    pub mode: Option<Mode>,
    /// Added to the policy's.
    #[serde(default)]
    #[schemars(with = "Vec<Source>", length(max = MAX_NETWORKS))]
    pub deny: Vec<Network>,
    /// Added to the policy's. An equal entry in its `deny` gives way.
    #[serde(default)]
    #[schemars(with = "Vec<Source>", length(max = MAX_NETWORKS))]
    pub exempt: Vec<Network>,
    /// Their automatic bans are lifted, and `behavior` leaves them alone. Their own limits start
    /// afresh, and still apply.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    pub pardon: Vec<Network>,
    /// As in a policy. Each takes the place of the limit of its name, or is added.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    pub limits: Vec<Limit>,
    /// Each field that is set takes the place of the policy's.
    pub challenge: Option<Challenge>,
    /// As in a policy. They go before its routes, and change only the fields that they name. One
    /// with no `match` has that of the policy's route of its name.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    pub routes: Vec<Route>,
    /// The lists that `exempt` and `deny` name.
    #[serde(skip)]
    pub listed: Listed,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyRef {
    /// The policy's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}
