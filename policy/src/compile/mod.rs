//! From a policy to a plan, with every check that the types cannot make.

pub(crate) mod check;
mod client;
mod doubts;
mod escapes;
mod flood;
mod limits;
mod overrides;
mod response;

use serde_json::Value;
use weir_limiter::{Plan, plan};

use self::check::{Result, networks, positive, require};
use self::client::{client, secret_key};
use self::limits::limits;
pub use self::overrides::{amend, read_override};
use crate::spec::{self, MAX_CONNECTIONS, NOTHING_TO_ENFORCE};
use crate::{FieldError, RateLimitPolicySpec, Selector, stages};

#[derive(Clone, Debug, PartialEq)]
pub struct Compiled {
    pub selector: Selector,
    /// It holds only pods that no other policy selects, and any such pod if its selector is empty.
    pub is_fallback: bool,
    /// See [`spec::Autoscaling`].
    pub stranger_pods: Option<u32>,
    pub plan: Plan,
    /// About settings that work, but probably not as their author hopes.
    pub warnings: Vec<String>,
    /// About what is often meant, but is worth knowing. Only `weir check` shows these.
    pub notes: Vec<String>,
}

/// As [`compile`], from a spec that has not been checked against the types.
pub fn compile_json(name: &str, spec: &Value) -> Result<Compiled> {
    compile(name, &RateLimitPolicySpec::read(spec.clone()).map_err(|error| error.within("spec"))?)
}

pub fn compile(name: &str, spec: &RateLimitPolicySpec) -> Result<Compiled> {
    let mut warnings = Vec::new();
    let plan = plan(name, spec, &mut warnings).map_err(|error| error.within("spec"))?;
    warnings.extend(doubts::of(spec, &plan));
    let escapes = escapes::of(&plan);
    warnings.extend(escapes.likely);
    Ok(Compiled {
        selector: spec.selector.clone(),
        is_fallback: spec.fallback == Some(true),
        stranger_pods: spec.autoscaling.as_ref().and_then(|it| it.stranger_pods),
        plan,
        warnings,
        notes: escapes.possible,
    })
}

fn plan(name: &str, spec: &RateLimitPolicySpec, warnings: &mut Vec<String>) -> Result<Plan> {
    if !spec.selector.is_empty() || spec.fallback != Some(true) {
        spec.selector.validate()?;
    }
    positive(
        "autoscaling.strangerPods",
        spec.autoscaling.as_ref().and_then(|it| it.stranger_pods),
    )?;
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
    let (routes, response) =
        (flood::routes(&spec.routes, &client)?, spec.response.clone().unwrap_or_default());
    flood::check_reserves(routes.iter())?;
    Ok(Plan {
        policy: name.into(),
        mode: spec.mode.unwrap_or_default(),
        exempt: networks("exempt", &spec.exempt)?,
        deny: networks("deny", &spec.deny)?,
        limits: limits(&spec.limits, &client)?,
        routes,
        connections: connections(&spec.connections.clone().unwrap_or_default())?,
        weights: flood::weights(spec)?,
        behavior: flood::behavior(spec),
        challenge: flood::challenge(&spec.challenge)?,
        signature_headers: flood::signature_headers(spec, &client)?,
        client,
        token_bucket,
        leaky_bucket,
        concurrency,
        headers: response.headers.unwrap_or(plan::Headers::Ietf),
        cors_origins: response::cors_origins(&response.cors_origins)?,
        wording: response::wording(response.page.unwrap_or_default())
            .map_err(|error| error.within("response.page"))?,
        cookie_domain: response
            .cookie_domain
            .as_deref()
            .map(response::cookie_domain)
            .transpose()?,
        listed: spec.listed.clone(),
        lists: Default::default(),
        fresh_starts: Vec::new(),
        proxy_identities: Default::default(),
        mesh: None,
        pardoned: Vec::new(),
        amendments: Vec::new(),
        fleet_rate: stages::fleet_rate(spec),
        derived: stages::derived(spec),
        learning: stages::learning(spec),
        redis: spec.redis.as_ref().map(|written| redis(written, name)).transpose()?,
        feedback: feedback(&spec.feedback.clone().unwrap_or_default())?,
    })
}

fn redis(written: &spec::Redis, policy: &str) -> Result<plan::Redis> {
    Ok(plan::Redis {
        url_from: secret_key("redis.urlFrom", &written.url_from)?,
        ca_from: written.ca_from.as_ref().map(|key| secret_key("redis.caFrom", key)).transpose()?,
        owner: policy.into(),
    })
}

fn connections(written: &spec::Connections) -> Result<plan::Connections> {
    let default = plan::Connections::default();
    let max = written.max.unwrap_or(default.max);
    let message = format!("must be from 1 to {MAX_CONNECTIONS}");
    require((1..=MAX_CONNECTIONS).contains(&max), "connections.max", message)?;
    positive("connections.perIP", written.per_ip)?;
    Ok(plan::Connections {
        max,
        per_ip: written.per_ip,
        rate_per_ip: written
            .rate_per_ip
            .map(|rate| plan::TokenBucket { rate: rate.per_second(), burst: rate.count.max(1.0) }),
        header_timeout: written.header_timeout.map_or(default.header_timeout, |span| span.0),
        idle_timeout: written.idle_timeout.map_or(default.idle_timeout, |span| span.0),
        response_timeout: written.response_timeout.map_or(default.response_timeout, |span| span.0),
        min_body_rate: written.min_body_rate.map_or(default.min_body_rate, |rate| rate.0),
    })
}

fn feedback(written: &spec::Feedback) -> Result<plan::Feedback> {
    let default = plan::Feedback::default();
    let cpu = written.cpu.clone().unwrap_or_default();
    let connections = written.connections.as_ref();
    let reduce_burst = connections.and_then(|connections| connections.reduce_burst);
    let feedback = plan::Feedback {
        cpu_above: cpu.above.map_or(default.cpu_above, |above| above.0),
        restates_default: cpu.above.is_some_and(|above| above.0 == default.cpu_above),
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
