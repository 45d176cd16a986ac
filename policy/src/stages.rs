//! The parameters of both stages: what the spec says, and the rest derived from Q and the profile.

use std::time::Duration;

use weir_plan::{
    self as plan, Derived, LONGEST_WAIT, LeakyBucket, Learning, OPEN_CAPACITY, PACE, PAGE_LOAD,
    TokenBucket, Wait,
};

use crate::spec::{Pacing, Profile};
use crate::{FieldError, RateLimitPolicySpec, Span};

const NEEDS_RATE: &str =
    "is required when there is no spec.capacity or learnCapacity to derive it from";

fn capacity(spec: &RateLimitPolicySpec) -> (Option<f64>, Profile) {
    let capacity = spec.capacity.as_ref();
    let profile = capacity.and_then(|capacity| capacity.profile).unwrap_or_default();
    (written_q(spec).or(learns(spec).then_some(OPEN_CAPACITY)), profile)
}

fn written_q(spec: &RateLimitPolicySpec) -> Option<f64> {
    spec.capacity.as_ref().map(|capacity| capacity.per_pod.per_second())
}

fn learns(spec: &RateLimitPolicySpec) -> bool {
    let has_stage = spec.token_bucket.is_some() || spec.leaky_bucket.is_some();
    spec.learn_capacity.unwrap_or(spec.capacity.is_none() && !has_stage)
}

pub(crate) fn learning(spec: &RateLimitPolicySpec) -> Option<Learning> {
    let tokens = spec.token_bucket.clone().unwrap_or_default();
    let follows_q = tokens.rate.is_none() || capacity(spec).1 == Profile::Balanced;
    let scales_burst = tokens.burst.is_none() && follows_q;
    learns(spec).then(|| Learning { start: written_q(spec), scales_burst, wait: wait(spec) })
}

fn wait(spec: &RateLimitPolicySpec) -> Wait {
    let written = spec.leaky_bucket.clone().unwrap_or_default();
    let usual = if capacity(spec).1 == Profile::FlashSale { 2000 } else { 100 };
    match (written.max_wait, written.capacity) {
        (Some(Span(time)), _) => Wait { time, requests: 0.0 },
        (None, Some(requests)) => Wait { time: Duration::ZERO, requests: requests.into() },
        (None, None) => Wait { time: Duration::from_millis(usual), requests: PAGE_LOAD },
    }
}

pub(crate) fn fleet_rate(spec: &RateLimitPolicySpec) -> Option<f64> {
    Some(0.75 * spec.capacity.as_ref()?.total?.per_second())
}

pub(crate) fn derived(spec: &RateLimitPolicySpec) -> Derived {
    let connections = spec.connections.clone().unwrap_or_default();
    let defaults = Derived {
        min_body_rate: connections.min_body_rate.is_none(),
        response_timeout: connections.response_timeout.is_none(),
        ..Derived::default()
    };
    let Some(q) = capacity(spec).0 else { return defaults };
    let tokens = spec.token_bucket.clone().unwrap_or_default();
    let queue = spec.leaky_bucket.clone().unwrap_or_default();
    Derived {
        from: Some(q),
        token_rate: tokens.rate.is_none(),
        leak_rate: queue.rate.is_none(),
        burst: tokens.rate.is_none() && tokens.burst.is_none(),
        max_wait: queue.max_wait.is_none() && queue.capacity.is_none(),
        ..defaults
    }
}

pub(crate) fn leaky_bucket(
    spec: &RateLimitPolicySpec,
    warnings: &mut Vec<String>,
) -> Result<Option<LeakyBucket>, FieldError> {
    let (q, _) = capacity(spec);
    if q.is_none() && spec.leaky_bucket.is_none() {
        return Ok(None);
    }
    let written = spec.leaky_bucket.clone().unwrap_or_default();
    let pacing = match written.pacing.unwrap_or_default() {
        Pacing::Elastic => plan::Pacing::Elastic,
        Pacing::Strict => plan::Pacing::Strict,
        Pacing::None => {
            let sizes = written.max_wait.is_some() || written.capacity.is_some();
            if sizes || written.rate.is_some() || written.weights.is_some() {
                warnings.push("leakyBucket.pacing is None, so its other fields are unused".into());
            }
            return Ok(None);
        }
    };
    let rate = written.rate.map(|rate| rate.per_second()).or(q.map(|q| PACE * q));
    let rate = rate.ok_or_else(|| FieldError::new("leakyBucket.rate", NEEDS_RATE))?;
    let max_wait = wait(spec).at(rate);
    let field = match (written.max_wait, written.capacity) {
        (Some(_), Some(_)) => {
            return Err(FieldError::new("leakyBucket", "set maxWait or capacity, not both"));
        }
        (Some(_), None) => "leakyBucket.maxWait",
        (None, Some(_)) => "leakyBucket.capacity",
        (None, None) => {
            return Ok(Some(LeakyBucket { rate, max_wait: max_wait.min(LONGEST_WAIT), pacing }));
        }
    };
    if max_wait > LONGEST_WAIT {
        let message = format!("means a wait of {}s; the longest is 60s", max_wait.as_secs());
        return Err(FieldError::new(field, message));
    }
    let queue = LeakyBucket { rate, max_wait, pacing };
    if queue.capacity().round() < PAGE_LOAD {
        warnings.push(format!(
            "{field} leaves room for {:.0} waiting requests; one page load can need {PAGE_LOAD}",
            queue.capacity().floor()
        ));
    }
    Ok(Some(queue))
}

pub(crate) fn token_bucket(
    spec: &RateLimitPolicySpec,
    queue: Option<&LeakyBucket>,
) -> Result<Option<TokenBucket>, FieldError> {
    let (q, profile) = capacity(spec);
    let written = spec.token_bucket.clone().unwrap_or_default();
    let written_burst = written.burst.map(f64::from);
    let Some(q) = q else {
        return match (&spec.token_bucket, written.rate) {
            (None, _) => Ok(None),
            (Some(_), None) => Err(FieldError::new("tokenBucket.rate", NEEDS_RATE)),
            (Some(_), Some(rate)) => {
                let burst = written_burst.unwrap_or(rate.count.max(1.0));
                Ok(Some(TokenBucket { rate: rate.per_second(), burst }))
            }
        };
    };
    let share = match (queue, profile) {
        // With nothing to smooth a burst, the app needs more headroom.
        (None, _) => 0.75,
        (Some(_), Profile::Api) => 0.8,
        (Some(_), Profile::Balanced | Profile::FlashSale) => 0.9,
    };
    let rate = written.rate.map_or(share * q, |rate| rate.per_second());
    let burst = written_burst.unwrap_or(match profile {
        Profile::Balanced => 2.0 * q,
        Profile::Api => 1.5 * rate,
        Profile::FlashSale => 5.0 * rate,
    });
    Ok(Some(TokenBucket { rate, burst: burst.max(1.0) }))
}
