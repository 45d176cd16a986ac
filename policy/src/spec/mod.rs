//! The policy as its author writes it. Doc comments here become the CRD's descriptions.

mod connections;
mod flood;
mod incidents;
mod limits;
mod lists;
mod overrides;
pub(crate) mod sources;

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_plan::{Headers, Listed, Mode, ProxyProtocol};

pub use self::connections::*;
pub use self::flood::*;
pub use self::incidents::*;
pub use self::limits::*;
pub use self::lists::*;
pub use self::overrides::*;
use crate::Selector;
use crate::status::RateLimitPolicyStatus;
use crate::values::{CpuAmount, Network, Percent, Rate, Source, Span};

pub(crate) const MAX_NETWORKS: usize = 10_000;
/// For every other list and map.
pub(crate) const MAX_ENTRIES: usize = 64;
pub(crate) const MAX_TEXT: usize = 1024;
/// A plan must fit in a pod's environment.
pub(crate) const MAX_LOGO: usize = 16_384;
pub(crate) const MAX_LANGUAGES: usize = 32;
pub(crate) const NOTHING_TO_ENFORCE: &str =
    "with learnCapacity: false, set at least one of capacity, tokenBucket, leakyBucket or limits";
pub(crate) const ONE_SESSION: &str = "set exactly one of cookie, header or jwt";
const NEEDS_SELECTOR: &str = "set selector, or fallback: true";
const PLAIN_NAME: &str = "^[A-Za-z0-9][-A-Za-z0-9_.]*$";
const HEADER_NAME: &str = r"^[-!#$%&'*+.^_`|~0-9A-Za-z]+$";

