//! Q: what a full app answers in a second, in requests of the usual mix.
//!
//! It is a mean over time. One round tells less, since it is short, and since pods that share a
//! database take from each other.

use crate::Moment;
use crate::fading::Fading;

/// Seconds that the mean is over, and that of the stints with a queue, which are few.
const MEMORY: f64 = 15.0;
const MEMORY_WITH_QUEUE: f64 = 30.0;
/// Those stints are half believed once they have so many answers, and so many seconds.
const DOUBT: (f64, f64) = (8.0, 0.25);

/// A time in which more was asked of the app than it got.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stint {
    pub(super) seconds: f64,
    pub(super) answers: f64,
    pub(super) had_queue: bool,
}

#[derive(Debug, Default)]
struct Mean {
    seconds: Fading,
    answers: Fading,
}

impl Mean {
    fn add(&mut self, stint: Stint, memory: f64, now: Moment) {
        self.seconds.add(stint.seconds, memory, now);
        self.answers.add(stint.answers, memory, now);
    }

    fn rate(&self, memory: f64, now: Moment) -> Option<f64> {
        let seconds = self.seconds.sum(memory, now);
        (seconds > 0.0).then(|| self.answers.sum(memory, now) / seconds)
    }
}

#[derive(Debug, Default)]
pub(super) struct Meter {
    all: Mean,
    /// An app that is held to its knee idles now and then. With a queue it never does.
    with_queue: Mean,
}

impl Meter {
    pub(super) fn note(&mut self, stint: Stint, now: Moment) {
        self.all.add(stint, MEMORY, now);
        if stint.had_queue {
            self.with_queue.add(stint, MEMORY_WITH_QUEUE, now);
        }
    }

    pub(super) fn q(&self, now: Moment) -> Option<f64> {
        let all = self.all.rate(MEMORY, now)?;
        let more = self.with_queue.rate(MEMORY_WITH_QUEUE, now).map_or(0.0, |rate| rate - all);
        let belief =
            |sum: Fading, doubt: f64| 1.0 / (1.0 + doubt / sum.sum(MEMORY_WITH_QUEUE, now));
        let Mean { answers, seconds } = self.with_queue;
        Some(all + more.max(0.0) * belief(answers, DOUBT.0).min(belief(seconds, DOUBT.1)))
    }
}
