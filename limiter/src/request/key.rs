//! Which bucket of a limit a request spends from.

use std::hash::Hasher;
use std::net::IpAddr;

use http::HeaderName;

use super::client::{Identifier, header_name};
use super::fingerprint::write_fingerprint;
use super::{HashedKey, Request, Seed, Tag};
use crate::plan::{Dimension, Key, PlanError};

#[derive(Debug)]
pub(crate) struct Keyer(Vec<Part>);

#[derive(Debug)]
enum Part {
    Dimension(Dimension),
    Header(HeaderName),
    Query(String),
    Cookie(String),
}

impl Keyer {
    pub(crate) fn new(key: &Key) -> Result<Self, PlanError> {
        let mut parts: Vec<_> = key.per.iter().copied().map(Part::Dimension).collect();
        for name in &key.headers {
            parts.push(Part::Header(header_name(name)?));
        }
        parts.extend(key.query.iter().cloned().map(Part::Query));
        parts.extend(key.cookies.iter().cloned().map(Part::Cookie));
        Ok(Self(parts))
    }

    pub(crate) fn key(&self, request: &Request, identifier: &Identifier, seed: &Seed) -> HashedKey {
        let exact = match self.0[..] {
            [] => seed.slot(Tag::EVERYONE),
            [Part::Dimension(Dimension::Ip)] => request.key.exact,
            _ => seed.slot(self.hash(request, identifier)),
        };
        HashedKey { exact }
    }

    fn hash(&self, request: &Request, identifier: &Identifier) -> Tag {
        let mut hasher = Tag::hasher();
        for part in &self.0 {
            let parameter;
            let value = match part {
                Part::Dimension(Dimension::Ip) => None,
                Part::Dimension(Dimension::Session) => {
                    match (identifier.unverified_session(request), request.verified) {
                        (None, Some(bearer)) => {
                            hasher.write_u8(1);
                            hasher.write_u64(bearer.identity.0);
                            continue;
                        }
                        (session, _) => session,
                    }
                }
                Part::Dimension(Dimension::Path) => Some(request.path()),
                Part::Dimension(Dimension::Fingerprint) => {
                    write_fingerprint(request, &mut hasher);
                    continue;
                }
                Part::Header(name) => request.header(name),
                Part::Cookie(name) => request.cookie(name),
                Part::Query(name) => {
                    parameter = request.query(name).find(|value| !value.is_empty());
                    parameter.as_deref().map(str::as_bytes)
                }
            };
            // Callers who send no value are neither pooled nor let off: the address stands in.
            match value {
                Some(value) => write_text(value, &mut hasher),
                None => write_address(request.subscriber, &mut hasher),
            }
        }
        Tag::of_hashed(&hasher)
    }
}

pub(super) fn write_text(text: &[u8], hasher: &mut impl Hasher) {
    hasher.write_u8(0);
    hasher.write_u64(text.len() as u64);
    hasher.write(text);
}

fn write_address(address: IpAddr, hasher: &mut impl Hasher) {
    match address {
        IpAddr::V4(address) => hasher.write_u64(u64::from(address.to_bits()) << 8 | 4),
        IpAddr::V6(address) => {
            hasher.write_u8(6);
            hasher.write_u128(address.to_bits());
        }
    }
}
