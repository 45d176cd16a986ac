//! News and shares on the wire. Lists are cut to their bounds, and numbers that make no sense dropped.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use weir_limiter::Tag;
use weir_limiter::fleet::{
    Ban, Baseline, Briefing, Census, News, Pause, Regular, Spend, Vouch, Waiters,
};
use weir_limiter::fleet::{
    MAX_BANS, MAX_COHORTS, MAX_REGULARS, MAX_ROUTES, MAX_SPENDS, MAX_VISITS, MAX_VOUCHES,
};
use weir_limiter::plan::{OPEN_CAPACITY, Stamp};

use crate::wire;

/// Beyond the longest period of a limit, and its deepest debt.
const LONGEST: Duration = Duration::from_secs(11 * 366 * 86_400);
const MAX_BUDGETS: usize = 129;

fn micros(duration: Duration) -> u64 {
    duration.min(LONGEST).as_micros() as u64
}

fn duration(micros: u64) -> Duration {
    Duration::from_micros(micros).min(LONGEST)
}

fn is_same(a: &Arc<str>, b: &Arc<str>) -> bool {
    Arc::ptr_eq(a, b) || a == b
}

pub(crate) fn amount(number: f64) -> f64 {
    if number > 0.0 { number.min(1e9) } else { 0.0 }
}

pub(crate) fn capacity(q: f64) -> f64 {
    amount(q).min(OPEN_CAPACITY / 2.0)
}

pub(crate) fn shares(written: HashMap<String, f64>) -> BTreeMap<String, f64> {
    let is_usable = |(name, share): &(String, f64)| name.len() < 64 && (1e-9..=1.0).contains(share);
    written.into_iter().filter(is_usable).take(MAX_BUDGETS).collect()
}

/// What a sidecar sends is cut to one batch. The operator merges many.
pub(crate) fn from_wire(news: wire::News, is_from_sidecar: bool) -> News {
    let most = |bound| if is_from_sidecar { bound } else { usize::MAX };
    let spends = news.spends.into_iter().flat_map(|columns| {
        let limit = Arc::<str>::from(columns.limit);
        let rows = columns.keys.into_iter().zip(columns.thousandths).zip(columns.ages_micros);
        rows.map(move |((key, thousandths), age)| Spend {
            limit: limit.clone(),
            key: Tag(key),
            thousandths,
            age: duration(age),
        })
    });
    let pauses = news.pauses.into_iter().flat_map(|columns| {
        let limit = Arc::<str>::from(columns.limit);
        let rows = columns.keys.into_iter().zip(columns.waits_micros);
        rows.map(move |(key, wait)| Pause {
            limit: limit.clone(),
            key: Tag(key),
            wait: duration(wait),
        })
    });
    let ban = |ban: wire::Ban| Ban {
        client: Tag(ban.client),
        length: duration(ban.micros),
        is_confirmed: ban.is_confirmed && !is_from_sidecar,
    };
    let vouch = |v: wire::Vouch| Vouch { session: Tag(v.session), length: duration(v.micros) };
    News {
        spends: spends.take(MAX_SPENDS).collect(),
        is_recap: news.is_recap,
        pauses: pauses.take(most(0)).collect(),
        bans: news.bans.into_iter().take(most(MAX_BANS)).map(ban).collect(),
        vouches: news.vouches.into_iter().take(most(MAX_VOUCHES)).map(vouch).collect(),
        visits: news.visits.into_iter().take(most(MAX_VISITS)).map(Tag).collect(),
        census: news.census.map(census),
        briefing: news.briefing.map(briefing),
        capacity: news.capacity.filter(|q| !is_from_sidecar && *q > 0.0).map(capacity),
        is_peer_pressed: news.is_peer_pressed && !is_from_sidecar,
        roomy_peers: news
            .roomy_peers
            .filter(|share| !is_from_sidecar && (0.0..=1.0).contains(share)),
    }
}

