//! The rules for a request's body: taken in before the app is given it, and then held to a minimum rate.
//!
//! A body that trickles would otherwise keep one of the app's workers for as long as it liked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use weir_limiter::BodyTerms;

use crate::connection::{Connection, TakingIn};
use crate::slow::{Gauge, Part, Patience, SlowClients, TICK};

/// Of each body.
pub(super) const INTAKE_BYTES: usize = 64 << 10;
/// For all bodies. Past it, those that trickle give way; past twice as much, all that wait do.
const BUDGET_BYTES: usize = 16 << 20;
/// A body that holds no more than this is within the cost of its connection.
pub(super) const FREE_BYTES: usize = 4 << 10;
/// A client may wait for the app before it sends: for a 100, an early refusal, or its turn in a
/// stream. So this many requests at a time go ahead of their bodies.
const MAX_HEAD_STARTS: usize = 3;
const HEAD_START_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("the request's body came too slowly")]
    TooSlow,
    #[error("the request's body is malformed or cut short")]
    Broken,
    #[error("too many bodies are being taken in")]
    NoRoom,
}

/// What the rest of the exchange can see of a body.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub(super) bytes: AtomicU64,
    state: Mutex<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    fault: Option<Fault>,
    head_start: Option<Part>,
    /// Enough of it has come, or it has been given up on.
    has_arrived: bool,
    /// Set while the body is held back for the app's 100. Reading it would make hyper send its own.
    awaits_continue: bool,
    waker: Option<Waker>,
}

impl Progress {
    pub(super) fn fault(&self) -> Option<Fault> {
        self.state.lock().fault
    }

    pub(super) fn note_fault(&self, fault: Fault) {
        self.state.lock().fault = Some(fault);
    }

    /// If so, `waker` is woken by the 100.
    pub(super) fn awaits_continue(&self, waker: &Waker) -> bool {
        let mut state = self.state.lock();
        state.waker = state.awaits_continue.then(|| waker.clone());
        state.awaits_continue
    }

    pub(super) fn has_arrived(&self) -> bool {
        self.state.lock().has_arrived
    }

    pub(super) fn note_continue(&self) {
        let mut state = self.state.lock();
        state.awaits_continue = false;
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// While the app is answering, it is not left waiting for this body.
    pub(super) fn note_response(self: &Arc<Self>) -> Answering {
        self.note_continue();
        let lent = self.state.lock().head_start.take().map(|part| part.gauge());
        Answering { progress: self.clone(), lent }
    }

    fn end_head_start(&self) {
        let mut state = self.state.lock();
        (state.head_start, state.has_arrived) = (None, true);
    }
}

/// Lasts as long as the response. If the body still trickles then, it is a head start again.
pub(super) struct Answering {
    progress: Arc<Progress>,
    lent: Option<Gauge>,
}

impl Drop for Answering {
    fn drop(&mut self) {
        let mut state = self.progress.state.lock();
        if !state.has_arrived {
            state.head_start = self.lent.as_ref().map(|gauge| gauge.take(1));
        }
    }
}

/// The account of one body. Whoever holds its bytes tells it what comes.
pub(super) struct Intake {
    began: Instant,
    room: Part,
    patience: Patience,
    holding: Option<[Part; 2]>,
    slow: Arc<SlowClients>,
    pub(super) progress: Arc<Progress>,
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.progress.end_head_start();
    }
}

impl Intake {
    pub(super) fn new(terms: &BodyTerms, slow: Arc<SlowClients>, now: Instant) -> Self {
        let rate = if terms.is_guarded { terms.connections.min_body_rate } else { 0.0 };
        let start = terms.connections.header_timeout;
        Self {
            began: now,
            room: slow.buffered.take(0),
            patience: Patience::new(rate, start, 3 * start),
            holding: None,
            slow,
            progress: Arc::default(),
        }
    }

    /// It may come as slowly as it likes.
    pub(super) fn is_endless(&self) -> bool {
        self.patience.is_endless()
    }

    /// Returns how many have come in all.
    pub(super) fn note_bytes(&mut self, bytes: usize, has_ended: bool) -> u64 {
        self.patience.note_progress(bytes, Instant::now);
        self.holding = None;
        let total = self.progress.bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        if has_ended || total >= INTAKE_BYTES as u64 {
            self.progress.end_head_start();
        }
        total
    }

    /// The memory that has been taken in.
    pub(super) fn hold(&mut self, bytes: usize) {
        self.room.resize(bytes);
    }

    /// Returns for how long the client has sent nothing.
    fn check_rate(&mut self, now: Instant) -> Result<Duration, Fault> {
        let stalled = self.patience.wait(now);
        if self.patience.has_run_out(stalled) {
            self.slow.note_slow_body(now);
            return Err(Fault::TooSlow);
        }
        Ok(stalled)
    }

    fn try_head_start(&mut self, now: Instant) -> bool {
        let is_granted = self.slow.head_starts.total() < MAX_HEAD_STARTS && !self.slow.is_wary(now);
        if is_granted {
            self.progress.state.lock().head_start = Some(self.slow.head_starts.take(1));
        }
        is_granted
    }

    /// Leaves it to the app to ask for the body, where that puts the app at no risk.
    pub(super) fn defer_to_app(&mut self, is_guarded: bool) -> bool {
        let defers = !is_guarded || self.try_head_start(Instant::now());
        self.progress.state.lock().awaits_continue = defers;
        defers
    }

    /// For a body that is being taken in, and has paused. Says when to ask again, or `None` if the
    /// request may go ahead without it.
    pub(super) fn wait_for_more<'a>(
        &mut self,
        declared_bytes: Option<u64>,
        connection: &'a Connection,
        trickling: &mut Option<TakingIn<'a>>,
        now: Instant,
    ) -> Result<Option<Duration>, Fault> {
        self.check_rate(now)?;
        let (waited, total) = (now - self.began, self.room.total());
        let is_crowded = total > 2 * BUDGET_BYTES || total > BUDGET_BYTES && waited > 5 * TICK;
        if is_crowded && self.room.size() > FREE_BYTES {
            return Err(Fault::NoRoom);
        }
        if waited >= HEAD_START_AFTER {
            let is_small = declared_bytes.is_some_and(|size| size <= INTAKE_BYTES as u64);
            if !is_small && self.try_head_start(now) {
                return Ok(None);
            }
            trickling.get_or_insert_with(|| connection.mark_taking_in());
        }
        Ok(Some((waited / 2).clamp(HEAD_START_AFTER, 5 * TICK)))
    }

    /// For a body that the app is waiting for. Ask again after a [`TICK`].
    pub(super) fn wait_in_app(&mut self, now: Instant) -> Result<(), Fault> {
        let stalled = self.check_rate(now)?;
        self.holding.get_or_insert_with(|| [self.slow.holders.take(1), self.slow.senders.take(1)]);
        if self.slow.must_shed(stalled, now) { Err(Fault::TooSlow) } else { Ok(()) }
    }
}
