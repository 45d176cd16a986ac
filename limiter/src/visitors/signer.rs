//! Weir's two cookies. Both are signed, so no pod needs to store them.
//!
//! `weir` names a visitor: a [`Token`] and its MAC, in base64.
//! `weir-pass=EXPIRY.ID.MAC.N.N.N.N` is a puzzle and its solution: for each index `i`, the SHA-256
//! of the MAC's 16 bytes, `i` and `N` (32-bit, big-endian) begins with [`PUZZLE_BITS`] zeros.
//! `weir-pass=EXPIRY.ID.SEAL` is a solution that Weir has renewed. These numbers are in hexadecimal.

use std::hash::Hasher;
use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use siphasher::sip128::{Hasher128, SipHasher24};

use super::token::{TOKEN_BYTES, Token};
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

/// A cookie's value. Each refusal in a flood makes one, so it takes no allocation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cookie {
    text: [u8; 66],
    len: u8,
}

/// A puzzle, or its solution.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    /// In seconds since 1970.
    pub(crate) expiry: u64,
    /// It tells apart the browsers behind one address, and outlasts a renewal.
    pub(crate) id: u64,
}

#[derive(Clone, Copy)]
enum Signed {
    Puzzle,
    Renewal,
}

impl Pass {
    fn of(expiry: u128, id: u128) -> Option<Self> {
        Some(Self { expiry: expiry.try_into().ok()?, id: id.try_into().ok()? })
    }
}

impl Cookie {
    /// `write` gives the length.
    fn written(write: impl FnOnce(&mut [u8]) -> usize) -> Self {
        let mut text = [0; _];
        let len = write(&mut text) as u8;
        Self { text, len }
    }
}

impl std::ops::Deref for Cookie {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.text[..self.len.into()]).unwrap_or_default()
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
fn mac(key: &[u8; 16], signed: Signed, Pass { expiry, id }: Pass, user_agent: &[u8]) -> u128 {
    let mut hasher = SipHasher24::new_with_key(key);
    hasher.write(&expiry.to_be_bytes());
    hasher.write(&id.to_be_bytes());
    // It makes every message longer than a token's, also with no user agent.
    hasher.write(&[signed as u8; 16]);
    hasher.write(user_agent);
    hasher.finish128().as_u128()
}

/// Its message is shorter than any that [`mac`] signs, so neither can stand for the other.
fn token_mac(key: &[u8; 16], token: &[u8; TOKEN_BYTES]) -> u128 {
    SipHasher24::new_with_key(key).hash(token).as_u128()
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

/// A value for [`PASS_NAME`] that stands for the puzzle's solution. It takes the secret that signs
/// cookies, and no work, so a simulation can afford a crowd.
pub fn seal(secret: &[u8], puzzle: &str, user_agent: &[u8]) -> Option<Cookie> {
    let [expiry, id, _] = numbers(puzzle.as_bytes())?;
    Some(Signer::new(secret, None).seal(Pass::of(expiry, id)?, user_agent))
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

    pub(super) fn visitor(&self, token: Token) -> Cookie {
        let (token, mut signed) = (token.to_bytes(), [0; TOKEN_BYTES + 16]);
        signed[..TOKEN_BYTES].copy_from_slice(&token);
        signed[TOKEN_BYTES..].copy_from_slice(&token_mac(&self.key, &token).to_be_bytes());
        Cookie::written(|text| URL_SAFE_NO_PAD.encode_slice(signed, text).unwrap_or_default())
    }

    pub(super) fn token(&self, text: &[u8], now: Moment) -> Option<Token> {
        let mut signed = [0; TOKEN_BYTES + 16];
        let len = URL_SAFE_NO_PAD.decode_slice(text, &mut signed).ok()?;
        let (token, given) = signed[..len].split_first_chunk()?;
        let given = u128::from_be_bytes(given.try_into().ok()?);
        let is_signed = self.keys().any(|key| token_mac(key, token) == given);
        Token::from_bytes(token, Stamp::of(now)).filter(|_| is_signed)
    }

    fn sign(&self, signed: Signed, pass: Pass, user_agent: &[u8]) -> Cookie {
        let mac = mac(&self.key, signed, pass, user_agent);
        Cookie::written(|mut text| {
            let room = text.len();
            // It has room for the longest numbers.
            _ = write!(text, "{:x}.{:x}.{mac:032x}", pass.expiry, pass.id);
            room - text.len()
        })
    }

    pub(super) fn puzzle(&self, pass: Pass, user_agent: &[u8]) -> Cookie {
        self.sign(Signed::Puzzle, pass, user_agent)
    }

    pub(super) fn seal(&self, pass: Pass, user_agent: &[u8]) -> Cookie {
        self.sign(Signed::Renewal, pass, user_agent)
    }

    pub(super) fn solution(&self, text: &[u8], user_agent: &[u8], now: Moment) -> Option<Pass> {
        let checked = |signed, [expiry, id, given]: [u128; 3]| {
            Pass::of(expiry, id).filter(|pass| {
                now.unix_seconds() < pass.expiry
                    && self.keys().any(|key| mac(key, signed, *pass, user_agent) == given)
            })
        };
        if let Some(sealed) = numbers(text) {
            return checked(Signed::Renewal, sealed);
        }
        let [expiry, id, mac, nonces @ ..] = numbers::<{ 3 + PUZZLE_PARTS as usize }>(text)?;
        let solves = |(index, nonce)| u32::try_from(nonce).is_ok_and(|it| solves(mac, index, it));
        checked(Signed::Puzzle, [expiry, id, mac]).filter(|_| (0..).zip(nonces).all(solves))
    }
}
