//! Serves HTTP/1 or h2c on one connection, until it ends, is cut or is drained.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Request;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tracing::{debug, warn};
use weir_limiter::plan::ProxyProtocol;

use super::preamble::{self, Foreign, Opening};
use super::socket::Socket;
use super::watchdog::Alarm;
use super::{Accepted, Connection, Peer, Server};
use crate::buffer::Buffer;
use crate::load::Cut;
use crate::proxy::Proxy;

const BAD_REQUEST: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Everything but hyper that can end a connection.
struct Supervisor<'a> {
    connection: &'a Connection,
    timer: Pin<&'a mut Sleep>,
    is_closing: bool,
}

enum Order {
    /// Finish what has begun.
    Close,
    Drop,
}

impl Supervisor<'_> {
    fn poll_order(&mut self, context: &mut Context<'_>) -> Poll<Order> {
        let Connection { server, .. } = self.connection;
        // This leaves the waker by which a cut or a drain is told, so their flags are read after it.
        match self.connection.poll_alarm(
            self.timer.as_mut(),
            &server.slow,
            self.is_closing,
            context,
        ) {
            _ if self.connection.is_cut.load(Relaxed) => Poll::Ready(Order::Drop),
            Poll::Ready(Alarm::Gone) => Poll::Ready(Order::Drop),
            Poll::Ready(Alarm::Cut(cut)) => {
                self.connection.note_cut(cut);
                Poll::Ready(Order::Drop)
            }
            Poll::Pending if self.is_closing || !server.is_draining.load(Relaxed) => Poll::Pending,
            Poll::Ready(Alarm::Idle) | Poll::Pending => {
                self.is_closing = true;
                Poll::Ready(Order::Close)
            }
        }
    }

    /// Drives hyper. True if the connection lives on, and hyper has nothing more to do on it for now.
    async fn drive<C: Future<Output = hyper::Result<()>> + Unpin>(
        &mut self,
        serving: &mut C,
        close: fn(Pin<&mut C>),
    ) -> bool {
        poll_fn(|context| loop {
            if let Poll::Ready(result) = Pin::new(&mut *serving).poll(context) {
                _ = result.inspect_err(|error| debug!(%error, peer = self.connection.peer().text, "connection ended"));
                return Poll::Ready(false);
            }
            match self.poll_order(context) {
                Poll::Ready(Order::Close) => close(Pin::new(serving)),
                Poll::Ready(Order::Drop) => return Poll::Ready(false),
                Poll::Pending if !self.is_closing && self.connection.activity.lock().is_at_rest() => return Poll::Ready(true),
                Poll::Pending => return Poll::Pending,
            }
        })
        .await
    }

    /// Drives `serving`, which heeds `is_closing`. `None` if the connection is to be dropped.
    async fn watch<T>(
        &mut self,
        is_closing: &AtomicBool,
        mut serving: Pin<&mut impl Future<Output = T>>,
    ) -> Option<T> {
        poll_fn(|context| {
            loop {
                if let Poll::Ready(served) = serving.as_mut().poll(context) {
                    return Poll::Ready(Some(served));
                }
                match ready!(self.poll_order(context)) {
                    Order::Close => is_closing.store(true, Relaxed),
                    Order::Drop => return Poll::Ready(None),
                }
            }
        })
        .await
    }

    /// True if the socket has a request for hyper, and false at its end.
    async fn serve_plain(&mut self, proxy: &Proxy, socket: &mut Socket) -> bool {
        let is_closing = AtomicBool::new(self.is_closing);
        let needs_hyper =
            self.watch(&is_closing, pin!(proxy.serve_plain(socket, &is_closing))).await;
        needs_hyper == Some(true) && !self.is_closing
    }
}

