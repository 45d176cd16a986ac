//! A gate before an app with workers, whose answers take time, and a flood that can be turned on.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, StatusCode};
use weir_limiter::caller::{Page, Reply, SIGNING_KEY, Secrets, SetCookie};
use weir_limiter::plan::{Derived, Pacing};
use weir_limiter::{
    Answer, Class, Ending, Gate, Moment, Outcome, PlaceInLine, Plan, Seed, Ticket, Verdict, Visit,
};

use crate::rig::{START, address, head, queue, seconds, tokens};

/// The flood's addresses are numbered from here.
const FIRST_BOT: u32 = 1 << 20;

/// As `capacity.perPod` alone compiles.
pub(crate) fn capacity(q: f64) -> Plan {
    let derived = Derived {
        from: Some(q),
        token_rate: true,
        leak_rate: true,
        burst: true,
        max_wait: true,
        ..Derived::default()
    };
    let stages = queue(0.85 * q, (32.0 / (0.85 * q)).max(0.1), Pacing::Elastic);
    Plan { derived, token_bucket: tokens(0.9 * q, 2.0 * q).token_bucket, ..stages }
}

/// A navigation. `cookie` may be empty.
pub(crate) fn page(target: &str, cookie: &str) -> Parts {
    head(target, &[("accept", "text/html"), ("sec-fetch-site", "none"), ("cookie", cookie)])
}

pub(crate) fn asset(number: usize, cookie: &str) -> Parts {
    head(&format!("/static/{number}"), &[("cookie", cookie)])
}

#[derive(Clone, Debug)]
pub(crate) enum Got {
    Served(Class, Option<SetCookie>),
    Refused(Reply),
}

impl Got {
    pub(crate) fn is_served(&self) -> bool {
        matches!(self, Self::Served(..))
    }

    pub(crate) fn page(&self) -> Option<Page> {
        if let Self::Refused(reply) = self { reply.page.clone() } else { None }
    }

    pub(crate) fn set_cookie(&self) -> Option<SetCookie> {
        let (Self::Served(_, cookie) | Self::Refused(Reply { cookie, .. })) = self;
        *cookie
    }

    /// As a browser would send it back.
    pub(crate) fn cookie(&self) -> Option<String> {
        self.set_cookie().map(|cookie| format!("weir={}", cookie.value))
    }
}

pub(crate) struct Site {
    pub(crate) gate: Gate<usize>,
    pub(crate) now: Moment,
    /// Pages a second, each from a new address.
    pub(crate) flood: f64,
    /// What the flood asks for.
    pub(crate) bot: Parts,
    /// The seconds that a page takes. An asset takes a fifteenth of that.
    pub(crate) page_time: f64,
    pub(crate) response: HeaderMap,
    pub(crate) got: Vec<Option<Got>>,
    /// Those that refusals have told of, by the index in `got`.
    pub(crate) places: BTreeMap<usize, PlaceInLine>,
    pub(crate) was_pressed: bool,
    asked: Vec<(Parts, u32)>,
    /// When each is next free.
    workers: Vec<Moment>,
    running: BTreeMap<(Moment, usize), Visit>,
    tickets: BTreeMap<usize, Ticket>,
    next_bot: Moment,
}

impl Site {
    /// Sites share a signing key, as one policy's pods do. Each `number` has its own seed.
    pub(crate) fn new(plan: Plan, workers: usize, page_time: f64, number: u8) -> Self {
        let gate = Gate::new(Arc::new(plan), Seed([number; 16]), START).unwrap();
        gate.install_secrets(&Secrets::from([(SIGNING_KEY.into(), b"one key for all".into())]));
        let (response, got, asked, running, tickets) = Default::default();
        let (now, workers) = (START, vec![START; workers]);
        let (flood, was_pressed, next_bot) = (0.0, false, now);
        Self {
            gate,
            now,
            flood,
            bot: page("/", ""),
            page_time,
            response,
            got,
            places: BTreeMap::new(),
            was_pressed,
            asked,
            workers,
            running,
            tickets,
            next_bot,
        }
    }

    /// Six workers take 60 ms for a page. It has served a few visits, and is now in a flood.
    pub(crate) fn flooded(plan: Plan, number: u8) -> Self {
        let mut site = Self::new(plan, 6, 0.06, number);
        for client in 1000..1010 {
            site.get(page("/", ""), client);
            site.volley((0..8).map(|number| asset(number, "")), client);
            site.wait(0.5);
        }
        site.wait_until(START + seconds(10.0));
        site.flood = 2000.0;
        site.wait(4.0);
        assert!(site.gate.is_under_pressure(site.now));
        site
    }

