//! What a request asks of the queue, and what the queue must heed.

use std::time::Duration;

use super::Scale;
use crate::capacity::{Kind, Quote, Standing, Want};
use crate::class::Position;
use crate::limits::pod_bucket::PodBucket;
use crate::{Cost, Moment};

/// What a request asks of both stages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    /// From the queue's rate, and from the pod's bucket.
    pub(crate) cost: Cost,
    pub(crate) tokens: Cost,
    pub(crate) quote: Quote,
    pub(crate) position: Position,
    pub(crate) standing: Standing,
    /// How long it may wait in an overload.
    pub(crate) timeout: Duration,
    /// From then on it gives way to fresh calls.
    pub(crate) stale_at: Option<Moment>,
    /// From then on even a quick answer would miss the deadline that its caller has stated.
    pub(crate) too_late_at: Option<Moment>,
    /// Its caller's deadline leaves no time for a queue inside the app.
    pub(crate) is_hurried: bool,
    /// It counts against a written concurrency until the head of its response.
    pub(crate) takes_slot: bool,
    /// It takes its tokens only when it is released, so that the queue chooses who gets them.
    pub(crate) owes_tokens: bool,
    /// It goes before all lanes, and takes no room. Its reserve bounds it.
    pub(crate) is_reserved: bool,
    /// It is the waiting page asking again, and will be sent on to its own URL.
    pub(crate) is_reload: bool,
    /// It is within a visit, with whether that keeps a person's pace.
    pub(crate) inside: Option<bool>,
    /// It takes little room, since its visit's allowance or its kind's share bounds it.
    pub(crate) is_kept: bool,
    /// Nobody would send it again, so at the end of its wait it goes on with no seat.
    pub(crate) must_finish: bool,
    /// What it adds to the backlog, with the assets that it brings, in requests of the usual mix.
    pub(crate) backlog: f64,
}

impl Claim {
    pub(crate) fn want(&self) -> Want<'_> {
        let Self { standing, is_hurried, .. } = *self;
        Want { standing, priority: self.position.priority, quote: &self.quote, is_hurried }
    }

    /// The tokens that it must leave in the pod's bucket.
    pub(crate) fn reserve(&self, tokens: &PodBucket, is_kept: bool, has_queue: bool) -> Cost {
        match is_kept && !self.standing.is_usual() {
            true => tokens.reserve(self.position, has_queue),
            false => Cost::default(),
        }
    }

    /// The app's time, in thousandths of a request of the usual mix. Shares are counted by it.
    pub(super) fn work(&self) -> u64 {
        Cost::of(self.quote.requests).thousandths()
    }

    pub(super) fn sure_work(&self) -> u64 {
        if self.is_hanging() { 0 } else { Cost::of(self.backlog).thousandths() }
    }

    pub(super) fn is_hanging(&self) -> bool {
        self.quote.kind == Kind::Hanging
    }

    /// Whether it may go ahead of a request that waits only for a seat which it may not have.
    pub(super) fn may_pass(&self, next: &Self) -> bool {
        let is_outranked = self.position.home() == next.position.home()
            && self.position.lane == next.position.lane
            && self.position.priority > next.position.priority;
        self.quote.kind == Kind::Waiting
            || self.is_hanging() != next.is_hanging()
            || self.standing.is_usual() && self.standing > next.standing && !is_outranked
    }

    pub(super) fn unusual_work(&self) -> u64 {
        if self.standing.is_usual() { 0 } else { self.sure_work() }
    }
}

/// What the queue must heed at this moment, besides its pace.
#[derive(Clone, Copy)]
pub(crate) struct Conditions<'a> {
    pub(crate) is_overloaded: bool,
    /// In an overload, where there are regulars to keep one for.
    pub(crate) keeps_reserve: bool,
    pub(crate) has_seat: &'a dyn Fn(&Claim) -> bool,
    pub(crate) scale: Scale,
    /// Some seats are held by calls that may only be waiting.
    pub(crate) has_unpriced: bool,
    pub(crate) tokens: Option<&'a PodBucket>,
    /// What may wait in an overload, in thousandths.
    pub(crate) room: u64,
    /// How long a request may wait short of an overload.
    pub(crate) longest_wait: Duration,
    /// How long one may wait whose route hangs.
    pub(crate) hanging_wait: Duration,
    pub(crate) most_waiting: usize,
}
