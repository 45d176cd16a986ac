//! Requests that the web depends on, from machines that cannot solve a challenge.

use http::header::USER_AGENT;

use super::Request;
use super::client::Identifier;
use super::path::has_prefix;

/// Who sends a health check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Checker {
    /// The kubelet, or a balancer that copies the pod's probe.
    Probe,
    /// It has a check of its own, and may expect another answer than the probe does.
    Balancer,
}

impl Checker {
    pub fn of(user_agent: &[u8]) -> Option<Self> {
        const PREFIXES: [(&str, Checker); 7] = [
            ("kube-probe/", Checker::Probe),
            ("GoogleHC/", Checker::Probe),
            ("ELB-HealthChecker/", Checker::Balancer),
            ("Envoy/HC", Checker::Balancer),
            ("Edge Health Probe", Checker::Balancer),
            ("Load Balancer Agent", Checker::Balancer),
            ("Consul Health Check", Checker::Balancer),
        ];
        let found = PREFIXES.iter().find(|(name, _)| user_agent.starts_with(name.as_bytes()));
        found.map(|(_, checker)| *checker)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WellKnown {
    Robots,
    Discovery,
    Preflight,
    HealthCheck,
    /// A browser asks for a web app's manifest with no cookies.
    Manifest,
}

fn is_manifest(path: &[u8]) -> bool {
    [&b".webmanifest"[..], b"manifest.json"].iter().any(|end| path.ends_with(end))
}

impl WellKnown {
    pub(crate) const KINDS: usize = 5;

    pub(crate) fn of(request: &Request, identifier: &Identifier) -> Option<Self> {
        let (path, is_plain) = (request.path(), || request.unresolved_path().is_none());
        match request.head.method() {
            _ if request.is_preflight() => Some(Self::Preflight),
            "GET" | "HEAD" if path == b"/robots.txt" && is_plain() => Some(Self::Robots),
            "GET" if is_manifest(path) && is_plain() => Some(Self::Manifest),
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
        let is_balancer = identifier.trusts(request.address) || Checker::of(agent).is_some();
        (is_balancer && !request.head.is_navigation()).then_some(Self::HealthCheck)
    }
}
