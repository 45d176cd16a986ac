//! The share of a process's memory that all tables grow into.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// No table is refused this much, so that each limit can tell a few keys apart.
const ALWAYS_BYTES: usize = 64 << 10;

static SHARE: Share = Share::of(usize::MAX);

/// For all tables of all gates in this process. Until it is set, each has only its own bound.
pub fn set_table_memory(bytes: usize) {
    SHARE.size.store(bytes, Relaxed);
}

/// Requests that may wait in a gate's queue. Each holds a connection, and its buffers.
pub(crate) fn most_waiting() -> usize {
    const BYTES_EACH: usize = 8 << 10;
    (SHARE.size.load(Relaxed) / BYTES_EACH).min(50_000)
}

/// What they have grown to. They do not shrink until their limit is taken out of the plan.
pub fn table_memory() -> usize {
    SHARE.used.load(Relaxed)
}

#[derive(Debug)]
struct Share {
    size: AtomicUsize,
    used: AtomicUsize,
}

impl Share {
    const fn of(size: usize) -> Self {
        Self { size: AtomicUsize::new(size), used: AtomicUsize::new(0) }
    }
}

/// One table's part of it, given back on drop.
#[derive(Debug)]
pub(crate) struct Portion {
    share: &'static Share,
    bytes: AtomicUsize,
}

impl Default for Portion {
    fn default() -> Self {
        Self { share: &SHARE, bytes: AtomicUsize::new(0) }
    }
}

impl Portion {
    /// A table may have twice what it leaves free, so the first to fill cannot starve the others.
    /// This is the dynamic threshold of Choudhury and Hahne.
    pub(crate) fn grow(&self, more: usize) -> bool {
        let (own, size) = (self.bytes.load(Relaxed) + more, self.share.size.load(Relaxed));
        let fits = |used: usize| own <= ALWAYS_BYTES || own / 2 <= size.saturating_sub(used);
        let take = |used| Some(used + more).filter(|used| fits(*used));
        let has_grown = self.share.used.try_update(Relaxed, Relaxed, take).is_ok();
        self.bytes.fetch_add(if has_grown { more } else { 0 }, Relaxed);
        has_grown
    }
}

impl Drop for Portion {
    fn drop(&mut self) {
        self.share.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_that_fill_in_turn_each_get_some_and_together_no_more_than_the_share() {
        static SMALL: Share = Share::of(81 << 20);
        let fill = || {
            let portion = Portion { share: &SMALL, bytes: AtomicUsize::new(0) };
            let mebibytes = std::iter::from_fn(|| portion.grow(1 << 20).then_some(())).count();
            (mebibytes, portion)
        };
        let tables = [(); 4].map(|()| fill());
        assert_eq!(tables.each_ref().map(|(mebibytes, _)| *mebibytes), [54, 18, 6, 2]);
        drop(tables);
        assert_eq!(fill().0, 54);
    }
}
