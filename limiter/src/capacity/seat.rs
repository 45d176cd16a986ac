//! One request's time in the app: what it adds to prices and rounds as it begins and ends.

use std::time::Duration;

use super::hangs::Expected;
use super::quote::Eager;
use super::routes::Entry;
use super::seats::Work;
use super::{Capacity, QUICKEST, Quote, RouteKeys, SURVEY_EVERY, Standing};
use crate::Moment;

/// A request that the app has. Hand it back to [`Capacity::end`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seat {
    /// Each seat has a higher one than the last.
    pub(super) number: u64,
    pub(super) entry: Entry,
    pub(crate) began: Moment,
    /// `None` for a call that only waits.
    pub(super) standing: Option<Standing>,
    is_first: bool,
    eager: Option<Eager>,
}

/// How the app's work on a request ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Exit {
    Answered {
        is_page: bool,
    },
    /// The app has let go of it with no answer.
    Dropped,
    /// It has answered that it has no room.
    Shed,
    /// The app may still be at it, and its end cannot be seen.
    Unseen,
}

impl Capacity {
    pub(crate) fn begin(
        &mut self,
        keys: RouteKeys,
        standing: Standing,
        quote: &Quote,
        now: Moment,
    ) -> Seat {
        self.seats_begun += 1;
        let seat = match self.routes.guide(keys).filter(|(route, _)| self.hangs.hangs(*route)) {
            Some((route, _)) => {
                let entry = Entry::apart(keys, route);
                Seat {
                    number: self.seats_begun,
                    entry,
                    began: now,
                    standing: None,
                    is_first: false,
                    eager: None,
                }
            }
            None => self.take_seat(keys, standing, quote, now),
        };
        if quote.is_watched() && self.is_priced() || self.hangs.hangs(seat.entry.route) {
            let expected = Expected {
                price: quote.seconds,
                latency: self.latency(),
                variance: self.variance(),
                turn: self.routes.route(keys).map_or(0, |route| route.seen),
                is_telling: !self.setting.is_pushed
                    && (standing.is_usual() || !self.setting.has_waiters),
            };
            self.hangs.begin(seat, expected);
        }
        seat
    }

    fn take_seat(
        &mut self,
        keys: RouteKeys,
        standing: Standing,
        quote: &Quote,
        now: Moment,
    ) -> Seat {
        let before = self.taken();
        if before == 0.0 {
            self.moved_at = now;
        }
        let sampled = self.routes.route(keys).filter(|route| route.samples > 0.0);
        let new_answers = self.routes.section(keys).filter(|it| it.is_new).map(|it| it.answers);
        let weight = self.seats.sample_weight(sampled.map(|route| route.answers), new_answers);
        let weight = weight * sampled.map_or(1.0, |route| route.sample_weight());
        let is_dear = quote.eager.is_some_and(|eager| eager.factor > 1.0);
        let weight =
            if (self.hangs.is_blocking() || is_dear) && sampled.is_some() { 0.0 } else { weight };
        let entry = self.routes.begin(
            keys,
            weight,
            quote.eager.is_some() && self.setting.is_overloaded,
            self.seats.is_priced(),
            now,
        );
        self.seats.note_begin(quote.work_seconds(), self.routes.taken());
        let standing = (self.taken() > before).then_some(standing);
        standing.into_iter().for_each(|it| self.holders.add(it));
        Seat {
            number: self.seats_begun,
            entry,
            began: now,
            standing,
            is_first: self.first_calls.begin(),
            eager: quote.eager,
        }
    }

    /// Its caller has left before its response began.
    pub(crate) fn note_unheard(&mut self, seat: Seat, now: Moment) {
        if seat.is_first && self.mix.is_none() {
            self.first_calls.give_up();
            if self.first_calls.were_all_given_up() {
                self.routes.take_all_for_work(now);
            }
        }
    }

    pub(crate) fn note_page(&mut self, seat: Seat) {
        self.routes.note_page(seat.entry);
    }

    /// Its caller has left a page that the app has not ended.
    pub(crate) fn note_left_page(&mut self, seat: Seat, now: Moment) {
        if !self.is_hung(&seat) {
            self.routes.note_left_page(seat.entry, now);
        }
    }

    /// Callers have given up on most of the app's latest calls.
    pub(crate) fn is_deserted(&self) -> bool {
        self.seats.is_deserted()
    }

    pub(crate) fn is_hung(&self, seat: &Seat) -> bool {
        self.hangs.hangs(seat.entry.route)
    }

    /// A caller has given up on a call that the app has.
    pub(crate) fn note_departure(&mut self, waited: f64, now: Moment) {
        self.seats.note_departure(waited);
        self.review(now);
    }

    pub(crate) fn end(&mut self, seat: Seat, exit: Exit, now: Moment) {
        let time = now.seconds_since(seat.began).max(QUICKEST);
        let price = self.routes.route(seat.entry.keys).and_then(|route| route.price_in_rounds(now));
        let factor = seat.eager.map_or(1.0, |eager| eager.factor);
        let left = price.unwrap_or(self.latency()) * factor - time;
        if exit == Exit::Unseen && left > 0.0 {
            let at = now + Duration::from_secs_f64(left);
            let number = self.unseen.range((at, 0)..=(at, u32::MAX)).count() as u32;
            self.unseen.insert((at, number), seat);
            return;
        }
        let is_answered = matches!(exit, Exit::Answered { .. });
        if let Some(price) = price.filter(|_| is_answered) {
            self.dear_flows.note_answer(seat.eager.map(|eager| eager.flow), time, price, now);
        }
        let price = price.map_or(time, |price| price * factor);
        let typical = self.seats.typical_stretch();
        let Some(seat) = self.hangs.end(seat, is_answered, typical, now) else { return };
        let ended = self.routes.end(seat.entry, is_answered.then_some(time / price), now);
        seat.standing.into_iter().for_each(|it| self.holders.remove(it));
        match exit {
            Exit::Shed => self.seats.note_shed(seat.began),
            Exit::Dropped => self.seats.note_drop(),
            _ => {}
        }
        if ended.has_withdrawn_call {
            self.seats.add_seat();
        }
        if is_answered && ended.share > 0.0 {
            self.seats.note_answer(Work {
                price,
                time,
                began: seat.began,
                share: ended.share,
                is_sample: seat.entry.weight > 0.0,
            });
        }
        self.seats.note_freed(seat.began, self.routes.taken());
        if let Exit::Answered { is_page } = exit {
            self.moved_at = now;
            self.note_use(seat, is_page, now);
            self.review(now);
        }
    }

    fn note_use(&mut self, seat: Seat, is_page: bool, now: Moment) {
        // Q is in terms of the mix, which must not drift with who gets through a flood.
        let is_unusual = seat.eager.is_some()
            || self.setting.is_overloaded && seat.standing.is_some_and(|it| !it.is_usual());
        if !is_unusual || !self.has_mix() {
            self.routes.note_use(seat.entry, is_page);
        }
        if !self.has_mix() || now.seconds_since(self.surveyed_at) >= SURVEY_EVERY {
            self.survey(now);
        }
    }
}
