//! Shares of the pod that are kept for routes and well-known requests. What one does not use goes to others.

use std::time::Duration;

use crate::plan::PAGE_LOAD;
use crate::request::well_known::WellKnown;
use crate::{Cost, Moment};

/// For each kind of well-known request: its share, and its burst.
const ERRAND: (f64, f64) = (0.01, 8.0);
/// A route's burst is this many seconds of its share, and at least one page load.
const BURST_SECONDS: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reserve {
    /// With its index among the routes, and its share.
    Route(usize, f64),
    WellKnown(WellKnown),
}

/// When each will have paid off what it has drawn.
#[derive(Debug, Default)]
pub(crate) struct Reserves(Vec<Moment>);

impl Reserves {
    /// Whether `cost` is within the share. `whole` is what that is a share of, per second.
    pub(crate) fn draw(&mut self, reserve: Reserve, cost: Cost, whole: f64, now: Moment) -> bool {
        let (index, (share, burst)) = match reserve {
            Reserve::WellKnown(well_known) => (well_known as usize, ERRAND),
            Reserve::Route(index, share) => (WellKnown::KINDS + index, (share, PAGE_LOAD)),
        };
        self.0.resize(self.0.len().max(index + 1), Moment::default());
        let (paid_at, rate) = (&mut self.0[index], share * whole);
        let is_within = paid_at.seconds_since(now) < BURST_SECONDS.max(burst / rate);
        if is_within {
            *paid_at = now.max(*paid_at)
                + Duration::try_from_secs_f64(cost.requests() / rate).unwrap_or_default();
        }
        is_within
    }
}
