//! What the pods of one policy have in common: budgets, spends, bans, and what they have learned.
//!
//! Any pod may lie. So each has quotas, and is believed about the past only when it was asked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use weir_control::{Accounts, Balance, Bans, DemandPods, Division, PodDemand, Quota};
use weir_limiter::fleet::{Census, News, TOTAL};
use weir_limiter::{Basis, Learned, Moment, Plan, Report, Seed, Tag, Tuning};
use weir_protocol::ToSidecar;

use super::capacity::Consensus;
use super::demand::{Demand, Reports};
use super::session::Line;

/// The least time between two batches to a pod. The first after a quiet spell goes at once.
const NEWS_GAP: Duration = Duration::from_millis(100);
const REVIEW_EVERY: Duration = Duration::from_secs(1);
/// In one batch, for each kind of news. A pause that is left out is sent again with the next spend.
const MAX_BATCH: usize = 4096;
/// What a new pod is told of the pauses and bans in force.
const MAX_CATCH_UP: usize = 8 * MAX_BATCH;
/// Per second, and at once, from one pod.
const SPENDS: (f64, f64) = (2500.0, 10_000.0);
const BANS: (f64, f64) = (100.0, 4096.0);
const VOUCHES: (f64, f64) = (200.0, 4096.0);
const VISITS: (f64, f64) = (500.0, 2048.0);
/// A pod sends its census once a second, for as long as anyone waits.
const CENSUS_HOLDS: Duration = Duration::from_millis(2500);
/// A new pod hears of this many clients, from this many of its peers, for this long.
const BRIEFED_CLIENTS: usize = 1 << 16;
const MAX_BRIEFERS: usize = 32;
const BRIEFING_TIME: Duration = Duration::from_secs(5);
const BRIEF_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// Those whose Q is kept while they have no pods.
pub(super) const MAX_WORKLOADS: usize = 256;

#[derive(Debug)]
struct Member {
    /// `None` while it is not attached.
    line: Option<Line>,
    /// Those with the same one run the same app. It is empty unless the policy is a fallback.
    workload: String,
    opinion: Option<Learned>,
    /// Of its first stream.
    witness: u64,
    is_ready: bool,
    /// Its spends so far are in the accounts.
    is_accounted: bool,
    spends: Quota,
    bans: Quota,
    vouches: Quota,
    visits: Quota,
    /// Its latest, and when that came.
    census: Option<(Census, Moment)>,
    demand: Option<PodDemand>,
    /// These two are as of its last report.
    is_pressed: bool,
    has_room: Option<bool>,
    can_brief: bool,
    /// Clients and sessions that it has been asked for, and has yet to name.
    may_name: usize,
    awaits_briefing: bool,
    briefed_at: Option<Moment>,
}

#[derive(Debug)]
pub(super) struct Pool {
    plan: Plan,
    accounts: Accounts,
    division: Division<String>,
    bans: Bans,
    /// By UID.
    members: BTreeMap<String, Member>,
    untold: News,
    /// Where each key's pause is in `untold`.
    untold_pauses: HashMap<(Arc<str>, Tag), usize>,
    next_batch: Moment,
    next_review: Moment,
    next_briefing: Moment,
    needs_rebalance: bool,
    /// These two are by workload, for those that have pods.
    demand: BTreeMap<String, Demand>,
    balances: BTreeMap<String, Balance>,
    pub(super) stranger_pods: Option<u32>,
    /// By workload.
    pub(super) learned: BTreeMap<String, Consensus>,
}

impl Default for Pool {
    fn default() -> Self {
        let mut seed = Seed([0; 16]);
        // Without randomness the table is only easier to crowd.
        _ = ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut seed.0);
        Self {
            plan: Plan::default(),
            accounts: Accounts::new(seed),
            division: Division::default(),
            bans: Bans::default(),
            members: BTreeMap::new(),
            untold: News::default(),
            untold_pauses: HashMap::new(),
            next_batch: Moment::default(),
            next_review: Moment::default(),
            next_briefing: Moment::default(),
            needs_rebalance: false,
            demand: BTreeMap::new(),
            balances: BTreeMap::new(),
            stranger_pods: None,
            learned: BTreeMap::new(),
        }
    }
}

