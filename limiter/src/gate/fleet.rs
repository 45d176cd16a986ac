//! What a gate tells the rest of its fleet, and what it is told.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Gate;
use crate::fleet::{Briefing, MAX_BANS, MAX_REGULARS, MAX_SPENDS, MAX_VISITS, MAX_VOUCHES};
use crate::fleet::{Demand, News, Shares, Spend};
use crate::limits::shares::has_long_memory;
use crate::{Cost, Moment};

const MAX_RECAP: usize = 16 * MAX_SPENDS;

fn keep_largest(spends: &mut Vec<Spend>) {
    spends.sort_by_key(|spend| std::cmp::Reverse(spend.thousandths));
    spends.truncate(MAX_RECAP);
}

impl<W> Gate<W> {
    pub fn shares(&self) -> Arc<Shares> {
        self.rules.load().shares.clone()
    }

    /// Call [`Self::advance`] afterwards: a new share can change the pace.
    pub fn set_shares(&self, shares: Shares, now: Moment) {
        let _installing = self.installing.lock();
        let previous = self.rules.load_full();
        self.enact(previous.with_shares(shares, now), false, now);
    }

    /// Whether [`Self::take_news`] has something that should not wait for the next report.
    pub fn has_urgent_news(&self) -> bool {
        self.signals.has_urgent_news.load(Relaxed)
    }

    /// One bounded batch, with the heaviest spenders first.
    pub fn take_news(&self) -> News {
        self.signals.has_urgent_news.store(false, Relaxed);
        let rules = self.rules.load();
        let mut scheduler = self.scheduler.lock();
        let mut news = News {
            bans: scheduler.reputations.take_new_bans(MAX_BANS, &self.seed),
            visits: scheduler.reputations.take_new_visits(MAX_VISITS, &self.seed),
            census: scheduler.line.take_census(),
            vouches: self.callers.take_new_vouches(MAX_VOUCHES),
            ..News::default()
        };
        drop(scheduler);
        let fleet_parts =
            rules.limits().iter().filter_map(|limit| Some((limit, limit.fleet_part.as_ref()?)));
        let busy: Vec<_> =
            fleet_parts.filter(|(_, fleet_part)| fleet_part.lock().has_pending()).collect();
        for (limit, fleet_part) in &busy {
            let pending = fleet_part.lock().take_pending(MAX_SPENDS / busy.len());
            news.spends.extend(pending.into_iter().map(|(slot, thousandths)| Spend {
                limit: limit.name.clone(),
                key: self.seed.tag(slot),
                thousandths,
                age: Duration::ZERO,
            }));
        }
        if news.bans.len() == MAX_BANS || news.vouches.len() == MAX_VOUCHES {
            self.signals.has_urgent_news.store(true, Relaxed);
        }
        news
    }

    /// What still counts of this pod's spending, for an operator that has not heard of it.
    pub fn recap(&self, now: Moment) -> Vec<News> {
        let rules = self.rules.load();
        let mut spends = Vec::new();
        for limit in rules.limits() {
            let Some(fleet_part) = &limit.fleet_part else { continue };
            if !has_long_memory(&limit.plan) {
                // What waits is too old to matter.
                fleet_part.lock().take_pending(usize::MAX);
                continue;
            }
            // What waits goes as news, which an operator that needs no recap heeds too.
            let (mut pending, mut none) = (fleet_part.lock().pending(), 0);
            for (slot, cost, age) in limit.spends(now) {
                let waiting = pending.get_mut(&slot).unwrap_or(&mut none);
                let apart = (*waiting).clamp(0, cost.thousandths() as i64);
                *waiting -= apart;
                let (key, thousandths) = (self.seed.tag(slot), cost.thousandths() as i64 - apart);
                spends.extend((thousandths > 0).then(|| Spend {
                    limit: limit.name.clone(),
                    key,
                    thousandths,
                    age,
                }));
                if spends.len() >= 2 * MAX_RECAP {
                    keep_largest(&mut spends);
                }
            }
        }
        keep_largest(&mut spends);
        let news =
            |spends: &[Spend]| News { spends: spends.into(), is_recap: true, ..News::default() };
        spends.chunks(MAX_SPENDS).map(news).collect()
    }

