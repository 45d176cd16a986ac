//! A crowd in the simulator, behind an ingress that takes turns between pods.

use std::rc::Rc;
use std::time::Duration;

use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode, response};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::{Value, json};
use weir_limiter::caller::{self, PASS_NAME, Page};

use super::{
    Action, Crowd, Identity, Refresh, Reply, Resource, Score, Setup, Site, Summary, Ticket,
};
use crate::services::Shape;
use crate::sim::{App, Call, End, INGRESS, Job, PolicyError, SIGNING_SECRET, World};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Without it, each pod knows only what it has seen itself.
    pub has_operator: bool,
    /// More fields for the policy. One that is null is left out.
    pub policy: Value,
    /// Of every time in the app, in place of the model's jitter.
    pub shape: Option<Shape>,
    /// How many seeds to add up. At least one is run.
    pub runs: u64,
}

/// `None` for a request whose answer nobody reads.
type Tag = Option<(Ticket, Rc<response::Parts>)>;

pub struct Simulation<'a> {
    pub crowd: Crowd,
    pub world: World<Tag>,
    /// Where it is set, each request of a real user is added.
    pub heard: Option<Vec<Parts>>,
    /// Changes each request of the crowd on its way.
    pub disguise: Option<fn(&mut Parts)>,
    setup: &'a Setup,
    site: Site,
    shape: Option<Shape>,
    turn: usize,
    random: SmallRng,
}

pub fn simulate(setup: &Setup, options: &Options) -> Result<Summary, PolicyError> {
    let play = |run: u64| -> Result<Score, PolicyError> {
        let setup = Setup { seed: setup.seed + run, ..setup.clone() };
        let mut simulation = Simulation::new(&setup, options)?;
        simulation.play_until(setup.duration());
        Ok(simulation.crowd.score().clone())
    };
    let mut score = play(0)?;
    for run in 1..options.runs {
        score.merge(&play(run)?);
    }
    Ok(score.summary())
}

fn policy(setup: &Setup, more: &Value) -> Value {
    let mut spec = json!({"capacity": {"perPod": format!("{:.0}/s", setup.capacity().max(1.0))}});
    if setup.challenges {
        spec["challenge"] = json!({"when": "UnderPressure"});
    }
    for (name, field) in more.as_object().into_iter().flatten() {
        spec[name] = field.clone();
    }
    spec
}

fn response_to(resource: &Resource) -> response::Parts {
    let mut response = Response::new(()).into_parts().0;
    response.status = resource.status;
    let location = resource.location.as_deref().and_then(|to| HeaderValue::try_from(to).ok());
    response.headers.extend(location.map(|to| (LOCATION, to)));
    response
}

/// What a browser makes of one of Weir's own answers.
fn read(page: Option<Page>) -> Reply {
    let mut reply = Reply::new(StatusCode::TOO_MANY_REQUESTS);
    match page {
        Some(Page::Waiting { seconds, url, stylesheet, script, puzzle }) => {
            reply.puzzle = puzzle.map(|it| it.text.to_string());
            reply.refresh = Some(Refresh { delay: Duration::from_secs(seconds.into()), url });
            reply.links = vec![stylesheet, script];
        }
        Some(Page::Onward { url, script }) => {
            reply.refresh = Some(Refresh { delay: Duration::ZERO, url });
            reply.links = vec![script];
            reply.is_sandboxed = true;
        }
        Some(Page::Puzzle { puzzle, .. }) => reply.puzzle = Some(puzzle.text.to_string()),
        Some(Page::Redirect { url, .. }) => {
            reply.status = StatusCode::TEMPORARY_REDIRECT;
            reply.location = Some(url);
        }
        Some(Page::Stylesheet | Page::PuzzleScript | Page::OnwardScript) => {
            reply.status = StatusCode::OK
        }
        _ => {}
    }
    reply
}

