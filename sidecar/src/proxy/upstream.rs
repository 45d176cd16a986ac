//! Connections to the app: a pool for HTTP/1, and one for each client that speaks HTTP/2.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, Version};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::app_socket::AppSocket;
use super::body::Body;
use super::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::connection::MAX_STREAMS;
use crate::slow::SlowClients;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Idle connections kept; the one unused for longest goes first.
const MAX_IDLE: usize = 256;
/// What the app may send ahead on each stream. One that is not read takes nothing from the others.
const STREAM_WINDOW: u32 = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot connect to the app: {0}")]
    Connect(#[from] io::Error),
    #[error("the app gave no usable response: {0}")]
    Exchange(#[from] hyper::Error),
    #[error("the app did not begin to answer within {0:?}, which is connections.responseTimeout")]
    Silent(Duration),
}

pub(super) struct Upstream {
    pub(super) address: SocketAddr,
    slow: Arc<SlowClients>,
    idle: Mutex<VecDeque<http1::SendRequest<Body>>>,
}

/// A client's own HTTP/2 connection to the app, so that no client can stall another's streams.
#[derive(Default)]
pub(crate) struct Http2Link(tokio::sync::Mutex<Option<http2::SendRequest<Body>>>);

/// An HTTP/1 connection whose response is still being read.
pub(super) struct Lease {
    sender: Option<http1::SendRequest<Body>>,
    upstream: Arc<Upstream>,
}

impl Upstream {
    pub(super) fn new(address: SocketAddr, slow: Arc<SlowClients>) -> Self {
        Self { address, slow, idle: Mutex::default() }
    }

    /// In the version that the client used.
    pub(super) async fn send(
        self: &Arc<Self>,
        request: Request<Body>,
        link: &Http2Link,
    ) -> Result<Response<Body>, Failure> {
        if request.version() != Version::HTTP_2 {
            return self.send_http1(request).await;
        }
        let response = Box::pin(self.send_http2(request, link)).await?;
        Ok(response.map(|body| Body::from_app(body, None)))
    }

    /// The app may close an idle connection just as it is used. The request then goes again on a
    /// new one if it was never sent, or if it is harmless to repeat.
    async fn send_http1(
        self: &Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Failure> {
        if let Some(mut sender) = self.take_idle() {
            let copy = replayable_copy(&request);
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(self.leased(response, sender)),
                Err(mut error) => {
                    let unsent = error.take_message();
                    let error = error.into_error();
                    request = unsent.or(copy.filter(|_| !error.is_parse())).ok_or(error)?;
                }
            }
        }
        let mut sender = Box::pin(self.connect_http1()).await?;
        let response = sender.send_request(request).await?;
        Ok(self.leased(response, sender))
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
                Some(unsent) => Ok(self.http2_sender(link).await?.send_request(unsent).await?),
                None => Err(error.into_error().into()),
            },
        }
    }

    async fn http2_sender(&self, link: &Http2Link) -> Result<http2::SendRequest<Body>, Failure> {
        let mut link = link.0.lock().await;
        if let Some(sender) = link.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .handshake(self.connect().await?)
            .await?;
        tokio::spawn(connection);
        Ok(link.insert(sender).clone())
    }

    async fn connect(&self) -> io::Result<TokioIo<AppSocket>> {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address));
        let socket = connecting.await.map_err(|_| ErrorKind::TimedOut)??;
        socket.set_nodelay(true)?;
        Ok(TokioIo::new(AppSocket { stream: socket, slow: self.slow.clone() }))
    }

    async fn connect_http1(&self) -> Result<http1::SendRequest<Body>, Failure> {
        let (sender, connection) = http1::Builder::new()
            .preserve_header_case(true)
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .handshake(self.connect().await?)
            .await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    fn take_idle(&self) -> Option<http1::SendRequest<Body>> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop_back()).find(http1::SendRequest::is_ready)
    }

    fn keep_idle(&self, sender: http1::SendRequest<Body>) {
        let mut idle = self.idle.lock();
        if idle.len() >= MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back(sender);
    }

    fn leased(
        self: &Arc<Self>,
        response: Response<Incoming>,
        sender: http1::SendRequest<Body>,
    ) -> Response<Body> {
        let lease = Lease { sender: Some(sender), upstream: self.clone() };
        response.map(|body| Body::from_app(body, Some(lease)))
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

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(mut sender) = self.sender.take().filter(|sender| !sender.is_closed()) else {
            return;
        };
        if sender.is_ready() {
            self.upstream.keep_idle(sender);
        } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // The connection has yet to see the end of the exchange, or to close on a cut one.
            let upstream = self.upstream.clone();
            runtime.spawn(async move {
                if sender.ready().await.is_ok() {
                    upstream.keep_idle(sender);
                }
            });
        }
    }
}
