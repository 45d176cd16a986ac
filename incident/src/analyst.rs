//! Gathers pods' samples, and decides which signatures an incident has.

use std::collections::VecDeque;

use foldhash::{HashMap, HashMapExt};
use jiff::Timestamp;
use weir_limiter::insight::{Attribute, AttributeKind, Drawn, Samples};

use crate::search::{Bits, Evidence, MOST_PEOPLE, Population, Rest};
use crate::signature::is_sent_by_browsers;
use crate::users::{ENOUGH, Users};
use crate::{Condition, Incident, Signature, Unnamed};

/// The share of users that a signature may hit.
pub(crate) const MOST_USERS: f64 = 0.01;
/// The shares of a flood that one signature must cover, and all of them together. Any traffic has
/// small parts that are a single crawler's.
const LEAST_ALONE: f64 = 0.1;
const LEAST_TOGETHER: f64 = 0.4;
const MAX_SIGNATURES: usize = 12;
const MAX_HOSTS: usize = 8;
const MAX_OPTIONS: usize = 64;

/// Rounds, of a second each, that samples are kept for. People take a few to show that they are.
const WINDOW: u64 = 6;
const LEAST_ROUNDS: u64 = 4;
const LEAST_SAMPLES: usize = 60;
const MAX_SAMPLES: usize = 8192;
/// A search is over so many of them.
const SEARCHED: usize = 1024;
/// Rounds for which a flood may have passed for calm.
const FALSE_CALM: u64 = 3;
const MAX_NAMES: usize = 1024;

/// Browsers send these, so a flood can lack them even where too few users have come to name them.
const USUAL_HEADERS: [&str; 7] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "referer",
    "sec-fetch-mode",
    "sec-fetch-site",
    "user-agent",
];

#[derive(Debug)]
struct Batch {
    round: u64,
    flood: Drawn,
    newcomers: Drawn,
}

#[derive(Debug, Default)]
pub(crate) struct Analyst {
    round: u64,
    batches: VecDeque<Batch>,
    samples: usize,
    users: Users,
    /// By id, with the round in which a pod last named it.
    names: HashMap<u32, (Attribute, u64)>,
}

impl Batch {
    fn len(&self) -> usize {
        1 + self.flood.requests.len() + self.newcomers.requests.len()
    }
}

/// At even steps through their weights, so that each pod counts by its traffic.
fn resample<'a>(all: impl Iterator<Item = &'a Drawn> + Clone) -> Population<'a> {
    let all = all.filter(|drawn| !drawn.requests.is_empty());
    let weight: f64 = all.clone().map(|drawn| drawn.of as f64).sum();
    let (mut requests, mut due) = (Vec::with_capacity(SEARCHED), 0.5);
    for drawn in all.filter(|_| weight > 0.0) {
        for request in &drawn.requests {
            due += SEARCHED as f64 * drawn.of as f64 / drawn.requests.len() as f64 / weight;
            requests.resize(due as usize, &request[..]);
        }
    }
    Population { requests, weight }
}

impl Analyst {
    pub(crate) fn note(&mut self, Samples { flood, newcomers, visitors, named }: Samples) {
        visitors.into_iter().for_each(|sample| self.users.note(sample, self.round));
        for attribute in named {
            if self.names.len() < MAX_NAMES || self.names.contains_key(&attribute.id()) {
                self.names.insert(attribute.id(), (attribute, self.round));
            }
        }
        if flood.of + newcomers.of > 0 {
            let batch = Batch { round: self.round, flood, newcomers };
            self.samples += batch.len();
            self.batches.push_back(batch);
            self.trim();
        }
    }

    fn trim(&mut self) {
        let is_old = |batch: &Batch, round| batch.round + WINDOW < round;
        while let Some(batch) =
            self.batches.pop_front_if(|it| self.samples > MAX_SAMPLES || is_old(it, self.round))
        {
            self.samples -= batch.len();
        }
    }

    pub(crate) fn next_round(&mut self) {
        self.round += 1;
        self.trim();
        // The names of users' headers must outlast a flood that lacks them.
        let has_room = self.names.len() < MAX_NAMES / 2;
        self.names.retain(|_, (it, round)| {
            *round + WINDOW >= self.round || it.kind == AttributeKind::Header && has_room
        });
    }

    pub(crate) fn note_first_pressure(&mut self) {
        self.users.forget_since(self.round.saturating_sub(FALSE_CALM));
    }

