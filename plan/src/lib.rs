//! The compiled form of a policy: parameters only, never state.
//!
//! A plan is stored as JSON in pod specs and caches, so a new field needs a default. It is left out
//! of the JSON while it has that value.

mod amendment;
mod connections;
mod feedback;
mod flood;
mod learning;
mod lists;
mod mesh;
mod moment;
mod response;

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::amendment::*;
pub use self::connections::*;
pub use self::feedback::*;
pub use self::flood::*;
pub use self::learning::*;
pub use self::lists::*;
pub use self::mesh::*;
pub use self::moment::{Moment, Stamp, nanos};
pub use self::response::*;

/// The share of Q at which the queue releases, unless its rate is written.
pub const PACE: f64 = 0.85;
/// The share of Q up to which nothing is refused.
pub const ROOMY: f64 = 0.7;
/// The requests of one browser's page load. An idle pod must take them at once.
pub const PAGE_LOAD: f64 = 32.0;
/// The requests of a large one. Public logs show up to 80 assets on a page.
pub const LARGE_PAGE: f64 = 128.0;
/// The period of a rate that is written per month: the mean one, and a nanosecond that no other
/// period has. A fixed window of this period is a month of the calendar, in UTC.
pub const MONTH: Duration = Duration::new(2_629_746, 1);

/// The default plan lets everything through.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Plan {
    /// The name of the policy that this came from, for logs and metrics.
    pub policy: String,
    pub mode: Mode,
    pub client: Client,
    pub exempt: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    pub limits: Vec<Limit>,
    pub token_bucket: Option<TokenBucket>,
    pub leaky_bucket: Option<LeakyBucket>,
    pub concurrency: Option<u32>,
    pub feedback: Feedback,
    #[serde(skip_serializing_if = "is_default")]
    pub weights: Weights,
    #[serde(skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
    #[serde(skip_serializing_if = "is_default")]
    pub behavior: Behavior,
    #[serde(skip_serializing_if = "is_default")]
    pub challenge: Challenge,
    #[serde(skip_serializing_if = "is_default")]
    pub connections: Connections,
    /// What all pods together may send to the app, per second.
    #[serde(skip_serializing_if = "is_default")]
    pub fleet_rate: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub redis: Option<Redis>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Headers,
    /// Never banned or throttled.
    #[serde(skip_serializing_if = "is_default")]
    pub pardoned: Vec<IpNet>,
    /// A gate takes no notice of these. Give it the plan [`at`](Self::at) the present.
    #[serde(skip_serializing_if = "is_default")]
    pub amendments: Vec<Amendment>,
    #[serde(skip_serializing_if = "is_default")]
    pub derived: Derived,
    #[serde(skip_serializing_if = "is_default")]
    pub learning: Option<Learning>,
    #[serde(skip_serializing_if = "is_default")]
    pub listed: Listed,
    /// The networks of the lists that it names, as far as they are known.
    #[serde(skip_serializing_if = "is_default")]
    pub lists: BTreeMap<String, NetworkList>,
    /// Origins whose scripts may read Weir's own answers, or `*`.
    #[serde(skip_serializing_if = "is_default")]
    pub cors_origins: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub wording: Wording,
    /// Of Weir's cookies, in lower case.
    #[serde(skip_serializing_if = "is_default")]
    pub cookie_domain: Option<String>,
    /// More headers whose values a signature may name, in lower case.
    #[serde(skip_serializing_if = "is_default")]
    pub signature_headers: Vec<String>,
    /// Networks whose own limits count afresh, each with a number that sets its counts apart.
    #[serde(skip)]
    pub fresh_starts: Vec<(IpNet, u64)>,
    /// For pods in a mesh. The operator works it out from the pods that have trusted addresses.
    #[serde(skip_serializing_if = "is_default")]
    pub proxy_identities: ProxyIdentities,
    /// The one in this pod. It stands in for the policy's trusted proxies, whose addresses it hides.
    #[serde(skip)]
    pub mesh: Option<MeshProxy>,
}

/// The parts of a plan that Weir chose, and so may adapt. What a user wrote always holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Derived {
    /// Q, per second.
    pub from: Option<f64>,
    /// A stage whose rate is derived counts the app's time, and any other counts requests.
    pub token_rate: bool,
    pub leak_rate: bool,
    /// Short of an overload, a request that finds no token waits for one.
    pub burst: bool,
    /// It holds only in an overload.
    pub max_wait: bool,
    /// It cuts nobody while nothing is short.
    pub min_body_rate: bool,
    /// No gRPC call is held to it.
    pub response_timeout: bool,
}

