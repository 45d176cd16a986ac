//! One named limit: its parameters, and the balances that it hands on to its successor.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use crate::limits::fleet_part::{FleetPart, Taken};
use crate::limits::meter::{Count, Meter};
use crate::limits::shares::Shares;
use crate::limits::store::Draw;
use crate::limits::tally::Tally;
use crate::plan::{self, Mode, Plan, Scope};
use crate::request::HashedKey;
use crate::request::key::Keyer;
use crate::request::matcher::{InDoubt, Matcher};
use crate::{Allowance, Cost, LimitCounts, Moment, PlanError, Tag};

/// A refund on another pod may soon make room, so the store is asked again.
const REFUNDS_WITHIN: Duration = Duration::from_secs(1);

pub(crate) struct Limit {
    pub(crate) name: Arc<str>,
    pub(crate) plan: plan::Limit,
    pub(crate) matcher: Matcher,
    pub(crate) keyer: Keyer,
    pub(crate) tally: Arc<Tally>,
    /// For a window, its count.
    pub(crate) burst: Cost,
    seconds_per_request: f64,
    /// Its count and seconds, if callers are told of it.
    stated: Option<(u32, u32)>,
    /// The pod's own count.
    meter: Meter,
    /// A browser sends these by itself, so they count apart, unless the limit names their method.
    preflights: Option<Meter>,
    /// `None` unless the limit counts across pods.
    pub(crate) fleet_part: Option<Arc<Mutex<FleetPart>>>,
}

/// Who has a say in a `Workload` limit, besides the pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Authority {
    Nobody,
    Operator,
    Store,
}

