//! From a policy to a plan, with every check that the types cannot make.

use std::ops::RangeInclusive;

use http::HeaderName;
use ipnet::IpNet;
use serde_json::Value;
use weir_limiter::plan::{self, Algorithm, Dimension};
use weir_limiter::{Plan, compile_path_regex};

use crate::spec::{self, MAX_ENTRIES, MAX_LIMITS, MAX_NETWORKS, MAX_TEXT, NOTHING_TO_ENFORCE};
use crate::{FieldError, Network, RateLimitPolicySpec, Selector, stages};

type Result<T> = std::result::Result<T, FieldError>;

#[derive(Clone, Debug, PartialEq)]
pub struct Compiled {
    pub selector: Selector,
    pub plan: Plan,
    /// About settings that work, but probably not as their author hopes.
    pub warnings: Vec<String>,
}

/// As [`compile`], from a spec that has not been checked against the types.
pub fn compile_json(name: &str, spec: &Value) -> Result<Compiled> {
    let spec = serde_path_to_error::deserialize(spec)
        .map_err(|error| FieldError::from_serde(&error).within("spec"))?;
    compile(name, &spec)
}

pub fn compile(name: &str, spec: &RateLimitPolicySpec) -> Result<Compiled> {
    let mut warnings = Vec::new();
    let plan = plan(name, spec, &mut warnings).map_err(|error| error.within("spec"))?;
    warnings.extend(doubts(spec, &plan));
    Ok(Compiled { selector: spec.selector.clone(), plan, warnings })
}

fn plan(name: &str, spec: &RateLimitPolicySpec, warnings: &mut Vec<String>) -> Result<Plan> {
    spec.selector.validate()?;
    let leaky_bucket = stages::leaky_bucket(spec, warnings)?;
    let token_bucket = stages::token_bucket(spec, leaky_bucket.as_ref())?;
    if token_bucket.is_none() && leaky_bucket.is_none() && spec.limits.is_empty() {
        return Err(FieldError::new("", NOTHING_TO_ENFORCE));
    }
    let concurrency = spec.capacity.as_ref().and_then(|capacity| capacity.concurrency);
    positive("capacity.concurrency", concurrency)?;
    positive("tokenBucket.burst", spec.token_bucket.as_ref().and_then(|bucket| bucket.burst))?;
    positive("leakyBucket.capacity", spec.leaky_bucket.as_ref().and_then(|queue| queue.capacity))?;
    let client =
        client(&spec.client.clone().unwrap_or_default()).map_err(|e| e.within("client"))?;
    Ok(Plan {
        policy: name.into(),
        mode: spec.mode.unwrap_or_default(),
        exempt: networks("exempt", &spec.exempt)?,
        deny: networks("deny", &spec.deny)?,
        limits: limits(&spec.limits, &client)?,
        client,
        token_bucket,
        leaky_bucket,
        concurrency,
        feedback: feedback(&spec.feedback.clone().unwrap_or_default())?,
    })
}

fn require(holds: bool, field: &str, message: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(FieldError::new(field, message)) }
}

fn positive(field: &str, value: Option<u32>) -> Result<()> {
    require(value != Some(0), field, "must be at least 1")
}

fn within(field: &str, value: u8, range: RangeInclusive<u8>) -> Result<u8> {
    let message = format!("must be from {} to {}", range.start(), range.end());
    require(range.contains(&value), field, message).map(|()| value)
}

fn at_most(field: &str, len: usize, most: usize) -> Result<()> {
    require(len <= most, field, format!("has a length of {len}; the most is {most}"))
}

/// The names of headers, cookies and methods have one grammar.
fn token(field: &str, name: &str) -> Result<String> {
    let message = format!("{name:?} is not a name that HTTP allows");
    require(name.parse::<HeaderName>().is_ok(), field, message).map(|()| name.into())
}

