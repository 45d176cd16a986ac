//! HPACK, RFC 7541. The `h2` crate keeps its own private, and allocates for each field.
//!
//! What Weir writes refers to no earlier block, so one side's table never depends on the other's.

mod huffman;
mod table;

use self::table::{FIELD_BYTES, Table};
use super::frame::Code;
use crate::buffer::Buffer;
use crate::proxy::MAX_HEAD_BYTES;

/// Each cookie may be a field of its own, so there is room for more than in HTTP/1.
const MAX_FIELDS: usize = 512;
/// A head that is too large is still read, to keep the table right, but only so far.
const MAX_DECODED_BYTES: usize = 4 * MAX_HEAD_BYTES;
/// Before each field in [`Fields`]: whether it is secret, and its two lengths.
const RECORD_BYTES: usize = 9;

/// Begins a block, to tell a peer that has set the table's size that none of it is used.
pub(super) const NO_TABLE: u8 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Field<'a> {
    pub(super) name: &'a [u8],
    pub(super) value: &'a [u8],
    /// No hop may put it in a table.
    pub(super) is_secret: bool,
}

/// A decoded block.
pub(super) struct Fields {
    records: Buffer,
    /// As HTTP/2 counts it.
    pub(super) size: usize,
    /// Some were left out.
    pub(super) is_too_large: bool,
}

impl Fields {
    /// Values come with no space around them, as the app would see them.
    pub(super) fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        let mut rest = &self.records[..];
        std::iter::from_fn(move || {
            let (&[is_secret, a, b, c, d, e, f, g, h], text) =
                rest.split_first_chunk::<RECORD_BYTES>()?;
            let (name, text) = text.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
            let value;
            (value, rest) = text.split_at_checked(u32::from_le_bytes([e, f, g, h]) as usize)?;
            Some(Field { name, value: value.trim_ascii(), is_secret: is_secret != 0 })
        })
    }
}

