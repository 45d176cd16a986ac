//! Sliding and fixed windows.
//!
//! Both keep, for each key, a log of when its requests stop counting. A sliding window never
//! admits more than its count in any span of one period.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};

use crate::Moment;
use crate::plan::MONTH;
use crate::plan::nanos;

/// Requests within this part of a period share a log entry, and count until the last one's end.
/// That bounds a log, and costs under 1% of the rate.
const SLICES: u64 = 128;

/// When the month that has `at` in it ends, in UTC.
pub fn end_of_month(at: Moment) -> Moment {
    let start = |date: Date| Offset::UTC.to_timestamp(date.at(0, 0, 0, 0)).ok();
    let next = Timestamp::from_nanosecond(at.as_nanos().into()).ok().and_then(|at| {
        start(Offset::UTC.to_datetime(at).date().first_of_month().checked_add(1.month()).ok()?)
    });
    Moment::from_nanos(
        next.and_then(|next| next.as_nanosecond().try_into().ok()).unwrap_or(u64::MAX),
    )
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    count: u64,
    /// Nanoseconds.
    period: u64,
    sliding: bool,
}

impl Window {
    /// A window counts whole requests, so `0.5/s` becomes 1 in 2 s.
    pub fn new(count: f64, period: Duration, sliding: bool) -> Self {
        let whole = count.ceil();
        let period = if period == MONTH {
            nanos(MONTH)
        } else {
            (nanos(period) as f64 * (whole / count)) as u64
        };
        Self { count: whole as u64, period: period.max(SLICES), sliding }
    }

    pub fn terms(&self) -> (u64, Duration) {
        (self.count, Duration::from_nanos(self.period))
    }

    fn is_monthly(&self) -> bool {
        !self.sliding && self.period == nanos(MONTH)
    }

    /// When a request made `at` stops counting.
    pub fn end(&self, at: Moment) -> Moment {
        if self.is_monthly() {
            return end_of_month(at);
        }
        let start = at.as_nanos() - if self.sliding { 0 } else { at.as_nanos() % self.period };
        Moment::from_nanos(start.saturating_add(self.period))
    }

    fn slice(&self, at: Moment) -> u64 {
        if self.sliding { at.as_nanos() / (self.period / SLICES) } else { self.end(at).as_nanos() }
    }

    pub fn longest_log(&self) -> usize {
        if self.sliding { self.count.clamp(1, SLICES + 2) as usize } else { 1 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    /// The time of the last request in each slice, and how many it had.
    pub(super) entries: VecDeque<(Moment, u64)>,
    pub(super) total: u64,
}

impl Log {
    pub(super) fn expire(&mut self, window: &Window, now: Moment) {
        while let Some((_, count)) = self.entries.pop_front_if(|(at, _)| window.end(*at) <= now) {
            self.total -= count;
        }
    }

    /// A count above the window's needs an empty log.
    pub fn wait(&mut self, window: &Window, count: u64, now: Moment) -> Option<Duration> {
        self.expire(window, now);
        let (mut left, room) = (self.total, window.count.saturating_sub(count));
        let blocking = self.entries.iter().take_while(|(_, count)| {
            let blocks = left > room;
            left -= count;
            blocks
        });
        blocking.last().map(|(at, _)| window.end(*at).since(now))
    }

    pub(super) fn record(&mut self, window: &Window, count: u64, now: Moment) {
        if count == 0 {
            return;
        }
        self.total += count;
        match self.entries.back_mut() {
            Some((at, sum)) if window.slice(*at) >= window.slice(now) => {
                *at = now.max(*at);
                *sum += count;
            }
            _ => self.entries.push_back((now, count)),
        }
    }

    pub fn counted(&self, window: &Window, now: Moment) -> u64 {
        let expired = self.entries.iter().take_while(|(at, _)| window.end(*at) <= now);
        self.total - expired.map(|(_, count)| count).sum::<u64>()
    }

    /// Counts requests made `at`. Those that do not fit count from when they would have, for up to
    /// so many `periods` ahead.
    pub fn owe(&mut self, window: &Window, mut count: u64, at: Moment, periods: u32, now: Moment) {
        while count > 0 {
            let wait = self.wait(window, 1, now);
            let room = if wait.is_some() { window.count } else { window.count - self.total };
            let part = count.min(room).max(1);
            let at = self.wait(window, part, now).map_or(at, |wait| now + wait);
            if nanos(at.since(now)) > window.period.saturating_mul(periods.into()) {
                return;
            }
            let slice = window.slice(at);
            let index = self.entries.partition_point(|(at, _)| window.slice(*at) < slice);
            match self.entries.get_mut(index).filter(|(at, _)| window.slice(*at) == slice) {
                Some(entry) => *entry = (entry.0.max(at), entry.1 + part),
                None => self.entries.insert(index, (at, part)),
            }
            self.total += part;
            count -= part;
        }
    }

    /// Takes back the latest requests.
    pub fn forgive(&mut self, mut count: u64) {
        while count > 0
            && let Some((_, last)) = self.entries.back_mut()
        {
            let part = count.min(*last);
            (*last, self.total, count) = (*last - part, self.total - part, count - part);
            self.entries.pop_back_if(|(_, last)| *last == 0);
        }
    }

    /// Takes back a request made `at`, unless it has stopped counting already.
    pub(super) fn erase(&mut self, window: &Window, count: u64, at: Moment) {
        let slice = window.slice(at);
        let Some(index) = self.entries.iter().rposition(|entry| window.slice(entry.0) == slice)
        else {
            return;
        };
        let count = count.min(self.entries[index].1);
        self.total -= count;
        self.entries[index].1 -= count;
        if self.entries[index].1 == 0 {
            self.entries.remove(index);
        }
    }
}
