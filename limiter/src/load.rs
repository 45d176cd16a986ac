//! The pod's one state. Everything that acts differently under load reads it.

use std::time::Duration;

use crate::Moment;
use crate::fading::Fading;

/// Seconds in which a backlog must clear, for it to be no overload.
pub(crate) const PATIENCE: f64 = 8.0;
/// An overload outlasts its last sign by this much, to bridge the gaps in a pulsing flood.
const HOLD: Duration = Duration::from_secs(10);
/// The operator speaks of an overloaded peer once a second.
const PEER_HOLD: Duration = Duration::from_secs(3);
/// Refusals and departures are counted over the time of so many requests, within these seconds.
const MEMORY_REQUESTS: f64 = 100.0;
const MEMORY_SECONDS: (f64, f64) = (1.0, 60.0);
/// One stray refusal or departure is no sign of anything. So many are.
const REFUSALS: f64 = 8.0;
const DEPARTURES: f64 = 4.0;
/// The share of arrivals that are lost in an overload. Chance alone loses fewer to the short wait.
const LOST_SHARE: f64 = 0.1;
/// The share of arrivals that are too late for their callers once those are hurried.
const MISSED_SHARE: f64 = 0.03;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) enum State {
    /// Nobody waits.
    #[default]
    Calm,
    /// Requests wait and are ranked, and none is refused.
    Queueing,
    /// Strangers get the short wait, and the rest of them are refused. The docs call it pressure.
    Overloaded,
}

#[derive(Debug, Default)]
pub(crate) struct Load {
    overloaded_until: Moment,
    peer_overloaded_until: Moment,
    has_waiters: bool,
    /// In seconds.
    memory: f64,
    arrivals: Fading,
    refusals: Fading,
    departures: Fading,
    departed_requests: Fading,
    /// Calls that were too late for their callers, whoever those are.
    misses: Fading,
    hurried_until: Moment,
    /// The last callers who gave up.
    departed: [u64; 2],
}

/// What waits for the app.
#[derive(Clone, Copy)]
pub(crate) struct Backlog {
    pub(crate) has_waiters: bool,
    /// It would not clear in time, or it fills its share of memory.
    pub(crate) is_too_long: bool,
    /// Requests that the pod gets through in a second.
    pub(crate) rate: f64,
}

impl Load {
    pub(crate) fn state(&self, now: Moment) -> State {
        match self.has_waiters {
            _ if now < self.overloaded_until => State::Overloaded,
            true => State::Queueing,
            false => State::Calm,
        }
    }

    pub(crate) fn begin_overload(&mut self, now: Moment) {
        self.overloaded_until = now + HOLD;
    }

    pub(crate) fn note_overloaded_peer(&mut self, now: Moment) {
        self.peer_overloaded_until = now + PEER_HOLD;
    }

    pub(crate) fn has_overloaded_peer(&self, now: Moment) -> bool {
        now < self.peer_overloaded_until
    }

    pub(crate) fn note_backlog(&mut self, backlog: Backlog, now: Moment) {
        self.has_waiters = backlog.has_waiters;
        self.memory = (MEMORY_REQUESTS / backlog.rate).clamp(MEMORY_SECONDS.0, MEMORY_SECONDS.1);
        if backlog.is_too_long {
            self.begin_overload(now);
        } else if self.overloaded_until > Moment::default() && self.overloaded_until <= now {
            // The refusals of an overload that has ended must not begin the next.
            (self.overloaded_until, self.refusals) = Default::default();
        }
    }

    pub(crate) fn note_arrival(&mut self, now: Moment) {
        self.arrivals.add(1.0, self.memory, now);
    }

    /// In a second.
    pub(crate) fn arrivals(&self, now: Moment) -> f64 {
        self.arrivals.sum(self.memory, now) / self.memory
    }

    fn is_heavy(&self, losses: f64, now: Moment) -> bool {
        losses >= LOST_SHARE * self.arrivals.sum(self.memory, now)
    }

    /// For lack of room. Short of an overload, only a bound that the user wrote refuses so.
    pub(crate) fn note_refusal(&mut self, now: Moment) {
        let refusals = self.refusals.add(1.0, self.memory, now);
        if refusals >= REFUSALS
            && (self.state(now) != State::Overloaded || self.is_heavy(refusals, now))
        {
            self.begin_overload(now);
        }
    }

    /// Callers cannot wait for a queue inside the app, even if they are too few to make an overload.
    pub(crate) fn is_hurried(&self, now: Moment) -> bool {
        now < self.hurried_until
    }

    /// A known program's call has come too late while others waited. It was worth so many requests.
    pub(crate) fn note_miss(&mut self, requests: f64, now: Moment) {
        let misses = self.misses.add(requests, self.memory, now);
        if misses >= DEPARTURES && misses >= MISSED_SHARE * self.arrivals.sum(self.memory, now) {
            self.hurried_until = now + HOLD;
        }
    }

    /// A caller has given up after a real wait. One or two callers say nothing of the rest.
    /// `client` is `None` where an ingress hides who it was.
    /// `requests` are those that it would have come to.
    pub(crate) fn note_departure(&mut self, client: Option<u64>, requests: f64, now: Moment) {
        if let Some(client) = client {
            if self.departed.contains(&client) {
                return;
            }
            self.departed = [client, self.departed[0]];
        }
        let departures = self.departures.add(1.0, self.memory, now);
        let lost = self.departed_requests.add(requests, self.memory, now);
        if departures >= DEPARTURES && self.is_heavy(lost, now) {
            self.begin_overload(now);
        }
    }
}
