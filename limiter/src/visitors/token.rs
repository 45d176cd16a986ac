//! What Weir's cookie says of a visitor. Making one stores nothing.

use std::time::Duration;

use super::history::Habit;
use crate::class::Rung;
use crate::plan::Stamp;

pub const COOKIE_LIFETIME: Duration = Duration::from_secs(3600);
/// A field of 12 bits, in sixteenths.
const FULL: u128 = 0xfff;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Token {
    pub(crate) name: u64,
    pub(crate) issued: Stamp,
    /// At most [`Rung::History`]. A pod's own record can lower it.
    pub(crate) rung: Rung,
    /// Its recent demand on all pods, in pages. A pod believes the higher of this and its own.
    pub(crate) asked: f64,
    /// When it last had a page admitted, or over four minutes ago.
    pub(crate) page_at: Option<Stamp>,
    /// That page was a redirect, which the browser is about to follow.
    pub(crate) is_redirected: bool,
    /// The waiting pages that it has been shown in a row.
    pub(crate) tries: u8,
}

impl Token {
    pub(super) fn new(name: u64, now: Stamp) -> Self {
        let (rung, page_at) = (Rung::Cookie, None);
        Self { name, issued: now, rung, asked: 0.0, page_at, is_redirected: false, tries: 0 }
    }

    pub(super) fn to_bits(self) -> u128 {
        let field = |number: f64| ((number * 16.0) as u128).min(FULL - 1);
        let page_age = self.page_at.map_or(FULL, |at| field(self.issued.seconds_since(at)));
        u128::from(self.name) << 64
            | u128::from(self.issued.0) << 32
            | page_age << 20
            | field(self.asked) << 8
            | u128::from(self.tries.min(15)) << 4
            | u128::from(self.is_redirected) << 2
            | self.rung.min(Rung::History) as u128
    }

    /// As it stands `now`. `None` once it has expired.
    pub(super) fn from_bits(bits: u128, now: Stamp) -> Option<Self> {
        let field = |shift: u32| (bits >> shift & FULL) as f64 / 16.0;
        let issued = Stamp((bits >> 32) as u32);
        let age = now.seconds_since(issued);
        (age.abs() < COOKIE_LIFETIME.as_secs_f64()).then(|| Self {
            name: (bits >> 64) as u64,
            issued,
            rung: match bits & 3 {
                3 => Rung::History,
                2 => Rung::Renders,
                _ => Rung::Cookie,
            },
            asked: Habit::PERSON.left_of(field(8), age.max(0.0)),
            page_at: (bits >> 20 & FULL != FULL).then(|| issued.earlier_by(field(20))),
            is_redirected: bits & 4 != 0,
            tries: (bits >> 4 & 15) as u8,
        })
    }
}
