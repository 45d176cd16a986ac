//! Requests that the web depends on, from machines that cannot solve a challenge.

use http::header::USER_AGENT;

use super::Request;
use super::client::Identifier;
use super::path::has_prefix;

/// How the user agents of balancers' health checks begin.
const CHECKERS: [&str; 7] = [
    "kube-probe/",
    "ELB-HealthChecker/",
    "GoogleHC/",
    "Envoy/HC",
    "Edge Health Probe",
    "Load Balancer Agent",
    "Consul Health Check",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WellKnown {
    Robots,
    Discovery,
    Preflight,
    HealthCheck,
}

impl WellKnown {
    pub(crate) const KINDS: usize = 4;

    pub(crate) fn of(request: &Request, identifier: &Identifier) -> Option<Self> {
        let (path, is_plain) = (request.path(), || request.unresolved_path().is_none());
        match request.head.method() {
            _ if request.is_preflight() => Some(Self::Preflight),
            "GET" | "HEAD" if path == b"/robots.txt" && is_plain() => Some(Self::Robots),
            _ if has_prefix(path, b"/.well-known") && is_plain() => Some(Self::Discovery),
            "GET" | "HEAD" | "OPTIONS" => Self::health_check(request, identifier),
            _ if path == b"/grpc.health.v1.health/check" => Self::health_check(request, identifier),
            _ => None,
        }
    }

    /// A balancer names a client in all that it passes on, and none in what it sends by itself.
    fn health_check(request: &Request, identifier: &Identifier) -> Option<Self> {
        if identifier.names_client(request) {
            return None;
        }
        let agent = request.header(&USER_AGENT).unwrap_or_default();
        let is_balancer = identifier.trusts(request.address)
            || CHECKERS.iter().any(|name| agent.starts_with(name.as_bytes()));
        (is_balancer && !request.head.is_navigation()).then_some(Self::HealthCheck)
    }
}
