//! Passes another protocol through, on a port that was only guessed to be HTTP.
//!
//! That ends for good once the app has served HTTP there, so a flood cannot use it to get past the limits.

use std::future::{pending, poll_fn};
use std::io::{self, IoSlice};

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::connection::preamble::{Foreign, TLS, UNASKED_HEADER};
use crate::connection::{Dial, NEVER, Socket, Watch};
use crate::exchange::Proxy;
use crate::memory::{LARGE_BYTES, Wait};
use crate::upstream;

/// A client that says nothing for so long may be waiting for the app to speak first.
const SILENCE: Duration = Duration::from_millis(200);
const GREETING_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Guess {
    /// The app has answered TLS with TLS.
    speaks_tls: AtomicBool,
    greets: AtomicBool,
    /// The app is asked for one greeting at a time.
    asking: Mutex<()>,
}

/// A TLS port answers plain HTTP too, with a 400 or a redirect.
pub(crate) fn proves_http(status: u16) -> bool {
    matches!(status, 101..300 | 401..500)
}

/// How every HTTP/2 server begins.
fn is_settings_frame(bytes: &[u8]) -> bool {
    matches!(bytes, [0, _, _, 4, 0, 0, 0, 0, 0, ..])
}

/// One direction. Ready once it has ended.
fn poll_copy(
    from: &mut Socket,
    to: &mut Socket,
    mut note: impl FnMut(&[u8]),
    context: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    loop {
        if from.input().is_empty() && ready!(from.poll_fill(LARGE_BYTES, context))? == 0 {
            to.finish();
            return Poll::Ready(Ok(()));
        }
        note(from.input());
        let sent = ready!(to.poll_send(&[IoSlice::new(from.input())], false, context))?;
        from.consume(sent);
    }
}

impl Guess {
    pub(crate) fn passes(&self, what: Foreign, proxy: &Proxy) -> bool {
        what == TLS && self.speaks_tls.load(Relaxed) || !proxy.has_served.load(Relaxed)
    }

    /// Ends only if the app speaks first, and not in HTTP/2.
    pub(crate) async fn greeting(&self, dial: Dial, proxy: &Proxy) {
        if !self.greets.load(Relaxed) {
            sleep(SILENCE).await;
            let (_turn, mut greeting) = (self.asking.lock().await, [0; 9]);
            let heard = async { dial.connect().await?.read(&mut greeting).await };
            if !self.greets.load(Relaxed)
                && matches!(timeout(GREETING_TIME, heard).await, Ok(Ok(1..)))
            {
                let shown =
                    if is_settings_frame(&greeting) { &proxy.has_served } else { &self.greets };
                shown.store(true, Relaxed);
            }
        }
        if !self.greets.load(Relaxed) || proxy.has_served.load(Relaxed) {
            pending().await
        }
    }

    /// Says whether the tunnel may go on.
    fn hear(&self, Foreign(asked): Foreign, answer: &[u8], proxy: &Proxy) -> bool {
        // Some HTTP servers answer nonsense with a bare page.
        let is_http =
            answer.starts_with(b"HTTP/") || answer.starts_with(b"<") || is_settings_frame(answer);
        // An app that reads PROXY headers itself cannot be served in any other way.
        if is_http && Foreign(asked) != UNASKED_HEADER {
            let status =
                answer.get(9..12).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
            proxy.has_served.fetch_or(status.is_some_and(proves_http), Relaxed);
            return false;
        }
        self.speaks_tls.fetch_or(Foreign(asked) == TLS && answer.starts_with(&[0x16]), Relaxed);
        if !answer.starts_with(b"HTTP/1.1 400") && !answer.starts_with(b"HTTP/1.0 400") {
            proxy.stats.note_bypass(format!(
                "port {} speaks {asked}, which passes with no limits",
                proxy.app.port()
            ));
        }
        true
    }

    pub(crate) async fn pass(
        &self,
        (client, dial): (&mut Socket, Dial),
        what: Foreign,
        proxy: &Proxy,
        watch: &mut Watch,
    ) {
        let Ok(mut app) = upstream::connect(dial, &watch.seat, None).await else {
            return client.reset();
        };
        let (mut charge, wait) = (watch.seat.charge(0), (Wait::Idle, watch.now()));
        let mut may_go_on = None;
        let mut is_done = [false; 2];
        poll_fn(|context| {
            let up = if is_done[0] {
                Poll::Ready(Ok(()))
            } else {
                poll_copy(client, &mut app, |_| (), context)
            };
            let down = if is_done[1] {
                Poll::Ready(Ok(()))
            } else {
                poll_copy(
                    &mut app,
                    client,
                    |answer| _ = may_go_on.get_or_insert_with(|| self.hear(what, answer, proxy)),
                    context,
                )
            };
            // An app may answer and close before it has read everything.
            is_done = [up.is_ready(), down.is_ready()];
            if may_go_on == Some(false) && !is_done[0] {
                // It has had its one request, and gets no more around the limits.
                app.finish();
                is_done[0] = true;
            }
            match down {
                Poll::Ready(Err(_)) => {
                    client.reset();
                    Poll::Ready(())
                }
                _ if is_done == [true; 2] => Poll::Ready(()),
                _ => {
                    if matches!(up, Poll::Ready(Err(_))) {
                        app.finish();
                    }
                    charge.set(client.park() + app.park());
                    watch.poll(wait, NEVER, context).map(drop)
                }
            }
        })
        .await;
        // What either has yet to send must not be thrown away.
        app.detach();
        client.detach();
    }
}
