//! A sidecar without its sockets. Nothing else in this simulation touches the limiter.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use weir_drill::pages::{Refresh, Reply, Ticket};
use weir_limiter::caller::{self, COOKIE_NAME, PASS_NAME, Page, SIGNING_KEY, Secrets, SetCookie};
use weir_limiter::fleet::{Demand, News, PodDemand};
use weir_limiter::insight::Harm;
use weir_limiter::plan::OPEN_CAPACITY;
use weir_limiter::{Answer, Basis, Gate, Moment, Outcome, Refusal, Report, Seed, Verdict, Visit};

pub(crate) const START: Moment = Moment::from_nanos(1_800_000_000 * 1_000_000_000);
pub(crate) const INGRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 8, 1));
/// As the operator's: how many clients a briefing names, and how often a pod may get one.
const BRIEFED_CLIENTS: usize = 1 << 16;
const BRIEF_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// A request that the pod has not answered yet.
pub(crate) struct Call {
    /// `None` if nobody reads the answer.
    pub(crate) ticket: Option<Ticket>,
    pub(crate) head: Parts,
}

/// A request that the app has. Hand it back to [`Pod::finish`].
pub(crate) struct Forwarded {
    pub(crate) call: Call,
    visit: Option<Visit>,
}

pub(crate) enum Output {
    Forward(Box<Forwarded>),
    Reply(Option<Ticket>, Reply),
}

pub(crate) struct Pod {
    gate: Gate<Call>,
    /// When [`Self::advance`] is next due.
    pub(crate) timer: Option<Duration>,
    /// For the world to take.
    pub(crate) outputs: Vec<Output>,
    briefed: Option<Duration>,
    reported: Demand,
    /// As of its last report.
    pub(crate) harm: Harm,
}

/// The cookie that the challenge page's script would set.
pub(crate) fn solve(puzzle: &str) -> String {
    format!("{PASS_NAME}={}", caller::solve(puzzle).unwrap())
}

fn line(cookie: SetCookie) -> String {
    format!("{COOKIE_NAME}={}", cookie.value)
}

/// What the operator passes between pods, once a second.
pub(crate) fn relay(pods: &mut [Pod], now: Duration) {
    let count = pods.len();
    let learned = pods.iter().filter_map(|pod| pod.gate.capacity(START + now));
    let mut learned = Vec::from_iter(learned.map(|it| it.in_force()));
    learned.sort_by(f64::total_cmp);
    let capacity = learned.get(count / 2).copied().filter(|q| *q < OPEN_CAPACITY);
    pods.iter().for_each(|pod| pod.gate.hear(&News { capacity, ..News::default() }, START + now));
    for index in 0..count {
        let others = || (0..count).filter(move |other| *other != index);
        let news = pods[index].gate.take_news();
        others().for_each(|other| pods[other].gate.hear(&news, START + now));

        let has_regulars = |pod: usize| pods[pod].gate.demand().1;
        let is_due = pods[index].briefed.is_none_or(|at| now > at + BRIEF_AGAIN_AFTER);
        let briefer = others().find(|other| has_regulars(*other));
        if let Some(briefer) = briefer.filter(|_| is_due && !has_regulars(index)) {
            let briefing = pods[briefer].gate.brief(BRIEFED_CLIENTS, START + now);
            briefing.iter().for_each(|news| pods[index].gate.hear(news, START + now));
            pods[index].briefed = Some(now);
        }
    }
}

impl Pod {
    /// Each pod has a seed of its own, and all have one signing key.
    pub(crate) fn new(spec: &Value, seed: [u8; 16]) -> Self {
        let plan = weir_policy::compile_json("shop", spec).unwrap().plan;
        let gate = Gate::new(Arc::new(plan), Seed(seed), START).unwrap();
        gate.install_secrets(&Secrets::from([(SIGNING_KEY.into(), b"one key for all".into())]));
        Self {
            gate,
            timer: None,
            outputs: Vec::new(),
            briefed: None,
            reported: Demand::default(),
            harm: Harm::default(),
        }
    }

