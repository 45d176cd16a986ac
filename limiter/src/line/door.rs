//! How fast newcomers are let in. Each brings a whole visit's work, most of it later.
//!
//! Work is in seconds of a seat.

use super::surge::Surge;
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
/// Hurried visitors add no more than this share to it.
const MOST_HURRIED: f64 = 0.5;
/// Slightly more are let in than fit, so that a visit that is thought too dear leaves no time unused.
const EAGERNESS: f64 = 1.1;
/// An app shows what more it can do only when it is given more. So the pace grows by this factor in
/// each second that nobody inside has to wait, up to so many times. It falls as soon as they do.
const GAIN: (f64, f64) = (1.015, 4.0);
const LOSS: f64 = 0.9;
/// A crowd is so many times the visitors that fit and that usually come, for more than so many seconds.
const RUSH: f64 = 2.0;
const RUSH_LASTS: f64 = 4.5;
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
    /// The most that it could do. `None` unless it is full now.
    pub(crate) ceiling: Option<f64>,
}

/// How those who have been let in fare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inside {
    /// None of them waits.
    Idle,
    Busy,
    /// They leave no room.
    Full,
}

/// Of a visit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Page,
    Asset,
    Call,
}

/// Stands for any part, where the visitor is far ahead of a reader's pace and may be a bot.
const HURRIED: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Door {
    /// Since the last review.
    new_work: [f64; 4],
    new_visitors: f64,
    /// Visitors who are not counted yet, since their work is still to come.
    lagging: f64,
    work: [f64; 4],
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
    /// See [`Census::stretch`](super::Census::stretch).
    pub(super) stretch: f64,
    /// The factor by which more are let in, while the app has room all the same.
    gain: f64,
    /// Since the last review, whether or not they were let in.
    arrivals: f64,
    /// In seconds, while the app has been full.
    rushed_for: f64,
    pub(super) surge: Surge,
}

impl Door {
    pub(super) fn note_work(&mut self, part: Part, is_hurried: bool, work: f64) {
        self.new_work[if is_hurried { HURRIED } else { part as usize }] += work;
        self.new_steps += f64::from(part != Part::Asset);
    }

    pub(super) fn with_assets(&self) -> f64 {
        const MOST: f64 = 4.0;
        let [pages, assets, ..] = self.work;
        (1.0 + assets / pages.max(f64::MIN_POSITIVE)).min(MOST)
    }

    pub(super) fn note_visitors(&mut self, count: f64) {
        self.new_visitors += count;
    }

    pub(super) fn note_arrival(&mut self) {
        self.arrivals += 1.0;
    }

    fn refill(&mut self, now: Moment) {
        let elapsed = now.seconds_since(std::mem::replace(&mut self.refilled_at, now));
        self.turns = (self.turns + elapsed * self.rate).min(self.most_turns());
    }

    fn most_turns(&self) -> f64 {
        SAVED * self.rate.max(1.0)
    }

    /// `is_tight` halves the pace.
    pub(super) fn take_turn(&mut self, is_lower: bool, is_tight: bool, now: Moment) -> bool {
        self.refill(now);
        let has_turn = self.turns >= 1.0 && (!is_lower || self.lower_turns >= 1.0);
        if has_turn {
            self.turns -= 1.0 + f64::from(is_tight);
            self.lower_turns =
                (self.lower_turns + if is_lower { -1.0 } else { LOWER_SHARE }).min(SAVED);
        }
        has_turn
    }

    /// Turns that were saved while there was no room would all be used at once.
    pub(super) fn close(&mut self, now: Moment) {
        self.refill(now);
        self.turns = self.turns.min(1.0);
    }

    /// For one who passes the line. Those in it get no turn until it is paid back.
    pub(super) fn borrow_turn(&mut self, now: Moment) -> bool {
        self.refill(now);
        let has_turn = self.turns > -BORROWED * self.rate.max(1.0);
        self.turns -= f64::from(has_turn);
        has_turn
    }

    /// `inside` is `None` where there is no line.
    pub(super) fn review(&mut self, room: Room, inside: Option<Inside>, elapsed: f64, now: Moment) {
        self.refill(now);
        let is_unused =
            inside.is_some_and(|it| it != Inside::Full) && self.turns >= self.most_turns();
        let change = match inside {
            Some(Inside::Idle) if !is_unused => GAIN.0,
            Some(Inside::Idle | Inside::Busy) => 1.0,
            Some(Inside::Full) | None => LOSS,
        };
        self.gain = (self.gain * change).clamp(1.0, GAIN.1);
        self.stretch = (self.stretch * if is_unused { 2.0 } else { 0.8 }).clamp(1.0, 1e6);

        let (work, kept) = (std::mem::take(&mut self.new_work), fade(elapsed, MEMORY));
        self.lagging += std::mem::take(&mut self.new_visitors);
        let counted = self.lagging * (1.0 - fade(elapsed, LAG));
        self.lagging -= counted;
        self.work = std::array::from_fn(|part| self.work[part] * kept + work[part]);
        self.visitors = self.visitors * kept + counted;
        let visitors = self.visitors.max(1.0);
        let [pages, assets, calls, hurried] = self.work;
        let paced = pages + assets + calls;
        let cost = ((paced + hurried.min(MOST_HURRIED * paced)) / visitors)
            .clamp(room.page, MOST_PAGES * room.page);
        self.rate = EAGERNESS * self.gain * room.rate / cost;
        self.surge.review(self.arrivals, elapsed);
        let arrivals = std::mem::take(&mut self.arrivals) / elapsed;
        let is_rush = |most: &f64| arrivals > RUSH * (most / cost).max(visitors / MEMORY);
        self.rushed_for = match room.ceiling {
            Some(most) => {
                (self.rushed_for + if is_rush(&most) { elapsed } else { -elapsed }).max(0.0)
            }
            None => 0.0,
        };

        let steps = std::mem::take(&mut self.new_steps);
        self.steps = self.steps * kept + steps;
        self.stood = inside.map_or(0.0, |_| self.stood + elapsed);
        let memory = (self.stood / 2.0).clamp(RECENT.0, RECENT.1);
        self.recent_steps += (steps / elapsed - self.recent_steps) * (1.0 - fade(elapsed, memory));
        self.length = (self.steps / visitors).max(1.0);
        // In a crowd's first minutes, many have been let in whose steps are still to come.
        self.usual_length +=
            (self.length - self.usual_length) * (1.0 - fade(elapsed, MEMORY / 2.0));
    }

    /// Most of a visit's work comes later, so a crowd shows here long before it does in the queue.
    pub(super) fn is_outrun(&self) -> bool {
        self.rushed_for > RUSH_LASTS
    }

    /// Newcomers a second, as the app has lately gone.
    pub(super) fn pace(&self) -> f64 {
        (self.recent_steps / self.length.max(self.usual_length)).max(self.rate / 16.0)
    }

    pub(super) fn window(&self) -> f64 {
        CALLED * self.rate.max(1.0)
    }
}
