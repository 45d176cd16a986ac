//! Either end of an HTTP/2 connection, by hand.

use std::io::{Read, Write};

use crate::rig::{App, Sidecar, Wire};

pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
pub(super) const RST_STREAM: u8 = 3;
pub(super) const SETTINGS: u8 = 4;
pub(super) const PING: u8 = 6;
pub(super) const GOAWAY: u8 = 7;
pub(super) const WINDOW_UPDATE: u8 = 8;
pub(super) const CONTINUATION: u8 = 9;
pub(super) const END: u8 = 1;
pub(super) const END_HEADERS: u8 = 4;

pub(super) const PROTOCOL_ERROR: u32 = 1;
pub(super) const INTERNAL_ERROR: u32 = 2;
pub(super) const REFUSED_STREAM: u32 = 7;
pub(super) const CANCEL: u32 = 8;
pub(super) const ENHANCE_YOUR_CALM: u32 = 11;

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(super) const GET: &str = ":method GET|:scheme http|:authority shop|:path /";
pub(super) const POST: &str = ":method POST|:scheme http|:authority shop|:path /";

pub(super) fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &id.to_be_bytes(), payload]
        .concat()
}

pub(super) fn setting(key: u8, value: u32) -> Vec<u8> {
    [&[0, key][..], &value.to_be_bytes()].concat()
}

/// `fields` are `name value|name value`.
pub(super) fn block(fields: &str) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in fields.split('|').map(|field| field.split_once(' ').unwrap()) {
        block.push(0);
        for text in [name, value] {
            block.push(text.len().min(127) as u8);
            if let Some(rest) = text.len().checked_sub(127) {
                block.extend([rest as u8 | 0x80, (rest >> 7) as u8 | 0x80, (rest >> 14) as u8]);
            }
            block.extend(text.as_bytes());
        }
    }
    block
}

pub(super) fn head(id: u32, flags: u8, fields: &str) -> Vec<u8> {
    let block = block(fields);
    let pieces = block.chunks(16 << 10).enumerate().map(|(index, piece)| {
        let last = if (index + 1) << 14 >= block.len() { END_HEADERS } else { 0 };
        if index == 0 {
            frame(HEADERS, flags | last, id, piece)
        } else {
            frame(CONTINUATION, last, id, piece)
        }
    });
    pieces.flatten().collect()
}

#[derive(Debug)]
pub(super) struct Frame {
    pub(super) kind: u8,
    pub(super) flags: u8,
    pub(super) id: u32,
    pub(super) payload: Vec<u8>,
}

impl Frame {
    /// Weir writes no text in Huffman's code.
    pub(super) fn holds(&self, text: impl AsRef<[u8]>) -> bool {
        self.payload.windows(text.as_ref().len()).any(|part| part == text.as_ref())
    }

    pub(super) fn status(&self) -> u16 {
        match self.payload[..] {
            [number @ 0x88..=0x8e, ..] => {
                [200, 204, 206, 304, 400, 404, 500][usize::from(number - 0x88)]
            }
            _ => str::from_utf8(&self.payload[2..5]).unwrap().parse().unwrap(),
        }
    }

    /// Of a reset or a GOAWAY, or the bytes of a window update.
    pub(super) fn code(&self) -> u32 {
        u32::from_be_bytes(*self.payload.last_chunk().unwrap())
    }
}

pub(super) struct Peer(pub(super) Wire);

impl Peer {
    pub(super) fn client(sidecar: &Sidecar, settings: &[u8]) -> Self {
        let mut client = Self(sidecar.connect());
        client.send([PREFACE, &frame(SETTINGS, 0, 0, settings)].concat());
        client
    }

    pub(super) fn asking(sidecar: &Sidecar, flags: u8, fields: &str) -> Self {
        let mut client = Self::client(sidecar, &[]);
        client.send(head(1, flags, fields));
        client
    }

    pub(super) fn app(app: &App, settings: &[u8]) -> Self {
        let mut app = Self(app.accept());
        assert_eq!(app.0.through("SM\r\n\r\n").as_bytes(), PREFACE);
        app.send(frame(SETTINGS, 0, 0, settings));
        app
    }

    pub(super) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub(super) fn next(&mut self) -> Frame {
        let mut head = [0; 9];
        self.0.0.read_exact(&mut head).unwrap();
        let [a, b, c, kind, flags, id @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        self.0.0.read_exact(&mut payload).unwrap();
        Frame { kind, flags, id: u32::from_be_bytes(id), payload }
    }

    /// The next frame, past any settings and window updates, must be this one.
    #[track_caller]
    pub(super) fn expect(&mut self, kind: u8, id: u32) -> Frame {
        let is_news =
            |frame: &Frame| frame.kind == kind || ![SETTINGS, WINDOW_UPDATE].contains(&frame.kind);
        let frame = std::iter::repeat_with(|| self.next()).find(is_news).unwrap();
        assert_eq!((frame.kind, frame.id), (kind, id), "{}", frame.payload.escape_ascii());
        frame
    }

    pub(super) fn skip_to(&mut self, kind: u8) -> Frame {
        std::iter::repeat_with(|| self.next()).find(|frame| frame.kind == kind).unwrap()
    }

    /// Proves that all that was sent has been read, and that nothing else was on its way.
    #[track_caller]
    pub(super) fn ping(&mut self) {
        self.send(frame(PING, 0, 0, b"anybody?"));
        assert_eq!(self.expect(PING, 0).payload, b"anybody?");
    }

    /// The status and the body of a stream's response.
    #[track_caller]
    pub(super) fn response(&mut self, id: u32) -> (u16, String) {
        let (head, mut body) = (self.expect(HEADERS, id), Vec::new());
        let mut flags = head.flags;
        while flags & END == 0 {
            let data = self.expect(DATA, id);
            flags = data.flags;
            body.extend(data.payload);
        }
        (head.status(), String::from_utf8(body).unwrap())
    }

    /// As the app.
    #[track_caller]
    pub(super) fn serve(&mut self, id: u32) {
        self.expect(HEADERS, id);
        self.send(head(id, END, ":status 204"));
    }
}
