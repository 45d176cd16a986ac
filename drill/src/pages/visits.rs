//! Who comes when, and what they click on.

use std::collections::VecDeque;
use std::iter;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::headers::Identity;
use super::site::Page;
use super::{Model, Setup, Site};
use crate::cast::made_up_address;
use crate::sim::exponential;

/// The share of the mean pause that even the quickest click takes.
const LEAST_PAUSE: f64 = 0.2;
/// Visits begin this many mean visits before the run, so that it opens at its usual load.
const LEAD_IN: f64 = 5.0;

pub(super) struct Visit {
    pub(super) identity: Identity,
    /// A search engine, or another program in a log.
    pub(super) is_robot: bool,
    /// In order of time, and never empty.
    pub(super) clicks: VecDeque<(f64, Page)>,
}

/// In order of their first clicks.
pub(super) fn visits(setup: &Setup) -> Box<dyn Iterator<Item = Visit> + Send> {
    // Apart from the flood's numbers, so that every flood meets the same people.
    let mut random = SmallRng::seed_from_u64(setup.seed);
    if let Some(log) = &setup.log {
        return Box::new(in_order(log.overlay(setup, &mut random)));
    }
    let (model, site) = (setup.model.clone(), setup.site());
    let rate = model.people_share * f64::from(setup.workers()) / model.visit().1;
    let (mut at, end) = (-LEAD_IN * model.pages_per_visit * model.pause, setup.duration());
    let (calm, growth) = (setup.calm(), setup.growth);
    let mut arrivals = iter::from_fn(move || {
        at += exponential(&mut random) / rate / if at < calm { 1.0 } else { growth };
        (at < end).then(|| (at, made_up(&model, &site, at, &mut random)))
    })
    .peekable();
    let early = iter::from_fn(|| arrivals.next_if(|(at, _)| *at < 0.0)).map(|(_, visit)| visit);
    let mut early = in_order(early.filter(|visit| !visit.clicks.is_empty()).collect()).peekable();
    // The rest are made as they come, since a long run has millions.
    Box::new(iter::from_fn(move || {
        let next = arrivals.peek().map_or(f64::MAX, |(at, _)| *at);
        early.next_if(|visit| visit.begins() <= next).or_else(|| Some(arrivals.next()?.1))
    }))
}

fn in_order(mut visits: Vec<Visit>) -> impl Iterator<Item = Visit> {
    visits.sort_by(|a, b| a.begins().total_cmp(&b.begins()));
    visits.into_iter()
}

impl Visit {
    pub(super) fn begins(&self) -> f64 {
        self.clicks.front().map_or(f64::MAX, |(at, _)| *at)
    }
}

/// A person leaves after each page with the same chance.
fn made_up(model: &Model, site: &Site, mut at: f64, random: &mut SmallRng) -> Visit {
    let (mut clicks, mut assets) = (VecDeque::new(), model.first_assets);
    loop {
        if at >= 0.0 {
            let page = site.popular_page(model, assets, random);
            let is_costly = random.random::<f64>() < model.costly_share;
            clicks.push_back((
                at,
                if is_costly { site.names().made_costly(page, random) } else { page },
            ));
        }
        if random.random::<f64>() * model.pages_per_visit < 1.0 {
            let address = made_up_address(random);
            return Visit { identity: Identity::browser(address, random), is_robot: false, clicks };
        }
        at += model.pause * (LEAST_PAUSE + (1.0 - LEAST_PAUSE) * exponential(random));
        assets = model.later_assets;
    }
}
