//! Strangers' requests by kind: their route, and the kind of client that sends them.
//!
//! A flood is of few kinds, so the others can be let past it. A kind has a share of its own if calm
//! times have shown it, or if it is a flood. The rest share one with their kind of client, and kinds
//! of client that are new share one among them, so inventing kinds gains nothing.

use super::history::KNOWN_AFTER;
use crate::Moment;
use crate::class::Crowding;
use crate::fading::Fading;
use crate::table::Table;

const MAX_KINDS: usize = 1 << 12;
/// In seconds. The second is on the calm clock.
const MEMORY: f64 = 4.0;
const CALM_MEMORY: f64 = 1800.0;
/// So many recent requests are too few to crowd anyone out, whatever they cost, among four times as many.
const FEW: f64 = 8.0;
/// Of the pod: what any kind of client may ask for, and new kinds together.
const LEAST_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub(crate) struct KindKeys {
    pub(crate) client: u64,
    pub(crate) route: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Demand {
    requests: Fading,
    /// These two are in requests of the usual mix.
    work: Fading,
    calm_work: Fading,
}

/// What a request's kind asks for.
#[derive(Clone, Copy, Debug)]
pub(super) struct KindLoad {
    pub(super) crowding: Crowding,
    /// The same for its kind of client as a whole.
    pub(super) client_crowding: Crowding,
    /// Both together, as a share of the pod.
    pub(super) share: f64,
}

#[derive(Debug)]
pub(super) struct Kinds {
    table: Table<Demand>,
    /// Of all the kinds of client that have no share of their own.
    rest: Demand,
    /// Of all whose address has no history.
    requests: Fading,
    calm_work: Fading,
}

impl Demand {
    fn note(&mut self, work: Option<f64>, now: Moment) -> Self {
        if let Some(work) = work {
            self.requests.add(1.0, MEMORY, now);
            self.work.add(work, MEMORY, now);
        }
        *self
    }

    fn is_known(&self, calm: Moment) -> bool {
        // A pod that starts in a flood takes its first moments for calm.
        calm.seconds_since(Moment::default()) >= KNOWN_AFTER
            && self.calm_work.sum(CALM_MEMORY, calm) > 1e-3
    }

    /// It has at least half the part of `whole` that it had in calm times.
    fn keeps_its_part_of(&self, whole: &Self, calm: Moment, now: Moment) -> bool {
        let calm_part =
            self.calm_work.sum(CALM_MEMORY, calm) / whole.calm_work.sum(CALM_MEMORY, calm);
        self.work.sum(MEMORY, now) / whole.work.sum(MEMORY, now) > calm_part / 2.0
    }
}

impl Kinds {
    pub(super) fn new() -> Self {
        let (rest, requests, calm_work) = Default::default();
        Self { table: Table::new(MAX_KINDS), rest, requests, calm_work }
    }

    /// For every such request that comes while the pod is contended.
    pub(super) fn note_any(&mut self, now: Moment) {
        self.requests.add(1.0, MEMORY, now);
    }

    fn entry(&mut self, key: u64, calm: Moment, now: Moment) -> &mut Demand {
        self.table.entry(key.max(1), |it| {
            it.requests.sum(MEMORY, now) + it.calm_work.sum(CALM_MEMORY, calm).min(FEW) - 1e-3
        })
    }

    /// `calm` is the calm clock, and `work` is in requests of the usual mix.
    pub(super) fn note_calm(&mut self, keys: KindKeys, work: f64, calm: Moment, now: Moment) {
        self.calm_work.add(work, CALM_MEMORY, calm);
        for key in [keys.client, keys.client ^ keys.route] {
            self.entry(key, calm, now).calm_work.add(work, CALM_MEMORY, calm);
        }
    }

    /// `work` is `None` for a request that has been counted before. `pod_rate` is in requests of the
    /// usual mix a second.
    pub(super) fn note(
        &mut self,
        keys: KindKeys,
        (work, pod_rate): (Option<f64>, f64),
        calm: Moment,
        now: Moment,
    ) -> KindLoad {
        let all_calm = self.calm_work.sum(CALM_MEMORY, calm);
        let share = |it: &Demand| it.work.sum(MEMORY, now) / MEMORY / pod_rate;
        let all = self.requests.sum(MEMORY, now);
        let crowding = |it: &Demand, least: f64| {
            let requests = it.requests.sum(MEMORY, now);
            let most = least.max(it.calm_work.sum(CALM_MEMORY, calm) / all_calm);
            match share(it) {
                _ if requests > all / 2.0 => Crowding::Flood,
                share if share <= most || requests <= FEW.min(all / 4.0) => Crowding::Light,
                1.0.. => Crowding::Flood,
                _ => Crowding::Heavy,
            }
        };

        let own = self.entry(keys.client ^ keys.route, calm, now).note(work, now);
        let client = self.entry(keys.client, calm, now).note(work, now);
        let [route_crowding, client_crowding] = [own, client].map(|it| crowding(&it, LEAST_SHARE));
        let (is_known, is_crowded) = (own.is_known(calm), client_crowding != Crowding::Light);
        let (counted, least) = match route_crowding {
            // A flood that has the usual mix of routes is as much on the rare ones.
            _ if is_crowded && is_known && own.keeps_its_part_of(&client, calm, now) => {
                (client, LEAST_SHARE)
            }
            // With the least share, a flood would have that on each of the app's routes.
            _ if is_known => (own, if is_crowded { 0.0 } else { LEAST_SHARE }),
            Crowding::Flood => (own, LEAST_SHARE),
            _ if is_crowded || client.is_known(calm) => {
                (self.entry(!keys.client, calm, now).note(work, now), LEAST_SHARE)
            }
            _ => (self.rest.note(work, now), LEAST_SHARE),
        };
        KindLoad {
            crowding: crowding(&counted, least),
            client_crowding,
            share: share(&counted) + share(&client),
        }
    }
}
