//! The line for crowds: newcomers get in by order of arrival, as fast as those inside leave room.
//!
//! A visitor's cookie holds when they came. The [`Census`] gives the time that is now being served,
//! and each visitor's place. The [`Door`] gives the pace. Each tier has a line of its own, and never
//! goes ahead of a higher one's.

mod census;
mod door;
mod surge;

use std::time::Duration;

use self::census::Expected;
pub use self::census::{Census, MAX_COHORTS, Waiters};
use self::door::{CALLED, Door, LOWER_SHARE};
pub(crate) use self::door::{Inside, Part, Room};
use crate::Moment;
use crate::class::{Crowding, Footing, Newcomer, Tier};
use crate::limits::refusal::{PlaceInLine, Stub};
use crate::plan::Stamp;
use crate::table::Table;
use crate::visitors::VISIT_LASTS;

const MAX_USED_PLACES: usize = 1 << 16;
/// The operator speaks once a second.
const NEWS_HOLDS: Duration = Duration::from_secs(3);
/// Seconds for which a place that was just used may still be shown by another tab of its visitor.
const OTHER_TABS: f64 = 10.0;
/// A page reloads after this share of its wait, within these seconds.
const RELOAD_SHARE: f64 = 0.2;
const RELOAD_AFTER: (f64, f64) = (1.0, 30.0);
/// So few who wait are no line.
const FEWEST: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Call {
    /// The line has no say, and the queue decides.
    Open,
    Turn,
    Wait,
}

/// Whether those inside leave no room for a newcomer, whose tier has a line or has none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fullness {
    pub(crate) with_line: bool,
    pub(crate) with_no_line: bool,
    /// It is so with hurried visitors counted too. They may be bots, so they only slow the line.
    pub(crate) is_tight: bool,
}

#[derive(Debug)]
pub(crate) struct Line {
    expected: [Expected; Tier::ALL.len()],
    door: Door,
    /// When each name or solution had its turn.
    used: Table<Moment>,
    own: Census,
    is_told: bool,
    /// That of all pods, and until when it is believed.
    heard: (Census, Moment),
    /// The pods that share the visitors, where only this one's are counted.
    pods: f64,
    /// The highest tier that has a line.
    top: Option<Tier>,
    /// The highest in which enough wait for one. It has none while they leave before their turn.
    crowded: Option<Tier>,
    /// For that tier and each lower one: those who came by then are called.
    serving: [Stamp; Tier::ALL.len()],
    reviewed_at: Moment,
}

impl Line {
    pub(crate) fn new(now: Moment) -> Self {
        Self {
            expected: Default::default(),
            door: Door::default(),
            used: Table::new(MAX_USED_PLACES),
            own: Census::default(),
            is_told: true,
            heard: Default::default(),
            pods: 1.0,
            top: None,
            crowded: None,
            serving: Default::default(),
            reviewed_at: now,
        }
    }

    pub(crate) fn top(&self) -> Option<Tier> {
        self.top
    }

    pub(crate) fn crowded(&self) -> Option<Tier> {
        self.crowded
    }

    /// There is a line, or visitors come so fast that there has to be one.
    pub(crate) fn is_needed(&self) -> bool {
        self.top.is_some() || self.door.is_outrun()
    }

    pub(crate) fn has_surge(&self) -> bool {
        self.door.surge.lasts()
    }

    /// The census in force, and how many visitors each one in it stands for.
    fn census(&self, now: Moment) -> (&Census, f64) {
        let is_heard = now < self.heard.1 && self.heard.0.count() > self.own.count() / 2.0;
        if is_heard { (&self.heard.0, 1.0) } else { (&self.own, self.pods) }
    }

    pub(crate) fn hear(&mut self, census: Census, now: Moment) {
        self.heard = (census, now + NEWS_HOLDS);
        self.follow_census(now);
    }