impl Pool {
    pub(super) fn replan(&mut self, plan: &Plan, now: Moment) {
        self.accounts.replan(plan, now);
        self.division.replan(plan);
        self.bans.replan(plan);
        let (old, new) = (self.plan.learning.map(|it| it.start), plan.learning.map(|it| it.start));
        if old.is_some() && old != new && new != Some(None) {
            // It no longer learns, or has been given another Q to start from.
            self.learned.clear();
            self.members.values_mut().for_each(|member| member.opinion = None);
        }
        (self.plan, self.needs_rebalance) = (plan.clone(), true);
    }

    /// What this process knew is out of date, since another may have led meanwhile.
    pub(super) fn restart(&mut self, now: Moment) {
        let old = std::mem::take(self);
        self.replan(&old.plan, now);
        (self.learned, self.stranger_pods) = (old.learned, old.stranger_pods);
        for (uid, member) in &old.members {
            self.follow((uid, &member.workload), member.is_ready, None, now);
        }
    }

    /// What status holds stands for a workload until its pods say more.
    pub(super) fn recall(&mut self, workload: &str, q: (f64, Basis)) {
        let is_heard = |member: &Member| member.workload == workload && member.opinion.is_some();
        if q.1 != Basis::Written && !self.members.values().any(is_heard) {
            self.learned.entry(workload.into()).or_default().q = Some(q);
        }
    }

    fn capacity_news(&self, workload: &str) -> News {
        News {
            capacity: self.learned.get(workload).and_then(Consensus::measured),
            ..News::default()
        }
    }

