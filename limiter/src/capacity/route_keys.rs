//! Which requests are alike enough to share a learned cost.

use std::hash::Hasher;

use crate::request::own_url::OwnUrl;
use crate::request::{Request, is_id};
use crate::{Seed, Tag};

const MAX_SEGMENTS: usize = 6;
const MAX_PARAMETERS: usize = 16;

/// A request's route, from fine to coarse: with its parameters' names, by path, and by its
/// first segment and file type.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RouteKeys([u64; 3]);

/// Stands for every route that has not been seen before.
pub(super) const UNSEEN: u64 = 1;

impl RouteKeys {
    pub(crate) fn of(request: &Request, seed: &Seed) -> Self {
        let mut hasher = Tag::hasher();
        hasher.write(request.head.method().as_bytes());
        let (root, mut first) = (hasher, None);
        for segment in request.path().split(|byte| *byte == b'/').skip(1).take(MAX_SEGMENTS) {
            hasher.write(if is_id(segment) { b"*" } else { segment });
            hasher.write_u8(b'/');
            first = first.or(Some(hasher));
        }
        let path = hasher.finish();
        let mut from_end = request.path().rsplit(|byte| *byte == b'/');
        let mut name = from_end.next().unwrap_or_default().rsplit(|byte| *byte == b'.');
        let mut section = first.unwrap_or(root);
        if let (Some(file_type), Some(_)) = (name.next(), name.next()) {
            // Files at the top of a site share no first segment.
            section = if from_end.count() > 1 { section } else { root };
            section.write(file_type);
        }
        for parameter in OwnUrl::other_parameters(request.head).take(MAX_PARAMETERS) {
            hasher.write(parameter.split('=').next().unwrap_or_default().as_bytes());
            hasher.write_u8(b'&');
        }
        let whole = request.head.query().map_or(path, |_| hasher.finish());
        Self([whole, path, section.finish()].map(|hash| seed.slot(Tag(hash)).max(UNSEEN + 1)))
    }

    pub(crate) fn finest(self) -> u64 {
        self.0[0]
    }

    pub(super) fn coarsest(self) -> u64 {
        self.0[2]
    }

    pub(super) fn distinct(self) -> impl Iterator<Item = u64> {
        let [whole, path, section] = self.0;
        [Some(whole), (path != whole).then_some(path), (section != path).then_some(section)]
            .into_iter()
            .flatten()
    }
}
