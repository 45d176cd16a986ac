//! The fields that a block can name by number: fixed ones, and then those that it sent lately.

use std::collections::VecDeque;

/// Weir never offers more than the default.
pub(super) const MAX_BYTES: usize = 4096;
/// What a field counts for, besides its text.
pub(super) const FIELD_BYTES: usize = 32;

/// RFC 7541, appendix A. The first has the number 1.
const FIXED: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];

/// Where the names with each first letter begin. They stand together.
static BY_LETTER: [u8; 256] = {
    let (mut starts, mut index) = ([FIXED.len() as u8; 256], FIXED.len());
    while index > 0 {
        index -= 1;
        starts[FIXED[index].0.as_bytes()[0] as usize] = index as u8;
    }
    starts
};

/// The number of a fixed field with this name, and whether it has this value too.
pub(super) fn find_fixed(name: &[u8], value: &[u8]) -> Option<(usize, bool)> {
    let (letter, mut found) = (*name.first()?, None);
    let start = usize::from(BY_LETTER[usize::from(letter)]);
    for (number, (known, usual)) in (start + 1..).zip(&FIXED[start..]) {
        if known.as_bytes()[0] != letter {
            break;
        }
        if known.as_bytes() == name {
            if usual.as_bytes() == value {
                return Some((number, true));
            }
            found.get_or_insert((number, false));
        }
    }
    found
}

pub(super) struct Table {
    /// Of all entries, the oldest first, after what is left of evicted ones.
    text: Vec<u8>,
    /// The newest first: where in `text` each begins, its value begins, and it ends.
    entries: VecDeque<[u16; 3]>,
    bytes: usize,
    most_bytes: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self { text: Vec::new(), entries: VecDeque::new(), bytes: 0, most_bytes: MAX_BYTES }
    }
}

impl Table {
    pub(super) fn get(&self, number: usize) -> Option<(&[u8], &[u8])> {
        if let Some((name, value)) = FIXED.get(number.checked_sub(1)?) {
            return Some((name.as_bytes(), value.as_bytes()));
        }
        let [start, middle, end] = self.entries.get(number - 1 - FIXED.len())?.map(usize::from);
        Some((&self.text[start..middle], &self.text[middle..end]))
    }

    pub(super) fn resize(&mut self, most_bytes: usize) {
        self.most_bytes = most_bytes;
        self.evict_to(most_bytes);
    }

    fn evict_to(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some([start, _, end]) = self.entries.pop_back()
        {
            self.bytes -= usize::from(end - start) + FIELD_BYTES;
        }
    }

    pub(super) fn insert(&mut self, name: &[u8], value: &[u8]) {
        let size = name.len() + value.len() + FIELD_BYTES;
        self.evict_to(self.most_bytes.saturating_sub(size));
        if size > self.most_bytes {
            return;
        }
        let evicted = self.entries.back().map_or(self.text.len() as u16, |oldest| oldest[0]);
        if usize::from(evicted) > MAX_BYTES / 4 {
            self.text.drain(..usize::from(evicted));
            self.entries.iter_mut().flatten().for_each(|place| *place -= evicted);
        }
        let places = [&[], name, value].map(|piece| {
            self.text.extend_from_slice(piece);
            self.text.len() as u16
        });
        self.entries.push_front(places);
        self.bytes += size;
    }
}
