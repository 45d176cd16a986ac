//! What a client's frames do to its session.

use std::time::Duration;

use super::frame::Code;
use super::hpack::Fields;
use super::side::{Event, News};
use super::stream::{Stage, Stream};
use super::{Life, Session, message};
use crate::connection::MAX_STREAMS;

/// Streams in one read that are reset before they are looked at. Past this the connection is closed.
const MAX_EARLY_RESETS: usize = 32;

impl Session<'_> {
    /// Requests are judged only afterwards, so one that is reset at once never reaches the app.
    pub(super) fn hear_client(&mut self, mut input: &[u8]) -> Result<(), Code> {
        if self.hub.read_clock() >= self.chatter_began + Duration::from_secs(1) {
            (self.hub.client.chatter, self.chatter_began) = (0, self.hub.now);
        }
        let (last_before, mut early_resets) = (self.hub.client.last_id, 0);
        while let Some(event) = self.hub.client.next(&mut input)? {
            match event {
                Event::Stream(id, News::Head { fields, ends }) if id > self.hub.client.last_id => {
                    self.open(id, fields, ends)
                }
                Event::Stream(id, news) => {
                    early_resets += usize::from(self.tell(id, news)? && id > last_before);
                    if early_resets > MAX_EARLY_RESETS && !self.hub.connection.is_shared() {
                        return Err(Code::ENHANCE_YOUR_CALM);
                    }
                }
                Event::Settings(shift) => {
                    for (key, stream) in &mut self.streams {
                        stream.down.outflow.shift(shift)?;
                        self.hub.due.push(key);
                    }
                }
                Event::Room => self.hub.has_new_room = true,
                Event::Pong if self.life == Life::Warned => self.take_no_more(),
                Event::GoAway(_) => self.take_no_more(),
                Event::Pong => {}
            }
        }
        Ok(())
    }

    fn open(&mut self, id: u32, fields: Fields, ends: bool) {
        (self.hub.client.last_id, self.has_heard_head) = (id, true);
        let hub = &mut self.hub;
        if self.life == Life::Finishing || self.streams.len() >= MAX_STREAMS as usize {
            return hub.client.out.reset(id, Code::REFUSED_STREAM);
        }
        let checked = message::outline(&fields);
        let Some((outline, problem)) =
            checked.filter(|(outline, _)| !ends || outline.declared_bytes.unwrap_or(0) == 0)
        else {
            return hub.client.out.reset(id, Code::PROTOCOL);
        };
        self.counted.resize(self.streams.len() + 1);
        // Many clients have one stream at a time, and a slab would start with room for four.
        self.streams.reserve_exact(usize::from(self.streams.is_empty()));
        let key = self.streams.vacant_key();
        self.streams.insert(Stream::new(key, fields, outline, hub));
        hub.client.open(key);
        hub.due.push(key);
        self.streams[key].begin(ends, problem, hub);
    }

    /// Says whether that has reset the stream.
    fn tell(&mut self, id: u32, news: News) -> Result<bool, Code> {
        match (self.hub.client.key(id).and_then(|key| self.streams.get_mut(key)), news) {
            (Some(stream), news) => {
                stream.hear_client(news, &mut self.hub);
                let (key, is_reset) = (stream.key, matches!(stream.stage, Stage::Reset));
                // The client may give its place to another stream in the same read.
                if is_reset {
                    self.advance_stream(key)
                } else {
                    self.hub.due.push(key)
                }
                return Ok(is_reset);
            }
            // What was on its way when the stream was closed is dropped, but no number is used twice.
            (None, News::Head { fields, .. }) if message::has(&fields, ":method") => {
                return Err(Code::PROTOCOL);
            }
            (None, _) => {}
        }
        Ok(false)
    }
}
