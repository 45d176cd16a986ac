//! Who was hurt: what became of real users' pages, and of known programs' requests.
//!
//! The requests of one page may reach many pods. So a page is counted at the one request that
//! decides it, by what that request's cookie says, and pods' counts add up.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calls::CallLedger;
use super::unsolved::Unsolved;
use crate::Moment;
use crate::class::{Need, Rung};
use crate::load::State;
use crate::table::Table;

/// A page that takes longer, in seconds or in waiting pages, is lost on most people.
const PATIENCE: f64 = 5.0;
const MOST_WAITS: u8 = 3;
/// Seconds from a waiting page to its first reloads.
const RELOAD_AFTER: f64 = 1.0;
/// Seconds that a page is taken to need for its assets, many of which reach other pods.
const ASSETS_TIME: f64 = 0.8;
/// Visitors whose page has just lost an asset.
const MAX_BROKEN: usize = 1024;
/// Pages that the time before their assets is the mean of.
const PAGES_MEMORY: f64 = 8.0;
/// Refused strangers that the share of browsers among them is taken from.
const STRANGERS_MEMORY: f64 = 4096.0;
/// Seconds of an overload in which strangers show what they are, and that a count waits for one.
const SHOWN_AFTER: f64 = 5.0;
const SETTLED_AFTER: f64 = 15.0;

/// Pages are estimates, and so have fractions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Outcomes {
    /// Pages that came at once, with their assets.
    pub whole: f64,
    /// Pages that came after a waiting page, within about 5 s.
    pub delayed: f64,
    /// Pages that came later or never, failed in the app, or lost an asset.
    pub broken: f64,
    /// Requests of known API clients, and visitors' calls that belong to no page.
    pub api_served: f64,
    /// Those of them that found no room, or gave up waiting for it. What a named limit refuses is left out.
    pub api_refused: f64,
}

/// By rung.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Harm {
    pub nothing: Outcomes,
    pub cookie: Outcomes,
    pub renders: Outcomes,
    pub history: Outcomes,
    pub solved: Outcomes,
    pub verified: Outcomes,
}

impl Outcomes {
    pub fn pages(self) -> f64 {
        self.whole + self.delayed + self.broken
    }

    pub fn to_array(self) -> [f64; 5] {
        [self.whole, self.delayed, self.broken, self.api_served, self.api_refused]
    }

    pub fn from_array([whole, delayed, broken, api_served, api_refused]: [f64; 5]) -> Self {
        Self { whole, delayed, broken, api_served, api_refused }
    }

    fn join(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self::from_array(std::array::from_fn(|at| join(self.to_array()[at], other.to_array()[at])))
    }
}

impl AddAssign for Outcomes {
    fn add_assign(&mut self, other: Self) {
        *self = self.join(other, |a, b| a + b);
    }
}

impl Harm {
    pub const RUNGS: [&str; 6] = ["nothing", "cookie", "renders", "history", "solved", "verified"];

    pub fn to_array(self) -> [Outcomes; 6] {
        [self.nothing, self.cookie, self.renders, self.history, self.solved, self.verified]
    }

    pub fn from_array(
        [nothing, cookie, renders, history, solved, verified]: [Outcomes; 6],
    ) -> Self {
        Self { nothing, cookie, renders, history, solved, verified }
    }

    pub fn by_rung(self) -> impl Iterator<Item = (&'static str, Outcomes)> {
        Self::RUNGS.into_iter().zip(self.to_array())
    }

    pub fn total(self) -> Outcomes {
        let mut total = Outcomes::default();
        self.to_array().into_iter().for_each(|outcomes| total += outcomes);
        total
    }

    /// A count that has begun anew since gives zero.
    pub fn since(self, earlier: Self) -> Self {
        self.join(earlier, |now, then| (now - then).max(0.0))
    }

    fn join(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self::from_array(std::array::from_fn(|at| {
            self.to_array()[at].join(other.to_array()[at], &join)
        }))
    }
}

impl AddAssign for Harm {
    fn add_assign(&mut self, other: Self) {
        *self = self.join(other, |a, b| a + b);
    }
}

#[derive(Debug)]
pub(crate) struct Ledger {
    counts: [Outcomes; 6],
    pub(crate) calls: CallLedger,
    pub(crate) unsolved: Unsolved,
    /// Pages that were counted as served, and then lost an asset. The next ones make up for them.
    owed: [f64; 6],
    broken_at: Table<Moment>,
    /// Seconds that pages have lately taken before their assets. Those must fit in what is left.
    page_time: f64,
    /// Seconds that pages have lately waited before they were refused.
    refusal_time: f64,
    /// Strangers who were refused a page, and those of them who then showed themselves to be people.
    refused: f64,
    people: f64,
    /// Strangers' pages that were lost and are not counted yet, by rung, and since when.
    unsettled: Option<([f64; 6], Moment)>,
    /// When the pod was last seen with no overload.
    relieved_at: Moment,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            counts: Default::default(),
            calls: CallLedger::default(),
            unsolved: Unsolved::default(),
            owed: Default::default(),
            broken_at: Table::new(MAX_BROKEN),
            page_time: 0.0,
            refusal_time: 0.0,
            refused: 0.0,
            people: 0.0,
            unsettled: None,
            relieved_at: Moment::default(),
        }
    }
}

