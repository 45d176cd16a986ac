//! What a request asks of the named limits, for whoever sizes them.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::Gate;
use crate::{Cost, Head};

#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    /// The address behind any trusted proxies.
    pub client: IpAddr,
    /// It is denied or exempt, so no limit applies.
    pub is_listed: bool,
    /// Among the plan's routes.
    pub route: Option<usize>,
    /// As far as it is known beforehand.
    pub cost: Cost,
    /// The key that a limit for each address would give it.
    pub address_key: u64,
    /// Each of the plan's limits that matches, and the key that it is counted under.
    pub keys: SmallVec<[(usize, u64); 4]>,
}

impl<W> Gate<W> {
    /// It spends nothing, and verifies no session.
    pub fn usage<'a>(&self, head: impl Into<Head<'a>>, peer: IpAddr) -> Usage {
        let rules = self.rules.load();
        let request = rules.identify(head.into(), peer);
        let treatment = rules.treatment(&request);
        let is_listed = rules.access_of(&request).is_some() || treatment.denied_by.is_some();
        let limits =
            rules.limits().iter().enumerate().filter(|(_, limit)| {
                !is_listed && limit.meter_apart(request.is_preflight()).is_none()
            });
        Usage {
            client: request.address,
            is_listed,
            route: treatment.route,
            cost: rules.cost(&treatment, &request).unwrap_or(Cost::ONE),
            address_key: request.key.exact,
            keys: limits
                .filter_map(|(index, it)| Some((index, rules.key(it, &request)?.exact)))
                .collect(),
        }
    }
}
