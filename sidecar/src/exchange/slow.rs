//! Clients that send or read slowly: how long each is borne with, and when they hold up the app.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use weir_limiter::plan::Connections;
use weir_limiter::{Hold, Moment};

use crate::gauge::{Counted, Gauge};
use crate::load::Cut;
use crate::memory::Wait;

/// How often a transfer that has just stalled is looked at.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// A transfer that has not moved for this long is cut, if the app has stopped answering others.
const STALLED: Duration = Duration::from_millis(500);
/// After slow clients have done harm, no request goes ahead of its body for this long.
const WARY_FOR: Duration = Duration::from_secs(60);
/// After they have held up the app, those who follow them are not waited for.
const HARSH_FOR: Duration = Duration::from_secs(10);
/// A client may wait for the app before it sends: for a 100, an early refusal, or its turn in a
/// stream. So this many requests at a time go ahead of their bodies.
const MAX_HEAD_STARTS: usize = 3;
/// The kernel tells of a reader's progress only in steps, which can be this large.
const READ_STEP_BYTES: f64 = (128 << 10) as f64;
const LONGEST_READ_STALL: Duration = Duration::from_secs(60);
/// Less than this is no move.
const MOVE_BYTES: u64 = 4 << 10;
/// Buffers on the way take in bytes for about this long, even from a client that reads none.
const FILLING: Duration = Duration::from_secs(1);

/// All of them, over all ports.
#[derive(Default)]
pub(crate) struct SlowClients {
    /// Requests that are in the app, and wait for their client to send or to read.
    holders: Gauge,
    /// Those of them that are still sending, and so count against the concurrency.
    senders: Gauge,
    head_starts: Gauge,
    /// When the latest request that the app has answered was sent to it.
    last_answered: AtomicU64,
    /// When a body last came too slowly, and when slow clients last held up the app.
    last_slow_body: Mutex<Option<Moment>>,
    last_hold: Mutex<Option<Moment>>,
}

fn is_within(span: Duration, at: &Mutex<Option<Moment>>, now: Moment) -> bool {
    at.lock().is_some_and(|at| now.since(at) < span)
}

impl SlowClients {
    pub(super) fn note_answer(&self, began: Moment) {
        if self.holders.total() > 0 {
            self.last_answered.fetch_max(began.as_nanos(), Relaxed);
        }
    }

    pub(super) fn head_start(&self) -> Counted {
        self.head_starts.count()
    }

    pub(super) fn has_spare_head_start(&self) -> bool {
        self.head_starts.total() < MAX_HEAD_STARTS
    }

    pub(super) fn try_head_start(&self, now: Moment) -> Option<Counted> {
        let harms = [&self.last_slow_body, &self.last_hold];
        let is_wary = harms.into_iter().any(|at| is_within(WARY_FOR, at, now));
        (self.has_spare_head_start() && !is_wary).then(|| self.head_start())
    }
}

/// What else a slow transfer is keeping from others.
#[derive(Clone, Copy)]
pub(super) struct Stakes {
    pub(super) holds_app: bool,
    pub(super) holds_last_head_start: bool,
}

/// One body's pace, for as long as it is the client that is waited for.
///
/// The client has some time in hand. Waiting uses that up, and each byte buys more, up to a ceiling.
/// So a steady transfer never runs out, and a fast start does not pay for a long stall.
pub(super) struct MinRate {
    cut: Cut,
    /// Bytes a second. At zero it is never too slow.
    rate: f64,
    /// Nobody wrote the rate, so it holds only while something is short.
    is_default: bool,
    in_hand: Duration,
    ceiling: Duration,
    bytes: u64,
    first_waited: Option<Moment>,
    waiting_since: Option<Moment>,
    /// When it last moved, and its bytes by then.
    moved: (Moment, u64),
    counted: Option<(Counted, Option<Counted>)>,
}

impl MinRate {
    /// `cut` says which way the body goes.
    pub(super) fn new(cut: Cut, terms: &Connections, is_default: bool, now: Moment) -> Self {
        let (rate, in_hand) = (terms.min_body_rate, terms.header_timeout);
        let step = Duration::try_from_secs_f64(READ_STEP_BYTES / rate).unwrap_or(Duration::MAX);
        let ceiling = match cut {
            Cut::SlowReader => step.min(LONGEST_READ_STALL).max(in_hand),
            _ => in_hand.saturating_mul(3),
        };
        let (bytes, first_waited, waiting_since, counted) = Default::default();
        let moved = (now, 0);
        Self {
            cut,
            rate,
            is_default,
            in_hand,
            ceiling,
            bytes,
            first_waited,
            waiting_since,
            moved,
            counted,
        }
    }

    /// So many `bytes` have passed in all.
    pub(super) fn note(&mut self, bytes: u64, is_waiting: bool, now: Moment) {
        if bytes > self.bytes || !is_waiting {
            let waited = self.waiting_since.take().map(|since| now.since(since));
            let earned = (bytes - std::mem::replace(&mut self.bytes, bytes)) as f64 / self.rate;
            let earned = Duration::try_from_secs_f64(earned).unwrap_or_default();
            let left = self.in_hand.saturating_sub(waited.unwrap_or_default());
            self.in_hand = left.saturating_add(earned).min(self.ceiling);
        }
        if bytes >= self.moved.1 + MOVE_BYTES || !is_waiting {
            self.moved = (now, bytes);
        }
        if is_waiting {
            self.first_waited.get_or_insert(now);
            self.waiting_since.get_or_insert(now);
        } else {
            self.counted = None;
        }
    }

