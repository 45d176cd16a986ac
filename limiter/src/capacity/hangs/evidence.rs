//! What tells a route that hangs from a long tail of times, and from an app that is late as a whole.

use std::collections::VecDeque;

use super::{Call, MAX_ROUTES};
use crate::Moment;
use crate::capacity::Standing;

/// An answer under this share of its price may have come from a cache, and so shows no free worker.
const CACHED: f64 = 0.25;
/// The app is on time while its latest so many answers take under so many times as long as usual.
const LATEST_ANSWERS: f64 = 12.0;
const ON_TIME: f64 = 2.0;
/// A route stands out with a run of so many overdue calls, of which so many were overtaken.
const LEAST_RUN: f64 = 2.5;
const LEAST_OUT: f64 = 3.0;
/// Its calls must also stay out so many times as often as other routes' do.
const STANDS_OUT: f64 = 3.0;
/// Overtaken calls that no chance explains.
const PLAINLY_OUT: f64 = 5.0;
/// Under so many calls of one route can have all of a stalled app's workers by chance.
const LEAST_BLOCKING: f64 = 4.0;
/// Nearly all of some calls.
const MOST: f64 = 0.75;
/// Chance gives a route so many of the workers less than once in e to this power.
const UNLIKELY: f64 = 5.0;

/// Of the routes that do not hang.
#[derive(Debug, Default)]
pub(super) struct Answers {
    /// When the last one came that was work.
    pub(super) at: Moment,
    /// The seat's number of the latest call that was work, and when it began.
    last_number: u64,
    pub(super) last_work: Moment,
    /// When the latest call began that was answered promptly, with its route. The second is of another.
    prompt: [(Moment, u64); 2],
    /// The mean logarithm of their times, over the usual ones.
    log_stretch: f64,
}

impl Answers {
    pub(super) fn note(&mut self, call: &Call, typical: f64, now: Moment) {
        let stretch = now.seconds_since(call.seat.began).max(1e-6) / call.price;
        self.log_stretch += ((stretch / typical).ln() - self.log_stretch) / LATEST_ANSWERS;
        if stretch < CACHED {
            return;
        }
        self.at = now;
        self.last_number = self.last_number.max(call.seat.number);
        self.last_work = self.last_work.max(call.seat.began);
        let is_prompt = call.lateness(now) < 0.5 && !self.are_late();
        if is_prompt && call.seat.began > self.prompt[0].0 {
            self.prompt[1] = self.prompt[usize::from(self.prompt[0].1 == call.route())];
            self.prompt[0] = (call.seat.began, call.route());
        }
    }

    /// When the latest call began that was answered promptly, on any route but this one.
    pub(super) fn last_prompt(&self, but: Option<u64>) -> Moment {
        self.prompt[usize::from(Some(self.prompt[0].1) == but)].0
    }

    /// How many of the oldest calls have a worker, if the app takes calls in turn and has none free:
    /// for certain, and if the known callers' calls that came next on one route have each taken one.
    fn with_workers(&self, calls: &VecDeque<Call>) -> (usize, usize) {
        let overtaken = calls.partition_point(|call| call.seat.number <= self.last_number);
        let Some(first) = calls.get(overtaken) else { return (overtaken, overtaken) };
        let next = calls.range(overtaken + 1..).take_while(|call| {
            let is_known = matches!(call.seat.standing, Some(Standing::Known | Standing::Regular));
            is_known && call.route() == first.route()
        });
        (overtaken + 1, overtaken + 1 + next.count())
    }

    /// What the latest have taken, over the usual.
    pub(super) fn stretch(&self) -> f64 {
        self.log_stretch.exp()
    }

    pub(super) fn are_late(&self) -> bool {
        self.log_stretch >= ON_TIME.ln()
    }

    pub(super) fn is_silent(&self, seconds: f64, now: Moment) -> bool {
        now.seconds_since(self.at) > seconds
    }
}

/// Of one route whose oldest call is overdue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence {
    pub(super) route: u64,
    /// These three are of its oldest call. Later ones have the hang in their price.
    pub(super) price: f64,
    pub(super) patience: f64,
    pub(super) lateness: f64,
    pub(super) overdue: f64,
    /// Overdue calls that have come too close together for a tail of its usual times.
    run: f64,
    last_turn: u32,
    /// The first of those, and the calls that were not hung and older.
    run_began: (Call, u32),
    /// Of the calls that began in the run and have since been overtaken: its own and other routes',
    /// and how many of each are still out.
    own: Tally,
    others: Tally,
    /// Those that have the workers, if the app takes calls in turn and has none free.
    blocking: f64,
    /// All calls that are likely to have one, and its own among them.
    workers: f64,
    own_workers: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    begun: f64,
    out: f64,
}

