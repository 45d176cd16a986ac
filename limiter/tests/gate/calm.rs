//! Nothing is refused while the app has room, and what the user wrote holds all the same.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_limiter::Plan;
use weir_limiter::plan::Derived;

use crate::rig::head;
use crate::site::*;

fn calls(count: usize) -> impl Iterator<Item = http::request::Parts> {
    std::iter::repeat_with(|| head("/api", &[])).take(count)
}

fn assert_unharmed(site: &Site) {
    assert_eq!((site.refusals(), site.was_pressed), (0, false), "of {}", site.got.len());
}

/// At random times, from many clients.
fn offer(site: &mut Site, rate: f64, duration: f64, path: impl Fn(f64) -> &'static str) {
    let mut random = SmallRng::seed_from_u64(site.got.len() as u64);
    for _ in 0..(rate * duration) as usize {
        site.send(head(path(random.random()), &[]), random.random_range(0..300));
        site.wait(-random.random::<f64>().ln() / rate);
    }
}

#[test]
fn a_burst_within_the_bucket_drains_and_is_no_pressure() {
    for (q, count) in [(200.0, 80), (1000.0, 500), (1000.0, 2000), (10.0, 80)] {
        let mut site = Site::new(capacity(q), 10, 10.0 / q, 1);
        site.volley(calls(count), 1);
        assert_unharmed(&site);
    }
}

#[test]
fn pages_of_80_assets_are_whole_on_a_pod_that_was_measured_on_a_page() {
    let mut site = Site::new(capacity(100.0), 6, 0.06, 1);
    // Each visit takes 0.38 s of one worker, so this is 63% of the app.
    for client in 0..300 {
        site.send(page("/", ""), client);
        site.wait(0.07);
        (0..80).for_each(|number| _ = site.send(asset(number, ""), client));
        site.wait(if client < 5 { 1.0 } else { 0.03 });
    }
    site.wait(5.0);
    assert_unharmed(&site);
    assert!(site.gate.reading().unwrap() > 5.0, "{:?}", site.gate.reading());
}

#[test]
fn a_busy_hour_of_the_usual_mix_loses_nothing() {
    // A tenth of the requests take ten times as long, so the mean is 19 ms.
    let q = 8.0 / 0.019;
    let mut site = Site::new(capacity(q), 8, 0.01, 1);
    for share in [0.1, 0.7] {
        offer(&mut site, share * q, 30.0, |draw| if draw < 0.1 { "/slow" } else { "/api" });
    }
    assert_unharmed(&site);
}

#[test]
fn one_very_costly_request_starves_nobody() {
    let mut site = Site::new(capacity(400.0), 4, 0.01, 1);
    for _ in 0..3 {
        site.send(head("/report", &[]), 1);
        offer(&mut site, 200.0, 12.0, |_| "/api");
    }
    assert_unharmed(&site);
}

#[test]
fn a_queue_that_keeps_growing_is_pressure_whoever_causes_it() {
    let mut site = Site::new(capacity(200.0), 2, 0.01, 1);
    offer(&mut site, 50.0, 30.0, |_| "/api");
    assert_unharmed(&site);
    offer(&mut site, 230.0, 5.0, |_| "/api");
    assert_unharmed(&site);
    offer(&mut site, 230.0, 30.0, |_| "/api");
    assert!(site.was_pressed && site.refusals() > 0);
}

#[test]
fn a_written_wait_holds_for_a_burst_too() {
    let plan = capacity(200.0);
    let derived = Derived { max_wait: false, ..plan.derived };
    let mut site = Site::new(Plan { derived, ..plan }, 2, 0.01, 1);
    site.volley(calls(80), 1);
    assert!(site.refusals() >= 80 - 33 - 32, "the credit and the queue hold 32 each");
}

#[test]
fn a_written_rate_counts_requests_however_cheap_they_are() {
    let served = |leak_rate| {
        let plan = capacity(100.0);
        let derived = Derived { leak_rate, ..plan.derived };
        let mut site = Site::new(Plan { derived, ..plan }, 6, 0.06, 1);
        for client in 0..200 {
            site.send(page("/", ""), client);
            (0..20).for_each(|number| _ = site.send(asset(number, ""), client));
            site.wait(0.1);
        }
        site.got.iter().flatten().filter(|got| got.is_served()).count()
    };
    assert!((1600..=85 * 20 + 32).contains(&served(false)), "{}", served(false));
    assert!(served(true) > 4150, "{}", served(true));
}
