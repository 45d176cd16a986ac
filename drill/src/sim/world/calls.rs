//! A call's way through a sidecar and the app. It tells the gate what the real proxy does.

use http::{HeaderMap, StatusCode};
use rand::Rng;
use weir_limiter::caller::SetCookie;
use weir_limiter::{Answer, Ending, Outcome, Refusal, Ticket, Verdict, Visit};

use super::{MILLISECOND, START, World};
use crate::sim::agenda::Key;
use crate::sim::{Call, End, Ended, Job, exponential};

pub(super) enum Event {
    /// The app takes it up after a pause.
    Start(u64),
    Answer(u64, Option<StatusCode>),
    Timeout(u64),
}

/// A call that a pod or its app still has.
pub(super) struct Open<T> {
    /// Its tag is taken once its caller is done with it.
    call: Call<Option<T>>,
    pod: usize,
    sent: f64,
    forwarded: Option<f64>,
    timeout: Option<Key>,
    ticket: Option<Ticket>,
    visit: Option<Box<Visit>>,
    has_head: bool,
    cookie: Option<SetCookie>,
}

impl<T> World<T> {
    /// To any pod that is ready.
    pub fn send(&mut self, call: Call<T>) {
        let ready = || self.pods.iter().filter(|(_, pod)| pod.is_ready).map(|(number, _)| *number);
        let turn = self.random.random_range(0..ready().count().max(1));
        let pod = ready().nth(turn).unwrap_or_default();
        self.send_to(pod, call);
    }

    pub fn send_to(&mut self, pod: usize, call: Call<T>) {
        self.calls_made += 1;
        let number = self.calls_made;
        let Some(gate) = self.pods.get(&pod).map(|pod| &pod.gate) else { return };
        let verdict = gate.admit(&*call.head, call.peer, self.moment(), || number);
        let Call { head, peer, job, response, timeout, tag } = call;
        let mut open = Open {
            call: Call { head, peer, job, response, timeout, tag: Some(tag) },
            pod,
            sent: self.now,
            forwarded: None,
            timeout: None,
            ticket: None,
            visit: None,
            has_head: false,
            cookie: None,
        };
        self.expect_message(pod);
        if let Verdict::Refused(refusal) = verdict {
            return self.refuse(open, refusal);
        }
        open.timeout =
            timeout.map(|after| self.agenda.add(self.now + after, Event::Timeout(number)));
        match verdict {
            Verdict::Queued(ticket) => {
                self.calls.insert(number, Open { ticket: Some(ticket), ..open });
                self.advance(pod);
            }
            Verdict::Admitted(visit) => self.forward(number, open, Some(visit)),
            _ => self.forward(number, open, None),
        }
    }

    pub(super) fn advance(&mut self, number: usize) {
        let now = self.moment();
        let late = self.noise();
        let Some(pod) = self.pods.get_mut(&number) else { return };
        let mut outcomes = Vec::new();
        let due = pod.gate.advance(now, |call, outcome| outcomes.push((call, outcome)));
        pod.timer = due.map_or(f64::INFINITY, |due| {
            let due = due.since(START).as_secs_f64().max(self.now) + late;
            ((due / MILLISECOND + 1e-6).floor() + 1.0) * MILLISECOND
        });
        for (call, outcome) in outcomes {
            let Some(open) = self.calls.remove(&call) else { continue };
            match outcome {
                Outcome::Admitted(visit) => self.forward(call, open, Some(visit)),
                Outcome::Refused(refusal) => self.refuse(open, refusal),
            }
        }
    }

    fn noise(&mut self) -> f64 {
        if self.app.noise > 0.0 { self.app.noise * exponential(&mut self.random) } else { 0.0 }
    }

    fn refuse(&mut self, mut open: Open<T>, refusal: Refusal) {
        let now = self.moment();
        let Some(pod) = self.pods.get_mut(&open.pod) else { return };
        pod.load.refused += u64::from(!refusal.is_detour());
        let reply = pod.gate.reply(&refusal, &*open.call.head, open.call.peer, now);
        self.tell_caller(&mut open, End::Refused(refusal, reply));
    }

    fn tell_caller(&mut self, open: &mut Open<T>, end: End) {
        if let Some(timeout) = open.timeout.take() {
            self.agenda.remove(timeout);
        }
        let Open { pod, sent, forwarded, .. } = *open;
        self.ended.extend(open.call.tag.take().map(|tag| Ended { tag, pod, sent, forwarded, end }));
    }

