//! Decodes the Huffman code of RFC 7541, appendix B. It is canonical, so its lengths define it.

/// In bits, for each byte and then for the end mark, which no string may hold.
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28,
    28, 28, 28, 28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5,
    5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7,
    7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6,
    6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22,
    23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22,
    21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20,
    22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19,
    21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22,
    22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26, 30,
];
const LONGEST: usize = 30;

/// The codes of one length are consecutive numbers.
#[derive(Clone, Copy)]
struct Run {
    first_code: u32,
    count: u32,
    /// In `Tables::symbols`.
    start: u32,
}

struct Tables {
    /// By the next eight bits, a symbol and its length. The length is zero if it takes more bits.
    short: [(u8, u8); 256],
    runs: [Run; LONGEST + 1],
    /// In the order of their codes.
    symbols: [u16; LENGTHS.len()],
}

static TABLES: Tables = {
    let runs = [Run { first_code: 0, count: 0, start: 0 }; LONGEST + 1];
    let mut tables = Tables { short: [(0, 0); 256], runs, symbols: [0; LENGTHS.len()] };
    let (mut length, mut code, mut placed) = (1, 0, 0);
    while length <= LONGEST {
        tables.runs[length] = Run { first_code: code, count: 0, start: placed };
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as usize == length {
                let mut tail = 0;
                while length <= 8 && tail < 1 << (8 - length) {
                    tables.short[(code as usize) << (8 - length) | tail] =
                        (symbol as u8, length as u8);
                    tail += 1;
                }
                tables.symbols[placed as usize] = symbol as u16;
                tables.runs[length].count += 1;
                (code, placed) = (code + 1, placed + 1);
            }
            symbol += 1;
        }
        (length, code) = (length + 1, code << 1);
    }
    tables
};

/// The symbol that the highest bits begin with, and its length.
fn symbol(bits: u64) -> Option<(u8, u32)> {
    match TABLES.short[(bits >> 56) as usize] {
        (_, 0) => (9..=LONGEST).find_map(|length| {
            let run = TABLES.runs[length];
            let offset = ((bits >> (64 - length)) as u32)
                .checked_sub(run.first_code)
                .filter(|offset| *offset < run.count)?;
            Some((TABLES.symbols[(run.start + offset) as usize].try_into().ok()?, length as u32))
        }),
        (symbol, length) => Some((symbol, length.into())),
    }
}

/// `None` if it is malformed.
pub(super) fn decode(coded: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (mut coded, mut bits, mut count) = (coded.iter(), 0u64, 0);
    loop {
        while count <= 56
            && let Some(byte) = coded.next()
        {
            bits |= u64::from(*byte) << (56 - count);
            count += 8;
        }
        // The last byte is filled up with ones.
        if count < 8 && bits.leading_ones() == count {
            return Some(());
        }
        let (byte, length) = symbol(bits)?;
        count = count.checked_sub(length)?;
        bits <<= length;
        out.push(byte);
    }
}
