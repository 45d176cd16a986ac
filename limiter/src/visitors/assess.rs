//! Adds a request to its client's demand, and from that works out its position in the queue.

use std::ops::Range;

use super::arrival::{Arrival, Assessment, FollowUp, Purpose};
use super::conduct::COUNT_MEMORY;
use super::footing::{Facts, HURRIED_VISITOR, is_allowed};
use super::history::{Habit, History, KNOWN_AFTER, Past};
use super::keys::Ask;
use super::kinds::KindLoad;
use super::reputation::Reputations;
use super::visit::{Opening, is_in_visit};
use crate::Moment;
use crate::capacity::{Kind, Quote};
use crate::class::{Class, Crowding, Flow, Footing, LAST_RANK, Lane, Position, Rung};
use crate::plan::{LARGE_PAGE, Plan, Priority, Stamp};

/// One visitor's allowance: the recent requests for which a session or a solution counts as in
/// line, and the pages of demand for which a cookie counts at all.
const PROVEN_REQUESTS: f64 = 100.0;
const COOKIE_PAGES: f64 = 48.0;
/// A cookie has `history` so many seconds after a page, while it is no more than so many pages
/// ahead of a person's pace.
const READS_FOR: Range<f64> = 2.0..240.0;
const PACED_PAGES: f64 = 2.0;
/// A call in a visit counts as this share of its cost, since an app's view is made of several.
const CALL_SHARE: f64 = 0.25;
/// Within a visit, a form goes before anything that has asked for up to a twentieth as much.
const FORMS_LEAD: i32 = 24;
/// Ranks are logarithms of demand, in these steps. Demand within one step is a tie.
const RANK_STEPS: f64 = 8.0;
/// Strangers who have asked for so many seconds of the whole pod are equals. Otherwise one who is
/// refused, and so asks again sooner, would never rank with another again.
const HEAVY_SECONDS: f64 = 4.0;

/// A cookie, as this pod's record of its name leaves it.
#[derive(Clone, Copy)]
struct Named {
    rung: Rung,
    asked: f64,
    follow_up: Option<FollowUp>,
    has_page: bool,
    had_assets: bool,
    has_visit: bool,
    /// In seconds, on this pod.
    unseen_for: f64,
}

/// An unseen route is charged afterwards.
fn take_asset(record: &mut History, quote: &Quote, now: Moment) -> Option<FollowUp> {
    let requests = match quote.kind {
        Kind::Unseen => 1.0,
        _ if quote.pages > 1.5 => return None,
        _ => quote.requests,
    };
    record.visit.take_asset(requests, Stamp::of(now)).then_some(FollowUp::Asset)
}

/// The pages that a stranger's request stands for. People too ask for a costly page now and then,
/// and that must not cost them their next ones. A cheap one still brings its assets.
fn remembered(quote: &Quote, purpose: Purpose, has_visit: bool) -> f64 {
    let pages = quote.pages.min(quote.pages.sqrt());
    match purpose {
        Purpose::Page | Purpose::Reload => pages.max(1.0),
        Purpose::Other if has_visit => CALL_SHARE * pages,
        Purpose::Other => pages,
    }
}

/// What is left of a request's `pages` to count as demand.
fn uncounted(pages: f64, follow_up: Option<FollowUp>, quote: &Quote) -> f64 {
    match follow_up {
        None => pages,
        // It goes with its page all the same, but is far dearer than most requests.
        Some(FollowUp::Asset) if quote.kind == Kind::Ordinary && quote.requests > 2.0 => pages,
        // The request that led here may have been for any page.
        Some(FollowUp::Redirect(_)) => (pages - 1.0).max(0.0),
        Some(FollowUp::Asset | FollowUp::Reload) => 0.0,
    }
}

/// `demand` is in pages, or against the client's own burst where it has a past.
fn rank(demand: f64) -> i32 {
    (demand.ln() * RANK_STEPS).round() as i32
}

