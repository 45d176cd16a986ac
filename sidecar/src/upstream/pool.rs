//! HTTP/1 connections to the app, between requests. Each is reused only for the peer that the app saw on it.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;

use crate::connection::{Dial, Socket};

/// The one unused for longest goes first.
const MAX_IDLE: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Pool {
    idle: Mutex<VecDeque<(Dial, Socket)>>,
}

impl Pool {
    pub(super) fn take(&self, dial: Dial) -> Option<Socket> {
        let latest = || {
            let mut idle = self.idle.lock();
            let index = idle.iter().rposition(|(own, _)| *own == dial)?;
            Some(idle.remove(index)?.1)
        };
        std::iter::from_fn(latest).find(Socket::is_quiet)
    }

    pub(super) fn keep(&self, dial: Dial, socket: Socket) {
        let mut idle = self.idle.lock();
        if idle.len() >= MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back((dial, socket));
    }

    /// Closes those that the app has closed, so that it is not left waiting for that.
    pub(crate) async fn sweep(&self) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            self.idle.lock().retain(|(_, socket)| socket.is_quiet());
        }
    }
}
