//! Named limits, and the conditions that limits and routes match by.

use weir_limiter::{Refuser, compile_path_regex};
use weir_plan::{self as plan, Algorithm, Dimension};

use super::check::{Result, at_most, each_named, positive, require, tokens};
use crate::spec::{self, MAX_ENTRIES, MAX_NETWORKS, MAX_TEXT};
use crate::{FieldError, Source};

pub(super) fn limits(written: &[spec::Limit], client: &plan::Client) -> Result<Vec<plan::Limit>> {
    each_named("limit", written, |limit| &limit.name, |one| limit(one, client))
}

fn limit(written: &spec::Limit, client: &plan::Client) -> Result<plan::Limit> {
    let name = &written.name;
    let is_reserved = Refuser::BUILT_IN.iter().any(|refuser| refuser.name() == name);
    require(!is_reserved, "name", format!("{name:?} is reserved for spec.{name}"))?;
    let algorithm = written.algorithm.unwrap_or_default();
    positive("burst", written.burst)?;
    let takes_burst = algorithm == Algorithm::TokenBucket || written.burst.is_none();
    require(takes_burst, "burst", "a window has no burst; it admits the count in its rate")?;
    let has_session = client.session.is_some() || !written.per.contains(&Dimension::Session);
    require(
        has_session,
        "per",
        "Session needs spec.client.session to name a cookie, a header or a token",
    )?;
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
    let statuses = written.count.as_ref().map(|count| &count.statuses[..]);
    require(statuses != Some(&[]), "count.statuses", "must not be empty")?;
    at_most("count.statuses", statuses.unwrap_or_default().len(), MAX_ENTRIES)?;
    Ok(plan::Limit {
        statuses: statuses.unwrap_or_default().iter().map(|range| (range.0, range.1)).collect(),
        name: name.clone(),
        r#match: matching(&written.r#match, client)?,
        key,
        algorithm,
        count: written.rate.count,
        period: written.rate.period,
        burst: written.burst.map_or(written.rate.count.max(1.0), f64::from),
        mode: written.mode.unwrap_or_default(),
        scope: written.scope.unwrap_or(plan::Scope::Workload),
    })
}

pub(super) fn matching(
    written: &Option<spec::Match>,
    client: &plan::Client,
) -> Result<plan::Match> {
    conditions(written.clone().unwrap_or_default(), client).map_err(|error| error.within("match"))
}

fn expression(field: &str, pattern: &str) -> Result<()> {
    at_most(field, pattern.len(), MAX_TEXT)?;
    compile_path_regex(pattern).map(drop).map_err(|message| FieldError::new(field, message))
}

fn exception(written: spec::Match, client: &plan::Client) -> Result<plan::Match> {
    require(written.except.is_empty(), "except", "an exception has none of its own")?;
    let exception = conditions(written, client)?;
    require(exception != plan::Match::default(), "", "is empty, and would leave out every request")
        .map(|()| exception)
}

fn conditions(written: spec::Match, client: &plan::Client) -> Result<plan::Match> {
    at_most("tiers", written.tiers.len(), MAX_ENTRIES)?;
    for name in &written.tiers {
        let is_defined = client.tiers.iter().any(|tier| tier.name == *name);
        require(is_defined, "tiers", format!("{name:?} is not in spec.client.tiers"))?;
    }
    for (field, path) in [("path", &written.path), ("pathPrefix", &written.path_prefix)] {
        let Some(path) = path else { continue };
        at_most(field, path.len(), MAX_TEXT)?;
        require(path.starts_with('/'), field, "must start with /")?;
        require(!path.contains(['?', '#']), field, "must be a path alone; see match.query")?;
        require(!path.contains('*'), field, "takes no wildcard; see pathPrefix and pathRegex")?;
    }
    written.path_regex.iter().try_for_each(|pattern| expression("pathRegex", pattern))?;
    tokens("headersRegex", written.headers_regex.keys())?;
    for (name, pattern) in &written.headers_regex {
        expression(&format!("headersRegex.{name}"), pattern)?;
    }
    at_most("sources", written.sources.len(), MAX_NETWORKS)?;
    let (mut sources, mut source_lists) = (Vec::new(), Vec::new());
    for source in written.sources {
        match source {
            Source::Network(network) => sources.push(network.0),
            Source::List(name) => source_lists.push(name),
        }
    }
    at_most("except", written.except.len(), MAX_ENTRIES)?;
    let except = written.except.into_iter().enumerate().map(|(index, written)| {
        exception(written, client).map_err(|error| error.within(&format!("except[{index}]")))
    });
    tokens("headers", written.headers.keys())?;
    at_most("query", written.query.len(), MAX_ENTRIES)?;
    at_most("hosts", written.hosts.len(), MAX_ENTRIES)?;
    for host in &written.hosts {
        let name = host.strip_prefix("*.").unwrap_or(host);
        let is_name = !name.is_empty() && (!name.contains(['/', '*', ':']) || name.ends_with(']'));
        require(is_name, "hosts", format!("{host:?} is not a host name with no port"))?;
    }
    Ok(plan::Match {
        except: except.collect::<Result<_>>()?,
        sources,
        source_lists,
        headers_regex: written.headers_regex,
        methods: tokens("methods", written.methods.iter())?,
        hosts: written.hosts.iter().map(|host| host.trim_end_matches('.').into()).collect(),
        path: written.path,
        path_prefix: written.path_prefix,
        path_regex: written.path_regex,
        headers: written.headers,
        query: written.query,
        tiers: written.tiers,
        grpc: written.grpc.map(|grpc| plan::Grpc { service: grpc.service, method: grpc.method }),
    })
}