    /// This pod's own, once after each review in which it or its peers had anyone waiting.
    pub(crate) fn take_census(&mut self) -> Option<Census> {
        let matters = !self.own.is_empty() || self.reviewed_at < self.heard.1;
        (!std::mem::replace(&mut self.is_told, true) && matters).then(|| self.own.clone())
    }

    pub(crate) fn is_due(&self, now: Moment) -> bool {
        now.unix_seconds() > self.reviewed_at.unix_seconds()
    }

    pub(crate) fn review(&mut self, room: Room, inside: Inside, pods: u32, now: Moment) {
        let elapsed = now.seconds_since(std::mem::replace(&mut self.reviewed_at, now)).max(1e-3);
        self.door.review(room, self.top.map(|_| inside), elapsed, now);
        (self.pods, self.is_told) = (pods.max(1).into(), false);
        self.own = Census {
            tiers: self.expected.each_mut().map(|tier| tier.survey(elapsed, now)),
            pace: self.door.pace(),
            window: self.door.window(),
            stretch: self.door.stretch,
        };
        self.follow_census(now);
    }

    fn follow_census(&mut self, now: Moment) {
        let (Census { tiers, window, stretch, .. }, _) = self.census(now);
        let highest = |window: f64| {
            let least = (window / CALLED).max(FEWEST);
            Tier::ALL.into_iter().rev().find(|tier| tiers[*tier as usize].count() > least)
        };
        let (crowded, window) = (highest(*window), window * stretch.max(1.0));
        let top = highest(window);
        let (mut serving, mut latest) = (self.serving, Stamp::of(now));
        for tier in Tier::ALL.into_iter().rev().filter(|tier| Some(*tier) <= top) {
            let window = if Some(tier) == top { window } else { window * LOWER_SHARE + 1.0 };
            let own = tiers[tier as usize].time_of(window).unwrap_or(latest);
            serving[tier as usize] = if own.seconds_since(latest) < 0.0 { own } else { latest };
            if Some(tier) == top {
                latest = own;
            }
        }
        (self.top, self.crowded, self.serving) = (top, crowded, serving);
    }

    /// For a request that goes to the app and is part of a visit.
    pub(crate) fn note_work(&mut self, part: Part, is_hurried: bool, seconds: f64) {
        self.door.note_work(part, is_hurried, seconds);
    }

    /// The work of a page and its assets, over the page's own.
    pub(crate) fn with_assets(&self) -> f64 {
        self.door.with_assets()
    }

    pub(crate) fn note_visitors(&mut self, count: f64) {
        self.door.note_visitors(count);
    }

    pub(crate) fn note_arrival(&mut self) {
        self.door.note_arrival();
    }

    /// The seconds since it had its turn, if its visit would still last.
    fn used(&self, key: Option<u64>, now: Moment) -> Option<f64> {
        Some(now.seconds_since(*self.used.get(key?)?)).filter(|since| *since < VISIT_LASTS)
    }

    /// Whether it is a visitor whom this pod's line has let in.
    pub(crate) fn has_let_in(&self, name: Option<u64>, now: Moment) -> bool {
        self.used(name, now).is_some()
    }

    /// One solution earns one place.
    fn tier(&self, who: &Newcomer, now: Moment) -> Tier {
        if self.used(who.solution, now).is_some() { who.tier.min(Tier::Renders) } else { who.tier }
    }