// A policy's default is `IETF`. A plan that does not say is from before there were any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Headers {
    #[serde(rename = "IETF")]
    Ietf,
    Legacy,
    #[default]
    None,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Plan {
    /// The steady rate that both stages together let through, per second.
    pub fn pod_rate(&self) -> Option<f64> {
        let tokens = self.token_bucket.map(|bucket| bucket.rate);
        tokens.into_iter().chain(self.leaky_bucket.map(|queue| queue.rate)).reduce(f64::min)
    }

    /// `tuning`, held further to a pod's `share` of the fleet's rate.
    pub fn within_share(&self, tuning: Tuning, share: f64) -> Tuning {
        let (Some(fleet), Some(pod)) = (self.fleet_rate, self.pod_rate()) else { return tuning };
        let part = (fleet * share / (pod * tuning.rate)).min(1.0);
        let page_load = self.token_bucket.map_or(1.0, |bucket| (PAGE_LOAD / bucket.burst).min(1.0));
        Tuning { rate: tuning.rate * part, burst: tuning.burst * part.max(page_load) }
    }

    pub fn has_challenge(&self) -> bool {
        let mut on_routes = self.routes.iter().filter_map(|route| route.challenge);
        self.challenge.when != Some(When::Never) || on_routes.any(|when| when != When::Never)
    }

    /// Those that count across pods.
    pub fn shared_limits(&self) -> impl Iterator<Item = &Limit> {
        let is_on = |limit: &&Limit| ![self.mode, limit.mode].contains(&Mode::Bypass);
        self.limits.iter().filter(|limit| limit.scope == Scope::Workload).filter(is_on)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Shadow,
    Bypass,
}

/// How to tell who is calling.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Client {
    pub trusted_proxies: Vec<IpNet>,
    pub trusted_hops: u8,
    pub address_header: String,
    pub ipv6_prefix: u8,
    pub session: Option<Session>,
    #[serde(skip_serializing_if = "is_default")]
    pub tiers: Vec<Tier>,
    #[serde(skip_serializing_if = "is_default")]
    pub proxy_protocol: ProxyProtocol,
    /// The word before the credential in the session's header. When absent, `Bearer` or none.
    #[serde(skip_serializing_if = "is_default")]
    pub scheme: Option<String>,
    /// These two are in lower case.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_header: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deadline_header: Option<String>,
}

impl Default for Client {
    fn default() -> Self {
        Self {
            trusted_proxies: Vec::new(),
            trusted_hops: 0,
            address_header: "x-forwarded-for".into(),
            ipv6_prefix: 64,
            session: None,
            tiers: Vec::new(),
            proxy_protocol: ProxyProtocol::Disabled,
            scheme: None,
            priority_header: None,
            deadline_header: None,
        }
    }
}

#[derive(Clone, Debug, Hash, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Session {
    Cookie(String),
    Header(String),
    Jwt(Jwt),
}

/// With neither `cookie` nor `header`, the token is in `Authorization`.
#[derive(Clone, Debug, Default, Hash, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Jwt {
    pub issuer: Option<String>,
    pub audience: Option<String>,
    /// The claim that names the session.
    pub claim: String,
    /// A key of the pod's Secret.
    pub jwks_from: String,
    pub cookie: Option<String>,
    pub header: Option<String>,
}

#[derive(Clone, Debug, Hash, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    pub name: String,
    pub membership: Membership,
}