/// `bits` is how many of the first byte belong to it.
fn take_number(block: &mut &[u8], bits: u32) -> Option<usize> {
    let most = (1 << bits) - 1;
    let mut number = usize::from(*block.split_off_first()?) & most;
    if number < most {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        number += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Returns its length.
fn take_text(block: &mut &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let (is_coded, before) = (*block.first()? >= 0x80, out.len());
    let length = take_number(block, 7)?;
    match block.split_off(..length)? {
        text if is_coded => huffman::decode(text, out)?,
        text => out.extend_from_slice(text),
    }
    Some(out.len() - before)
}

#[derive(Default)]
pub(super) struct Decoder(Table);

impl Decoder {
    /// After an error the table is lost, and so is the connection.
    pub(super) fn decode(&mut self, mut block: &[u8]) -> Result<Fields, Code> {
        while let [0x20..0x40, ..] = block {
            let size = take_number(&mut block, 5).filter(|size| *size <= table::MAX_BYTES);
            self.0.resize(size.ok_or(Code::COMPRESSION)?);
        }
        let mut fields = Fields { records: Buffer::small(), size: 0, is_too_large: false };
        let mut count = 0;
        while !block.is_empty() {
            let before = fields.records.len();
            fields.size += FIELD_BYTES
                + self.take_field(&mut block, &mut fields.records).ok_or(Code::COMPRESSION)?;
            count += 1;
            if fields.size > MAX_DECODED_BYTES {
                return Err(Code::ENHANCE_YOUR_CALM);
            }
            if fields.size > MAX_HEAD_BYTES || count > MAX_FIELDS {
                fields.is_too_large = true;
                fields.records.truncate(before);
            }
        }
        Ok(fields)
    }

    /// Returns the length of its text.
    fn take_field(&mut self, block: &mut &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let (kind, start) = (*block.first()?, out.len());
        let bits = match kind {
            0x80.. => 7,
            0x40.. => 6,
            0x20.. => return None,
            _ => 4,
        };
        out.extend_from_slice(&[0; RECORD_BYTES]);
        let (name_bytes, value_bytes) = match take_number(block, bits)? {
            0 if kind < 0x80 => (take_text(block, out)?, take_text(block, out)?),
            number => {
                let (name, value) = self.0.get(number)?;
                out.extend_from_slice(name);
                if kind >= 0x80 {
                    out.extend_from_slice(value);
                    (name.len(), value.len())
                } else {
                    (name.len(), take_text(block, out)?)
                }
            }
        };
        let (record, text) = out[start..].split_at_mut(RECORD_BYTES);
        record[0] = u8::from(kind >> 4 == 1);
        record[1..5].copy_from_slice(&(name_bytes as u32).to_le_bytes());
        record[5..].copy_from_slice(&(value_bytes as u32).to_le_bytes());
        if bits == 6 {
            self.0.insert(&text[..name_bytes], &text[name_bytes..]);
        }
        Some(text.len())
    }
}

fn push_number(out: &mut Vec<u8>, kind: u8, bits: u32, number: usize) {
    let most = (1 << bits) - 1;
    out.push(kind | number.min(most) as u8);
    let Some(mut rest) = number.checked_sub(most) else { return };
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn push_text(out: &mut Vec<u8>, text: &[u8]) {
    push_number(out, 0, 7, text.len());
    out.extend_from_slice(text);
}

impl<'a> Field<'a> {
    pub(super) fn new(name: &'a str, value: &'a [u8]) -> Self {
        Self { name: name.as_bytes(), value, is_secret: false }
    }

    pub(super) fn write(self, out: &mut Vec<u8>) {
        let kind = if self.is_secret { 0x10 } else { 0 };
        match table::find_fixed(self.name, self.value) {
            Some((number, true)) if !self.is_secret => return push_number(out, 0x80, 7, number),
            Some((number, _)) => push_number(out, kind, 4, number),
            None => {
                out.push(kind);
                push_text(out, self.name);
            }
        }
        push_text(out, self.value);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decoded(decoder: &mut Decoder, hex: &str) -> Result<String, Code> {
        let block = Vec::from_iter(
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()),
        );
        let line =
            |field: Field| format!("{}={};", field.name.escape_ascii(), field.value.escape_ascii());
        decoder.decode(&block).map(|fields| fields.iter().map(line).collect())
    }

    #[test]
    fn the_rfcs_responses_decode_through_their_evictions() {
        let (mut decoder, rest) = (Decoder::default(), "location=https://www.example.com;");
        for (hex, expected) in [
            (
                "3fe101488264025885aec3771a4b6196d07abe941054d444a8200595040b8166e082a62d1bff6e919d29ad171863c78f0b97c8e9ae82ae43d3",
                format!(
                    ":status=302;cache-control=private;date=Mon, 21 Oct 2013 20:13:21 GMT;{rest}"
                ),
            ),
            (
                "4883640effc1c0bf",
                format!(
                    ":status=307;cache-control=private;date=Mon, 21 Oct 2013 20:13:21 GMT;{rest}"
                ),
            ),
        ] {
            assert_eq!(decoded(&mut decoder, hex), Ok(expected));
        }
        assert_eq!(decoded(&mut decoder, "c2"), Err(Code::COMPRESSION), "302 has been evicted");
    }

    #[test]
    fn a_malformed_block_is_an_error() {
        for (hex, what) in [
            ("80", "the number zero"),
            ("be", "a number past the table"),
            ("3fe21f", "a table that is too large"),
            ("8220", "a new size after a field"),
            ("0105", "a text that is cut short"),
            ("01821fff", "a whole byte of padding"),
            ("018118", "padding of zeros"),
            ("0184ffffffff", "the end mark"),
            ("ffffffffffff01", "an endless number"),
        ] {
            assert_eq!(decoded(&mut Decoder::default(), hex), Err(Code::COMPRESSION), "{what}");
        }
    }

    #[test]
    fn a_small_block_cannot_grow_past_the_bound() {
        let mut block = vec![0x41];
        push_text(&mut block, &[b'a'; 4000]);
        let mut decoder = Decoder::default();
        assert!(!decoder.decode(&block).unwrap().is_too_large);
        let fields = decoder.decode(&[0xbe; 100]).unwrap();
        assert!(fields.is_too_large && fields.records.len() <= MAX_HEAD_BYTES);
        assert_eq!(decoder.decode(&[0xbe; 200]).err(), Some(Code::ENHANCE_YOUR_CALM));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), cases: 2000, ..Default::default() })]

        #[test]
        fn what_is_written_reads_back_the_same(
            sent in vec((":method|:status|accept|accept-ranges|via|x-[a-z]{0,200}", "GET|404||[!-~]{0,300}", any::<bool>()), 0..8),
        ) {
            let sent = Vec::from_iter(sent.iter().map(|(name, value, is_secret)| Field { is_secret: *is_secret, ..Field::new(name, value.as_bytes()) }));
            let mut block = vec![NO_TABLE];
            sent.iter().for_each(|field| field.write(&mut block));
            let read = Decoder::default().decode(&block).unwrap();
            prop_assert_eq!(Vec::from_iter(read.iter()), sent);
        }
    }
}
