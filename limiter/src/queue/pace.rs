//! The queue's parameters, in the units that its schedule counts in.

use std::time::Duration;

use crate::Cost;
use crate::class::PerClass;
use crate::plan::nanos;
use crate::plan::{PAGE_LOAD, Pacing, Plan, Tuning};

/// Requests' worth of credit and tokens that only usual demand may use under pressure.
const RESERVE: Cost = Cost::from_thousandths(8000);

/// The default releases everything at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pace {
    /// Nanoseconds between two releases of cost 1.
    pub(crate) interval: u64,
    pub(crate) max_wait: Duration,
    /// Otherwise `max_wait` holds only in an overload, and only for strangers.
    pub(crate) is_wait_written: bool,
    /// In thousandths.
    pub(crate) capacity: u64,
    /// Nanoseconds that the schedule may lag behind the clock while the queue is idle.
    pub(crate) credit: u64,
    pub(crate) concurrency: Option<u32>,
    pub(crate) weights: PerClass<u32>,
}

impl Pace {
    /// `effective` is `tuning`, within the pod's share of the fleet's rate.
    pub(crate) fn new(plan: &Plan, tuning: Tuning, effective: Tuning) -> Self {
        let weights = plan.weights.into();
        let unpaced = Self { concurrency: plan.concurrency, weights, ..Self::default() };
        let Some(queue) = plan.leaky_bucket.map(|queue| effective.leaky_bucket(queue)) else {
            return unpaced;
        };
        let credit = match queue.pacing {
            Pacing::Elastic => {
                // A small share of the fleet's rate still banks enough for a page load.
                let unshared = queue.capacity() * tuning.rate / effective.rate;
                let stretch = (unshared.min(PAGE_LOAD) / queue.capacity()).max(1.0);
                (nanos(queue.max_wait) as f64 * tuning.burst * stretch) as u64
            }
            Pacing::Strict => 0,
        };
        let interval = ((1e9 / queue.rate) as u64).max(1);
        let capacity = nanos(queue.max_wait).saturating_mul(Cost::ONE.thousandths()) / interval;
        let is_wait_written = !plan.derived.max_wait;
        Self { interval, max_wait: queue.max_wait, is_wait_written, capacity, credit, ..unpaced }
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.interval > 0
    }

    pub(crate) fn nanos_for(&self, thousandths: u64) -> u64 {
        self.interval.saturating_mul(thousandths) / Cost::ONE.thousandths()
    }

    /// In thousandths. One request never holds up the schedule for longer than others can wait.
    pub(crate) fn bookable(&self, cost: Cost) -> u64 {
        cost.thousandths().min(self.capacity.max(Cost::ONE.thousandths()))
    }

    /// In nanoseconds.
    pub(crate) fn booked(&self, cost: Cost) -> u64 {
        self.nanos_for(self.bookable(cost))
    }

    /// The credit that must be saved up before unusual demand is released under pressure. It pays
    /// in advance and leaves a reserve, so regulars find credit and do not wait behind it.
    pub(crate) fn deposit(&self, cost: Cost) -> Duration {
        let reserve = self.nanos_for(RESERVE.thousandths()).min(self.credit / 4);
        Duration::from_nanos(
            reserve.saturating_add(self.nanos_for(cost.thousandths())).min(self.credit / 4 * 3),
        )
    }
}
