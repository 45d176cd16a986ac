//! What a request is evidence of: of harm to a real user, or of what a flood and users look like.

use http::header::REFERER;
use http::{HeaderName, StatusCode};

use super::Gate;
use super::verdict::Candidate;
use crate::capacity::Kind;
use crate::class::{Class, Footing, Lane, Need, Rung, Tenant, Tier};
use crate::insight::{CallHarm, Example, Harm, Ledger, Samples};
use crate::load::State;
use crate::request::Request;
use crate::visitors::{FollowUp, Page, Purpose, Reply};
use crate::{Moment, Refusal, Refuser};

const MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");
/// Pages ahead of a reader's pace. A browser that asks for more may be part of a flood.
const IMPATIENT: f64 = 1.5;
/// One who leaves sooner has changed their mind.
const IMPATIENT_SECONDS: f64 = 1.0;

impl Candidate {
    fn is_user(&self) -> bool {
        let it = &self.assessment;
        // A bot in a browser can solve the puzzle too.
        let is_hurried = match it.footing {
            Footing::Free => false,
            Footing::Inside { is_paced } => !is_paced,
            Footing::Beside(_) => true,
            Footing::Outside(who) => who.tier < Tier::Solved,
        };
        it.rung >= Rung::History
            && it.position.class <= Class::Known
            && !(it.rung == Rung::Solved && is_hurried)
    }

    /// One costly page does not make it otherwise.
    fn is_patient(&self) -> bool {
        self.assessment.asked <= IMPATIENT + (self.quote.pages.sqrt() - 1.0).max(0.0)
    }

    /// A user, or a new browser that nothing tells from one. Those share the fate of new people.
    fn is_person(&self) -> bool {
        let it = &self.assessment;
        let is_modest = self.is_patient() && !matches!(self.quote.kind, Kind::Costly | Kind::Long);
        self.is_user()
            || self.is_form && matches!(it.footing, Footing::Inside { .. })
            || it.rung == Rung::Renders
                && it.position.class != Class::Suspect
                && is_modest
                && !self.is_doubted
    }

    /// The waiting pages that have led to it.
    fn waits(&self) -> u8 {
        let follows =
            matches!(self.assessment.follow_up, Some(FollowUp::Reload | FollowUp::Redirect(_)));
        self.caller.token.filter(|_| follows).map_or(0, |(_, token)| token.tries)
    }

    pub(super) fn need(&self, request: &Request, is_contended: bool) -> Option<Need> {
        let it = &self.assessment;
        match self.purpose {
            Purpose::Page | Purpose::Reload if self.is_person() => Some(Need::Page(self.waits())),
            Purpose::Page if it.rung < Rung::Renders && is_contended => Some(Need::StrangersPage),
            // In calm times all who are served are real.
            Purpose::Page if !is_contended => Some(Need::Page(0)),
            Purpose::Other if self.is_fetch(request) => Some(Need::Fetch),
            // A known program is a real user however much it asks for.
            Purpose::Other if self.is_person() || it.position.flow.is_some() => {
                let is_browsers = it.follow_up.is_some()
                    || request.header(&REFERER).is_some()
                    || request.header(&MODE).is_some_and(|mode| mode == b"no-cors");
                match is_browsers {
                    true => self.is_person().then_some(Need::Asset),
                    false => (self.is_user() || it.position.flow.is_some())
                        .then(|| Need::Call(it.position.priority, self.tenant())),
                }
            }
            _ => None,
        }
    }

    /// A real user's call that belongs to no page, and is no known program's.
    fn is_fetch(&self, request: &Request) -> bool {
        let it = &self.assessment;
        match it.position.lane {
            _ if it.follow_up.is_some() => false,
            Lane::Calls | Lane::Visit => true,
            Lane::LightCall => it.is_uncrowded,
            _ => {
                let is_scripts = |mode: &[u8]| mode == b"cors" || mode == b"same-origin";
                self.is_person()
                    && request.header(&MODE).is_some_and(is_scripts)
                    && request.header(&REFERER).is_some()
            }
        }
    }

    fn tenant(&self) -> Option<Tenant> {
        if let Some(verified) = self.caller.verified {
            return Some(Tenant::Known(verified.identity));
        }
        let is_new =
            self.assessment.position.flow.is_some_and(|it| Some(it.key.id) != self.caller.key);
        self.caller.session.map(|session| if is_new { Tenant::New } else { Tenant::Known(session) })
    }

    /// It is a known program's.
    pub(super) fn is_call(&self) -> bool {
        self.need.is_some_and(Need::is_call)
    }

    /// A known program has the rung of its history, however much it asks for now.
    fn rung(&self) -> Rung {
        let least = if self.is_call() { Rung::History } else { Rung::Nothing };
        self.assessment.rung.max(least)
    }

    fn visitor(&self) -> u64 {
        self.caller.token.map_or(self.caller.client, |(name, _)| name)
    }

    /// What a refusal takes from a real user.
    pub(super) fn loss(&self) -> Option<(Need, u64)> {
        self.need
            .filter(|need| need.is_call() || *need == Need::Fetch || self.is_person())
            .map(|need| (need, self.visitor()))
    }

