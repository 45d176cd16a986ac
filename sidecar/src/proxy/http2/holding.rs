//! The memory that a stream or a connection holds because its receiver is slow.

use std::time::Duration;

use weir_limiter::Moment;

use super::hub::Hub;
use crate::proxy::intake::FREE_BYTES;
use crate::slow::{Part, TICK};

/// When all together hold so much, one that holds some and has not moved for so long goes.
const CROWDING: [(usize, Duration); 2] = [(128 << 20, Duration::from_secs(2)), (192 << 20, TICK)];
/// Less than this is no move.
pub(super) const MOVE_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Holding(Option<Held>);

struct Held {
    memory: Part,
    /// When it last moved, and what it had passed on by then.
    moved: Moment,
    passed: u64,
}

impl Holding {
    /// It holds so many `bytes`, and has `passed` on so many in all.
    pub(super) fn must_go(&mut self, bytes: usize, passed: u64, hub: &mut Hub) -> bool {
        if bytes <= FREE_BYTES {
            self.0 = None;
            return false;
        }
        let held = self.0.get_or_insert_with(|| Held {
            memory: hub.proxy.slow.piped.take(0),
            moved: hub.now,
            passed,
        });
        held.memory.resize(bytes);
        if passed >= held.passed + MOVE_BYTES {
            (held.moved, held.passed) = (hub.now, passed);
        }
        let (total, stalled) = (held.memory.total(), hub.now.since(held.moved));
        hub.look_in((stalled / 4).clamp(TICK, 10 * TICK));
        CROWDING.iter().any(|(most, longest)| total > *most && stalled >= *longest)
    }
}
