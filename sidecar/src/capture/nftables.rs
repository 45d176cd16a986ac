//! Writes an nftables table over netlink. The image has no `nft`, and the crates for it need C libraries.
//!
//! The numbers are those of `linux/netfilter/nf_tables.h`. A rule is its steps, one after another.

use std::io;
use std::net::IpAddr;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink, recv, send, socket};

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
const VERDICT: u32 = 0;
const REGISTER: u32 = 1;
const SECOND_REGISTER: u32 = 2;
const META_FAMILY: u32 = 15;
const META_PROTOCOL: u32 = 16;
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;
const CONNECTION_STATE: u32 = 0;
const CONNECTION_PORT: u32 = 12;
const INVALID: u32 = 1;
const NEW: u32 = 8;
const TCP_SYN: u8 = 2;
const TCP: u8 = 6;
const SOURCE_NAT: u32 = 0;
const DESTINATION_NAT: u32 = 1;

pub(super) type Steps = Vec<u8>;

#[derive(Clone, Copy)]
pub(super) enum Hook {
    Prerouting = 0,
    Output = 3,
    Postrouting = 4,
}

pub(super) struct Chain {
    pub(super) name: &'static str,
    /// `nat` or `filter`.
    pub(super) kind: &'static str,
    pub(super) at: (Hook, i32),
    pub(super) rules: Vec<Steps>,
}

#[derive(Clone, Copy)]
pub(super) enum Meta {
    Priority = 2,
    Mark = 3,
    OutputInterface = 5,
    User = 10,
}

#[derive(Clone, Copy)]
pub(super) enum Family {
    V4 = 2,
    V6 = 10,
}

impl Family {
    pub(super) const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub(super) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub(super) fn holds(self) -> Steps {
        [meta(META_FAMILY), compare(true, &[self as u8])].concat()
    }

    fn load_source(self, register: u32) -> Steps {
        let (offset, length) = match self {
            Self::V4 => (12, 4),
            Self::V6 => (8, 16),
        };
        payload(register, NETWORK_HEADER, offset, length)
    }

    /// `dnat to :PORT`
    pub(super) fn send_to(self, port: u16) -> Steps {
        [load_port(port), self.nat(DESTINATION_NAT, &[number(5, REGISTER)])].concat()
    }

    /// `dnat to ip saddr:PORT`
    pub(super) fn send_back_to(self, port: u16) -> Steps {
        let target = [number(3, SECOND_REGISTER), number(5, REGISTER)];
        [self.load_source(SECOND_REGISTER), load_port(port), self.nat(DESTINATION_NAT, &target)]
            .concat()
    }

    /// `snat to ct original daddr`
    pub(super) fn come_from_dialled(self) -> Steps {
        let dialled = match self {
            Self::V4 => 20,
            Self::V6 => 22,
        };
        [original(dialled), self.nat(SOURCE_NAT, &[number(3, REGISTER)])].concat()
    }

    fn nat(self, kind: u32, target: &[Vec<u8>]) -> Steps {
        expression("nat", &[number(1, kind), number(2, self as u32), target.concat()])
    }
}

impl Meta {
    pub(super) fn is(self, value: u32) -> Steps {
        [meta(self as u32), compare(true, &value.to_ne_bytes())].concat()
    }

    pub(super) fn is_not(self, value: u32) -> Steps {
        [meta(self as u32), compare(false, &value.to_ne_bytes())].concat()
    }
}

pub(super) fn from_address(source: IpAddr) -> Steps {
    let octets = match source {
        IpAddr::V4(source) => source.octets().to_vec(),
        IpAddr::V6(source) => source.octets().to_vec(),
    };
    [Family::of(source).load_source(REGISTER), compare(true, &octets)].concat()
}

pub(super) fn from_port(port: u16) -> Steps {
    has_port(payload(REGISTER, TRANSPORT_HEADER, 0, 2), port)
}

pub(super) fn to_port(port: u16) -> Steps {
    has_port(payload(REGISTER, TRANSPORT_HEADER, 2, 2), port)
}

/// `ct original proto-dst PORT`
pub(super) fn dialled_port(port: u16) -> Steps {
    has_port(original(CONNECTION_PORT), port)
}

