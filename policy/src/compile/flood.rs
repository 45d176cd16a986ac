//! Weights, routes, behaviour and the challenge.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_limiter::insight::{Attribute, AttributeKind};
use weir_plan::{self as plan, RouteAction};

use super::check::{Result, at_most, each_named, require, token};
use super::limits::matching;
use crate::spec::{self, MAX_COST, MAX_SIGNATURE_HEADERS, MAX_WEIGHT};
use crate::{Percent, RateLimitPolicySpec, Span};

const MOST_RESERVED: f64 = 0.5;
/// A shorter one could expire before a slow phone has solved it.
const SHORTEST_SOLUTION: Duration = Duration::from_secs(10);
/// Removing one of these from a message would break it.
const VITAL_HEADERS: [&str; 6] =
    ["connection", "content-length", "content-type", "host", "transfer-encoding", "upgrade"];

/// A header with one of these in its name is taken to hold a secret. A Referer holds a query.
const SECRET_WORDS: [&str; 11] = [
    "auth",
    "cookie",
    "credential",
    "csrf",
    "jwt",
    "key",
    "password",
    "referer",
    "secret",
    "session",
    "token",
];

pub(super) fn signature_headers(
    spec: &RateLimitPolicySpec,
    client: &plan::Client,
) -> Result<Vec<String>> {
    const FIELD: &str = "signatures.headers";
    let written = spec.signatures.clone().unwrap_or_default().headers;
    at_most(FIELD, written.len(), MAX_SIGNATURE_HEADERS)?;
    let session = match &client.session {
        Some(plan::Session::Header(name)) => Some(name),
        Some(plan::Session::Jwt(jwt)) => jwt.header.as_ref(),
        _ => None,
    };
    let checked = |name: &String| {
        let name = name.to_lowercase();
        let is_name = Attribute::new(AttributeKind::Header, &name, "").is_sound();
        require(is_name, FIELD, format!("{name:?} is not up to 48 letters, digits and '-'"))?;
        let is_secret = SECRET_WORDS.iter().any(|word| name.contains(word))
            || session.is_some_and(|session| session.eq_ignore_ascii_case(&name));
        require(
            !is_secret,
            FIELD,
            format!("{name:?} may hold a secret, and signatures are stored"),
        )?;
        Ok(name)
    };
    written.iter().map(checked).collect()
}

pub(super) fn weights(spec: &RateLimitPolicySpec) -> Result<plan::Weights> {
    let written = spec.leaky_bucket.as_ref().and_then(|queue| queue.weights.clone());
    let (written, default) = (written.unwrap_or_default(), plan::Weights::default());
    let weight = |class: &str, written: Option<u32>, default: u32| {
        let (weight, field) = (written.unwrap_or(default), format!("leakyBucket.weights.{class}"));
        require(
            (1..=MAX_WEIGHT).contains(&weight),
            &field,
            format!("must be from 1 to {MAX_WEIGHT}"),
        )
        .map(|()| weight)
    };
    Ok(plan::Weights {
        trusted: weight("trusted", written.trusted, default.trusted)?,
        known: weight("known", written.known, default.known)?,
        unknown: weight("unknown", written.unknown, default.unknown)?,
        suspect: weight("suspect", written.suspect, default.suspect)?,
    })
}

pub(super) fn routes(written: &[spec::Route], client: &plan::Client) -> Result<Vec<plan::Route>> {
    each_named(
        "route",
        written,
        |route| &route.name,
        |route| {
            let is_treated = route.cost.is_some()
                || route.priority.is_some()
                || route.long_lived.is_some()
                || route.challenge.is_some()
                || route.reserve.is_some();
            require(
                route.action != Some(RouteAction::Deny) || !is_treated,
                "action",
                "a route that denies takes only a name and a match",
            )?;
            Ok(plan::Route {
                action: route.action.unwrap_or_default(),
                reserve: route.reserve.map(|share| share.0),
                overlay: None,
                spare_trusted: route.spare_trusted.unwrap_or_default(),
                name: route.name.clone(),
                r#match: matching(&route.r#match, client)?,
                cost: route
                    .cost
                    .as_ref()
                    .map(cost)
                    .transpose()
                    .map_err(|error| error.within("cost"))?,
                priority: route.priority.unwrap_or_default(),
                long_lived: route.long_lived.unwrap_or_default(),
                challenge: route.challenge,
            })
        },
    )
}

/// Of routes with one name, the first that has a reserve counts.
pub(super) fn check_reserves<'a>(routes: impl Iterator<Item = &'a plan::Route>) -> Result<()> {
    let mut shares = BTreeMap::new();
    for route in routes {
        route.reserve.map(|share| shares.entry(&route.name).or_insert(share));
    }
    let total: f64 = shares.values().sum();
    require(
        total <= MOST_RESERVED + 1e-9,
        "routes",
        format!("reserves total {}; the most is {}", Percent(total), Percent(MOST_RESERVED)),
    )
}

fn cost(written: &spec::Cost) -> Result<plan::RouteCost> {
    let amount = |field: &str, amount: f64| {
        require((0.0..=MAX_COST).contains(&amount), field, format!("must be from 0 to {MAX_COST}"))
            .map(|()| amount)
    };
    let header = written.from_header.as_ref().map(|name| token("fromHeader", name)).transpose()?;
    let header = header.map(|name| name.to_lowercase());
    let is_vital = header.as_deref().is_some_and(|name| VITAL_HEADERS.contains(&name));
    require(
        !is_vital,
        "fromHeader",
        "is removed from messages, so it must be a header of the app's own",
    )?;
    Ok(plan::RouteCost {
        base: amount("base", written.base.unwrap_or(1.0))?,
        per_kib: amount("perKiB", written.per_kib.unwrap_or(0.0))?,
        per_second: amount("perSecond", written.per_second.unwrap_or(0.0))?,
        from_header: header,
    })
}

pub(super) fn behavior(spec: &RateLimitPolicySpec) -> plan::Behavior {
    let (written, default) = (spec.behavior.clone().unwrap_or_default(), plan::Behavior::default());
    plan::Behavior {
        action: written.action.unwrap_or(default.action),
        ban_for: written.ban_for.map_or(default.ban_for, |Span(length)| length),
    }
}

pub(super) fn challenge(written: &Option<spec::Challenge>) -> Result<plan::Challenge> {
    let (written, default) = (written.clone().unwrap_or_default(), plan::Challenge::default());
    let valid_for = written.valid_for.map_or(default.valid_for, |Span(length)| length);
    require(valid_for >= SHORTEST_SOLUTION, "challenge.validFor", "must be at least 10s")?;
    Ok(plan::Challenge { when: written.when, valid_for })
}
