//! The operator's fleet and control stream on loopback, with lists of objects in place of a cluster.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use weir_limiter::Plan;
use weir_operator::control::{Authenticator, Role, Server};
use weir_operator::fleet::{Fleet, Injection, Labels, PodId, PodObject, Sidecar};
use weir_operator::tls::{Authority, Identity};
use weir_protocol::bootstrap::{self, Capture};
use weir_sidecar::OperatorLink;

pub const NAMESPACE: &str = "demo";
const SERVER_NAME: &str = "weir-operator.demo.svc";

pub struct LocalOperator {
    pub fleet: Arc<Mutex<Fleet>>,
    pub role: watch::Sender<Role>,
    pub endpoint: bootstrap::Operator,
    pub server: Server,
    tokens: Arc<Tokens>,
    _serving: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Tokens(Mutex<HashMap<String, PodId>>);

impl Authenticator for Tokens {
    fn identify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<PodId, Status>> {
        let pod = self.0.lock().get(token).cloned();
        Box::pin(ready(pod.ok_or_else(|| Status::unauthenticated("unknown token"))))
    }
}

impl LocalOperator {
    pub async fn start() -> Result<Self> {
        let (authority, identity) = (Authority::generate()?, Arc::new(Identity::default()));
        identity.renew(&authority, SERVER_NAME)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let endpoint = bootstrap::Operator {
            address: listener.local_addr()?.to_string(),
            server_name: SERVER_NAME.into(),
            ca: authority.certificate,
        };
        let (fleet, tokens) = (Arc::<Mutex<Fleet>>::default(), Arc::<Tokens>::default());
        let role = watch::Sender::new(Role::Leader);
        let server = Server {
            fleet: fleet.clone(),
            authenticator: tokens.clone(),
            role: role.subscribe(),
            identity: identity.clone(),
        };
        let serving = AbortOnDropHandle::new(tokio::spawn(server.clone().serve(listener)));
        Ok(Self { fleet, role, endpoint, server, tokens, _serving: serving })
    }

    /// Does what the API server and the kubelet would: lists the pod, and gives it a token in
    /// `directory`.
    pub fn add_pod(
        &self,
        name: &str,
        labels: Labels,
        cpu_limit: Option<f64>,
        directory: &Path,
    ) -> Result<OperatorLink> {
        let id = PodId { namespace: NAMESPACE.into(), uid: name.into() };
        let token = format!("{:016x}", getrandom::u64().map_err(anyhow::Error::msg)?);
        let token_file = directory.join(format!("{name}.token"));
        std::fs::write(&token_file, &token).context("writing a token")?;
        self.tokens.0.lock().insert(token, id.clone());
        let sidecar = Sidecar {
            capture: Capture::Port,
            ports: Vec::new(),
            sees_app: true,
            is_behind_mesh: false,
            may_lose_peer: false,
        };
        self.fleet.lock().apply_pod(PodObject {
            id,
            name: name.into(),
            labels,
            is_terminating: false,
            is_ready: true,
            cpu_limit,
            sidecar: Injection::Present(sidecar),
            ..PodObject::default()
        });
        Ok(OperatorLink {
            operator: self.endpoint.clone(),
            token_file,
            starting_plan: Plan::default(),
            pod: Default::default(),
            cache_file: directory.join(format!("{name}.plan")),
        })
    }
}
