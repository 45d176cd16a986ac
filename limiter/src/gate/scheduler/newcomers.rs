//! A newcomer's way through the line, which comes before the queue.

use super::{Pending, Scheduler};
use crate::Cost;
use crate::Moment;
use crate::capacity::Kind;
use crate::class::{Crowding, Footing, Lane, Rung, Tier};
use crate::gate::verdict::Candidate;
use crate::limits::refusal::{Refusal, Stub};
use crate::line::{Call, Fullness, Inside, Part, Room};
use crate::load::State;
use crate::plan::Mode;
use crate::queue::Claim;
use crate::visitors::{Assessment, FollowUp, Purpose};

// The backlog of those inside, in seconds and in pages.
/// The line slows down.
const TIGHT: (f64, f64) = (0.5, 2.0);
/// A line begins. A chance burst must not begin one.
const FULL_WITH_NO_LINE: (f64, f64) = (1.5, 6.0);
/// The line stops. Most of a visit's work comes later, so each stop leaves the app idle afterwards.
const FULL_WITH_LINE: (f64, f64) = (3.0, 12.0);

impl<W> Scheduler<W> {
    /// Requests of the usual mix a second.
    fn work_rate(&self) -> f64 {
        let paced = self.paced_rate().map(|rate| rate * self.reading().unwrap_or(1.0));
        let by_seats = self
            .capacity
            .throughput()
            .filter(|_| paced.is_none() || self.capacity.ceiling().is_some());
        paced.into_iter().chain(by_seats).reduce(f64::min).unwrap_or_else(|| self.rate())
    }

    /// In seconds, which keep their size as the mix changes.
    fn room(&self) -> Room {
        let latency = self.capacity.latency().max(1e-6);
        let page = self.capacity.requests_per_page().unwrap_or(1.0);
        let ceiling = self.capacity.ceiling().filter(|_| self.state == State::Queueing);
        Room {
            rate: self.work_rate() * latency,
            page: page * latency,
            ceiling: ceiling.map(|it| it * latency),
        }
    }

    fn fullness(&self) -> Fullness {
        let (rate, page) = (self.work_rate(), self.capacity.requests_per_page().unwrap_or(1.0));
        let pace = self.queue.pace();
        let most = |(seconds, pages): (f64, f64)| {
            // A wait that the user wrote refuses those inside before their backlog is that long.
            let written = Cost::from_thousandths(pace.capacity).requests() / 2.0;
            (seconds * rate).max(pages * page).min(if pace.is_wait_written {
                written
            } else {
                f64::MAX
            })
        };
        let (all, paced) = self.queue.waiting.visits_work();
        Fullness {
            with_line: paced > most(FULL_WITH_LINE),
            is_tight: all > most(TIGHT),
            with_no_line: paced > most(FULL_WITH_NO_LINE),
        }
    }

    fn may_have_line(&self) -> bool {
        self.rules.plan.mode == Mode::Enforce && self.queue.pace().has_queue()
    }

    pub(super) fn review_line(&mut self, now: Moment) {
        if self.line.is_due(now) {
            let inside = match self.fullness().is_tight {
                true => Inside::Full,
                false if self.queue.waiting.visits_work().0 > 0.0 || self.capacity.is_late(now) => {
                    Inside::Busy
                }
                false => Inside::Idle,
            };
            if self.has_crawler(now) && !std::mem::replace(&mut self.had_crawler, true) {
                self.harm.forget_strangers();
            }
            self.had_crawler &= self.is_overloaded();
            self.line.review(self.room(), inside, self.rules.shares.pods, now);
        }
        if self.line.is_needed() && self.may_have_line() {
            self.load.begin_overload(now);
        }
    }

    fn needs_proof(&self) -> bool {
        self.line.crowded() >= Some(Tier::Renders)
    }

    /// Whether it is the first page of a browser that is likelier to be a crawler's, or part of one.
    pub(in crate::gate) fn doubts(&self, assessment: &Assessment, now: Moment) -> bool {
        let is_first = match assessment.footing {
            Footing::Outside(who) => who.crowding != Some(Crowding::Light),
            _ => assessment.follow_up.is_some(),
        };
        self.needs_proof() && is_first && !self.harm.unsolved.are_people(now)
    }

    /// Browsers that leave the puzzle unsolved fill the line, and those that solve it do not.
    pub(in crate::gate) fn has_crawler(&self, now: Moment) -> bool {
        self.rules.plan.challenge.when.is_none()
            && self.line.crowded() == Some(Tier::Renders)
            && !self.harm.unsolved.are_people(now)
    }

    /// A stranger has loaded the waiting page's stylesheet.
    pub(in crate::gate) fn note_rendering(&mut self, now: Moment) {
        if !self.has_crawler(now) {
            self.harm.note_person();
        }
    }

