//! How long a client is borne with that leaves a stream's response waiting for its window.

use std::time::Duration;

use weir_limiter::Moment;

use super::holding::MOVE_BYTES;
use super::hub::Hub;
use super::window;
use crate::slow::{Part, Patience, TICK};

/// The window that the client has left shut.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shut {
    Stream,
    /// Streams take turns at it, so the bytes of each buy time for all.
    Connection,
}

pub(super) struct Reader {
    patience: Patience,
    /// The bytes that have bought time already: its own, and its connection's.
    counted: (u64, u64),
    /// When it last moved, and its bytes since.
    moved: (Moment, u64),
    holding: Option<Part>,
}

impl Reader {
    /// `None` where clients may read as slowly as they like.
    pub(super) fn new(hub: &Hub) -> Option<Box<Self>> {
        let terms = Some(hub.connection.terms()).filter(|terms| terms.min_body_rate > 0.0)?;
        // A client may read its whole window before it asks for more.
        let step =
            f64::from(hub.client.stream_window.max(window::DEFAULT_BYTES)) / terms.min_body_rate;
        let ceiling = Duration::try_from_secs_f64(step).unwrap_or(Duration::MAX);
        let patience = Patience::new(terms.min_body_rate, terms.header_timeout, ceiling);
        Some(Box::new(Self { patience, counted: (0, 0), moved: (hub.now, 0), holding: None }))
    }

    /// The stream has `passed` so many bytes on. It `holds_app` until all has been read from there.
    pub(super) fn must_go(
        &mut self,
        shut: Option<Shut>,
        passed: u64,
        holds_app: bool,
        hub: &mut Hub,
    ) -> bool {
        let (slow, now, in_all) = (&hub.proxy.slow, hub.instant(), hub.client.out.body_bytes);
        let before = std::mem::replace(&mut self.counted, (passed, in_all));
        let fresh =
            if shut == Some(Shut::Connection) { in_all - before.1 } else { passed - before.0 };
        if fresh > 0 || shut.is_none() {
            self.patience.note_progress(fresh as usize, || now);
        }
        self.moved.1 += fresh;
        if self.moved.1 >= MOVE_BYTES || shut.is_none() {
            self.moved = (hub.now, 0);
        }
        let (stalled, holding) = (hub.now.since(self.moved.0), self.holding.take());
        if shut.is_none() {
            return false;
        }
        self.holding =
            (holds_app && stalled >= TICK).then(|| holding.unwrap_or_else(|| slow.holders.take(1)));
        let waited = self.patience.wait(now);
        hub.look_in((stalled / 4).clamp(TICK, 10 * TICK));
        self.patience.has_run_out(waited) || self.holding.is_some() && slow.must_shed(stalled, now)
    }
}
