//! Connections to the app: a pool for HTTP/1, and one for each client that speaks HTTP/2.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::UPGRADE;
use http::{Request, Response, Version};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::app_socket::AppSocket;
use super::body::Body;
use super::pool::Pool;
use super::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::connection::MAX_STREAMS;
use crate::slow::SlowClients;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// What the app may send ahead on each stream. One that is not read takes nothing from the others.
const STREAM_WINDOW: u32 = 128 << 10;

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

pub(super) struct Upstream {
    pub(super) address: SocketAddr,
    slow: Arc<SlowClients>,
    pub(super) pool: Pool,
}

/// A client's own HTTP/2 connection to the app, so that no client can stall another's streams.
#[derive(Default)]
pub(crate) struct Http2Link(tokio::sync::Mutex<Option<http2::SendRequest<Body>>>);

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

    /// In the version that the client used.
    pub(super) async fn send(
        self: &Arc<Self>,
        request: Request<Body>,
        link: &Http2Link,
    ) -> Result<Response<Body>, Failure> {
        if request.version() != Version::HTTP_2 {
            return Box::pin(self.send_http1(request)).await;
        }
        let response = self.send_http2(request, link).await?;
        Ok(response.map(Body::from_app))
    }

    /// The app may close an idle connection just as it is used. The request then goes again on a
    /// new one if it was never sent, or if it is harmless to repeat.
    async fn send_http1(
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

    /// hyper notices the app's GOAWAY only with the next request, which it then hands back unsent.
    async fn send_http2(
        &self,
        request: Request<Body>,
        link: &Http2Link,
    ) -> Result<Response<Incoming>, Failure> {
        match self.http2_sender(link).await?.try_send_request(request).await {
            Ok(response) => Ok(response),
            Err(mut error) => match error.take_message() {
                Some(unsent) => {
                    Box::pin(async {
                        Ok(self.http2_sender(link).await?.send_request(unsent).await?)
                    })
                    .await
                }
                None => Err(error.into_error().into()),
            },
        }
    }

    async fn http2_sender(&self, link: &Http2Link) -> Result<http2::SendRequest<Body>, Failure> {
        let mut link = link.0.lock().await;
        if let Some(sender) = link.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        // Boxed, or each request would carry room for a handshake.
        Ok(link.insert(Box::pin(self.connect_http2()).await?).clone())
    }

    async fn connect_http2(&self) -> Result<http2::SendRequest<Body>, Failure> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .handshake(self.wrap(self.connect().await?))
            .await?;
        tokio::spawn(connection);
        Ok(sender)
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
