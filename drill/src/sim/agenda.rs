//! Events in order of time.

use std::collections::BTreeMap;

/// Of two events at one time, the one that was added first comes first.
pub(crate) struct Agenda<T> {
    /// The bits of a time that is not negative sort as the time does.
    events: BTreeMap<Key, T>,
    added: u64,
}

pub(crate) type Key = (u64, u64);

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { events: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub(crate) fn add(&mut self, at: f64, event: T) -> Key {
        self.added += 1;
        let key = (at.to_bits(), self.added);
        self.events.insert(key, event);
        key
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        self.events.remove(&key)
    }

    pub(crate) fn len(&self) -> usize {
        self.events.len()
    }

    /// Infinite when there is no event.
    pub(crate) fn next_due(&self) -> f64 {
        self.events.first_key_value().map_or(f64::INFINITY, |((at, _), _)| f64::from_bits(*at))
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.events.pop_first().map(|(_, event)| event)
    }
}
