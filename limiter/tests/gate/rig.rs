//! A gate with a simulated clock and an app that answers at once.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use weir_limiter::plan::{Dimension, Key, LeakyBucket, Limit, Pacing, TokenBucket};
use weir_limiter::{Gate, Moment, Outcome, Plan, Seed, Tuning, Verdict};

/// A whole hour, so that fixed windows open with the simulation.
pub(crate) const START: Moment = Moment::from_nanos(1_800_000_000 * 1_000_000_000);
pub(crate) const SEED: Seed = Seed(*b"not very secret!");

pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) fn address(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x0b00_0000 + number).into()
}

pub(crate) fn head(target: &str, headers: &[(&str, &str)]) -> Parts {
    let (method, uri) = target.split_once(' ').unwrap_or(("GET", target));
    let request = http::Request::builder().method(method).uri(uri);
    let request = headers.iter().fold(request, |r, (name, value)| r.header(*name, *value));
    request.body(()).unwrap().into_parts().0
}

pub(crate) fn limit(name: &str, per: &[Dimension], count: f64, period: f64) -> Limit {
    Limit {
        name: name.into(),
        key: Key { per: per.to_vec(), ..Key::default() },
        count,
        period: seconds(period),
        burst: count,
        ..Limit::default()
    }
}

pub(crate) fn limits(limits: impl IntoIterator<Item = Limit>) -> Plan {
    Plan { limits: limits.into_iter().collect(), ..Plan::default() }
}

pub(crate) fn tokens(rate: f64, burst: f64) -> Plan {
    Plan { token_bucket: Some(TokenBucket { rate, burst }), ..Plan::default() }
}

pub(crate) fn queue(rate: f64, max_wait: f64, pacing: Pacing) -> Plan {
    let queue = LeakyBucket { rate, max_wait: seconds(max_wait), pacing };
    Plan { leaky_bucket: Some(queue), ..Plan::default() }
}

pub(crate) struct Rig {
    /// A waiter is the time of its arrival.
    pub(crate) gate: Gate<Moment>,
    pub(crate) now: Moment,
    /// When each request reached the app.
    pub(crate) forwarded: Vec<Moment>,
    /// How long each queued request waited, whether or not it was then admitted.
    pub(crate) waits: Vec<Duration>,
    /// Whether the app keeps its requests, until [`Rig::answer`].
    pub(crate) app_holds: bool,
}

impl Rig {
    pub(crate) fn new(plan: Plan) -> Self {
        let gate = Gate::new(Arc::new(plan), SEED, START).unwrap();
        Self { gate, now: START, forwarded: Vec::new(), waits: Vec::new(), app_holds: false }
    }

    pub(crate) fn install(&mut self, plan: Plan, tuning: Tuning) {
        self.gate.install(Arc::new(plan), tuning, self.now).unwrap();
        self.wait(Duration::ZERO);
    }

    pub(crate) fn send(&mut self, head: &Parts, peer: IpAddr) -> Verdict {
        let verdict = self.gate.admit(head, peer, self.now, || self.now);
        if matches!(verdict, Verdict::Admitted | Verdict::Unmetered) {
            self.forwarded.push(self.now);
        }
        if verdict == Verdict::Admitted && !self.app_holds {
            self.gate.finish(self.now);
        }
        verdict
    }

    pub(crate) fn passes(&mut self, head: &Parts, peer: IpAddr) -> bool {
        !matches!(self.send(head, peer), Verdict::Refused(_))
    }

    /// Sends `count` requests at once, and counts those not refused.
    pub(crate) fn volley(&mut self, client: u32, count: usize) -> usize {
        let head = head("/", &[]);
        (0..count).filter(|_| self.passes(&head, address(client))).count()
    }

    pub(crate) fn answer(&mut self) {
        self.gate.finish(self.now);
        self.wait(Duration::ZERO);
    }

    /// Moves the clock on, stopping wherever the queue has something to do.
    pub(crate) fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        loop {
            let before = self.forwarded.len();
            let next = self.gate.advance(self.now, |arrived, outcome| {
                self.waits.push(self.now.since(arrived));
                self.forwarded.extend((outcome == Outcome::Admitted).then_some(self.now));
            });
            if !self.app_holds && self.forwarded.len() > before {
                (before..self.forwarded.len()).for_each(|_| _ = self.gate.finish(self.now));
                continue;
            }
            match next {
                Some(next) if next <= end => self.now = self.now.max(next),
                _ => break self.now = end,
            }
        }
    }

    /// Offers an even `rate` for `duration` seconds, and counts what reached the app meanwhile.
    pub(crate) fn offer(&mut self, rate: f64, duration: f64) -> usize {
        let (head, before) = (head("/", &[]), self.forwarded.len());
        for _ in 0..(rate * duration).round() as usize {
            self.send(&head, address(1));
            self.wait(seconds(1.0 / rate));
        }
        self.forwarded.len() - before
    }
}