impl Ledger {
    pub(crate) const PATIENCE: f64 = PATIENCE;

    pub(crate) fn totals(&self) -> Harm {
        Harm::from_array(self.counts)
    }

    pub(crate) fn note_refused_stranger(&mut self) {
        let kept = if self.refused < STRANGERS_MEMORY { 1.0 } else { 0.5 };
        (self.refused, self.people) = (kept * self.refused + 1.0, kept * self.people);
    }

    pub(crate) fn note_refused_page(&mut self, waited: f64) {
        self.refusal_time += (waited - self.refusal_time) / PAGES_MEMORY;
    }

    pub(crate) fn note_person(&mut self) {
        self.people = (self.people + 1.0).min(self.refused);
    }

    /// What counts as a sign of a person has changed.
    pub(crate) fn forget_strangers(&mut self) {
        (self.refused, self.people) = (0.0, 0.0);
    }

    /// Of strangers.
    fn peoples_share(&self) -> f64 {
        (self.people + 1.0) / (self.refused + 1.0)
    }

    /// Counts strangers' lost pages once refusals have shown how many of them are people's, or will not.
    pub(crate) fn settle(&mut self, state: State, now: Moment) {
        if state != State::Overloaded {
            self.relieved_at = now;
        }
        let is_known = state == State::Calm || now.seconds_since(self.relieved_at) >= SHOWN_AFTER;
        let is_due = |it: &mut (_, Moment)| is_known || now.seconds_since(it.1) >= SETTLED_AFTER;
        if let Some((lost, _)) = self.unsettled.take_if(is_due) {
            let share = self.peoples_share();
            self.counts.iter_mut().zip(lost).for_each(|(it, lost)| it.broken += share * lost);
        }
    }

    /// `took` is the seconds to the end of the response, and `None` if it failed or was abandoned.
    pub(crate) fn note_answer(
        &mut self,
        need: Need,
        (rung, client): (Rung, u64),
        took: Option<f64>,
        now: Moment,
    ) {
        let before = match need {
            Need::Asset => self.page_time,
            Need::Page(waits) => f64::from(waits) * (RELOAD_AFTER + self.refusal_time),
            Need::StrangersPage | Need::Fetch | Need::Call(..) => 0.0,
        };
        let after = if need == Need::Asset { 0.0 } else { ASSETS_TIME };
        let is_good = took.is_some_and(|took| before + took + after <= PATIENCE);
        let (waits, pages) = match need {
            Need::Page(waits @ ..=MOST_WAITS) => (waits, 1.0),
            Need::StrangersPage => (0, self.peoples_share()),
            Need::Asset if !is_good => return self.lose_asset(rung, client, now),
            Need::Fetch | Need::Call(..) if took.is_none() => return,
            Need::Fetch => return self.counts[rung as usize].api_served += 1.0,
            Need::Call(priority, tenant) => {
                self.calls.note(priority, tenant, true, now);
                return self.counts[rung as usize].api_served += 1.0;
            }
            Need::Page(_) | Need::Asset => return,
        };
        let Some(took) = took.filter(|_| is_good) else {
            self.note_broken(client, now);
            return match need {
                Need::StrangersPage => {
                    self.unsettled.get_or_insert((Default::default(), now)).0[rung as usize] += 1.0
                }
                _ => self.counts[rung as usize].broken += pages,
            };
        };
        self.page_time += (before + took - self.page_time) / PAGES_MEMORY;
        let (outcomes, owed) = (&mut self.counts[rung as usize], &mut self.owed[rung as usize]);
        let paid = owed.min(pages);
        *owed -= paid;
        *if waits == 0 { &mut outcomes.whole } else { &mut outcomes.delayed } += pages - paid;
    }

    /// `is_final` unless the browser will try again by itself.
    pub(crate) fn note_refusal(
        &mut self,
        need: Need,
        (rung, client): (Rung, u64),
        is_final: bool,
        now: Moment,
    ) {
        let outcomes = &mut self.counts[rung as usize];
        match need {
            Need::Page(waits) => {
                outcomes.broken += f64::from(waits == MOST_WAITS || waits < MOST_WAITS && is_final)
            }
            Need::Asset => self.lose_asset(rung, client, now),
            Need::Fetch => outcomes.api_refused += 1.0,
            Need::Call(priority, tenant) => {
                outcomes.api_refused += 1.0;
                self.calls.note(priority, tenant, false, now);
            }
            Need::StrangersPage => {}
        }
    }

    /// Says whether that is news. A page is broken once, however much of it is lost.
    fn note_broken(&mut self, client: u64, now: Moment) -> bool {
        let at = self.broken_at.entry(client, |at| PATIENCE - now.seconds_since(*at));
        let is_news = now.seconds_since(*at) > PATIENCE;
        if is_news {
            *at = now;
        }
        is_news
    }

    fn lose_asset(&mut self, rung: Rung, client: u64, now: Moment) {
        if self.note_broken(client, now) {
            self.counts[rung as usize].broken += 1.0;
            // A debt must not hide the good pages of a later time.
            self.owed[rung as usize] = (self.owed[rung as usize] + 1.0).min(16.0);
        }
    }
}
