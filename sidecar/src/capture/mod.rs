//! `Redirect` capture: nftables rules, in the pod's network namespace, that send the app's ports to
//! the sidecar.
//!
//! A mesh's own rules come first, so its authorization does too. Its proxy's calls to the app are
//! then sent to the sidecar. Ambient mode can be turned on under a running pod, so every pod is ready for it.
//!
//! The image has no `nft`, and the nftables crates need C libraries, so this speaks netlink. The
//! numbers are those of `linux/netfilter/nf_tables.h`. It writes the equal of:
//!
//! ```text
//! table inet weir {
//!     chain prerouting {
//!         type nat hook prerouting priority -99
//!         meta mark != 0x111 meta mark != 0x539 tcp dport 8080 redirect to :14700
//!     }
//!     chain output {
//!         type nat hook output priority -101
//!         oif lo meta mark 0x539 tcp dport 8080 dnat to :14700       # Istio's ambient mode
//!         oif lo ip saddr 127.0.0.6 tcp dport 8080 dnat to :14700    # with Istio's sidecar
//!         oif lo meta skuid 2102 tcp dport 8080 dnat to :14700       # with Linkerd's
//!     }
//!     chain admin {                                                  # with either
//!         type nat hook prerouting priority -101
//!         tcp dport 14790 redirect to :14790
//!     }
//! }
//! ```
//!
//! The sidecar's own connections to the app meet none of these.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink, recv, send, socket};
use weir_protocol::bootstrap::{Bootstrap, ISTIO_SOURCES, Mesh, ProtectedPort};

