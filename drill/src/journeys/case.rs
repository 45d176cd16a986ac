//! Who comes in each case, and how it is scored.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::{Value, json};

use super::Website;
use super::figures::Scorer;
use super::party::{LONGEST_TYPING, Prey, Role};
use super::run::{Played, Script, Stream, play};
use crate::figure::Figure;
use crate::pages::Abilities::{Fetches, Follows, Renders, Solves};
use crate::sim::PolicyError;
use crate::table::{Comparison, name_of};

// In seconds.
const CALM: f64 = 120.0;
const FLOOD: f64 = 120.0;
const CROWD: f64 = 600.0;
/// For those who have begun to finish.
const AFTERWARDS: f64 = 150.0;
/// The share of the app that its usual people ask for, and that each kind of new program or editor does.
const USUAL: f64 = 0.25;
const FEW: f64 = 0.06;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Case {
    /// Editors come in a botnet's flood, sign in, type for up to 20 minutes, and save
    FormsBotnet,
    /// The same, where the botnet was there before the pods
    FormsCold,
    /// The same, beside a crawler with a new address for each costly page
    FormsCrawler,
    /// That crawler is there in the calm too
    FormsEndless,
    /// That crawler loads stylesheets
    FormsScraper,
    /// The botnet keeps cookies
    FormsMimic,
    /// The botnet is of real browsers with no script
    FormsHeadless,
    /// Those browsers solve the puzzle too
    FormsSolver,
    /// A scraper floods one of a single-page app's routes, and no call is tried twice
    App,
    /// The same, where the API is on another site and gets no cookies
    AppNoCookies,
    /// Git, feed readers and package managers come from new addresses, beside a crawler
    Programs,
    /// A crawler keeps cookies and loads the stylesheet, on pages of ordinary cost
    Renderer,
    /// Five times as many buyers as the app can serve, for ten minutes
    #[value(name = "crowd-5")]
    Crowd5,
    /// Twenty times as many
    #[value(name = "crowd-20")]
    Crowd20,
    /// Five times as many, and a botnet
    #[value(name = "crowd-5-botnet")]
    Crowd5Botnet,
    /// Twenty times as many, and a botnet
    #[value(name = "crowd-20-botnet")]
    Crowd20Botnet,
    /// Five times as many, under a written Q with the profile FlashSale
    FlashSale,
}

/// The journeys a second of this role that fill the app.
fn filling(site: &Website, role: Role) -> f64 {
    site.workers() / role.work(site, &mut SmallRng::seed_from_u64(site.seed))
}

