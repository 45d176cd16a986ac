//! Which bucket of a limit a request spends from.

use std::hash::{BuildHasher, Hash, Hasher};
use std::net::IpAddr;

use http::HeaderName;
use siphasher::sip::SipHasher13;

use crate::client::{Identifier, header_name};
use crate::looks::{IDENTIFYING, VARYING};
use crate::plan::{Dimension, Key};
use crate::request::Request;
use crate::{Head, PlanError, Tag};

/// How many buckets the keys that overflow a table share.
pub(crate) const SHARED_CELLS: usize = 1024;

/// Odd, so that they have inverses. They are SplitMix64's.
const FACTORS: [u64; 2] = [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb];
const INVERSES: [u64; 2] = [0x96de_1b17_3f11_9089, 0x3196_42b2_d24d_8ec3];

/// Its own inverse.
fn fold(x: u64) -> u64 {
    x ^ x >> 32
}

/// The secret that keys every hash. Draw it at random, or callers can aim at each other's buckets.
#[derive(Clone, Copy)]
pub struct Seed(pub [u8; 16]);

impl Seed {
    fn hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_key(&self.0)
    }

    /// Never zero, which marks an empty slot.
    pub(crate) fn hash(&self, value: impl Hash) -> u64 {
        let mut hasher = self.hasher();
        value.hash(&mut hasher);
        hasher.finish().max(1)
    }

    /// Not one to stake anything on. It is for where a collision costs nobody their standing.
    #[inline(always)]
    pub(crate) fn quick_hasher(&self) -> impl Hasher + use<> {
        let [(low, factor), (high, _), _] = self.rounds(FACTORS);
        foldhash::quality::FixedState::with_seed(low.wrapping_mul(factor) ^ high).build_hasher()
    }

    #[inline(always)]
    pub(crate) fn url_hash(&self, head: Head) -> u64 {
        let mut hasher = self.quick_hasher();
        hasher.write(head.method().as_bytes());
        hasher.write(head.path().as_bytes());
        head.query().iter().for_each(|query| hasher.write(query.as_bytes()));
        hasher.finish()
    }

    /// Where a tag goes in a table: a secret permutation, which [`Self::tag`] undoes. Never zero.
    pub(crate) fn slot(&self, tag: Tag) -> u64 {
        let round = |x: u64, (key, factor): (u64, u64)| fold((x ^ key).wrapping_mul(factor));
        self.rounds(FACTORS).into_iter().fold(tag.0, round).max(1)
    }

    pub(crate) fn tag(&self, slot: u64) -> Tag {
        let round = |x: u64, (key, inverse): (u64, u64)| fold(x).wrapping_mul(inverse) ^ key;
        Tag(self.rounds(INVERSES).into_iter().rfold(slot, round))
    }

    fn rounds(&self, factors: [u64; 2]) -> [(u64, u64); 3] {
        let whole = u128::from_le_bytes(self.0);
        let (low, high) = (whole as u64, (whole >> 64) as u64);
        [(low, factors[0]), (high, factors[1]), (low.rotate_left(29), factors[0])]
    }

    /// Multiply-shift with a secret odd factor is a universal hash, and nearly free. Use its high bits.
    pub(crate) fn scatter(&self, number: u64) -> u64 {
        number.wrapping_mul(u128::from_le_bytes(self.0) as u64 | 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HashedKey {
    /// Never zero, which marks an empty slot.
    pub(crate) exact: u64,
    /// The client's /24 or /48.
    network: u64,
}

impl HashedKey {
    #[inline(always)]
    pub(crate) fn new(tag: Tag, address: IpAddr, seed: &Seed) -> Self {
        let network = match address {
            IpAddr::V4(address) => u64::from(address.to_bits() >> 8),
            IpAddr::V6(address) => (address.to_bits() >> 80) as u64,
        };
        Self { exact: seed.slot(tag), network: seed.scatter(network) }
    }

    pub(crate) fn of_subscriber(subscriber: IpAddr, address: IpAddr, seed: &Seed) -> Self {
        Self::new(Tag::of_address(subscriber), address, seed)
    }

    pub(crate) fn shared_cell(self) -> usize {
        (self.network >> 32) as usize % SHARED_CELLS
    }
}

#[derive(Debug)]
pub(crate) struct Keyer(Vec<Part>);

#[derive(Debug)]
enum Part {
    Dimension(Dimension),
    Header(HeaderName),
    Query(String),
    Cookie(String),
}

impl Keyer {
    pub(crate) fn new(key: &Key) -> Result<Self, PlanError> {
        let mut parts: Vec<_> = key.per.iter().copied().map(Part::Dimension).collect();
        for name in &key.headers {
            parts.push(Part::Header(header_name(name)?));
        }
        parts.extend(key.query.iter().cloned().map(Part::Query));
        parts.extend(key.cookies.iter().cloned().map(Part::Cookie));
        Ok(Self(parts))
    }

    pub(crate) fn is_by_address(&self) -> bool {
        matches!(self.0[..], [Part::Dimension(Dimension::Ip)])
    }

    #[inline(always)]
    pub(crate) fn key(&self, request: &Request, identifier: &Identifier, seed: &Seed) -> HashedKey {
        let exact = match self.0[..] {
            [] => seed.slot(Tag::EVERYONE),
            _ if self.is_by_address() => request.key.exact,
            _ => seed.slot(self.hash(request, identifier)),
        };
        HashedKey { exact, ..request.key }
    }

    fn hash(&self, request: &Request, identifier: &Identifier) -> Tag {
        let mut hasher = Tag::hasher();
        for part in &self.0 {
            let parameter;
            let value = match part {
                Part::Dimension(Dimension::Ip) => None,
                Part::Dimension(Dimension::Session) => {
                    match (identifier.unverified_session(request), request.verified) {
                        (None, Some(bearer)) => {
                            hasher.write_u8(1);
                            hasher.write_u64(bearer.identity.0);
                            continue;
                        }
                        (session, _) => session,
                    }
                }
                Part::Dimension(Dimension::Path) => Some(request.path()),
                Part::Dimension(Dimension::Fingerprint) => {
                    write_fingerprint(request, &mut hasher);
                    continue;
                }
                Part::Header(name) => request.header(name),
                Part::Cookie(name) => request.cookie(name),
                Part::Query(name) => {
                    parameter = request.query(name).find(|value| !value.is_empty());
                    parameter.as_deref().map(str::as_bytes)
                }
            };
            // Callers who send no value are neither pooled nor let off: the address stands in.
            match value {
                Some(value) => write_text(value, &mut hasher),
                None => write_address(request.subscriber, &mut hasher),
            }
        }
        Tag::of_hashed(&hasher)
    }
}

fn write_text(text: &[u8], hasher: &mut impl Hasher) {
    hasher.write_u8(0);
    hasher.write_u64(text.len() as u64);
    hasher.write(text);
}

fn write_address(address: IpAddr, hasher: &mut impl Hasher) {
    match address {
        IpAddr::V4(address) => hasher.write_u64(u64::from(address.to_bits()) << 8 | 4),
        IpAddr::V6(address) => {
            hasher.write_u8(6);
            hasher.write_u128(address.to_bits());
        }
    }
}

/// A [`Fingerprint`](Dimension::Fingerprint) as part of a tag, which every pod must hash alike.
fn write_fingerprint(request: &Request, hasher: &mut impl Hasher) {
    request.head.for_each_name(|name| {
        if !VARYING.iter().any(|varying| varying.as_bytes() == name) {
            write_text(name, hasher);
        }
    });
    for name in IDENTIFYING {
        write_text(request.header(&HeaderName::from_static(name)).unwrap_or_default(), hasher);
    }
}
