//! Clients that send or read slowly: how long each is borne with, and how many may hold the app.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use weir_limiter::Hold;

use crate::admission::Admission;

/// How often a stalled transfer is looked at.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// A transfer that has not moved for this long is cut, if the app has stopped answering others.
const STALLED: Duration = Duration::from_millis(500);
/// After slow clients have done harm, no request goes ahead of its body for this long.
const WARY_FOR: Duration = Duration::from_secs(60);
/// After they have held up the app, those who follow them are not waited for.
const HARSH_FOR: Duration = Duration::from_secs(10);
/// Each stalled transfer pins buffers. Past this many, responses are passed on in small pieces.
const FRUGAL_ABOVE: usize = 64;
/// Past this many, they get only `CROWDED_STALL`.
const MAX_HOLDERS: usize = 2000;
const CROWDED_STALL: Duration = Duration::from_secs(2);

/// The time that a client may still keep us waiting. Each byte buys more, up to a ceiling, so a
/// steady transfer never runs out and a fast start does not pay for a long stall.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// Bytes a second. At zero it never runs out.
    rate: f64,
    left: Duration,
    ceiling: Duration,
    waiting_since: Option<Instant>,
}

impl Patience {
    pub(crate) fn new(rate: f64, start: Duration, ceiling: Duration) -> Self {
        Self { rate, left: start, ceiling: ceiling.max(start), waiting_since: None }
    }

    pub(crate) fn is_endless(&self) -> bool {
        self.rate <= 0.0
    }

    /// Notes that the client has nothing for us, and returns for how long that has been so.
    pub(crate) fn wait(&mut self, now: Instant) -> Duration {
        now - *self.waiting_since.get_or_insert(now)
    }

    pub(crate) fn has_run_out(&self, waited: Duration) -> bool {
        !self.is_endless() && waited >= self.left
    }

    pub(crate) fn note_progress(&mut self, bytes: usize, now: impl FnOnce() -> Instant) {
        let waited = self.waiting_since.take().map(|since| now() - since).unwrap_or_default();
        let earned = Duration::try_from_secs_f64(bytes as f64 / self.rate).unwrap_or(self.ceiling);
        self.left = self.left.saturating_sub(waited).saturating_add(earned).min(self.ceiling);
    }
}

/// A shared count, with each part of it given back on drop.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gauge(Arc<AtomicUsize>);

#[derive(Debug)]
pub(crate) struct Part {
    gauge: Gauge,
    size: usize,
}

impl Gauge {
    pub(crate) fn total(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn take(&self, size: usize) -> Part {
        let mut part = Part { gauge: self.clone(), size: 0 };
        part.grow_to(size);
        part
    }
}

impl Part {
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn total(&self) -> usize {
        self.gauge.total()
    }

    pub(crate) fn gauge(&self) -> Gauge {
        self.gauge.clone()
    }

    pub(crate) fn grow_to(&mut self, size: usize) {
        self.resize(size.max(self.size));
    }

    pub(crate) fn resize(&mut self, size: usize) {
        if size != self.size {
            // It wraps around to take away.
            self.gauge.0.fetch_add(size.wrapping_sub(self.size), Relaxed);
            self.size = size;
        }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.resize(0);
    }
}

pub(crate) struct SlowClients {
    admission: Arc<Admission>,
    /// Requests that are in the app, and wait for their client to send or to read.
    pub(crate) holders: Gauge,
    /// Those of them that are still sending, and so count against the concurrency.
    pub(crate) senders: Gauge,
    /// Requests that went to the app before their body had been taken in.
    pub(crate) head_starts: Gauge,
    /// Bytes of bodies that have been taken in.
    pub(crate) buffered: Gauge,
    /// Bytes that HTTP/2 holds for slow receivers.
    pub(crate) piped: Gauge,
    /// When a body last came too slowly, and when slow clients last held up the app.
    last_slow_body: Mutex<Option<Instant>>,
    last_hold: Mutex<Option<Instant>>,
}

fn is_within(span: Duration, at: &Mutex<Option<Instant>>, now: Instant) -> bool {
    at.lock().is_some_and(|at| now - at < span)
}

impl SlowClients {
    pub(crate) fn new(admission: Arc<Admission>) -> Self {
        let (holders, senders, head_starts, buffered, piped, last_slow_body, last_hold) =
            Default::default();
        Self {
            admission,
            holders,
            senders,
            head_starts,
            buffered,
            piped,
            last_slow_body,
            last_hold,
        }
    }

    pub(crate) fn is_frugal(&self) -> bool {
        self.holders.total() > FRUGAL_ABOVE
    }

    pub(crate) fn note_slow_body(&self, now: Instant) {
        *self.last_slow_body.lock() = Some(now);
    }

    pub(crate) fn is_wary(&self, now: Instant) -> bool {
        is_within(WARY_FOR, &self.last_slow_body, now) || is_within(WARY_FOR, &self.last_hold, now)
    }

    /// Whether a holder that has not moved for so long must go, though it has patience left.
    pub(crate) fn must_shed(&self, stalled: Duration, now: Instant) -> bool {
        if stalled < TICK {
            return false;
        }
        let holders = self.holders.total();
        match self.admission.hold(holders, self.senders.total()) {
            Hold::Actual if stalled >= STALLED => {
                *self.last_hold.lock() = Some(now);
                true
            }
            Hold::Actual | Hold::Possible if is_within(HARSH_FOR, &self.last_hold, now) => true,
            _ => stalled >= CROWDED_STALL && holders > MAX_HOLDERS,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds until a client that sends `bytes(second)` each second is cut, within an hour.
    fn lasts(bytes: impl Fn(u64) -> usize) -> Option<u64> {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut patience = Patience::new(500.0, 10 * second, 30 * second);
        (1..3600).find(|number| {
            let now = start + second * *number as u32;
            patience.wait(now - second);
            let waited = patience.wait(now);
            let is_cut = patience.has_run_out(waited);
            if bytes(*number) > 0 {
                patience.note_progress(bytes(*number), || now);
            }
            is_cut
        })
    }

    #[test]
    fn a_steady_upload_lasts_and_a_trickle_does_not_even_after_a_fast_start() {
        assert_eq!(lasts(|_| 500), None);
        assert_eq!(lasts(|second| if second % 8 == 0 { 4000 } else { 0 }), None);
        assert_eq!(lasts(|_| 1), Some(11));
        assert_eq!(lasts(|_| 250), Some(19));
        assert_eq!(lasts(|second| if second == 1 { 1 << 30 } else { 0 }), Some(31));
    }
}
