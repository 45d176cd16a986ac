//! Who goes first under pressure.

use std::ops::{Index, IndexMut};

use crate::plan::Priority;

/// Ranks are logarithms of demand, in these steps. The earlier request wins a tie.
pub(crate) const RANK_STEPS: f64 = 16.0;
/// A step of priority outweighs seven times the demand. More would let a flood hide in a route.
const PRIORITY_STEP: i32 = 2 * RANK_STEPS as i32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Has a verified token or tier key, or a session that the app vouched for.
    Trusted,
    /// Was served before the pressure began, or solved a challenge.
    Known,
    #[default]
    Unknown,
    /// Behaves like a flood.
    Suspect,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Trusted, Self::Known, Self::Unknown, Self::Suspect];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Trusted => "trusted",
            Self::Known => "known",
            Self::Unknown => "unknown",
            Self::Suspect => "suspect",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerClass<T>(pub [T; Class::ALL.len()]);

impl<T> Index<Class> for PerClass<T> {
    type Output = T;

    fn index(&self, class: Class) -> &T {
        &self.0[class as usize]
    }
}

impl<T> IndexMut<Class> for PerClass<T> {
    fn index_mut(&mut self, class: Class) -> &mut T {
        &mut self.0[class as usize]
    }
}

/// A part of a class with a share of its own. A flood has one shape, so it fills one lane and
/// leaves the others to real users.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// Has the best proof that its class knows: a calm history, or else Weir's cookie, or
    /// visits while the flood pauses.
    Proven,
    /// Has asked before.
    Returning,
    #[default]
    New,
}

impl Lane {
    pub(crate) const ALL: [Self; 3] = [Self::Proven, Self::Returning, Self::New];

    pub(crate) fn weight(self) -> u32 {
        match self {
            Self::Proven => 4,
            Self::Returning | Self::New => 1,
        }
    }
}

/// A request's claim on the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Standing {
    pub(crate) class: Class,
    pub(crate) lane: Lane,
    /// Within a lane, the lowest is served first and evicted last.
    pub(crate) rank: i32,
    /// Its client is trusted or known, and asks for no more than it did in calm times. The app
    /// has already shown that it can take such demand.
    pub(crate) is_usual: bool,
}

impl Standing {
    pub(crate) fn ranked(self, rank: i32, priority: Priority) -> Self {
        let shift = match priority {
            Priority::High => -PRIORITY_STEP,
            Priority::Normal => 0,
            Priority::Low => PRIORITY_STEP,
        };
        Self { rank: rank + shift, ..self }
    }
}