#[derive(Clone, Debug, Hash, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum Membership {
    /// A key of the pod's Secret, with one API key on each line.
    KeysFrom(String),
    Claim {
        name: String,
        value: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limit {
    pub name: String,
    pub r#match: Match,
    pub key: Key,
    pub algorithm: Algorithm,
    /// Requests in each `period`.
    pub count: f64,
    pub period: Duration,
    pub burst: f64,
    pub mode: Mode,
    #[serde(skip_serializing_if = "is_default")]
    pub scope: Scope,
    /// Ranges of statuses, each with its first and last. Any other answer is refunded. Empty for all.
    #[serde(skip_serializing_if = "is_default")]
    pub statuses: Vec<(u16, u16)>,
}

impl Limit {
    pub fn per_second(&self) -> f64 {
        self.count / self.period.as_secs_f64()
    }

    pub fn is_monthly(&self) -> bool {
        self.period == MONTH && self.algorithm == Algorithm::FixedWindow
    }

    /// Whether a request that the app answers so stays spent.
    pub fn counts(&self, status: u16) -> bool {
        self.statuses.is_empty()
            || self.statuses.iter().any(|(first, last)| (*first..=*last).contains(&status))
    }

    pub fn is_keyed(&self) -> bool {
        let Key { per, headers, query, cookies } = &self.key;
        !(per.is_empty() && headers.is_empty() && query.is_empty() && cookies.is_empty())
    }

    /// Whether each caller has a count of its own. A count for each path is shared.
    pub fn is_callers_own(&self) -> bool {
        self.is_keyed() && self.key != Key { per: vec![Dimension::Path], ..Key::default() }
    }

    /// What it is `per`, such as `IP+Path`.
    pub fn dimension(&self) -> String {
        let Key { per, headers, query, cookies } = &self.key;
        let per = per.iter().map(|dimension| format!("{dimension:?}").replace("Ip", "IP"));
        let named = [("Header", headers), ("Query", query), ("Cookie", cookies)];
        let named = named.into_iter().filter(|(_, names)| !names.is_empty());
        let parts: Vec<_> = per.chain(named.map(|(kind, _)| kind.into())).collect();
        if parts.is_empty() { "Global".into() } else { parts.join("+") }
    }
}

// A policy's default is `Workload`. A plan that does not say is from before there was a choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Scope {
    Workload,
    #[default]
    Pod,
}

/// Where `Workload` limits are counted exactly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Redis {
    /// Keys of the pod's Secret.
    pub url_from: String,
    pub ca_from: Option<String>,
    /// Part of every Redis key: the policy's UID, or with no operator its name.
    pub owner: String,
}

/// Every condition that is set must hold. Within `methods`, `hosts` and `tiers`, any entry will do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Match {
    pub path: Option<String>,
    pub path_prefix: Option<String>,
    pub path_regex: Option<String>,
    pub methods: Vec<String>,
    pub hosts: Vec<String>,
    pub headers: BTreeMap<String, String>,
    pub query: BTreeMap<String, String>,
    pub grpc: Option<Grpc>,
    #[serde(skip_serializing_if = "is_default")]
    pub tiers: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers_regex: BTreeMap<String, String>,
    /// The client is in one of these networks, or in one of these lists.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<IpNet>,
    #[serde(skip_serializing_if = "is_default")]
    pub source_lists: Vec<String>,
    /// None of these may hold.
    #[serde(skip_serializing_if = "is_default")]
    pub except: Vec<Match>,
}

impl Match {
    pub fn has_sources(&self) -> bool {
        !(self.sources.is_empty() && self.source_lists.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grpc {
    pub service: Option<String>,
    pub method: Option<String>,
}

/// What gives a caller a bucket of its own. When empty, all callers share one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Key {
    pub per: Vec<Dimension>,
    pub headers: Vec<String>,
    pub query: Vec<String>,
    pub cookies: Vec<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Dimension {
    #[serde(rename = "IP")]
    Ip,
    Session,
    Path,
    Fingerprint,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Algorithm {
    #[default]
    TokenBucket,
    SlidingWindow,
    FixedWindow,
}

/// Stage 1, for the whole pod.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenBucket {
    /// Per second.
    pub rate: f64,
    pub burst: f64,
}

/// Stage 2.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct LeakyBucket {
    /// Per second.
    pub rate: f64,
    pub max_wait: Duration,
    pub pacing: Pacing,
}

impl LeakyBucket {
    /// How many typical requests can wait.
    pub fn capacity(&self) -> f64 {
        self.rate * self.max_wait.as_secs_f64()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pacing {
    /// An idle queue banks up to one queue's worth of releases.
    Elastic,
    Strict,
}

/// Why a plan cannot be enforced. Compiled policies never cause this; a damaged cache can.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the plan cannot be enforced: {0}")]
pub struct PlanError(pub String);

impl PlanError {
    pub fn unless_positive(what: &str, value: f64) -> Result<f64, Self> {
        if value.is_finite() && value > 0.0 {
            Ok(value)
        } else {
            Err(Self(format!("{what} is {value}, and must be above zero")))
        }
    }
}