/// Keeps the selected pods answering their real users during an HTTP flood.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "weir.dev", version = "v1alpha1", kind = "RateLimitPolicy", namespaced)]
#[kube(shortname = "wrlp", status = "RateLimitPolicyStatus")]
#[kube(doc = "Limits the HTTP traffic that reaches a set of pods.")]
#[serde(remote = "Self", deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.learnCapacity) || self.learnCapacity || has(self.capacity) || has(self.tokenBucket) || has(self.leakyBucket) || has(self.limits) && size(self.limits) > 0",
    "message": NOTHING_TO_ENFORCE,
}, {
    "rule": "has(self.selector) || has(self.fallback) && self.fallback",
    "message": NEEDS_SELECTOR,
}]))]
pub struct RateLimitPolicySpec {
    #[serde(default, skip_serializing_if = "Selector::is_empty")]
    pub selector: Selector,
    /// Hold only the pods that no other policy selects, and learn a Q for each workload. `selector`
    /// may then be left out, for every pod in the namespace that has a sidecar.
    pub fallback: Option<bool>,
    /// `Enforce` (the default). `Shadow` counts what it would refuse, but delays and refuses
    /// nothing. `Bypass` limits nothing.
    pub mode: Option<Mode>,
    /// What one pod can take. Both stages are derived from this.
    pub capacity: Option<Capacity>,
    /// Learn Q from the app's answers, starting from `capacity.perPod` if that is set. By default
    /// a policy does unless it writes a capacity or a bucket.
    pub learn_capacity: Option<bool>,
    /// Stage 1, for the whole pod. Derived from `capacity` when absent.
    pub token_bucket: Option<TokenBucket>,
    /// Stage 2, a queue that releases at a steady rate. Derived from `capacity` when absent.
    pub leaky_bucket: Option<LeakyBucket>,
    /// How to tell who is calling.
    pub client: Option<Client>,
    /// Addresses, CIDR ranges or `list:NAME` that are never limited.
    #[serde(default)]
    #[schemars(with = "Vec<Source>", length(max = MAX_NETWORKS))]
    pub exempt: Vec<Network>,
    /// The same, for those that get 403. Where `exempt` matches too, the longer prefix wins, and
    /// then `deny`.
    #[serde(default)]
    #[schemars(with = "Vec<Source>", length(max = MAX_NETWORKS))]
    pub deny: Vec<Network>,
    /// Named limits. All that match a request apply, and it spends from all of them or from none.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub limits: Vec<Limit>,
    /// How kinds of request are treated. The first route that matches applies, and so does any `Deny`.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    pub routes: Vec<Route>,
    /// Caps and timeouts that keep slow clients from holding the app.
    pub connections: Option<Connections>,
    /// When the pod's rate and burst are lowered.
    pub feedback: Option<Feedback>,
    /// What is done, under pressure, about a client that behaves like a flood.
    pub behavior: Option<Behavior>,
    /// A proof of work for browsers, which earns the standing of a known client.
    pub challenge: Option<Challenge>,
    /// A Redis or Valkey server, which makes `Workload` limits exact.
    pub redis: Option<Redis>,
    /// What callers are told of their limits, and in Weir's own answers.
    pub response: Option<Response>,
    /// What counts toward `weir_demand_pods`.
    pub autoscaling: Option<Autoscaling>,
    /// What a flood can be named by.
    pub signatures: Option<Signatures>,
    /// The lists that `exempt`, `deny` and `client.trustedProxies` name.
    #[serde(skip)]
    pub listed: Listed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Autoscaling {
    /// The pods' worth of demand that counts under pressure from callers whom nothing tells from a
    /// botnet. A botnet can add as much. By default it is 0.6.
    #[schemars(range(min = 1))]
    pub stranger_pods: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Response {
    /// `IETF` (the default) sends `RateLimit` and `RateLimit-Policy`, and `Legacy` sends
    /// `X-RateLimit-*`. They describe only the caller's own limits.
    pub headers: Option<Headers>,
    /// Origins, such as `https://app.example`, whose scripts may read Weir's own answers, or `"*"`.
    /// Those that the app has been seen to allow need no entry.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES), inner(length(max = MAX_TEXT)))]
    pub cors_origins: Vec<String>,
    /// The site's own words, logo and colour on Weir's pages.
    pub page: Option<Page>,
    /// Such as `shop.example`, so that Weir's cookies also go to its subdomains. By default they
    /// are for one host.
    #[schemars(length(max = 253))]
    pub cookie_domain: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Page {
    /// In place of Weir's heading, on pages where waiting helps. A denial keeps its own.
    #[schemars(length(min = 1, max = MAX_TEXT))]
    pub title: Option<String>,
    /// A paragraph of plain text after Weir's own, on those same pages.
    #[schemars(length(min = 1, max = MAX_TEXT))]
    pub message: Option<String>,
    /// The same for a denial.
    #[schemars(length(min = 1, max = MAX_TEXT))]
    pub denied_message: Option<String>,
    /// A link: `https://`, `http://`, `mailto:`, or a path.
    #[schemars(length(max = MAX_TEXT), pattern("^(https?://|mailto:|/)"))]
    pub help_url: Option<String>,
    /// Those four for other languages, by a tag such as `de` or `pt-BR`. What one leaves out is
    /// taken from above.
    #[serde(default)]
    #[schemars(extend("maxProperties" = MAX_LANGUAGES))]
    pub languages: BTreeMap<String, PageWords>,
    /// An image as a data URL in base64, of up to 16,384 characters. It is shown on white.
    #[schemars(length(max = MAX_LOGO), pattern("^data:image/"))]
    pub logo: Option<String>,
    /// Such as `"#2f7d9b"`, for the bar at the top of each page.
    #[schemars(pattern("^#([0-9a-fA-F]{3}){1,2}$"))]
    pub color: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PageWords {
    /// In place of `page.title`.
    #[schemars(length(min = 1, max = MAX_TEXT))]
    pub title: Option<String>,
    /// In place of `page.message`.
    #[schemars(length(min = 1, max = MAX_TEXT))]
    pub message: Option<String>,
    /// In place of `page.deniedMessage`.
    #[schemars(length(min = 1, max = MAX_TEXT))]
    pub denied_message: Option<String>,
    /// In place of `page.helpUrl`.
    #[schemars(length(max = MAX_TEXT), pattern("^(https?://|mailto:|/)"))]
    pub help_url: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Redis {
    /// A URL such as `redis://:PASSWORD@HOST:6379/0`, or `rediss://` for TLS.
    pub url_from: SecretKey,
    /// The server's CA as PEM, where it is not a public one.
    pub ca_from: Option<SecretKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Capacity {
    /// Q: the rate at the knee of one pod's load curve, such as `1000/s`.
    pub per_pod: Rate,
    /// What all pods together can take, such as the rate of their shared database. The fleet is held
    /// to 75% of it, divided by demand.
    pub total: Option<Rate>,
    /// `Balanced` (the default), `API` for a lower rate and burst, or `FlashSale` for a large burst
    /// and a 2 s queue.
    pub profile: Option<Profile>,
    /// The most requests that the app works on at once. Learned when absent.
    #[schemars(range(min = 1))]
    pub concurrency: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Profile {
    #[default]
    Balanced,
    #[serde(rename = "API")]
    Api,
    FlashSale,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenBucket {
    /// Required when there is no Q to derive it from.
    pub rate: Option<Rate>,
    /// Requests that can pass at once. With no `capacity` it defaults to the count in `rate`.
    #[schemars(range(min = 1))]
    pub burst: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.maxWait) && has(self.capacity))",
    "message": "set maxWait or capacity, not both",
}]))]
pub struct LeakyBucket {
    /// The rate of release to the app. Required when there is no Q to derive it from.
    pub rate: Option<Rate>,
    /// The longest that a request waits, such as `100ms`. At most 60 s.
    pub max_wait: Option<Span>,
    /// The number of requests that can wait, in place of `maxWait`.
    #[schemars(range(min = 1))]
    pub capacity: Option<u32>,
    /// `Elastic` (the default) lets an idle queue bank releases, so calm traffic never waits.
    /// `Strict` keeps a constant rate always. `None` means no queue.
    pub pacing: Option<Pacing>,
    pub weights: Option<Weights>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Pacing {
    #[default]
    Elastic,
    Strict,
    None,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Client {
    /// The peers, such as an ingress, whose address header is believed: addresses, CIDR ranges or
    /// `list:NAME`. None by default.
    #[schemars(with = "Vec<Source>", length(max = MAX_NETWORKS))]
    pub trusted_proxies: Vec<Network>,
    /// Further proxies behind those, such as a CDN. 0 by default.
    #[schemars(range(max = 16))]
    pub trusted_hops: Option<u8>,
    /// `X-Forwarded-For` (the default), `Forwarded`, `X-Real-IP` or any other.
    #[schemars(pattern(HEADER_NAME))]
    pub address_header: Option<String>,
    /// `Disabled` (the default), or `Required`: each connection begins with a PROXY protocol header,
    /// version 1 or 2. Its address is believed only from `trustedProxies`.
    pub proxy_protocol: Option<ProxyProtocol>,
    /// The prefix length that counts as one IPv6 client. 64 by default.
    #[schemars(range(min = 1, max = 128))]
    pub ipv6_prefix: Option<u8>,
    /// Where a caller's session is named, for limits `per: [Session]` and for trust.
    pub session: Option<Session>,
    /// Verified callers, who are trusted. A caller is in the first tier that fits.
    #[schemars(length(max = MAX_ENTRIES))]
    pub tiers: Vec<Tier>,
    /// A header in which a caller states `High`, `Normal` or `Low`, in place of its route's priority.
    /// Only known and verified callers can raise theirs.
    #[schemars(pattern(HEADER_NAME))]
    pub priority_header: Option<String>,
    /// A header in which a caller states the milliseconds that it will wait. `grpc-timeout` and
    /// `x-envoy-expected-rq-timeout-ms` are always read.
    #[schemars(pattern(HEADER_NAME))]
    pub deadline_header: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.cookie), has(self.header), has(self.jwt)].exists_one(x, x)",
    "message": ONE_SESSION,
}]))]
pub struct Session {
    /// The name of a cookie.
    #[schemars(pattern(HEADER_NAME))]
    pub cookie: Option<String>,
    /// The name of a header, such as `X-API-Key`.
    #[schemars(pattern(HEADER_NAME))]
    pub header: Option<String>,
    pub jwt: Option<Jwt>,
    /// The word before the key or token in its header, such as `APIKEY`. By default, `Bearer` or none.
    #[schemars(pattern(HEADER_NAME))]
    pub scheme: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Feedback {
    /// Lowers the rate while the app's CPU is high. On by default, from the metrics API. Writing it makes
    /// new pods share their processes with the sidecar, which is quicker.
    pub cpu: Option<CpuFeedback>,
    /// Lowers the burst while many connections are open. Off by default.
    pub connections: Option<ConnectionFeedback>,
    /// Lowers the rate, by `cpu.reduceRate`, while the app is slow. Off by default.
    pub latency: Option<LatencyFeedback>,
    /// The share of the configured rate that is never cut. 10% by default; 100% turns cuts off.
    pub min_rate: Option<Percent>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CpuFeedback {
    /// A share of the app's CPU limit (70% by default), or cores, such as `800m`.
    pub above: Option<CpuAmount>,
    /// The size of each cut. 20% by default.
    pub reduce_rate: Option<Percent>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ConnectionFeedback {
    /// Open connections to one pod.
    #[schemars(range(min = 1))]
    pub above: u32,
    /// The size of the cut. 50% by default.
    pub reduce_burst: Option<Percent>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LatencyFeedback {
    /// The app's time to its response head, at the 95th percentile, such as `250ms`.
    pub above: Span,
}
