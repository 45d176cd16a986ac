//! Everyone who sends requests in a run, as a state machine that is handed the time.

use std::collections::{BTreeMap, VecDeque};
use std::iter::Peekable;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use slab::Slab;

use super::browser::{Abilities, Fetch, Load, Step};
use super::headers::{Identity, Purpose};
use super::score::Group;
use super::setup::PATIENCE;
use super::site::{API_PATH, Page};
use super::visits::{Visit, visits};
use super::{Flood, Reply, Score, Setup, Site};
use crate::Jar;
use crate::cast::made_up_address;
use crate::sim::exponential;

/// A poller's interval varies by up to this share.
const POLL_DRIFT: f64 = 0.1;

/// What the player must do. Each ends in one call of [`Crowd::answer`] or [`Crowd::solved`].
#[derive(Debug)]
pub enum Action {
    Send(Ticket, Box<Request<()>>),
    Solve(Ticket, String),
}

#[derive(Debug)]
pub struct Ticket {
    tab: usize,
    fetch: Box<Fetch>,
    is_bot: bool,
    issued: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Person,
    Robot,
    Api,
    /// One of a botnet, which comes back.
    Bot,
    Crawler,
}

struct Client {
    role: Role,
    identity: Identity,
    jar: Jar,
    clicks: VecDeque<(f64, Page)>,
    /// When it asked for its first document, and which was its last.
    history: Option<(Duration, Arc<str>)>,
}

struct Tab {
    client: usize,
    load: Load,
    clicked: Duration,
    group: Option<Group>,
}

enum Event {
    Arrival,
    Click(usize),
    Poll(usize),
    Flood,
    Send(usize, Fetch),
    Solve(Ticket, String),
}

pub struct Crowd {
    setup: Setup,
    site: Site,
    visits: Peekable<Box<dyn Iterator<Item = Visit> + Send>>,
    clients: Slab<Client>,
    bots: Vec<usize>,
    tabs: Slab<Tab>,
    events: BTreeMap<(Duration, u64), Event>,
    events_made: u64,
    random: SmallRng,
    score: Score,
}

