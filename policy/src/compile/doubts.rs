//! Warnings about settings that work, but probably not as their author hopes. Each names a field.

use weir_limiter::{Plan, is_cdn_header, is_private_address};
use weir_plan::{self as plan, Action, Dimension, MONTH, Membership, RouteAction, Session, When};

use crate::{RateLimitPolicySpec, Span};

/// In a path, each suggests a limit on guessing.
const LOGINS: [&str; 5] = ["login", "log-in", "signin", "sign-in", "sign_in"];

pub(super) fn of(spec: &RateLimitPolicySpec, plan: &Plan) -> Vec<String> {
    [
        of_floods(plan),
        of_stages(spec, plan),
        of_callers(plan),
        of_limits(plan),
        of_routes(plan),
        of_matches(plan),
    ]
    .concat()
}

fn of_floods(plan: &Plan) -> Vec<String> {
    let punishes = matches!(plan.behavior.action, Action::Throttle | Action::Ban);
    let has_priority = plan.routes.iter().any(|route| route.priority != plan::Priority::Normal);
    let needs_pressure = punishes || plan.challenge.when == Some(When::UnderPressure);
    let mut ordered = plan.routes.iter().filter(|route| route.action != RouteAction::Deny);
    let hides_routes = ordered.by_ref().any(|route| route.r#match == plan::Match::default())
        && ordered.next().is_some();
    let doubts = [
        (
            needs_pressure && plan.pod_rate().is_none(),
            "behavior and challenge act under pressure, which needs capacity, tokenBucket or leakyBucket",
        ),
        (
            has_priority && plan.leaky_bucket.is_none(),
            "a route's priority orders the queue, and there is none",
        ),
        (
            punishes && !plan.names_proxies(),
            "behavior.action punishes by address but client.trustedProxies is empty: behind an \
             ingress, that would hit all callers at once",
        ),
        (
            plan.challenge.when == Some(When::Always),
            "challenge.when is Always: API clients and crawlers are refused unless trusted or exempt",
        ),
        (
            hides_routes,
            "a route with no match takes every request, so the routes after it are unused",
        ),
    ];
    doubts.into_iter().filter(|(holds, _)| *holds).map(|(_, doubt)| doubt.into()).collect()
}

fn of_stages(spec: &RateLimitPolicySpec, plan: &Plan) -> Vec<String> {
    let mut doubts = Vec::new();
    if let (Some(capacity), Some(rate)) = (&spec.capacity, plan.pod_rate()) {
        let q = capacity.per_pod.per_second();
        let stages = [
            ("tokenBucket", plan.token_bucket.map(|b| b.rate)),
            ("leakyBucket", plan.leaky_bucket.map(|b| b.rate)),
        ];
        if rate >= q {
            doubts.push(
                "both stages allow capacity.perPod or more, so the app has no headroom".into(),
            );
        } else if let Some((stage, _)) = stages.iter().find(|(_, rate)| *rate >= Some(q)) {
            doubts.push(format!(
                "{stage}.rate is capacity.perPod or more, so only the other stage protects the app"
            ));
        }
    }
    if let Some((queue, budget)) = plan.leaky_bucket.zip(plan.feedback.latency_above)
        && queue.max_wait > budget
    {
        doubts.push(format!(
            "a request can wait {}ms in the queue, longer than the {} of feedback.latency.above: lower leakyBucket.maxWait",
            queue.max_wait.as_millis(),
            Span(budget)
        ));
    }
    if spec.feedback.is_some() && plan.pod_rate().is_none() {
        doubts
            .push("feedback has no rate to tune: set capacity, tokenBucket or leakyBucket".into());
    }
    if plan.redis.is_some() && plan.limits.iter().all(|limit| limit.scope == plan::Scope::Pod) {
        doubts.push("redis is unused: no limit has scope Workload".into());
    }
    let client = &plan.client;
    let names_cdn = !plan.listed.trusted_proxies.is_empty()
        || client.trusted_proxies.iter().any(|network| !is_private_address(network.addr()));
    if is_cdn_header(&client.address_header) && !names_cdn {
        doubts.push(format!(
            "{} is believed only from the CDN, whose own addresses would count as clients: add its \
             ranges to client.trustedProxies",
            client.address_header
        ));
    }
    if !plan.names_proxies() {
        let per_ip = plan.limits.iter().find(|limit| limit.key.per.contains(&Dimension::Ip));
        doubts.extend(per_ip.map(|limit| {
            format!(
                "limit {:?} is per IP but client.trustedProxies is empty: behind an ingress, all \
                 callers share one count",
                limit.name
            )
        }));
        if plan.connections.per_ip.is_some() || plan.connections.rate_per_ip.is_some() {
            let doubt = "connections.perIP or ratePerIP is set but client.trustedProxies is empty: an ingress would be capped as one client";
            doubts.push(doubt.into());
        }
        if plan.client.proxy_protocol == plan::ProxyProtocol::Required {
            doubts.push("no PROXY header is believed while client.trustedProxies is empty".into());
        }
        let client = spec.client.as_ref();
        if client.is_some_and(|c| c.trusted_hops.is_some() || c.address_header.is_some()) {
            doubts.push("no address header is read while client.trustedProxies is empty".into());
        }
    }
    doubts
}

fn of_callers(plan: &Plan) -> Vec<String> {
    let (client, mut doubts) = (&plan.client, Vec::new());
    // The private ranges are no wider than 10.0.0.0/8 and fc00::/7.
    if let Some(wide) = client.trusted_proxies.iter().find(|network| network.prefix_len() < 7) {
        doubts.push(format!(
            "client.trustedProxies has {wide}, so callers can choose their own address: name only your \
             ingress there, and a CDN with list:NAME or client.trustedHops"
        ));
    }
    let has_keys =
        client.tiers.iter().any(|tier| matches!(tier.membership, Membership::KeysFrom(_)));
    if let Some(Session::Header(name)) = &client.session
        && name.eq_ignore_ascii_case("authorization")
        && has_keys
        && client.scheme.is_none()
    {
        doubts.push(
            "keys in Authorization are read only after Bearer, or alone: set client.session.scheme to \
             the word that callers send, such as APIKEY or Bearer".into());
    }
    doubts
}

fn of_limits(plan: &Plan) -> Vec<String> {
    let mut doubts = Vec::new();
    for limit @ plan::Limit { name, r#match: wanted, .. } in &plan.limits {
        let mut paths =
            [&wanted.path, &wanted.path_prefix, &wanted.path_regex].into_iter().flatten();
        let is_login =
            paths.any(|path| LOGINS.iter().any(|word| path.to_lowercase().contains(word)));
        if is_login && limit.is_callers_own() && limit.statuses.is_empty() {
            doubts.push(format!(
                "limit {name:?} counts good logins too: set count.statuses to what the app answers a \
                 failed one with, such as [401, 403]"
            ));
        }
        if limit.period == MONTH && !limit.is_monthly() {
            doubts.push(format!("limit {name:?} takes a month for any 30.44 days: for calendar months, set algorithm: FixedWindow"));
        }
        if limit.period == MONTH && (plan.redis.is_none() || limit.scope == plan::Scope::Pod) {
            doubts.push(format!("limit {name:?} is monthly, but its counts are lost when the pods restart: set redis, with scope: Workload"));
        }
    }
    doubts
}

fn of_routes(plan: &Plan) -> Vec<String> {
    let mut doubts = Vec::new();
    for plan::Route { name, r#match: wanted, reserve, action, .. } in &plan.routes {
        if reserve.is_some() && plan.pod_rate().is_none() {
            doubts.push(format!(
                "route {name:?} has a reserve of nothing: set capacity or learnCapacity"
            ));
        }
        if reserve.is_some() && !wanted.has_sources() && wanted.tiers.is_empty() {
            doubts.push(format!(
                "anyone can use up the reserve of route {name:?}: set match.sources or match.tiers"
            ));
        }
        if *action == RouteAction::Deny && *wanted == plan::Match::default() {
            doubts.push(format!(
                "route {name:?} has no match, so it denies all who are not in exempt"
            ));
        }
    }
    doubts
}

fn of_matches(plan: &Plan) -> Vec<String> {
    let is_glob = |(_, value): &(&String, &String)| {
        value.contains('*') && !["*", "*/*"].contains(&value.as_str())
    };
    let globs = plan.matches().flat_map(|wanted| &wanted.headers).filter(is_glob);
    let doubt = |(name, value)| {
        format!(
            "match.headers compares {name} with {value:?} to the letter: for a pattern, use match.headersRegex"
        )
    };
    globs.map(doubt).collect()
}
