//! The unit that buckets and the queue count in.

/// What a request spends, in thousandths of a typical request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(u64);

impl Cost {
    pub const ONE: Self = Self(1000);

    pub fn of(requests: f64) -> Self {
        Self((requests * Self::ONE.0 as f64).round() as u64)
    }

    pub fn requests(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }

    pub(crate) const fn from_thousandths(thousandths: u64) -> Self {
        Self(thousandths)
    }

    pub(crate) const fn thousandths(self) -> u64 {
        self.0
    }
}
