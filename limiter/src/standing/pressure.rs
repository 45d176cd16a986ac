//! Whether the pod is turning callers away for lack of room, and for how long it has been calm.

use std::time::Duration;

use crate::Moment;
use crate::fading::Fading;

/// Pressure outlasts its last sign by this much, to bridge the gaps in a pulsing flood.
const HOLD: Duration = Duration::from_secs(10);
const LULL_REQUESTS: f64 = 8.0;

/// The calm clock starts here, so that it has a past for the histories of other pods.
const CALM_START: Duration = Duration::from_secs(86_400);

#[derive(Debug, Default)]
pub(super) struct Pressure {
    refusals: Fading,
    arrivals: Fading,
    until: Moment,
    /// A clock that stands still under pressure. Histories age by it, and so freeze.
    calm: Moment,
    last_tick: Option<Moment>,
}

impl Pressure {
    pub(super) fn is_on(&self, now: Moment) -> bool {
        now < self.until
    }

    /// Says whether the last few requests came slowly enough for all to be served.
    pub(super) fn note_arrival(&mut self, cost: f64, rate: f64, now: Moment) -> bool {
        self.arrivals.add(cost, LULL_REQUESTS / rate, now) - cost < LULL_REQUESTS
    }

    /// Moves the calm clock on, and reads it.
    pub(super) fn calm_time(&mut self, now: Moment) -> Moment {
        let last = self.last_tick.unwrap_or(now);
        self.last_tick = Some(last.max(now));
        self.calm = self.calm.later_by(now.nanos_since(last.max(self.until)));
        self.calm + CALM_START
    }

    /// `rate` is the pod's, per second. One stray refusal is no pressure; a run of them is.
    pub(super) fn note_refusal(&mut self, rate: f64, now: Moment) {
        let memory = (100.0 / rate).clamp(1.0, 60.0);
        if self.refusals.add(1.0, memory, now) >= 8.0 + rate / 100.0 {
            self.begin(now);
        }
    }

    pub(super) fn begin(&mut self, now: Moment) {
        self.calm_time(now);
        self.until = now + HOLD;
    }
}
