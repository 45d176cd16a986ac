//! Named limits, and the conditions that limits and routes match by.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_plan::{Algorithm, Dimension, Mode, Scope};

use super::{HEADER_NAME, MAX_ENTRIES, MAX_NETWORKS, MAX_TEXT, PLAIN_NAME};
use crate::{Rate, Source, Statuses};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Limit {
    /// Shown in refusals and metrics. Balances carry over an edit by this name.
    #[schemars(length(max = 63), pattern(PLAIN_NAME))]
    pub name: String,
    /// The requests that it applies to. All, when absent.
    pub r#match: Option<Match>,
    /// What gives a caller a count of its own. With no `per` of any kind, all callers share one.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    pub per: Vec<Dimension>,
    /// Headers whose values are part of the key. A missing one is replaced by the client's address.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES), inner(pattern(HEADER_NAME)))]
    pub per_headers: Vec<String>,
    /// As `perHeaders`, for query parameters.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES))]
    pub per_query: Vec<String>,
    /// As `perHeaders`, for cookies.
    #[serde(default)]
    #[schemars(length(max = MAX_ENTRIES), inner(pattern(HEADER_NAME)))]
    pub per_cookies: Vec<String>,
    /// `TokenBucket` (the default), `SlidingWindow` or `FixedWindow`.
    pub algorithm: Option<Algorithm>,
    /// A count per period, such as `10/s`, `5/10m` or `10000/month`.
    pub rate: Rate,
    /// For `TokenBucket`: requests that can pass at once. The count in `rate` by default.
    #[schemars(range(min = 1))]
    pub burst: Option<u32>,
    /// `Workload` (the default) counts across all selected pods. With `Pod`, each counts for itself.
    pub scope: Option<Scope>,
    /// `Shadow` tries this limit out without refusing; `Bypass` switches it off.
    pub mode: Option<Mode>,
    /// Which requests stay spent once the app has answered. All, when absent.
    pub count: Option<Count>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Count {
    /// Such as `401` or `4xx`. Any other answer is refunded. A request that gets no answer is not.
    #[schemars(length(min = 1, max = MAX_ENTRIES))]
    pub statuses: Vec<Statuses>,
}

/// A CRD's schema cannot refer to itself, so an exception gets a copy of the rest.
fn add_exceptions(schema: &mut Schema) {
    let mut items = schema.clone();
    items.remove("description");
    let description =
        "Matches, with no `except` of their own. A request that fits any is left out.";
    let except = json!({"description": description, "type": "array", "maxItems": MAX_ENTRIES, "items": items});
    schema.get_mut("properties").into_iter().for_each(|fields| fields["except"] = except.clone());
}

/// Every condition that is set must hold. Paths are compared decoded, in lower case, and with no
/// dot segments or extra slashes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(transform = add_exceptions)]
pub struct Match {
    /// The whole path, with no query.
    #[schemars(length(max = MAX_TEXT), pattern("^/[^?#]*$"))]
    pub path: Option<String>,
    /// Whole leading segments: `/search` covers `/search/books` but not `/searchable`.
    #[schemars(length(max = MAX_TEXT), pattern("^/[^?#]*$"))]
    pub path_prefix: Option<String>,
    /// A regular expression found anywhere in the path. Anchor it with `^` and `$`.
    #[schemars(length(max = MAX_TEXT))]
    pub path_regex: Option<String>,
    /// Any of these methods. `GET` covers `HEAD`.
    #[schemars(length(max = MAX_ENTRIES), inner(pattern(HEADER_NAME)))]
    pub methods: Vec<String>,
    /// Any of these hosts, with no port. `*.example.com` covers the names below it.
    #[schemars(length(max = MAX_ENTRIES))]
    pub hosts: Vec<String>,
    /// Header names and their exact values; `"*"` is any value.
    #[schemars(extend("maxProperties" = MAX_ENTRIES))]
    pub headers: BTreeMap<String, String>,
    /// Query parameters and their exact values; `"*"` is any value.
    #[schemars(extend("maxProperties" = MAX_ENTRIES))]
    pub query: BTreeMap<String, String>,
    /// gRPC calls.
    pub grpc: Option<Grpc>,
    /// Callers in any of these `client.tiers`.
    #[schemars(length(max = MAX_ENTRIES))]
    pub tiers: Vec<String>,
    /// Header names, and regular expressions found anywhere in their values. `(?i)` ignores case.
    #[schemars(extend("maxProperties" = MAX_ENTRIES))]
    pub headers_regex: BTreeMap<String, String>,
    /// Clients in any of these: addresses, CIDR ranges, or `list:NAME`.
    #[schemars(length(max = MAX_NETWORKS))]
    pub sources: Vec<Source>,
    #[schemars(skip)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<Match>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grpc {
    /// With its package, such as `shop.v1.Cart`. Any, when absent.
    pub service: Option<String>,
    /// Any, when absent.
    pub method: Option<String>,
}
