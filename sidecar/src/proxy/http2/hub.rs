//! What the streams of one client share: its connection, its links to the app, and their turns.

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;
use weir_limiter::Moment;

use super::link::Link;
use super::outbox::Outbox;
use super::side::Side;
use crate::connection::{Connection, MAX_STREAMS};
use crate::proxy::Proxy;

/// That take new streams. Apps allow as few as 100 on each, and the client was offered more.
const MAX_LINKS: usize = 3;

pub(super) struct Hub<'a> {
    pub(super) proxy: &'a Proxy,
    pub(super) connection: &'a Connection,
    pub(super) client: Side,
    /// Each that is retired still has a stream open, or frames to write.
    pub(super) links: Slab<Link<'a>>,
    /// Streams that have news.
    pub(super) due: Line,
    /// Streams that wait for room on a connection, and whether there may be some now.
    pub(super) stalled: Line,
    pub(super) has_new_room: bool,
    /// Streams that wait for the gate.
    pub(super) queued: Vec<usize>,
    /// The clock, as it was last read.
    pub(super) now: Moment,
    /// When all streams are next looked at.
    pub(super) next_look: Option<Moment>,
}

/// Streams in the order of their turns, each at most once. A turn that is not needed does no harm.
#[derive(Default)]
pub(super) struct Line {
    keys: VecDeque<u8>,
    members: [u64; MAX_STREAMS as usize / 64],
}

impl Line {
    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// A session's keys are below [`MAX_STREAMS`].
    pub(super) fn push(&mut self, key: usize) {
        let (key, bit) = (key as u8, 1 << (key % 64));
        let members = &mut self.members[usize::from(key / 64)];
        if *members & bit == 0 {
            *members |= bit;
            self.keys.push_back(key);
        }
    }

    pub(super) fn pop(&mut self) -> Option<usize> {
        let key = usize::from(self.keys.pop_front()?);
        self.members[key / 64] &= !(1 << (key % 64));
        Some(key)
    }
}

impl<'a> Hub<'a> {
    pub(super) fn new(proxy: &'a Proxy, connection: &'a Connection) -> Self {
        let (links, due, stalled, queued, now) = Default::default();
        Self {
            proxy,
            connection,
            client: Side::client(),
            links,
            due,
            stalled,
            has_new_room: false,
            queued,
            now,
            next_look: None,
        }
    }

    pub(super) fn read_clock(&mut self) -> Moment {
        self.now = self.proxy.admission.now();
        self.now
    }

    pub(super) fn instant(&self) -> Instant {
        self.proxy.admission.instant(self.now)
    }

    pub(super) fn look_at(&mut self, moment: Moment) {
        self.next_look = Some(self.next_look.map_or(moment, |next| next.min(moment)));
    }

    pub(super) fn look_in(&mut self, delay: Duration) {
        self.look_at(self.now + delay);
    }

    pub(super) fn outboxes(&self) -> impl Iterator<Item = &Outbox> {
        self.links.iter().map(|(_, link)| &link.side.out).chain([&self.client.out])
    }

    /// The key of the link for a new stream.
    pub(super) fn current_link(&mut self) -> usize {
        let mut current = self.links.iter().filter(|(_, link)| !link.is_retired()).enumerate();
        let current = current.find(|(index, (_, link))| !link.is_full() || index + 1 == MAX_LINKS);
        current.map(|(_, (key, _))| key).unwrap_or_else(|| {
            // Nearly always there is one, and a slab would start with room for four.
            self.links.reserve_exact(1);
            self.links.insert(Link::new(&self.proxy.upstream))
        })
    }

    /// The stream whose turn it is.
    pub(super) fn next_turn(&mut self) -> Option<usize> {
        if std::mem::take(&mut self.has_new_room) {
            std::iter::from_fn(|| self.stalled.pop()).for_each(|key| self.due.push(key));
        }
        self.due.pop()
    }
}
