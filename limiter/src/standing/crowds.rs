//! What many clients have in common: a fingerprint, a network, the URLs that they ask for.
//!
//! Counts are kept in fixed cells that keys share, so no number of keys takes more memory.

use std::time::Duration;

use crate::Moment;
use crate::fading::{Fading, NEARLY_NONE};
use crate::looks::Looks;

const CELLS: usize = 1024;
const URLS: usize = 1 << 14;
/// Seconds.
const MEMORY: f64 = 0.5;
/// Strangers with something in common are a crowd above this share of the pod's rate.
const CROWDED: f64 = 0.25;
/// Requests, so that a small pod does not take one page load for a crowd.
const SMALLEST_CROWD: f64 = 40.0;
/// A crowded fingerprint floods when its share of traffic is this many times its calm share.
const SURGE: f64 = 4.0;
/// Calm requests that are all fingerprinted. After them one in `SAMPLE_EVERY` is, and in a very
/// busy pod one each `SAMPLE_GAP`.
const FIRST_SAMPLES: u64 = 256;
const SAMPLE_EVERY: u64 = 16;
const SAMPLE_GAP: Duration = Duration::from_millis(2);
const HALVE_AT: u32 = 4096;

#[derive(Debug)]
pub(super) struct Crowds {
    /// Strangers' requests under pressure.
    strangers: Fading,
    by_fingerprint: Box<[Fading]>,
    by_network: Box<[Fading]>,
    calm_requests: u64,
    calm_samples: u32,
    next_sample: Moment,
    calm_by_fingerprint: Box<[u16]>,
    /// Tags of URLs that were served lately.
    urls: Box<[u16]>,
    /// The share of calm requests whose URL was not among them.
    calm_novelty: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Company {
    /// How many of its fingerprint and its network are crowds.
    pub(super) crowds: u8,
    pub(super) fingerprint_floods: bool,
}

impl Default for Crowds {
    fn default() -> Self {
        Self {
            strangers: Fading::default(),
            by_fingerprint: vec![Fading::default(); CELLS].into(),
            by_network: vec![Fading::default(); CELLS].into(),
            calm_requests: 0,
            calm_samples: 0,
            next_sample: Moment::default(),
            calm_by_fingerprint: vec![0; CELLS].into(),
            urls: vec![0; URLS].into(),
            calm_novelty: 0.0,
        }
    }
}

fn url_slot(url: u64) -> (usize, u16) {
    (url as usize % URLS, (url >> 48) as u16 | 1)
}

impl Crowds {
    #[inline(always)]
    pub(super) fn note_calm(
        &mut self,
        is_novel: bool,
        fingerprint: impl FnOnce() -> u64,
        now: Moment,
    ) {
        self.calm_requests += 1;
        let step = 1.0 / self.calm_requests.min(FIRST_SAMPLES) as f64;
        self.calm_novelty += (if is_novel { 1.0 } else { NEARLY_NONE } - self.calm_novelty) * step;
        let is_due = now >= self.next_sample && self.calm_requests.is_multiple_of(SAMPLE_EVERY);
        if self.calm_requests > FIRST_SAMPLES && !is_due {
            return;
        }
        self.next_sample = now + SAMPLE_GAP;
        self.calm_by_fingerprint[fingerprint() as usize % CELLS] += 1;
        self.calm_samples += 1;
        if self.calm_samples >= HALVE_AT {
            self.calm_samples /= 2;
            self.calm_by_fingerprint.iter_mut().for_each(|count| *count /= 2);
        }
    }

    pub(super) fn note_stranger(
        &mut self,
        Looks { fingerprint, network }: Looks,
        pod_rate: f64,
        now: Moment,
    ) -> Company {
        let cell = fingerprint as usize % CELLS;
        let all = self.strangers.add(1.0, MEMORY, now);
        let alike = self.by_fingerprint[cell].add(1.0, MEMORY, now);
        let near = self.by_network[network as usize % CELLS].add(1.0, MEMORY, now);
        let crowd = (pod_rate * CROWDED * MEMORY).max(SMALLEST_CROWD);
        // With no calm samples the share is 1, and no fingerprint can be said to have surged.
        let calm_share =
            f64::from(self.calm_by_fingerprint[cell] + 1) / f64::from(self.calm_samples + 1);
        Company {
            crowds: u8::from(alike > crowd) + u8::from(near > crowd),
            fingerprint_floods: alike > crowd && alike / all > calm_share * SURGE,
        }
    }

    pub(super) fn is_novel(&self, url: u64) -> bool {
        let (slot, tag) = url_slot(url);
        self.urls[slot] != tag
    }

    pub(super) fn note_served(&mut self, url: u64) {
        let (slot, tag) = url_slot(url);
        self.urls[slot] = tag;
    }

    /// Where real users ask for URLs that nobody else does, random ones mark no one.
    pub(super) fn urls_repeat(&self) -> bool {
        self.calm_novelty < 0.5
    }
}
