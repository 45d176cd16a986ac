//! What a proxy needs to know before it has a whole request: about a peer, or about a head.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;
use http::HeaderName;

use crate::caller::VOUCH_HEADER;
use crate::gate::rules::{Access, Rules};
use crate::plan::{Connections, Headers, Mode, ProxyProtocol, Wording};
use crate::request::HashedKey;
use crate::{Cost, Head, Moment, Seed};

/// The terms on which a peer's connection is served.
#[derive(Clone, Copy, Debug)]
pub struct PeerTerms {
    /// Those of the plan, less whatever does not apply to this peer.
    pub connections: Connections,
    pub proxy_protocol: ProxyProtocol,
    pub is_trusted_proxy: bool,
    pub is_exempt: bool,
    /// What its connections are counted by.
    pub subscriber: IpAddr,
}

/// The terms on which a request's body is taken.
#[derive(Clone, Copy, Debug)]
pub struct BodyTerms {
    /// The body is taken in before the app is, and must keep its minimum rate.
    pub is_guarded: bool,
    pub connections: Connections,
}

/// Which headers pass, and which are added. Hold it only briefly.
pub struct HeaderTerms(pub(crate) Guard<Arc<Rules>>);

impl HeaderTerms {
    /// Whether the app speaks to Weir by it. Neither side may show such a header to the other.
    pub fn is_private(&self, name: &(impl AsRef<[u8]> + ?Sized)) -> bool {
        self.0.private_headers().any(|private| name.as_ref().eq_ignore_ascii_case(private.as_ref()))
    }

    /// Whether an app may take a header of this name for its client's address.
    pub fn names_client(&self, name: &str) -> bool {
        self.0.identifier().is_address_header(name)
    }

    /// The new value of a header that states a deadline, after so long a wait. `None` for any other.
    pub fn deadline_after(&self, name: &str, value: &[u8], waited: Duration) -> Option<String> {
        self.0.stated().after_wait(name, value, waited)
    }

    /// How callers are told of their [`Allowance`](crate::Allowance).
    pub fn style(&self) -> Headers {
        self.0.plan.headers
    }

    pub fn cors_origins(&self) -> &[String] {
        &self.0.plan.cors_origins
    }

    pub fn cookie_domain(&self) -> Option<&str> {
        self.0.plan.cookie_domain.as_deref()
    }

    pub fn wording(&self) -> &Wording {
        &self.0.plan.wording
    }
}

/// What slow clients are doing to the app.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Harmless,
    /// They are enough to take most of its workers.
    Possible,
    /// And it has stopped answering others.
    Actual,
}

impl Rules {
    /// Those by which the app speaks to Weir.
    pub(crate) fn private_headers(&self) -> impl Iterator<Item = &HeaderName> {
        static VOUCH: HeaderName = VOUCH_HEADER;
        self.routes().iter().filter_map(|route| route.cost_header()).chain([&VOUCH])
    }

    /// Spends from the peer's bucket of new connections, if it has one.
    pub(crate) fn admit_connection(&self, terms: &PeerTerms, seed: &Seed, now: Moment) -> bool {
        let key = || HashedKey::of_subscriber(terms.subscriber, seed);
        let meter = self.new_connections().filter(|_| terms.connections.rate_per_ip.is_some());
        meter.is_none_or(|meter| meter.take(key(), Cost::ONE, now).is_ok())
    }

    /// A pod with no policy, and one in `Shadow` or `Bypass`, delays and cuts nobody.
    fn guards(&self) -> bool {
        self.plan.mode == Mode::Enforce && !self.plan.policy.is_empty()
    }

    /// Only the bounds that keep the proxy itself alive.
    fn lenient(&self) -> Connections {
        let default = Connections::default();
        let idle_timeout = default.idle_timeout.max(self.plan.connections.idle_timeout);
        Connections {
            max: default.max.max(self.plan.connections.max),
            per_ip: None,
            rate_per_ip: None,
            header_timeout: idle_timeout,
            idle_timeout,
            response_timeout: Duration::MAX,
            min_body_rate: 0.0,
        }
    }

    pub(crate) fn connections(&self) -> Connections {
        if self.guards() { self.plan.connections } else { self.lenient() }
    }

    pub(crate) fn peer_terms(&self, peer: IpAddr) -> PeerTerms {
        let is_trusted_proxy = self.identifier().trusts(peer);
        let is_exempt = self.access(peer) == Some(Access::Exempt);
        let mut connections = self.connections();
        if is_exempt && !is_trusted_proxy {
            connections = Connections { max: connections.max, ..self.lenient() };
        }
        if is_trusted_proxy || self.plan.lacks_proxies() || self.identifier().is_mesh_proxy(peer) {
            (connections.per_ip, connections.rate_per_ip) = (None, None);
        }
        PeerTerms {
            connections,
            proxy_protocol: self.plan.client.proxy_protocol,
            is_trusted_proxy,
            is_exempt,
            subscriber: self.identifier().subscriber(peer),
        }
    }

    pub(crate) fn body_terms(&self, head: Head, peer: IpAddr) -> BodyTerms {
        let request = self.identify(head, peer);
        let is_stream = self.plan.routes.iter().any(|route| route.long_lived)
            && self.treatment(&request).long_lived == Some(true);
        // A denied client is refused at once, with its body unread.
        let is_guarded = self.guards() && !is_stream && self.access_of(&request).is_none();
        BodyTerms { is_guarded, connections: self.connections() }
    }
}
