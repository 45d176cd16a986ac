//! What a request asks of the stages: its cost, whose seats it may take, and how long it may wait.

use std::ops::Add;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Scheduler;
use crate::capacity::{Quote, Standing};
use crate::class::{Class, Crowding, Footing, Lane, Rung};
use crate::gate::rules::Rules;
use crate::gate::verdict::Candidate;
use crate::limits::reserves::Reserve;
use crate::load::State;
use crate::plan::{LONGEST_WAIT, Mode, PAGE_LOAD};
use crate::queue::Claim;
use crate::visitors::{Arrival, Assessment, FollowUp, Purpose};
use crate::{Cost, Moment};

// Waits in an overload, unless the user wrote one.
/// A browser that can climb a rung is soon told to.
const CLIMBERS_WAIT: Duration = Duration::from_millis(500);
/// One that has climbed would only be told to reload after about this long.
const BROWSERS_WAIT: Duration = Duration::from_secs(1);
/// A regular has no better way in.
const REGULARS_WAIT: Duration = Duration::from_secs(2);
/// An asset or a call is never asked for again, so a late one is better than a lost one.
const LONG_WAIT: Duration = Duration::from_secs(10);
/// A visitor's next page would only wait again, from the back.
const NEXT_PAGES_WAIT: Duration = Duration::from_secs(20);
/// For a form, and for a call that would be lost at its end. An ingress gives up after about a minute.
const LAST_WAIT: Duration = Duration::from_secs(30);
/// A wait lasts for the time of so many of the calls that have the seats.
const SEATS_AWAITED: f64 = 2.0;

/// A call is fresh for this share of the time that its caller's deadline leaves beyond its price.
const FRESH_SHARE: f64 = 0.25;
/// In the app's latencies. A caller with a longer deadline can bear a queue inside the app.
const SHORT_DEADLINE: f64 = 100.0;
/// A program gives way to fresher calls after a regular's wait, and is refused after so many.
const PATIENT_WAITS: u32 = 4;
/// No request waits for so long.
const LONGEST_DEADLINE: Duration = Duration::from_secs(86_400);

/// Of the pod's rate, however far feedback has cut it, that all reserves together may take.
const MOST_RESERVED: f64 = 0.6;

impl<W> Scheduler<W> {
    /// Records a request, whatever becomes of it.
    pub(in crate::gate) fn assess(
        &mut self,
        rules: &Rules,
        arrival: Arrival,
        quote: &Quote,
        now: Moment,
    ) -> Assessment {
        let rate = if self.state == State::Calm { f64::MAX } else { self.rate() };
        let (bans, had_visits) = (self.reputations.bans, self.reputations.has_new_visits());
        let assessment =
            self.reputations.assess(arrival, quote, &rules.plan, (rate, self.is_overloaded()), now);
        if self.reputations.bans > bans || self.reputations.has_new_visits() && !had_visits {
            rules.signals.has_urgent_news.store(true, Relaxed);
        }
        assessment
    }

    /// Whether a request is within the share that is kept for it.
    pub(in crate::gate) fn draw(&mut self, reserve: Reserve, quote: &Quote, now: Moment) -> bool {
        let routes = self.rules.plan.routes.iter();
        // An empty `sum` is -0.0, which would make the quotient negative.
        let reserved = routes.filter_map(|route| route.reserve).fold(0.0, f64::add);
        let q = self.written_q().unwrap_or_else(|| self.rate());
        let cost = if self.rules.counts_time() { self.in_units_of_q(quote).min(1.0) } else { 1.0 };
        self.reserves.draw(
            reserve,
            Cost::of(cost),
            q.min(self.rate() * MOST_RESERVED / reserved),
            now,
        )
    }

    /// A written Q is read as a count of pages. The seats guard against the other reading.
    fn in_units_of_q(&self, quote: &Quote) -> f64 {
        if self.written_q().is_some() { quote.pages } else { quote.requests }
    }

