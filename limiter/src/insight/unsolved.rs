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
    /// For one that the line has let in, and for each later page of such a visitor.
    pub(crate) fn note_page(&mut self, is_first: bool, now: Moment) {
        let pages = if is_first { &mut self.first_pages } else { &mut self.later_pages };
        pages.add(1.0, MEMORY, now);
    }

    pub(crate) fn are_people(&self, now: Moment) -> bool {
        self.later_pages.sum(MEMORY, now) > 1.0 + LATER_PAGES * self.first_pages.sum(MEMORY, now)
    }
}
