//! What the pods of one workload have learned of their capacity, taken together.

use std::time::Duration;

use weir_limiter::{Basis, Learned, Moment};

/// Q moves in steps of at least this, so that status is steady.
const STEP: f64 = 1.05;
/// Reviews that the pods' share is the mean of.
const SHARES: f64 = 4.0;
/// Pods must have grown by this factor, and have added under this share of what they should.
const GROWN: f64 = 1.25;
const USELESS: f64 = 0.3;
/// What pods say sooner after a change of pods is from before it.
const SETTLING: Duration = Duration::from_secs(2);
/// Sums that a total is the mean of.
const SUMS: usize = 2;
/// What pods share may have been enlarged since.
const CEILING_LASTS: Duration = Duration::from_secs(3600);

/// What so many pods could take together, per second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Total {
    pub(super) pods: usize,
    pub(super) rate: f64,
}

#[derive(Debug, Default)]
pub(super) struct Consensus {
    pub(super) q: Option<(f64, Basis)>,
    /// What full pods answer, on average. Where one has most of a shared database, the median is less.
    share: Option<f64>,
    /// More pods than this have added nothing, as where they share a database.
    ceiling: Option<(Total, Moment)>,
    last_total: Option<Total>,
    /// How many pods there are, and since when.
    pods: (usize, Moment),
    /// Of what they answer while their apps are full.
    sums: Vec<f64>,
}

/// Of just two it takes the higher, since too low a Q is the one that hurts.
fn median(mut rates: Vec<f64>) -> Option<f64> {
    rates.sort_by(f64::total_cmp);
    let upper = *rates.get(rates.len() / 2)?;
    Some(if rates.len() > 2 { (rates[(rates.len() - 1) / 2] * upper).sqrt() } else { upper })
}

/// No one pod can add much to it.
fn capped_mean(rates: &[f64]) -> Option<f64> {
    let most = 3.0 * median(rates.into())?;
    Some(rates.iter().map(|rate| rate.min(most)).sum::<f64>() / rates.len() as f64)
}

impl Consensus {
    pub(super) fn measured(&self) -> Option<f64> {
        self.q.filter(|(_, basis)| *basis == Basis::Measured).map(|(q, _)| q)
    }

    pub(super) fn ceiling(&self) -> Option<Total> {
        self.ceiling.map(|(total, _)| total)
    }

    /// `opinions` are those of the pods that serve. Says whether anything has changed.
    pub(super) fn review(&mut self, opinions: &[Learned], now: Moment) -> bool {
        let before = (self.q, self.ceiling());
        self.note_share(opinions);
        self.agree(opinions);
        self.add_up(opinions, now);
        before != (self.q, self.ceiling())
    }

    fn note_share(&mut self, opinions: &[Learned]) {
        let rates = Vec::from_iter(opinions.iter().map(|it| it.when_full.unwrap_or(it.per_pod)));
        let full = opinions.iter().filter(|it| it.when_full.is_some()).count();
        let share = capped_mean(&rates).filter(|_| 4 * full >= 3 * rates.len());
        self.share = share.map(|new| self.share.map_or(new, |old| old + (new - old) / SHARES));
    }

    fn agree(&mut self, opinions: &[Learned]) {
        let rates = |basis| {
            let of_basis = opinions.iter().filter(|it| it.basis == basis);
            Vec::from_iter(of_basis.map(|it| it.per_pod))
        };
        let (measured, bounds) = (rates(Basis::Measured), rates(Basis::LowerBound));
        let new = match 2 * measured.len() >= opinions.len() {
            // Those that have yet to measure it vote for more, so no one pod can set it low.
            true => median(opinions.iter().map(|it| it.in_force()).collect())
                .map(|q| q.min(measured.into_iter().fold(0.0, f64::max)))
                .map(|q| (q.max(self.share.unwrap_or(q)), Basis::Measured)),
            false if 2 * bounds.len() > opinions.len() => {
                median(bounds).map(|q| (q, Basis::LowerBound))
            }
            false => None,
        };
        let is_news = |(q, basis): &(f64, Basis)| match self.q {
            None => *q > 0.0,
            Some((old, _)) if *basis == Basis::LowerBound => *q > old * STEP,
            Some((old, was)) => was != *basis || (q / old).max(old / q) > STEP,
        };
        let shared = self.ceiling().filter(|total| total.pods < opinions.len());
        let new = shared.map(|total| (total.rate / opinions.len() as f64, Basis::Measured)).or(new);
        self.q = new.filter(is_news).or(self.q);
    }

    fn add_up(&mut self, opinions: &[Learned], now: Moment) {
        let pods = opinions.len();
        if pods != self.pods.0 {
            (self.pods, self.sums) = ((pods, now), Vec::new());
        }
        if self.ceiling.take_if(|(_, since)| now.since(*since) > CEILING_LASTS).is_some() {
            self.last_total = None;
        }
        let rates = Vec::from_iter(opinions.iter().filter_map(|it| it.when_full));
        if 4 * rates.len() < 3 * pods || now < self.pods.1 + SETTLING {
            return;
        }
        self.sums.extend(capped_mean(&rates).map(|mean| mean * pods as f64));
        if self.sums.len() < SUMS {
            return;
        }
        let total = Total { pods, rate: self.sums.drain(..).sum::<f64>() / SUMS as f64 };
        let last = *self.last_total.get_or_insert(total);
        let (growth, gain) = (pods as f64 / last.pods as f64, total.rate / last.rate);
        if growth >= GROWN && gain - 1.0 < USELESS * (growth - 1.0) {
            self.ceiling.get_or_insert((last, now));
        } else if growth >= GROWN || growth <= 1.0 {
            self.last_total = Some(total);
            self.ceiling.take_if(|(ceiling, _)| total.rate > GROWN * ceiling.rate);
        }
    }
}
