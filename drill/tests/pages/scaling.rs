//! Whole pages under an HPA on demand, with a policy that has no capacity.

use serde_json::json;
use weir_drill::pages::{Flood, Model, Setup, Simulation};

use crate::world::Options;

const CALM: u64 = 30;
/// Seconds, as the HPA's defaults and a quick start have them.
const SYNC_EVERY: u64 = 15;
const START_TAKES: u64 = 5;

/// One pod of this Q, which people fill to 40%.
fn setup(q: f64, seed: u64) -> Setup {
    let model = Model {
        people_share: 0.4,
        api_clients: 0,
        calm: CALM as f64,
        length: 180.0,
        ..Model::default()
    };
    Setup { seed, ..Setup::new(model).with_capacity(q) }
}

/// The pods at the end, and the percentage of whole pages in the minute after the first two.
fn scale(setup: &Setup) -> (usize, f64) {
    let options =
        Options { has_operator: true, policy: json!({"capacity": null}), ..Options::default() };
    let mut simulation = Simulation::new(setup, &options).unwrap();
    let mut before = simulation.crowd.score().progress();
    for second in 1..=CALM + 180 {
        simulation.play_until(second as f64);
        let world = &mut simulation.world;
        let wanted = world.operator.demand_pods().unwrap_or_default() / 0.7;
        let pods = world.pods.len();
        match second % SYNC_EVERY {
            0 if wanted > 1.1 * pods as f64 => {
                world.scale_to(wanted.ceil() as usize).unwrap();
                world.pods.values_mut().skip(pods).for_each(|pod| pod.is_ready = false);
            }
            START_TAKES => world.pods.values_mut().for_each(|pod| pod.is_ready = true),
            _ => {}
        }
        if second == CALM + 120 {
            before = simulation.crowd.score().progress();
        }
    }
    let last = simulation.crowd.score().progress().since(before);
    (simulation.world.pods.len(), 100.0 * last.whole as f64 / last.ended as f64)
}

#[test]
fn browsers_that_grow_fivefold_get_their_pods() {
    let grown = |q, seed| scale(&Setup { growth: 5.0, ..setup(q, seed) });
    let results = [(75.0, 1), (75.0, 2), (75.0, 3), (75.0, 4), (200.0, 1), (200.0, 2), (744.0, 1)]
        .map(|(q, seed)| grown(q, seed));
    let is_met = |(pods, whole): &(usize, f64)| (3..=4).contains(pods) && *whole >= 99.0;
    assert!(results.iter().all(is_met), "{results:.1?}");
}

#[test]
fn a_flood_of_any_kind_adds_at_most_one_pod() {
    for flood in [Flood::Botnet, Flood::Crawler, Flood::Mimic, Flood::Headless, Flood::Scraper] {
        let (pods, _) = scale(&Setup { flood: Some(flood), ..setup(75.0, 1) });
        assert!(pods <= 2, "{flood:?} got {pods} pods");
    }
}
