//! Watches an HTTP/1 head go by for `Content-Length`.
//!
//! hyper drops that header when `Transfer-Encoding` is there too, and tells nobody. A proxy in
//! front may have framed the message by it, so such a request must be refused.

const NAME: &[u8] = b"content-length:";

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HeadScan {
    pub(super) bytes: usize,
    pub(super) has_length: bool,
    /// The bytes in this line so far, and whether they differ from [`NAME`].
    column: usize,
    differs: bool,
    pub(super) is_complete: bool,
}

impl HeadScan {
    pub(super) fn has_begun(&self) -> bool {
        self.bytes > 0
    }

    /// Goes on past the ends of heads, for bytes whose place in the conversation is not known.
    pub(super) fn feed_all(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.has_length {
            self.is_complete = false;
            bytes = self.feed(bytes);
        }
    }

    /// Returns what follows the head.
    pub(super) fn feed<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        if !self.has_begun() {
            // Some clients follow a body with a spare line end.
            bytes = bytes.trim_ascii_start();
        }
        while !self.is_complete && !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            let wanted = NAME.get(self.column..).unwrap_or_default();
            let shared = piece.len().min(wanted.len());
            self.differs |= !piece[..shared].eq_ignore_ascii_case(&wanted[..shared]);
            self.column += piece.len();
            self.has_length |= !self.differs && self.column >= NAME.len();
            let used = end.map_or(bytes.len(), |end| end + 1);
            self.bytes += used;
            bytes = &bytes[used..];
            if end.is_some() {
                self.is_complete = self.column <= 1;
                (self.column, self.differs) = (0, false);
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn it_finds_the_header_only_in_the_head_however_the_bytes_are_split(
            names in prop::collection::vec("(Content-Length|content-length|X-Content-Length|Content-Lengthy|Host)", 0..4),
            step in 1..40usize,
        ) {
            let lines: String = names.iter().map(|name| format!("{name}: 1\r\n")).collect();
            let head = format!("POST / HTTP/1.1\r\n{lines}\r\n");
            let mut scan = HeadScan::default();
            format!("\r\n{head}content-length: 1\r\n").as_bytes().chunks(step).for_each(|piece| _ = scan.feed(piece));
            prop_assert_eq!(scan.has_length, names.iter().any(|name| name.eq_ignore_ascii_case("content-length")));
            prop_assert_eq!(scan.bytes, head.len());
        }
    }
}
