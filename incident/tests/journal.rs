//! Reports go in, and incidents come out.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use jiff::Timestamp;
use weir_control::{Reason, Retune};
use weir_incident::{Change, Incident, Journal, KEPT, Unnamed};
use weir_limiter::insight::{Harm, Outcomes};
use weir_limiter::{LimitReport, Report};

#[derive(Default)]
struct Rig {
    journal: Journal,
    second: i64,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

impl Rig {
    /// Of two pods, only the first is refusing.
    fn play(&mut self, seconds: i64, refused: u64) -> Vec<Change> {
        let mut changes = Vec::new();
        for _ in 0..seconds {
            self.second += 1;
            for (pod, refused) in [("a", refused), ("b", 0)] {
                let mut report = Report {
                    interval: Duration::from_secs(1),
                    forwarded: 100,
                    refused,
                    is_pressed: refused > 0,
                    limits: vec![LimitReport {
                        name: "leakyBucket".into(),
                        consumed: 0.0,
                        refused,
                    }],
                    harm: Harm {
                        history: Outcomes { whole: 4.0, broken: 1.0, ..Outcomes::default() },
                        ..Harm::default()
                    },
                    ..Report::default()
                };
                self.journal.observe(pod, &mut report, at(self.second));
            }
            changes.extend(self.journal.tick(at(self.second)));
        }
        changes
    }

    fn last(&self) -> &Incident {
        self.journal.incidents().last().unwrap()
    }
}

#[test]
fn an_incident_runs_from_the_first_pressure_until_a_minute_of_calm() {
    let mut rig = Rig::default();
    assert_eq!(rig.play(30, 0), []);
    assert_eq!(
        [rig.play(10, 500), rig.play(59, 0), rig.play(10, 900), rig.play(60, 0)].concat(),
        [Change::Began]
    );
    assert_eq!(rig.play(1, 0), [Change::Ended]);

    let it = rig.last();
    assert_eq!((it.start, it.pressed_until, it.end), (at(31), at(109), Some(at(169))));
    assert_eq!((it.peak, it.peak_at, it.refused["leakyBucket"]), (1100.0, at(100), 14_000));
    assert_eq!(it.unnamed, Some(Unnamed::NoStrangers));
    // The calm would dilute the harm.
    assert_eq!((it.harm.history.broken, it.served), (48.0, 4800));
    assert_eq!(it.timeline.iter().map(|point| point.refused).sum::<f64>(), 14_000.0);
}

#[test]
fn a_day_of_flood_and_retunes_takes_little_room() {
    let mut rig = Rig::default();
    for minute in 0..1440 {
        rig.play(60, 500);
        let retune = Retune { reason: Reason::CpuHigh, message: format!("{minute:0100}") };
        rig.journal.note_retune("shop-6d4cf56db6-abcde", &retune, at(rig.second));
    }
    let it = rig.last();
    assert_eq!((it.retunes.len(), it.retunes_left_out, it.step), (200, 1240, 1024));
    assert!(it.retunes[199].message.ends_with("1439"));
    assert!(serde_json::to_string(it).unwrap().len() < 64 << 10);
}

#[test]
fn a_cut_just_before_the_pressure_is_part_of_it() {
    let mut rig = Rig::default();
    for (message, calm) in [("long before", 30), ("just before", 2)] {
        let retune = Retune { reason: Reason::CpuHigh, message: message.into() };
        rig.journal.note_retune("a", &retune, at(rig.second));
        rig.play(calm, 0);
    }
    rig.play(1, 500);
    assert_eq!(Vec::from_iter(rig.last().retunes.iter().map(|it| &it.message)), ["just before"]);
}

#[test]
fn the_last_20_are_kept() {
    let mut rig = Rig::default();
    (0..25).for_each(|_| _ = [rig.play(5, 500), rig.play(70, 0)]);
    assert_eq!(Vec::from_iter(rig.journal.incidents().map(|it| it.number)), Vec::from_iter(6..=25));
    assert_eq!(KEPT, 20);
}

#[test]
fn a_new_leader_goes_on_with_what_was_stored_even_after_a_long_gap() {
    let mut old = Rig::default();
    old.play(20, 500);
    let stored: Incident =
        serde_json::from_str(&serde_json::to_string(old.last()).unwrap()).unwrap();
    assert_eq!(&stored, old.last());

    let mut new = Rig { second: 300, ..Rig::default() };
    new.journal.recall(stored.clone());
    assert_eq!([new.journal.tick(at(300)), new.play(10, 500)].concat(), []);
    new.journal.recall(stored);
    assert_eq!((new.last().number, new.last().refused["leakyBucket"]), (1, 15_000));
}
