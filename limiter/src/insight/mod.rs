//! What a person on call wants to see: who is busiest, who was refused or hurt, and what by.

mod attribute;
mod calls;
mod harm;
mod leaders;
mod samples;
mod unsolved;

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::attribute::{Attribute, AttributeKind, ID_PATTERN, MAX_ATTRIBUTES, is_always_valued};
pub use self::calls::{CallHarm, Calls, MAX_TENANTS};
pub(crate) use self::harm::Ledger;
pub use self::harm::{Harm, Outcomes};
pub use self::leaders::Leader;
use self::leaders::Leaders;
pub use self::samples::{
    Drawn, MAX_FLOOD_SAMPLES, MAX_NAMED_BYTES, MAX_NEWCOMER_SAMPLES, MAX_VISITOR_SAMPLES,
    NAMED_OVERHEAD, Samples, VisitorSample,
};
pub(crate) use self::samples::{Example, Sampler};
pub use crate::class::Tenant;
use crate::request::Request;
use crate::table::Table;
use crate::{Class, Moment, Refusal, Refuser};

/// At 176 bytes each: 1.4 MiB.
const MAX_REFUSED_CLIENTS: usize = 1 << 13;
const REMEMBERED: usize = 3;
/// Requests are sampled, at about this many a second.
const SAMPLES_PER_SECOND: f64 = 200.0;
const MAX_PATH_BYTES: usize = 96;

#[derive(Clone, Debug)]
struct Run {
    by: Refuser,
    route: Option<Arc<str>>,
    class: Class,
    count: u32,
    last: Moment,
}

/// One client's latest runs of refusals, the newest first.
type Runs = [Option<Run>; REMEMBERED];

#[derive(Debug)]
pub(crate) struct Insight {
    refused: Table<Runs>,
    clients: Leaders<IpAddr>,
    paths: Leaders<Vec<u8>>,
    /// Peers that are not trusted, and send an address header.
    forwarders: Leaders<IpAddr>,
    last_sample: Moment,
    /// The requests that the next sample stands for.
    stride: f64,
    /// Since the last sample of them.
    late_refusals: f64,
}

/// The clients and paths with the most requests lately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Busiest {
    pub clients: Vec<Leader>,
    pub paths: Vec<Leader>,
}

/// What one pod knows of one address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Explanation {
    /// A [`Class`], or `denied` or `exempt`.
    pub class: String,
    /// Why, in short phrases.
    pub reasons: Vec<String>,
    pub banned_for_seconds: Option<u64>,
    pub balances: Vec<Balance>,
    pub refusals: Vec<Refused>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Balance {
    pub limit: String,
    pub remaining: f64,
    pub of: f64,
    /// Until its next request fits. Other pods may have spent what this one has left.
    pub wait_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Refused {
    pub limit: String,
    /// The route that denied it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    pub class: String,
    /// In a row.
    pub count: u32,
    pub seconds_ago: f64,
}

impl Default for Insight {
    fn default() -> Self {
        let (clients, paths, forwarders, last_sample) = Default::default();
        Self {
            refused: Table::new(MAX_REFUSED_CLIENTS),
            clients,
            paths,
            forwarders,
            last_sample,
            stride: 1.0,
            late_refusals: 0.0,
        }
    }
}

impl Insight {
    /// Returns how many requests from now the next sample is due. `chance` is any random number.
    pub(crate) fn sample(
        &mut self,
        request: &Request,
        forwarder: Option<IpAddr>,
        chance: u64,
        now: Moment,
    ) -> u32 {
        let elapsed = now.seconds_since(std::mem::replace(&mut self.last_sample, now));
        let weight = self.stride;
        self.add(request, weight, if request.is_refused { weight } else { 0.0 }, now);
        forwarder.iter().for_each(|peer| self.forwarders.add(peer, weight, 0.0, now));
        let wanted = (weight / (elapsed * SAMPLES_PER_SECOND).max(0.5)).clamp(1.0, 256.0);
        // A fixed stride would keep missing one of two clients that take turns.
        self.stride =
            (wanted * (0.5 + (chance >> 40) as f64 / f64::from(1 << 24))).round().max(1.0);
        self.stride as u32
    }

    /// How many refusals this one stands for, if it is to be sampled.
    pub(crate) fn count_late_refusal(&mut self) -> Option<f64> {
        self.late_refusals += 1.0;
        (self.late_refusals >= self.stride).then(|| std::mem::take(&mut self.late_refusals))
    }

    pub(crate) fn sample_late_refusal(&mut self, request: &Request, weight: f64, now: Moment) {
        self.add(request, 0.0, weight, now);
    }

    fn add(&mut self, request: &Request, requests: f64, refused: f64, now: Moment) {
        let path = request.path();
        self.clients.add(&request.subscriber, requests, refused, now);
        self.paths.add(&path[..path.len().min(MAX_PATH_BYTES)], requests, refused, now);
    }

    pub(crate) fn note_refusal(&mut self, client: u64, refusal: &Refusal, now: Moment) {
        // A flood of strangers must not wipe out why a customer was refused.
        let worth = |runs: &Runs| {
            let Some(run) = &runs[0] else { return 0.0 };
            let memory = if run.class <= Class::Known { 3600.0 } else { 600.0 };
            memory - now.seconds_since(run.last)
        };
        match self.refused.entry(client, worth) {
            [Some(run), ..] if run.by == refusal.by && run.route == refusal.route => {
                (run.class, run.count, run.last) =
                    (refusal.class, run.count.saturating_add(1), now);
            }
            runs => {
                runs.rotate_right(1);
                runs[0] = Some(Run {
                    by: refusal.by.clone(),
                    route: refusal.route.clone(),
                    class: refusal.class,
                    count: 1,
                    last: now,
                });
            }
        }
    }

    pub(crate) fn refusals(&self, client: u64, now: Moment) -> Vec<Refused> {
        let refused = |run: &Run| Refused {
            limit: run.by.name().into(),
            route: run.route.as_deref().map(Into::into),
            class: run.class.as_str().into(),
            count: run.count,
            seconds_ago: now.seconds_since(run.last),
        };
        self.refused.get(client).into_iter().flatten().flatten().map(refused).collect()
    }

    pub(crate) fn busiest(&self, now: Moment) -> Busiest {
        Busiest {
            clients: self.clients.ranking(ToString::to_string, now),
            paths: self.paths.ranking(|path| path.escape_ascii().to_string(), now),
        }
    }

    /// The busiest of the peers that send an address header unheeded, if they send nearly all.
    pub(crate) fn untrusted_proxy(&self, now: Moment) -> Option<IpAddr> {
        let (all, (peer, rate)) = (self.clients.total(now), self.forwarders.first(now)?);
        (all >= 0.5 && self.forwarders.total(now) >= 0.9 * all && rate >= 0.2 * all)
            .then_some(*peer)
    }
}
