//! Asks sidecars about their clients: those of a namespace, or one that runs alone.
//!
//! A sidecar tells only its own loopback. In a cluster the way there is a port-forward, so it takes
//! the right to `pods/portforward`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::StreamExt;
use http::header::HOST;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use weir_policy::Selector;

use crate::cluster::{Cluster, Place, brief};
use crate::report::Filed;

const PATIENCE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 16;
const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(clap::Args, Default)]
pub(crate) struct Choice {
    /// Only this policy's pods [default: those of every policy in the namespace]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// The most pods to ask
    #[arg(long, value_name = "N", default_value_t = 100)]
    max_pods: usize,
    /// In place of a cluster: the admin port of a sidecar on this machine, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDR", conflicts_with = "policy")]
    admin: Option<String>,
}

struct Link {
    port: u16,
    sender: Option<SendRequest<Empty<Bytes>>>,
}

#[derive(Default)]
pub(crate) struct Sidecars {
    choice: Choice,
    cluster: Option<Cluster>,
    /// By the pod's name, or by the address.
    links: BTreeMap<String, Link>,
    pub(crate) policies: Vec<DynamicObject>,
    /// Pods beyond `--max-pods`.
    pub(crate) left_out: usize,
}

pub(crate) struct Answers<T> {
    pub(crate) by_pod: BTreeMap<String, T>,
    /// For each pod that gave none.
    pub(crate) errors: Vec<String>,
}

fn admin_port(pod: &Pod) -> Option<u16> {
    let containers = pod.spec.as_ref()?.init_containers.iter().flatten();
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    ports.find(|port| port.name.as_deref() == Some("weir-admin"))?.container_port.try_into().ok()
}

async fn greet(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Empty<Bytes>>> {
    let (sender, connection) = handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

impl Link {
    async fn open(&self, name: &str, pods: Option<&Api<Pod>>) -> Result<SendRequest<Empty<Bytes>>> {
        let Some(pods) = pods else { return greet(TcpStream::connect(name).await?).await };
        let mut tunnel =
            pods.portforward(name, &[self.port]).await.map_err(|error| match brief(error) {
                error if error.to_string().contains("403") => {
                    anyhow!("forbidden: this takes the right to pods/portforward")
                }
                error => error,
            })?;
        greet(tunnel.take_stream(self.port).context("the tunnel has no stream")?).await
    }

    async fn get<T: DeserializeOwned>(
        &mut self,
        name: &str,
        pods: Option<&Api<Pod>>,
        path: &str,
    ) -> Result<T> {
        let mut sender = match self.sender.take().filter(|sender| !sender.is_closed()) {
            Some(sender) => sender,
            None => self.open(name, pods).await?,
        };
        let request = Request::get(path).header(HOST, "localhost").body(Empty::new())?;
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        ensure!(head.status != StatusCode::NOT_FOUND, "it is no sidecar");
        ensure!(head.status != StatusCode::FORBIDDEN, "it tells only callers on 127.0.0.1 or ::1");
        let body = Limited::new(body, MAX_ANSWER_BYTES)
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?;
        self.sender = Some(sender);
        serde_json::from_slice(&body.to_bytes()).context("its answer is not a sidecar's")
    }
}

impl Sidecars {
    pub(crate) fn alone(url: &str) -> Self {
        let address = url.trim_start_matches("http://").trim_end_matches('/');
        Self { links: [(address.into(), Link { port: 0, sender: None })].into(), ..Self::default() }
    }

    pub(crate) async fn find(choice: Choice, place: &Place) -> Result<Self> {
        if let Some(url) = &choice.admin {
            return Ok(Self::alone(url));
        }
        let mut sidecars =
            Self { choice, cluster: Some(place.connect().await?), ..Self::default() };
        sidecars.refresh().await?;
        Ok(sidecars)
    }

    /// Those that the operator has stored, and that are going on.
    pub(crate) async fn open_incidents(&self) -> Result<Vec<Filed>> {
        let Some(cluster) = &self.cluster else { return Ok(Vec::new()) };
        let all = cluster.incidents(self.choice.policy.as_deref()).await?;
        Ok(all.into_iter().filter(|it| it.incident.end.is_none()).collect())
    }

    /// Reads the policies and their pods again.
    pub(crate) async fn refresh(&mut self) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        self.policies = cluster.policies(self.choice.policy.as_deref()).await?;
        let selector = |spec: &serde_json::Value| match &spec["selector"] {
            // A fallback may hold any pod that has a sidecar.
            serde_json::Value::Null if spec["fallback"] == true => Some(None),
            written => Selector::deserialize(written).ok().map(Some),
        };
        let selectors = Vec::from_iter(
            self.policies.iter().filter_map(|policy| selector(&policy.data["spec"])),
        );
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
        let running = ListParams::default().fields("status.phase=Running");
        let pods = pods.list(&running).await.map_err(brief).context("listing pods")?;
        let selected = pods.iter().filter(|pod| {
            selectors
                .iter()
                .any(|selector| selector.as_ref().is_none_or(|it| it.matches(pod.labels())))
        });
        let found: Vec<_> =
            selected.filter_map(|pod| Some((pod.name_any(), admin_port(pod)?))).collect();
        self.left_out = found.len().saturating_sub(self.choice.max_pods);
        let mut old = std::mem::take(&mut self.links);
        for (name, port) in found.into_iter().take(self.choice.max_pods) {
            let link = old.remove(&name).unwrap_or(Link { port, sender: None });
            self.links.insert(name, link);
        }
        Ok(())
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&mut self, path: &str) -> Answers<T> {
        let pods =
            self.cluster.as_ref().map(|c| Api::<Pod>::namespaced(c.client.clone(), &c.namespace));
        let calls = futures::stream::iter(&mut self.links).map(async |(name, link)| {
            let answer = timeout(PATIENCE, link.get(name, pods.as_ref(), path)).await;
            (name, answer.context("it does not answer").flatten())
        });
        let mut answers = Answers { by_pod: BTreeMap::new(), errors: Vec::new() };
        for (name, answer) in calls.buffered(AT_ONCE).collect::<Vec<_>>().await {
            match answer {
                Ok(answer) => _ = answers.by_pod.insert(name.clone(), answer),
                Err(error) => answers.errors.push(format!("cannot ask {name}: {error:#}")),
            }
        }
        answers
    }
}

impl<T> Answers<T> {
    /// An error if every sidecar failed.
    pub(crate) fn unless_all_failed(self) -> Result<Self> {
        match self.errors.first().filter(|_| self.by_pod.is_empty()) {
            Some(error) => Err(anyhow!("{error}")),
            None => Ok(self),
        }
    }
}
