//! Who comes, and the steps that each has to take.

use std::collections::VecDeque;

use http::{HeaderValue, Method};
use rand::Rng;
use rand::rngs::SmallRng;

use super::Website;
use super::website::SHOP;
use crate::cast::made_up_address;
use crate::pages::{Abilities, Identity, Page, Purpose};
use crate::sim::exponential;

/// Seconds that a person waits for one step, and that a bot does.
const PATIENCE: f64 = 30.0;
const BOTS_PATIENCE: f64 = 5.0;
pub(super) const LONGEST_TYPING: f64 = 1200.0;
/// The share of people whose browsers run no script.
const NO_SCRIPT: f64 = 0.02;
const VIEW: [&str; 5] = ["me", "items", "tags", "cart", "news"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// Reads four pages.
    Reader,
    /// Signs in, opens a form, types, and saves.
    Editor,
    /// Goes through the shop, and pays.
    Buyer,
    /// Has three views of a single-page app, whose API may be on another site and get no cookies.
    AppUser {
        has_cookies: bool,
    },
    Git,
    FeedReader,
    PackageManager,
    /// Asks for a page that people read, or for one that nobody has, which may be costly.
    Bot(Abilities, Prey),
    /// Calls one of the app's routes, with a browser's headers.
    Scraper,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Prey {
    Popular,
    Sale,
    Old,
    Costly,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    /// Seconds: since the step before ended, and for which it is waited for.
    pub(super) pause: f64,
    pub(super) patience: f64,
    pub(super) page: Page,
    pub(super) purpose: Purpose,
}

impl Role {
    pub(super) fn is_bot(self) -> bool {
        matches!(self, Self::Bot(..) | Self::Scraper)
    }

    pub(super) fn identity(self, random: &mut SmallRng) -> Identity {
        let identity = Identity::browser(made_up_address(random), random);
        let agent = match self {
            Self::Git => "git/2.47.3",
            Self::FeedReader => "Mozilla/5.0 (compatible; Miniflux/2.2)",
            Self::PackageManager => "npm/11.19.1 node/v20.20.2 linux x64",
            _ => return identity,
        };
        identity.with_agent(HeaderValue::from_static(agent))
    }

    pub(super) fn abilities(self, random: &mut SmallRng) -> Abilities {
        match self {
            Self::Bot(abilities, _) => abilities,
            Self::Reader | Self::Editor | Self::Buyer if random.random_bool(NO_SCRIPT) => {
                Abilities::Renders
            }
            Self::Scraper => Abilities::Renders,
            _ => Abilities::Solves,
        }
    }

    pub(super) fn keeps_cookies(self) -> bool {
        match self {
            Self::Bot(abilities, _) => abilities >= Abilities::Follows,
            Self::AppUser { has_cookies } => has_cookies,
            role => matches!(role, Self::Reader | Self::Editor | Self::Buyer),
        }
    }

    /// The app's seconds for one of its journeys, at the mean.
    pub(super) fn work(self, site: &Website, random: &mut SmallRng) -> f64 {
        let steps = self.steps(site, random).into_iter().map(|step| step.page);
        let requests = steps.flat_map(|Page { method, document, assets }| {
            document.map(|it| (method, it)).into_iter().chain(assets)
        });
        requests.map(|(method, path)| site.mean_time(method == Method::POST, &path)).sum()
    }

    pub(super) fn steps(self, site: &Website, random: &mut SmallRng) -> VecDeque<Step> {
        let mut plan = Plan { site, random, steps: VecDeque::new() };
        match self {
            Self::Reader => (0..4).for_each(|_| _ = plan.popular_page()),
            Self::Editor => {
                plan.page("/login".into());
                plan.form("/login");
                plan.page("/edit".into());
                let typing = plan.random.random_range(5.0..LONGEST_TYPING);
                plan.form("/edit").pause = typing;
            }
            Self::Buyer => {
                SHOP.into_iter().for_each(|page| _ = plan.page(page.into()));
                plan.form("/pay");
                plan.steps[0].patience = PATIENCE + site.stay * exponential(plan.random);
            }
            Self::AppUser { .. } => (0..3).for_each(|_| {
                let view = VIEW.map(|name| format!("/api/{name}/{}", plan.number(50)));
                plan.calls(Purpose::Call, Method::GET, view).pause =
                    plan.random.random_range(6.0..12.0);
            }),
            Self::Git => {
                plan.calls(Purpose::Robot, Method::GET, ["/repo.git/info/refs?service=up".into()]);
                for _ in 0..2 {
                    plan.calls(Purpose::Robot, Method::POST, ["/repo.git/git-upload-pack".into()]);
                }
            }
            Self::FeedReader => _ = plan.calls(Purpose::Robot, Method::GET, ["/feed".into()]),
            Self::PackageManager => {
                let packages = [(); 30].map(|()| format!("/packages/{}.tgz", plan.number(5000)));
                plan.calls(Purpose::Api, Method::GET, packages);
            }
            Self::Scraper => {
                let item = format!("/api/items/{}", plan.number(1_000_000));
                plan.calls(Purpose::Call, Method::GET, [item]).patience = BOTS_PATIENCE;
            }
            Self::Bot(abilities, prey) => {
                let unique = plan.number(u32::MAX);
                let step = match prey {
                    Prey::Popular => plan.popular_page(),
                    Prey::Sale => plan.page(SHOP[0].into()),
                    Prey::Old => plan.page(format!("/old/{unique}")),
                    Prey::Costly => plan.page(format!("/diff/{unique}")),
                };
                step.patience = BOTS_PATIENCE;
                step.page.assets.retain(|_| abilities >= Abilities::Renders);
            }
        }
        plan.steps
    }
}

struct Plan<'a> {
    site: &'a Website,
    random: &'a mut SmallRng,
    steps: VecDeque<Step>,
}

impl Plan<'_> {
    fn number(&mut self, below: u32) -> u32 {
        self.random.random_range(0..below)
    }

    fn add(&mut self, pause: f64, page: Page, purpose: Purpose) -> &mut Step {
        self.steps.push_back_mut(Step { pause, patience: PATIENCE, page, purpose })
    }

    fn popular_page(&mut self) -> &mut Step {
        let number = 1000_f64.powf(self.random.random()) as u32;
        self.page(format!("/page/{number}"))
    }

    fn page(&mut self, target: String) -> &mut Step {
        let last = self.steps.back().and_then(|step| step.page.document.clone());
        let count = if last.is_some() { self.site.assets / 4 } else { self.site.assets };
        let assets =
            (0..count).map(|_| (Method::GET, format!("/static/{}.png", self.number(200)).into()));
        let page = Page { assets: assets.collect(), ..Page::bare(target.into()) };
        let first = if self.random.random() { Purpose::Typed } else { Purpose::Arrival };
        let pause = self.random.random_range(self.site.pause.0..self.site.pause.1);
        self.add(pause, page, last.map_or(first, Purpose::Link))
    }

    fn form(&mut self, target: &str) -> &mut Step {
        let step = self.page(target.into());
        step.page.method = Method::POST;
        step
    }

    /// They go together, and none is tried twice.
    fn calls<const N: usize>(
        &mut self,
        purpose: Purpose,
        method: Method,
        targets: [String; N],
    ) -> &mut Step {
        let assets = targets.map(|target| (method.clone(), target.into())).into();
        self.add(0.0, Page { method, document: None, assets }, purpose)
    }
}
