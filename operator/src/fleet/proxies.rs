//! Who a policy's trusted proxies are to a mesh, whose proxy hides the address of every caller.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use weir_limiter::plan::ProxyIdentities;

use super::{Fleet, Name, PodObject};

/// It looks at every pod of the cluster.
const AT_MOST_EVERY: Duration = Duration::from_secs(1);
/// In one plan. Any more are not believed.
const MAX_ACCOUNTS: usize = 1024;

/// `trusted` is sorted, and has no overlaps.
fn identities<'a>(trusted: &[IpNet], pods: impl Iterator<Item = &'a PodObject>) -> ProxyIdentities {
    let is_trusted = |address: &IpAddr| {
        let next = trusted.partition_point(|network| network.network() <= *address);
        trusted[..next].last().is_some_and(|network| network.contains(address))
    };
    let (mut found, mut accounts) = (ProxyIdentities::default(), BTreeSet::new());
    for pod in pods.filter(|pod| pod.addresses.iter().any(is_trusted)) {
        match &pod.mesh_account {
            Some(account) => _ = accounts.insert((&pod.id.namespace, account)),
            None => found.has_anonymous = true,
        }
    }
    // The proxies are then outside the cluster.
    found.has_anonymous |= accounts.is_empty();
    for (namespace, account) in accounts.into_iter().take(MAX_ACCOUNTS) {
        found.accounts.entry(namespace.clone()).or_default().insert(account.clone());
    }
    found
}

impl Fleet {
    pub(super) fn identify_proxies(&mut self) {
        let is_due = self.identified_at.is_none_or(|at| self.now >= at + AT_MOST_EVERY);
        if !is_due || !std::mem::take(&mut self.may_have_new_proxies) {
            return;
        }
        self.identified_at = Some(self.now);
        let pods = || self.namespaces.values().flat_map(|it| it.pods.values()).map(|it| &it.object);
        let (mut known, mut changes) = (HashMap::new(), Vec::new());
        for (name, policy) in self.policies() {
            let own = &self.namespaces[&name.namespace].pods;
            let is_meshed = policy
                .pods
                .iter()
                .any(|uid| own.get(uid).is_some_and(|it| it.object.is_behind_mesh()));
            let plan = policy.planned.as_ref().map(|planned| &planned.plan);
            let found = plan.filter(|plan| is_meshed && plan.names_proxies()).map(|plan| {
                let trusted = IpNet::aggregate(&plan.trusted_networks().collect());
                known.entry(trusted).or_insert_with_key(|it| identities(it, pods())).clone()
            });
            let found = found.unwrap_or_default();
            if found != policy.proxy_identities {
                changes.push((name, found));
            }
        }
        for (name, found) in changes {
            let Name { namespace, name: own } = &name;
            if let Some(policy) =
                self.namespaces.get_mut(namespace).and_then(|it| it.policies.get_mut(own))
            {
                policy.proxy_identities = found;
            }
            self.replan(&name);
        }
    }
}