fn time(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

impl Ticket {
    pub fn is_bot(&self) -> bool {
        self.is_bot
    }
}

impl Crowd {
    /// Its clock starts at zero. Play it for [`Setup::duration`].
    pub fn new(setup: &Setup) -> Self {
        let mut crowd = Self {
            setup: setup.clone(),
            site: setup.site(),
            visits: visits(setup).peekable(),
            clients: Slab::new(),
            bots: Vec::new(),
            tabs: Slab::new(),
            events: BTreeMap::new(),
            events_made: 0,
            random: SmallRng::seed_from_u64(!setup.seed),
            score: Score::new(setup),
        };
        crowd.plan_arrival();
        for _ in 0..setup.model.api_clients {
            let identity = crowd.identity().with_agent(HeaderValue::from_static("okhttp/4.12.0"));
            let client = crowd.add(Role::Api, identity);
            let at = crowd.random.random::<f64>() * setup.model.api_interval;
            crowd.plan(time(at), Event::Poll(client));
        }
        for _ in 0..setup.flood.and_then(|flood| flood.bots(&setup.model)).unwrap_or(0) {
            let identity = crowd.identity();
            let bot = crowd.add(Role::Bot, identity);
            crowd.bots.push(bot);
        }
        crowd.plan_flood(Duration::ZERO);
        crowd
    }

    pub fn score(&self) -> &Score {
        &self.score
    }

    /// Bots begin no more pages, and everyone else goes on.
    pub fn end_flood(&mut self) {
        self.events.retain(|_, event| !matches!(event, Event::Flood));
    }

    /// When [`Self::poll`] next has work. An answer can bring that forward.
    pub fn next_due(&self) -> Option<Duration> {
        self.events.first_key_value().map(|((at, _), _)| *at)
    }

    /// Call it until it has nothing more. A click is timed from when it was due, however late.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        loop {
            let entry = self.events.first_entry().filter(|entry| entry.key().0 <= now)?;
            let ((at, _), event) = entry.remove_entry();
            match event {
                Event::Arrival => self.arrive(at),
                Event::Click(client) => self.click(client, at),
                Event::Poll(client) => self.poll_api(client, at),
                Event::Flood => self.flood(at),
                Event::Solve(ticket, puzzle) => return Some(Action::Solve(ticket, puzzle)),
                Event::Send(tab, fetch) => return Some(self.send(tab, fetch, at)),
            }
        }
    }

    pub fn answer(&mut self, ticket: Ticket, reply: &Reply, now: Duration) {
        let Ticket { tab: key, fetch, is_bot, .. } = ticket;
        let abilities = self.abilities(self.clients[self.tabs[key].client].role);
        let tab = &mut self.tabs[key];
        if abilities >= Abilities::Follows {
            reply.cookies.iter().for_each(|line| self.clients[tab.client].jar.keep(line));
        }
        // Weir's own answers are refusals, redirects, and the resource of its waiting page.
        let is_from_app = reply.is_served() && !matches!(fetch.purpose, Purpose::Style(_));
        let resource = is_from_app.then(|| self.site.resource(&fetch.target));
        let resource = resource.filter(|resource| resource.status == reply.status);
        let work = resource.map_or(0.0, |resource| self.setup.model.mean_time(resource.kind));
        self.score.note_answer(now, is_bot, work);

        let now = now + time(self.setup.model.round_trip);
        let steps = tab.load.hear(&fetch, reply, now);
        self.take(key, steps, now);
    }

    /// `cookie` is the solution, as `name=value`. It is not used sooner than a phone would have it.
    pub fn solved(&mut self, ticket: Ticket, cookie: &str, now: Duration) {
        self.clients[self.tabs[ticket.tab].client].jar.keep(cookie);
        let ready = ticket.issued + time(self.setup.model.solve_time);
        self.plan(ready.max(now), Event::Send(ticket.tab, *ticket.fetch));
    }

    pub(super) fn identity_of(&self, ticket: &Ticket) -> &Identity {
        &self.clients[self.tabs[ticket.tab].client].identity
    }

    fn plan(&mut self, at: Duration, event: Event) {
        self.events_made += 1;
        self.events.insert((at, self.events_made), event);
    }

    fn identity(&mut self) -> Identity {
        Identity::browser(made_up_address(&mut self.random), &mut self.random)
    }

    fn add(&mut self, role: Role, identity: Identity) -> usize {
        let (jar, clicks, history) = Default::default();
        let identity =
            match self.setup.bots_agent.filter(|_| matches!(role, Role::Bot | Role::Crawler)) {
                Some(agent) => identity.with_agent(HeaderValue::from_static(agent)),
                None => identity,
            };
        self.clients.insert(Client { role, identity, jar, clicks, history })
    }

    fn abilities(&self, role: Role) -> Abilities {
        match (role, self.setup.flood) {
            (Role::Person, _) => Abilities::Solves,
            (Role::Bot | Role::Crawler, Some(flood)) => flood.abilities(),
            _ => Abilities::Fetches,
        }
    }

    fn plan_arrival(&mut self) {
        if let Some(at) = self.visits.peek().map(Visit::begins) {
            self.plan(time(at), Event::Arrival);
        }
    }

    fn arrive(&mut self, now: Duration) {
        let Some(Visit { identity, is_robot, clicks }) = self.visits.next() else { return };
        let client = self.add(if is_robot { Role::Robot } else { Role::Person }, identity);
        self.clients[client].clicks = clicks;
        self.click(client, now);
        self.plan_arrival();
    }

    fn click(&mut self, client: usize, now: Duration) {
        if let Some((_, page)) = self.clients[client].clicks.pop_front() {
            self.open(client, page, now);
        }
    }

    fn poll_api(&mut self, client: usize, now: Duration) {
        self.open(client, Page::bare(API_PATH.into()), now);
        let drift = self.random.random_range(-POLL_DRIFT..POLL_DRIFT);
        self.plan(now + time(self.setup.model.api_interval * (1.0 + drift)), Event::Poll(client));
    }

    /// Bots ask at random times, and wait for nothing.
    fn plan_flood(&mut self, now: Duration) {
        let Some(flood) = self.setup.flood else { return };
        let (model, calm) = (&self.setup.model, self.setup.calm());
        let calm_share = if flood == Flood::Endless { model.endless_share } else { 0.0 };
        let calm_rate = calm_share * f64::from(self.setup.workers()) / model.costly_time;
        let (from, gaps) = (now.as_secs_f64(), exponential(&mut self.random));
        let calm_gaps = (calm - from).max(0.0) * calm_rate;
        let at = match gaps < calm_gaps {
            true => from + gaps / calm_rate,
            false => from.max(calm) + (gaps - calm_gaps) / flood.rate(model),
        };
        self.plan(time(at), Event::Flood);
    }

    fn flood(&mut self, now: Duration) {
        let client = match self.bots.len() {
            0 => {
                let identity = self.identity();
                self.add(Role::Crawler, identity)
            }
            count => self.bots[self.random.random_range(0..count)],
        };
        let (Client { role, history, .. }, model) = (&self.clients[client], &self.setup.model);
        let assets = match history {
            _ if self.abilities(*role) < Abilities::Renders => 0,
            None => model.first_assets,
            Some(_) => model.later_assets,
        };
        let page = self.site.popular_page(model, assets, &mut self.random);
        let page = if *role == Role::Crawler {
            self.setup.names.made_costly(page, &mut self.random)
        } else {
            page
        };
        self.open(client, page, now);
        self.plan_flood(now);
    }

    fn open(&mut self, key: usize, page: Page, now: Duration) {
        let abilities = self.abilities(self.clients[key].role);
        let client = &mut self.clients[key];
        let purpose = match (client.role, &client.history) {
            (Role::Api, _) => Purpose::Api,
            (Role::Robot, _) => Purpose::Robot,
            (_, Some((_, last))) => Purpose::Link(last.clone()),
            (_, None) if self.random.random() => Purpose::Typed,
            (_, None) => Purpose::Arrival,
        };
        let calm = time(self.setup.calm());
        let group = match (client.role, &client.history) {
            (Role::Bot | Role::Crawler, _) => None,
            (Role::Api, _) => Some(Group::Api),
            (Role::Robot, _) => Some(Group::Others),
            (Role::Person, None) if page.document.is_none() => Some(Group::Others),
            (Role::Person, None) => Some(Group::First),
            (Role::Person, Some((since, _))) if *since < calm && now >= calm => Some(Group::Before),
            (Role::Person, Some(_)) => Some(Group::Later),
        };
        if let Some(document) = &page.document {
            let since = client.history.as_ref().map_or(now, |(since, _)| *since);
            client.history = Some((since, document.clone()));
        }
        group.into_iter().for_each(|group| self.score.note_click(group, now));
        // People sit out a waiting page for longer than they like to.
        let stays = if client.role == Role::Person { 2.0 * PATIENCE } else { PATIENCE };
        let (load, steps) = Load::begin(page, purpose, abilities, now + time(stays));
        let tab = self.tabs.insert(Tab { client: key, load, clicked: now, group });
        self.take(tab, steps, now);
    }

    fn take(&mut self, tab: usize, steps: Vec<Step>, now: Duration) {
        for step in steps {
            match step {
                Step::Fetch(fetch, delay) => self.plan(now + delay, Event::Send(tab, fetch)),
                Step::Solve(puzzle, fetch) => {
                    let ticket = Ticket { tab, fetch: fetch.into(), is_bot: false, issued: now };
                    self.plan(now, Event::Solve(ticket, puzzle));
                }
                Step::Done { is_whole } => self.close(tab, is_whole, now),
            }
        }
    }

    fn close(&mut self, tab: usize, is_whole: bool, now: Duration) {
        let Tab { client: key, clicked, group, .. } = self.tabs.remove(tab);
        if let Some(group) = group {
            self.score.note_end(group, clicked, is_whole.then_some(now));
        }
        let client = &self.clients[key];
        match client.clicks.front() {
            // Nobody clicks on a page that has not come yet.
            Some((at, _)) => self.plan(time(*at).max(now), Event::Click(key)),
            None if matches!(client.role, Role::Api | Role::Bot) => {}
            None => _ = self.clients.remove(key),
        }
    }

    fn send(&mut self, tab: usize, fetch: Fetch, now: Duration) -> Action {
        let client = &self.clients[self.tabs[tab].client];
        let request = fetch.request(&self.setup.names.host, &client.identity, &client.jar);
        let is_bot = matches!(client.role, Role::Bot | Role::Crawler);
        Action::Send(Ticket { tab, fetch: fetch.into(), is_bot, issued: now }, Box::new(request))
    }
}
