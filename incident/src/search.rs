//! Finds the conjunction that covers most of a flood and hardly any users.
//!
//! Each condition is a set of bits over the samples, and all conjunctions of up to three are tried,
//! but for those that cannot beat the best so far.

use foldhash::{HashMap, HashMapExt};
use weir_limiter::insight::AttributeKind;

use crate::Condition;
use crate::analyst::MOST_USERS;
use crate::users::Visitor;

const MAX_CONDITIONS: usize = 3;
/// A signature matches too many people if so many of those whom it matches turn out to be people.
pub(crate) const MOST_PEOPLE: f64 = 0.15;

#[derive(Clone, Debug)]
pub(crate) struct Bits(Vec<u64>);

impl Bits {
    fn of(bits: impl ExactSizeIterator<Item = bool>) -> Self {
        let mut words = vec![0; bits.len().div_ceil(64)];
        bits.enumerate().for_each(|(at, bit)| words[at / 64] |= u64::from(bit) << (at % 64));
        Self(words)
    }

    fn join(&self, other: &Self, join: fn(u64, u64) -> u64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| join(*a, *b)).collect())
    }

    fn and(&self, other: &Self) -> Self {
        self.join(other, |a, b| a & b)
    }

    fn or(&self, other: &Self) -> Self {
        self.join(other, |a, b| a | b)
    }

    fn without(&self, other: &Self) -> Self {
        self.join(other, |a, b| a & !b)
    }

    pub(crate) fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub(crate) fn has(&self, at: usize) -> bool {
        self.0[at / 64] >> (at % 64) & 1 == 1
    }

    fn ones(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(index, word)| {
            let rests =
                std::iter::successors(Some(*word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|rest| *rest != 0)
                .map(move |rest| index * 64 + rest.trailing_zeros() as usize)
        })
    }
}

/// Requests of equal weight, and what they weigh together.
pub(crate) struct Population<'a> {
    pub(crate) requests: Vec<&'a [u32]>,
    pub(crate) weight: f64,
}

pub(crate) struct Evidence<'a> {
    pub(crate) flood: Population<'a>,
    pub(crate) newcomers: Population<'a>,
    pub(crate) users: Vec<&'a Visitor>,
    /// For each of the users' contexts, whose it is.
    owners: Vec<usize>,
}

/// The samples that something matches.
#[derive(Clone)]
pub(crate) struct Matches {
    pub(crate) flood: Bits,
    newcomers: Bits,
    pub(crate) contexts: Bits,
}

/// What the signatures so far leave of the flood, and whom they hit. The limit on users holds for
/// all together, or a flood that users are part of could be cut into slices that each look harmless.
pub(crate) struct Rest {
    pub(crate) flood: Bits,
    hit: Bits,
    /// Users that such slices may have missed by luck.
    doubt: f64,
}

impl Rest {
    pub(crate) fn of(Matches { flood, contexts, .. }: Matches) -> Self {
        Self { flood, hit: contexts.without(&contexts), doubt: 0.0 }
    }

    pub(crate) fn take(&mut self, matches: &Matches, conditions: usize) {
        (self.flood, self.hit) =
            (self.flood.without(&matches.flood), self.hit.or(&matches.contexts));
        self.doubt += f64::from(conditions > 1);
    }
}

impl Matches {
    fn and(&self, other: &Self) -> Self {
        Self {
            flood: self.flood.and(&other.flood),
            newcomers: self.newcomers.and(&other.newcomers),
            contexts: self.contexts.and(&other.contexts),
        }
    }
}

/// For each condition, the rows that it holds for. One that varies holds for any row that is partial.
fn columns<I: Iterator<Item = u32>>(
    conditions: &[Condition],
    count: usize,
    rows: impl Iterator<Item = (I, bool)>,
) -> Vec<Bits> {
    let mut present = HashMap::with_capacity(conditions.len());
    let none = || Bits(vec![0; count.div_ceil(64)]);
    present.extend(conditions.iter().map(|it| (it.attribute.id(), none())));
    let (mut partial, all) = (none(), Bits::of((0..count).map(|_| true)));
    for (at, (ids, is_partial)) in rows.enumerate() {
        partial.0[at / 64] |= u64::from(is_partial) << (at % 64);
        for id in ids {
            present.get_mut(&id).into_iter().for_each(|bits| bits.0[at / 64] |= 1 << (at % 64));
        }
    }
    let column = |condition: &Condition| {
        let present = &present[&condition.attribute.id()];
        let holds = if condition.absent { all.without(present) } else { present.clone() };
        if condition.varies() { holds.or(&partial) } else { holds }
    };
    conditions.iter().map(column).collect()
}

/// Of conjunctions that cover as much, the one to offer is short and narrow, and any proxy can check it.
fn cost(condition: &Condition) -> f64 {
    let width = match condition.attribute.kind {
        AttributeKind::Header => 3.0 + f64::from(condition.absent),
        AttributeKind::PathPrefix => {
            2.0 - 0.1 * condition.attribute.value.matches('/').count() as f64
        }
        AttributeKind::Network => condition
            .attribute
            .value
            .parse()
            .map_or(0.0, |it: ipnet::IpNet| 16.0 / f64::from(it.prefix_len())),
        _ => 0.0,
    };
    0.01 + 0.001 * width + 0.02 * f64::from(condition.is_from_proxy())
}

