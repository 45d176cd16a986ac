//! What one connection is doing. Its socket, its requests and its watchdog all write here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;
use weir_limiter::plan::Connections;

use super::head_scan::HeadScan;
use crate::slow::{Part, Patience};

/// The kernel tells of a reader's progress only in steps of about this size.
pub(crate) const UNSENT_BYTES: u32 = 128 << 10;
const LONGEST_READ_STALL: Duration = Duration::from_secs(60);
const MAX_INTERIM_BYTES: usize = 64 << 10;

pub(super) struct Activity {
    pub(super) is_http2: bool,
    /// Requests whose response has not ended, and tunnels.
    pub(super) open: u32,
    pub(super) has_been_served: bool,
    /// When it was accepted, or its last request ended.
    pub(super) quiet_since: Instant,
    /// A request has just ended. The watchdog, which is about to read the clock, notes when.
    pub(super) is_quiet_anew: bool,
    /// The HTTP/1 head that is being read, or was read last.
    pub(super) head: HeadScan,
    /// All that came after that head. It may hold pipelined ones.
    ahead: HeadScan,
    /// The bytes of an HTTP/2 head that has begun.
    pub(super) unfinished_block: usize,
    pub(super) head_began: Option<Instant>,
    /// The size that its read buffer has grown to, beyond the usual.
    pub(super) buffer: Part,

    pub(super) is_write_blocked: bool,
    pub(super) reader: Patience,
    pub(super) holding: Option<Part>,
    /// When the client closed its sending side, or was last written to since.
    pub(super) half_closed: Option<Instant>,
    /// A client that closes its sending side may still be waiting for its answer.
    pub(super) may_half_close: bool,

    /// Interim responses for the socket to write, since hyper has no way to send them.
    pub(super) interim: Vec<u8>,
    /// All that hyper has produced is written, so `interim` can go next.
    pub(super) is_flushed: bool,
    /// hyper holds a piece of a response that it has not written, and whether the next one waits.
    pub(super) holds_frame: bool,
    pub(super) awaits_flush: bool,
    /// For the last request, if it had a body.
    pub(super) body_is_read: Option<Arc<AtomicBool>>,
    pub(super) waker: Option<Waker>,
}

impl Activity {
    pub(super) fn new(terms: &Connections, buffer: Part, now: Instant) -> Self {
        let step = Duration::try_from_secs_f64(f64::from(UNSENT_BYTES) / terms.min_body_rate);
        let ceiling = step.map_or(LONGEST_READ_STALL, |step| step.min(LONGEST_READ_STALL));
        Self {
            is_http2: false,
            open: 0,
            has_been_served: false,
            quiet_since: now,
            is_quiet_anew: false,
            head: HeadScan::default(),
            ahead: HeadScan::default(),
            unfinished_block: 0,
            head_began: None,
            buffer,
            is_write_blocked: false,
            reader: Patience::new(terms.min_body_rate, terms.header_timeout, ceiling),
            holding: None,
            half_closed: None,
            may_half_close: false,
            interim: Vec::new(),
            is_flushed: true,
            holds_frame: false,
            awaits_flush: false,
            body_is_read: None,
            waker: None,
        }
    }

    pub(super) fn is_reading_head(&self) -> bool {
        self.open == 0 && self.head.has_begun() || self.unfinished_block > 0
    }

    /// Between two HTTP/1 requests, with nothing of either on the way.
    pub(super) fn is_at_rest(&self) -> bool {
        self.open == 0
            && self.has_been_served
            && self.is_flushed
            && self.interim.is_empty()
            && !self.is_mid_request()
    }

    /// The client has more of a head or of a body to send.
    pub(super) fn is_mid_request(&self) -> bool {
        self.head.has_begun() || self.is_mid_body()
    }

    fn is_mid_body(&self) -> bool {
        self.body_is_read.as_ref().is_some_and(|is_read| !is_read.load(Relaxed))
    }

    pub(super) fn scan(&mut self, mut read: &[u8]) {
        if self.open == 0 && !self.is_mid_body() && !self.head.is_complete {
            read = self.head.feed(read);
            if self.head.is_complete {
                self.ahead = HeadScan::default();
            }
        }
        self.ahead.feed_all(read);
    }

    /// Whether the head that hyper has just parsed had a `Content-Length`, or may have had.
    pub(super) fn take_head(&mut self) -> bool {
        self.head_began = None;
        let head = std::mem::take(&mut self.head);
        head.has_length || !head.is_complete && self.ahead.has_length
    }

    pub(super) fn wake(&self) {
        self.waker.iter().for_each(Waker::wake_by_ref);
    }

    pub(super) fn push_interim(&mut self, response: &[u8]) {
        if self.interim.len() + response.len() <= MAX_INTERIM_BYTES {
            self.interim.extend_from_slice(response);
            self.wake();
        }
    }
}
