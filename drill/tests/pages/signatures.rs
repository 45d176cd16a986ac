//! Floods with attributes drawn at random, against browsing users. A signature is judged by what
//! its route denies, of all requests that were sent.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderName, Method};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use serde_json::json;
use weir_drill::pages::{Model, Row, Setup, Simulation};
use weir_drill::sim::{INGRESS, START};
use weir_incident::{Incident, Journal, Signature, Unnamed, rule};
use weir_limiter::{Gate, Head, Refuser, Seed, Verdict};

use crate::world::{Options, log, report};

const CALM: u64 = 120;
const RATE: u32 = 2000;
const SECRET: &str = "s3cr3t0123456789";

/// Sets one attribute of a request. The number is the same throughout a flood.
type Trait = fn(&mut Parts, u8);

fn set(head: &mut Parts, name: &str, value: String) {
    head.headers.insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
}

const TRAITS: [Trait; 10] = [
    |head, n| set(head, "user-agent", format!("Mozilla/4.0 (compatible; MSIE {n}.0)")),
    |head, n| set(head, "accept-language", format!("en;q=0.{n}")),
    |head, n| set(head, "accept-encoding", format!("gzip;q=0.{n}")),
    |head, n| set(head, "referer", format!("https://ref-{n}.example/{SECRET}")),
    |head, n| set(head, "host", format!("origin-{n}.example")),
    |head, n| set(head, &format!("x-tool-{n}"), SECRET.into()),
    |head, _| _ = head.headers.remove("user-agent"),
    |head, n| head.method = [Method::PUT, Method::PATCH][usize::from(n % 2)].clone(),
    |head, n| {
        head.uri =
            format!("/diff-{}/{SECRET}?key={SECRET}", char::from(b'a' + n % 26)).parse().unwrap()
    },
    |head, n| {
        let host = head.headers["x-forwarded-for"].to_str().unwrap().splitn(3, '.').last().unwrap();
        set(head, "x-forwarded-for", format!("99.{n}.{host}"));
    },
];

#[derive(Clone)]
struct Shape(Vec<Trait>, u8);

struct Trial<'a> {
    simulation: Simulation<'a>,
    journal: Journal,
    second: u64,
    /// Users' requests for pages in the calm.
    pages: Vec<Parts>,
    random: SmallRng,
}

fn setup(seed: u64) -> Setup {
    let model = Model { calm: CALM as f64, length: 60.0, ..Model::default() };
    Setup { seed, log: log(), pods: [1, 4, 8][seed as usize % 3], ..Setup::new(model) }
}

fn seeds() -> impl Iterator<Item = u64> {
    1..=std::env::var("WEIR_SEEDS").map_or(6, |count| count.parse().unwrap())
}

fn denied(signature: &Signature, requests: &[Parts]) -> Vec<bool> {
    let mut route = rule::route(signature).unwrap();
    route["action"] = "Deny".into();
    let spec = json!({
        "selector": {"matchLabels": {"app": "shop"}},
        "client": {"trustedProxies": [INGRESS]},
        "limits": [{"name": "none", "rate": "1/s", "mode": "Bypass"}],
        "routes": [route],
    });
    let gate = Gate::new(
        Arc::new(weir_policy::compile_json("", &spec).unwrap().plan),
        Seed([0; 16]),
        START,
    )
    .unwrap();
    let is_denied = |head| matches!(gate.admit(head, INGRESS, START, || ()), Verdict::Refused(it) if it.by == Refuser::Deny);
    requests.iter().map(is_denied).collect()
}

fn share(signature: &Signature, requests: &[Parts]) -> f64 {
    denied(signature, requests).iter().filter(|it| **it).count() as f64 / requests.len() as f64
}

impl<'a> Trial<'a> {
    fn after_calm(setup: &'a Setup) -> Self {
        let (mut simulation, mut journal) =
            (Simulation::new(setup, &Options::default()).unwrap(), Journal::default());
        simulation.heard = Some(Vec::new());
        (1..=setup.calm() as u64).for_each(|second| report(&mut simulation, &mut journal, second));
        let pages = simulation
            .heard
            .iter()
            .flatten()
            .filter(|head| Head::from(*head).is_navigation())
            .cloned()
            .collect();
        Self {
            simulation,
            journal,
            second: setup.calm() as u64,
            pages,
            random: SmallRng::seed_from_u64(setup.seed),
        }
    }

    fn shape(&mut self) -> Shape {
        let mut traits = TRAITS;
        traits.shuffle(&mut self.random);
        Shape(traits[..self.random.random_range(1..=3)].into(), self.random.random())
    }

