//! The operator's end of the control stream.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use hyper_util::service::TowerToHyperService;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::debug;
use weir_protocol::wire::control_server::{Control, ControlServer};
use weir_protocol::{FromSidecar, MAX_REPORT_BYTES, Push, ToSidecar, wire};

use crate::fleet::{Attachment, Fleet, Planned, PodId};
use crate::tls::{self, Identity};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two messages from one sidecar, so that none can hog the fleet's lock.
const MESSAGE_GAP: Duration = Duration::from_millis(10);

/// Tells which pod a bearer token belongs to.
pub trait Authenticator: Send + Sync + 'static {
    fn identify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<PodId, Status>>;
}

/// One leader owns all streams.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Leader,
    /// With the leader's `host:port`, if there is a leader.
    Follower(Option<String>),
}

#[derive(Clone)]
pub struct Server {
    pub fleet: Arc<Mutex<Fleet>>,
    pub authenticator: Arc<dyn Authenticator>,
    pub role: watch::Receiver<Role>,
    pub identity: Arc<Identity>,
}

type Outbox = mpsc::Sender<Result<wire::ToSidecar, Status>>;

impl Server {
    pub async fn serve(self, listener: TcpListener) {
        let identity = self.identity.clone();
        let service = ControlServer::new(self).max_decoding_message_size(MAX_REPORT_BYTES);
        tls::serve(listener, identity, TowerToHyperService::new(service)).await;
    }

    async fn attend(
        mut self,
        attachment: &mut Attachment,
        mut inbox: Streaming<wire::FromSidecar>,
        outbox: Outbox,
    ) {
        let (session, desired) = (&attachment.session, &mut attachment.desired);
        let push = async {
            let mut sent: Option<Arc<Planned>> = None;
            // A slow reader skips to the newest plan.
            while desired.changed().await.is_ok()
                && let Ok(room) = outbox.reserve().await
            {
                let Some(next) = desired.borrow_and_update().clone() else { continue };
                let is_new = sent.as_ref().is_none_or(|sent| !Arc::ptr_eq(sent, &next.plan));
                let plan = is_new.then(|| next.plan.document.clone());
                let owner = next.plan.policy_uid.as_deref().filter(|_| is_new);
                let signing_key = owner.and_then(|uid| self.identity.signing_key(uid));
                let push = Push {
                    epoch: next.epoch,
                    plan,
                    signing_key,
                    is_terminating: next.is_terminating,
                    tuning: next.tuning,
                };
                room.send(Ok(ToSidecar::Push(push).into_wire()));
                sent = Some(next.plan);
            }
        };
        let listen = async {
            while let Ok(Some(message)) = inbox.message().await {
                if let Some(message) = FromSidecar::from_wire(message) {
                    self.fleet.lock().receive(session, message, Timestamp::now());
                }
                sleep(MESSAGE_GAP).await;
            }
        };
        tokio::select! {
            () = push => {}
            () = listen => {}
            _ = self.role.wait_for(|role| *role != Role::Leader) => {}
        }
    }
}

#[tonic::async_trait]
impl Control for Server {
    type AttachStream = ReceiverStream<Result<wire::ToSidecar, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<wire::FromSidecar>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (metadata, _, mut inbox) = request.into_parts();
        let header = metadata.get("authorization").and_then(|value| value.to_str().ok());
        let token =
            header.and_then(|value| value.strip_prefix("Bearer ")).filter(|t| !t.is_empty());
        let token = token.ok_or_else(|| Status::unauthenticated("no bearer token"))?;
        let pod = self.authenticator.identify(token).await?;

        let (outbox, messages) = mpsc::channel(1);
        let role = self.role.borrow().clone();
        if let Role::Follower(leader) = role {
            let leader = leader.ok_or_else(|| Status::unavailable("no replica is leading yet"))?;
            _ = outbox.try_send(Ok(ToSidecar::Leader(leader).into_wire()));
            return Ok(Response::new(messages.into()));
        }
        let first = timeout(HELLO_TIMEOUT, inbox.message()).await.unwrap_or(Ok(None))?;
        let Some(FromSidecar::Hello(hello)) = first.and_then(FromSidecar::from_wire) else {
            return Err(Status::invalid_argument("a stream must open with Hello"));
        };
        debug!(?pod, version = hello.version, "attached");
        let attachment = self.fleet.lock().attach(pod, hello);
        let mut attachment = attachment.ok_or_else(|| Status::unavailable("pod not seen yet"))?;
        let server = self.clone();
        tokio::spawn(async move {
            let fleet = server.fleet.clone();
            server.attend(&mut attachment, inbox, outbox).await;
            fleet.lock().detach(&attachment.session);
        });
        Ok(Response::new(messages.into()))
    }
}