impl Reputations {
    /// Records a request, whatever becomes of it. `rate` is the pod's, and is asked for only where
    /// that is not calm.
    pub(crate) fn assess(
        &mut self,
        arrival: Arrival,
        quote: &Quote,
        plan: &Plan,
        (rate, is_overloaded): (f64, bool),
        now: Moment,
    ) -> Assessment {
        let (caller, calm) = (arrival.caller, self.calm());
        let pod_rate = is_overloaded.then_some(rate);
        let (named, is_lull) = (self.note_by_name(arrival, quote, now), self.is_lull);
        let record = self.record(caller.client, now);
        let may_be_asset = arrival.purpose == Purpose::Other && !named.is_some_and(|n| n.has_page);
        let had_assets = named
            .filter(|it| it.has_page)
            .map_or(record.visit.has_had_assets(), |it| it.had_assets);
        let by_address = may_be_asset.then(|| take_asset(record, quote, now)).flatten();
        let follow_up = named.and_then(|named| named.follow_up).or(by_address);

        let (past, is_new) = (record.past(calm), record.is_new(now));
        let address_has_visit = record.visit.lasts(Stamp::of(now));
        let has_quiet_visit = address_has_visit && record.visit.opening == Opening::QuietPage;
        let has_visit = named.is_some_and(|named| named.has_visit);
        let pace = past.map_or(Habit::PERSON, Past::pace);
        let is_regular = past.is_some_and(|past| !past.is_single_request);
        let may_raise = caller.rung == Rung::Verified || is_regular && !arrival.is_anonymous;
        let stated = arrival.stated.filter(|stated| may_raise || *stated > arrival.priority);
        let priority = stated.unwrap_or(arrival.priority);
        record.conduct.note_request((!is_new).then_some(record.last_seen), now);
        let pages = match past {
            Some(_) => quote.pages,
            None => remembered(quote, arrival.purpose, has_visit || address_has_visit),
        };
        let added =
            if is_lull && past.is_none() { 0.0 } else { uncounted(pages, follow_up, quote) };
        let ask = Ask {
            pages: added,
            overlooked: (quote.pages - 1.0).max(0.0),
            priority: if may_raise { priority } else { Priority::Low },
        };
        let key = self.note_key(caller, is_regular.then_some(pace), ask, now);
        // What one key asks for beyond its own habit must not put its caller's other keys out of line.
        let is_key_in_line = key.is_none_or(|key| key.is_in_line);
        let record = self.record(caller.client, now);
        let added = if is_key_in_line || !is_regular { added } else { 0.0 };
        let asked = record.note_request(added, 0.0, pace, ask.priority, now);
        let is_in_line = past.is_some() && asked - ask.overlooked <= pace.burst && is_key_in_line;
        let count = record.count_at(ask.priority);
        let is_proven = caller.rung >= Rung::Solved && count <= PROVEN_REQUESTS;

        let by_name = named.map_or(0.0, |named| named.asked);
        let rung = match named.map_or(caller.rung, |named| named.rung) {
            _ if caller.rung >= Rung::Solved => caller.rung,
            _ if is_in_line => Rung::History,
            rung => rung,
        };
        // The longer history wins, or a flood that grows slowly enough to become known would rank
        // with those who were there first.
        let seniority = past.filter(|_| is_in_line).map_or(1.0, |past| past.age.sqrt());
        let of_key = key.filter(|key| !key.is_in_line).map_or(0.0, |key| key.excess);
        let excess = (asked.max(pages) / pace.burst / seniority).max(of_key);
        if !self.is_calm && past.is_none() && follow_up != Some(FollowUp::Reload) {
            self.kinds.note_any(now);
        }
        let is_stranger = past.is_none() && !has_visit && caller.rung < Rung::Solved;
        // A kind that is held back for a price from few answers would never get a better one.
        let is_rough = quote.is_rough || quote.is_guess();
        let work = quote.requests / if is_rough { quote.pages.max(1.0) } else { 1.0 };
        let kind = (is_stranger && matches!(follow_up, None | Some(FollowUp::Reload)))
            .then(|| self.note_kind(&arrival, (follow_up.is_none().then_some(work), rate), now))
            .flatten();
        let demand = match rung {
            _ if is_regular || rung == Rung::Verified => excess,
            Rung::History if is_in_line => asked,
            // Its name has earned this, whoever else shares its address.
            Rung::History => by_name,
            Rung::Renders if has_visit => by_name,
            // A page can climb a rung instead.
            Rung::Cookie if has_visit && !arrival.can_wait => by_name,
            _ => asked.max(by_name),
        };
        // A history spares it the line. It may have begun something too.
        let by_history = match arrival.purpose {
            Purpose::Other => Footing::Free,
            _ if is_in_line => Footing::Inside { is_paced: true },
            _ if has_visit && is_allowed(&arrival, by_name) => {
                Footing::Inside { is_paced: by_name <= HURRIED_VISITOR }
            }
            _ if arrival.is_form && is_allowed(&arrival, asked) => {
                Footing::Inside { is_paced: false }
            }
            _ => Footing::Free,
        };
        let (class, lane, footing) = match rung {
            Rung::Verified => (Class::Trusted, Lane::Regular, Footing::Free),
            _ if is_regular => (Class::Known, Lane::Regular, by_history),
            Rung::History if !has_visit => (Class::Known, Lane::Paced, by_history),
            _ => Facts {
                arrival: &arrival,
                quote,
                rung,
                is_known: rung == Rung::History || is_proven,
                is_new,
                priority,
                demand,
                follow_up,
                has_visit: has_visit || has_quiet_visit && arrival.can_wait,
                address_has_visit,
                kind,
                unseen_for: named.map_or(f64::MAX, |named| named.unseen_for),
            }
            .place(),
        };
        let is_uncrowded = kind.is_some_and(|kind| kind.client_crowding == Crowding::Light);
        // A flood of programs would gain visits on its rarer routes. An app's view has no other way.
        let is_first_call = lane == Lane::LightCall && (is_uncrowded || arrival.is_browser);
        if is_first_call && is_overloaded && !arrival.is_anonymous {
            self.begin_visit(caller.client, now);
        }
        let is_cheap = matches!(quote.kind, Kind::Cheap | Kind::Unseen);
        let has_flow = lane == Lane::Regular && follow_up.is_none();
        let flow = has_flow.then(|| {
            let member = self.member(caller.client, past);
            let rate = key.map_or(count / COUNT_MEMORY, |key| key.rate);
            Flow {
                caller: member,
                key: key.map_or(member, |key| key.member),
                // One cheap call says nothing of its flow's others.
                is_runaway: pod_rate.is_some_and(|it| rate * quote.requests.max(1.0) > it),
            }
        });
        let position = Position {
            class,
            lane: if follow_up == Some(FollowUp::Asset) && is_cheap { Lane::Assets } else { lane },
            priority,
            rank: match follow_up {
                Some(FollowUp::Redirect(_) | FollowUp::Asset) => i32::MIN,
                _ if lane == Lane::Regular => rank(demand).min(LAST_RANK),
                _ if matches!(lane, Lane::LightPage | Lane::LightCall) => {
                    rank(kind.map_or(1.0, |kind| kind.share))
                }
                // Those who keep a person's pace are equals, however far they have come.
                _ if matches!(footing, Footing::Inside { .. }) => {
                    let least = if lane == Lane::Visit { HURRIED_VISITOR } else { 1.0 };
                    rank(demand.max(least)) - i32::from(arrival.is_form) * FORMS_LEAD
                }
                _ => {
                    let rest = (quote.pages - pages).max(0.0);
                    let heavy = pod_rate.map_or(f64::MAX, |it| LARGE_PAGE.max(HEAVY_SECONDS * it));
                    rank((demand.max(pages / pace.burst) + rest).min(heavy))
                }
            },
            flow,
        };
        let is_usual = is_in_line || is_proven;
        self.has_regulars |=
            is_usual || self.first_served.is_some_and(|at| calm.seconds_since(at) >= KNOWN_AFTER);
        let asked =
            if named.is_some() { by_name } else { remembered(quote, arrival.purpose, false) };
        let is_first_asset = follow_up == Some(FollowUp::Asset) && !had_assets;
        let mut assessment = Assessment {
            position,
            rung,
            footing,
            follow_up,
            has_quiet_visit: has_quiet_visit && !has_visit,
            is_uncrowded,
            is_first_asset,
            is_usual,
            asked,
            sanction: None,
        };
        self.judge(&mut assessment, arrival, quote, plan, pod_rate, now);
        assessment
    }

