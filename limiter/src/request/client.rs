//! Who is calling: the client's address behind trusted proxies, and its session.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::header::{FORWARDED, HeaderName};
use ipnet::Ipv4Net;

use crate::plan::{Plan, Session};
use crate::request::Request;
use crate::request::mesh::Mesh;
use crate::request::networks::Networks;
use crate::{Head, PlanError, Seed};

/// No real chain of proxies is longer.
const MAX_HOPS: usize = 32;
/// From RFC 6598. Clusters take pods' addresses from it too.
const SHARED_SPACE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);
static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// A CDN writes one of these, and an ingress passes it on from whoever sends it.
const CDN_HEADERS: [&str; 8] = [
    "cf-connecting-ip",
    "cf-connecting-ipv6",
    "cloudfront-viewer-address",
    "fastly-client-ip",
    "incap-client-ip",
    "true-client-ip",
    "x-azure-clientip",
    "x-azure-socketip",
];
/// Others by which frameworks take a proxy to name its client.
const PROXY_HEADERS: [&str; 8] = [
    "client-ip",
    "forwarded-for",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-external-address",
    "x-forwarded-for",
    "x-original-forwarded-for",
    "x-real-ip",
];

/// Whether it can only be reached from inside a cluster or a company.
pub fn is_private_address(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => {
            it.is_private() || it.is_loopback() || it.is_link_local() || SHARED_SPACE.contains(&it)
        }
        IpAddr::V6(it) => it.is_unique_local() || it.is_loopback() || it.is_unicast_link_local(),
    }
}

/// `name` is in lower case.
pub fn is_cdn_header(name: &str) -> bool {
    CDN_HEADERS.contains(&name)
}

#[derive(Debug)]
pub(crate) struct Identifier {
    trusted: Networks<()>,
    trusts_none: bool,
    mesh: Option<Mesh>,
    hops: u8,
    header: HeaderName,
    is_cdns_header: bool,
    ipv6_mask: u128,
    session: Option<SessionSource>,
    scheme: Option<String>,
    is_token: bool,
    /// A hash of all that decides who a token's bearer is.
    pub(crate) session_rules: u64,
}

#[derive(Debug)]
enum SessionSource {
    Cookie(String),
    Header(HeaderName),
}

pub(crate) fn header_name(name: &str) -> Result<HeaderName, PlanError> {
    name.parse().map_err(|_| PlanError(format!("{name:?} is not a header name")))
}