    /// A user's request, from a new address, with noise.
    fn request(&mut self, shape: &Shape) -> Parts {
        let mut head = self.pages.choose(&mut self.random).unwrap().clone();

        set(
            &mut head,
            "x-forwarded-for",
            Ipv4Addr::from_bits(self.random.random_range(11 << 24..99 << 24)).to_string(),
        );
        set(&mut head, "cookie", format!("session={SECRET}"));
        if self.random.random_bool(0.3) {
            set(&mut head, &format!("x-{:x}", self.random.random::<u32>()), "1".into());
        }
        if self.random.random_bool(0.3) {
            set(&mut head, "user-agent", format!("Mozilla/5.0 {:x}", self.random.random::<u32>()));
        }
        shape.0.iter().for_each(|apply| apply(&mut head, shape.1));
        head
    }

    /// Returns the requests of each shape. They take turns.
    fn flood(&mut self, shapes: &[&Shape], seconds: u64) -> Vec<Vec<Parts>> {
        let mut sent = vec![Vec::new(); shapes.len()];
        for _ in 0..seconds {
            for index in 0..RATE {
                let which = self.random.random_range(0..shapes.len());
                let head = self.request(shapes[which]);
                sent[which].push(head.clone());
                self.simulation
                    .inject(head, self.second as f64 + f64::from(index) / f64::from(RATE));
            }
            self.second += 1;
            report(&mut self.simulation, &mut self.journal, self.second);
        }
        sent
    }

    fn incident(&self) -> &Incident {
        self.journal.incidents().last().unwrap()
    }

    fn users_hit(&self, signature: &Signature) -> f64 {
        let heard = self.simulation.heard.as_ref().unwrap();
        let address = |head: &'_ Parts| head.headers["x-forwarded-for"].clone();
        let hit = heard.iter().zip(denied(signature, heard)).filter(|(_, is_denied)| *is_denied);
        let hit = HashSet::<_>::from_iter(hit.map(|(head, _)| address(head)));
        hit.len() as f64 / HashSet::<_>::from_iter(heard.iter().map(address)).len() as f64
    }

    /// `floods` are all that are going on.
    fn assert_named(&self, floods: &[Vec<Parts>]) {
        let (incident, all) = (self.incident(), floods.concat());
        assert!(!serde_json::to_string(incident).unwrap().contains(SECRET));
        for flood in floods {
            let found = incident.signatures.iter().find(|signature| share(signature, flood) >= 0.9);
            let signature = found.unwrap_or_else(|| {
                panic!("{:?} {:#?} {:#?}", incident.unnamed, incident.signatures, flood[0])
            });
            let (of_flood, of_users) = (share(signature, &all), self.users_hit(signature));
            println!("{signature}; in truth {of_flood:.3} and {of_users:.4}");
            assert!((signature.flood_now.unwrap() - of_flood).abs() <= 0.05);
            assert!((signature.users - of_users).abs() <= 0.05);
        }
        self.assert_harmless();
    }

    fn assert_harmless(&self) {
        for signature in &self.incident().signatures {
            assert!(
                self.users_hit(signature) < 0.01,
                "{signature} hits {}",
                self.users_hit(signature)
            );
        }
    }

    fn assert_unnamed(&self, why: Unnamed) {
        assert_eq!(
            (&self.incident().signatures[..], self.incident().unnamed),
            (&[][..], Some(why))
        );
    }
}

#[test]
fn a_flood_that_differs_in_up_to_three_attributes_is_named_within_10_seconds() {
    for setup in seeds().map(setup) {
        let mut trial = Trial::after_calm(&setup);
        let shape = trial.shape();
        let sent = trial.flood(&[&shape], 10);
        trial.assert_named(&sent);
    }
}

#[test]
fn two_floods_at_once_are_each_named() {
    for setup in seeds().map(|seed| setup(100 + seed)) {
        let mut trial = Trial::after_calm(&setup);
        let shapes = [trial.shape(), trial.shape()];
        let sent = trial.flood(&shapes.each_ref(), 10);
        trial.assert_named(&sent);
    }
}

#[test]
fn a_flood_that_changes_its_shape_is_named_anew_and_old_numbers_keep_their_meaning() {
    for setup in seeds().map(|seed| setup(200 + seed)) {
        let (mut trial, mut known) = (Trial::after_calm(&setup), Vec::new());
        for _ in 0..3 {
            let shape = trial.shape();
            let sent = trial.flood(&[&shape], 10);
            trial.assert_named(&sent);
            let now = Vec::from_iter(
                trial.incident().signatures.iter().map(|it| (it.number, it.conditions.clone())),
            );
            assert!(now.starts_with(&known));
            known = now;
        }
    }
}

