//! The small allowance within which each kind of [`WellKnown`] passes a challenge.

use super::bucket::{Bucket, Refill};
use super::keyed_buckets::KeyedBuckets;
use crate::request::HashedKey;
use crate::request::well_known::WellKnown;
use crate::{Cost, Moment};

/// Per second, and at once.
const PER_ADDRESS: (f64, f64) = (2.0, 20.0);
const PER_KIND: (f64, f64) = (20.0, 60.0);

pub(crate) struct WellKnownLimits {
    refills: [Refill; 2],
    kinds: [(KeyedBuckets, Bucket); WellKnown::KINDS],
}

impl WellKnownLimits {
    pub(crate) fn new(now: Moment) -> Self {
        let refills = [PER_ADDRESS, PER_KIND].map(|(rate, burst)| Refill::new(rate, burst, now));
        Self { refills, kinds: Default::default() }
    }

    pub(crate) fn allow(&self, well_known: WellKnown, address: HashedKey, now: Moment) -> bool {
        let ([own, common], (addresses, all)) =
            (self.refills.map(|it| it.at(now)), &self.kinds[well_known as usize]);
        // Only what passes is remembered, so a botnet cannot grow the table.
        own.spend(addresses.mark(address), Cost::ONE).is_ok()
            && all.take(&common, Cost::ONE).is_ok()
            && addresses.take(address, &own, Cost::ONE).is_ok()
    }
}