impl Identifier {
    pub(crate) fn new(plan: &Plan) -> Result<Self, PlanError> {
        let client = &plan.client;
        let session = match &client.session {
            Some(Session::Cookie(name)) => Some(SessionSource::Cookie(name.clone())),
            Some(Session::Header(name)) => Some(SessionSource::Header(header_name(name)?)),
            Some(Session::Jwt(jwt)) => Some(match &jwt.cookie {
                Some(name) => SessionSource::Cookie(name.clone()),
                None => SessionSource::Header(header_name(
                    jwt.header.as_deref().unwrap_or("authorization"),
                )?),
            }),
            None => None,
        };
        Ok(Self {
            trusted: Networks::new(plan.trusted_networks().map(|network| (network, ()))),
            trusts_none: !plan.names_proxies() || plan.lacks_proxies(),
            scheme: client.scheme.clone(),
            mesh: Mesh::of(plan),
            hops: client.trusted_hops,
            header: header_name(&client.address_header)?,
            is_cdns_header: is_cdn_header(&client.address_header),
            ipv6_mask: !u128::MAX.checked_shr(client.ipv6_prefix.into()).unwrap_or(0),
            session,
            is_token: matches!(client.session, Some(Session::Jwt(_))),
            session_rules: Seed([0; 16]).hash((&client.session, &client.tiers)),
        })
    }

    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted.get(address).is_some()
    }

    pub(crate) fn is_mesh_proxy(&self, address: IpAddr) -> bool {
        self.mesh.as_ref().is_some_and(|mesh| mesh.calls_from(address))
    }

    /// Whether what a peer says of its client is believed.
    fn heeds(&self, peer: IpAddr, head: Head) -> bool {
        let mesh = || self.mesh.as_ref().filter(|mesh| mesh.calls_from(peer));
        self.trusts(peer) && mesh().is_none_or(|mesh| mesh.is_from_trusted_proxy(head))
    }

    pub(crate) fn address(&self, peer: IpAddr, head: Head) -> IpAddr {
        let peer = if peer.is_ipv4() { peer } else { canonical(peer) };
        if self.heeds(peer, head) { self.behind(peer, head) } else { peer }
    }

    fn behind(&self, peer: IpAddr, head: Head) -> IpAddr {
        // A caller who goes around the CDN writes its header too. The ingress has seen who that is.
        // No hop is skipped, since that caller would pass for one.
        let seen = self.is_cdns_header.then(|| self.walk((&FORWARDED_FOR, 0), peer, head));
        match seen {
            Some(Ok(caller)) if !is_private_address(caller) => caller,
            _ => self.walk((&self.header, self.hops), peer, head).unwrap_or_else(|last| last),
        }
    }

    /// Walks a header from the right, to the first entry that is no trusted proxy or hop. Where the
    /// entries end first, or one is no address, the error is the last proxy.
    fn walk(
        &self,
        (header, mut hops_left): (&HeaderName, u8),
        mut last: IpAddr,
        head: Head,
    ) -> Result<IpAddr, IpAddr> {
        let lines = head.values(header).rev();
        let entries = lines.flat_map(|line| line.rsplit(|byte| *byte == b','));
        for entry in entries.map(<[u8]>::trim_ascii).filter(|e| !e.is_empty()).take(MAX_HOPS) {
            let node = if header == FORWARDED { forwarded_for(entry) } else { Some(entry) };
            last = node.and_then(parse_node).ok_or(last)?;
            if !self.trusts(last) {
                let Some(fewer) = hops_left.checked_sub(1) else { return Ok(last) };
                hops_left = fewer;
            }
        }
        Err(last)
    }

    /// Whether an app may take a header of this name for its client's address. CGI and its heirs read `_` as `-`.
    pub(crate) fn is_address_header(&self, name: &str) -> bool {
        let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        let mut known = CDN_HEADERS.into_iter().chain(PROXY_HEADERS).chain([self.header.as_str()]);
        known.any(|it| it.len() == name.len() && it.bytes().map(plain).eq(name.bytes().map(plain)))
    }

    pub(crate) fn names_client(&self, request: &Request) -> bool {
        request.header(&self.header).is_some()
    }

    fn is_forwarded(&self, request: &Request) -> bool {
        const USUAL: [HeaderName; 3] = [
            HeaderName::from_static("x-forwarded-for"),
            HeaderName::from_static("x-real-ip"),
            FORWARDED,
        ];
        USUAL.iter().chain([&self.header]).any(|name| request.header(name).is_some())
    }

    /// Whether the peer says that it forwards for someone, and is not believed.
    pub(crate) fn is_unheeded_proxy(&self, peer: IpAddr, request: &Request) -> bool {
        !self.heeds(peer.to_canonical(), request.head) && self.is_forwarded(request)
    }

    /// Whether a trusted proxy sends it for nobody else.
    pub(crate) fn is_proxys_own(&self, request: &Request) -> bool {
        !self.is_forwarded(request) && self.heeds(request.address, request.head)
    }

    /// Whether the address says nothing of who is calling: it is that of a mesh's proxy, or most
    /// likely of an ingress that the policy has yet to name.
    pub(crate) fn hides_caller(&self, request: &Request) -> bool {
        self.is_mesh_proxy(request.address)
            || self.trusts_none
                && is_private_address(request.address)
                && self.is_unheeded_proxy(request.address, request)
    }

    pub(crate) fn subscriber(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(_) => address,
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & self.ipv6_mask).into(),
        }
    }

    /// The whole value in which a request shows its session, key or token.
    pub(crate) fn shown<'a>(&self, request: &Request<'a>) -> Option<&'a [u8]> {
        match self.session.as_ref()? {
            SessionSource::Cookie(name) => only(request.cookies(name)),
            SessionSource::Header(name) => {
                only(request.head.values(name)).filter(|value| !value.is_empty())
            }
        }
    }

    /// That value, with no scheme before it.
    pub(crate) fn credential<'a>(&self, request: &Request<'a>) -> Option<&'a [u8]> {
        let (value, scheme) = (self.shown(request)?, self.scheme.as_deref().unwrap_or("bearer"));
        match value.split_at_checked(scheme.len()) {
            Some((word, [b' ' | b'\t', rest @ ..]))
                if word.eq_ignore_ascii_case(scheme.as_bytes()) =>
            {
                Some(rest.trim_ascii())
            }
            _ => self.scheme.is_none().then_some(value),
        }
    }

    /// A token names a session only once it is verified.
    pub(crate) fn unverified_session<'a>(&self, request: &Request<'a>) -> Option<&'a [u8]> {
        self.credential(request).filter(|_| !self.is_token)
    }
}

