//! What is known of each client: its history, its visit and its conduct.

use std::time::Duration;

use super::arrival::{Arrival, Assessment};
use super::conduct::{COUNT_MEMORY, Trait};
use super::crowds::Crowds;
use super::history::{Habit, History};
use super::keys::NewKeys;
use super::kinds::Kinds;
use super::proofs::Caller;
use super::visit::Opening;
use crate::Moment;
use crate::capacity::{Kind, Quote};
use crate::class::{Class, Lane, Rung};
use crate::plan::{Action, Plan, Priority, Stamp};
use crate::table::Table;

/// Addresses, sessions and cookies' names, at 80 bytes each: 20 MiB.
pub const MAX_CLIENTS: usize = 1 << 18;
/// Bans that wait to be told to other pods, and as many visits.
const MAX_UNTOLD: usize = 8192;

#[derive(Debug)]
pub(crate) struct Reputations {
    pub(super) clients: Table<History>,
    /// What all of them together were served in calm times.
    pub(super) everyone: History,
    pub(super) new_keys: NewKeys,
    crowds: Crowds,
    pub(super) kinds: Kinds,
    /// A clock that stands still while the pod is contended, so no flood becomes known by lasting.
    pub(super) calm_clock: Moment,
    last_tick: Option<Moment>,
    pub(super) is_calm: bool,
    /// Under pressure, with nobody waiting. What a stranger asks for then is not held against it,
    /// so a pulsing flood ranks below those who also come between its pulses.
    pub(crate) is_lull: bool,
    pub(super) first_served: Option<Stamp>,
    pub(crate) has_regulars: bool,
    pub(crate) bans: u64,
    pub(crate) bans_heard: u64,
    pub(super) untold_bans: Vec<(u64, Duration)>,
    /// Addresses whose visits have begun with a call.
    pub(super) untold_visits: Vec<u64>,
}

impl Reputations {
    pub(crate) fn new() -> Self {
        Self {
            clients: Table::new(MAX_CLIENTS),
            everyone: History::default(),
            new_keys: NewKeys::new(),
            crowds: Crowds::default(),
            kinds: Kinds::new(),
            calm_clock: Moment::default(),
            last_tick: None,
            is_calm: true,
            is_lull: false,
            first_served: None,
            has_regulars: false,
            bans: 0,
            bans_heard: 0,
            untold_bans: Vec::new(),
            untold_visits: Vec::new(),
        }
    }

    pub(crate) fn tick(&mut self, is_calm: bool, now: Moment) {
        let elapsed = now.nanos_since(self.last_tick.unwrap_or(now));
        self.calm_clock = self.calm_clock.later_by(u64::from(is_calm) * elapsed);
        (self.is_calm, self.last_tick) = (is_calm, self.last_tick.max(Some(now)));
    }

    /// What it took for calm was a flood already.
    pub(crate) fn forget_pasts(&mut self) {
        self.clients.values_mut().chain([&mut self.everyone]).for_each(History::forget_past);
    }

    pub(super) fn calm(&self) -> Stamp {
        Stamp::of(self.calm_clock)
    }

    pub(super) fn record(&mut self, client: u64, now: Moment) -> &mut History {
        let calm = self.calm();
        self.clients.entry(client, |history| history.worth(calm, now))
    }

    pub(crate) fn len(&self) -> usize {
        self.clients.len()
    }

    pub(crate) fn is_known(&self, client: u64) -> bool {
        self.clients.get(client).is_some_and(|history| history.past(self.calm()).is_some())
    }

    /// For an address whose call is let in. Its other calls may reach other pods.
    pub(crate) fn begin_visit(&mut self, client: u64, now: Moment) {
        let begins = self.record(client, now).visit.open_by_call(Stamp::of(now));
        if begins && self.untold_visits.len() < MAX_UNTOLD {
            self.untold_visits.push(client);
        }
    }

    /// Whether an address has a visit, and has asked for little.
    pub(crate) fn has_fresh_visit(&self, client: u64, now: Moment) -> bool {
        self.clients.get(client).is_some_and(|record| {
            record.visit.lasts(Stamp::of(now))
                && record.asked_at(Habit::PERSON, now) <= super::footing::VISIT_PAGES
        })
    }

    /// Its cookie is about to show the visit, so no second cookie may get one from the address.
    pub(crate) fn end_quiet_visit(&mut self, client: u64) {
        self.clients.get_mut(client).into_iter().for_each(|it| it.visit.opening = Opening::Page);
    }