    /// Call it each second. `None` until its Q is measured.
    pub(crate) fn report(&mut self, now: Duration) -> Option<PodDemand> {
        let total = self.gate.demand().0;
        let demand = total.since(std::mem::replace(&mut self.reported, total));
        let is_pressed = self.gate.is_under_pressure(START + now);
        let learned = self.gate.capacity(START + now).filter(|it| it.basis == Basis::Measured)?;
        let capacity = self.gate.in_force().0.stages_at(Some(learned.per_pod)).pod_rate()?;
        Some(PodDemand { demand, capacity, is_pressed })
    }

    /// What a journal needs of a report. Call it each second.
    pub(crate) fn testify(&mut self, now: Duration) -> Report {
        let total = self.gate.harm();
        Report {
            interval: Duration::from_secs(1),
            is_pressed: self.gate.is_under_pressure(START + now),
            harm: total.since(std::mem::replace(&mut self.harm, total)),
            samples: self.gate.take_samples(START + now),
            ..Report::default()
        }
    }

    pub(crate) fn receive(&mut self, ticket: Option<Ticket>, head: Parts, now: Duration) {
        let mut ticket = Some(ticket);
        let waiter = || Call { ticket: ticket.take().unwrap(), head: head.clone() };
        let verdict = self.gate.admit(&head, INGRESS, START + now, waiter);
        let Some(ticket) = ticket else { return self.advance(now) };
        let call = Call { ticket, head };
        match verdict {
            Verdict::Admitted(visit) => self.forward(call, Some(visit)),
            Verdict::Refused(refusal) => self.refuse(call, &refusal, now),
            Verdict::Unmetered | Verdict::Queued(_) => self.forward(call, None),
        }
    }

    pub(crate) fn advance(&mut self, now: Duration) {
        let mut ended = Vec::new();
        let due = self.gate.advance(START + now, |call, outcome| ended.push((call, outcome)));
        // As a real timer does, it fires on whole milliseconds.
        let millis = |due: Moment| due.since(START).max(now).as_millis() as u64;
        self.timer = due.map(|due| Duration::from_millis(millis(due) + 1));
        for (call, outcome) in ended {
            match outcome {
                Outcome::Admitted(visit) => self.forward(call, Some(visit)),
                Outcome::Refused(refusal) => self.refuse(call, &refusal, now),
            }
        }
    }

    /// The app has answered.
    pub(crate) fn finish(
        &mut self,
        Forwarded { call, visit }: Forwarded,
        status: StatusCode,
        headers: &HeaderMap,
        now: Duration,
    ) {
        let (mut reply, answer) = (Reply::parse(status, headers, ""), Answer { status, headers });
        let cookie = visit.as_ref().and_then(|visit| self.gate.cookie(visit, answer, START + now));
        reply.cookies.extend(cookie.map(line));
        self.outputs.push(Output::Reply(call.ticket, reply));
        if visit.is_some_and(|visit| self.gate.finish(visit, Some(answer), START + now).0) {
            self.advance(now);
        }
    }

    fn forward(&mut self, call: Call, visit: Option<Visit>) {
        self.outputs.push(Output::Forward(Box::new(Forwarded { call, visit })));
    }

    fn refuse(&mut self, call: Call, refusal: &Refusal, now: Duration) {
        let said = self.gate.reply(refusal, &call.head, INGRESS, START + now);
        let mut reply = Reply::new(StatusCode::TOO_MANY_REQUESTS);
        reply.cookies.extend(said.cookie.map(line));
        match said.page {
            Some(Page::Waiting { seconds, url, stylesheet, script }) => {
                reply.refresh = Some(Refresh { delay: Duration::from_secs(seconds.into()), url });
                reply.links = vec![stylesheet, script];
            }
            Some(Page::Onward { url, script }) => {
                (reply.refresh, reply.links) =
                    (Some(Refresh { delay: Duration::ZERO, url }), vec![script]);
                reply.is_sandboxed = true;
            }
            Some(Page::Puzzle { puzzle, .. }) => reply.puzzle = Some(puzzle),
            Some(Page::Redirect { url, .. }) => {
                (reply.status, reply.location) = (StatusCode::TEMPORARY_REDIRECT, Some(url));
            }
            Some(Page::Stylesheet | Page::PuzzleScript | Page::OnwardScript) => {
                reply.status = StatusCode::OK
            }
            _ => {}
        }
        self.outputs.push(Output::Reply(call.ticket, reply));
    }
}
