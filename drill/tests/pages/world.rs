//! What the tests of whole pages share.

use std::sync::Arc;

use jiff::Timestamp;
pub(crate) use weir_drill::pages::Options;
use weir_drill::pages::{Log, Setup, Simulation, Summary, simulate};
use weir_incident::Journal;

/// `WEIR_DRILL_LOG` names an access log to take the visits from.
pub(crate) fn log() -> Option<Arc<Log>> {
    let bytes = std::env::var_os("WEIR_DRILL_LOG").map(|path| std::fs::read(path).unwrap());
    bytes.map(|bytes| Arc::new(Log::parse(&bytes).unwrap()))
}

pub(crate) fn run(setup: &Setup, options: &Options) -> Summary {
    simulate(setup, options).unwrap()
}

/// Plays up to a whole second, and hands the journal each pod's report.
pub(crate) fn report(simulation: &mut Simulation, journal: &mut Journal, second: u64) {
    let time = Timestamp::from_second(second as i64).unwrap();
    simulation.play_until(second as f64);
    let now = simulation.world.moment();
    for (number, pod) in &mut simulation.world.pods {
        journal.observe(&number.to_string(), &mut pod.report(now), time);
    }
    journal.tick(time);
}
