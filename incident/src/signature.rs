//! A short conjunction of attributes, with what it covers.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_limiter::insight::{Attribute, AttributeKind};

use crate::analyst::MOST_USERS;

/// These differ between a page, its reload and its assets.
const VARYING: [&str; 9] = [
    "accept",
    "cache-control",
    "content-type",
    "origin",
    "priority",
    "purpose",
    "referer",
    "sec-purpose",
    "upgrade-insecure-requests",
];
/// A proxy adds these, so one in front of it does not see them.
const FROM_PROXIES: [&str; 20] = [
    "b3",
    "cdn-loop",
    "cf-",
    "cloudfront-",
    "fastly-",
    "forwarded",
    "l5d-",
    "traceparent",
    "true-client-ip",
    "via",
    "x-amz-cf-",
    "x-amzn-",
    "x-b3-",
    "x-cloud-trace-",
    "x-envoy-",
    "x-forwarded-",
    "x-real-ip",
    "x-request-id",
    "x-original-forwarded-",
    "x-scheme",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    #[serde(flatten)]
    pub attribute: Attribute,
    /// The request lacks this header, or has it empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Signature {
    /// Unique within the policy. Its conditions never change.
    pub number: u32,
    #[schemars(with = "String")]
    pub named_at: Timestamp,
    /// A request matches if all of them hold.
    pub conditions: Vec<Condition>,
    /// Where its flood went, unless a condition names the host. A rule is for these alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// The largest share of the flood that it has covered, from 0 to 1.
    pub flood: f64,
    /// The share that it covers now. Absent once that flood has gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flood_now: Option<f64>,
    /// The share of users who made any request that it matches.
    pub users: f64,
    /// The users that this was measured on.
    pub users_seen: u32,
}

/// Never a plain 0 or 100 for what is neither.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        ..=0.0 => "0%".into(),
        few @ ..9.95 => format!("{:.1}%", few.max(0.1)),
        most @ 99.0..100.0 => format!("{:.1}%", most.min(99.9)),
        some => format!("{some:.0}%"),
    }
}

/// Any other header may have been added on the way, so that further out every user lacks it.
pub(crate) fn is_sent_by_browsers(name: &str) -> bool {
    weir_limiter::insight::is_always_valued(name.as_bytes())
        || ["priority", "referer", "upgrade-insecure-requests"].contains(&name)
}

impl Condition {
    pub fn is_sound(&self) -> bool {
        self.attribute.is_sound() && (!self.absent || self.attribute.kind == AttributeKind::Header)
    }

    pub(crate) fn varies(&self) -> bool {
        let Attribute { kind, name, .. } = &self.attribute;
        *kind == AttributeKind::RefererHost
            || name.starts_with("sec-fetch-")
            || VARYING.contains(&&**name)
    }

    pub(crate) fn is_from_proxy(&self) -> bool {
        let Attribute { kind, name, .. } = &self.attribute;
        // What a policy adds is a country, a TLS fingerprint or the like.
        *kind == AttributeKind::HeaderValue
            && !weir_limiter::insight::is_always_valued(name.as_bytes())
            || FROM_PROXIES.iter().any(|start| name.starts_with(start))
    }

    /// A signature has one condition on each subject.
    pub(crate) fn subject(&self) -> &str {
        match self.attribute.kind {
            AttributeKind::Route | AttributeKind::PathPrefix => ":path",
            AttributeKind::Method => ":method",
            AttributeKind::Host => ":host",
            AttributeKind::Network => ":network",
            AttributeKind::RefererHost => "referer",
            AttributeKind::Header | AttributeKind::HeaderValue => &self.attribute.name,
        }
    }
}

fn capitalized(name: &str) -> String {
    let word = |word: &str| {
        let (first, rest) = word.split_at_checked(1).unwrap_or(("", word));
        first.to_uppercase() + rest
    };
    Vec::from_iter(name.split('-').map(word)).join("-")
}

/// Printable, whatever it holds.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Attribute { kind, name, value } = &self.attribute;
        let (name, value) =
            (capitalized(name), value.escape_default().to_string().replace("\\'", "'"));
        let name = name.escape_default();
        match kind {
            AttributeKind::Route => write!(f, "path {value}"),
            AttributeKind::PathPrefix => write!(f, "path under {value}"),
            AttributeKind::Method => write!(f, "method {value}"),
            AttributeKind::Host => write!(f, "host {value}"),
            AttributeKind::Network => write!(f, "from {value}"),
            AttributeKind::Header if self.absent => write!(f, "no {name}"),
            AttributeKind::Header => write!(f, "any {name}"),
            AttributeKind::HeaderValue => write!(f, "{name} \"{value}\""),
            AttributeKind::RefererHost => write!(f, "Referer at {value}"),
        }
    }
}

impl Signature {
    /// It holds nothing that a client wrote.
    pub fn shares(&self) -> String {
        format!(
            "{} of the flood, {} of users",
            percent(self.flood_now.unwrap_or(self.flood)),
            percent(self.users)
        )
    }

    /// Users may have come to match it since it was named.
    pub fn check_safety(&self) -> Result<(), String> {
        if self.users <= MOST_USERS {
            Ok(())
        } else {
            Err(format!("it has come to match {} of users", percent(self.users)))
        }
    }

    pub fn rule(&self) -> String {
        Vec::from_iter(self.conditions.iter().map(ToString::to_string)).join("  and  ")
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:  {}", self.shares(), self.rule())
    }
}
