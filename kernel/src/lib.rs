//! Drops a flood's packets before the kernel spends a socket on them.
//!
//! The proxy, which faces the flood, has no privilege. It sends [`Orders`] over a Unix socket to a
//! *keeper*, which loads the program, gives up its own privileges, and follows them. The program is
//! attached only as long as the keeper lives, and drops nothing once orders stop coming.

mod keeper;
mod program;

use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::keeper::{Keeper, Scope, keep_only_ports};

/// Each side sends one line of JSON in turn, of at most this size.
pub const MAX_LINE_BYTES: u64 = 16 << 20;
/// A line of `null` keeps the last orders in force. With no line for this long, they lapse.
pub const ORDERS_LAST: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// Never touched, whatever else is said of them.
    pub spared: Vec<IpNet>,
    pub dropped: Vec<IpNet>,
    /// From one source.
    pub connections: Option<Bucket>,
    pub ipv6_prefix: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub per_second: f64,
    pub burst: f64,
}

/// The keeper's answer to each line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Why the orders are not, or not all, in force.
    pub trouble: Option<String>,
    /// False once they have lapsed.
    pub has_orders: bool,
    /// Packets dropped so far.
    pub listed: u64,
    pub too_many_connections: u64,
}
