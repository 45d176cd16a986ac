//! One script, in simulated time.

use std::collections::VecDeque;
use std::time::Duration;

use http::Method;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use slab::Slab;
use weir_limiter::insight::{Harm, Outcomes};

use super::Website;
use super::party::{Role, Step};
use crate::Jar;
use crate::pages::{self, Abilities, Fetch, Identity, Load, Purpose, Reply, pass_for};
use crate::sim::{Agenda, Call, Ended, INGRESS, PolicyError, World, exponential};

/// In seconds.
const ROUND_TRIP: f64 = 0.03;
const SOLVE_TIME: (f64, f64) = (0.3, 2.0);
const TIMEOUT: f64 = 30.0;
const BOTS_TIMEOUT: f64 = 10.0;

/// Parties of one role, who come at random times.
#[derive(Clone, Debug)]
pub(super) struct Stream {
    pub(super) role: Role,
    /// Per second.
    pub(super) rate: f64,
    pub(super) during: std::ops::Range<f64>,
    /// So many take turns. With none, each is new.
    pub(super) members: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub(super) streams: Vec<Stream>,
    /// Of the flood or the crowd. The run goes on until `lasts`, for those who have begun.
    pub(super) scored: std::ops::Range<f64>,
    pub(super) lasts: f64,
}

/// What became of one step. Times are seconds from the start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Taken {
    pub(super) began: f64,
    /// `None` while it goes on.
    pub(super) ended: Option<f64>,
    pub(super) is_whole: bool,
    pub(super) is_form: bool,
    /// Where it is no page: those made, and those served.
    pub(super) calls: (u32, u32),
}

/// One real user's.
#[derive(Clone, Debug)]
pub(super) struct Journey {
    pub(super) role: Role,
    pub(super) steps: Vec<Taken>,
    pub(super) is_finished: bool,
    /// The app's seconds for it.
    pub(super) work: f64,
    /// When each estimate of a waiting page was shown, and its seconds.
    pub(super) estimates: Vec<(f64, f64)>,
}

pub(super) struct Played {
    pub(super) journeys: Vec<Journey>,
    /// As Weir has counted it, in the time that is scored.
    pub(super) harm: Outcomes,
}

struct Party {
    role: Role,
    identity: Identity,
    abilities: Abilities,
    jar: Jar,
    is_member: bool,
}

/// A journey under way.
struct Tab {
    party: usize,
    steps: VecDeque<Step>,
    load: Option<Load>,
    /// `None` for a bot.
    journey: Option<usize>,
}

enum Event {
    Arrival(usize),
    Step(usize),
    Send(usize, Fetch),
    Solved(usize, String, Fetch),
}

struct Run<'a> {
    site: &'a Website,
    script: &'a Script,
    world: World<(usize, Fetch, f64)>,
    agenda: Agenda<Event>,
    parties: Slab<Party>,
    tabs: Slab<Tab>,
    /// By stream. Each has its own numbers, so that the same people come with Weir and without.
    streams: Vec<(SmallRng, Vec<usize>)>,
    random: SmallRng,
    journeys: Vec<Journey>,
}

/// `spec` is a policy's. With none, there is no Weir.
pub(super) fn play(
    site: &Website,
    script: &Script,
    spec: Option<&Value>,
) -> Result<Played, PolicyError> {
    let random = |stream: usize| SmallRng::seed_from_u64(site.seed << 8 | stream as u64);
    let mut run = Run {
        site,
        script,
        world: World::new(site.app, site.pods, spec, site.seed)?,
        agenda: Agenda::default(),
        parties: Slab::new(),
        tabs: Slab::new(),
        streams: (1..=script.streams.len()).map(|it| (random(it), Vec::new())).collect(),
        random: random(0),
        journeys: Vec::new(),
    };
    for (index, stream) in script.streams.iter().enumerate() {
        run.plan_arrival(index, stream.during.start);
    }
    let [before, after] = [script.scored.start, script.scored.end].map(|end| {
        // A page is told of when it ends, and scored by when it began.
        run.play_until(end + 2.0);
        let mut all = Harm::default();
        run.world.pods.values().for_each(|pod| all += pod.gate.harm());
        all
    });
    run.play_until(script.lasts);
    Ok(Played { journeys: run.journeys, harm: after.since(before).total() })
}