/// `ct state invalid`, and `ct state new tcp flags & syn == 0`: of a connection that NAT has forgotten.
pub(super) fn strays() -> [Steps; 2] {
    let has = |state: u32| {
        let load = expression("ct", &[number(1, REGISTER), number(2, CONNECTION_STATE)]);
        [load, compare(true, &state.to_ne_bytes())].concat()
    };
    let [mask, xor] =
        [(4, TCP_SYN), (5, 0)].map(|(kind, byte)| nested(kind, &[attribute(1, &[byte])]));
    let syn =
        expression("bitwise", &[number(1, REGISTER), number(2, REGISTER), number(3, 1), mask, xor]);
    let flags = payload(REGISTER, TRANSPORT_HEADER, 13, 1);
    [has(INVALID), [has(NEW), flags, syn, compare(true, &[0])].concat()]
}

pub(super) fn redirect_to(port: u16) -> Steps {
    [load_port(port), expression("redir", &[number(1, REGISTER)])].concat()
}

pub(super) fn discard() -> Steps {
    expression("immediate", &[number(1, VERDICT), nested(2, &[nested(2, &[number(1, 0)])])])
}

/// Replaces the table in one transaction, so running it again is harmless, and a failure leaves nothing.
pub(super) fn write(table: &str, chains: impl IntoIterator<Item = Chain>) -> io::Result<()> {
    let table = text(1, table);
    let mut commands = vec![
        (NEW_TABLE, FLAG_CREATE, table.clone()),
        (DELETE_TABLE, 0, table.clone()),
        (NEW_TABLE, FLAG_CREATE, table.clone()),
    ];
    for Chain { name, kind, at: (hook, priority), rules } in
        chains.into_iter().filter(|chain| !chain.rules.is_empty())
    {
        let hook = nested(4, &[number(1, hook as u32), number(2, priority as u32)]);
        let chain = [table.clone(), text(3, name), hook, text(7, kind)].concat();
        commands.push((NEW_CHAIN, FLAG_CREATE, chain));
        let rule = |steps| [table.clone(), text(2, name), nested(4, &[steps])].concat();
        commands.extend(
            rules.into_iter().map(|steps| (NEW_RULE, FLAG_CREATE | FLAG_APPEND, rule(steps))),
        );
    }
    transact(&commands)
}

fn has_port(load: Steps, port: u16) -> Steps {
    [meta(META_PROTOCOL), compare(true, &[TCP]), load, compare(true, &port.to_be_bytes())].concat()
}

fn original(key: u32) -> Steps {
    expression("ct", &[number(1, REGISTER), number(2, key), attribute(3, &[0])])
}

fn payload(register: u32, header: u32, offset: u32, length: u32) -> Steps {
    let place = [number(1, register), number(2, header), number(3, offset), number(4, length)];
    expression("payload", &place)
}

fn load_port(port: u16) -> Steps {
    expression("immediate", &[number(1, REGISTER), nested(2, &[attribute(1, &port.to_be_bytes())])])
}

fn meta(key: u32) -> Steps {
    expression("meta", &[number(1, REGISTER), number(2, key)])
}

fn compare(is_equal: bool, bytes: &[u8]) -> Steps {
    expression(
        "cmp",
        &[number(1, REGISTER), number(2, (!is_equal).into()), nested(3, &[attribute(1, bytes)])],
    )
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Steps {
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
    for (index, (kind, flags, attributes)) in commands.iter().enumerate() {
        // Errors are answered anyway, and an answer to every command could overflow the socket.
        let ack = if index + 1 == commands.len() { FLAG_ACK } else { 0 };
        batch.extend(message(*kind, flags | ack, FAMILY_INET, attributes));
    }
    batch.extend(message(BATCH_END, 0, 0, &[]));
    let socket = socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::NETFILTER))?;
    send(&socket, &batch, SendFlags::empty())?;
    // The kernel has answered by the time that `send` returns.
    let mut answer = [0; 20];
    recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negative => Err(io::Error::from_raw_os_error(negative.saturating_neg())),
    }
}
