//! The parts of a policy that say who gets through under pressure, and what requests cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_plan::{Action, Priority, RouteAction, When};

use super::{HEADER_NAME, MAX_TEXT, Match, PLAIN_NAME};
use crate::{Percent, Span};

pub(crate) const MAX_WEIGHT: u32 = 1000;
pub(crate) const MAX_COST: f64 = 1e6;
pub(crate) const MAX_SIGNATURE_HEADERS: usize = 8;

/// Under pressure, classes share the queue in these proportions. An idle class lends its share.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    /// A verified token or tier key, or a session that the app vouched for. 16 by default.
    #[schemars(range(min = 1, max = MAX_WEIGHT))]
    pub trusted: Option<u32>,
    /// Served before the pressure began, or solved a challenge. 8 by default.
    #[schemars(range(min = 1, max = MAX_WEIGHT))]
    pub known: Option<u32>,
    /// 2 by default.
    #[schemars(range(min = 1, max = MAX_WEIGHT))]
    pub unknown: Option<u32>,
    /// Behaves like a flood. 1 by default.
    #[schemars(range(min = 1, max = MAX_WEIGHT))]
    pub suspect: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SecretKey {
    /// A key of the Secret `weir`, or of the one that the pod's `weir.dev/secret` names.
    #[schemars(length(max = 253), pattern("^[-_A-Za-z0-9][-._A-Za-z0-9]*$"))]
    pub secret_key: String,
}

/// A signed token, which must have an expiry. Its bearer is trusted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Jwt {
    /// The `iss` that a token must have. Any, when absent.
    #[schemars(length(max = MAX_TEXT))]
    pub issuer: Option<String>,
    /// An `aud` that a token must have. Any, when absent.
    #[schemars(length(max = MAX_TEXT))]
    pub audience: Option<String>,
    /// The claim that names the session. `sub` by default.
    #[schemars(length(min = 1, max = MAX_TEXT))]
    pub claim: Option<String>,
    /// The issuer's public keys, as a JWKS.
    pub jwks_from: SecretKey,
    /// The header that holds the token. `Authorization` by default.
    #[schemars(pattern(HEADER_NAME))]
    pub header: Option<String>,
    /// A cookie that holds the token, in place of a header.
    #[schemars(pattern(HEADER_NAME))]
    pub cookie: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.keysFrom) != has(self.claim)",
    "message": "set exactly one of keysFrom or claim",
}]))]
pub struct Tier {
    /// For `match.tiers`.
    #[schemars(length(max = 63), pattern(PLAIN_NAME))]
    pub name: String,
    /// API keys, one on each line. A caller shows its key as its `client.session`.
    pub keys_from: Option<SecretKey>,
    /// A claim in the caller's verified token.
    pub claim: Option<Claim>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    /// Dots reach into nested objects.
    #[schemars(length(min = 1, max = MAX_TEXT))]
    pub name: String,
    /// The claim must be this, or be a list that has it.
    #[schemars(length(max = MAX_TEXT))]
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Route {
    /// Shown by `weir check`.
    #[schemars(length(max = 63), pattern(PLAIN_NAME))]
    pub name: String,
    /// The requests that it applies to. All, when absent.
    pub r#match: Option<Match>,
    /// What a request counts as, in the pod's stages and in named limits. When absent, it counts as
    /// 1 in named limits, and the pod learns its cost from its latency.
    pub cost: Option<Cost>,
    /// `High`, `Normal` (the default) or `Low`: the order under pressure, within a class.
    pub priority: Option<Priority>,
    /// For long polls and streams: they take none of the app's concurrency, and their latency is
    /// no sign of load.
    pub long_lived: Option<bool>,
    /// In place of `challenge.when`: `Never`, `UnderPressure` or `Always`. `Never` also keeps the
    /// waiting page from reloading.
    pub challenge: Option<When>,
    /// `Deny` answers 403, wherever the route stands in the list, except to `exempt`. `Allow` is the default.
    pub action: Option<RouteAction>,
    /// A share of the pod, such as `5%`, that is kept for it in any flood. It gets no challenge,
    /// and limits still apply. Reserves total at most 50%.
    pub reserve: Option<Percent>,
    /// Leaves out verified callers, and requests that match a route with a `reserve`.
    pub spare_trusted: Option<bool>,
}

/// The sum of these parts, in typical requests.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Cost {
    /// For each request. 1 by default, and may be 0.
    #[schemars(range(min = 0, max = MAX_COST))]
    pub base: Option<f64>,
    /// For each KiB of the request's body.
    #[serde(rename = "perKiB")]
    #[schemars(range(min = 0, max = MAX_COST))]
    pub per_kib: Option<f64>,
    /// For each second until the response ends. Charged afterwards.
    #[schemars(range(min = 0, max = MAX_COST))]
    pub per_second: Option<f64>,
    /// A response header in which the app states a further cost. Charged afterwards, and removed.
    #[schemars(pattern(HEADER_NAME))]
    pub from_header: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Behavior {
    /// `Deprioritize` (the default) puts it in the suspect class. `Throttle` also lowers its rate,
    /// down to zero. `Ban` refuses it for `banFor`. `Disabled` judges nobody.
    pub action: Option<Action>,
    /// 10m by default.
    pub ban_for: Option<Span>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Challenge {
    /// By default the waiting page runs it while browsers alone are more than the app can serve.
    /// `Never` stops that. `UnderPressure` shows it to a browser that would otherwise be refused.
    /// `Always` refuses every caller that has not solved it and is not trusted or exempt.
    pub when: Option<When>,
    /// How long a solution lasts unused. 1h by default, and at least 10s.
    pub valid_for: Option<Span>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Signatures {
    /// More headers whose values a signature may name, such as a CDN's for the country or the JA4
    /// hash. None may hold a credential.
    #[schemars(length(max = MAX_SIGNATURE_HEADERS), inner(length(max = 48), pattern("^[-A-Za-z0-9]+$")))]
    pub headers: Vec<String>,
}
