//! Where one request waits.

use crate::Moment;
use crate::class::{Class, Lane, Position};

/// Short of an overload, each step of rank counts as coming so many nanoseconds later. Light callers
/// then go first, and a heavy one waits some seconds more but never starves.
const NANOS_PER_RANK: i64 = 120_000_000;

/// Names one place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

/// Within one line, the lowest is served first and evicted last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order {
    /// Its caller is unlikely to wait for the answer, so any fresh call is of more use.
    pub(super) is_stale: bool,
    pub(super) rank: i32,
    pub(super) time: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) position: Position,
    pub(super) order: Order,
    /// What it takes of the queue, in thousandths.
    pub(super) room: u64,
}

impl Place {
    /// In an overload the newest goes first, since its caller is the likeliest to be there still.
    /// Those in a visit stay, and each is to finish, so they keep their order.
    pub(super) fn newest_first(ticket: Ticket, position: Position, room: u64) -> Self {
        let is_in_visit = matches!(position.lane, Lane::Visit | Lane::Calls);
        let time = if is_in_visit { ticket.0 as i64 } else { -(ticket.0 as i64) };
        let order = Order { is_stale: false, rank: position.rank, time };
        Self { position, order, room }
    }

    /// Short of an overload, those who have shown nothing share one lane, so that none waits long.
    pub(super) fn by_arrival(arrived: Moment, position: Position, room: u64) -> Self {
        let Position { lane, rank, .. } = position;
        let arrived = arrived.as_nanos() as i64;
        // Regulars are few and known, so the lighter of them go first.
        let order = match lane {
            Lane::Regular => Order { is_stale: false, rank, time: arrived },
            _ => Order { time: arrived + i64::from(rank) * NANOS_PER_RANK, ..Order::default() },
        };
        let lane = if lane < Lane::Cheap { lane } else { Lane::New };
        Self { position: Position { lane, ..position }, order, room }
    }

    pub(super) fn stale(self, ticket: Ticket) -> Self {
        Self { order: Order { is_stale: true, time: -(ticket.0 as i64), ..self.order }, ..self }
    }
}

impl Position {
    /// A suspect regular stays among the other flows, or two that want too much would not be equals.
    pub(super) fn home(&self) -> Class {
        if self.flow.is_some() { self.class.min(Class::Known) } else { self.class }
    }
}