    fn has_resumed(&self) -> bool {
        self.first_waited.is_some_and(|first| self.moved.0 > first + FILLING)
    }

    /// For the budget.
    pub(super) fn wait(&self) -> (Wait, Moment) {
        (if self.has_resumed() { Wait::Slow } else { Wait::Stalled }, self.moved.0)
    }

    /// For one that is waiting. Says when to ask again, or why it must go.
    ///
    /// `hold` says what so many holders, and senders among them, are doing to the app.
    pub(super) fn judge(
        &mut self,
        stakes: Stakes,
        all: &SlowClients,
        hold: impl FnOnce(usize, usize) -> Hold,
        now: Moment,
    ) -> Result<Option<Moment>, Cut> {
        let Some(since) = self.waiting_since.filter(|_| self.rate > 0.0) else { return Ok(None) };
        let stalled = now.since(since);
        let (has_run_out, is_sender) = (stalled >= self.in_hand, self.cut == Cut::SlowBody);
        let count = || (all.holders.count(), is_sender.then(|| all.senders.count()));
        self.counted = stakes.holds_app.then(|| self.counted.take().unwrap_or_else(count));
        let hold = match stakes.holds_app && (stalled >= TICK || has_run_out) {
            true => hold(all.holders.total(), all.senders.total()),
            false => Hold::Harmless,
        };
        if has_run_out && (!self.is_default || hold == Hold::Actual || stakes.holds_last_head_start)
        {
            if is_sender {
                *all.last_slow_body.lock() = Some(now);
            }
            return Err(self.cut);
        }
        if hold != Hold::Harmless {
            // The app has answered others since this began to wait, so this is not what stops it.
            let answered = Moment::from_nanos(all.last_answered.load(Relaxed));
            let is_harsh = is_within(HARSH_FOR, &all.last_hold, now);
            let is_cleared = self.first_waited.is_some_and(|first| answered > first + TICK)
                && (self.has_resumed() || !is_harsh);
            if !is_cleared && hold == Hold::Actual && stalled >= STALLED {
                *all.last_hold.lock() = Some(now);
                return Err(self.cut);
            }
            if !is_cleared && is_harsh && stalled >= TICK {
                return Err(self.cut);
            }
        }
        let next = stakes.holds_app.then(|| now + (stalled / 4).clamp(TICK, 20 * TICK));
        Ok(next.into_iter().chain((!has_run_out).then(|| since + self.in_hand)).min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tenths of a second until it is cut, within an hour. `bytes`, `hold` and `is_answering`
    /// are asked at each tenth.
    fn lasts(
        (cut, is_default): (Cut, bool),
        bytes: impl Fn(u64) -> u64,
        hold: impl Fn(u64) -> Hold,
        is_answering: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        let (start, all, mut total) = (Moment::from_nanos(1 << 60), SlowClients::default(), 0);
        let mut pace = MinRate::new(cut, &Connections::default(), is_default, start);
        (0..36_000).find(|&tenth| {
            let now = start + TICK * tenth as u32;
            total += bytes(tenth);
            pace.note(total, true, now);
            if is_answering(tenth) {
                all.note_answer(now);
            }
            let stakes = Stakes { holds_app: true, holds_last_head_start: false };
            pace.judge(stakes, &all, |_, _| hold(tenth), now).is_err()
        })
    }

    fn every(tenths: u64, bytes: u64) -> impl Fn(u64) -> u64 {
        move |tenth| if tenth % tenths == 0 { bytes } else { 0 }
    }

    #[test]
    fn at_a_written_rate_a_steady_upload_lasts_and_a_trickle_does_not_even_after_a_fast_start() {
        let lasts = |bytes| lasts((Cut::SlowBody, false), bytes, |_| Hold::Harmless, |_| true);
        assert_eq!([every(10, 500), every(80, 4000)].map(lasts), [None; 2]);
        let ends = [every(10, 1), every(10, 250), every(1 << 40, 1 << 30)].map(lasts);
        assert_eq!(ends, [Some(101), Some(205), Some(300)]);
    }

    #[test]
    fn a_paused_video_is_cut_by_a_written_rate_and_by_the_default_only_once_the_app_is_held() {
        let paused = |is_default, hold: fn(u64) -> Hold| {
            lasts((Cut::SlowReader, is_default), every(1 << 40, 1 << 20), hold, |tenth| tenth < 9)
        };
        assert_eq!(paused(false, |_| Hold::Harmless), Some(600));
        assert_eq!(paused(true, |_| Hold::Possible), None);
        assert_eq!(
            paused(true, |at| if at > 900 { Hold::Actual } else { Hold::Possible }),
            Some(901)
        );
    }

    #[test]
    fn a_stuck_app_is_blamed_on_a_download_only_if_it_has_answered_nobody_since_that_began() {
        let download = |is_answering: fn(u64) -> bool| {
            let hold = |tenth| if tenth >= 20 { Hold::Actual } else { Hold::Possible };
            lasts((Cut::SlowReader, true), every(13, 64 << 10), hold, is_answering)
        };
        assert_eq!([download(|tenth| tenth == 5), download(|_| false)], [None, Some(20)]);
    }
}