    /// `load` is the request's work, and the pod's rate.
    fn note_kind(
        &mut self,
        arrival: &Arrival,
        load: (Option<f64>, f64),
        now: Moment,
    ) -> Option<KindLoad> {
        let keys = (arrival.kind)()?;
        if self.is_calm {
            self.kinds.note_calm(keys, load.0?, self.calm_clock, now);
            return None;
        }
        Some(self.kinds.note(keys, load, self.calm_clock, now))
    }

    fn note_by_name(&mut self, arrival: Arrival, quote: &Quote, now: Moment) -> Option<Named> {
        let (name, token) = arrival.caller.token?;
        let (record, stamp) = (self.record(name, now), Stamp::of(now));
        // One that was let in at its first try has seen no waiting page, but has loaded assets.
        let shown =
            if record.visit.has_had_assets() { token.rung.max(Rung::Renders) } else { token.rung };
        token.page_at.into_iter().for_each(|at| record.visit.renew(Opening::Page, at, stamp));
        // A page that a cache may store brings no cookie, so this pod may know of a later one.
        let has_visit =
            token.page_at.is_some_and(|at| is_in_visit(at, stamp) || record.visit.lasts(stamp));
        let unseen_for = now.seconds_since(record.last_seen);
        let had_assets = record.visit.has_had_assets();
        let follow_up = match arrival.purpose {
            Purpose::Page if token.is_redirected => {
                let follows = token.page_at.is_some_and(|at| record.visit.follow(at, stamp));
                follows.then_some(FollowUp::Redirect(token.tries > 0))
            }
            // Once it has been let in, the cookie of its waiting page is used up.
            Purpose::Page | Purpose::Reload
                if (arrival.purpose == Purpose::Reload || arrival.is_bare_reload)
                    && token.tries > 0
                    && record.visit.is_older_than(token.issued, stamp) =>
            {
                Some(FollowUp::Reload)
            }
            Purpose::Other => take_asset(record, quote, now),
            Purpose::Page | Purpose::Reload => None,
        };
        let pages = uncounted(remembered(quote, arrival.purpose, has_visit), follow_up, quote);
        let asked = record.note_request(pages, token.asked, Habit::PERSON, Priority::Low, now);
        let since_page = token.page_at.map_or(f64::MAX, |at| stamp.seconds_since(at));
        let is_paced = asked - (pages - 1.0).max(0.0) <= PACED_PAGES && since_page < READS_FOR.end;
        let (rung, follow_up) = match shown {
            _ if asked > COOKIE_PAGES => (Rung::Nothing, None),
            rung if !is_paced => (rung.min(Rung::Renders), follow_up),
            Rung::Renders if READS_FOR.contains(&since_page) => (Rung::History, follow_up),
            rung => (rung, follow_up),
        };
        let has_page = record.visit.awaits_assets(stamp);
        Some(Named { rung, asked, follow_up, had_assets, has_page, has_visit, unseen_for })
    }
}
