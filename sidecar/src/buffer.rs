//! Buffers that each thread lends to whichever of its connections is at work.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

const SMALL_BYTES: usize = 16 << 10;
const LARGE_BYTES: usize = 128 << 10;
/// How many of each size a thread keeps: 4 MiB of each at most, of which only what was used is resident.
const SPARE: [usize; 2] = [256, 32];

thread_local! {
    static SPARES: RefCell<[Vec<Vec<u8>>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

/// It starts empty, and is given back on drop.
pub(crate) struct Buffer(Vec<u8>);

impl Buffer {
    pub(crate) fn small() -> Self {
        Self(
            SPARES
                .with_borrow_mut(|spares| spares[0].pop())
                .unwrap_or_else(|| Vec::with_capacity(SMALL_BYTES)),
        )
    }

    pub(crate) fn of(bytes: &[u8]) -> Self {
        let mut buffer = Self::small();
        buffer.extend_from_slice(bytes);
        buffer
    }

    /// For a long body, which then takes fewer system calls.
    pub(crate) fn large() -> Self {
        Self(
            SPARES
                .with_borrow_mut(|spares| spares[1].pop())
                .unwrap_or_else(|| Vec::with_capacity(LARGE_BYTES)),
        )
    }

    /// Changes a small one for a large one, if so many more bytes would not fit.
    pub(crate) fn make_room(&mut self, bytes: usize) {
        if !self.is_large() && self.len() + bytes > SMALL_BYTES {
            let small = std::mem::replace(self, Self::large());
            self.extend_from_slice(&small);
        }
    }

    pub(crate) fn is_large(&self) -> bool {
        self.0.capacity() > SMALL_BYTES
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(size) =
            [SMALL_BYTES, LARGE_BYTES].iter().position(|size| *size == self.0.capacity())
        else {
            return;
        };
        self.0.clear();
        // The thread may be ending.
        _ = SPARES.try_with(|spares| {
            let spares = &mut spares.borrow_mut()[size];
            if spares.len() < SPARE[size] {
                spares.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}
