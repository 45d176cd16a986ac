//! What a proxy needs to know before it has a whole request: about a peer, or about a head.

use std::net::IpAddr;
use std::time::Duration;

use http::request::Parts;

use crate::plan::{Connections, Mode, ProxyProtocol};
use crate::rules::{Access, Rules};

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
        connections.per_ip = connections.per_ip.filter(|_| !is_trusted_proxy);
        PeerTerms {
            connections,
            proxy_protocol: self.plan.client.proxy_protocol,
            is_trusted_proxy,
            is_exempt,
            subscriber: self.identifier().subscriber(peer),
        }
    }

    pub(crate) fn body_terms(&self, head: &Parts, peer: IpAddr) -> BodyTerms {
        let request = self.identify(head, peer);
        let is_stream = head.version == http::Version::HTTP_2 && request.is_grpc()
            || self.route(&request).is_some_and(|(_, route)| route.plan.long_lived);
        // A denied client is refused at once, with its body unread.
        let is_guarded = self.guards() && !is_stream && self.access(request.address).is_none();
        BodyTerms { is_guarded, connections: self.connections() }
    }
}