    /// Keeps up with a pod of this policy. One that neither serves nor is attached takes no part.
    pub(super) fn follow(
        &mut self,
        (uid, workload): (&String, &str),
        is_ready: bool,
        line: Option<&Line>,
        now: Moment,
    ) {
        let learned = self.capacity_news(workload);
        let member = self.members.entry(uid.clone()).or_insert_with(|| Member {
            line: None,
            workload: String::new(),
            opinion: None,
            witness: 0,
            is_ready,
            is_accounted: false,
            spends: Quota::new(SPENDS.0, SPENDS.1, now),
            bans: Quota::new(BANS.0, BANS.1, now),
            vouches: Quota::new(VOUCHES.0, VOUCHES.1, now),
            visits: Quota::new(VISITS.0, VISITS.1, now),
            census: None,
            demand: None,
            is_pressed: false,
            has_room: None,
            can_brief: false,
            may_name: 0,
            awaits_briefing: false,
            briefed_at: None,
        });
        workload.clone_into(&mut member.workload);
        member.opinion = member.opinion.filter(|_| line.is_some());
        self.needs_rebalance = true;
        self.division.expect(uid.clone(), now);
        if !std::mem::replace(&mut member.is_ready, is_ready) && is_ready {
            self.division.anticipate(uid);
        }
        let before = std::mem::replace(&mut member.line, line.cloned());
        match line {
            // What is known of it stays, or it could come back as a second witness.
            None if !is_ready => {
                member.demand = None;
                self.division.remove(uid);
            }
            None => {
                member.demand = None;
                self.division.lose(uid, now);
            }
            Some(line) if before.is_some_and(|before| before.number == line.number) => {}
            Some(line) => {
                member.is_accounted = member.witness != 0;
                member.witness = if member.is_accounted { member.witness } else { line.number };
                let is_due = member.briefed_at.is_none_or(|at| now.since(at) > BRIEF_AGAIN_AFTER);
                member.awaits_briefing = !line.has_regulars && is_due;
                member.can_brief = line.has_regulars;
                self.division.join(uid.clone(), line.held.clone(), now);
                let pauses = self.accounts.pauses(now).take(MAX_CATCH_UP).collect();
                let bans = self.bans.in_force(now).take(MAX_CATCH_UP);
                let news = News { pauses, bans: bans.collect(), ..learned };
                if !news.is_empty() {
                    line.send(ToSidecar::News(Arc::new(news)));
                }
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.division.pods()
    }

    pub(super) fn remove(&mut self, uid: &String) {
        self.needs_rebalance |= self.members.remove(uid).is_some();
        self.division.remove(uid);
    }

    pub(super) fn acknowledge(&mut self, uid: &String, serial: u64) {
        self.division.acknowledge(uid, serial);
        self.needs_rebalance = true;
    }

    pub(super) fn observe(&mut self, uid: &String, report: &Report, tuning: Tuning) {
        let Some(member) = self.members.get_mut(uid) else { return };
        let seconds = report.interval.as_secs_f64().max(1e-3);
        let learned = report.capacity.filter(|_| self.plan.learning.is_some());
        member.opinion = learned;
        let shared = self.learned.get(&member.workload).and_then(Consensus::measured);
        // A lower bound does not say how full a pod is.
        let q = learned.and_then(|own| match own.basis {
            Basis::LowerBound => shared.map(|shared| shared.max(own.per_pod)),
            _ => Some(own.per_pod),
        });
        let rate = self.plan.stages_at(q).pod_rate().map(|rate| rate * tuning.rate);
        let is_known = q.is_some() || self.plan.learning.is_none();
        member.is_pressed = report.is_pressed;
        member.has_room = Some(report.has_room);
        member.can_brief = report.has_regulars || report.is_pressed;
        member.demand = rate.filter(|_| is_known).map(|rate| PodDemand {
            demand: report.demand,
            capacity: rate * seconds,
            is_pressed: report.is_pressed,
        });
        self.division.note_demand(uid, |budget| match budget {
            TOTAL => (report.demand.all() / seconds).min(rate.unwrap_or_default()),
            _ => (report.asked.iter().find(|(name, _)| name == budget))
                .map_or(0.0, |(_, asked)| asked / seconds),
        });
    }

    pub(super) fn hear(&mut self, uid: &String, news: News, now: Moment) {
        let Some(member) = self.members.get_mut(uid) else { return };
        if let Some(briefing) = &news.briefing {
            let named = 1 + briefing.regulars.len() + news.vouches.len();
            let Some(left) = member.may_name.checked_sub(named) else { return };
            member.may_name = left;
            let news = News { briefing: news.briefing, vouches: news.vouches, ..News::default() };
            let workload = member.workload.clone();
            return self.tell(news, |member| {
                member.workload == workload
                    && member.briefed_at.is_some_and(|at| now.since(at) < BRIEFING_TIME)
            });
        }
        let spends = news.spends.iter().filter(|_| !(news.is_recap && member.is_accounted));
        for spend in spends.take_while(|_| member.spends.take(now)) {
            let Some(pause) = self.accounts.record(spend, member.witness, now) else { continue };
            let (pauses, key) = (&mut self.untold.pauses, (pause.limit.clone(), pause.key));
            if let Some(index) = self.untold_pauses.get(&key) {
                pauses[*index] = pause;
            } else if pauses.len() < MAX_BATCH {
                self.untold_pauses.insert(key, pauses.len());
                pauses.push(pause);
            }
        }
        for ban in news.bans.into_iter().take_while(|_| member.bans.take(now)) {
            let news = self.bans.impose(ban, member.witness, &self.plan, now);
            self.untold.bans.extend(news.filter(|_| self.untold.bans.len() < MAX_CATCH_UP));
        }
        let room = MAX_BATCH.saturating_sub(self.untold.vouches.len());
        let vouches = news.vouches.into_iter().take(room).take_while(|_| member.vouches.take(now));
        self.untold.vouches.extend(vouches.filter(|_| self.plan.client.session.is_some()));
        let room = MAX_BATCH.saturating_sub(self.untold.visits.len());
        let visits = news.visits.into_iter().take(room).take_while(|_| member.visits.take(now));
        self.untold.visits.extend(visits);
        if let Some(census) = news.census {
            member.census = Some((census, now));
        }
        self.spread_news(now);
    }

    fn tell(&self, news: News, is_meant: impl Fn(&Member) -> bool) {
        let news = Arc::new(news);
        let meant = self.members.values().filter(|member| is_meant(member));
        meant.filter_map(|m| m.line.as_ref()).for_each(|l| l.send(ToSidecar::News(news.clone())));
    }

    fn spread_news(&mut self, now: Moment) {
        if now >= self.next_batch && !self.untold.is_empty() {
            self.next_batch = now + NEWS_GAP;
            self.untold_pauses.clear();
            let mut news = std::mem::take(&mut self.untold);
            // On the wire, a run of one limit's pauses shares its name.
            news.pauses.sort_by_key(|pause| pause.limit.as_ptr());
            self.tell(news, |_| true);
        }
    }

    /// Says whether anything has changed that status shows.
    pub(super) fn tick(&mut self, now: Moment) -> bool {
        self.spread_news(now);
        let is_review = now >= self.next_review;
        let mut is_changed = false;
        if is_review {
            self.next_review = now + REVIEW_EVERY;
            is_changed = self.review_capacity(now) | self.review_demand();
            self.tell_of_pressure();
            self.tell_of_room();
            self.tell_of_line(now);
        }
        if !is_review && !self.needs_rebalance {
            return false;
        }
        self.needs_rebalance = false;
        self.call_for_briefings(now);
        let changes = self.division.rebalance(now);
        is_changed |= !changes.is_empty() && self.plan.fleet_rate.is_some();
        for (uid, serial, shares) in changes {
            let line = self.members.get(&uid).and_then(|member| member.line.as_ref());
            line.into_iter().for_each(|line| line.set_shares(serial, shares.clone()));
        }
        is_changed
    }

    fn call_for_briefings(&mut self, now: Moment) {
        if now < self.next_briefing || !self.members.values().any(|m| m.awaits_briefing) {
            return;
        }
        let mut workloads = BTreeSet::new();
        for member in self.members.values_mut().filter(|member| member.awaits_briefing) {
            (member.awaits_briefing, member.briefed_at) = (false, Some(now));
            workloads.insert(member.workload.clone());
        }
        let can_brief =
            |m: &&mut Member| m.can_brief && m.line.is_some() && workloads.contains(&m.workload);
        let mut briefers: Vec<_> = self.members.values_mut().filter(can_brief).collect();
        // Those that have been here longest know the most.
        briefers.sort_by_key(|member| member.witness);
        briefers.truncate(MAX_BRIEFERS);
        let most = BRIEFED_CLIENTS / briefers.len().max(2);
        for member in briefers {
            self.next_briefing = now + NEWS_GAP * 3;
            // Its sessions come on top, and each message counts as one.
            member.may_name = 2 * most + most / 100;
            member.line.iter().for_each(|line| line.send(ToSidecar::Brief(most as u32)));
        }
    }

    /// Pods may share a database, of which those that are not under pressure would take the most.
    fn tell_of_pressure(&self) {
        let pressed = self.members.values().filter(|it| it.is_pressed && it.line.is_some());
        let workloads = BTreeSet::from_iter(pressed.map(|member| &member.workload));
        let news = News { is_peer_pressed: true, ..News::default() };
        self.tell(news, |member| !member.is_pressed && workloads.contains(&member.workload));
    }

    /// A Service chooses a pod only for a new connection, so full pods must close their old ones.
    fn tell_of_room(&mut self) {
        let mut workloads = BTreeMap::<_, Vec<_>>::new();
        for member in self.members.values().filter(|it| it.is_ready && it.line.is_some()) {
            workloads.entry(&member.workload).or_default().extend(member.has_room);
        }
        self.balances.retain(|workload, _| workloads.contains_key(workload));
        for (workload, have_room) in workloads {
            let roomy_peers = self.balances.entry(workload.clone()).or_default().review(&have_room);
            if roomy_peers.is_some() {
                self.tell(News { roomy_peers, ..News::default() }, |it| it.workload == *workload);
            }
        }
    }

    /// From the sum of their counts, all pods of an app work out the same time to serve and the same places.
    fn tell_of_line(&self, now: Moment) {
        let mut workloads = BTreeMap::<_, Vec<_>>::new();
        for member in self.members.values() {
            let census = member.census.as_ref().filter(|(_, at)| now.since(*at) < CENSUS_HOLDS);
            workloads.entry(&member.workload).or_default().push(census.map(|(it, _)| it));
        }
        for (workload, censuses) in workloads {
            let census = Some(Census::sum(&censuses)).filter(|it| !it.is_empty());
            if census.is_some() {
                self.tell(News { census, ..News::default() }, |it| it.workload == *workload);
            }
        }
    }

    fn review_capacity(&mut self, now: Moment) -> bool {
        let mut opinions = BTreeMap::<_, Vec<_>>::new();
        for member in self.members.values().filter(|member| member.is_ready) {
            opinions.entry(&member.workload).or_default().extend(member.opinion);
        }
        if self.learned.len() > MAX_WORKLOADS {
            self.learned.retain(|workload, _| opinions.contains_key(workload));
        }
        let mut changed = Vec::new();
        for (workload, opinions) in opinions.iter().filter(|(_, opinions)| !opinions.is_empty()) {
            if self.learned.entry(workload.to_string()).or_default().review(opinions, now) {
                changed.push(*workload);
            }
        }
        for workload in &changed {
            let news = self.capacity_news(workload);
            self.tell(news.clone(), |member| !news.is_empty() && member.workload == **workload);
        }
        !changed.is_empty()
    }

    /// Says whether what is left out has changed.
    fn review_demand(&mut self) -> bool {
        let mut workloads = BTreeMap::<_, Reports>::new();
        for member in self.members.values() {
            let reports = workloads.entry(&member.workload).or_default();
            reports.heard.extend(member.demand);
            reports.unheard += usize::from(member.is_ready && member.line.is_none());
        }
        let said = self.left_out();
        self.demand.retain(|workload, _| workloads.contains_key(workload));
        for (workload, reports) in workloads {
            let learned = self.learned.get(workload);
            let pod_rate = self.plan.stages_at(learned.and_then(Consensus::measured)).pod_rate();
            let useful = self.plan.fleet_rate.zip(pod_rate).map(|(all, one)| all / one);
            let ceiling = learned.and_then(Consensus::ceiling).map(|total| total.pods as f64);
            let most = useful.into_iter().chain(ceiling).fold(f64::INFINITY, f64::min);
            self.demand.entry(workload.clone()).or_default().review(
                &reports,
                self.stranger_pods,
                most,
            );
        }
        self.left_out() != said
    }

    /// Of the workload that has the most left out.
    pub(super) fn left_out(&self) -> Option<DemandPods> {
        let all = self.demand.values().filter_map(|demand| demand.left_out);
        all.max_by(|a, b| a.left_out.total_cmp(&b.left_out))
    }

    /// By workload. It lacks those of which no pod reports, or none knows its capacity.
    pub(super) fn demand_pods(&self) -> impl Iterator<Item = (&str, f64)> {
        self.demand.iter().filter_map(|(workload, demand)| Some((&**workload, demand.pods()?)))
    }

    pub(super) fn share_of_total(&self, uid: &String) -> f64 {
        self.division.share(uid, TOTAL).unwrap_or(1.0 / self.len().max(1) as f64)
    }
}
