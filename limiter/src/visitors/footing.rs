//! Where a request stands: its share of the queue, and whether it is inside a visit or before the line.
//!
//! Demand is in pages, beyond a reader's pace.

use super::arrival::{Arrival, FollowUp, Purpose};
use super::kinds::KindLoad;
use super::reply::RELOAD_AFTER;
use crate::capacity::{Kind, Quote};
use crate::class::{Class, Crowding, Footing, Lane, Newcomer, Rung, Tier};
use crate::plan::Priority;

/// A visit's allowance. Its forms get twice that, so that one who has hurried can still finish.
pub(super) const VISIT_PAGES: f64 = 12.0;
/// One who has asked for more may be a bot in a browser, and stands a tier lower. A visitor has
/// more slack than a newcomer, who needs only one page.
const HURRIED_NEWCOMER: f64 = 2.5;
pub(super) const HURRIED_VISITOR: f64 = 4.0;

pub(super) fn is_allowed(arrival: &Arrival, demand: f64) -> bool {
    demand <= if arrival.is_form { 2.0 * VISIT_PAGES } else { VISIT_PAGES }
}

/// What is known of a request whose caller is neither verified nor a regular.
pub(super) struct Facts<'a> {
    pub(super) arrival: &'a Arrival<'a>,
    pub(super) quote: &'a Quote,
    pub(super) rung: Rung,
    /// Its history or its solution makes it known.
    pub(super) is_known: bool,
    pub(super) is_new: bool,
    pub(super) priority: Priority,
    pub(super) demand: f64,
    pub(super) follow_up: Option<FollowUp>,
    /// By a page that was let in, and by anything that its address was let in for.
    pub(super) has_visit: bool,
    pub(super) address_has_visit: bool,
    /// `None` in calm times, and for one who has a visit.
    pub(super) kind: Option<KindLoad>,
    /// Seconds since this pod saw its cookie's name.
    pub(super) unseen_for: f64,
}

impl Facts<'_> {
    pub(super) fn place(&self) -> (Class, Lane, Footing) {
        let Self { arrival, rung, demand, .. } = *self;
        let class = if self.is_known { Class::Known } else { Class::Unknown };
        let is_allowed = is_allowed(arrival, demand);
        let is_paced = !self.is_over(HURRIED_VISITOR);
        let in_calls = (class, Lane::Calls, Footing::Inside { is_paced: false });
        let footing = match self.has_visit {
            // It has waited in a lower tier, and goes before no other visitor.
            true if self.follow_up == Some(FollowUp::Redirect(true)) && self.is_like_crawler() => {
                return (class, Lane::Cookie, Footing::Inside { is_paced: false });
            }
            true if rung >= Rung::Renders && is_allowed => {
                return (class, Lane::Visit, Footing::Inside { is_paced });
            }
            true if rung == Rung::Cookie && is_allowed && !arrival.can_wait => return in_calls,
            // One reload takes a browser to the rung that its visit needs.
            true if rung < Rung::Renders && is_paced => Footing::Beside(Tier::Renders),
            true => Footing::Beside(Tier::of(rung)),
            false if arrival.can_wait => Footing::Outside(self.newcomer(self.newcomers_tier())),
            false if self.is_known || self.follow_up.is_some() => Footing::Free,
            false if self.address_has_visit && is_allowed => return in_calls,
            false if self.kind.is_none_or(|kind| kind.crowding == Crowding::Light) => Footing::Free,
            false => Footing::Outside(self.newcomer(Tier::Calls)),
        };
        (class, self.lane(), footing)
    }

    fn lane(&self) -> Lane {
        // A lane of its own would put it ahead of those whom the policy prefers.
        let by_kind = self.priority != Priority::Low
            && (self.arrival.is_anonymous || is_allowed(self.arrival, self.demand));
        let crowding = self.kind.filter(|_| by_kind).map(|kind| kind.crowding);
        let [is_light, is_heavy] =
            [Crowding::Light, Crowding::Heavy].map(|it| crowding == Some(it));
        match (self.rung, self.arrival.purpose) {
            (Rung::Solved, _) if self.is_known => Lane::Solved,
            (Rung::History, _) => Lane::Paced,
            (Rung::Nothing | Rung::Cookie, _) if is_light && !self.arrival.can_wait => {
                Lane::LightCall
            }
            (Rung::Nothing, _) if is_light => Lane::LightPage,
            (Rung::Nothing, Purpose::Other) if self.quote.kind == Kind::Cheap => Lane::Cheap,
            (Rung::Nothing, Purpose::Other) if !self.is_new => Lane::Program,
            (Rung::Nothing, Purpose::Other) if is_heavy => Lane::HeavyCall,
            (Rung::Nothing, _) if self.is_new => Lane::New,
            (Rung::Nothing, _) => Lane::Returning,
            (Rung::Cookie, _) => Lane::Cookie,
            _ => Lane::Renders,
        }
    }

    /// One costly page does not put it over.
    fn is_over(&self, pages: f64) -> bool {
        self.demand > pages + (self.quote.pages.sqrt() - 1.0).max(0.0)
    }

    /// Where nothing else tells browsers apart, those that want a costly page are the likelier to be crawlers.
    fn is_like_crawler(&self) -> bool {
        matches!(self.quote.kind, Kind::Costly | Kind::Long) && self.rung < Rung::Solved
    }

    fn newcomers_tier(&self) -> Tier {
        match Tier::of(self.rung) {
            _ if self.is_like_crawler() => Tier::Cookie,
            tier if self.is_over(HURRIED_NEWCOMER) => tier.lower(),
            tier => tier,
        }
    }

    fn newcomer(&self, tier: Tier) -> Newcomer {
        let Arrival { caller, is_browser, .. } = *self.arrival;
        let (name, token) = caller.token.unzip();
        let expected_in = f64::from(token.map_or(0, |token| token.expected_in));
        // One who reloads early is still expected from the last time.
        let weight = (self.unseen_for / expected_in.max(1.0)).min(1.0);
        let came = token.and_then(|token| token.came);
        Newcomer {
            tier,
            name,
            solution: (caller.rung == Rung::Solved).then_some(caller.client),
            came,
            is_back: match tier {
                Tier::Calls => is_browser && came.is_some(),
                _ => self.follow_up == Some(FollowUp::Reload),
            },
            reload_after: token
                .and_then(|it| RELOAD_AFTER.get(usize::from(it.tries)).copied())
                .unwrap_or(1),
            weight,
            was_expected: if expected_in > 0.0 { weight } else { 0.0 },
            crowding: self.kind.map(|kind| kind.crowding),
        }
    }
}