    /// Up to `most` of the best known clients and of the vouched sessions, for a new pod.
    pub fn brief(&self, most: usize, now: Moment) -> Vec<News> {
        let mut scheduler = self.scheduler.lock();
        let is_pressed = scheduler.tick(now).is_overloaded();
        let baseline = scheduler.capacity.baseline(&self.seed, now);
        let mut regulars = scheduler.tick(now).reputations.regulars(&self.seed, now);
        drop(scheduler);
        regulars.sort_by(|a, b| b.served.total_cmp(&a.served));
        regulars.truncate(most);

        let parts = regulars.chunks(MAX_REGULARS);
        let parts = parts.map(|part| Briefing { regulars: part.into(), ..Briefing::default() });
        let briefings =
            [Briefing { is_pressed, baseline, regulars: Vec::new() }].into_iter().chain(parts);
        let vouches = self.callers.vouches(most, now);
        let vouches = vouches.chunks(MAX_VOUCHES).map(|part| News {
            vouches: part.into(),
            briefing: Some(Briefing::default()),
            ..News::default()
        });
        briefings
            .map(|briefing| News { briefing: Some(briefing), ..News::default() })
            .chain(vouches)
            .collect()
    }

    pub fn hear(&self, news: &News, now: Moment) {
        let rules = self.rules.load();
        for pause in &news.pauses {
            if let Some(fleet_part) =
                rules.limit(&pause.limit).and_then(|limit| limit.fleet_part.as_ref())
            {
                fleet_part.lock().pause(self.seed.slot(pause.key), pause.wait, now);
            }
        }
        news.vouches.iter().for_each(|vouch| self.callers.hear_vouch(*vouch, now));
        for ban in &news.bans {
            self.scheduler.lock().reputations.hear_ban(self.seed.slot(ban.client), ban, now);
        }
        for visit in &news.visits {
            self.scheduler.lock().reputations.hear_visit(self.seed.slot(*visit), now);
        }
        if let Some(census) = &news.census {
            self.scheduler.lock().line.hear(census.clone(), now);
        }
        if let Some(q) = news.capacity {
            self.scheduler.lock().capacity.adopt_q(q, now);
            self.follow_capacity(now);
        }
        if news.is_peer_pressed {
            self.scheduler.lock().load.note_overloaded_peer(now);
        }
        if let Some(share) = news.roomy_peers {
            let mut scheduler = self.scheduler.lock();
            scheduler.spreading.hear(share, now);
            self.signals.has_roomy_peers.store(true, Relaxed);
        }
        let Some(briefing) = &news.briefing else { return };
        let mut scheduler = self.scheduler.lock();
        for regular in &briefing.regulars {
            scheduler.reputations.adopt(self.seed.slot(regular.client), regular, now);
        }
        if let Some(baseline) = &briefing.baseline {
            scheduler.capacity.adopt(baseline, &self.seed, now);
        }
        if briefing.is_pressed {
            scheduler.load.begin_overload(now);
        }
    }

    /// All that has reached the pod's stages so far, and whether it has any regulars.
    pub fn demand(&self) -> (Demand, bool) {
        let scheduler = self.scheduler.lock();
        (scheduler.demand, scheduler.reputations.has_regulars)
    }

    /// It is asked for well under what its app can do, or that has given no sign of being full.
    pub(super) fn is_roomy(&self, now: Moment) -> bool {
        let scheduler = self.scheduler.lock();
        !scheduler.capacity.is_late(now)
            && scheduler
                .capacity
                .ceiling()
                .is_none_or(|most| scheduler.load.arrivals(now) < crate::plan::ROOMY * most)
    }

    /// So far: those with a queue, or just after a refusal for lack of room.
    pub(super) fn full_seconds(&self, now: Moment) -> f64 {
        self.scheduler.lock().tick(now).spreading.full_seconds
    }

    /// What each unkeyed limit of the fleet has been asked for so far, in requests.
    pub fn asked(&self) -> Vec<(String, f64)> {
        let rules = self.rules.load();
        let unkeyed =
            rules.limits().iter().filter(|l| l.fleet_part.is_some() && !l.plan.is_keyed());
        let asked = |thousandths| Cost::from_thousandths(thousandths).requests();
        unkeyed.map(|l| (l.plan.name.clone(), asked(l.tally.asked.load(Relaxed)))).collect()
    }

    pub fn is_under_pressure(&self, now: Moment) -> bool {
        self.scheduler.lock().tick(now).is_overloaded()
    }
}