    /// One whose turn it is has a visit from then on.
    pub(in crate::gate) fn call(&mut self, candidate: &mut Candidate, now: Moment) -> Call {
        let assessment = &mut candidate.assessment;
        let is_asked = matches!(assessment.footing, Footing::Beside(_) | Footing::Outside(_));
        if !(is_asked && self.is_overloaded() && self.may_have_line())
            || candidate.is_reserved
            || assessment.sanction.is_some()
        {
            return Call::Open;
        }
        let is_of_people = self.harm.unsolved.are_people(now);
        let call = self.line.call(&assessment.footing, self.fullness(), is_of_people, now);
        if let (Call::Turn, Footing::Outside(who)) = (call, assessment.footing) {
            assessment.footing = Footing::Inside { is_paced: who.tier > Tier::Calls };
            assessment.position.lane =
                if who.tier == Tier::Calls { Lane::Calls } else { Lane::Visit };
            (candidate.has_had_turn, candidate.may_have_siblings) = (true, false);
            if who.tier == Tier::Calls {
                self.reputations.begin_visit(candidate.caller.client, now);
            }
        }
        call
    }

    /// Whether those inside have come to leave no room while a newcomer's reload has waited.
    pub(super) fn has_filled(&self, pending: &Pending) -> bool {
        let is_newcomer = |it: &Candidate| matches!(it.assessment.footing, Footing::Outside(_));
        pending.claim.is_reload
            && self.is_overloaded()
            && pending.visit.candidate.as_ref().is_some_and(is_newcomer)
            && self.fullness().with_no_line
    }

    /// A reload whose turn it is takes nothing from either stage, since the line has its own pace.
    pub(in crate::gate) fn pass(&self, claim: &mut Claim) -> bool {
        (claim.tokens, claim.cost, claim.takes_slot) = Default::default();
        true
    }

    /// Tells the line what a visit costs, from a request that goes on.
    pub(super) fn note_entry(&mut self, candidate: &Candidate, now: Moment) {
        let assessment = &candidate.assessment;
        let is_later_page = candidate.purpose == Purpose::Page
            && assessment.position.lane == Lane::Visit
            && assessment.follow_up.is_none();
        if self.line.top() > Some(Tier::Calls) && assessment.rung < Rung::Solved {
            let name = candidate.caller.token.map(|(name, _)| name);
            if candidate.has_had_turn {
                self.harm.unsolved.note_first_page(now);
            } else if is_later_page && self.line.has_let_in(name, now) {
                self.harm.unsolved.note_later_page(self.rules.shares.pods, now);
            }
        }
        let is_flood = self.is_overloaded()
            && assessment.rung == Rung::Nothing
            && !matches!(assessment.footing, Footing::Inside { .. });
        if is_flood || candidate.is_call() {
            return;
        }
        if candidate.purpose != Purpose::Reload {
            let part = match assessment.follow_up {
                Some(FollowUp::Asset) => Part::Asset,
                _ if candidate.purpose == Purpose::Page => Part::Page,
                // In calm times only the pod that had the page knows its assets.
                _ if candidate.quote.kind == Kind::Cheap => Part::Asset,
                _ => Part::Call,
            };
            let is_hurried = match assessment.footing {
                Footing::Inside { is_paced } => {
                    !is_paced && assessment.position.lane != Lane::Calls
                }
                footing => matches!(footing, Footing::Beside(_)),
            };
            self.line.note_work(
                part,
                is_hurried,
                candidate.quote.requests * self.capacity.latency(),
            );
        }
        let is_new = matches!(assessment.footing, Footing::Outside(who) if who.tier > Tier::Calls);
        if is_new && assessment.rung == Rung::Solved && self.has_crawler(now) {
            self.harm.note_person();
        }
        let is_new = is_new && (candidate.is_entry || self.is_overloaded());
        // A visitor is counted by their first page, which may go to any pod, as their work does. A pod
        // that counted the reloads that it let in would find visits the cheaper the more it let in.
        self.line.note_visitors(match (candidate.has_had_turn || is_new, candidate.purpose) {
            (true, Purpose::Reload) => 0.0,
            (true, _) => 1.0,
            // The page that it is sent on to will look like a first one.
            (false, Purpose::Reload) => -1.0,
            (false, _) => f64::from(assessment.follow_up == Some(FollowUp::Redirect(true))),
        });
    }

    /// Adds what the line has to say to a refusal for lack of room.
    pub(super) fn turn_away(
        &mut self,
        refusal: Refusal,
        candidate: &Candidate,
        now: Moment,
    ) -> Refusal {
        let assessment = &candidate.assessment;
        let (stub, place) = match assessment.footing {
            _ if !(self.is_overloaded() && self.may_have_line()) => return refusal,
            _ if candidate.has_had_turn => (Stub::Entered, None),
            _ if assessment.has_quiet_visit && candidate.purpose != Purpose::Other => {
                self.reputations.end_quiet_visit(candidate.caller.client);
                (Stub::Entered, None)
            }
            Footing::Outside(who) => self.line.turn_away(&who, candidate.arrived, now),
            _ => (refusal.stub, None),
        };
        // A browser that stands in a lower tier, for a costly page, has no other way up either.
        let needs_proof = (self.needs_proof()
            || place.is_some() && assessment.rung == Rung::Renders)
            && assessment.rung < Rung::History
            && !matches!(assessment.footing, Footing::Inside { .. });
        Refusal { stub, place, needs_proof, ..refusal }
    }
}
