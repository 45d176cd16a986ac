//! Secret hashes, which place clients and keys in tables.

use std::hash::{BuildHasher, Hash, Hasher};
use std::net::IpAddr;

use siphasher::sip::SipHasher13;

use super::{Head, Tag};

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

impl std::fmt::Debug for Seed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Seed(..)")
    }
}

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

    /// It is not secure, and is for where a collision costs nobody their standing.
    pub(crate) fn quick_hasher(&self) -> impl Hasher + use<> {
        let [(low, factor), (high, _), _] = self.rounds(FACTORS);
        foldhash::quality::FixedState::with_seed(low.wrapping_mul(factor) ^ high).build_hasher()
    }

    pub(crate) fn url_hash(&self, head: Head) -> u64 {
        let mut hasher = self.quick_hasher();
        hasher.write(head.method().as_bytes());
        hasher.write(head.path().as_bytes());
        head.query().iter().for_each(|query| hasher.write(query.as_bytes()));
        hasher.finish()
    }

    /// Where a tag goes in a table: a secret permutation, which [`Self::tag`] undoes. Never zero.
    pub fn slot(&self, tag: Tag) -> u64 {
        let round = |x: u64, (key, factor): (u64, u64)| fold((x ^ key).wrapping_mul(factor));
        self.rounds(FACTORS).into_iter().fold(tag.0, round).max(1)
    }

    pub fn tag(&self, slot: u64) -> Tag {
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
}

impl HashedKey {
    pub(crate) fn new(tag: Tag, seed: &Seed) -> Self {
        Self { exact: seed.slot(tag) }
    }

    pub(crate) fn of_subscriber(subscriber: IpAddr, seed: &Seed) -> Self {
        Self::new(Tag::of_address(subscriber), seed)
    }

    /// Another key for the same caller, the same on every pod.
    pub(crate) fn salted(self, salt: u64, seed: &Seed) -> Self {
        let text = [seed.tag(self.exact).0, salt].map(u64::to_be_bytes);
        Self::new(Tag::of_text(b'f', text.as_flattened()), seed)
    }
}
