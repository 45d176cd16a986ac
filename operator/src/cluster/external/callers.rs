//! Who may ask an aggregated API: the API server vouches for a user, and RBAC decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use http::HeaderMap;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde_json::{Value, json};
use tracing::warn;

use crate::cluster::call;
use crate::tls;

const READ_EVERY: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_secs(2);

/// How the API server shows that a request is its own, and names the user behind it.
pub(super) struct FrontProxy {
    pub(super) verifier: Arc<dyn ClientCertVerifier>,
    /// Common names. When empty, any will do.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

pub(super) struct Callers {
    client: Client,
    pub(super) front_proxy: ArcSwapOption<FrontProxy>,
}

impl FrontProxy {
    fn new(settings: &BTreeMap<String, String>) -> Result<Self> {
        let ca = settings.get("requestheader-client-ca-file");
        let ca = ca.context("the API server has no --requestheader-client-ca-file")?;
        let mut roots = rustls::RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(ca.as_bytes()) {
            roots.add(certificate?)?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider());
        let list = |name: &str| {
            let text =
                settings.get(&format!("requestheader-{name}")).filter(|text| !text.is_empty());
            text.map_or(Ok(None), |text| serde_json::from_str::<Option<Vec<String>>>(text))
                .map(Option::unwrap_or_default)
        };
        Ok(Self {
            // A caller with no certificate is told why in HTTP.
            verifier: verifier.allow_unauthenticated().build()?,
            allowed_names: list("allowed-names")?,
            user_headers: list("username-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    /// The user, as in a SubjectAccessReview. `certificate` has passed the verifier.
    pub(super) fn user(&self, certificate: &CertificateDer, headers: &HeaderMap) -> Option<Value> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let name = parsed.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        let is_named = |allowed: &String| Some(allowed.as_str()) == name;
        if !self.allowed_names.is_empty() && !self.allowed_names.iter().any(is_named) {
            return None;
        }
        let values = |names: &[String]| -> Vec<&str> {
            let values = names.iter().flat_map(|name| headers.get_all(name));
            values.filter_map(|value| str::from_utf8(value.as_bytes()).ok()).collect()
        };
        let mut extra = BTreeMap::<String, Vec<&str>>::new();
        for (name, value) in headers {
            let key = |prefix: &String| name.as_str().strip_prefix(&prefix.to_lowercase());
            if let (Some(key), Ok(value)) =
                (self.extra_prefixes.iter().find_map(key), value.to_str())
            {
                let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy();
                extra.entry(key.into()).or_default().push(value);
            }
        }
        let user = values(&self.user_headers).into_iter().find(|user| !user.is_empty())?;
        Some(json!({"user": user, "groups": values(&self.group_headers), "extra": extra}))
    }
}

impl Callers {
    pub(super) fn new(client: Client) -> Self {
        Self { client, front_proxy: ArcSwapOption::empty() }
    }

    /// The API server's CA can be rotated.
    pub(super) async fn follow_settings(&self) {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), "kube-system");
        loop {
            let read = call(maps.get("extension-apiserver-authentication")).await;
            match read.and_then(|map| FrontProxy::new(&map.data.unwrap_or_default())) {
                Ok(settings) => self.front_proxy.store(Some(Arc::new(settings))),
                Err(error) => warn!("cannot tell how to authenticate the API server: {error:#}"),
            }
            let is_known = self.front_proxy.load().is_some();
            tokio::time::sleep(if is_known { READ_EVERY } else { RETRY_EVERY }).await;
        }
    }

    /// `action` has `resourceAttributes` or `nonResourceAttributes`.
    pub(super) async fn is_allowed(&self, mut user: Value, action: Value) -> Result<bool> {
        json_patch::merge(&mut user, &action);
        let review: SubjectAccessReview =
            serde_json::from_value(json!({"metadata": {}, "spec": user}))?;
        let reviews = Api::all(self.client.clone());
        let review = call(reviews.create(&PostParams::default(), &review)).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
