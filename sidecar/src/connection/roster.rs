//! Every open connection, over all ports: the caps on them, and which one goes at the cap.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::time::Instant;
use weir_limiter::PeerTerms;

use super::Connection;

/// Connections compared for each one that is dropped.
const SAMPLE: usize = 32;
/// A new connection gets this long to send its first request before that counts against it.
const SETTLING: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Roster(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    connections: Slab<Weak<Connection>>,
    by_client: HashMap<IpAddr, u32>,
    /// Where the next sample starts.
    cursor: usize,
}

/// A connection's line in the roster.
#[derive(Debug)]
pub(super) struct Entry {
    key: usize,
    /// `None` until it is known, and for proxies and exempt peers.
    client: Option<IpAddr>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Working,
    Settling,
    Idle,
    /// It trickles, does not read, or has never sent a request.
    Stalling,
}

impl Connection {
    fn state(&self, now: Instant) -> (State, Duration) {
        let activity = self.activity.lock();
        let quiet = now - activity.quiet_since;
        let state = match (activity.open, activity.has_been_served) {
            _ if activity.is_write_blocked || self.is_taking_in() => State::Stalling,
            (1.., _) => State::Working,
            (0, false) if quiet < SETTLING => State::Settling,
            (0, false) => State::Stalling,
            (0, true) if activity.head_began.is_some_and(|began| now - began > SETTLING) => {
                State::Stalling
            }
            (0, true) => State::Idle,
        };
        (state, quiet)
    }
}

impl Roster {
    pub(crate) fn len(&self) -> usize {
        self.0.lock().connections.len()
    }

    pub(super) fn all(&self) -> Vec<Arc<Connection>> {
        self.0
            .lock()
            .connections
            .iter()
            .filter_map(|(_, connection)| connection.upgrade())
            .collect()
    }

    pub(super) fn add(&self, connection: &Arc<Connection>) {
        let key = self.0.lock().connections.insert(Arc::downgrade(connection));
        *connection.entry.lock() = Some(Entry { key, client: None });
    }

    /// Counts the connection as its client's. False if that client is at its cap.
    pub(super) fn assign(&self, connection: &Connection, terms: &PeerTerms) -> bool {
        let mut entry = connection.entry.lock();
        let Some(entry) = entry.as_mut().filter(|_| !terms.is_trusted_proxy && !terms.is_exempt)
        else {
            return true;
        };
        let mut lists = self.0.lock();
        let count = lists.by_client.entry(terms.subscriber).or_default();
        *count += 1;
        entry.client = Some(terms.subscriber);
        terms.connections.per_ip.is_none_or(|most| *count <= most)
    }

    pub(super) fn remove(&self, connection: &Connection) {
        let Some(Entry { key, client }) = connection.entry.lock().take() else { return };
        let mut lists = self.0.lock();
        lists.connections.try_remove(key);
        if let Some(client) = client
            && lists
                .by_client
                .get_mut(&client)
                .is_some_and(|count| std::mem::replace(count, *count - 1) == 1)
        {
            lists.by_client.remove(&client);
        }
    }

    /// How many connections its client has.
    fn count(&self, connection: &Connection) -> u32 {
        let client = connection.entry.lock().as_ref().and_then(|entry| entry.client);
        client.and_then(|client| self.0.lock().by_client.get(&client).copied()).unwrap_or(0)
    }

    /// Drops the worst of a sample, to make room for `newcomer`. A working connection goes only if
    /// its client has far more than the newcomer's. False if none was dropped.
    pub(super) fn drop_worst(&self, newcomer: Option<&Arc<Connection>>) -> bool {
        let sample: Vec<_> = {
            let mut lists = self.0.lock();
            let (slots, start) = (lists.connections.capacity().max(1), lists.cursor);
            let keys = (start..start + slots).map(|key| key % slots);
            let found = keys.filter_map(|key| Some((key, lists.connections.get(key)?.clone())));
            let sample: Vec<_> = found.take(SAMPLE).collect();
            lists.cursor = sample.last().map_or(0, |(key, _)| key + 1);
            sample
        };
        let now = Instant::now();
        let others = sample.iter().filter_map(|(_, connection)| connection.upgrade());
        let others = others.filter(|other| newcomer.is_none_or(|new| !Arc::ptr_eq(new, other)));
        let judged = others.map(|connection| {
            let (state, quiet) = connection.state(now);
            ((state, self.count(&connection), quiet), connection)
        });
        let Some(((state, count, _), worst)) = judged.max_by_key(|(badness, _)| *badness) else {
            return false;
        };
        let may_go =
            state > State::Working || count > 2 * newcomer.map_or(1, |new| self.count(new).max(1));
        if may_go {
            self.remove(&worst);
            worst.cut();
        }
        may_go
    }
}