impl Limit {
    /// Takes over the balances and counts of `previous`, the limit that had this name.
    pub(crate) fn new(
        plan: &plan::Limit,
        whole: &Plan,
        previous: Option<&Self>,
        now: Moment,
    ) -> Result<Self, PlanError> {
        PlanError::unless_positive("a limit's rate", plan.per_second())?;
        let meter = Meter::new(plan, previous.map(|limit| &limit.meter), now);
        let names_options =
            plan.r#match.methods.iter().any(|it| it.eq_ignore_ascii_case("OPTIONS"));
        let doubled =
            plan::Limit { count: 2.0 * plan.count, burst: 2.0 * plan.burst, ..plan.clone() };
        let old_preflights = previous.and_then(|limit| limit.preflights.as_ref());
        Ok(Self {
            preflights: (!names_options).then(|| Meter::new(&doubled, old_preflights, now)),
            name: plan.name.as_str().into(),
            plan: plan.clone(),
            burst: Cost::of(meter.window().map_or(plan.burst.max(1.0), |(count, _)| count)),
            seconds_per_request: 1.0 / plan.per_second(),
            stated: (plan.is_callers_own() && plan.mode == Mode::Enforce)
                .then(|| whole_terms(plan)),
            fleet_part: (plan.scope == Scope::Workload).then(|| {
                let old = previous.and_then(|limit| limit.fleet_part.clone());
                old.unwrap_or_else(|| Arc::new(Mutex::new(FleetPart::new(plan, now))))
            }),
            matcher: Matcher::new(&plan.r#match, whole, InDoubt::Holds)?,
            keyer: Keyer::new(&plan.key)?,
            tally: previous.map(|limit| limit.tally.clone()).unwrap_or_default(),
            meter,
        })
    }

    pub(crate) fn set_shares(&self, shares: &Shares, now: Moment) {
        self.fleet_part
            .iter()
            .for_each(|fleet_part| fleet_part.lock().set_terms(&self.plan, shares, now));
    }

    fn fleet_part(&self, say: Authority) -> Option<&Mutex<FleetPart>> {
        self.fleet_part.as_deref().filter(|_| say != Authority::Nobody)
    }

    pub(crate) fn take(
        &self,
        key: HashedKey,
        cost: Cost,
        say: Authority,
        now: Moment,
    ) -> Result<(Count, Taken), Duration> {
        let (reading, cost) = (self.meter.take(key, cost, now), self.meter.counted(cost));
        let taken = match self.fleet_part(say) {
            None => Taken::default(),
            Some(fleet_part) => {
                self.tally.asked.fetch_add(cost.thousandths(), Relaxed);
                let (is_exact, mut fleet_part) = (say == Authority::Store, fleet_part.lock());
                let longest = |wait: Duration| {
                    fleet_part.wait(key.exact, is_exact, now).map_or(wait, |w| w.max(wait))
                };
                let spent = reading.map_err(longest)?.spent;
                let taken = fleet_part.take(key.exact, cost, spent, is_exact, now);
                taken.inspect_err(|_| self.meter.refund(key, cost, now))?
            }
        };
        self.tally.note_spend(cost, reading?.spent, self.burst);
        Ok((reading?, taken))
    }

    /// What counts for a request in place of [`Self::take`], if anything does.
    pub(crate) fn meter_apart(&self, is_preflight: bool) -> Option<&Meter> {
        self.preflights.as_ref().filter(|_| is_preflight)
    }

    /// How long until [`Self::take`] would succeed, if it would not now.
    pub(crate) fn wait(
        &self,
        key: HashedKey,
        cost: Cost,
        say: Authority,
        now: Moment,
    ) -> Option<Duration> {
        let fleet = self
            .fleet_part(say)
            .and_then(|s| s.lock().wait(key.exact, say == Authority::Store, now));
        self.meter.wait(key, cost, now).max(fleet)
    }

    pub(crate) fn refund(&self, key: HashedKey, cost: Cost, taken: Taken, taken_at: Moment) {
        if let Some(meter) = self.meter_apart(taken.is_preflight) {
            return meter.refund(key, cost, taken_at);
        }
        self.meter.refund(key, cost, taken_at);
        self.tally.note_refund(self.meter.counted(cost));
        if let Some(fleet_part) = self.fleet_part.as_ref().filter(|_| taken != Taken::default()) {
            fleet_part.lock().refund(key.exact, self.meter.counted(cost), taken);
        }
    }

    /// For a cost that came to light afterwards. The caller waits it off.
    pub(crate) fn charge(&self, key: HashedKey, cost: Cost, now: Moment) {
        let cost = self.meter.charged(cost);
        self.meter.charge(key, cost, now);
        self.tally.note_charge(cost);
        self.fleet_part.iter().for_each(|fleet_part| fleet_part.lock().charge(key.exact, cost));
    }

    pub(crate) fn draw(&self, key: Tag, cost: Cost, is_afterwards: bool, is_shadow: bool) -> Draw {
        let (count, period) = self.meter.window().unwrap_or((self.plan.count, self.plan.period));
        let cost = if is_afterwards { self.meter.charged(cost) } else { self.meter.counted(cost) };
        let (algorithm, burst) = (self.plan.algorithm, self.plan.burst.max(1.0));
        Draw {
            limit: self.name.clone(),
            key,
            algorithm,
            count,
            period,
            burst,
            cost: cost.requests(),
            age: Duration::ZERO,
            is_shadow,
        }
    }

    /// Spares the store further requests that it would refuse. A cheaper one might fit sooner.
    pub(crate) fn note_stored_refusal(
        &self,
        key: HashedKey,
        cost: Cost,
        wait: Duration,
        now: Moment,
    ) {
        let dearer_by = cost.saturating_sub(Cost::ONE).requests() / self.plan.per_second();
        let wait = match self.meter {
            Meter::Windows(..) if cost > Cost::ONE => Duration::ZERO,
            _ => wait.saturating_sub(Duration::try_from_secs_f64(dearer_by).unwrap_or(wait)),
        };
        let wait = if self.plan.statuses.is_empty() { wait } else { wait.min(REFUNDS_WITHIN) };
        self.fleet_part
            .iter()
            .for_each(|fleet_part| fleet_part.lock().refuse(key.exact, wait, now));
    }

    /// Each key's spends that still count in this pod, with their ages.
    pub(crate) fn spends(&self, now: Moment) -> impl Iterator<Item = (u64, Cost, Duration)> {
        self.meter.spends(now)
    }

    pub(crate) fn spent(&self, key: HashedKey, now: Moment) -> Cost {
        self.meter.spent(key, now)
    }

    pub(crate) fn counts_for(&self, now: Moment) -> Option<Duration> {
        self.meter.counts_for(now)
    }

    /// What its caller may be told after this `reading`, if the count is the caller's own and
    /// fewer requests remain than of the `other`.
    pub(crate) fn allowance(&self, reading: Count, other: Option<&Allowance>) -> Option<Allowance> {
        let (count, seconds) = self.stated?;
        let remaining = (self.burst.saturating_sub(reading.spent).thousandths() / 1000) as u32;
        if other.is_some_and(|other| other.remaining <= remaining) {
            return None;
        }
        let refills_in = || reading.spent.requests() * self.seconds_per_request;
        let reset =
            (reading.falls_in.map_or_else(refills_in, |wait| wait.as_secs_f64()) + 0.999) as u32;
        Some(Allowance { limit: self.name.clone(), count, seconds, remaining, reset })
    }

    pub(crate) fn table_fill(&self, now: Moment) -> Option<f64> {
        self.plan.is_keyed().then(|| self.meter.fill(now))
    }

    pub(crate) fn counts(&self) -> LimitCounts {
        let (dimension, overflows) = (Some(self.plan.dimension()), self.meter.overflows());
        LimitCounts { dimension, overflows, ..self.tally.counts(self.name.clone()) }
    }
}

/// A rate in whole requests and whole seconds, as headers state it.
fn whole_terms(limit: &plan::Limit) -> (u32, u32) {
    let seconds = (limit.count.ceil() / limit.per_second()).round().max(1.0);
    ((limit.per_second() * seconds).round().max(1.0) as u32, seconds as u32)
}