    /// The time that the app and the queue have taken. A slow reader's own is left out.
    fn took(&self, now: Moment) -> f64 {
        self.freed_at.unwrap_or(now).seconds_since(self.arrived)
    }

    /// At the end of the response. `status` is `None` if that never began.
    pub(super) fn note_answer(
        &self,
        harm: &mut Ledger,
        status: Option<StatusCode>,
        is_whole: bool,
        now: Moment,
    ) {
        let Some(need) = self.need else { return };
        let is_redirect =
            status.is_some_and(|it| it.is_redirection() && it != StatusCode::NOT_MODIFIED);
        if is_redirect && !need.is_call() {
            // The page that it leads to is counted.
            return;
        }
        let is_good = is_whole && status.is_some_and(|status| !status.is_server_error());
        let took = if self.quote.kind == Kind::Waiting { 0.0 } else { self.took(now) };
        harm.note_answer(need, (self.rung(), self.visitor()), is_good.then_some(took), now);
    }

    /// A page that still waits is broken already, and status must not wait for its end to say so.
    pub(super) fn note_overdue(&mut self, harm: &mut Ledger, now: Moment) {
        if let Some(need) = self.need.take_if(|need| !need.is_call()) {
            harm.note_answer(need, (self.rung(), self.visitor()), None, now);
        }
    }

    /// A program that leaves the queue has found no room. Browsers drop requests all the time, so
    /// only one who has waited counts as hurt.
    pub(super) fn note_departure(&self, harm: &mut Ledger, now: Moment) {
        if let Some(need) = self
            .need
            .filter(|need| need.is_call() && self.seat.is_none() && self.freed_at.is_none())
        {
            return harm.note_refusal(need, (self.rung(), self.visitor()), true, now);
        }
        let has_waited = self.quote.kind != Kind::Waiting && self.took(now) >= IMPATIENT_SECONDS;
        if let Some(need) = self.need.filter(|_| has_waited) {
            harm.note_answer(need, (self.rung(), self.visitor()), None, now);
        }
    }

    /// `has_crawler` if it takes more than a stylesheet to show a person.
    pub(super) fn example(&self, state: State, has_crawler: bool) -> Option<Example> {
        let (it, is_user) = (&self.assessment, self.is_user());
        let shown = self.caller.token.map_or(Rung::Nothing, |(_, token)| token.rung);
        let is_page = self.purpose == Purpose::Page;
        match (self.purpose, it.follow_up) {
            (Purpose::Page | Purpose::Other, _) if state == State::Calm => {
                Some(Example::Visitor { is_user, is_partial: false, is_page })
            }
            (Purpose::Reload, _) => {
                let is_persons =
                    it.rung == Rung::Solved || it.rung == Rung::Renders && !has_crawler;
                (is_persons && self.is_patient() && self.waits() == 1)
                    .then_some(Example::Newcomer { is_asset: false })
            }
            (Purpose::Page, None)
                if it.rung == Rung::Solved && self.is_patient() && shown < Rung::Renders =>
            {
                Some(Example::Newcomer { is_asset: false })
            }
            // An address may have its history from the first moment of this flood.
            _ if is_user => (shown.max(self.caller.rung) >= Rung::Renders)
                .then_some(Example::Visitor { is_user, is_partial: true, is_page }),
            (_, Some(_)) => {
                let is_new = it.is_first_asset && shown < Rung::Renders && self.is_patient();
                is_new.then_some(Example::Newcomer { is_asset: true })
            }
            // Short of an overload nobody is refused, so nothing would show that a crowd is people.
            _ => (state == State::Overloaded && !self.is_person() && !self.is_reserved)
                .then_some(Example::Flood),
        }
    }
}

impl<W> Gate<W> {
    pub(super) fn note_reply(&self, refusal: &Refusal, reply: &Reply, now: Moment) {
        match (refusal.loss, &reply.page) {
            (_, Some(Page::Stylesheet)) if reply.cookie.is_some() => {
                self.scheduler.lock().note_rendering(now)
            }
            // A program's quota is the policy's own will.
            (Some((Need::Call(..), _)), _) if matches!(refusal.by, Refuser::Limit(_)) => {}
            (Some((need, client)), page) => {
                let rung =
                    if need.is_call() { refusal.rung.max(Rung::History) } else { refusal.rung };
                let is_final = !matches!(page, Some(Page::Waiting { .. } | Page::Puzzle { .. }))
                    || refusal.place.is_some_and(|place| place.reload_after > 1);
                self.scheduler.lock().harm.note_refusal(need, (rung, client), is_final, now);
            }
            (None, _) => {}
        }
    }

    /// So far. A refusal counts once it has had its [`Self::reply`].
    pub fn harm(&self) -> Harm {
        self.scheduler.lock().harm.totals()
    }

    /// The same for known programs.
    pub fn call_harm(&self, now: Moment) -> CallHarm {
        self.scheduler.lock().harm.calls.totals(now)
    }

    /// Those since the last call, which is due each second.
    pub fn take_samples(&self, now: Moment) -> Samples {
        self.scheduler.lock().sampler.take(self.rules.load().shares.pods, now)
    }
}
