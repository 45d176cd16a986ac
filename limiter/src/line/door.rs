//! How fast newcomers are let in. Each brings a whole visit's work, most of it later.
//!
//! Work is in seconds of a seat.

use crate::Moment;
use crate::fading::fade;

/// Of the work and the visitors that a visit's cost is the quotient of.
const MEMORY: f64 = 120.0;
/// A visitor's work comes about so long after they did.
const LAG: f64 = 20.0;
/// Of the pages and calls that the app now gets through: at first, and once the line has stood so long.
const RECENT: (f64, f64) = (4.0, 60.0);
/// A visit is taken to cost no more than so many pages.
const MOST_PAGES: f64 = 64.0;
/// Slightly more are let in than fit, so that a visit that is thought too dear leaves no time unused.
const EAGERNESS: f64 = 1.1;
/// The turns that are saved up while nobody comes: of so many seconds, and at least so many.
const SAVED: f64 = 2.0;
/// The same for those that are lent.
const BORROWED: f64 = 4.0;
/// The oldest are called for so many seconds of turns at once.
pub(super) const CALLED: f64 = 3.0;
/// Lower tiers get so many turns for each one of the highest tier that has a line.
pub(super) const LOWER_SHARE: f64 = 1.0 / 32.0;

/// The size of the app.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    /// The work that it can do in a second.
    pub(crate) rate: f64,
    pub(crate) page: f64,
}

/// Of a visit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Page,
    Asset,
    Call,
}

#[derive(Debug, Default)]
pub(super) struct Door {
    /// Since the last review.
    new_work: [f64; 3],
    new_visitors: f64,
    /// Visitors who are not counted yet, since their work is still to come.
    lagging: f64,
    work: [f64; 3],
    visitors: f64,
    /// Pages and calls. Estimates go by these, since prices can be far off on a small pod.
    new_steps: f64,
    steps: f64,
    /// Per second.
    recent_steps: f64,
    /// Of a visit: now, and over a longer time.
    length: f64,
    usual_length: f64,
    /// The seconds for which there has been a line.
    stood: f64,
    /// Of turns, per second.
    rate: f64,
    turns: f64,
    lower_turns: f64,
    refilled_at: Moment,
    /// The factor by which more are called, while those who were do not come.
    stretch: f64,
}

impl Door {
    pub(super) fn note_work(&mut self, part: Part, work: f64) {
        self.new_work[part as usize] += work;
        self.new_steps += f64::from(part != Part::Asset);
    }

    pub(super) fn with_assets(&self) -> f64 {
        const MOST: f64 = 4.0;
        let [pages, assets, _] = self.work;
        (1.0 + assets / pages.max(f64::MIN_POSITIVE)).min(MOST)
    }

    pub(super) fn note_visitor(&mut self) {
        self.new_visitors += 1.0;
    }

    fn refill(&mut self, now: Moment) {
        let elapsed = now.seconds_since(std::mem::replace(&mut self.refilled_at, now));
        self.turns = (self.turns + elapsed * self.rate).min(self.most_turns());
    }

    fn most_turns(&self) -> f64 {
        SAVED * self.rate.max(1.0)
    }

    pub(super) fn take_turn(&mut self, is_lower: bool, now: Moment) -> bool {
        self.refill(now);
        let has_turn = self.turns >= 1.0 && (!is_lower || self.lower_turns >= 1.0);
        if has_turn {
            self.turns -= 1.0;
            self.lower_turns =
                (self.lower_turns + if is_lower { -1.0 } else { LOWER_SHARE }).min(SAVED);
        }
        has_turn
    }

    /// For one who passes the line. Those in it get no turn until it is paid back.
    pub(super) fn borrow_turn(&mut self, now: Moment) -> bool {
        self.refill(now);
        let has_turn = self.turns > -BORROWED * self.rate.max(1.0);
        self.turns -= f64::from(has_turn);
        has_turn
    }

    /// `is_full` is whether those inside leave no room, and `None` where there is no line.
    pub(super) fn review(&mut self, room: Room, is_full: Option<bool>, elapsed: f64, now: Moment) {
        self.refill(now);
        let is_unused = is_full == Some(false) && self.turns >= self.most_turns();
        self.stretch = (self.stretch * if is_unused { 2.0 } else { 0.8 }).clamp(1.0, 1e6);

        let (work, kept) = (std::mem::take(&mut self.new_work), fade(elapsed, MEMORY));
        self.lagging += std::mem::take(&mut self.new_visitors);
        let counted = self.lagging * (1.0 - fade(elapsed, LAG));
        self.lagging -= counted;
        self.work = std::array::from_fn(|part| self.work[part] * kept + work[part]);
        self.visitors = self.visitors * kept + counted;
        let visitors = self.visitors.max(1.0);
        let cost =
            (self.work.iter().sum::<f64>() / visitors).clamp(room.page, MOST_PAGES * room.page);
        self.rate = EAGERNESS * room.rate / cost;

        let steps = std::mem::take(&mut self.new_steps);
        self.steps = self.steps * kept + steps;
        self.stood = is_full.map_or(0.0, |_| self.stood + elapsed);
        let memory = (self.stood / 2.0).clamp(RECENT.0, RECENT.1);
        self.recent_steps += (steps / elapsed - self.recent_steps) * (1.0 - fade(elapsed, memory));
        self.length = (self.steps / visitors).max(1.0);
        // In a crowd's first minutes, many have been let in whose steps are still to come.
        self.usual_length +=
            (self.length - self.usual_length) * (1.0 - fade(elapsed, MEMORY / 2.0));
    }

    /// Newcomers a second, as the app has lately gone.
    pub(super) fn pace(&self) -> f64 {
        (self.recent_steps / self.length.max(self.usual_length)).max(self.rate / 16.0)
    }

    pub(super) fn window(&self) -> f64 {
        CALLED * self.rate.max(1.0) * self.stretch
    }
}
