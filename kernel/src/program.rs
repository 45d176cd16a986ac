//! The loaded program, and its maps.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::lpm_trie::Key;
use aya::maps::{Array, HashMap, LpmTrie, Map, PerCpuArray};
use aya::programs::{Xdp, XdpMode};
use ipnet::IpNet;

use crate::{Bucket, Orders};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/drop.o"));

/// A prefix's length and its address, with IPv4 mapped into IPv6.
type Prefix = (u32, [u8; 16]);

/// It is detached on drop.
pub(crate) struct Program {
    loaded: Ebpf,
    spared: BTreeSet<Prefix>,
    listed: BTreeSet<Prefix>,
}

/// An IPv6 range that takes in all of mapped IPv4 means no IPv4 address to the sidecar. Here it
/// would mean all of them.
fn prefix(network: &IpNet, may_cover_ipv4: bool) -> Option<Prefix> {
    let length = u32::from(network.prefix_len());
    match network.network() {
        IpAddr::V4(address) => Some((length + 96, address.to_ipv6_mapped().octets())),
        IpAddr::V6(address) if length < 96 && address.to_bits() >> 48 == 0 && !may_cover_ipv4 => {
            None
        }
        IpAddr::V6(address) => Some((length, address.octets())),
    }
}

fn map<'a>(loaded: &'a mut Ebpf, name: &str) -> Result<&'a mut Map> {
    loaded.map_mut(name).with_context(|| format!("the program has no map {name}"))
}

/// `held` follows the map, also when a step fails.
fn change(map: &mut Map, held: &mut BTreeSet<Prefix>, wanted: &BTreeSet<Prefix>) -> Result<()> {
    let mut trie = LpmTrie::<_, [u8; 16], u8>::try_from(map)?;
    for (length, address) in Vec::from_iter(held.difference(wanted).copied()) {
        trie.remove(&Key::new(length, address))?;
        held.remove(&(length, address));
    }
    for (length, address) in Vec::from_iter(wanted.difference(held).copied()) {
        trie.insert(&Key::new(length, address), 1, 0)?;
        held.insert((length, address));
    }
    Ok(())
}

impl Program {
    pub(crate) fn attach(interface: &str, ports: &[u16]) -> Result<Self> {
        ensure!(!OBJECT.is_empty(), "this Weir was built with no clang, and so has no XDP program");
        // A copy is aligned, as the parser needs.
        let mut loaded = Ebpf::load(&Vec::from(OBJECT))
            .context("it takes the capabilities BPF, PERFMON and NET_ADMIN")?;
        let mut protected = HashMap::<_, u16, u8>::try_from(map(&mut loaded, "ports")?)?;
        ports.iter().try_for_each(|port| protected.insert(port, 1, 0))?;
        let program: &mut Xdp =
            loaded.program_mut("weir_drop").context("no program")?.try_into()?;
        program.load()?;
        // A driver may refuse for its own reasons, such as a large MTU.
        let attached = program
            .attach(interface, XdpMode::default())
            .or_else(|_| program.attach(interface, XdpMode::Skb));
        attached.with_context(|| format!("attaching to {interface}"))?;
        Ok(Self { loaded, spared: BTreeSet::new(), listed: BTreeSet::new() })
    }

    /// Nobody who is spared before and after is touched in between.
    pub(crate) fn follow(&mut self, orders: &Orders, always_spared: &[IpNet]) -> Result<()> {
        let spared: BTreeSet<_> =
            orders.spared.iter().chain(always_spared).filter_map(|n| prefix(n, true)).collect();
        let listed = orders.dropped.iter().filter_map(|network| prefix(network, false)).collect();
        let either = &spared | &self.spared;
        change(map(&mut self.loaded, "spared")?, &mut self.spared, &either)?;
        change(map(&mut self.loaded, "listed")?, &mut self.listed, &listed)?;

        let (interval, tolerance) =
            orders.connections.map_or((0, 0), |Bucket { per_second, burst }| {
                let interval = (1e9 / per_second).clamp(1.0, 1e15);
                (interval as u64, (interval * (burst - 1.0)).clamp(0.0, 1e18) as u64)
            });
        let mask = (!u128::MAX.checked_shr(orders.ipv6_prefix.into()).unwrap_or(0)).swap_bytes();
        let mut settings = Array::<_, [u64; 4]>::try_from(map(&mut self.loaded, "settings")?)?;
        settings.set(0, [interval, tolerance, mask as u64, (mask >> 64) as u64], 0)?;
        change(map(&mut self.loaded, "spared")?, &mut self.spared, &spared)
    }

    /// Packets, for each of the two reasons.
    pub(crate) fn drops(&mut self) -> Result<[u64; 2]> {
        let drops = PerCpuArray::<_, u64>::try_from(map(&mut self.loaded, "drops")?)?;
        Ok([drops.get(&0, 0)?.iter().sum(), drops.get(&1, 0)?.iter().sum()])
    }
}
