//! A service mesh's proxy in the pod, which hides its callers' addresses and gives their identities.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct MeshProxy {
    pub kind: MeshKind,
    /// What it calls from.
    pub sources: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MeshKind {
    Istio,
    Linkerd,
}

/// Who the policy's trusted proxies are to a mesh.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ProxyIdentities {
    /// Service accounts, by namespace.
    pub accounts: BTreeMap<String, BTreeSet<String>>,
    /// Some are outside the mesh, and have no identity.
    pub has_anonymous: bool,
}