impl Server {
    /// For a connection whose first bytes were not there when it was accepted.
    async fn await_opening(
        &self,
        stream: &mut Accepted,
        begun: Option<Buffer>,
        peer: IpAddr,
        connection: &Connection,
    ) -> Option<Opening> {
        let terms = &connection.terms;
        let reading = async {
            if terms.is_trusted_proxy && begun.is_none() {
                // An ingress may open connections ahead of need.
                timeout(terms.connections.idle_timeout, stream.watched().ok()?.readable())
                    .await
                    .ok()?
                    .ok()?;
            }
            let reading =
                preamble::read(stream, begun, terms.proxy_protocol == ProxyProtocol::Required);
            let read = timeout(terms.connections.header_timeout, reading).await;
            read.inspect_err(|_| self.note_cut(Cut::SlowHead, peer)).ok()?.ok()
        };
        tokio::select! {
            biased;
            opening = reading => opening,
            () = connection.until_cut() => None,
            () = self.draining.cancelled() => None,
        }
    }

    /// Reads up to the first request. Returns whether it is HTTP/2, and what was read of it.
    async fn open(
        &self,
        stream: &mut Accepted,
        peer: IpAddr,
        connection: &Connection,
        port: u16,
    ) -> Option<(bool, Buffer)> {
        let (terms, mut first) = (&connection.terms, Buffer::small());
        stream.read_now(&mut first);
        let opening = match preamble::of(first, terms.proxy_protocol == ProxyProtocol::Required) {
            Ok(opening) => opening,
            Err(begun) => {
                let begun = Some(begun).filter(|begun| !begun.is_empty());
                Box::pin(self.await_opening(stream, begun, peer, connection)).await?
            }
        };
        let (preamble, unread) = match opening {
            Ok(read) => read,
            Err(Foreign(what)) => {
                let account = format!("port {port} was sent {what}");
                if self.foreign_log.is_due() {
                    warn!(%peer, "{account}; Weir passes only plain HTTP");
                }
                self.stats.cuts[Cut::NotHttp as usize].add(1);
                *self.stats.foreign_traffic.lock() = Some((Instant::now(), account));
                stream.finish_with(BAD_REQUEST);
                return None;
            }
        };
        let named =
            preamble.source.filter(|_| terms.is_trusted_proxy).map(|source| source.to_canonical());
        if let Some(client) = named {
            let terms = self.admission.gate.peer_terms(client);
            self.may_connect(&terms, client).then_some(())?;
            if !self.roster.assign(connection, &terms) {
                self.note_cut(Cut::PerIp, client);
                return None;
            }
        }
        let address = named.unwrap_or(peer);
        connection.peer.get_or_init(|| Peer { address, text: address.to_string() });
        connection.activity.lock().is_http2 = preamble.is_http2;
        Some((preamble.is_http2, unread))
    }

    pub(super) async fn converse(
        self: Arc<Self>,
        mut stream: Accepted,
        peer: IpAddr,
        connection: Arc<Connection>,
        proxy: Arc<Proxy>,
    ) {
        let opened = self.open(&mut stream, peer, &connection, proxy.port()).await;
        let Some((is_http2, unread)) = opened else { return };
        let timer = pin!(sleep(Duration::ZERO));
        let mut supervisor = Supervisor { connection: &connection, timer, is_closing: false };
        let mut socket =
            Socket { stream, unread: Some(unread), connection: connection.clone(), linger: None };
        let service = service_fn(|request: Request<Incoming>| {
            let exchange = connection.begin_exchange(!request.body().is_end_stream());
            let proxy = proxy.clone();
            // Boxed, so that an idle connection keeps no room for a request.
            Box::pin(async move { Ok::<_, Infallible>(proxy.handle(exchange, request).await) })
        });
        if is_http2 {
            let is_closing = AtomicBool::new(false);
            supervisor
                .watch(&is_closing, Box::pin(proxy.serve_http2(&mut socket, &is_closing)).as_mut())
                .await;
            return;
        }
        while supervisor.serve_plain(&proxy, &mut socket).await {
            let mut serving = Box::new(
                self.http1.serve_connection(TokioIo::new(socket), service).with_upgrades(),
            );
            if !supervisor
                .drive(&mut *serving, http1::UpgradeableConnection::graceful_shutdown)
                .await
            {
                return;
            }
            let Some(rested) =
                serving.into_parts().map(|parts| parts.io.into_inner().put_back(&parts.read_buf))
            else {
                return;
            };
            connection.activity.lock().buffer.resize(0);
            socket = rested;
        }
    }
}
