//! The operator's end of the control stream.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use hyper_util::service::TowerToHyperService;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status, Streaming};
use tracing::debug;
use weir_protocol::wire::control_server::{Control, ControlServer};
use weir_protocol::{FromSidecar, MAX_REPORT_BYTES, Push, ToSidecar, wire};

use crate::fleet::{Attachment, Desired, Fleet, Planned, PodId, SessionId};
use crate::tls::{self, Identity};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(100);
/// The mean time between two messages from one sidecar, at least, so that none can hog the fleet's lock.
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

type Outgoing = BoxStream<'static, Result<wire::ToSidecar, Status>>;

fn respond(messages: impl Stream<Item = ToSidecar> + Send + 'static) -> Response<Outgoing> {
    Response::new(messages.map(|message| Ok(message.into_wire())).boxed())
}

/// Monotonic, so that a step of the wall clock can neither stall a budget nor refill it.
fn now() -> Timestamp {
    static START: LazyLock<(Instant, Timestamp)> =
        LazyLock::new(|| (Instant::now(), Timestamp::now()));
    START.1.saturating_add(START.0.elapsed()).unwrap_or(START.1)
}

impl Server {
    pub async fn serve(self, listener: TcpListener) {
        let identity = self.identity.clone();
        let service = ControlServer::new(self.clone()).max_decoding_message_size(MAX_REPORT_BYTES);
        tokio::join!(
            self.keep_time(),
            tls::serve(listener, identity, TowerToHyperService::new(service))
        );
    }

    async fn keep_time(&self) {
        loop {
            match *self.role.borrow() == Role::Leader {
                true => self.fleet.lock().tick(now()),
                false => self.fleet.lock().stand_by(now()),
            }
            sleep(TICK).await;
        }
    }

    /// It ends with the session. A slow reader skips to the newest plan and shares.
    fn speak(self, attachment: Attachment) -> impl Stream<Item = ToSidecar> {
        let mut authority = self.identity.watch_ca();
        // The pod may have been created under an earlier one.
        authority.mark_changed();
        let sent: Option<Arc<Planned>> = None;
        let keyed_under = self.identity.watch_ca();
        stream::unfold(
            Box::new((self, attachment, authority, sent, keyed_under)),
            async |mut state| {
                let (
                    server,
                    Attachment { desired, shares, mail, .. },
                    authority,
                    sent,
                    keyed_under,
                ) = &mut *state;
                // The signing key comes from the CA, and pods that differ on it void each other's cookies.
                if keyed_under.has_changed().is_ok_and(|it| it) && sent.take().is_some() {
                    keyed_under.mark_unchanged();
                    desired.mark_changed();
                }
                let message = tokio::select! {
                    biased;
                    changed = desired.changed() => {
                        changed.ok()?;
                        let next = desired.borrow_and_update().clone()?;
                        let is_new = sent.replace(next.plan.clone()).is_none_or(|old| !Arc::ptr_eq(&old, &next.plan));
                        ToSidecar::Push(server.push(next, is_new))
                    }
                    Ok(()) = shares.changed() => {
                        let (serial, shares) = shares.borrow_and_update().clone();
                        ToSidecar::Shares { serial, shares }
                    }
                    Ok(()) = authority.changed() => ToSidecar::Authority(authority.borrow_and_update().clone()),
                    Some(message) = mail.recv() => *message,
                };
                Some((message, state))
            },
        )
    }

    fn push(&self, next: Desired, is_new_plan: bool) -> Push {
        let owner = next.plan.policy_uid.as_deref().filter(|_| is_new_plan);
        Push {
            epoch: next.epoch,
            signing_key: owner.and_then(|uid| self.identity.signing_key(uid)),
            plan: is_new_plan.then(|| next.plan.document.clone()),
            is_terminating: next.is_terminating,
            tuning: next.tuning,
        }
    }

    async fn listen(&self, session: &SessionId, mut inbox: Streaming<wire::FromSidecar>) {
        let mut paid_until = Instant::now();
        while let Ok(Some(message)) = inbox.message().await {
            if let Some(message) = FromSidecar::from_wire(message) {
                self.fleet.lock().receive(session, message, now());
            }
            // A few messages may come together, and cost no timer.
            paid_until = paid_until.max(Instant::now()) + MESSAGE_GAP;
            if paid_until > Instant::now() + 8 * MESSAGE_GAP {
                sleep(MESSAGE_GAP).await;
            }
        }
    }

    async fn attend(
        self,
        session: SessionId,
        mut desired: watch::Receiver<Option<Desired>>,
        inbox: Streaming<wire::FromSidecar>,
    ) {
        let mut role = self.role.clone();
        tokio::select! {
            () = self.listen(&session, inbox) => {}
            _session_ended = desired.wait_for(|_| false) => {}
            _ = role.wait_for(|role| *role != Role::Leader) => {}
        }
        self.fleet.lock().detach(&session);
    }
}

#[tonic::async_trait]
impl Control for Server {
    type AttachStream = Outgoing;

    async fn attach(
        &self,
        request: Request<Streaming<wire::FromSidecar>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (metadata, _, mut inbox) = request.into_parts();
        let header = metadata.get("authorization").and_then(|value| value.to_str().ok());
        let token =
            header.and_then(|value| value.strip_prefix("Bearer ")).filter(|t| !t.is_empty());
        let token = token.ok_or_else(|| Status::unauthenticated("no bearer token"))?;

        let role = self.role.borrow().clone();
        if let Role::Follower(leader) = role {
            let leader = leader.ok_or_else(|| Status::unavailable("no replica is leading yet"))?;
            return Ok(respond(stream::iter([ToSidecar::Leader(leader)])));
        }
        let pod = self.authenticator.identify(token).await?;
        let first = timeout(HELLO_TIMEOUT, inbox.message()).await.unwrap_or(Ok(None))?;
        let Some(FromSidecar::Hello(hello)) = first.and_then(FromSidecar::from_wire) else {
            return Err(Status::invalid_argument("a stream must open with Hello"));
        };
        debug!(?pod, version = hello.version, "attached");
        let attachment = self.fleet.lock().attach(pod, hello);
        let attachment = attachment.ok_or_else(|| Status::unavailable("pod not seen yet"))?;
        let (session, desired) = (attachment.session.clone(), attachment.desired.clone());
        tokio::spawn(self.clone().attend(session, desired, inbox));
        Ok(respond(self.clone().speak(attachment)))
    }
}
