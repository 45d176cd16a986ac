//! The frames of RFC 9113, as bytes.

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(super) const HEAD_BYTES: usize = 9;
/// Weir takes no larger frame, and sends none.
pub(super) const MAX_PAYLOAD: usize = 16 << 10;
/// Of a stream's number, and of a window.
pub(super) const LARGEST: u32 = i32::MAX as u32;

pub(super) mod kind {
    pub(crate) const DATA: u8 = 0;
    pub(crate) const HEADERS: u8 = 1;
    pub(crate) const PRIORITY: u8 = 2;
    pub(crate) const RST_STREAM: u8 = 3;
    pub(crate) const SETTINGS: u8 = 4;
    pub(crate) const PUSH_PROMISE: u8 = 5;
    pub(crate) const PING: u8 = 6;
    pub(crate) const GOAWAY: u8 = 7;
    pub(crate) const WINDOW_UPDATE: u8 = 8;
    pub(crate) const CONTINUATION: u8 = 9;
}

pub(super) mod flag {
    pub(crate) const END_STREAM: u8 = 1;
    pub(crate) const ACK: u8 = 1;
    pub(crate) const END_HEADERS: u8 = 4;
    pub(crate) const PADDED: u8 = 8;
    pub(crate) const PRIORITY: u8 = 0x20;
}

pub(super) mod setting {
    pub(crate) const TABLE_SIZE: u16 = 1;
    pub(crate) const ENABLE_PUSH: u16 = 2;
    pub(crate) const MAX_STREAMS: u16 = 3;
    pub(crate) const STREAM_WINDOW: u16 = 4;
    pub(crate) const MAX_FRAME_SIZE: u16 = 5;
    pub(crate) const MAX_HEAD_SIZE: u16 = 6;
}

/// Why a stream or a connection ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Code(pub(super) u32);

impl Code {
    pub(super) const NONE: Self = Self(0);
    pub(super) const PROTOCOL: Self = Self(1);
    pub(super) const INTERNAL: Self = Self(2);
    pub(super) const FLOW_CONTROL: Self = Self(3);
    pub(super) const STREAM_CLOSED: Self = Self(5);
    pub(super) const FRAME_SIZE: Self = Self(6);
    pub(super) const REFUSED_STREAM: Self = Self(7);
    pub(super) const CANCEL: Self = Self(8);
    pub(super) const COMPRESSION: Self = Self(9);
    pub(super) const ENHANCE_YOUR_CALM: Self = Self(11);
}

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) kind: u8,
    pub(super) flags: u8,
    /// Its stream, or zero for the connection.
    pub(super) id: u32,
    pub(super) payload: &'a [u8],
}

pub(super) fn head(kind: u8, flags: u8, id: u32, length: usize) -> [u8; HEAD_BYTES] {
    let ([_, a, b, c], [d, e, f, g]) = ((length as u32).to_be_bytes(), id.to_be_bytes());
    [a, b, c, kind, flags, d, e, f, g]
}

impl<'a> Frame<'a> {
    /// `None` until `input` holds a whole one.
    pub(super) fn take(input: &mut &'a [u8]) -> Result<Option<Self>, Code> {
        let Some((&[a, b, c, kind, flags, d, e, f, g], rest)) = input.split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        if length > MAX_PAYLOAD {
            return Err(Code::FRAME_SIZE);
        }
        Ok(rest.split_at_checked(length).map(|(payload, rest)| {
            *input = rest;
            Self { kind, flags, id: u32::from_be_bytes([d, e, f, g]) & LARGEST, payload }
        }))
    }

    pub(super) fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Of DATA or HEADERS: the payload, less padding and priority.
    pub(super) fn content(self) -> Result<&'a [u8], Code> {
        let mut content = self.payload;
        let padding = match self.has(flag::PADDED) {
            true => *content.split_off_first().ok_or(Code::FRAME_SIZE)?,
            false => 0,
        };
        if self.kind == kind::HEADERS && self.has(flag::PRIORITY) {
            content = content.get(5..).ok_or(Code::FRAME_SIZE)?;
        }
        let length = content.len().checked_sub(padding.into()).ok_or(Code::PROTOCOL)?;
        Ok(&content[..length])
    }

    /// A payload that is one number.
    pub(super) fn number(self) -> Result<u32, Code> {
        self.payload.try_into().map(u32::from_be_bytes).map_err(|_| Code::FRAME_SIZE)
    }
}
