//! Which requests are alike enough to share a learned cost.

use std::hash::Hasher;

use crate::request::Request;
use crate::{Seed, Tag};

const MAX_SEGMENTS: usize = 6;
const MAX_PARAMETERS: usize = 16;

/// A request's route, from fine to coarse: with its parameters' names, by path, by first segment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RouteKeys([u64; 3]);

/// Stands for every route that has not been seen before.
pub(super) const UNSEEN: u64 = 1;

/// The routes of the latest URLs. Working one out takes several hashes, and URLs repeat.
#[derive(Debug)]
pub(crate) struct RecentRoutes(Box<[(u64, RouteKeys); 256]>);

impl Default for RecentRoutes {
    fn default() -> Self {
        Self(Box::new([Default::default(); 256]))
    }
}

impl RecentRoutes {
    #[inline(always)]
    pub(crate) fn get(&mut self, url: u64, work_out: impl FnOnce() -> RouteKeys) -> RouteKeys {
        let entry = &mut self.0[usize::from(url as u8)];
        if entry.0 != url || url == 0 {
            *entry = (url, work_out());
        }
        entry.1
    }
}

impl RouteKeys {
    pub(crate) fn of(request: &Request, seed: &Seed) -> Self {
        let mut hasher = Tag::hasher();
        hasher.write(request.head.method().as_bytes());
        let mut first = None;
        for segment in request.path().split(|byte| *byte == b'/').skip(1).take(MAX_SEGMENTS) {
            let digits = segment.iter().filter(|byte| byte.is_ascii_digit()).count();
            let is_id = digits > 0 && (digits == segment.len() || segment.len() >= 8);
            hasher.write(if is_id { b"*" } else { segment });
            hasher.write_u8(b'/');
            first = first.or_else(|| Some(hasher.finish()));
        }
        let path = hasher.finish();
        let query = request.head.query();
        for parameter in query.iter().flat_map(|query| query.split('&')).take(MAX_PARAMETERS) {
            hasher.write(parameter.split('=').next().unwrap_or_default().as_bytes());
            hasher.write_u8(b'&');
        }
        let whole = query.map_or(path, |_| hasher.finish());
        Self([whole, path, first.unwrap_or(path)].map(|hash| seed.slot(Tag(hash)).max(UNSEEN + 1)))
    }

    pub(super) fn finest(self) -> u64 {
        self.0[0]
    }

    pub(super) fn coarsest(self) -> u64 {
        self.0[2]
    }

    pub(super) fn distinct(self) -> impl Iterator<Item = u64> {
        let [whole, path, first] = self.0;
        [Some(whole), (path != whole).then_some(path), (first != path).then_some(first)]
            .into_iter()
            .flatten()
    }
}