    pub(in crate::gate) fn note_demand(&mut self, candidate: &Candidate, now: Moment) {
        if candidate.purpose == Purpose::Reload {
            return;
        }
        self.load.note_arrival(now);
        self.capacity.note_arrival(&candidate.quote);
        if candidate.is_entry && matches!(candidate.assessment.footing, Footing::Outside(_)) {
            self.line.note_arrival();
        }
        let plain = candidate.configured.unwrap_or(Cost::ONE);
        let work = candidate
            .configured
            .unwrap_or_else(|| Cost::of(candidate.quote.requests / self.demand_unit()));
        let counted =
            if self.rules.counts_time() { self.rules.at_least_share(work, plain) } else { plain };
        let Assessment { position, rung, is_usual, .. } = candidate.assessment;
        *match position.class {
            _ if is_usual || candidate.is_reserved => &mut self.demand.usual,
            // A known program that asks for more has more to do.
            _ if candidate.is_call() => &mut self.demand.usual,
            // No history is made in an overload, but a cookie can show a person's pace.
            Class::Known if rung == Rung::History => &mut self.demand.usual,
            Class::Known | Class::Unknown
                if rung > Rung::Nothing && position.lane != Lane::Regular =>
            {
                &mut self.demand.returning
            }
            _ => &mut self.demand.other,
        } += counted.requests();
    }

    /// What it spends from the pod's bucket, and from its queue's rate.
    pub(super) fn costs(&self, candidate: &Candidate) -> (Cost, Cost) {
        let rules = &self.rules;
        let plain = candidate.configured.unwrap_or(Cost::ONE).requests();
        let learned = self.in_units_of_q(&candidate.quote);
        let mut work = match candidate.configured {
            Some(_) => plain,
            None if self.is_overloaded() && !candidate.standing().is_usual() => learned,
            // A slow route may only be waiting for something else.
            None => learned.min(1.0),
        };
        let is_redirected_reload = candidate.assessment.follow_up == Some(FollowUp::Redirect(true));
        if self.is_overloaded() && (candidate.purpose == Purpose::Reload || is_redirected_reload) {
            // A reload and the request that it is sent on to pay half each.
            work /= 2.0;
        }
        // One that a cut is not meant for spends so much less, and so keeps the whole rate.
        let is_spared =
            candidate.assessment.position.class <= Class::Known && !rules.plan.feedback.cuts_all();
        let part = if is_spared { rules.tuning.rate } else { 1.0 };
        let applies =
            if is_spared { self.written_q().is_some() } else { self.derived_rates_apply() };
        rules.in_each_stage(
            Cost::of(if applies { work * part } else { 0.0 }),
            Cost::of(plain * part),
        )
    }

    /// The wait of a stranger in an overload.
    pub(super) fn short_wait(&self) -> Duration {
        let pace = self.queue.pace();
        match pace.is_wait_written {
            true => pace.max_wait,
            false => Duration::from_secs_f64(PAGE_LOAD / self.rate())
                .min(LONGEST_WAIT)
                .max(pace.max_wait),
        }
    }

    fn timeout(&self, candidate: &Candidate) -> Duration {
        let Assessment { position, rung, follow_up, footing, .. } = candidate.assessment;
        let short = self.short_wait();
        if self.queue.pace().is_wait_written {
            return short;
        }
        // No wait is of use unless a seat comes free within it.
        let for_seat = |seconds: f64| Duration::from_secs_f64(SEATS_AWAITED * seconds);
        let short = short.max(for_seat(self.capacity.seated_price()).min(REGULARS_WAIT));
        let is_follow_up = matches!(follow_up, Some(FollowUp::Asset | FollowUp::Redirect(_)));
        let is_heavy =
            matches!(footing, Footing::Outside(who) if who.crowding == Some(Crowding::Heavy));
        match (candidate.standing(), candidate.purpose) {
            _ if candidate.is_form
                && !matches!(footing, Footing::Beside(_) | Footing::Outside(_)) =>
            {
                short.max(LAST_WAIT)
            }
            (Standing::Asset, _) => short.max(LONG_WAIT),
            (_, Purpose::Other) if footing == (Footing::Inside { is_paced: true }) => {
                short.max(LONG_WAIT)
            }
            (_, Purpose::Other) if matches!(footing, Footing::Inside { .. }) => {
                short.max(LAST_WAIT)
            }
            // Regulars go first as it is. One that waits long has asked for more than it used to.
            _ if footing == (Footing::Inside { is_paced: true }) && position.flow.is_none() => {
                short.max(NEXT_PAGES_WAIT)
            }
            _ if position.lane == Lane::LightCall => short.max(LAST_WAIT),
            (_, Purpose::Other) if is_heavy => short.max(LONG_WAIT),
            (Standing::Regular | Standing::Known, _) => {
                short.max(REGULARS_WAIT).max(for_seat(self.capacity.turnover()))
            }
            _ if is_follow_up
                || matches!(position.lane, Lane::Cheap | Lane::Visit)
                || position.class <= Class::Known =>
            {
                short.max(REGULARS_WAIT)
            }
            (_, Purpose::Page | Purpose::Reload) if rung < Rung::Renders => {
                short.min(CLIMBERS_WAIT)
            }
            (_, Purpose::Page | Purpose::Reload) => short.max(BROWSERS_WAIT),
            _ => short,
        }
    }