fn tokens<'a>(
    field: &str,
    names: impl ExactSizeIterator<Item = &'a String>,
) -> Result<Vec<String>> {
    at_most(field, names.len(), MAX_ENTRIES)?;
    names.map(|name| token(field, name)).collect()
}

fn networks(field: &str, written: &[Network]) -> Result<Vec<IpNet>> {
    at_most(field, written.len(), MAX_NETWORKS)?;
    Ok(written.iter().map(|network| network.0).collect())
}

fn client(written: &spec::Client) -> Result<plan::Client> {
    let default = plan::Client::default();
    let session = match written.session.as_ref().map(|s| (&s.cookie, &s.header)) {
        None => None,
        Some((Some(name), None)) => Some(plan::Session::Cookie(token("session.cookie", name)?)),
        Some((None, Some(name))) => Some(plan::Session::Header(token("session.header", name)?)),
        Some(_) => return Err(FieldError::new("session", "set exactly one of cookie or header")),
    };
    let header = written.address_header.as_ref().unwrap_or(&default.address_header);
    Ok(plan::Client {
        trusted_proxies: networks("trustedProxies", &written.trusted_proxies)?,
        trusted_hops: within("trustedHops", written.trusted_hops.unwrap_or(0), 0..=16)?,
        address_header: token("addressHeader", header)?.to_lowercase(),
        ipv6_prefix: within(
            "ipv6Prefix",
            written.ipv6_prefix.unwrap_or(default.ipv6_prefix),
            1..=128,
        )?,
        session,
    })
}

fn limits(written: &[spec::Limit], client: &plan::Client) -> Result<Vec<plan::Limit>> {
    at_most("limits", written.len(), MAX_LIMITS)?;
    let compile = |(index, one): (usize, &spec::Limit)| {
        let is_first = written[..index].iter().all(|earlier| earlier.name != one.name);
        require(is_first, "name", format!("{:?} is the name of an earlier limit", one.name))
            .and_then(|()| limit(one, client))
            .map_err(|error| error.within(&format!("limits[{index}]")))
    };
    written.iter().enumerate().map(compile).collect()
}

fn limit(written: &spec::Limit, client: &plan::Client) -> Result<plan::Limit> {
    let name = &written.name;
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    require(is_plain && name.len() <= 63, "name", "use up to 63 letters, digits, '-', '_' or '.'")?;
    let is_reserved = ["deny", "tokenBucket", "leakyBucket"].contains(&name.as_str());
    require(!is_reserved, "name", format!("{name:?} is reserved for spec.{name}"))?;
    let algorithm = written.algorithm.unwrap_or_default();
    positive("burst", written.burst)?;
    let takes_burst = algorithm == Algorithm::TokenBucket || written.burst.is_none();
    require(takes_burst, "burst", "a window has no burst; it admits the count in its rate")?;
    let has_session = client.session.is_some() || !written.per.contains(&Dimension::Session);
    require(has_session, "per", "Session needs spec.client.session to name a cookie or a header")?;
    at_most("per", written.per.len(), MAX_ENTRIES)?;
    at_most("perQuery", written.per_query.len(), MAX_ENTRIES)?;
    let mut key = plan::Key {
        per: written.per.clone(),
        headers: tokens("perHeaders", written.per_headers.iter())?,
        query: written.per_query.clone(),
        cookies: tokens("perCookies", written.per_cookies.iter())?,
    };
    // Reordering a list must not change the keys, or it would grant a fresh burst.
    key.per.sort();
    key.headers.sort_by_key(|name| name.to_lowercase());
    key.query.sort();
    key.cookies.sort();
    let wanted = written.r#match.clone().unwrap_or_default();
    Ok(plan::Limit {
        name: name.clone(),
        r#match: matching(wanted).map_err(|error| error.within("match"))?,
        key,
        algorithm,
        count: written.rate.count,
        period: written.rate.period,
        burst: written.burst.map_or(written.rate.count.max(1.0), f64::from),
        mode: written.mode.unwrap_or_default(),
    })
}