fn census(census: wire::Census) -> Census {
    let waiters = |tier: wire::Waiters| {
        let rows = tier.times.into_iter().zip(tier.counts).take(MAX_COHORTS);
        Waiters {
            cohorts: rows.map(|(at, count)| (Stamp(at), amount(count.into()) as f32)).collect(),
            left: amount(tier.left) - amount(-tier.left),
            waited: amount(tier.waited),
        }
    };
    let mut tiers = census.tiers.into_iter().map(waiters);
    Census {
        tiers: std::array::from_fn(|_| tiers.next().unwrap_or_default()),
        pace: amount(census.pace),
        window: amount(census.window),
        stretch: amount(census.stretch),
    }
}

fn census_to_wire(census: &Census) -> wire::Census {
    let waiters = |tier: &Waiters| {
        let (times, counts) = tier.cohorts.iter().map(|(at, count)| (at.0, *count)).unzip();
        wire::Waiters { times, counts, left: tier.left, waited: tier.waited }
    };
    wire::Census {
        tiers: census.tiers.iter().map(waiters).collect(),
        pace: census.pace,
        window: census.window,
        stretch: census.stretch,
    }
}

fn briefing(briefing: wire::Briefing) -> Briefing {
    let small = |number: f32| amount(number.into()) as f32;
    let regular = |regular: wire::Regular| Regular {
        client: Tag(regular.client),
        served: small(regular.served),
        peak: small(regular.peak),
        age: small(regular.age_seconds),
    };
    let route = |route: wire::RouteCost| (Tag(route.route), small(route.cost));
    Briefing {
        is_pressed: briefing.is_pressed,
        regulars: briefing.regulars.into_iter().take(MAX_REGULARS).map(regular).collect(),
        baseline: briefing.baseline.map(|baseline| Baseline {
            latency: amount(baseline.latency_seconds).min(60.0),
            page: amount(baseline.page_cost),
            busy: amount(baseline.busy_seats),
            routes: baseline.routes.into_iter().take(MAX_ROUTES).map(route).collect(),
        }),
    }
}

pub(crate) fn to_wire(news: &News) -> wire::News {
    let spends = |rows: &[Spend]| wire::Spends {
        limit: rows[0].limit.to_string(),
        keys: rows.iter().map(|spend| spend.key.0).collect(),
        thousandths: rows.iter().map(|spend| spend.thousandths).collect(),
        ages_micros: rows.iter().map(|spend| micros(spend.age)).collect(),
    };
    let pauses = |rows: &[Pause]| wire::Pauses {
        limit: rows[0].limit.to_string(),
        keys: rows.iter().map(|pause| pause.key.0).collect(),
        waits_micros: rows.iter().map(|pause| micros(pause.wait)).collect(),
    };
    let ban = |ban: &Ban| wire::Ban {
        client: ban.client.0,
        micros: micros(ban.length),
        is_confirmed: ban.is_confirmed,
    };
    let vouch = |v: &Vouch| wire::Vouch { session: v.session.0, micros: micros(v.length) };
    let regular = |&Regular { client, served, peak, age }: &Regular| wire::Regular {
        client: client.0,
        served,
        peak,
        age_seconds: age,
    };
    let route = |&(route, cost): &(Tag, f32)| wire::RouteCost { route: route.0, cost };
    wire::News {
        spends: news.spends.chunk_by(|a, b| is_same(&a.limit, &b.limit)).map(spends).collect(),
        is_recap: news.is_recap,
        capacity: news.capacity,
        is_peer_pressed: news.is_peer_pressed,
        roomy_peers: news.roomy_peers,
        visits: news.visits.iter().map(|tag| tag.0).collect(),
        census: news.census.as_ref().map(census_to_wire),
        pauses: news.pauses.chunk_by(|a, b| is_same(&a.limit, &b.limit)).map(pauses).collect(),
        bans: news.bans.iter().map(ban).collect(),
        vouches: news.vouches.iter().map(vouch).collect(),
        briefing: news.briefing.as_ref().map(|briefing| wire::Briefing {
            is_pressed: briefing.is_pressed,
            regulars: briefing.regulars.iter().map(regular).collect(),
            baseline: briefing.baseline.as_ref().map(|baseline| wire::Baseline {
                latency_seconds: baseline.latency,
                page_cost: baseline.page,
                busy_seats: baseline.busy,
                routes: baseline.routes.iter().map(route).collect(),
            }),
        }),
    }
}
