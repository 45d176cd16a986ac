//! A flood of which a part hangs in an app that has room for all of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_limiter::{Answer, Ending, Gate, Outcome, Verdict};

use crate::rig::{SEED, START, address, head, seconds};
use crate::site::capacity;

const STEP: f64 = 0.0001;
const CALM: f64 = 8.0;

/// The share of regulars' requests that are refused. `hang` is the longest that a request hangs.
fn refused(hang: f64, seed: u64) -> f64 {
    let gate = Gate::new(Arc::new(capacity(1000.0)), SEED, START).unwrap();
    let (mut random, mut running) = (SmallRng::seed_from_u64(seed), BTreeMap::new());
    let (headers, mut asked, mut refused) = (HeaderMap::new(), 0.0, 0.0);
    for step in 0..300_000 {
        let time = f64::from(step) * STEP;
        let (now, mut ended) = (START + seconds(time), Vec::new());
        let mut send = |target: &'static str, client: u32| {
            match gate.admit(&head(target, &[]), address(client), now, || target) {
                Verdict::Admitted(visit) => ended.push((target, Outcome::Admitted(visit))),
                Verdict::Refused(refusal) => ended.push((target, Outcome::Refused(refusal))),
                Verdict::Queued(_) | Verdict::Unmetered => {}
            };
        };
        if step % 100 == 0 {
            asked += f64::from(time > CALM);
            send("POST /", step / 100 % 50);
        }
        if time > CALM && random.random_bool(1100.0 * STEP) {
            let (target, count) = match random.random_range(0..110) {
                0..40 => ("/", 1),
                40..70 => ("POST /hang", 1),
                70..104 => ("/endless", 1),
                104..106 => ("/endless", 40),
                106..108 => ("POST /a.B/hang", 20),
                108 => ("/hang", 64),
                _ => ("/", 100),
            };
            (0..count).for_each(|_| send(target, 1000 + step));
        }
        gate.advance(now, |target, outcome| ended.push((target, outcome)));
        for (number, (target, outcome)) in ended.into_iter().enumerate() {
            match outcome {
                Outcome::Refused(_) => refused += f64::from(target == "POST /"),
                Outcome::Admitted(visit) => {
                    let hangs = target.ends_with("hang");
                    let time = random.random_range(0.2..1.0) * if hangs { hang } else { 0.002 };
                    running.insert((now + seconds(time), step, number), (visit, hangs));
                }
            }
        }
        while let Some(done) = running.first_entry().filter(|it| it.key().0 <= now) {
            let (mut visit, hangs) = done.remove();
            if !hangs {
                gate.hear_answer(
                    &mut visit,
                    Answer { status: StatusCode::OK, headers: &headers },
                    now,
                );
            }
            gate.finish(visit, if hangs { Ending::Closed } else { Ending::Whole }, now);
        }
    }
    refused / asked
}

#[test]
fn regulars_do_not_wait_behind_strangers_who_wait_for_hung_requests() {
    let shares = [0.5, 2.0, 5.0, 15.0].map(|hang| [1, 2].map(|seed| refused(hang, seed)));
    assert!(shares.iter().flatten().all(|share| *share < 0.005), "{shares:.3?}");
}