    /// The commonest conditions in what is `left` of the flood.
    fn options(&self, flood: &Population, left: &Bits) -> Vec<Condition> {
        let mut counts = HashMap::<u32, usize>::new();
        let requests = flood.requests.iter().enumerate().filter(|(index, _)| left.has(*index));
        requests.flat_map(|(_, ids)| *ids).for_each(|id| *counts.entry(*id).or_default() += 1);
        let usual = USUAL_HEADERS.map(|name| Attribute::new(AttributeKind::Header, name, ""));
        let usual = usual.iter().filter(|it| !self.names.contains_key(&it.id()));
        let mut options = Vec::new();
        for attribute in self.names.values().map(|(it, _)| it).chain(usual) {
            let count = counts.get(&attribute.id()).copied().unwrap_or_default();
            options.push((count, attribute, false));
            // The lack of a header tells nothing unless most users have it.
            let is_expected = || {
                attribute.kind == AttributeKind::Header
                    && is_sent_by_browsers(&attribute.name)
                    && self.users.mostly_have(attribute.id())
            };
            options.extend(
                is_expected().then(|| (left.count().saturating_sub(count), attribute, true)),
            );
        }
        options.retain(|(count, ..)| *count as f64 >= LEAST_ALONE * flood.requests.len() as f64);
        options.sort_by(|a, b| b.cmp(a));
        let condition = |(_, attribute, absent): (_, &Attribute, _)| Condition {
            attribute: attribute.clone(),
            absent,
        };
        options.into_iter().take(MAX_OPTIONS).map(condition).collect()
    }

    /// Adds those that a good part of its `matches` in the flood are for.
    fn note_hosts(&self, signature: &mut Signature, flood: &Population, matches: &Bits) {
        let is_host = |it: &&Attribute| it.kind == AttributeKind::Host;
        if signature.conditions.iter().any(|it| is_host(&&it.attribute)) {
            return;
        }
        for host in self.names.values().map(|(it, _)| it).filter(is_host) {
            if signature.hosts.len() >= MAX_HOSTS || signature.hosts.contains(&host.value) {
                continue;
            }
            let (id, requests) = (host.id(), flood.requests.iter().enumerate());
            let count =
                requests.filter(|(index, ids)| matches.has(*index) && ids.contains(&id)).count();
            if count as f64 > LEAST_ALONE * matches.count() as f64 {
                signature.hosts.push(host.value.clone());
            }
        }
        signature.hosts.sort();
    }

    /// Brings the shares of the incident's signatures up to date, and adds any that are new.
    pub(crate) fn examine(&self, incident: &mut Incident, now: Timestamp) {
        let floods = || self.batches.iter().map(|batch| &batch.flood);
        // Newcomers also come while requests only queue, which is before any flood is sampled.
        let first = self.batches.iter().find(|batch| batch.flood.of > 0);
        let rounds =
            first.zip(self.batches.back()).map_or(0, |(first, last)| last.round - first.round + 1);
        let is_ripe = rounds >= LEAST_ROUNDS || self.samples > MAX_SAMPLES / 2;
        if floods().map(|it| it.requests.len()).sum::<usize>() < LEAST_SAMPLES || !is_ripe {
            incident.signatures.iter_mut().for_each(|it| it.flood_now = None);
            let has_lasted = now.duration_since(incident.start).as_secs() > 15;
            if incident.unnamed == Some(Unnamed::TooEarly) && has_lasted {
                incident.unnamed = Some(Unnamed::NoStrangers);
            }
            return;
        }
        let newcomers = resample(self.batches.iter().map(|batch| &batch.newcomers));
        let evidence = Evidence::new(resample(floods()), newcomers, self.users.all());
        let has_users = evidence.users.len() >= ENOUGH;
        let mut rest = Rest::of(evidence.everything());
        let measure = |signature: &mut Signature, rest: &mut Rest| {
            let matches = evidence.matches(&signature.conditions);
            let share = evidence.flood_share(&matches.flood);
            signature.flood = signature.flood.max(share);
            signature.flood_now = (share >= LEAST_ALONE / 2.0).then_some(share);
            if signature.flood_now.is_some() {
                self.note_hosts(signature, &evidence.flood, &matches.flood);
            }
            if has_users {
                signature.users_seen = evidence.users.len() as u32;
                signature.users = evidence.users_hit(&matches.contexts, usize::MAX) as f64
                    / f64::from(signature.users_seen);
            }
            if signature.users <= MOST_USERS && signature.flood_now.is_some() {
                rest.take(&matches, signature.conditions.len());
            }
        };
        incident.signatures.iter_mut().for_each(|signature| measure(signature, &mut rest));

        let mut new = Vec::new();
        while has_users
            && incident.signatures.len() + new.len() < MAX_SIGNATURES
            && evidence.flood_share(&rest.flood) > LEAST_ALONE
            && let Some(conditions) =
                evidence.search(&self.options(&evidence.flood, &rest.flood), &rest, LEAST_ALONE)
        {
            let number = incident.last_signature + 1 + new.len() as u32;
            let (hosts, flood, flood_now, users, users_seen) = Default::default();
            let mut signature = Signature {
                number,
                named_at: now,
                conditions,
                hosts,
                flood,
                flood_now,
                users,
                users_seen,
            };
            measure(&mut signature, &mut rest);
            new.push(signature);
        }
        incident.unnamed = match 1.0 - evidence.flood_share(&rest.flood) {
            LEAST_TOGETHER.. => None,
            _ if evidence.people_share(&evidence.everything()) >= MOST_PEOPLE => {
                Some(Unnamed::Crowd)
            }
            _ if !has_users => Some(Unnamed::FewUsers),
            _ => Some(Unnamed::Inseparable),
        };
        if incident.unnamed.is_none() {
            incident.last_signature += new.len() as u32;
            incident.signatures.extend(new);
        }
    }
}
