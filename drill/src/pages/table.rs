//! The runs that Weir is judged by, and what it must reach in each.

use super::{Flood, Model, Reading, Setup, Summary};

/// Percentages of pages whole, and of API requests served.
#[derive(Clone, Copy, Debug)]
pub struct Targets {
    pub first: f64,
    pub later: f64,
    pub before: f64,
    pub api: f64,
    /// For everyone, in the calm.
    pub calm: f64,
    /// Seconds at p95 in the flood: for a first page, and for a later one beyond its time in the calm.
    pub first_time: f64,
    pub later_delay: f64,
    /// The flood was there first, so there is no calm and there are no earlier visitors.
    pub is_cold: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub name: &'static str,
    pub flood: Option<Flood>,
    pub pods: u32,
    pub reading: Reading,
    pub challenges: bool,
    pub targets: Targets,
}

const PLAIN: Targets = Targets {
    first: 97.0,
    later: 97.0,
    before: 99.0,
    api: 99.0,
    calm: 100.0,
    first_time: 2.5,
    later_delay: 0.5,
    is_cold: false,
};
const CLEVER: Targets = Targets { first: 95.0, later: 95.0, ..PLAIN };
const ALL: Targets = Targets { first: 100.0, later: 100.0, before: 100.0, api: 100.0, ..PLAIN };

const fn row(name: &'static str, flood: Flood, pods: u32, targets: Targets) -> Row {
    Row { name, flood: Some(flood), pods, reading: Reading::Mix, challenges: false, targets }
}

pub const TABLE: [Row; 12] = [
    row("botnet", Flood::Botnet, 1, PLAIN),
    row("botnet-8", Flood::Botnet, 8, PLAIN),
    row("cold", Flood::Cold, 1, Targets { api: 95.0, is_cold: true, ..PLAIN }),
    row("crawler", Flood::Crawler, 1, PLAIN),
    row("crawler-4", Flood::Crawler, 4, PLAIN),
    row("scraper", Flood::Scraper, 1, CLEVER),
    row("endless", Flood::Endless, 1, Targets { calm: 99.0, ..PLAIN }),
    row("mimic", Flood::Mimic, 1, CLEVER),
    row("mimic-8", Flood::Mimic, 8, CLEVER),
    row(
        "headless",
        Flood::Headless,
        1,
        Targets {
            first: 80.0,
            later: 85.0,
            before: 98.0,
            first_time: 8.0,
            later_delay: 4.0,
            ..PLAIN
        },
    ),
    Row { challenges: true, ..row("challenge", Flood::Headless, 1, CLEVER) },
    Row {
        name: "none",
        flood: None,
        pods: 1,
        reading: Reading::Page,
        challenges: false,
        targets: ALL,
    },
];

impl Row {
    pub fn named(name: &str) -> Option<Self> {
        TABLE.into_iter().find(|row| row.name == name)
    }

    pub fn setup(&self, model: Model) -> Setup {
        let Self { flood, pods, reading, challenges, .. } = *self;
        Setup { flood, pods, reading, challenges, ..Setup::new(model) }
    }
}

impl Targets {
    /// Each target that was missed, in words.
    pub fn misses(&self, Summary { calm, flood }: &Summary) -> Vec<String> {
        let mut shares = vec![
            ("first pages", flood.first, self.first),
            ("later pages", flood.later, self.later),
            ("API", flood.api, self.api),
        ];
        let later_time = calm.later.p95_seconds.unwrap_or(0.0) + self.later_delay;
        let mut times = vec![
            ("first pages", flood.first, self.first_time),
            ("later pages", flood.later, later_time),
        ];
        if !self.is_cold {
            shares.extend([
                ("earlier visitors", flood.before, self.before),
                ("first pages in the calm", calm.first, self.calm),
                ("later pages in the calm", calm.later, self.calm),
                ("API in the calm", calm.api, self.calm),
            ]);
            // Their first page in the flood may be at a pod that has not met them.
            times.push(("earlier visitors", flood.before, self.first_time));
        }
        let shares =
            shares.into_iter().filter_map(|(name, pages, least)| match pages.whole_percent {
                Some(share) => (share < least).then(|| format!("{name} {share}% < {least}%")),
                None => Some(format!("no {name}")),
            });
        let times = times.into_iter().filter_map(|(name, pages, most)| {
            let time = pages.p95_seconds.filter(|time| *time > most)?;
            Some(format!("p95 of {name} {time:.2} s > {most:.2} s"))
        });
        shares.chain(times).collect()
    }

    /// For a pod of one worker, where each page holds up all others.
    pub fn on_a_small_pod(self) -> Self {
        Self { first_time: 7.0, later_delay: 4.0, ..self }
    }
}
