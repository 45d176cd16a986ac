//! Connections from clients: accepting them, serving HTTP/1 or h2c on them, and draining them.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::debug;

use super::upstream::Http2Link;
use super::{MAX_HEAD_BYTES, Proxy};
use crate::listener::Listener;
use crate::load::Stats;

/// Over all ports. A connection past this is closed at once.
const MAX_CONNECTIONS: u64 = 10_000;
/// Longer than an ingress keeps an idle connection, or the two would race into 502s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_STREAMS: u32 = 256;

/// One client's connection. It counts as open until its requests and its tunnel have ended.
pub(super) struct Connection {
    pub(super) peer: IpAddr,
    pub(super) peer_text: String,
    pub(super) http2: Http2Link,
    stats: Arc<Stats>,
    tasks: TaskTracker,
}

impl Connection {
    /// Joins the two sides once both have switched protocols.
    pub(super) fn tunnel(self: &Arc<Self>, client: OnUpgrade, app: OnUpgrade) {
        let connection = self.clone();
        self.tasks.spawn(async move {
            let _open = connection;
            if let Ok((client, app)) = tokio::try_join!(client, app) {
                let (mut client, mut app) = (TokioIo::new(client), TokioIo::new(app));
                _ = tokio::io::copy_bidirectional(&mut client, &mut app).await;
            }
        });
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stats.connections_closed.add(1);
    }
}

fn http_server() -> Builder<TokioExecutor> {
    let mut server = Builder::new(TokioExecutor::new());
    server
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .preserve_header_case(true);
    server.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_BYTES as u32);
    server
}

impl Proxy {
    pub(crate) async fn serve(
        self,
        mut listener: Listener,
        tasks: TaskTracker,
        draining: CancellationToken,
    ) {
        let (proxy, server) = (Arc::new(self), Arc::new(http_server()));
        while let Some((socket, peer)) = draining.run_until_cancelled(listener.accept()).await {
            if proxy.stats.connections() >= MAX_CONNECTIONS {
                continue;
            }
            proxy.stats.connections_opened.add(1);
            let peer = peer.ip().to_canonical();
            let connection = Connection {
                peer,
                peer_text: peer.to_string(),
                http2: Http2Link::default(),
                stats: proxy.stats.clone(),
                tasks: tasks.clone(),
            };
            let draining = draining.child_token();
            tasks.spawn(proxy.clone().converse(server.clone(), socket, connection, draining));
        }
    }

    async fn converse(
        self: Arc<Self>,
        server: Arc<Builder<TokioExecutor>>,
        mut socket: TcpStream,
        connection: Connection,
        draining: CancellationToken,
    ) {
        // The HTTP timeouts start only once there is a byte to tell the version by.
        let spoke = tokio::time::timeout(IDLE_TIMEOUT, socket.readable());
        if !matches!(draining.run_until_cancelled(spoke).await, Some(Ok(Ok(())))) {
            _ = tokio::io::AsyncWriteExt::shutdown(&mut socket).await;
            return;
        }
        let connection = Arc::new(connection);
        let service = service_fn(|request| {
            let (proxy, connection) = (self.clone(), connection.clone());
            async move { Ok::<_, Infallible>(proxy.handle(&connection, request).await) }
        });
        let mut serving =
            pin!(server.serve_connection_with_upgrades(TokioIo::new(socket), service));
        let result = tokio::select! {
            biased;
            result = &mut serving => result,
            () = draining.cancelled() => {
                serving.as_mut().graceful_shutdown();
                serving.await
            }
        };
        if let Err(error) = result {
            debug!(%error, peer = connection.peer_text, "connection ended");
        }
    }
}
