//! Connections to the app, which gets each request in the protocol that its client spoke.

pub(crate) mod http1;
pub(crate) mod http2;
mod pool;

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;

pub(crate) use self::pool::Pool;
use crate::connection::{Dial, Socket, UNSENT_BYTES};
use crate::memory::Holder;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// With no `receive_buffer`, the kernel lets it grow.
pub(crate) async fn connect(
    dial: Dial,
    holder: &Arc<Holder>,
    receive_buffer: Option<u32>,
) -> io::Result<Socket> {
    holder.budget.free_descriptor(holder).await;
    let socket = dial.socket()?;
    socket.set_nodelay(true)?;
    receive_buffer.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))?;
    SockRef::from(&socket).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    let connecting = tokio::time::timeout(CONNECT_TIMEOUT, dial.connect_with(socket));
    Ok(Socket::connected(connecting.await.map_err(|_| ErrorKind::TimedOut)??, holder))
}