impl Reply {
    /// `headers` are the app's.
    pub(crate) fn of_end(end: End, headers: &HeaderMap) -> Self {
        let cookie = end.cookie();
        let mut reply = match end {
            End::Answered(status, _) => Self::parse(status, headers, ""),
            End::Refused(refusal, said) => {
                let place = refusal.place.filter(|place| place.is_shown());
                Self { estimate: place.map(|place| place.seconds), ..read(said.page) }
            }
            End::TimedOut => Self::new(StatusCode::GATEWAY_TIMEOUT),
        };
        reply.cookies.extend(cookie);
        reply
    }
}

/// The cookie that a solution gives, as `name=value`, with none of the work.
pub(crate) fn pass_for(puzzle: &str, identity: &Identity) -> String {
    let pass = caller::seal(SIGNING_SECRET, puzzle, identity.agent());
    format!("{PASS_NAME}={}", pass.as_deref().unwrap_or_default())
}

impl<'a> Simulation<'a> {
    pub fn new(setup: &'a Setup, options: &Options) -> Result<Self, PolicyError> {
        let app = App::with_workers(setup.workers_per_pod() as usize);
        let spec = policy(setup, &options.policy);
        let mut world = World::new(app, setup.pods as usize, Some(&spec), setup.seed)?;
        if !options.has_operator {
            world.lose_leader();
        }
        Ok(Self {
            crowd: Crowd::new(setup),
            world,
            heard: None,
            disguise: None,
            setup,
            site: setup.site(),
            shape: options.shape,
            turn: 0,
            random: SmallRng::seed_from_u64(setup.seed << 32),
        })
    }

    pub fn play_until(&mut self, end: f64) {
        loop {
            let due = self.crowd.next_due().filter(|due| due.as_secs_f64() <= end);
            match (self.world.next_end(due.map_or(end, |due| due.as_secs_f64())), due) {
                (Some(ended), _) => self.hear(ended.tag, ended.end),
                (None, Some(due)) => self.act(due),
                (None, None) => return,
            }
        }
    }

    fn act(&mut self, now: Duration) {
        match self.crowd.poll(now) {
            Some(Action::Send(ticket, request)) => {
                let mut head = request.into_parts().0;
                self.disguise.into_iter().for_each(|change| change(&mut head));
                if let Some(heard) = self.heard.as_mut().filter(|_| !ticket.is_bot()) {
                    heard.push(head.clone());
                }
                self.send(Some(ticket), head);
            }
            Some(Action::Solve(ticket, puzzle)) => {
                let cookie = pass_for(&puzzle, self.crowd.identity_of(&ticket));
                self.crowd.solved(ticket, &cookie, now);
            }
            None => {}
        }
    }

    /// From a bot that is no part of the crowd.
    pub fn inject(&mut self, head: Parts, at: f64) {
        self.play_until(at);
        self.send(None, head);
    }

    fn send(&mut self, ticket: Option<Ticket>, head: Parts) {
        let resource = self.site.resource(head.uri.path());
        let model = &self.setup.model;
        let work = match self.shape {
            Some(shape) => model.mean_time(resource.kind) * shape.draw(&mut self.random),
            None => model.draw_time(resource.kind, &mut self.random),
        };
        let response = Rc::new(response_to(&resource));
        let tag = ticket.map(|ticket| (ticket, response.clone()));
        let call =
            Call { response: Some(response), ..Call::new(head, INGRESS, Job::of_work(work), tag) };
        let ready =
            || self.world.pods.iter().filter(|(_, pod)| pod.is_ready).map(|(number, _)| *number);
        self.turn =
            ready().find(|number| *number > self.turn).or(ready().next()).unwrap_or_default();
        self.world.send_to(self.turn, call);
    }

    fn hear(&mut self, tag: Tag, end: End) {
        let Some((ticket, response)) = tag else { return };
        let reply = Reply::of_end(end, &response.headers);
        self.crowd.answer(ticket, &reply, Duration::from_secs_f64(self.world.now()));
    }
}
