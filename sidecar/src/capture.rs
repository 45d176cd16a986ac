//! `Redirect` capture: nftables rules, in the pod's network namespace, that send the app's ports to
//! the sidecar.
//!
//! The image has no `nft`, and the nftables crates need C libraries, so this speaks netlink. The
//! numbers are those of `linux/netfilter/nf_tables.h`. It writes the equal of:
//!
//! ```text
//! table inet weir {
//!     chain prerouting {
//!         type nat hook prerouting priority -101
//!         tcp dport 8080 redirect to :14700
//!     }
//! }
//! ```
//!
//! The sidecar's own connections to the app start in the pod, so they never meet the rule.

use std::io;

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink, recv, send, socket};
use weir_protocol::bootstrap::ProtectedPort;

const TABLE: &str = "weir";
const CHAIN: &str = "prerouting";
/// Just ahead of the usual NAT chains.
const PRIORITY: i32 = -101;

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
const REGISTER: u32 = 1;

/// Replaces Weir's table in one transaction, so running it again is harmless.
pub(crate) fn redirect(ports: &[ProtectedPort]) -> Result<()> {
    let table = [text(1, TABLE)].concat();
    let hook = nested(4, &[number(1, 0), number(2, PRIORITY as u32)]);
    let mut commands = vec![
        (NEW_TABLE, FLAG_CREATE, table.clone()),
        (DELETE_TABLE, 0, table.clone()),
        (NEW_TABLE, FLAG_CREATE, table.clone()),
        (NEW_CHAIN, FLAG_CREATE, [table, text(3, CHAIN), hook, text(7, "nat")].concat()),
    ];
    commands.extend(ports.iter().map(|port| (NEW_RULE, FLAG_CREATE | FLAG_APPEND, rule(port))));
    transact(&commands).context(
        "cannot write the nftables rules. This needs NET_ADMIN and Linux 5.2; \
         the pod annotation weir.dev/capture: Port needs neither",
    )
}

fn rule(port: &ProtectedPort) -> Vec<u8> {
    const LAYER_4_PROTOCOL: u32 = 16;
    const TCP: u8 = 6;
    const TRANSPORT_HEADER: u32 = 2;
    let value = |kind, bytes: &[u8]| nested(kind, &[attribute(1, bytes)]);
    let equals =
        |bytes: &[u8]| expression("cmp", &[number(1, REGISTER), number(2, 0), value(3, bytes)]);
    // Two bytes, at an offset of two.
    let destination_port =
        [number(1, REGISTER), number(2, TRANSPORT_HEADER), number(3, 2), number(4, 2)];
    let expressions = [
        expression("meta", &[number(1, REGISTER), number(2, LAYER_4_PROTOCOL)]),
        equals(&[TCP]),
        expression("payload", &destination_port),
        equals(&port.app.to_be_bytes()),
        expression("immediate", &[number(1, REGISTER), value(2, &port.sidecar.to_be_bytes())]),
        expression("redir", &[number(1, REGISTER)]),
    ];
    [text(1, TABLE), text(2, CHAIN), nested(4, &expressions)].concat()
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
