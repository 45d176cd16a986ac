//! What each namespace allows a new pod. It is read afresh, since rules are often made just before the first pod.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::command::Options;
use crate::survey::{POD_SECURITY_KEY, Platform, Survey};

/// Past this, the last answer is used. A large rollout must not load the API server by its pods.
const MAX_READS_AT_ONCE: usize = 16;
/// Well within the webhook's usual timeout.
const PATIENCE: Duration = Duration::from_secs(3);
const PLATFORM_LASTS: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 2048;

pub(super) struct Namespaces {
    client: Client,
    settings: (Api<ConfigMap>, String),
    /// The chart's word on the cluster's Pod Security default, unless that is `Auto`.
    stated_default: Option<String>,
    platform: Mutex<Option<(Instant, Platform)>>,
    last: Mutex<HashMap<String, Survey>>,
    room: Semaphore,
}

impl Namespaces {
    pub(super) fn new(client: &Client, options: &Options) -> Self {
        Self {
            client: client.clone(),
            settings: (Api::namespaced(client.clone(), &options.namespace), options.name.clone()),
            stated_default: options.sidecar.stated_level(),
            platform: Mutex::default(),
            last: Mutex::default(),
            room: Semaphore::new(MAX_READS_AT_ONCE),
        }
    }

    async fn platform(&self) -> Result<Platform> {
        let known = self.platform.lock().clone();
        match known.filter(|(at, _)| at.elapsed() < PLATFORM_LASTS) {
            Some((_, platform)) => Ok(platform),
            None => {
                let platform = Platform::read(&self.client).await?;
                Ok(self.platform.lock().insert((Instant::now(), platform)).1.clone())
            }
        }
    }

    async fn default_level(&self) -> Result<Option<String>> {
        if self.stated_default.is_some() {
            return Ok(self.stated_default.clone());
        }
        let settings = self.settings.0.get_opt(&self.settings.1).await?;
        Ok(settings.and_then(|it| it.data?.remove(POD_SECURITY_KEY)))
    }

    async fn read(&self, namespace: &str, can_wait: bool) -> Result<Survey> {
        let _place = if can_wait { self.room.acquire().await? } else { self.room.try_acquire()? };
        let mut survey = Survey::read(&self.client, &self.platform().await?, namespace).await?;
        if survey.is_restricted.is_none() {
            survey.is_restricted = self.default_level().await?.map(|level| level != "privileged");
        }
        let mut last = self.last.lock();
        if last.len() >= MAX_REMEMBERED
            && let Some(any) = last.keys().next().cloned()
        {
            last.remove(&any);
        }
        last.insert(namespace.into(), survey.clone());
        Ok(survey)
    }

    /// As it is, or else as it last was.
    pub(super) async fn survey(&self, namespace: &str) -> Result<Survey> {
        let last = self.last.lock().get(namespace).cloned();
        let reading = async {
            match self.read(namespace, last.is_none()).await {
                Err(_) if last.is_none() => {
                    sleep(PATIENCE / 6).await;
                    self.read(namespace, true).await
                }
                read => read,
            }
        };
        let read = timeout(PATIENCE, reading).await.context("the API server is silent").flatten();
        read.or_else(|error| {
            if !error.is::<tokio::sync::TryAcquireError>() {
                warn!(
                    ?namespace,
                    is_remembered = last.is_some(),
                    "cannot read a namespace's rules: {error:#}"
                );
            }
            last.ok_or(error)
        })
    }
}