    /// A program's own deadline bounds its wait better than a refusal does, unless it floods.
    fn is_patient(&self, candidate: &Candidate) -> bool {
        candidate.is_call()
            && !candidate.assessment.position.is_eager()
            && !self.queue.pace().is_wait_written
    }

    /// Where deadlines are being missed, a call that would well be late leaves its seat to a later one.
    fn longest_wait_within(&self, deadline: f64, quote: &Quote, now: Moment) -> f64 {
        let most = deadline - self.capacity.quick_time(quote);
        let slow_time = quote.seconds * (1.0 + self.capacity.variance().min(1.0));
        let safe = (deadline - slow_time).max(FRESH_SHARE * most);
        if self.is_hurried(now) { most.min(safe) } else { most }
    }

    /// `stated` is its caller's deadline. Where there is none, that caller's departures may tell.
    pub(super) fn set_deadline(
        &self,
        claim: &mut Claim,
        candidate: &Candidate,
        stated: Option<Duration>,
    ) {
        let Candidate { arrived, quote, caller, .. } = candidate;
        let stated = stated.map(|it| it.min(LONGEST_DEADLINE).as_secs_f64());
        let after = |seconds: f64| *arrived + Duration::from_secs_f64(seconds.max(0.0));
        claim.too_late_at = stated.map(|it| after(self.longest_wait_within(it, quote, *arrived)));
        // One departure may have had any reason, so it counts only where callers are being failed.
        let is_failing = self.is_hurried(*arrived) || self.is_overloaded();
        let shown = || self.patience.of(caller.flow(), *arrived).filter(|_| is_failing);
        let deadline = stated.or_else(shown);
        let by_deadline = deadline.map(|it| after(FRESH_SHARE * (it - quote.seconds)));
        claim.is_hurried = self.is_hurried(*arrived)
            && deadline.is_some_and(|it| it < SHORT_DEADLINE * self.capacity.latency());
        claim.stale_at = by_deadline.into_iter().chain(claim.stale_at).min();
    }

    /// What it stands for while it waits, in requests of the usual mix. A guess at a price is no
    /// proof of an overload.
    pub(super) fn backlog(&self, candidate: &Candidate) -> f64 {
        let Candidate { quote, purpose, .. } = candidate;
        let page = || self.capacity.requests_per_page().unwrap_or(1.0);
        match purpose {
            _ if quote.is_guess() => quote.requests.min(1.0),
            Purpose::Other => quote.requests,
            // A flood of a new route keeps its price from being measured.
            _ if quote.is_rough => quote.requests.max(page()) * self.line.with_assets(),
            _ => quote.requests * self.line.with_assets(),
        }
    }

    pub(in crate::gate) fn claim(&self, candidate: &Candidate, takes_slot: bool) -> Claim {
        let (tokens, cost) = self.costs(candidate);
        let plan = &self.rules.plan;
        let waits_for_tokens = self.is_overloaded()
            || candidate.is_reserved
            || plan.derived.burst && plan.derived.max_wait;
        let timeout = self.timeout(candidate);
        let is_patient = self.is_patient(candidate);
        let is_page = candidate.purpose != Purpose::Other;
        let inside = match candidate.assessment.footing {
            Footing::Inside { is_paced } => Some(is_paced),
            _ => None,
        };
        Claim {
            cost,
            tokens,
            quote: candidate.quote,
            position: candidate.assessment.position,
            standing: candidate.standing(),
            timeout: if is_patient { PATIENT_WAITS * timeout } else { timeout },
            stale_at: (is_patient && self.is_overloaded()).then(|| candidate.arrived + timeout),
            too_late_at: None,
            is_hurried: false,
            takes_slot,
            owes_tokens: waits_for_tokens
                && self.queue.pace().has_queue()
                && plan.mode == Mode::Enforce,
            is_reserved: candidate.is_reserved,
            is_reload: candidate.purpose == Purpose::Reload,
            inside,
            is_kept: inside.is_some_and(|is_paced| is_paced || candidate.is_form || !is_page)
                || candidate.assessment.position.lane == Lane::LightCall,
            must_finish: inside == Some(true)
                && (candidate.is_form || !is_page)
                && plan.concurrency.is_none()
                && !self.queue.pace().is_wait_written,
            backlog: self.backlog(candidate),
        }
    }
}
