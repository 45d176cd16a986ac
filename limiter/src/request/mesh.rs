//! Whether a request that a mesh's proxy passes on comes from one of the policy's trusted proxies.

use std::net::IpAddr;

use http::HeaderName;

use crate::Head;
use crate::plan::{MeshKind, MeshProxy, Plan, ProxyIdentities};

/// Each mesh's proxy writes its own header, and lets the other's through as a caller sent it.
static ISTIO_CALLER: HeaderName = HeaderName::from_static("x-forwarded-client-cert");
static LINKERD_CALLER: HeaderName = HeaderName::from_static("l5d-client-id");

#[derive(Debug)]
pub(crate) struct Mesh {
    proxy: MeshProxy,
    trusted: ProxyIdentities,
}

impl Mesh {
    pub(super) fn of(plan: &Plan) -> Option<Self> {
        Some(Self { proxy: plan.mesh.clone()?, trusted: plan.proxy_identities.clone() })
    }

    pub(super) fn calls_from(&self, address: IpAddr) -> bool {
        self.proxy.sources.contains(&address)
    }

    pub(super) fn is_from_trusted_proxy(&self, head: Head) -> bool {
        let is_istio = self.proxy.kind == MeshKind::Istio;
        let header = if is_istio { &ISTIO_CALLER } else { &LINKERD_CALLER };
        let Some(line) = head.values(header).next_back() else { return self.trusted.has_anonymous };
        let account = if is_istio { spiffe_account } else { linkerd_account };
        str::from_utf8(line).ok().and_then(account).is_some_and(|(namespace, name)| {
            self.trusted.accounts.get(namespace).is_some_and(|names| names.contains(name))
        })
    }
}

/// Each hop appends an element, with such a part as `URI=spiffe://cluster.local/ns/NAMESPACE/sa/NAME`.
fn spiffe_account(line: &str) -> Option<(&str, &str)> {
    let uri =
        line.rsplit(',').next()?.split(';').find_map(|part| part.trim().strip_prefix("URI="))?;
    uri.split_once("/ns/")?.1.split_once("/sa/")
}

/// `NAME.NAMESPACE.serviceaccount.identity.linkerd.cluster.local`. Only the name can have dots.
fn linkerd_account(line: &str) -> Option<(&str, &str)> {
    let (name, namespace) = line.rsplit_once(".serviceaccount.identity.")?.0.rsplit_once('.')?;
    Some((namespace, name))
}
