//! What pods tell each other through the operator.

use std::sync::Arc;
use std::time::Duration;

use super::{Ban, Baseline, Census, Regular, Vouch};
use crate::Tag;

/// The least time between two batches from a pod. The first after a quiet spell goes at once.
pub const NEWS_GAP: Duration = Duration::from_millis(200);
/// In one message from a pod. Together they stay under 64 KiB.
pub const MAX_SPENDS: usize = 384;
pub const MAX_BANS: usize = 512;
pub const MAX_VOUCHES: usize = 512;
pub const MAX_VISITS: usize = 512;
pub const MAX_REGULARS: usize = 1536;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct News {
    /// Only to the operator.
    pub spends: Vec<Spend>,
    /// The spends are from before this operator led.
    pub is_recap: bool,
    /// Only from the operator.
    pub pauses: Vec<Pause>,
    pub bans: Vec<Ban>,
    pub vouches: Vec<Vouch>,
    /// Addresses whose first calls a pod has just let in.
    pub visits: Vec<Tag>,
    /// Who waits in line: for one pod, or from the operator for all. It goes once a second.
    pub census: Option<Census>,
    /// Only for a pod that has just started.
    pub briefing: Option<Briefing>,
    /// The Q that the pods have measured. Only from the operator.
    pub capacity: Option<f64>,
    /// Another pod of the same app is under pressure. Only from the operator, once a second.
    pub is_peer_pressed: bool,
    /// The share of the app's pods that have room, while others are full. Likewise.
    pub roomy_peers: Option<f64>,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.spends.is_empty()
            && self.pauses.is_empty()
            && self.bans.is_empty()
            && self.vouches.is_empty()
            && self.visits.is_empty()
            && self.census.is_none()
            && self.briefing.is_none()
            && self.capacity.is_none()
            && !self.is_peer_pressed
            && self.roomy_peers.is_none()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spend {
    pub limit: Arc<str>,
    pub key: Tag,
    /// Of a request. Below zero it is a refund.
    pub thousandths: i64,
    pub age: Duration,
}

/// The fleet has used up a key's limit for this long. With no wait, the key is only near it.
#[derive(Clone, Debug, PartialEq)]
pub struct Pause {
    pub limit: Arc<str>,
    pub key: Tag,
    pub wait: Duration,
}

/// Part of what one pod has learned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Briefing {
    pub is_pressed: bool,
    pub regulars: Vec<Regular>,
    pub baseline: Option<Baseline>,
}
