//! A client's TCP stream, which the runtime watches only once it must be waited for.
//!
//! Many connections bring one request, which is there when they are accepted. Those save the two
//! system calls that it takes to watch a socket and to stop.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, shutdown};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

pub(crate) enum Accepted {
    Bare(std::net::TcpStream),
    Watched(TcpStream),
    /// The runtime could not take it.
    Lost,
}

impl Accepted {
    pub(crate) fn is_watched(&self) -> bool {
        !matches!(self, Self::Bare(_))
    }

    pub(crate) fn watched(&mut self) -> io::Result<&mut TcpStream> {
        if !self.is_watched()
            && let Self::Bare(stream) = std::mem::replace(self, Self::Lost)
        {
            *self = Self::Watched(TcpStream::from_std(stream)?);
        }
        match self {
            Self::Watched(stream) => Ok(stream),
            Self::Bare(_) | Self::Lost => Err(ErrorKind::NotConnected.into()),
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Bare(stream) => Some(stream.as_fd()),
            Self::Watched(stream) => Some(stream.as_fd()),
            Self::Lost => None,
        }
    }

    /// Reads what is there already. A later read tells of an error.
    pub(super) fn read_now(&self, bytes: &mut Vec<u8>) {
        _ = self.descriptor().map(|socket| recv(socket, spare_capacity(bytes), RecvFlags::empty()));
    }

    pub(super) async fn read(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        self.watched()?.read_buf(bytes).await
    }

    /// Writes the last that will be sent, with the end of the stream in the same packet. Returns
    /// what did not fit.
    pub(crate) fn finish_with<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let Some(socket) = self.descriptor() else { return bytes };
        let rest =
            &bytes[send(socket, bytes, SendFlags::MORE | SendFlags::NOSIGNAL).unwrap_or(0)..];
        if rest.is_empty() {
            // Closing alone would throw away what is held back, if the client has sent more.
            _ = shutdown(socket, Shutdown::Write);
        }
        rest
    }
}
