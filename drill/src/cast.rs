//! Turns a scenario into actors, and their requests into one schedule.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::Ipv4Addr;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::sim::exponential;
use crate::{Attack, Role, Scenario, Shot};

/// Seconds on, in each period.
const PULSE: (f64, f64) = (0.6, 3.0);
/// A ramp starts at this share of the capacity, and doubles at a steady pace.
const RAMP_START: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
struct Actor {
    shot: Shot,
    /// During the calm, and after it.
    rates: [f64; 2],
    leaves: f64,
    heavy_share: f64,
    is_even: bool,
    rotates: bool,
    pulses: bool,
}

/// Every request of a scenario, in order of time.
pub struct Schedule {
    actors: Vec<Actor>,
    /// Each actor's next request, in microseconds.
    due: BinaryHeap<Reverse<(u64, usize)>>,
    calm: f64,
    random: SmallRng,
}

/// From 240.0.0.0/4, which nobody has. So a drill gets no real user banned.
pub(crate) fn made_up_address(random: &mut SmallRng) -> Ipv4Addr {
    Ipv4Addr::from_bits(random.random_range(0xf000_0000..0xffff_0000))
}

impl Schedule {
    pub fn new(scenario: &Scenario) -> Self {
        let attack = scenario.attack.map_or(0, |attack| attack as u64 + 1);
        let random = SmallRng::seed_from_u64(scenario.seed.wrapping_mul(16) + attack);
        let mut schedule =
            Self { actors: Vec::new(), due: BinaryHeap::new(), calm: scenario.calm, random };
        schedule.cast_people(scenario);
        if let Some(attack) = scenario.attack {
            schedule.cast_bots(scenario, attack);
        }
        schedule
    }

    pub fn actors(&self) -> usize {
        self.actors.len()
    }

    fn cast_people(&mut self, scenario: &Scenario) {
        let rates = [scenario.user_rate, scenario.user_rate * scenario.rush];
        let arrivals = (scenario.newcomers * scenario.length / 3.0).round() as u32;
        let people = (0..scenario.regulars).map(|number| (Role::Regular, number));
        for (role, number) in people.chain((0..arrivals).map(|number| (Role::Newcomer, number))) {
            let mut person = actor(role, rates, scenario);
            let cookieless = |count: u32| (f64::from(count) * scenario.cookieless) as u32;
            person.shot.keeps_cookies = cookieless(number) == cookieless(number + 1);
            if role == Role::Regular {
                self.add(person, 0.0, false);
            } else {
                let arrives =
                    scenario.calm + scenario.length / 6.0 + f64::from(number) / scenario.newcomers;
                self.add(
                    Actor { leaves: person.leaves.min(arrives + scenario.stay), ..person },
                    arrives,
                    true,
                );
            }
        }
    }

    fn cast_bots(&mut self, scenario: &Scenario, attack: Attack) {
        let (capacity, total) = (scenario.capacity, scenario.intensity * scenario.capacity);
        let (count, total) = match attack {
            // Its connections are no requests; whoever plays the scenario opens them.
            Attack::Slow => return,
            Attack::Single | Attack::Rotate => (1.0, total),
            Attack::Heavy => (0.3 * capacity, total / 10.0),
            Attack::Sleeper => (0.3 * capacity / scenario.sleeper_rate, total),
            Attack::Botnet | Attack::Mimic | Attack::Pulse | Attack::Ramp => {
                (total / scenario.bot_rate, total)
            }
        };
        let count = count.ceil();
        let sleeps = attack == Attack::Sleeper;
        let is_disguised = scenario.disguised || attack == Attack::Mimic;
        let calm_rate = if sleeps { scenario.sleeper_rate } else { 0.0 };
        let mut bot = actor(Role::Attacker, [calm_rate, total / count], scenario);
        bot.shot.looks_like_browser = is_disguised;
        bot.shot.keeps_cookies = attack == Attack::Mimic;
        (bot.is_even, bot.rotates, bot.pulses) =
            (!is_disguised, attack == Attack::Rotate, attack == Attack::Pulse);
        bot.heavy_share = match attack {
            Attack::Heavy => 1.0,
            Attack::Mimic => scenario.heavy_share,
            _ => 0.0,
        };
        for number in 1..=count as u32 {
            let growth = (f64::from(number) / count * scenario.intensity / RAMP_START).max(1.0);
            let joins = match attack {
                Attack::Ramp => {
                    scenario.calm + scenario.length * growth.log(scenario.intensity / RAMP_START)
                }
                _ if sleeps => 0.0,
                _ => scenario.calm,
            };
            self.add(bot, joins, false);
        }
    }

    fn add(&mut self, mut actor: Actor, joins: f64, asks_at_once: bool) {
        actor.shot.actor = self.actors.len();
        actor.shot.address = made_up_address(&mut self.random);
        let gaps = if actor.is_even { self.random.random() } else { self.gaps(&actor) };
        self.actors.push(actor);
        self.plan(actor.shot.actor, joins, if asks_at_once { 0.0 } else { gaps });
    }

    /// The time to an actor's next request, in mean gaps.
    fn gaps(&mut self, actor: &Actor) -> f64 {
        if actor.is_even { 1.0 } else { exponential(&mut self.random) }
    }

    fn plan(&mut self, number: usize, from: f64, gaps: f64) {
        let actor = &self.actors[number];
        let calm_gaps = (self.calm - from).max(0.0) * actor.rates[0];
        let at = match gaps < calm_gaps {
            true => from + gaps / actor.rates[0],
            false => from.max(self.calm) + (gaps - calm_gaps) / actor.rates[1],
        };
        if at < actor.leaves {
            self.due.push(Reverse(((at * 1e6) as u64, number)));
            self.actors[number].shot.at = at;
        }
    }
}

fn actor(role: Role, rates: [f64; 2], scenario: &Scenario) -> Actor {
    let address = Ipv4Addr::UNSPECIFIED;
    Actor {
        shot: Shot {
            at: 0.0,
            actor: 0,
            role,
            address,
            is_heavy: false,
            keeps_cookies: true,
            looks_like_browser: true,
        },
        rates,
        leaves: scenario.end(),
        heavy_share: scenario.heavy_share,
        is_even: false,
        rotates: false,
        pulses: false,
    }
}

impl Iterator for Schedule {
    type Item = Shot;

    fn next(&mut self) -> Option<Shot> {
        loop {
            let Reverse((_, number)) = self.due.pop()?;
            let actor = self.actors[number];
            let gaps = self.gaps(&actor);
            self.plan(number, actor.shot.at, gaps);
            if actor.pulses && (actor.shot.at - self.calm) % PULSE.1 > PULSE.0 {
                continue;
            }
            let address =
                if actor.rotates { made_up_address(&mut self.random) } else { actor.shot.address };
            return Some(Shot {
                address,
                is_heavy: self.random.random::<f64>() < actor.heavy_share,
                ..actor.shot
            });
        }
    }
}