#[test]
fn a_flood_that_differs_only_in_how_usual_attributes_go_together_is_named() {
    let setup = Setup { log: None, ..setup(3) };
    let mut trial = Trial::after_calm(&setup);
    let as_an_image: Trait = |head, _| {
        head.uri = "/product/1".parse().unwrap();
        set(head, "sec-fetch-dest", "image".into());
    };
    let sent = trial.flood(&[&Shape(vec![as_an_image], 0)], 10);
    trial.assert_named(&sent);
    assert_eq!(trial.incident().signatures[0].conditions.len(), 2);
}

#[test]
fn a_flood_that_nothing_separates_gets_no_rule() {
    for setup in seeds().map(|seed| setup(300 + seed)) {
        let mut trial = Trial::after_calm(&setup);
        trial.flood(&[&Shape(Vec::new(), 0)], 20);
        trial.assert_unnamed(Unnamed::Inseparable);
    }
}

#[test]
fn a_flood_that_copies_one_real_request_gets_no_rule_that_hits_over_1_percent() {
    for setup in seeds().map(|seed| setup(400 + seed)) {
        let mut trial = Trial::after_calm(&setup);
        let agent = |head: &Parts| head.headers.get("user-agent").cloned();
        let count =
            |head: &&Parts| trial.pages.iter().filter(|it| agent(it) == agent(head)).count();
        let commonest =
            trial.pages.choose_multiple(&mut trial.random, 20).max_by_key(count).unwrap().clone();
        trial.pages = vec![commonest];
        trial.flood(&[&Shape(Vec::new(), 0)], 20);
        trial.assert_harmless();
    }
}

#[test]
fn a_flash_crowd_gets_no_rule_though_it_all_comes_to_one_new_page() {
    // A smaller crowd would only queue.
    for (growth, pods) in [(12.0, 1), (12.0, 4), (40.0, 1)] {
        let mut setup = Setup { growth, pods, log: None, ..setup(1) };
        setup.model.length = 30.0;
        let mut trial = Trial::after_calm(&setup);
        trial.simulation.disguise = Some(|head| {
            let is_arrival =
                head.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin");
            // Its reloads are of the same page.
            head.uri = head.uri.to_string().replace("/product/", "/launch/").parse().unwrap();
            if is_arrival {
                set(head, "referer", "https://news.example/".into());
            }
        });
        (CALM + 1..=CALM + 30)
            .for_each(|second| report(&mut trial.simulation, &mut trial.journal, second));
        trial.assert_unnamed(Unnamed::Crowd);
    }
}

#[test]
fn nor_does_one_that_comes_to_a_costly_page() {
    let model = Model { costly_share: 0.0, ..setup(3).model };
    let setup = Setup { growth: 8.0, log: None, model, ..setup(3) };
    let mut trial = Trial::after_calm(&setup);
    trial.simulation.disguise = Some(|head| {
        head.uri = head.uri.to_string().replace("/product/", "/diff/").parse().unwrap()
    });
    (CALM + 1..=CALM + 20)
        .for_each(|second| report(&mut trial.simulation, &mut trial.journal, second));
    trial.assert_unnamed(Unnamed::Crowd);
}

#[test]
fn with_too_few_users_there_is_no_rule() {
    let mut setup = Setup { log: None, ..setup(3) };
    setup.model.people_share = 0.01;
    let mut trial = Trial::after_calm(&setup);
    trial.flood(&[&Shape(vec![TRAITS[0]], 6)], 10);
    trial.assert_unnamed(Unnamed::FewUsers);
}

#[test]
fn the_drills_floods_get_no_rule_that_hits_over_1_percent() {
    for row in ["botnet", "crawler-4", "scraper", "mimic", "headless", "challenge"] {
        let model = Model { calm: CALM as f64, ..Model::default() };
        let setup = Setup { log: log(), ..Row::named(row).unwrap().setup(model) };
        let mut trial = Trial::after_calm(&setup);
        (CALM + 1..=CALM + 30)
            .for_each(|second| report(&mut trial.simulation, &mut trial.journal, second));
        println!(
            "{row}: {:?} {:?}",
            trial.incident().unnamed,
            Vec::from_iter(trial.incident().signatures.iter().map(ToString::to_string))
        );
        trial.assert_harmless();
    }
}