fn time(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl Run<'_> {
    fn play_until(&mut self, end: f64) {
        while self.world.now() < end {
            let due = self.agenda.next_due();
            if let Some(ended) = self.world.next_end(due.min(end)) {
                self.hear(ended);
            } else if due <= end
                && let Some(event) = self.agenda.pop()
            {
                self.handle(event);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrival(stream) => self.arrive(stream),
            Event::Step(tab) => self.begin_step(tab),
            Event::Send(tab, fetch) => self.send(tab, fetch),
            Event::Solved(tab, puzzle, fetch) => {
                let party = &mut self.parties[self.tabs[tab].party];
                party.jar.keep(&pass_for(&puzzle, &party.identity));
                self.send(tab, fetch);
            }
        }
    }

    fn plan_arrival(&mut self, index: usize, after: f64) {
        let stream = &self.script.streams[index];
        let at = after + exponential(&mut self.streams[index].0) / stream.rate;
        if at < stream.during.end {
            self.agenda.add(at, Event::Arrival(index));
        }
    }

    fn arrive(&mut self, index: usize) {
        let Stream { role, members: count, .. } = self.script.streams[index];
        let (random, members) = &mut self.streams[index];
        let mut join = |random: &mut SmallRng| {
            let (identity, abilities) = (role.identity(random), role.abilities(random));
            let is_member = count > 0;
            self.parties.insert(Party { role, identity, abilities, jar: Jar::default(), is_member })
        };
        members.resize_with(count, || join(random));
        let party = if count > 0 { members[random.random_range(0..count)] } else { join(random) };
        let journey = (!role.is_bot()).then(|| {
            let (steps, estimates) = Default::default();
            self.journeys.push(Journey { role, steps, is_finished: false, work: 0.0, estimates });
            self.journeys.len() - 1
        });
        let steps = role.steps(self.site, random);
        let tab = self.tabs.insert(Tab { party, steps, load: None, journey });
        self.begin_step(tab);
        self.plan_arrival(index, self.world.now());
    }

    fn begin_step(&mut self, key: usize) {
        let (tab, now) = (&mut self.tabs[key], self.world.now());
        let Some(Step { patience, page, purpose, .. }) = tab.steps.pop_front() else { return };
        if let Some(journey) = tab.journey {
            self.journeys[journey].steps.push(Taken {
                began: now,
                ended: None,
                is_whole: false,
                is_form: page.document.is_some() && page.method == Method::POST,
                calls: (if page.document.is_none() { page.assets.len() as u32 } else { 0 }, 0),
            });
        }
        let abilities = self.parties[tab.party].abilities;
        let (load, next) = Load::begin(page, purpose, abilities, time(now + patience));
        tab.load = Some(load);
        self.follow(key, next, now);
    }

    fn follow(&mut self, tab: usize, next: Vec<pages::Step>, now: f64) {
        for step in next {
            match step {
                pages::Step::Fetch(fetch, delay) => {
                    self.agenda.add(now + delay.as_secs_f64(), Event::Send(tab, fetch));
                }
                pages::Step::Solve(puzzle, fetch) => {
                    let at = now + self.random.random_range(SOLVE_TIME.0..SOLVE_TIME.1);
                    self.agenda.add(at, Event::Solved(tab, puzzle, fetch));
                }
                pages::Step::Done { is_whole } => self.end_step(tab, is_whole, now),
            }
        }
    }

    fn end_step(&mut self, key: usize, is_whole: bool, now: f64) {
        let tab = &self.tabs[key];
        if let Some(journey) = tab.journey.map(|index| &mut self.journeys[index]) {
            journey.is_finished = is_whole && tab.steps.is_empty();
            if let Some(step) = journey.steps.last_mut() {
                (step.ended, step.is_whole) = (Some(now), is_whole);
            }
        }
        // One view that fails does not end the use of an app.
        let goes_on = is_whole || matches!(self.parties[tab.party].role, Role::AppUser { .. });
        match tab.steps.front().filter(|_| goes_on) {
            Some(next) => _ = self.agenda.add(now + next.pause, Event::Step(key)),
            None => {
                let party = self.tabs.remove(key).party;
                if !self.parties[party].is_member {
                    self.parties.remove(party);
                }
            }
        }
    }

    fn send(&mut self, tab: usize, fetch: Fetch) {
        let party = &self.parties[self.tabs[tab].party];
        let head = fetch.request("shop.example", &party.identity, &party.jar).into_parts().0;
        let job = self.site.job(head.method == Method::POST, head.uri.path(), &mut self.random);
        let timeout = Some(if party.role.is_bot() { BOTS_TIMEOUT } else { TIMEOUT });
        self.world.send(Call { timeout, ..Call::new(head, INGRESS, job, (tab, fetch, job.work)) });
    }

    fn hear(
        &mut self,
        Ended { tag: (key, fetch, work), forwarded, end, .. }: Ended<(usize, Fetch, f64)>,
    ) {
        let (tab, now) = (&mut self.tabs[key], self.world.now() + ROUND_TRIP);
        let is_served = end.is_served();
        let mut reply = Reply::of_end(end, &Default::default());
        // Only its stylesheet tells Weir anything.
        reply.links.truncate(1);
        let party = &mut self.parties[tab.party];
        if party.role.keeps_cookies() {
            reply.cookies.iter().for_each(|line| party.jar.keep(line));
        }
        if let Some(journey) = tab.journey.map(|index| &mut self.journeys[index]) {
            journey.work += forwarded.map_or(0.0, |_| work);
            journey.estimates.extend(reply.estimate.map(|it| (now, it.into())));
            let is_call = matches!(fetch.purpose, Purpose::Call | Purpose::Api | Purpose::Robot);
            journey
                .steps
                .last_mut()
                .into_iter()
                .for_each(|it| it.calls.1 += u32::from(is_call && is_served));
        }
        let next = tab.load.as_mut().map(|load| load.hear(&fetch, &reply, time(now)));
        self.follow(key, next.unwrap_or_default(), now);
    }
}
