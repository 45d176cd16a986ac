//! Which address a call to the app goes to, and whose address the app sees.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::{IpBindAddressNoPort, Priority};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpSocket;

/// NAT forgets a connection that stays silent, and the two ends could then not reach each other.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(300));

/// Tells the calls that capture turns around from others to the same port, such as to Redis.
/// A mark would need a capability, and a socket priority of up to 6 needs none.
pub(crate) const TURN_AROUND: u8 = 6;

/// How callers come to one of the sidecar's ports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inlet {
    /// They dial it.
    Open,
    /// They dial the app's port, and the rules of `Redirect` capture bring them.
    Redirected {
        /// The rules that keep a caller's address have been shown to work.
        keeps_peer: bool,
    },
}

/// How the app is called for one client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Dial {
    to: SocketAddr,
    /// With this, `to` is the client's own address, and the rules of capture turn the call around.
    from: Option<IpAddr>,
}

impl Inlet {
    /// For a connection to the sidecar's `port`. `None` if the app's port was not the one called.
    pub(crate) fn dial(
        self,
        (stream, peer): (&TcpStream, SocketAddr),
        port: u16,
        app: SocketAddr,
    ) -> Option<Dial> {
        let Self::Redirected { keeps_peer } = self else { return Some(Dial::plain(app)) };
        let (socket, caller) = (SockRef::from(stream), peer.ip().to_canonical());
        let called =
            if caller.is_ipv4() { socket.original_dst_v4() } else { socket.original_dst_v6() };
        let called = called.ok()?.as_socket().filter(|called| called.port() == app.port())?;
        // An IPv6 address may have a scope.
        let mut to = if caller.is_ipv4() { (caller, 0).into() } else { peer };
        to.set_port(port);
        Some(if keeps_peer { Dial::as_caller(to, called.ip()) } else { Dial::plain(app) })
    }
}

impl Dial {
    pub(crate) fn plain(app: SocketAddr) -> Self {
        Self { to: app, from: None }
    }

    /// `caller` has the sidecar's port.
    pub(crate) fn as_caller(caller: SocketAddr, called: IpAddr) -> Self {
        Self { to: caller, from: Some(called) }
    }

    pub(crate) fn keeps_peer(self) -> bool {
        self.from.is_some()
    }

    pub(crate) fn socket(self) -> io::Result<TcpSocket> {
        let socket = if self.to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if let Some(called) = self.from {
            let mut from = self.to;
            from.set_ip(called);
            from.set_port(0);
            SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
            // The port is then picked for each caller apart, so callers do not use them up together.
            setsockopt(&socket, IpBindAddressNoPort, &true)?;
            setsockopt(&socket, Priority, &TURN_AROUND.into())?;
            socket.bind(from)?;
        }
        Ok(socket)
    }

    pub(crate) async fn connect_with(self, socket: TcpSocket) -> io::Result<tokio::net::TcpStream> {
        socket.connect(self.to).await
    }

    pub(crate) async fn connect(self) -> io::Result<tokio::net::TcpStream> {
        self.connect_with(self.socket()?).await
    }
}