struct Search<'a> {
    evidence: &'a Evidence<'a>,
    options: Vec<(&'a Condition, Matches)>,
    rest: &'a Rest,
    chosen: Vec<usize>,
    best: (f64, Vec<usize>),
}

impl<'a> Evidence<'a> {
    pub(crate) fn new(
        flood: Population<'a>,
        newcomers: Population<'a>,
        users: Vec<&'a Visitor>,
    ) -> Self {
        let owners = users
            .iter()
            .enumerate()
            .flat_map(|(index, user)| user.contexts.iter().map(move |_| index));
        Self { flood, newcomers, owners: owners.collect(), users }
    }

    fn each(&self, conditions: &[Condition]) -> Vec<Matches> {
        let of = |Population { requests, .. }: &Population, is_partial| {
            columns(
                conditions,
                requests.len(),
                requests.iter().map(|ids| (ids.iter().copied(), is_partial)),
            )
        };
        let contexts = self
            .users
            .iter()
            .flat_map(|user| user.contexts.iter().map(|it| (it.ids(), user.is_partial)));
        let all = of(&self.flood, false).into_iter().zip(of(&self.newcomers, true));
        let all = all.zip(columns(conditions, self.owners.len(), contexts));
        all.map(|((flood, newcomers), contexts)| Matches { flood, newcomers, contexts }).collect()
    }

    pub(crate) fn everything(&self) -> Matches {
        let all = |count| Bits::of((0..count).map(|_| true));
        Matches {
            flood: all(self.flood.requests.len()),
            newcomers: all(self.newcomers.requests.len()),
            contexts: all(self.owners.len()),
        }
    }

    pub(crate) fn matches(&self, conditions: &[Condition]) -> Matches {
        self.each(conditions).iter().fold(self.everything(), |all, one| all.and(one))
    }

    pub(crate) fn flood_share(&self, flood: &Bits) -> f64 {
        flood.count() as f64 / self.flood.requests.len().max(1) as f64
    }

    /// It counts no further than `most`.
    pub(crate) fn users_hit(&self, contexts: &Bits, most: usize) -> usize {
        let mut last = None;
        let owners = contexts.ones().map(|context| self.owners[context]);
        owners.filter(|owner| last.replace(*owner) != Some(*owner)).take(most).count()
    }

    /// The share of the strangers whom it matches that then did as people do.
    pub(crate) fn people_share(&self, matches: &Matches) -> f64 {
        let newcomers =
            matches.newcomers.count() as f64 / self.newcomers.requests.len().max(1) as f64;
        newcomers * self.newcomers.weight / (self.flood_share(&matches.flood) * self.flood.weight)
    }

    /// The best conjunction of `options` that covers at least `least` of the flood out of the `rest`.
    pub(crate) fn search(
        &self,
        options: &[Condition],
        rest: &Rest,
        least: f64,
    ) -> Option<Vec<Condition>> {
        let mut options = Vec::from_iter(options.iter().zip(self.each(options)));
        options.sort_by_cached_key(|(_, it)| std::cmp::Reverse(it.flood.and(&rest.flood).count()));
        let mut search =
            Search { evidence: self, options, rest, chosen: Vec::new(), best: (least, Vec::new()) };
        search.extend(&self.everything(), 0.0);
        let mut found =
            Vec::from_iter(search.best.1.iter().map(|index| search.options[*index].0.clone()));
        found.sort_by(|a, b| a.attribute.cmp(&b.attribute));
        (!found.is_empty()).then_some(found)
    }
}

impl Search<'_> {
    fn extend(&mut self, so_far: &Matches, paid: f64) {
        let (evidence, users) = (self.evidence, self.evidence.users.len() as f64);
        for index in self.chosen.last().map_or(0, |last| last + 1)..self.options.len() {
            let (condition, own) = &self.options[index];
            let paid = paid + cost(condition);
            let worth =
                evidence.flood_share(&so_far.flood.and(&own.flood).and(&self.rest.flood)) - paid;
            if worth <= self.best.0
                || self.chosen.iter().any(|it| self.options[*it].0.subject() == condition.subject())
            {
                continue;
            }
            let matches = so_far.and(own);
            let together = matches.contexts.or(&self.rest.hit);
            let hit = evidence.users_hit(&together, (MOST_USERS * users) as usize + 1) as f64;
            // A sample can miss users, so its count has a margin.
            let is_safe = hit + hit.sqrt() + 1.0 + self.rest.doubt <= MOST_USERS * users
                && evidence.people_share(&matches) < MOST_PEOPLE;
            self.chosen.push(index);
            let worth =
                worth - 10.0 * evidence.users_hit(&matches.contexts, hit as usize) as f64 / users;
            if is_safe && worth > self.best.0 {
                self.best = (worth, self.chosen.clone());
            }
            let narrows = matches.contexts.count() < so_far.contexts.count()
                || matches.newcomers.count() < so_far.newcomers.count();
            if self.chosen.len() < MAX_CONDITIONS && narrows {
                self.extend(&matches, paid);
            }
            self.chosen.pop();
        }
    }
}