const TABLE: &str = "weir";
/// Each chain's name, hook and priority. The usual NAT chains, and so a mesh's, have -100.
type Chain = (&'static str, u32, i32);
const INBOUND: Chain = ("prerouting", 0, -99);
const FROM_MESH: Chain = ("output", 3, -101);
const ADMIN: Chain = ("admin", 0, -101);
/// Istio's marks: of its proxy's sockets, and of packets that TPROXY has given to it.
const ISTIO_MARK: u32 = 0x539;
const ISTIO_TPROXY_MARK: u32 = 0x111;

const NFTABLES: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = NFTABLES << 8;
const DELETE_TABLE: u16 = NFTABLES << 8 | 2;
const NEW_CHAIN: u16 = NFTABLES << 8 | 3;
const NEW_RULE: u16 = NFTABLES << 8 | 6;
const FLAG_REQUEST: u16 = 0x1;
const FLAG_ACK: u16 = 0x4;
const FLAG_CREATE: u16 = 0x400;
const FLAG_APPEND: u16 = 0x800;
const FAMILY_INET: u8 = 1;
const FAMILY_IPV4: u8 = 2;
const FAMILY_IPV6: u8 = 10;
const REGISTER: u32 = 1;
const META_MARK: u32 = 3;
const META_OUTPUT_INTERFACE: u32 = 5;
const META_USER: u32 = 10;
const META_FAMILY: u32 = 15;
const META_PROTOCOL: u32 = 16;
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;
const TCP: u8 = 6;
const LOOPBACK: u32 = 1;

/// Replaces Weir's table in one transaction, so running it again is harmless.
pub(crate) fn redirect(pod: &Bootstrap) -> Result<()> {
    let table = text(1, TABLE);
    let mut commands = vec![
        (NEW_TABLE, FLAG_CREATE, table.clone()),
        (DELETE_TABLE, 0, table.clone()),
        (NEW_TABLE, FLAG_CREATE, table.clone()),
    ];
    let chains = [
        (INBOUND, Vec::from_iter(pod.ports.iter().map(inbound))),
        (FROM_MESH, pod.ports.iter().flat_map(|port| from_mesh(port, pod.mesh)).collect()),
        // The kubelet probes the sidecar before a proxy that is an ordinary container can start.
        (
            ADMIN,
            Vec::from_iter(
                pod.mesh.map(|_| [to_port(pod.admin_port), redirect_to(pod.admin_port)].concat()),
            ),
        ),
    ];
    for ((name, hook, priority), rules) in chains.into_iter().filter(|(_, rules)| !rules.is_empty())
    {
        let hook = nested(4, &[number(1, hook), number(2, priority as u32)]);
        commands.push((
            NEW_CHAIN,
            FLAG_CREATE,
            [table.clone(), text(3, name), hook, text(7, "nat")].concat(),
        ));
        let rule = |steps| [table.clone(), text(2, name), nested(4, &[steps])].concat();
        commands.extend(
            rules.into_iter().map(|steps| (NEW_RULE, FLAG_CREATE | FLAG_APPEND, rule(steps))),
        );
    }
    transact(&commands).context(
        "cannot write the nftables rules. This needs NET_ADMIN and Linux 5.2; \
         the pod annotation weir.dev/capture: Port needs neither",
    )
}

fn inbound(port: &ProtectedPort) -> Vec<u8> {
    let unmarked = [ISTIO_MARK, ISTIO_TPROXY_MARK]
        .map(|mark| [meta(META_MARK), compare(false, &mark.to_ne_bytes())].concat());
    [unmarked.concat(), to_port(port.app), redirect_to(port.sidecar)].concat()
}

/// The address stays, since ambient mode calls from the client's own, which loopback cannot answer.
fn from_mesh(port: &ProtectedPort, mesh: Option<Mesh>) -> [Vec<u8>; 2] {
    let is = |key, value: u32| [meta(key), compare(true, &value.to_ne_bytes())].concat();
    ISTIO_SOURCES.map(|source| {
        let (family, offset, source) = match source {
            IpAddr::V4(source) => (FAMILY_IPV4, 12, source.octets().to_vec()),
            IpAddr::V6(source) => (FAMILY_IPV6, 8, source.octets().to_vec()),
        };
        let is_proxy = match mesh {
            None => is(META_MARK, ISTIO_MARK),
            Some(Mesh::Istio) => holds(NETWORK_HEADER, offset, &source),
            Some(Mesh::Linkerd { user }) => is(META_USER, user),
        };
        let change_port =
            expression("nat", &[number(1, 1), number(2, family.into()), number(5, REGISTER)]);
        let is_local =
            [meta(META_FAMILY), compare(true, &[family]), is(META_OUTPUT_INTERFACE, LOOPBACK)]
                .concat();
        [is_local, is_proxy, to_port(port.app), load_port(port.sidecar), change_port].concat()
    })
}

fn to_port(port: u16) -> Vec<u8> {
    [meta(META_PROTOCOL), compare(true, &[TCP]), holds(TRANSPORT_HEADER, 2, &port.to_be_bytes())]
        .concat()
}

fn redirect_to(port: u16) -> Vec<u8> {
    [load_port(port), expression("redir", &[number(1, REGISTER)])].concat()
}

fn load_port(port: u16) -> Vec<u8> {
    expression("immediate", &[number(1, REGISTER), nested(2, &[attribute(1, &port.to_be_bytes())])])
}

fn meta(key: u32) -> Vec<u8> {
    expression("meta", &[number(1, REGISTER), number(2, key)])
}

fn holds(header: u32, offset: u32, bytes: &[u8]) -> Vec<u8> {
    let place =
        [number(1, REGISTER), number(2, header), number(3, offset), number(4, bytes.len() as u32)];
    [expression("payload", &place), compare(true, bytes)].concat()
}

fn compare(is_equal: bool, bytes: &[u8]) -> Vec<u8> {
    expression(
        "cmp",
        &[number(1, REGISTER), number(2, (!is_equal).into()), nested(3, &[attribute(1, bytes)])],
    )
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn attribute(kind: u16, payload: &[u8]) -> Vec<u8> {
    let length = 4 + payload.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), payload].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | 0x8000, &attributes.concat())
}

fn text(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), &[0]].concat())
}

fn number(kind: u16, number: u32) -> Vec<u8> {
    attribute(kind, &number.to_be_bytes())
}

fn message(kind: u16, flags: u16, family: u8, attributes: &[u8]) -> Vec<u8> {
    let length = 20 + attributes.len() as u32;
    let (kind, flags) = (kind.to_ne_bytes(), (flags | FLAG_REQUEST).to_ne_bytes());
    let sequence_and_sender = [0; 8];
    let subsystem = NFTABLES.to_be_bytes();
    [
        &length.to_ne_bytes()[..],
        &kind,
        &flags,
        &sequence_and_sender,
        &[family, 0],
        &subsystem,
        attributes,
    ]
    .concat()
}

fn transact(commands: &[(u16, u16, Vec<u8>)]) -> io::Result<()> {
    let mut batch = message(BATCH_BEGIN, 0, 0, &[]);
    for (kind, flags, attributes) in commands {
        batch.extend(message(*kind, flags | FLAG_ACK, FAMILY_INET, attributes));
    }
    batch.extend(message(BATCH_END, 0, 0, &[]));
    let socket = socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::NETFILTER))?;
    send(&socket, &batch, SendFlags::empty())?;
    // The kernel has answered every command by the time that `send` returns.
    for _ in commands {
        let mut answer = [0; 20];
        recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => {}
            negative => return Err(io::Error::from_raw_os_error(negative.saturating_neg())),
        }
    }
    Ok(())
}
