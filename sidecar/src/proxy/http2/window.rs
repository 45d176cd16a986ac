//! Flow control, for a stream or for a connection.

use super::frame::{Code, LARGEST};

/// What each window starts with.
pub(super) const DEFAULT_BYTES: u32 = 65_535;

/// What Weir may still send. A new setting can leave it in debt.
#[derive(Clone, Copy, Default)]
pub(super) struct Outflow(i64);

impl Outflow {
    pub(super) fn new(bytes: u32) -> Self {
        Self(bytes.into())
    }

    pub(super) fn left(self) -> usize {
        self.0.max(0) as usize
    }

    pub(super) fn spend(&mut self, bytes: usize) {
        self.0 -= bytes as i64;
    }

    /// For a new setting.
    pub(super) fn shift(&mut self, bytes: i64) -> Result<(), Code> {
        self.0 += bytes;
        if self.0 > LARGEST.into() { Err(Code::FLOW_CONTROL) } else { Ok(()) }
    }

    /// For a WINDOW_UPDATE.
    pub(super) fn widen(&mut self, bytes: u32) -> Result<(), Code> {
        if bytes == 0 { Err(Code::PROTOCOL) } else { self.shift(bytes.into()) }
    }
}

/// What the peer may still send.
#[derive(Clone, Copy)]
pub(super) struct Inflow {
    left: usize,
    /// Bytes that Weir no longer holds, and has yet to tell the peer of.
    freed: usize,
}

impl Inflow {
    pub(super) fn new(bytes: u32) -> Self {
        Self { left: bytes as usize, freed: 0 }
    }

    pub(super) fn take(&mut self, bytes: usize) -> Result<(), Code> {
        self.left = self.left.checked_sub(bytes).ok_or(Code::FLOW_CONTROL)?;
        Ok(())
    }

    pub(super) fn free(&mut self, bytes: usize) {
        self.freed += bytes;
    }

    /// What to send in a WINDOW_UPDATE, once that is worth a frame.
    pub(super) fn grant(&mut self) -> Option<u32> {
        (self.freed * 3 > self.left).then(|| {
            self.left += self.freed;
            std::mem::take(&mut self.freed) as u32
        })
    }
}
