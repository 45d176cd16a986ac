//! The real limiter and an app that answers as the log says, in the log's time.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use http::{HeaderMap, StatusCode};
use weir_drill::access::Entry;
use weir_limiter::{Answer, Ending, Gate, Moment, Outcome, Refusal, Seed, Verdict, Visit};

use super::setting::Setting;
use super::sizing::Sizing;
use super::tally::{Subject, Tally};

/// With the app at once. Past that, the next to end is answered early.
const MAX_UNANSWERED: usize = 1 << 16;

#[derive(Clone)]
struct Call {
    subject: Subject,
    time: Duration,
    status: u16,
}

pub(super) struct Pod {
    pub(super) setting: Setting,
    pub(super) tally: Tally,
    pub(super) sizing: Sizing,
    gate: Gate<Call>,
    now: Moment,
    timer: Option<Moment>,
    /// With their statuses, by when they end.
    unanswered: BTreeMap<(Moment, u64), (Box<Visit>, u16)>,
    admitted: u64,
    no_headers: HeaderMap,
}

/// nginx logs 499, and Envoy 0, for a client that left first.
pub(super) fn answer(logged: u16) -> Option<StatusCode> {
    StatusCode::from_u16(logged).ok().filter(|status| *status != 499)
}

impl Pod {
    pub(super) fn new(setting: Setting) -> Result<Self> {
        let (now, timer, unanswered, admitted, no_headers) = Default::default();
        let gate = Gate::new(setting.plan.clone(), Seed([0; 16]), now)?;
        let (tally, sizing) = (Tally::new(), Sizing::new(&setting));
        Ok(Self { setting, tally, sizing, gate, now, timer, unanswered, admitted, no_headers })
    }

    pub(super) fn receive(&mut self, entry: &Entry) {
        let at = self.now.max(Moment::default() + entry.at);
        self.run_until(Some(at));
        self.now = at;
        self.setting.note(entry);
        let (click, time) = (self.tally.follow(entry), self.setting.time(entry));
        let (call, verdict) =
            self.setting.request(entry, click.is_document, |head, peer, is_named| {
                let usage = self.gate.usage(head, peer);
                let route = usage.route.map(|index| &self.setting.plan.routes[index]);
                let subject = self.tally.arrive(entry, click, (usage.client, is_named), route);
                let held = route
                    .and_then(|route| Some(route.cost.as_ref()?.per_second * time.as_secs_f64()));
                self.sizing.note(&usage, held.unwrap_or_default(), &subject.client, entry);
                let call = Call { subject, time, status: entry.status };
                let verdict = self.gate.admit(head, peer, at, || call.clone());
                (call, verdict)
            });
        match verdict {
            Verdict::Unmetered => {}
            Verdict::Admitted(visit) => self.forward(&call, visit),
            Verdict::Queued(_) => self.advance(),
            Verdict::Refused(refusal) => self.refuse(call, &refusal),
        }
    }

    /// Ends every wait.
    pub(super) fn drain(&mut self) {
        self.run_until(None);
    }

    fn run_until(&mut self, end: Option<Moment>) {
        loop {
            let answer = self.unanswered.first_key_value().map(|((at, _), _)| *at);
            let next = answer.into_iter().chain(self.timer).min();
            let Some(next) = next.filter(|next| end.is_none_or(|end| *next <= end)) else { return };
            self.now = self.now.max(next);
            if answer == Some(next) { self.answer() } else { self.advance() }
        }
    }

    fn forward(&mut self, call: &Call, visit: Visit) {
        let mut visit = Box::new(visit);
        if call.status == StatusCode::SWITCHING_PROTOCOLS {
            self.gate.free_seat(&mut visit, self.now);
            self.timer = Some(self.now);
        }
        self.tally.note_wait(self.now.since(Moment::default() + call.subject.at));
        self.admitted += 1;
        self.unanswered.insert((self.now + call.time, self.admitted), (visit, call.status));
        if self.unanswered.len() > MAX_UNANSWERED {
            self.answer();
        }
    }

    fn answer(&mut self) {
        let Some((_, (mut visit, status))) = self.unanswered.pop_first() else { return };
        let answer = answer(status).map(|status| Answer { status, headers: &self.no_headers });
        let heard = answer.and_then(|answer| self.gate.hear_answer(&mut visit, answer, self.now).1);
        let ending = if answer.is_some() { Ending::Whole } else { Ending::Closed };
        let (has_work, unheard) = self.gate.finish(*visit, ending, self.now);
        heard.or(unheard).into_iter().for_each(|bill| drop(self.gate.settle(&bill, 0, self.now)));
        if has_work {
            self.timer = Some(self.now);
        }
    }

    fn advance(&mut self) {
        let mut ended = Vec::new();
        let due = self.gate.advance(self.now, |call, outcome| ended.push((call, outcome)));
        self.timer = due.map(|due| due.max(self.now + Duration::from_millis(1)));
        for (call, outcome) in ended {
            match outcome {
                Outcome::Admitted(visit) => self.forward(&call, visit),
                Outcome::Refused(refusal) => self.refuse(call, &refusal),
            }
        }
    }

    fn refuse(&mut self, call: Call, refusal: &Refusal) {
        if !refusal.is_detour() {
            self.tally.refuse(call.subject, &refusal.by);
        }
    }
}
