//! What the app's frames, and the end of a link, do to a session.

use std::task::{Context, Poll};

use super::Session;
use super::frame::Code;
use super::response::Loss;
use super::side::{Event, News};
use crate::proxy::upstream::Failure;

const NOT_HTTP2: Failure = Failure::Unusable("what it sent is not HTTP/2, which the client spoke");

impl Session<'_> {
    /// Reads once from each link. Says whether any had news.
    pub(super) fn hear_apps(&mut self, context: &mut Context<'_>) -> bool {
        let mut has_news = false;
        for key in 0..self.hub.links.capacity() {
            let Some(link) = self.hub.links.get_mut(key) else { continue };
            if let Poll::Ready(Err(error)) = link.poll_open(context) {
                self.lose_link(key, Loss::Broken(Code::INTERNAL), &error.into());
                has_news = true;
                continue;
            }
            let closed =
                if link.has_answered { Loss::Closed } else { Loss::Broken(Code::INTERNAL) };
            let Some((side, socket)) = link.parts() else { continue };
            if side.out.is_overfull() || self.hub.client.out.is_overfull() {
                continue;
            }
            let Poll::Ready(input) = side.poll_input(socket, context) else { continue };
            // The app may chatter as it likes.
            side.chatter = 0;
            has_news = true;
            match input.map(|input| self.hear_app(key, &input)) {
                Ok(Ok(())) => {}
                Ok(Err(_)) => self.lose_link(key, Loss::Broken(Code::INTERNAL), &NOT_HTTP2),
                Err(_) => self.lose_link(key, closed, &Failure::CLOSED),
            }
        }
        has_news
    }

    fn hear_app(&mut self, key: usize, mut input: &[u8]) -> Result<(), Code> {
        self.hub.read_clock();
        while let Some(link) = self.hub.links.get_mut(key)
            && let Some(event) = link.side.next(&mut input)?
        {
            match event {
                Event::Stream(id, _) if id > link.side.last_id => return Err(Code::PROTOCOL),
                Event::Stream(id, news) => {
                    link.has_answered |= matches!(news, News::Head { .. });
                    if let Some(stream) =
                        link.side.key(id).and_then(|key| self.streams.get_mut(key))
                    {
                        stream.hear_app(news, &mut self.hub);
                        self.hub.due.push(stream.key);
                    }
                }
                Event::Settings(shift) => {
                    for (_, key) in link.side.streams() {
                        self.streams
                            .get_mut(*key)
                            .map_or(Ok(()), |stream| stream.up.outflow.shift(shift))?;
                        self.hub.due.push(*key);
                    }
                    self.hub.has_new_room = true;
                }
                Event::Room => self.hub.has_new_room = true,
                Event::GoAway(last_id) => {
                    link.is_leaving = true;
                    self.lose_streams(
                        key,
                        last_id,
                        Loss::Untouched,
                        &Failure::Unusable("it is going away"),
                    );
                }
                Event::Pong => {}
            }
        }
        Ok(())
    }

    /// Those with a number `above` this.
    fn lose_streams(&mut self, key: usize, above: u32, loss: Loss, failure: &Failure) {
        let streams = self.hub.links.get(key).map(|link| link.side.streams().to_vec());
        for (_, key) in streams.into_iter().flatten().filter(|(id, _)| *id > above) {
            self.streams
                .get_mut(key)
                .into_iter()
                .for_each(|stream| stream.lose_app(loss, failure, &mut self.hub));
            self.hub.due.push(key);
        }
        self.hub.has_new_room = true;
    }

    fn lose_link(&mut self, key: usize, loss: Loss, failure: &Failure) {
        self.lose_streams(key, 0, loss, failure);
        self.hub.links.try_remove(key);
    }

    /// Says whether anything was written.
    pub(super) fn flush_apps(&mut self, context: &mut Context<'_>) -> bool {
        let mut has_written = false;
        self.hub.links.retain(|_, link| {
            if let Some((side, socket)) = link.parts() {
                // The next read tells of a failure, after whatever the app said before it.
                has_written |=
                    side.out.flush(socket, context).unwrap_or_else(|_| side.out.discard());
            }
            !link.is_retired() || !link.side.streams().is_empty() || !link.side.out.is_empty()
        });
        has_written
    }
}
