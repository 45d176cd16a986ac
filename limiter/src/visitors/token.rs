//! What Weir's cookie says of a visitor. Making one stores nothing.

use std::time::Duration;

use super::history::Habit;
use crate::class::Rung;
use crate::plan::Stamp;

pub(super) const COOKIE_LIFETIME: Duration = Duration::from_secs(3600);
/// Seconds with no reload after which a place in the line is lost. A browser may wake a hidden
/// tab only once a minute.
const PLACE_LAPSES: f64 = 120.0;
pub(super) const TOKEN_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Token {
    pub(crate) name: u64,
    pub(crate) issued: Stamp,
    /// At most [`Rung::History`]. A pod's own record can lower it.
    pub(crate) rung: Rung,
    /// Its recent demand on all pods, in pages. A pod believes the higher of this and its own.
    pub(crate) asked: f64,
    /// When it last had a page admitted.
    pub(crate) page_at: Option<Stamp>,
    /// That page was a redirect, which the browser is about to follow.
    pub(crate) is_redirected: bool,
    /// The waiting pages that it has been shown in a row.
    pub(crate) tries: u8,
    /// When it was first turned away, if it still waits.
    pub(crate) came: Option<Stamp>,
    /// The seconds after which the line's census expects it back. Zero if that has not counted it.
    pub(crate) expected_in: u8,
}

impl Token {
    pub(super) fn new(name: u64, now: Stamp) -> Self {
        Self {
            name,
            issued: now,
            rung: Rung::Cookie,
            asked: 0.0,
            page_at: None,
            is_redirected: false,
            tries: 0,
            came: None,
            expected_in: 0,
        }
    }

    pub(super) fn to_bytes(self) -> [u8; TOKEN_BYTES] {
        let small = ((self.asked * 16.0) as u32).min(0xfff) << 20
            | u32::from(self.expected_in) << 12
            | u32::from(self.tries.min(15)) << 8
            | u32::from(self.came.is_some()) << 4
            | u32::from(self.page_at.is_some()) << 3
            | u32::from(self.is_redirected) << 2
            | self.rung.min(Rung::History) as u32;
        let [page_at, came] = [self.page_at, self.came].map(|at| at.unwrap_or_default().0);
        let words =
            [(self.name >> 32) as u32, self.name as u32, self.issued.0, page_at, came, small];
        std::array::from_fn(|index| words[index / 4].to_be_bytes()[index % 4])
    }

    /// As it stands `now`. `None` once it has expired.
    pub(super) fn from_bytes(bytes: &[u8; TOKEN_BYTES], now: Stamp) -> Option<Self> {
        let [high, low, issued, page_at, came, small] =
            std::array::from_fn(|index| u32::from_be_bytes(bytes.as_chunks().0[index]));
        let age = now.seconds_since(Stamp(issued));
        (age.abs() < COOKIE_LIFETIME.as_secs_f64()).then(|| Self {
            name: u64::from(high) << 32 | u64::from(low),
            issued: Stamp(issued),
            rung: match small & 3 {
                3 => Rung::History,
                2 => Rung::Renders,
                _ => Rung::Cookie,
            },
            asked: Habit::PERSON.left_of(f64::from(small >> 20) / 16.0, age.max(0.0)),
            page_at: (small & 8 != 0).then_some(Stamp(page_at)),
            is_redirected: small & 4 != 0,
            tries: (small >> 8 & 15) as u8,
            came: (small & 16 != 0 && age < PLACE_LAPSES).then_some(Stamp(came)),
            expected_in: (small >> 12) as u8,
        })
    }
}
