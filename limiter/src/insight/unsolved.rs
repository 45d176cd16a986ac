//! Whether browsers that leave the puzzle unsolved are people with no script, or a crawler.
//!
//! Nothing in one request tells. But people go on to a second page, and a crawler's browsers do not.

use crate::Moment;
use crate::fading::Fading;

/// In seconds.
const MEMORY: f64 = 20.0;
/// People ask for at least so many later pages for each first one.
const LATER_PAGES: f64 = 0.25;

#[derive(Debug, Default)]
pub(crate) struct Unsolved {
    first_pages: Fading,
    later_pages: Fading,
}

impl Unsolved {
    /// For one that this pod's line has let in.
    pub(crate) fn note_first_page(&mut self, now: Moment) {
        self.first_pages.add(1.0, MEMORY, now);
    }

    /// Of such a visitor, who asks for as many on each of the other `pods`.
    pub(crate) fn note_later_page(&mut self, pods: u32, now: Moment) {
        self.later_pages.add(pods.max(1).into(), MEMORY, now);
    }

    pub(crate) fn are_people(&self, now: Moment) -> bool {
        self.later_pages.sum(MEMORY, now) > 1.0 + LATER_PAGES * self.first_pages.sum(MEMORY, now)
    }
}
