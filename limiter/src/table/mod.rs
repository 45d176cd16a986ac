//! A bounded table that grows with use and, when full, forgets what is worth least.

pub(crate) mod hints;
pub(crate) mod share;

use self::hints::{Hints, Set, WAYS};
use self::share::Portion;

/// Shards grow one at a time, so that no request waits for the whole table to be copied.
const SHARDS: usize = 64;

/// Keys must be hashes with a secret seed. Zero marks an empty slot.
#[derive(Debug)]
pub struct Table<T> {
    shards: Box<[Shard<T>; SHARDS]>,
    most_sets: usize,
    memory: Portion,
    len: usize,
}

/// Its length is a power of two, or zero.
#[derive(Debug, Default)]
struct Shard<T> {
    /// Apart from the slots, so that they stay in the cache.
    hints: Vec<Hints>,
    sets: Vec<Set<(u64, T)>>,
}

fn shard_of(key: u64) -> usize {
    (key >> 32) as usize % SHARDS
}

impl<T: Default> Shard<T> {
    fn set_of(&self, key: u64) -> usize {
        key as usize & self.sets.len().wrapping_sub(1)
    }

    /// Its set and its way.
    fn find(&self, key: u64) -> Option<(usize, usize)> {
        let set = self.set_of(key);
        let (hints, slots) = (self.hints.get(set)?, &self.sets.get(set)?.0);
        hints.candidates(key).find(|way| slots[*way].0 == key).map(|way| (set, way))
    }

    fn put(&mut self, (set, way): (usize, usize), key: u64, value: T) {
        (self.hints[set], self.sets[set].0[way]) = (self.hints[set].with(way, key), (key, value));
    }

    fn unused(&self, key: u64) -> Option<(usize, usize)> {
        let set = self.set_of(key);
        Some((set, self.hints.get(set)?.unused()?))
    }

    /// Each set splits in two, so every entry finds a slot.
    fn double(&mut self) {
        let count = (self.sets.len() * 2).max(1);
        let sets = std::iter::repeat_with(Default::default).take(count).collect();
        let old = std::mem::replace(self, Self { hints: vec![Hints::default(); count], sets });
        for (key, value) in old.sets.into_iter().flat_map(|set| set.0).filter(|(key, _)| *key != 0)
        {
            if let Some(place) = self.unused(key) {
                self.put(place, key, value);
            }
        }
    }
}

impl<T: Default> Table<T> {
    /// `most` is a power of two, and at least 512.
    pub fn new(most: usize) -> Self {
        let shards = Box::new(std::array::from_fn(|_| Shard::default()));
        Self { shards, most_sets: most / SHARDS / WAYS, memory: Portion::default(), len: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: u64) -> Option<&T> {
        let shard = &self.shards[shard_of(key)];
        shard.find(key).map(|(set, way)| &shard.sets[set].0[way].1)
    }

    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let shard = &mut self.shards[shard_of(key)];
        shard.find(key).map(|(set, way)| &mut shard.sets[set].0[way].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let slots = self.shards.iter().flat_map(|shard| &shard.sets).flat_map(|set| &set.0);
        slots.filter(|(key, _)| *key != 0).map(|(key, value)| (*key, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let slots =
            self.shards.iter_mut().flat_map(|shard| &mut shard.sets).flat_map(|set| &mut set.0);
        slots.map(|(_, value)| value)
    }

    /// The key's value, which starts as the default. One that is worth nothing is as good as gone.
    pub fn entry(&mut self, key: u64, worth: impl Fn(&T) -> f64) -> &mut T {
        let found = self.shards[shard_of(key)].find(key);
        let (set, way) = found.unwrap_or_else(|| self.make_room(key, worth));
        &mut self.shards[shard_of(key)].sets[set].0[way].1
    }

    fn make_room(&mut self, key: u64, worth: impl Fn(&T) -> f64) -> (usize, usize) {
        let shard = &mut self.shards[shard_of(key)];
        let place = loop {
            if let Some(unused) = shard.unused(key) {
                self.len += 1;
                break unused;
            }
            let (set, mut least) = (shard.set_of(key), (f64::INFINITY, 0));
            for (way, (_, value)) in
                shard.sets.get(set).into_iter().flat_map(|set| &set.0).enumerate()
            {
                let worth = worth(value);
                least = if worth < least.0 { (worth, way) } else { least };
            }
            let may_double = || {
                shard.sets.len() < self.most_sets
                    && self.memory.grow(size_of_val(&*shard.sets) + size_of_val(&*shard.hints))
            };
            if least.0 <= 0.0 || !shard.sets.is_empty() && !may_double() {
                break (set, least.1);
            }
            shard.double();
        };
        shard.put(place, key, T::default());
        place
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
