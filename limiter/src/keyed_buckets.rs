//! A bounded table of token buckets, one for each key.
//!
//! A slot is one atomic word of key and mark, so spending is lock-free and exact; only adding a
//! key takes a lock. A full bucket is the same as no entry, so its slot can be reused, and no
//! other slot ever is: a client in debt is not forgotten. A key that finds no slot spends from a
//! bucket that it shares with its network.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use portable_atomic::AtomicU128;

use crate::Cost;
use crate::bucket::{Bucket, Level};
use crate::key::{HashedKey, SHARED_CELLS};

/// Slots that a key can take in each tier.
const WAYS: usize = 8;
/// A tier is allocated when a key fits in none before it. At 16 bytes a slot: 4.6 MiB in all.
const TIER_SLOTS: [usize; 4] = [1 << 9, 1 << 12, 1 << 15, 1 << 18];

#[derive(Debug, Default)]
pub(crate) struct KeyedBuckets {
    tiers: [OnceLock<Box<[AtomicU128]>>; TIER_SLOTS.len()],
    shared: OnceLock<Box<[Bucket]>>,
    /// Keeps two threads from giving one key two slots.
    adding: Mutex<()>,
    overflows: AtomicU64,
}

fn pack(key: u64, mark: u64) -> u128 {
    u128::from(key) << 64 | u128::from(mark)
}

fn unpack(word: u128) -> (u64, u64) {
    ((word >> 64) as u64, word as u64)
}

fn ways(tier: &[AtomicU128], key: u64) -> &[AtomicU128] {
    // Each tier indexes by other bits, so keys that crowd one set spread out in the next.
    let bits = key.rotate_left(tier.len().trailing_zeros() * 4) as usize;
    &tier[(bits & (tier.len() / WAYS - 1)) * WAYS..][..WAYS]
}

fn zeroed<T: Default>(len: usize) -> Box<[T]> {
    std::iter::repeat_with(T::default).take(len).collect()
}

impl KeyedBuckets {
    fn allocated(&self) -> impl Iterator<Item = &[AtomicU128]> {
        self.tiers.iter().map_while(|tier| tier.get().map(|slots| &**slots))
    }

    fn find(&self, key: u64) -> Option<(&AtomicU128, u128)> {
        self.allocated()
            .flat_map(|tier| ways(tier, key))
            .map(|slot| (slot, slot.load(Relaxed)))
            .find(|(_, word)| unpack(*word).0 == key)
    }

    /// Changes the mark of a key that has a slot.
    fn update(
        &self,
        key: u64,
        change: impl Fn(u64) -> Result<u64, Duration>,
    ) -> Option<Result<u64, Duration>> {
        loop {
            let (slot, word) = self.find(key)?;
            let mark = match change(unpack(word).1) {
                Ok(mark) => mark,
                Err(wait) => return Some(Err(wait)),
            };
            if slot.compare_exchange(word, pack(key, mark), Relaxed, Relaxed).is_ok() {
                return Some(Ok(mark));
            }
        }
    }

    /// False when every slot that the key can take is in use.
    pub(crate) fn add(&self, key: u64, mark: u64, level: &Level) -> bool {
        self.tiers
            .iter()
            .zip(TIER_SLOTS)
            .flat_map(|(tier, len)| ways(tier.get_or_init(|| zeroed(len)), key))
            .any(|slot| {
                let word = slot.load(Relaxed);
                level.is_full(unpack(word).1)
                    && slot.compare_exchange(word, pack(key, mark), Relaxed, Relaxed).is_ok()
            })
    }

    fn shared_bucket(&self, key: HashedKey) -> Option<&Bucket> {
        self.shared.get().map(|buckets| &buckets[key.shared_cell()])
    }

    pub(crate) fn take(&self, key: HashedKey, level: &Level, cost: Cost) -> Result<u64, Duration> {
        self.change(key, level, |mark| level.spend(mark, cost))
    }

    /// Takes `cost` even where that leaves a debt.
    pub(crate) fn charge(&self, key: HashedKey, level: &Level, cost: Cost) {
        _ = self.change(key, level, |mark| Ok(level.charge(mark, cost)));
    }

    fn change(
        &self,
        key: HashedKey,
        level: &Level,
        spend: impl Fn(u64) -> Result<u64, Duration> + Copy,
    ) -> Result<u64, Duration> {
        if let Some(result) = self.update(key.exact, spend) {
            return result;
        }
        let _adding = self.adding.lock();
        if let Some(result) = self.update(key.exact, spend) {
            return result;
        }
        // A key may have spent from the shared bucket, so a slot of its own starts from there.
        let mark = spend(self.shared_bucket(key).map_or(0, Bucket::mark))?;
        if self.add(key.exact, mark, level) {
            return Ok(mark);
        }
        self.overflows.fetch_add(1, Relaxed);
        self.shared.get_or_init(|| zeroed(SHARED_CELLS))[key.shared_cell()].change(spend)
    }

    pub(crate) fn mark(&self, key: HashedKey) -> u64 {
        match self.find(key.exact) {
            Some((_, word)) => unpack(word).1,
            None => self.shared_bucket(key).map_or(0, Bucket::mark),
        }
    }

    pub(crate) fn refund(&self, key: HashedKey, cost: Cost) {
        if self.update(key.exact, |mark| Ok(mark.saturating_sub(cost.thousandths()))).is_none()
            && let Some(bucket) = self.shared_bucket(key)
        {
            bucket.refund(cost);
        }
    }

    /// The keys whose buckets are not full, and by how much.
    pub(crate) fn spenders(&self, level: Level) -> impl Iterator<Item = (u64, Cost)> {
        let entries = self.allocated().flatten().map(|slot| unpack(slot.load(Relaxed)));
        entries
            .filter(move |(_, mark)| !level.is_full(*mark))
            .map(move |(key, mark)| (key, level.spent(mark)))
    }

    pub(crate) fn fill(&self, level: Level) -> f64 {
        self.spenders(level).count() as f64 / TIER_SLOTS.iter().sum::<usize>() as f64
    }

    pub(crate) fn overflows(&self) -> u64 {
        self.overflows.load(Relaxed)
    }
}