    fn forward(&mut self, number: u64, mut open: Open<T>, visit: Option<Visit>) {
        self.forwarded += 1;
        open.forwarded = Some(self.now);
        open.ticket = None;
        open.visit = visit.map(Box::new);
        if let Some(pod) = self.pods.get_mut(&open.pod) {
            pod.load.in_flight += 1;
            pod.load.waits.push(self.now - open.sent);
        }
        if self.app.sends_head_first && open.call.job.work > 0.0 {
            self.hear_head(&mut open, None);
        }
        self.calls.insert(number, open);
        if self.paused_until > self.now {
            self.agenda.add(self.paused_until, Event::Start(number));
        } else {
            self.start(number);
        }
    }

    fn start(&mut self, number: u64) {
        let Some(open) = self.calls.get(&number) else { return };
        let Job { work, wait } = open.call.job;
        let index = self.servers_of(open.pod);
        let fails = self.app.fails > 0.0 && self.random.random_bool(self.app.fails);
        let servers = &mut self.servers[index];
        if work <= 0.0 {
            self.answer_after(wait, number, None);
        } else if fails || self.app.sheds && servers.are_busy() {
            self.answer_after(MILLISECOND, number, Some(StatusCode::SERVICE_UNAVAILABLE));
        } else {
            servers.run_until(self.now);
            servers.add(number, work);
        }
    }

    pub(super) fn end_work(&mut self, servers: usize) {
        self.servers[servers].run_until(self.now);
        let Some(number) = self.servers[servers].pop() else { return };
        let wait = self.calls.get(&number).map_or(0.0, |open| open.call.job.wait);
        self.answer_after(wait, number, None);
    }

    fn answer_after(&mut self, wait: f64, number: u64, error: Option<StatusCode>) {
        let at = self.now + wait + self.noise();
        self.agenda.add(at, Event::Answer(number, error));
    }

    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Start(number) => self.start(number),
            Event::Answer(number, error) => self.answer(number, error),
            Event::Timeout(number) => self.time_out(number),
        }
    }

    fn hear_head(&mut self, open: &mut Open<T>, error: Option<StatusCode>) {
        let now = self.moment();
        let no_headers = HeaderMap::new();
        let answer = Answer {
            status: open.status(error),
            headers: open.call.response.as_ref().map_or(&no_headers, |it| &it.headers),
        };
        let Some(pod) = self.pods.get_mut(&open.pod) else { return };
        let Some(visit) = open.visit.as_mut().filter(|_| !open.has_head) else { return };
        open.has_head = true;
        open.cookie = pod.gate.cookie(visit, answer, now);
        if pod.gate.hear_answer(visit, answer, now).0 {
            pod.timer = self.now;
        }
    }

    fn answer(&mut self, number: u64, error: Option<StatusCode>) {
        let Some(mut open) = self.calls.remove(&number) else { return };
        self.hear_head(&mut open, error);
        if let Some(pod) = self.pods.get_mut(&open.pod) {
            pod.load.latencies.extend(open.forwarded.map(|at| self.now - at));
        }
        let end = End::Answered(open.status(error), open.cookie);
        self.tell_caller(&mut open, end);
        self.finish(open, Ending::Whole);
    }

    fn time_out(&mut self, number: u64) {
        let now = self.moment();
        let Some(mut open) = self.calls.remove(&number) else { return };
        self.tell_caller(&mut open, End::TimedOut);
        let Some(pod) = self.pods.get_mut(&open.pod) else { return };
        pod.timer = self.now;
        if let Some(ticket) = open.ticket {
            pod.gate.leave(ticket, now);
            return;
        }
        open.visit.iter_mut().for_each(|visit| pod.gate.abandon(visit, now));
        // Any app lets go of a call that only waits.
        if self.app.cancels || open.call.job.work <= 0.0 {
            let index = self.servers_of(open.pod);
            self.servers[index].run_until(self.now);
            self.servers[index].cancel(number);
            self.finish(open, Ending::Closed);
        } else if self.app.hangs_up {
            self.finish(open, Ending::Closed);
        } else {
            self.calls.insert(number, open);
        }
    }

    /// The app has ended its response, or has closed the connection.
    fn finish(&mut self, open: Open<T>, ending: Ending) {
        let now = self.moment();
        let Some(pod) = self.pods.get_mut(&open.pod) else { return };
        pod.load.in_flight -= 1;
        if open.visit.is_some_and(|visit| pod.gate.finish(*visit, ending, now).0) {
            pod.timer = self.now;
        }
        self.expect_message(open.pod);
    }
}

impl<T> Open<T> {
    fn status(&self, error: Option<StatusCode>) -> StatusCode {
        error.or(self.call.response.as_ref().map(|it| it.status)).unwrap_or_default()
    }
}
