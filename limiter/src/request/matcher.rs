//! Whether a limit applies to a request.

use http::HeaderName;

use crate::PlanError;
use crate::plan::{Grpc, Match, Plan};
use crate::request::Request;
use crate::request::client::header_name;
use crate::request::networks::Networks;
use crate::request::path::{has_prefix, normalize};
use crate::request::pattern::Pattern;

/// As a header's or parameter's value: any value will do.
const ANY: &str = "*";

/// What a condition comes to where it cannot be told: an expression costs too much, or servers
/// differ on what a path means. Either way the request must gain nothing by that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InDoubt {
    Holds,
    Fails,
}

#[derive(Debug)]
pub(crate) struct Matcher(Vec<Condition>, InDoubt);

#[derive(Debug)]
enum Condition {
    Methods(Vec<String>),
    Hosts(Vec<String>),
    Path(Vec<u8>),
    PathPrefix(Vec<u8>),
    /// With whether it ends in a slash.
    PathRegex(Box<Pattern>, bool),
    HeaderRegex(HeaderName, Box<Pattern>),
    Sources(Networks<()>),
    Except(Matcher),
    Header(HeaderName, String),
    Query(String, String),
    Grpc(Grpc),
    /// Indices into the plan's tiers.
    Tiers(Vec<usize>),
}

impl Matcher {
    pub(crate) fn new(wanted: &Match, plan: &Plan, in_doubt: InDoubt) -> Result<Self, PlanError> {
        let (mut all, tiers) = (Vec::new(), &plan.client.tiers);
        if !wanted.tiers.is_empty() {
            let named = (0..tiers.len()).filter(|index| wanted.tiers.contains(&tiers[*index].name));
            all.push(Condition::Tiers(named.collect()));
        }
        if !wanted.methods.is_empty() {
            // Apps run the handler of GET for it.
            let head = wanted.methods.iter().any(|it| it.eq_ignore_ascii_case("GET"));
            let methods = wanted.methods.iter().cloned().chain(head.then(|| "HEAD".into()));
            all.push(Condition::Methods(methods.collect()));
        }
        if !wanted.hosts.is_empty() {
            all.push(Condition::Hosts(wanted.hosts.clone()));
        }
        let normal = |path: &String| normalize(path, true).into_owned();
        all.extend(wanted.path.iter().map(normal).map(Condition::Path));
        all.extend(wanted.path_prefix.iter().map(normal).map(Condition::PathPrefix));
        for (name, value) in &wanted.headers {
            all.push(Condition::Header(header_name(name)?, value.clone()));
        }
        all.extend(wanted.query.clone().into_iter().map(|(n, v)| Condition::Query(n, v)));
        all.extend(wanted.grpc.clone().map(Condition::Grpc));
        if wanted.has_sources() {
            let networks = plan.networks(&wanted.sources, &wanted.source_lists);
            all.push(Condition::Sources(Networks::new(networks.map(|network| (network, ())))));
        }
        if let Some(pattern) = &wanted.path_regex {
            let has_slash = pattern.trim_end_matches(['$', '*', '.']).ends_with('/');
            all.push(Condition::PathRegex(Pattern::new(pattern, true)?, has_slash));
        }
        for (name, pattern) in &wanted.headers_regex {
            all.push(Condition::HeaderRegex(header_name(name)?, Pattern::new(pattern, false)?));
        }
        let contrary = if in_doubt == InDoubt::Holds { InDoubt::Fails } else { InDoubt::Holds };
        for exception in &wanted.except {
            all.push(Condition::Except(Self::new(exception, plan, contrary)?));
        }
        Ok(Self(all, in_doubt))
    }

    pub(crate) fn matches(&self, request: &Request) -> bool {
        self.0.iter().all(|condition| condition.holds(request, self.1 == InDoubt::Holds))
    }
}

impl Condition {
    fn holds(&self, request: &Request, in_doubt: bool) -> bool {
        let on_path = |fits: &dyn Fn(&[u8]) -> bool| {
            let is_fit = fits(request.path());
            if request.unresolved_path().is_some_and(|other| fits(other) != is_fit) {
                in_doubt
            } else {
                is_fit
            }
        };
        match self {
            Self::Methods(methods) => {
                methods.iter().any(|m| m.eq_ignore_ascii_case(request.head.method()))
            }
            Self::Hosts(hosts) => {
                request.host().is_some_and(|host| hosts.iter().any(|h| host_matches(h, host)))
            }
            Self::Tiers(tiers) => {
                let tier = request.verified.and_then(|verified| verified.tier);
                tier.is_some_and(|tier| tiers.contains(&tier.into()))
            }
            Self::Path(wanted) => on_path(&|path| path == wanted),
            Self::PathPrefix(prefix) => on_path(&|path| has_prefix(path, prefix)),
            Self::PathRegex(pattern, has_slash) => on_path(&|path| {
                // The normal form has no trailing slash, but an author may well have written one.
                let slashed = has_slash.then(|| [path, b"/"].concat());
                pattern.is_in_any([path].into_iter().chain(slashed.as_deref())).unwrap_or(in_doubt)
            }),
            Self::HeaderRegex(name, pattern) => {
                pattern.is_in_any(request.head.values(name)).unwrap_or(in_doubt)
            }
            Self::Sources(networks) => networks.get(request.address).is_some(),
            Self::Except(exception) => !exception.matches(request),
            Self::Header(name, wanted) => {
                request.head.values(name).any(|value| wanted == ANY || value == wanted.as_bytes())
            }
            Self::Query(name, wanted) => {
                request.query(name).any(|value| wanted == ANY || value == *wanted)
            }
            Self::Grpc(Grpc { service, method }) => {
                let mut segments = request.path().split(|byte| *byte == b'/').skip(1);
                let mut next_is = |wanted: &Option<String>| {
                    let segment = segments.next().unwrap_or_default();
                    wanted.as_ref().is_none_or(|name| segment.eq_ignore_ascii_case(name.as_bytes()))
                };
                request.is_grpc() && next_is(service) && next_is(method)
            }
        }
    }
}

/// `*.example.com` covers every name below `example.com`.
fn host_matches(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => (host.len().checked_sub(suffix.len()))
            .and_then(|start| host.get(start..))
            .is_some_and(|end| end.eq_ignore_ascii_case(suffix)),
        None => host.eq_ignore_ascii_case(pattern),
    }
}
