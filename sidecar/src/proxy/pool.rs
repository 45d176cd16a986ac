//! HTTP/1 connections to the app, between requests. They are bare, so that either path can use them.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;

/// The one unused for longest goes first.
const MAX_IDLE: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pool {
    idle: Mutex<VecDeque<TcpStream>>,
}

/// It takes no system call unless the app has closed it, or has said something unasked.
fn is_quiet(stream: &TcpStream) -> bool {
    stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

impl Pool {
    pub(super) fn take(&self) -> Option<TcpStream> {
        std::iter::from_fn(|| self.idle.lock().pop_back()).find(is_quiet)
    }

    pub(super) fn keep(&self, stream: TcpStream) {
        let mut idle = self.idle.lock();
        if idle.len() >= MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back(stream);
    }

    /// Closes those that the app has closed, so that it is not left waiting for that.
    pub(super) async fn sweep(&self) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            self.idle.lock().retain(is_quiet);
        }
    }
}