impl Case {
    pub fn all() -> &'static [Self] {
        clap::ValueEnum::value_variants()
    }

    /// Its role, its rate in multiples of what fills the app, and whether its bots come back.
    fn flood(self) -> Option<(Role, f64, bool)> {
        Some(match self {
            Self::FormsBotnet | Self::FormsCold => (Role::Bot(Fetches, Prey::Popular), 10.0, true),
            Self::FormsCrawler | Self::FormsEndless => {
                (Role::Bot(Fetches, Prey::Costly), 8.0, false)
            }
            Self::FormsScraper => (Role::Bot(Renders, Prey::Costly), 8.0, false),
            Self::FormsMimic => (Role::Bot(Follows, Prey::Popular), 5.0, true),
            Self::FormsHeadless => (Role::Bot(Renders, Prey::Popular), 4.0, true),
            Self::FormsSolver => (Role::Bot(Solves, Prey::Popular), 4.0, true),
            Self::App | Self::AppNoCookies => (Role::Scraper, 6.0, false),
            Self::Programs => (Role::Bot(Fetches, Prey::Old), 8.0, false),
            Self::Renderer => (Role::Bot(Renders, Prey::Old), 3.0, false),
            Self::Crowd5Botnet | Self::Crowd20Botnet => {
                (Role::Bot(Fetches, Prey::Sale), 10.0, true)
            }
            Self::Crowd5 | Self::Crowd20 | Self::FlashSale => return None,
        })
    }

    /// In multiples of what fills the app.
    fn crowd(self) -> Option<f64> {
        match self {
            Self::Crowd5 | Self::Crowd5Botnet | Self::FlashSale => Some(5.0),
            Self::Crowd20 | Self::Crowd20Botnet => Some(20.0),
            _ => None,
        }
    }

    fn has_editors(self) -> bool {
        (self as u8) < Self::App as u8
    }

    fn script(self, site: &Website) -> Script {
        let begins = if self == Self::FormsCold { 0.0 } else { CALM };
        let scored = begins..begins + if self.crowd().is_some() { CROWD } else { FLOOD };
        let lasts = scored.end + AFTERWARDS + f64::from(self.has_editors()) * LONGEST_TYPING;
        let stream = |role, times: f64, during| Stream {
            role,
            rate: times * filling(site, role),
            during,
            members: 0,
        };
        let mut streams = match (self, self.crowd()) {
            (_, Some(times)) => vec![
                stream(Role::Buyer, USUAL, 0.0..begins),
                stream(Role::Buyer, times, begins..lasts),
            ],
            (Self::App | Self::AppNoCookies, _) => {
                vec![stream(Role::AppUser { has_cookies: self == Self::App }, USUAL, 0.0..lasts)]
            }
            _ => vec![stream(Role::Reader, USUAL, 0.0..lasts)],
        };
        let newcomers: &[_] = match self {
            Self::Programs => &[Role::Git, Role::FeedReader, Role::PackageManager],
            _ if self.has_editors() => &[Role::Editor, Role::Editor],
            _ => &[],
        };
        streams.extend(newcomers.iter().map(|role| stream(*role, FEW, scored.clone())));
        if let Some((role, times, comes_back)) = self.flood() {
            let flood = stream(role, times, begins..lasts);
            // Each asks every three seconds.
            let members = if comes_back { (3.0 * flood.rate) as usize } else { 0 };
            streams.push(Stream { members, ..flood });
            streams.extend((self == Self::FormsEndless).then(|| stream(role, 0.5, 0.0..begins)));
        }
        Script { streams, scored, lasts }
    }

    fn figures(self, site: &Website, script: &Script, played: &Played) -> Vec<Figure> {
        let it = Scorer { played, during: script.scored.clone() };
        let first = |name, least| Figure::at_least(name, it.in_time(0..1), least);
        let finished = |name, role, least| Figure::at_least(name, it.finished(role), least);
        let mut figures = match self {
            Self::App | Self::AppNoCookies => vec![
                first("% of first views", 90.0),
                Figure::at_least("% of later views", it.in_time(1..usize::MAX), 99.0),
            ],
            Self::Programs => vec![
                finished("% of clones", Role::Git, 95.0),
                finished("% of feeds", Role::FeedReader, 95.0),
                finished("% of installs", Role::PackageManager, 95.0),
            ],
            Self::Renderer => vec![first("% of first pages in 5 s", 90.0)],
            _ if self.has_editors() => vec![
                Figure::at_least("% of forms at the first try", it.forms(), 99.0),
                finished("% of edits finished", Role::Editor, 95.0),
            ],
            _ => it.crowd(filling(site, Role::Buyer), site.workers()),
        };
        figures.push(it.harm_gap());
        figures
    }

    fn play(self, site: &Website, spec: Option<&Value>) -> Result<Vec<Figure>, PolicyError> {
        let script = self.script(site);
        Ok(self.figures(site, &script, &play(site, &script, spec)?))
    }
}

/// The most that any figure is worse by. The error in harm is no figure of the people's, and
/// estimates are left out, since one guess at the pace can move many of them at once.
fn points_lost(figures: &[Figure], against: &[Figure]) -> f64 {
    let pairs = figures.iter().zip(against).take(4);
    pairs.map(|(own, other)| own.shortfall() - other.shortfall()).fold(f64::MIN, f64::max)
}

/// Under a policy with no numbers, and with no Weir.
pub fn compare(site: &Website, case: Case) -> Result<Comparison, PolicyError> {
    let q = format!("{}/s", site.app.servers as f64 / site.seconds);
    let (spec, control) = match case {
        Case::FlashSale => (
            json!({"capacity": {"perPod": q, "profile": "FlashSale"}}),
            Some((
                Case::Crowd5,
                json!({"capacity": {"perPod": q}}),
                "points lost to the profile",
                1.0,
            )),
        ),
        Case::Crowd5Botnet | Case::Crowd20Botnet => {
            let alone = if case == Case::Crowd5Botnet { Case::Crowd5 } else { Case::Crowd20 };
            (json!({}), Some((alone, json!({}), "points lost to the botnet", 5.0)))
        }
        _ => (json!({}), None),
    };
    let (mut direct, mut weir) = (case.play(site, None)?, case.play(site, Some(&spec))?);
    if let Some((other, spec, name, most)) = control {
        weir.push(Figure::at_most(name, points_lost(&weir, &other.play(site, Some(&spec))?), most));
        direct.push(Figure::at_most(name, points_lost(&direct, &other.play(site, None)?), most));
    }
    Ok(Comparison { case: name_of(&case), seed: site.seed, direct, weir })
}