impl Evidence {
    pub(super) fn gather(calls: &VecDeque<Call>, answers: &Answers, now: Moment) -> Vec<Self> {
        let (certain, likely) = answers.with_workers(calls);
        let workers = calls.range(..likely).filter(|call| call.is_telling).count() as f64;
        let mut all = Vec::<Self>::new();
        let mut older = 0;
        for (index, call) in calls.iter().enumerate() {
            let is_new = |all: &[Self]| all.iter().all(|it| it.route != call.route());
            if call.is_overdue(now) && all.len() < 2 * MAX_ROUTES && is_new(&all) {
                all.push(Self::new(call, workers, now));
            }
            if let Some(own) = all.iter_mut().find(|it| it.route == call.route()) {
                own.blocking += f64::from(index < certain && call.is_telling);
                own.own_workers += f64::from(index < likely && call.is_telling);
                if now.seconds_since(call.seat.began) > own.patience {
                    own.note_overdue(call, older, answers.last_prompt(Some(own.route)));
                }
            }
            older += u32::from(!call.is_hung);
        }
        all
    }

    fn new(oldest: &Call, workers: f64, now: Moment) -> Self {
        Self {
            route: oldest.route(),
            price: oldest.price,
            patience: oldest.patience,
            lateness: oldest.lateness(now),
            overdue: 0.0,
            run: 0.0,
            last_turn: oldest.turn,
            run_began: (*oldest, 0),
            own: Tally::default(),
            others: Tally::default(),
            blocking: 0.0,
            workers,
            own_workers: 0.0,
        }
    }

    /// `older` are the calls in flight before it that are not hung.
    fn note_overdue(&mut self, call: &Call, older: u32, prompt: Moment) {
        // By Markov's inequality, no more than this share of its calls can usually be overdue.
        let chance = self.price / self.patience;
        let between = (f64::from(call.turn.wrapping_sub(self.last_turn)) - 1.0).max(0.0);
        self.run = (self.run - 2.0 * chance * between).max(0.0);
        if self.run == 0.0 {
            self.run_began = (*call, older);
            self.own = Tally::default();
        }
        self.run += f64::from(call.is_telling);
        self.overdue += 1.0;
        self.last_turn = call.turn;
        if call.seat.began < prompt {
            let (first, older_than_first) = self.run_began;
            let begun = f64::from(call.turn.wrapping_sub(first.turn)) + 1.0;
            self.own = Tally { begun, out: self.own.out + 1.0 };
            self.others = Tally {
                begun: f64::from(call.serial.wrapping_sub(first.serial)) + 1.0 - begun,
                out: f64::from(older - older_than_first) + 1.0 - self.own.out,
            };
        }
    }

    /// Far more of its calls stay than of other routes'. `usual` is the seats that it usually has.
    pub(super) fn stands_out(&self, usual: f64) -> bool {
        let Self { own, others, .. } = *self;
        let of_others = (others.out + 0.5) / (others.begun + 1.0);
        self.run > LEAST_RUN + usual / 2.0
            && own.out >= (usual / 2.0).max(LEAST_OUT)
            && own.out > STANDS_OUT * of_others * own.begun
    }

    /// It stands out by so many calls that nothing else explains it.
    pub(super) fn is_plain(&self, usual: f64) -> bool {
        self.stands_out(usual)
            && self.own.out >= PLAINLY_OUT
            && self.own.out > MOST * self.own.begun
    }

    /// It has more of the workers than chance gives a route whose usual share is this.
    pub(super) fn has_taken_workers(&self, usual_share: f64) -> bool {
        let share = self.own_workers / self.workers.max(1.0);
        // Chernoff's bound, from the divergence of the two shares.
        let term = |is: f64, usual: f64| if is > 0.0 { is * (is / usual).ln() } else { 0.0 };
        let divergence = term(share, usual_share) + term(1.0 - share, 1.0 - usual_share);
        self.own_workers >= LEAST_BLOCKING
            && share > usual_share.max(MOST)
            && self.workers * divergence > UNLIKELY
    }

    /// In an app that answers nothing, it has far more of the workers than it usually has.
    pub(super) fn blocks(&self, usual: f64) -> bool {
        self.blocking >= (2.0 * usual + usual.sqrt()).max(LEAST_BLOCKING)
    }
}
