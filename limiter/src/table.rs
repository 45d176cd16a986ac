//! A bounded table that grows with use and, when full, forgets what is worth least.

/// Slots that a key can take.
const WAYS: usize = 8;
/// Shards grow one at a time, so that no request waits for the whole table to be copied.
const SHARDS: usize = 64;

/// Keys must be hashes with a secret seed. Zero marks an empty slot.
#[derive(Debug)]
pub(crate) struct Table<T> {
    shards: Vec<Vec<(u64, T)>>,
    most_per_shard: usize,
    len: usize,
}

fn ways(len: usize, key: u64) -> std::ops::Range<usize> {
    let start = (key as usize).wrapping_mul(WAYS) & len.saturating_sub(1);
    start..len.min(start + WAYS)
}

fn shard_of(key: u64) -> usize {
    (key >> 32) as usize % SHARDS
}

impl<T: Clone + Default> Table<T> {
    /// `most` is a power of two, and at least 512.
    pub(crate) fn new(most: usize) -> Self {
        Self { shards: vec![Vec::new(); SHARDS], most_per_shard: most / SHARDS, len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn position(&self, key: u64) -> Option<usize> {
        let shard = &self.shards[shard_of(key)];
        ways(shard.len(), key).find(|slot| shard[*slot].0 == key)
    }

    pub(crate) fn get(&self, key: u64) -> Option<&T> {
        self.position(key).map(|slot| &self.shards[shard_of(key)][slot].1)
    }

    pub(crate) fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        self.position(key).map(|slot| &mut self.shards[shard_of(key)][slot].1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let used = self.shards.iter().flatten().filter(|(key, _)| *key != 0);
        used.map(|(key, value)| (*key, value))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.shards.iter_mut().flatten().map(|(_, value)| value)
    }

    /// The key's value, which starts as the default. One that is worth nothing is as good as gone.
    pub(crate) fn entry(&mut self, key: u64, worth: impl Fn(&T) -> f64) -> &mut T {
        let slot = self.position(key).unwrap_or_else(|| self.make_room(key, worth));
        &mut self.shards[shard_of(key)][slot].1
    }

    fn make_room(&mut self, key: u64, worth: impl Fn(&T) -> f64) -> usize {
        let shard = &mut self.shards[shard_of(key)];
        loop {
            let worth_of = |(key, value): &(u64, T)| if *key == 0 { -1.0 } else { worth(value) };
            let slots = ways(shard.len(), key).map(|slot| (worth_of(&shard[slot]), slot));
            match slots.min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((least, slot)) if least <= 0.0 || shard.len() >= self.most_per_shard => {
                    self.len += usize::from(shard[slot].0 == 0);
                    shard[slot] = (key, T::default());
                    return slot;
                }
                _ => double(shard),
            }
        }
    }
}

/// Each set splits in two, so every entry finds a slot.
fn double<T: Clone + Default>(shard: &mut Vec<(u64, T)>) {
    let larger = vec![(0, T::default()); (shard.len() * 2).max(WAYS)];
    for entry in std::mem::replace(shard, larger).into_iter().filter(|entry| entry.0 != 0) {
        if let Some(slot) = ways(shard.len(), entry.0).find(|slot| shard[*slot].0 == 0) {
            shard[slot] = entry;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u64) -> u64 {
        crate::Seed([7; 16]).hash(number)
    }

    #[test]
    fn it_loses_nothing_as_it_grows_and_keeps_what_is_worth_most_when_full() {
        let mut table = Table::<f64>::new(4096);
        (0..500).for_each(|number| *table.entry(key(number), |worth| *worth) = 2.0);
        assert_eq!(table.len(), 500);
        (500..100_000).for_each(|number| *table.entry(key(number), |worth| *worth) = 1.0);
        assert_eq!(table.len(), 4096);
        assert!((0..500).all(|number| table.get(key(number)) == Some(&2.0)));
    }
}