/// Inlined, it would be worked out for IPv4 addresses too.
fn canonical(address: IpAddr) -> IpAddr {
    address.to_canonical()
}

/// Of values that differ, the app may read another than Weir does, and vouch for the wrong one.
fn only<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    values.next().filter(|first| values.all(|other| other == *first))
}

/// The `for` parameter of one RFC 7239 element.
fn forwarded_for(element: &[u8]) -> Option<&[u8]> {
    element.split(|byte| *byte == b';').find_map(|pair| {
        let (name, value) = pair.trim_ascii().split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    })
}

/// An address as balancers write it: perhaps quoted, bracketed, or with a port or a zone.
fn parse_node(node: &[u8]) -> Option<IpAddr> {
    let node = std::str::from_utf8(node).ok()?.trim_matches('"');
    let address = node.parse().or_else(|_| node.parse::<SocketAddr>().map(|socket| socket.ip()));
    let address = address.ok().or_else(|| {
        let host = match node.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?.0,
            None if node.contains('%') => node,
            // An obfuscated port, or a port after an IPv6 address with no brackets.
            None => node.rsplit_once(':')?.0,
        };
        host.split('%').next()?.parse().ok()
    })?;
    Some(address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::plan::{Client, MeshKind, MeshProxy, ProxyIdentities};

    const PROXY: &str = "10.0.0.1";

    fn address_of(plan: &Plan, peer: &str, fields: &[(&str, &str)]) -> String {
        let fields = Vec::from_iter(
            fields.iter().map(|(name, value)| httparse::Header { name, value: value.as_bytes() }),
        );
        let head = crate::RawHead { method: "GET", path: "/", query: None, fields: &fields };
        Identifier::new(plan).unwrap().address(peer.parse().unwrap(), Head::Raw(&head)).to_string()
    }

    fn client_of(peer: &str, hops: u8, header: &str, lines: &[&str]) -> String {
        let client = Client {
            trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()],
            trusted_hops: hops,
            address_header: header.into(),
            ..Client::default()
        };
        let fields = Vec::from_iter(lines.iter().map(|line| (header, *line)));
        address_of(&Plan { client, ..Plan::default() }, peer, &fields)
    }

    #[test]
    fn x_forwarded_for_is_read_in_every_form_that_balancers_write() {
        for (lines, expected) in [
            (&["203.0.113.7:50001"][..], "203.0.113.7"),
            (&["198.51.100.9", "203.0.113.7"], "203.0.113.7"),
            (&["198.51.100.9,203.0.113.7, 10.1.1.1"], "203.0.113.7"),
            (&["::ffff:c000:201"], "192.0.2.1"),
            (&["192.168.1.20"], "192.168.1.20"),
            (&["[2001:db8::1]:443"], "2001:db8::1"),
            (&["[2001:db8::1]"], "2001:db8::1"),
            (&["2001:db8::1:50001"], "2001:db8::1"),
            (&["fe80::1%eth0"], "fe80::1"),
            (&["203.0.113.7, "], "203.0.113.7"),
            (&["10.2.2.2, 10.1.1.1"], "10.2.2.2"),
            (&["203.0.113.7, unknown"], PROXY),
            (&[], PROXY),
        ] {
            assert_eq!(client_of(PROXY, 0, "X-Forwarded-For", lines), expected, "{lines:?}");
        }
    }

    #[test]
    fn an_untrusted_peer_cannot_choose_its_address() {
        assert_eq!(client_of("192.0.2.1", 3, "X-Forwarded-For", &["203.0.113.7"]), "192.0.2.1");
    }

    #[test]
    fn a_mapped_peer_is_trusted_as_its_ipv4_address() {
        assert_eq!(client_of("::ffff:10.0.0.1", 0, "X-Real-IP", &["203.0.113.7"]), "203.0.113.7");
    }

    #[test]
    fn a_trusted_hop_skips_the_cdn_but_not_a_forged_entry() {
        let chain = ["192.0.2.66, 203.0.113.7, 198.51.100.5"];
        assert_eq!(client_of(PROXY, 1, "X-Forwarded-For", &chain), "203.0.113.7");
    }

    #[test]
    fn a_cdns_header_is_believed_only_from_the_cdn() {
        let client_of = |hops, chain: &str| {
            let client = Client {
                trusted_proxies: ["10.0.0.0/8", "198.51.100.0/24"]
                    .map(|it| it.parse().unwrap())
                    .into(),
                trusted_hops: hops,
                address_header: "cf-connecting-ip".into(),
                ..Client::default()
            };
            let fields = [("cf-connecting-ip", "203.0.113.7"), ("x-forwarded-for", chain)];
            address_of(&Plan { client, ..Plan::default() }, PROXY, &fields)
        };
        for (hops, chain, expected) in [
            (0, "198.51.100.5", "203.0.113.7"),
            (0, "192.0.2.1, 203.0.113.7, 198.51.100.5", "203.0.113.7"),
            (0, "192.168.0.9", "203.0.113.7"),
            (1, "203.0.113.7, 192.0.2.66", "192.0.2.66"),
            (0, "192.0.2.66", "192.0.2.66"),
            (0, "203.0.113.7, 198.51.100.5, 192.0.2.66", "192.0.2.66"),
        ] {
            assert_eq!(client_of(hops, chain), expected, "{chain}");
        }
    }

    #[test]
    fn in_a_mesh_only_the_identity_of_a_trusted_proxy_is_believed() {
        const ISTIO: &str = "x-forwarded-client-cert";
        const LINKERD: &str = "l5d-client-id";
        let is_believed = |kind, has_anonymous, identity: Option<(&str, &str)>| {
            let plan = Plan {
                client: Client {
                    trusted_proxies: vec!["10.0.8.0/24".parse().unwrap()],
                    ..Client::default()
                },
                mesh: Some(MeshProxy { kind, sources: vec!["127.0.0.6".parse().unwrap()] }),
                proxy_identities: ProxyIdentities {
                    accounts: [("edge".into(), ["gate.way".into()].into())].into(),
                    has_anonymous,
                },
                ..Plan::default()
            };
            let fields =
                Vec::from_iter(identity.into_iter().chain([("x-forwarded-for", "203.0.113.7")]));
            address_of(&plan, "127.0.0.6", &fields) == "203.0.113.7"
        };
        let element = |account: &str| {
            format!(
                "By=spiffe://a/ns/shop/sa/shop;Hash=1f;Subject=\"\";URI=spiffe://a/ns/{account}"
            )
        };
        let (gateway, other) = (element("edge/sa/gate.way"), element("shop/sa/gate.way"));
        let forged = format!("{gateway},{other}");
        let linkerd = "gate.way.edge.serviceaccount.identity.linkerd.cluster.local";
        for (kind, has_anonymous, identity, expected) in [
            (MeshKind::Istio, false, Some((ISTIO, &*gateway)), true),
            (MeshKind::Istio, true, Some((ISTIO, &*other)), false),
            (MeshKind::Istio, true, Some((ISTIO, &*forged)), false),
            (MeshKind::Istio, false, Some((LINKERD, linkerd)), false),
            (MeshKind::Istio, false, None, false),
            (MeshKind::Istio, true, None, true),
            (MeshKind::Linkerd, false, Some((LINKERD, linkerd)), true),
            (MeshKind::Linkerd, true, Some((LINKERD, &linkerd[5..])), false),
            (MeshKind::Linkerd, false, Some((ISTIO, &*gateway)), false),
        ] {
            assert_eq!(is_believed(kind, has_anonymous, identity), expected, "{identity:?}");
        }
    }

    #[test]
    fn forwarded_is_read_by_its_for_parameter() {
        let line = [r#"for=192.0.2.66, proto=https;For="[2001:db8::7]:_hidden";by=10.0.0.1"#];
        assert_eq!(client_of(PROXY, 0, "Forwarded", &line), "2001:db8::7");
    }
}
