//! Histories and bans, on their way to and from other pods.

use super::Standings;
use crate::fleet::{Ban, Regular};
use crate::{Moment, Seed};

impl Standings {
    pub(crate) fn take_new_bans(&mut self, most: usize, seed: &Seed) -> Vec<Ban> {
        let untold = self.untold_bans.drain(..most.min(self.untold_bans.len()));
        untold
            .map(|(slot, length)| Ban { client: seed.tag(slot), length, is_confirmed: false })
            .collect()
    }

    pub(crate) fn hear_ban(&mut self, client: u64, ban: &Ban, now: Moment) {
        let calm = self.pressure.calm_time(now);
        let conduct = &mut self.clients.entry(client, |history| history.worth(calm, now)).conduct;
        self.bans_heard += 1;
        match ban.is_confirmed {
            true => conduct.impose_ban(ban.length, now),
            false => conduct.hear_of_ban(ban.length, now),
        }
    }

    pub(crate) fn banned(&self, now: Moment) -> impl Iterator<Item = u64> {
        self.clients
            .iter()
            .filter(move |(_, history)| history.conduct.ban(now).is_some())
            .map(|(slot, _)| slot)
    }

    pub(crate) fn pardon(&mut self, is_pardoned: impl Fn(u64) -> bool, now: Moment) {
        let accused = self.clients.iter().filter(|(_, history)| history.conduct.is_accused(now));
        let pardoned: Vec<_> =
            accused.map(|(slot, _)| slot).filter(|slot| is_pardoned(*slot)).collect();
        for slot in pardoned {
            self.clients
                .get_mut(slot)
                .into_iter()
                .for_each(|history| history.conduct = Default::default());
        }
    }

    pub(crate) fn regulars(&mut self, seed: &Seed, now: Moment) -> Vec<Regular> {
        let calm = self.pressure.calm_time(now);
        let in_good_standing = self.clients.iter().filter(|(_, h)| h.conduct.ban(now).is_none());
        in_good_standing
            .filter_map(|(slot, history)| history.summary(seed.tag(slot), calm))
            .collect()
    }

    pub(crate) fn adopt(&mut self, client: u64, regular: &Regular, now: Moment) {
        let calm = self.pressure.calm_time(now);
        self.clients.entry(client, |history| history.worth(calm, now)).adopt(regular, calm);
        self.has_regulars = true;
    }
}
