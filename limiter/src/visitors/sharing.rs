//! Histories and bans, on their way to and from other pods.

use std::time::Duration;

use super::Reputations;
use super::history::{Habit, Past};
use crate::Moment;
use crate::plan::{Priority, Stamp};
use crate::request::{Seed, Tag};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ban {
    pub client: Tag,
    pub length: Duration,
    /// More than one pod has imposed it.
    pub is_confirmed: bool,
}

/// A client's calm history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Regular {
    pub client: Tag,
    /// The app's time in pages, faded with time.
    pub served: f32,
    pub peak: f32,
    /// Seconds of calm since it was first served.
    pub age: f32,
}

impl Reputations {
    pub(crate) fn take_new_bans(&mut self, most: usize, seed: &Seed) -> Vec<Ban> {
        let untold = self.untold_bans.drain(..most.min(self.untold_bans.len()));
        untold
            .map(|(slot, length)| Ban { client: seed.tag(slot), length, is_confirmed: false })
            .collect()
    }

    pub(crate) fn has_new_visits(&self) -> bool {
        !self.untold_visits.is_empty()
    }

    /// The newest, whose calls may be waiting on other pods. The rest are too old to matter.
    pub(crate) fn take_new_visits(&mut self, most: usize, seed: &Seed) -> Vec<Tag> {
        self.untold_visits.drain(..).rev().take(most).map(|slot| seed.tag(slot)).collect()
    }

    pub(crate) fn hear_visit(&mut self, client: u64, now: Moment) {
        let record = self.record(client, now);
        record.visit.open_by_call(Stamp::of(now));
        // The table keeps what it has seen lately.
        record.note_request(0.0, 0.0, Habit::PERSON, Priority::Low, now);
    }

    pub(crate) fn hear_ban(&mut self, client: u64, ban: &Ban, now: Moment) {
        self.bans_heard += 1;
        self.record(client, now).conduct.impose_ban(ban.length, ban.is_confirmed, now);
    }

    pub(crate) fn banned(&self, now: Moment) -> impl Iterator<Item = u64> {
        let banned =
            self.clients.iter().filter(move |(_, record)| record.conduct.ban(now).is_some());
        banned.map(|(slot, _)| slot)
    }

    pub(crate) fn pardon(&mut self, is_pardoned: impl Fn(u64) -> bool, now: Moment) {
        let accused = self.clients.iter().filter(|(_, record)| record.conduct.is_accused(now));
        let pardoned: Vec<_> =
            accused.map(|(slot, _)| slot).filter(|slot| is_pardoned(*slot)).collect();
        pardoned.into_iter().for_each(|slot| self.record(slot, now).conduct = Default::default());
    }

    pub(crate) fn regulars(&self, seed: &Seed, now: Moment) -> Vec<Regular> {
        let unbanned = self.clients.iter().filter(|(_, record)| record.conduct.ban(now).is_none());
        let known = unbanned.filter_map(|(slot, record)| Some((slot, record.past(self.calm())?)));
        let regular = |(slot, Past { age, served, peak, .. })| Regular {
            client: seed.tag(slot),
            served: served as f32,
            peak: peak as f32,
            age: age as f32,
        };
        known.map(regular).collect()
    }

    pub(crate) fn adopt(&mut self, client: u64, regular: &Regular, now: Moment) {
        let [age, served, peak] = [regular.age, regular.served, regular.peak].map(f64::from);
        let (past, calm) =
            (Past { age, served, peak, is_single_request: served <= 1.0 }, self.calm());
        self.record(client, now).adopt(past, calm);
        self.has_regulars = true;
    }
}
