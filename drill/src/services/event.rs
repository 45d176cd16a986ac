//! What happens to a service, and what Weir must score in it.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    /// 60% of the capacity throughout
    Steady,
    /// From 20% to 75% at once
    Step,
    /// From 10% to 80%, evenly
    Ramp,
    /// The app has room, and a dependency takes five times as long for a while
    Slow,
    /// The app stops for three seconds
    Pause,
    /// A job keeps a second and a half of work open
    Job,
    /// 160% for four seconds
    Spike,
    /// Strangers ask for 4 times the capacity
    Flood,
    /// Strangers ask for 12 times the capacity
    BigFlood,
    /// A flood that was there before the pods
    ColdFlood,
    /// One known client asks for 5 times the capacity
    Runaway,
    /// The app becomes three times slower at 70%
    Shrink,
    /// Twice the capacity, from callers who wait ten latencies
    Deadlines,
    /// The app stops for five seconds at 75%, and callers retry three times
    Retries,
}

impl Event {
    pub const ALL: [Self; 14] = {
        use Event::*;
        [
            Steady, Step, Ramp, Slow, Pause, Job, Spike, Flood, BigFlood, ColdFlood, Runaway,
            Shrink, Deadlines, Retries,
        ]
    };

    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).map(|it| it.get_name().into()).unwrap_or_default()
    }

    /// With no Weir, the app comes through it.
    pub fn is_harmless(self) -> bool {
        (self as u8) < Self::Flood as u8
    }

    /// Where users are too many, the share of Q that the app can still answer. The score is against that.
    pub(super) fn goodput(self) -> Option<f64> {
        match self {
            Self::ColdFlood | Self::Deadlines => Some(1.0),
            Self::Shrink => Some(1.0 / super::run::SHRUNK_BY),
            _ => None,
        }
    }

    /// A run with a lower score falls short. `direct` is the score with no Weir.
    pub fn least_score(self, direct: f64) -> f64 {
        match self.goodput() {
            _ if self.is_harmless() => direct - 1.0,
            Some(_) => (direct - 5.0).max(70.0),
            None => (direct - 5.0).max(95.0),
        }
    }
}
