//! Whether newcomers come far faster than they used to. A crowd shows so before the app is full.

use crate::fading::fade;

/// Seconds over which arrivals are counted.
const RECENT: f64 = 3.0;
const USUAL: f64 = 120.0;
/// A surge is so many times the usual arrivals, and so many more than that, which chance never brings.
const TIMES: f64 = 4.0;
const MORE: f64 = 6.0;
/// Seconds for which it outlasts its last sign, since it soon raises what is usual.
const HOLD: f64 = 30.0;

#[derive(Debug, Default)]
pub(super) struct Surge {
    recent: f64,
    usual: f64,
    /// Those that `usual` is of, which are few in a new pod.
    seconds: f64,
    lasts_for: f64,
}

impl Surge {
    /// So many came in the seconds since the last one.
    pub(super) fn review(&mut self, arrivals: f64, elapsed: f64) {
        self.recent = self.recent * fade(elapsed, RECENT) + arrivals;
        self.usual = self.usual * fade(elapsed, USUAL) + arrivals;
        self.seconds = self.seconds * fade(elapsed, USUAL) + elapsed;
        let is_now = self.recent > TIMES * RECENT * self.usual / self.seconds + MORE;
        self.lasts_for = if is_now { HOLD } else { self.lasts_for - elapsed };
    }

    pub(super) fn lasts(&self) -> bool {
        self.lasts_for > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds in which there was one, given the arrivals of each.
    fn surges(arrivals: impl Iterator<Item = f64>) -> Vec<usize> {
        let mut surge = Surge::default();
        let lasts = arrivals.map(|count| {
            surge.review(count, 1.0);
            surge.lasts()
        });
        lasts.enumerate().filter_map(|(second, lasts)| lasts.then_some(second)).collect()
    }

    #[test]
    fn a_busy_new_pod_a_few_at_once_and_three_times_the_usual_are_no_surge() {
        assert!(surges((0..600).map(|at| if at < 300 { 200.0 } else { 600.0 })).is_empty());
        assert!(surges((0..600).map(|at| if at % 100 == 99 { 5.0 } else { 0.0 })).is_empty());
    }

    #[test]
    fn a_crowd_is_one_from_its_first_seconds_until_it_has_become_usual() {
        let seconds = surges((0..600).map(|at| if at < 300 { 0.3 } else { 6.0 }));
        assert_eq!(seconds[0], 301);
        assert!((30..90).contains(&seconds.len()), "{seconds:?}");
    }
}
