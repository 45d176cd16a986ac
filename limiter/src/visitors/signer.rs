//! Weir's two cookies. Both are signed, so no pod needs to store them.
//!
//! `weir=TOKEN-MAC` names a visitor: see [`Token`].
//! `weir-pass=EXPIRY.ID.MAC.N.N.N.N` is a puzzle and its solution: for each index `i`, the SHA-256
//! of the MAC's 16 bytes, `i` and `N` (32-bit, big-endian) begins with [`PUZZLE_BITS`] zeros.
//! All numbers are in hexadecimal.

use std::hash::Hasher;

use ring::digest::{SHA256, digest};
use siphasher::sip128::{Hasher128, SipHasher24};

use super::token::Token;
use crate::Moment;
use crate::plan::Stamp;
use crate::request::cookie_value;

pub const COOKIE_NAME: &str = "weir";
pub const PASS_NAME: &str = "weir-pass";
/// Half a million hashes in all. Several small puzzles take a steadier time than one large one.
pub const PUZZLE_BITS: u32 = 17;
pub const PUZZLE_PARTS: u32 = 4;

/// `pair` is one `name=value` of a `Cookie` line.
pub fn is_own_cookie(pair: &[u8]) -> bool {
    [COOKIE_NAME, PASS_NAME].iter().any(|name| cookie_value(pair, name).is_some())
}

/// A value for [`COOKIE_NAME`]. Each refusal in a flood makes one, so it takes no allocation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cookie([u8; 65]);

impl Cookie {
    fn of(token: u128, mac: u128) -> Self {
        let digit = |number: u128, index: usize| {
            b"0123456789abcdef"[(number >> (4 * (31 - index))) as usize & 15]
        };
        Self(std::array::from_fn(|index| match index {
            ..32 => digit(token, index),
            32 => b'-',
            _ => digit(mac, index - 33),
        }))
    }
}

impl std::ops::Deref for Cookie {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl std::fmt::Display for Cookie {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Signer {
    key: [u8; 16],
    /// Still accepted, so that a new key voids nobody's work.
    previous: Option<[u8; 16]>,
}

/// SipHash-2-4 with 128 bits of output is a MAC, and so cheap that forgeries cost nearly nothing.
fn mac(key: &[u8; 16], expiry: u64, id: u64, user_agent: &[u8]) -> u128 {
    let mut hasher = SipHasher24::new_with_key(key);
    hasher.write(&expiry.to_be_bytes());
    hasher.write(&id.to_be_bytes());
    // It makes every message longer than a token's, also with no user agent.
    hasher.write(&[0; 16]);
    hasher.write(user_agent);
    hasher.finish128().as_u128()
}

/// Its message is shorter than any that [`mac`] signs, so neither can stand for the other.
fn token_mac(key: &[u8; 16], token: u128) -> u128 {
    SipHasher24::new_with_key(key).hash(&token.to_be_bytes()).as_u128()
}

fn numbers<const N: usize>(text: &[u8]) -> Option<[u128; N]> {
    let mut parts = str::from_utf8(text).ok()?.split('.');
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = u128::from_str_radix(parts.next()?, 16).ok()?;
    }
    parts.next().is_none().then_some(numbers)
}

fn solves(mac: u128, index: u32, nonce: u32) -> bool {
    let mut message = [0; 24];
    message[..16].copy_from_slice(&mac.to_be_bytes());
    message[16..20].copy_from_slice(&index.to_be_bytes());
    message[20..].copy_from_slice(&nonce.to_be_bytes());
    let hash = digest(&SHA256, &message);
    let head = hash.as_ref().first_chunk().copied().map(u32::from_be_bytes);
    head.is_some_and(|head| head.leading_zeros() >= PUZZLE_BITS)
}

/// Does what the challenge page does, and returns the value for [`PASS_NAME`].
pub fn solve(puzzle: &str) -> Option<String> {
    let [_, _, mac] = numbers(puzzle.as_bytes())?;
    (0..PUZZLE_PARTS).try_fold(puzzle.to_string(), |pass, index| {
        let nonce = (0..=u32::MAX).find(|nonce| solves(mac, index, *nonce))?;
        Some(format!("{pass}.{nonce:x}"))
    })
}

impl Signer {
    pub(crate) fn new(secret: &[u8], before: Option<Self>) -> Self {
        let key = digest(&SHA256, secret).as_ref().first_chunk().copied().unwrap_or_default();
        match before {
            Some(before) if before.key == key => before,
            _ => Self { key, previous: before.map(|before| before.key) },
        }
    }

    fn keys(&self) -> impl Iterator<Item = &[u8; 16]> {
        std::iter::once(&self.key).chain(&self.previous)
    }

    fn has_signed(&self, [expiry, id, given]: [u128; 3], user_agent: &[u8], now: Moment) -> bool {
        let (Ok(expiry), Ok(id)) = (u64::try_from(expiry), u64::try_from(id)) else { return false };
        now.unix_seconds() < expiry
            && self.keys().any(|key| mac(key, expiry, id, user_agent) == given)
    }

    pub(super) fn visitor(&self, token: Token) -> Cookie {
        Cookie::of(token.to_bits(), token_mac(&self.key, token.to_bits()))
    }

    pub(super) fn token(&self, text: &[u8], now: Moment) -> Option<Token> {
        let (token, rest) = text.split_at_checked(32)?;
        let ([token], [given]) = (numbers(token)?, numbers(rest.strip_prefix(b"-")?)?);
        let is_signed = self.keys().any(|key| token_mac(key, token) == given);
        Token::from_bits(token, Stamp::of(now)).filter(|_| is_signed)
    }

    /// `id` tells apart the browsers behind one address.
    pub(crate) fn puzzle(&self, id: u64, user_agent: &[u8], until: Moment) -> String {
        let expiry = until.unix_seconds();
        format!("{expiry:x}.{id:x}.{:032x}", mac(&self.key, expiry, id, user_agent))
    }

    /// What names a solved puzzle. Other solutions of it get the same name.
    pub(crate) fn solution(&self, text: &[u8], user_agent: &[u8], now: Moment) -> Option<u128> {
        let [expiry, id, mac, nonces @ ..] = numbers::<{ 3 + PUZZLE_PARTS as usize }>(text)?;
        let is_solved = || {
            (0..)
                .zip(nonces)
                .all(|(index, n)| u32::try_from(n).is_ok_and(|n| solves(mac, index, n)))
        };
        (self.has_signed([expiry, id, mac], user_agent, now) && is_solved()).then_some(mac)
    }
}