    /// Makes it suspect, and sanctions it, as far as its conduct and the plan call for that.
    pub(super) fn judge(
        &mut self,
        assessment: &mut Assessment,
        arrival: Arrival,
        quote: &Quote,
        plan: &Plan,
        pod_rate: Option<f64>,
        now: Moment,
    ) {
        let (client, class, calm) = (arrival.caller.client, assessment.position.class, self.calm());
        let Some(record) = self.clients.get_mut(client) else { return };
        let past = record.past(calm);
        let usual_rate = past.map_or(0.0, |past| past.pace().rate);
        let count = if assessment.position.flow.is_some() {
            record.count_at(assessment.position.priority)
        } else {
            record.conduct.count.into()
        };
        let (conduct, crowds) = (&mut record.conduct, &mut self.crowds);
        // A page's own burst says nothing of its visitor.
        let is_telling = assessment.follow_up.is_none() && quote.kind != Kind::Cheap;
        if is_telling {
            let is_novel = crowds.is_novel(arrival.url);
            conduct.note_url(is_novel);
            // A flood's first requests come in calm times too, but have no past.
            if self.is_calm && past.is_some() {
                crowds.note_calm(is_novel, (arrival.fingerprint)());
            }
        }
        let is_out_of_line = !assessment.is_usual && class != Class::Trusted;
        self.bans_heard += u64::from(is_out_of_line && conduct.believe_relayed_ban());
        if plan.behavior.action == Action::Disabled || arrival.is_spared {
            return;
        }
        assessment.sanction = conduct.ban(now).filter(|_| plan.behavior.action == Action::Ban);
        let is_judged =
            is_out_of_line && assessment.follow_up.is_none() && assessment.sanction.is_none();
        if let Some(pod_rate) = pod_rate.filter(|_| is_judged) {
            let is_stranger = is_telling && class == Class::Unknown;
            let floods =
                is_stranger && crowds.note_stranger((arrival.fingerprint)(), pod_rate, now);
            let has_shown_nothing = assessment.rung == Rung::Nothing
                && !matches!(
                    assessment.position.lane,
                    Lane::Calls | Lane::LightCall | Lane::LightPage
                );
            let hammering = (pod_rate / 2.0).max(20.0).max(5.0 * usual_rate) * COUNT_MEMORY;
            conduct.judged =
                (conduct.new_traits().without(Trait::RandomUrls, !crowds.urls_repeat()))
                    .with(Trait::Hammering, count > hammering)
                    .with(Trait::FloodingFingerprint, floods && has_shown_nothing);
            assessment.sanction = conduct.punish(plan, now);
            if assessment.sanction.is_some() && conduct.ban(now).is_some() {
                self.bans += 1;
                let has_room = self.untold_bans.len() < MAX_UNTOLD;
                self.untold_bans.extend(has_room.then_some((client, plan.behavior.ban_for)));
            }
            if conduct.judged.count() == 0 {
                return;
            }
        } else if assessment.sanction.is_none() {
            return;
        }
        assessment.position.class = Class::Suspect;
    }

    /// A page was admitted, and its assets may follow. `is_quiet` if it sets no cookie.
    pub(crate) fn note_page(&mut self, caller: &Caller, is_quiet: bool, now: Moment) {
        let (stamp, name) = (Stamp::of(now), caller.token.map(|(name, _)| name));
        let opening = if is_quiet { Opening::QuietPage } else { Opening::Page };
        for client in name.into_iter().chain([caller.client]) {
            if let Some(record) = self.clients.get_mut(client) {
                record.visit.renew(opening, stamp, stamp);
            }
        }
    }

    /// For a cost that came to light after the request: in pages, and in requests of the usual mix.
    pub(crate) fn charge(&mut self, caller: &Caller, pages: f64, assets: f64, priority: Priority) {
        let name = caller.token.map(|(name, _)| name);
        for client in [name, caller.key, Some(caller.client)].into_iter().flatten() {
            if let Some(record) = self.clients.get_mut(client) {
                record.charge(pages, priority);
                record.visit.charge(assets);
            }
        }
    }

    pub(crate) fn note_answer(&mut self, caller: &Caller, url: u64, pages: f64, has_failed: bool) {
        let calm = self.calm();
        self.crowds.note_served(url);
        if self.is_calm {
            self.everyone.note_served(pages, calm);
            let key = caller.key.and_then(|key| self.clients.get_mut(key));
            key.into_iter().for_each(|record| record.note_served(pages, calm));
        }
        let Some(record) = self.clients.get_mut(caller.client) else { return };
        record.conduct.note_answer(has_failed);
        if self.is_calm {
            record.note_served(pages, calm);
            if record.past(calm).is_some() {
                record.conduct.form_habits();
            }
            self.first_served.get_or_insert(calm);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_client_takes_80_bytes() {
        assert_eq!(size_of::<(u64, super::History)>(), 80);
    }
}
