//! Keeps the CA in its Secret, a fresh leaf in memory, and each `caBundle` and the webhook's path in step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::call;
use super::external::API_SERVICE;
use crate::command::Options;
use crate::tls::{Authority, Identity};

const CHECK_EVERY: Duration = Duration::from_secs(10);
const RENEW_LEAF_EVERY: Duration = Duration::from_secs(86_400);
const MANAGER: &str = "weir-certificates";
const CERTIFICATE_KEY: &str = "ca.crt";
const PRIVATE_KEY: &str = "ca.key";

pub(super) struct Certificates {
    secrets: Api<Secret>,
    webhooks: Api<MutatingWebhookConfiguration>,
    /// `None` unless the operator serves external metrics.
    api_services: Option<Api<APIService>>,
    name: String,
    server_name: String,
    identity: Arc<Identity>,
    /// The CA in use, and when it last issued a leaf.
    current: Option<(Authority, Instant)>,
}

impl Certificates {
    pub(super) fn new(
        client: &Client,
        options: &Options,
        identity: Arc<Identity>,
        server_name: String,
    ) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), &options.namespace),
            webhooks: Api::all(client.clone()),
            api_services: options.external_metrics_port.map(|_| Api::all(client.clone())),
            name: options.name.clone(),
            server_name,
            identity,
            current: None,
        }
    }

    pub(super) async fn establish(&mut self) {
        while let Err(error) = self.reconcile().await {
            // Replicas race to fill the Secret, and Helm creates the webhook last.
            info!("certificates are not ready: {error:#}");
            sleep(Duration::from_millis(500)).await;
        }
    }

    pub(super) async fn maintain(mut self) {
        loop {
            sleep(CHECK_EVERY).await;
            if let Err(error) = self.reconcile().await {
                warn!("keeping the current CA: {error:#}");
            }
        }
    }

    async fn reconcile(&mut self) -> Result<()> {
        let stored = self.stored_authority().await.with_context(|| format!("Secret {}", self.name));
        // The leaf is renewed even while the Secret is out of reach.
        let in_use = self.current.as_ref().map(|(authority, _)| authority);
        if let Some(authority) = stored.as_ref().ok().or(in_use) {
            let is_fresh = |(ours, issued): &(Authority, Instant)| {
                ours == authority && issued.elapsed() < RENEW_LEAF_EVERY
            };
            if !self.current.as_ref().is_some_and(is_fresh) {
                self.identity.renew(authority, &self.server_name)?;
                self.current = Some((authority.clone(), Instant::now()));
                info!("issued a serving certificate");
            }
        }
        self.publish(&stored?.certificate).await.context("writing caBundle")
    }

    /// Fills an empty Secret, with the CA in use if there is one: running pods trust only that.
    async fn stored_authority(&self) -> Result<Authority> {
        let secret = call(self.secrets.get(&self.name)).await?;
        let data = secret.data.unwrap_or_default();
        let text = |key| data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned());
        if let (Some(certificate), Some(key)) = (text(CERTIFICATE_KEY), text(PRIVATE_KEY)) {
            return Ok(Authority { certificate, key });
        }
        let authority = match &self.current {
            Some((authority, _)) => authority.clone(),
            None => Authority::generate()?,
        };
        let data = BTreeMap::from([
            (CERTIFICATE_KEY, &authority.certificate),
            (PRIVATE_KEY, &authority.key),
        ]);
        // The version makes the loser of a race fail, and read the winner's CA.
        let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "stringData": data});
        call(self.secrets.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        Ok(authority)
    }

    async fn publish(&self, ca: &str) -> Result<()> {
        let bundle = ByteString(ca.into());
        let path = self.identity.webhook_path();
        let mut configuration = call(self.webhooks.get(&self.name)).await?;
        let is_current = |config: &WebhookClientConfig| {
            config.ca_bundle.as_ref() == Some(&bundle)
                && config.service.as_ref().is_some_and(|service| service.path == path)
        };
        let wanted = json!({"caBundle": bundle, "service": {"path": path}});
        let outdated: Vec<_> = (configuration.webhooks.iter().flatten())
            .filter(|webhook| !is_current(&webhook.client_config))
            .map(|webhook| json!({"name": webhook.name, "clientConfig": wanted}))
            .collect();
        let own = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        if !outdated.is_empty() {
            let patch = Patch::Strategic(json!({"webhooks": outdated}));
            configuration = call(self.webhooks.patch(&self.name, &own, &patch)).await?;
        }
        // Fields that the operator owned would make a server-side apply of them fail, as in a rollback.
        let ObjectMeta { managed_fields, resource_version, .. } = configuration.metadata;
        let (ours, others): (Vec<_>, Vec<_>) = (managed_fields.into_iter().flatten())
            .partition(|entry| entry.manager.as_deref() == Some(MANAGER));
        if !ours.is_empty() && !others.is_empty() {
            let metadata = json!({"resourceVersion": resource_version, "managedFields": others});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            call(self.webhooks.patch(&self.name, &own, &patch)).await?;
        }
        if let Some(services) = &self.api_services
            && call(services.get(API_SERVICE)).await?.spec.and_then(|s| s.ca_bundle).as_ref()
                != Some(&bundle)
        {
            let patch = Patch::Merge(json!({"spec": {"caBundle": bundle}}));
            call(services.patch(API_SERVICE, &PatchParams::default(), &patch)).await?;
        }
        Ok(())
    }
}