    /// Returns its index in [`Self::got`].
    pub(crate) fn send(&mut self, head: Parts, client: u32) -> usize {
        let index = self.got.len();
        let verdict = self.gate.admit(&head, address(client), self.now, || index);
        self.got.push(None);
        self.asked.push((head, client));
        match verdict {
            Verdict::Admitted(visit) => self.settle(index, Outcome::Admitted(visit)),
            Verdict::Refused(refusal) => self.settle(index, Outcome::Refused(refusal)),
            Verdict::Unmetered => self.got[index] = Some(Got::Served(Class::Unknown, None)),
            Verdict::Queued(ticket) => drop(self.tickets.insert(index, ticket)),
        }
        index
    }

    /// The app works on, if it has the request.
    pub(crate) fn give_up(&mut self, index: usize) {
        if let Some(ticket) = self.tickets.remove(&index) {
            self.gate.leave(ticket, self.now);
        }
        if let Some((_, visit)) = self.running.iter_mut().find(|((_, it), _)| *it == index) {
            self.gate.abandon(visit, self.now);
        }
    }

    fn settle(&mut self, index: usize, outcome: Outcome) {
        let (head, client) = &self.asked[index];
        match outcome {
            Outcome::Refused(refusal) => {
                let reply = self.gate.reply(&refusal, head, address(*client), self.now);
                self.places.extend(refusal.place.map(|place| (index, place)));
                self.got[index] = Some(Got::Refused(reply));
            }
            Outcome::Admitted(visit) => {
                let pages = match head.uri.path().split('/').nth(1) {
                    Some("static" | "images") => 1.0 / 15.0,
                    Some("slow") => 10.0,
                    Some("report") => 1000.0,
                    _ => 1.0,
                };
                let worker = self.workers.iter_mut().min().unwrap();
                *worker = self.now.max(*worker) + seconds(pages * self.page_time);
                self.running.insert((*worker, index), visit);
            }
        }
    }

    /// Sends them at once, and waits for all of their answers.
    pub(crate) fn volley(&mut self, heads: impl Iterator<Item = Parts>, client: u32) -> Vec<Got> {
        let indices: Vec<_> = heads.map(|head| self.send(head, client)).collect();
        while indices.iter().any(|index| self.got[*index].is_none()) {
            self.wait(0.005);
        }
        indices.into_iter().filter_map(|index| self.got[index].clone()).collect()
    }

    pub(crate) fn get(&mut self, head: Parts, client: u32) -> Got {
        self.volley([head].into_iter(), client).remove(0)
    }

    pub(crate) fn refusals(&self) -> usize {
        self.got.iter().flatten().filter(|got| !got.is_served()).count()
    }

    pub(crate) fn wait(&mut self, duration: f64) {
        self.wait_until(self.now + seconds(duration));
    }

    pub(crate) fn wait_until(&mut self, end: Moment) {
        loop {
            while let Some(done) = self.running.first_entry().filter(|it| it.key().0 <= self.now) {
                let ((_, index), mut visit) = done.remove_entry();
                let answer = Answer { status: StatusCode::OK, headers: &self.response };
                let cookie = self.gate.cookie(&visit, answer, self.now);
                self.got[index] = Some(Got::Served(visit.class, cookie));
                self.gate.hear_answer(&mut visit, answer, self.now);
                self.gate.finish(visit, Ending::Whole, self.now);
            }
            if self.flood > 0.0 && self.next_bot <= self.now {
                self.next_bot = self.now + seconds(1.0 / self.flood);
                self.send(self.bot.clone(), FIRST_BOT + self.got.len() as u32);
            }
            let mut ended = Vec::new();
            let timer = self.gate.advance(self.now, |index, outcome| ended.push((index, outcome)));
            ended.into_iter().for_each(|(index, outcome)| self.settle(index, outcome));
            self.was_pressed |= self.gate.is_under_pressure(self.now);
            let done = self.running.first_key_value().map(|((at, _), _)| *at);
            let next = [timer, done, (self.flood > 0.0).then_some(self.next_bot)];
            match next.into_iter().flatten().min().filter(|next| *next <= end) {
                Some(next) => self.now = next.max(self.now + seconds(1e-6)),
                None => return self.now = end.max(self.now),
            }
        }
    }
}
