//! What is played: who the real users are, and which attack joins them when.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Attack {
    /// One address
    Single,
    /// A thousand connections that trickle headers or bodies, or do not read
    Slow,
    /// Thousands of addresses, each under any sensible per-IP limit
    Botnet,
    /// A new address for each request
    Rotate,
    /// Short bursts, seconds apart
    Pulse,
    /// The costly path, at a request rate under the capacity
    Heavy,
    /// Bots that browse politely first
    Sleeper,
    /// A botnet that keeps cookies, and browses as people do
    Mimic,
    /// A botnet that grows slowly
    Ramp,
}

impl Attack {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Rates are per second, and times are in seconds.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scenario {
    /// Q.
    pub capacity: f64,
    pub attack: Option<Attack>,
    /// The attack's rate, in multiples of Q. `heavy` sends a tenth of that.
    pub intensity: f64,
    pub calm: f64,
    pub length: f64,
    pub regulars: u32,
    /// Of each real user.
    pub user_rate: f64,
    /// What `user_rate` is multiplied by once the calm is over.
    pub rush: f64,
    /// Arrivals a second, from a sixth to a half of the way through the attack.
    pub newcomers: f64,
    /// How long each newcomer browses.
    pub stay: f64,
    /// The share of real users who keep no cookies.
    pub cookieless: f64,
    /// The share of real requests that go to the costly path.
    pub heavy_share: f64,
    /// Each bot's rate in a botnet.
    pub bot_rate: f64,
    /// Each sleeper's rate during the calm.
    pub sleeper_rate: f64,
    /// Bots send the same headers as people, at random times. Otherwise they run like clockwork,
    /// and say what they are.
    pub disguised: bool,
    /// A caller gives up after this long.
    pub timeout: f64,
    /// For real users, and again for bots. A request that finds this many unanswered is not sent.
    pub max_open: usize,
    pub seed: u64,
}

impl Scenario {
    /// Regulars use a quarter of the capacity.
    pub fn new(capacity: f64, attack: Option<Attack>) -> Self {
        Self {
            capacity,
            attack,
            intensity: 8.0,
            calm: 8.0,
            length: 12.0,
            regulars: (capacity / 5.0).ceil() as u32,
            user_rate: 1.25,
            rush: 1.0,
            newcomers: (capacity / 80.0).max(0.25),
            stay: 10.0,
            cookieless: 0.25,
            heavy_share: 0.02,
            bot_rate: 2.0,
            sleeper_rate: 0.3,
            disguised: true,
            timeout: 2.0,
            max_open: 4000,
            seed: 1,
        }
    }

    pub fn end(&self) -> f64 {
        self.calm + self.length
    }

    /// The most that it sends.
    pub fn peak_rate(&self) -> f64 {
        let users = f64::from(self.regulars) + self.newcomers * self.stay;
        let attack = self.attack.map_or(0.0, |_| self.intensity * self.capacity);
        users * self.user_rate * self.rush.max(1.0) + attack
    }
}
