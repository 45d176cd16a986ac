//! The unit that buckets and the queue count in.

/// What a request spends, in thousandths of a typical request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(u64);

impl Cost {
    pub const ONE: Self = Self(1000);

    pub fn of(requests: f64) -> Self {
        Self((requests * Self::ONE.0 as f64 + 0.5) as u64)
    }

    pub fn requests(self) -> f64 {
        self.0 as f64 / 1e3
    }

    pub(crate) fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// Windows count whole requests.
    pub fn rounded_up(self) -> u64 {
        self.0.div_ceil(Self::ONE.0)
    }

    pub const fn from_thousandths(thousandths: u64) -> Self {
        Self(thousandths)
    }

    pub const fn thousandths(self) -> u64 {
        self.0
    }
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}
