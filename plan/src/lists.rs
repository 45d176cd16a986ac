//! Address lists: which ones a plan names, and their networks.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Match, Plan, is_default};

/// Added to the length of an IPv6 prefix, in packed form.
const IPV6: u8 = 64;

/// The names of lists, by the field that they stand in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Listed {
    #[serde(skip_serializing_if = "is_default")]
    pub trusted_proxies: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub exempt: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deny: Vec<String>,
}

/// One list's networks, in order and each once. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkList(Arc<[IpNet]>);

/// Addresses are unmapped before lookup, so `::ffff:192.0.2.0/120` must be too.
pub fn unmapped(network: IpNet) -> IpNet {
    match (network.addr().to_canonical(), network) {
        (IpAddr::V4(address), IpNet::V6(mapped)) if mapped.prefix_len() >= 96 => {
            Ipv4Net::new(address, mapped.prefix_len() - 96).map_or(network, IpNet::V4)
        }
        _ => network,
    }
}

impl FromIterator<IpNet> for NetworkList {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        let mut all = Vec::from_iter(networks.into_iter().map(|network| unmapped(network.trunc())));
        all.sort_unstable();
        all.dedup();
        Self(all.into())
    }
}

impl std::ops::Deref for NetworkList {
    type Target = [IpNet];

    fn deref(&self) -> &[IpNet] {
        &self.0
    }
}

impl NetworkList {
    /// For each network, its prefix's length and then the bytes that the prefix covers. Lists are
    /// stored in this form, so it must not change.
    pub fn pack(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for network in self.iter() {
            let (length, size) = (network.prefix_len(), network.prefix_len().div_ceil(8).into());
            bytes.push(if network.addr().is_ipv4() { length } else { IPV6 + length });
            match network {
                IpNet::V4(network) => bytes.extend(&network.addr().octets()[..size]),
                IpNet::V6(network) => bytes.extend(&network.addr().octets()[..size]),
            }
        }
        bytes
    }

    pub fn unpack(mut bytes: &[u8]) -> Option<Self> {
        let mut networks = Vec::new();
        while let Some(&mark) = bytes.split_off_first() {
            let length = mark.checked_sub(IPV6).unwrap_or(mark);
            let (mut octets, size) = ([0; 16], length.div_ceil(8).into());
            octets.get_mut(..size)?.copy_from_slice(bytes.split_off(..size)?);
            let address = match mark < IPV6 {
                true => Ipv4Addr::from(*octets.first_chunk::<4>()?).into(),
                false => Ipv6Addr::from(octets).into(),
            };
            networks.push(IpNet::new(address, length).ok()?);
        }
        Some(networks.into_iter().collect())
    }
}

impl Serialize for NetworkList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(self.pack()))
    }
}

impl<'de> Deserialize<'de> for NetworkList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes =
            STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Self::unpack(&bytes).ok_or_else(|| de::Error::custom("an address list is damaged"))
    }
}

impl Plan {
    /// `own`, and those of the lists `named`. A list that the plan lacks has none.
    pub fn networks<'a>(
        &'a self,
        own: &'a [IpNet],
        named: &'a [String],
    ) -> impl Iterator<Item = IpNet> + 'a {
        let lists = named.iter().filter_map(|name| self.lists.get(name));
        own.iter().chain(lists.flat_map(|list| list.iter())).copied()
    }

    pub fn trusted_networks(&self) -> impl Iterator<Item = IpNet> {
        let sources = self.mesh.iter().flat_map(|mesh| &mesh.sources);
        let mesh = sources.filter(|_| self.names_proxies()).map(|address| IpNet::from(*address));
        self.networks(&self.client.trusted_proxies, &self.listed.trusted_proxies).chain(mesh)
    }

    pub fn exempt_networks(&self) -> impl Iterator<Item = IpNet> {
        self.networks(&self.exempt, &self.listed.exempt)
    }

    pub fn denied_networks(&self) -> impl Iterator<Item = IpNet> {
        self.networks(&self.deny, &self.listed.deny)
    }

    pub fn names_proxies(&self) -> bool {
        !(self.client.trusted_proxies.is_empty() && self.listed.trusted_proxies.is_empty())
    }

    /// Any address may then be a proxy's, so none is punished.
    pub fn lacks_proxies(&self) -> bool {
        self.listed.trusted_proxies.iter().any(|name| !self.lists.contains_key(name))
    }

    /// Those of its limits and routes, in its amendments too, and their exceptions.
    pub fn matches(&self) -> impl Iterator<Item = &Match> {
        let limits = self.limits.iter().chain(self.amendments.iter().flat_map(|it| &it.limits));
        let routes = self.routes.iter().chain(self.amendments.iter().flat_map(|it| &it.routes));
        let all = limits.map(|limit| &limit.r#match).chain(routes.map(|route| &route.r#match));
        all.flat_map(|wanted| [wanted].into_iter().chain(&wanted.except))
    }

    /// Every list that it or an amendment names.
    pub fn list_names(&self) -> BTreeSet<&str> {
        let listed = self.amendments.iter().map(|it| &it.listed).chain([&self.listed]);
        let fields = listed.flat_map(|it| [&it.trusted_proxies, &it.exempt, &it.deny]);
        fields
            .chain(self.matches().map(|it| &it.source_lists))
            .flatten()
            .map(String::as_str)
            .collect()
    }

    pub fn missing_lists(&self) -> impl Iterator<Item = &str> {
        self.list_names().into_iter().filter(|name| !self.lists.contains_key(*name))
    }
}
