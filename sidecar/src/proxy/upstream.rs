//! Connections to the app, and the HTTP/1 exchanges that hyper has on them.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::UPGRADE;
use http::{Request, Response};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::app_socket::AppSocket;
use super::body::Body;
use super::pool::Pool;
use super::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::slow::SlowClients;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot connect to the app: {0}")]
    Connect(#[from] io::Error),
    #[error("the app gave no usable response: {0}")]
    Exchange(#[from] hyper::Error),
    #[error("the app gave no usable response: {0}")]
    Unusable(&'static str),
    #[error("the app did not begin to answer within {0:?}, which is connections.responseTimeout")]
    Silent(Duration),
}

impl Failure {
    pub(super) const CLOSED: Self = Self::Unusable("it closed the connection first");
}

pub(super) struct Upstream {
    pub(super) address: SocketAddr,
    slow: Arc<SlowClients>,
    pub(super) pool: Pool,
}

type Sender = http1::SendRequest<Body>;

/// An HTTP/1 connection that hyper has for one exchange.
struct Lease {
    sender: Sender,
    give_back: oneshot::Sender<Sender>,
}

impl Upstream {
    pub(super) fn new(address: SocketAddr, slow: Arc<SlowClients>) -> Self {
        Self { address, slow, pool: Pool::default() }
    }

    /// The app may close an idle connection just as it is used. The request then goes again on a
    /// new one if it was never sent, or if it is harmless to repeat.
    pub(super) async fn send(
        self: &Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Failure> {
        let may_upgrade = request.headers().contains_key(UPGRADE);
        if let Some(idle) = self.pool.take() {
            let (mut lease, copy) =
                (self.lease(idle, may_upgrade).await?, replayable_copy(&request));
            match lease.sender.try_send_request(request).await {
                Ok(response) => return Ok(lease.attach(response)),
                Err(mut error) => {
                    let unsent = error.take_message();
                    let error = error.into_error();
                    request = unsent.or(copy.filter(|_| !error.is_parse())).ok_or(error)?;
                }
            }
        }
        let mut lease = self.lease(Box::pin(self.connect()).await?, may_upgrade).await?;
        let response = lease.sender.send_request(request).await?;
        Ok(lease.attach(response))
    }

    pub(super) async fn connect(&self) -> io::Result<TcpStream> {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address));
        let socket = connecting.await.map_err(|_| ErrorKind::TimedOut)??;
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    fn wrap(&self, stream: TcpStream) -> TokioIo<AppSocket> {
        TokioIo::new(AppSocket { stream, slow: self.slow.clone() })
    }

    /// Gives a bare connection to hyper for one exchange.
    async fn lease(
        self: &Arc<Self>,
        stream: TcpStream,
        may_upgrade: bool,
    ) -> Result<Lease, Failure> {
        let (sender, mut connection) = http1::Builder::new()
            .preserve_header_case(true)
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .handshake(self.wrap(stream))
            .await?;
        let (upstream, (give_back, given_back)) = (self.clone(), oneshot::channel::<Sender>());
        tokio::spawn(async move {
            if may_upgrade {
                return drop(connection.with_upgrades().await);
            }
            // It is ready again once hyper has seen the end of an exchange that leaves it usable.
            let is_usable = async {
                let mut sender = given_back.await.ok()?;
                sender.ready().await.ok().map(|()| sender)
            };
            tokio::select! {
                biased;
                _ = &mut connection => {}
                Some(_sender) = is_usable => {
                    let parts = connection.into_parts();
                    if parts.read_buf.is_empty() {
                        upstream.pool.keep(parts.io.into_inner().stream);
                    }
                }
            }
        });
        Ok(Lease { sender, give_back })
    }
}

fn replayable_copy(request: &Request<Body>) -> Option<Request<Body>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Body::EMPTY);
        copy.method_mut().clone_from(request.method());
        copy.uri_mut().clone_from(request.uri());
        *copy.version_mut() = request.version();
        copy.headers_mut().clone_from(request.headers());
        copy.extensions_mut().clone_from(request.extensions());
        copy
    })
}

impl Lease {
    /// The connection goes back to the pool as soon as the exchange is over.
    fn attach(self, response: Response<Incoming>) -> Response<Body> {
        _ = self.give_back.send(self.sender);
        response.map(Body::from_app)
    }
}