    /// `is_of_people` unless those in line seem to be a crawler's browsers.
    pub(crate) fn call(
        &mut self,
        footing: &Footing,
        is_full: Fullness,
        is_of_people: bool,
        now: Moment,
    ) -> Call {
        let who = match footing {
            Footing::Beside(tier) if Some(*tier) <= self.top => return Call::Wait,
            Footing::Outside(who) => who,
            _ => return Call::Open,
        };
        let tier = self.tier(who, now);
        self.expected[tier as usize].note_return(who.was_expected);
        // A quiet page leads past a crawler, and never past people.
        let is_other_kind = !is_of_people && who.crowding == Some(Crowding::Light);
        if is_other_kind && self.top == Some(tier) && tier == Tier::Renders {
            let is_turn = !is_full.with_no_line && self.door.borrow_turn(now);
            return if is_turn { Call::Turn } else { Call::Wait };
        }
        let Some(top) = self.top.filter(|top| tier <= *top) else {
            // It passes a lower tier's line, but not the pace that the app can bear.
            let borrows = self.top.is_some() && !is_full.with_no_line;
            let has_turn = borrows && self.door.borrow_turn(now);
            let waits = is_full.with_no_line || !has_turn && self.top >= Some(Tier::Renders);
            return if tier > Tier::Calls && waits { Call::Wait } else { Call::Open };
        };
        let Some(came) = who.came else {
            // A program that keeps no cookie has no way into the line, so only a flood of them is held.
            let is_held =
                tier > Tier::Calls || who.crowding == Some(Crowding::Flood) && top >= Tier::Renders;
            return if is_held { Call::Wait } else { Call::Open };
        };
        if is_full.with_line {
            self.door.close(now);
        }
        let is_turn = self.serving[tier as usize].seconds_since(came) >= 0.0
            && self.used(who.name, now).is_none()
            && !is_full.with_line
            && self.door.take_turn(tier < top, is_full.is_tight, now);
        if !is_turn {
            return Call::Wait;
        }
        for key in [who.name, who.solution].into_iter().flatten() {
            *self.used.entry(key, |at| VISIT_LASTS - now.seconds_since(*at)) = now;
        }
        Call::Turn
    }

    /// For a newcomer who is turned away: what their cookie is to say, and their place if there is a line.
    pub(crate) fn turn_away(
        &mut self,
        who: &Newcomer,
        arrived: Moment,
        now: Moment,
    ) -> (Stub, Option<PlaceInLine>) {
        match self.used(who.name, now) {
            Some(..OTHER_TABS) => return (Stub::Untouched, None),
            Some(_) => return (Stub::Anew, None),
            None => {}
        }
        let (tier, came) = (self.tier(who, now), who.came.unwrap_or(Stamp::of(arrived)));
        // A browser's first page is followed by a climb to its tier.
        let place = self.place(tier, came, now).filter(|_| who.is_back || tier == Tier::Calls);
        let is_counted = who.came.is_some() && (who.is_back || place.is_some());
        let seconds = place.map_or(who.reload_after, |place| place.reload_after);
        if is_counted {
            let due = now + Duration::from_secs(seconds.into());
            self.expected[tier as usize].add(came, who.weight, due);
        }
        (Stub::Waits { came: Some(came), expected_in: if is_counted { seconds } else { 0 } }, place)
    }

    fn place(&self, tier: Tier, came: Stamp, now: Moment) -> Option<PlaceInLine> {
        let top = self.top.filter(|top| tier <= *top)?;
        let (Census { tiers, pace, .. }, scale) = self.census(now);
        let wait_in = |tier: Tier, pace: f64| {
            let ahead = tiers[tier as usize].expected_ahead_of(came, Stamp::of(now));
            (ahead, tiers[tier as usize].time_for(ahead, pace))
        };
        let (mut ahead, mut seconds) = wait_in(top, *pace);
        if tier < top {
            let own = wait_in(tier, pace * LOWER_SHARE);
            (ahead, seconds) = (ahead + own.0, seconds.max(own.1));
        }
        let is_called = tier == top && self.serving[tier as usize].seconds_since(came) >= 0.0;
        let longest = if is_called { CALLED } else { RELOAD_AFTER.1 };
        Some(PlaceInLine {
            number: ((ahead * scale).round() as u32).max(1),
            seconds: (seconds.ceil() as u32).max(1),
            reload_after: (RELOAD_SHARE * seconds).clamp(RELOAD_AFTER.0, longest) as u8,
        })
    }

    /// That of one who came now, in the highest tier that has a line.
    pub(crate) fn last_place(&self, now: Moment) -> Option<PlaceInLine> {
        self.place(self.top?, Stamp::of(now), now)
    }
}