fn matching(written: spec::Match) -> Result<plan::Match> {
    for (field, path) in [("path", &written.path), ("pathPrefix", &written.path_prefix)] {
        let Some(path) = path else { continue };
        at_most(field, path.len(), MAX_TEXT)?;
        require(path.starts_with('/'), field, "must start with /")?;
        require(!path.contains(['?', '#']), field, "must be a path alone; see match.query")?;
        require(!path.contains('*'), field, "takes no wildcard; see pathPrefix and pathRegex")?;
    }
    if let Some(pattern) = &written.path_regex {
        at_most("pathRegex", pattern.len(), MAX_TEXT)?;
        compile_path_regex(pattern).map_err(|message| FieldError::new("pathRegex", message))?;
    }
    tokens("headers", written.headers.keys())?;
    at_most("query", written.query.len(), MAX_ENTRIES)?;
    at_most("hosts", written.hosts.len(), MAX_ENTRIES)?;
    for host in &written.hosts {
        let name = host.strip_prefix("*.").unwrap_or(host);
        let is_name = !name.is_empty() && (!name.contains(['/', '*', ':']) || name.ends_with(']'));
        require(is_name, "hosts", format!("{host:?} is not a host name with no port"))?;
    }
    Ok(plan::Match {
        methods: tokens("methods", written.methods.iter())?,
        hosts: written.hosts.iter().map(|host| host.trim_end_matches('.').into()).collect(),
        path: written.path,
        path_prefix: written.path_prefix,
        path_regex: written.path_regex,
        headers: written.headers,
        query: written.query,
        grpc: written.grpc.map(|grpc| plan::Grpc { service: grpc.service, method: grpc.method }),
    })
}

fn feedback(written: &spec::Feedback) -> Result<plan::Feedback> {
    let default = plan::Feedback::default();
    let cpu = written.cpu.clone().unwrap_or_default();
    let connections = written.connections.as_ref();
    let reduce_burst = connections.and_then(|connections| connections.reduce_burst);
    let feedback = plan::Feedback {
        cpu_above: cpu.above.map_or(default.cpu_above, |above| above.0),
        latency_above: written.latency.as_ref().map(|latency| latency.above.0),
        reduce_rate: cpu.reduce_rate.map_or(default.reduce_rate, |share| share.0),
        min_rate: written.min_rate.map_or(default.min_rate, |share| share.0),
        connections_above: connections.map(|connections| connections.above),
        reduce_burst: reduce_burst.map_or(default.reduce_burst, |share| share.0),
    };
    positive("feedback.connections.above", feedback.connections_above)?;
    require(feedback.reduce_burst < 1.0, "feedback.connections.reduceBurst", "must be under 100%")?;
    Ok(feedback)
}

fn doubts(spec: &RateLimitPolicySpec, plan: &Plan) -> Vec<String> {
    let mut doubts = Vec::new();
    if let (Some(capacity), Some(rate)) = (&spec.capacity, plan.pod_rate())
        && rate >= capacity.per_pod.per_second()
    {
        doubts.push("both stages allow capacity.perPod or more, so the app has no headroom".into());
    }
    if spec.feedback.is_some() && plan.pod_rate().is_none() {
        doubts
            .push("feedback has no rate to tune: set capacity, tokenBucket or leakyBucket".into());
    }
    if plan.client.trusted_proxies.is_empty() {
        let per_ip = plan.limits.iter().find(|limit| limit.key.per.contains(&Dimension::Ip));
        doubts.extend(per_ip.map(|limit| {
            format!(
                "limit {:?} is per IP but client.trustedProxies is empty: behind an ingress, all \
                 callers share one count",
                limit.name
            )
        }));
        let client = spec.client.as_ref();
        if client.is_some_and(|c| c.trusted_hops.is_some() || c.address_header.is_some()) {
            doubts.push("no address header is read while client.trustedProxies is empty".into());
        }
    }
    doubts
}
