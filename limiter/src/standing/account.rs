//! Standings in words and figures, for people.

use super::Standings;
use super::conduct::Traits;
use super::history::DEMAND_MEMORY;
use crate::insight::Explanation;
use crate::plan::Action;
use crate::{Class, Moment, NormalUser, Plan};

/// Histories that are looked at. Their places in the table are random.
const SAMPLE: usize = 2048;
const FEWEST_USERS: usize = 20;
/// Seconds of calm. A rate from less says little.
const SHORTEST_VISIT: f64 = 10.0;

impl Standings {
    pub(crate) fn explain(&mut self, client: u64, plan: &Plan, now: Moment) -> Explanation {
        let calm = self.pressure.calm_time(now);
        let Some(history) = self.clients.get(client) else {
            let reasons = vec!["this pod has no history of it".into()];
            return Explanation {
                class: Class::Unknown.as_str().into(),
                reasons,
                ..Explanation::default()
            };
        };
        let (earned, mut probe) = (history.earned(calm), *history);
        let allowance = earned.map(|earned| earned.allowance);
        let demand =
            probe.note_request(0.0, allowance.map_or(0.0, |allowance| allowance.rate), now);
        let is_usual = allowance.is_some_and(|allowance| demand <= allowance.burst);
        let mut reasons = vec![match earned {
            Some(earned) => format!(
                "it was served about {:.0} times in {:.0} s of calm, and asks for {} it used to",
                earned.served.max(1.0),
                earned.age,
                if is_usual { "no more than" } else { "more than" },
            ),
            None => {
                format!("it has no calm history, and sends about {:.1}/s", demand / DEMAND_MEMORY)
            }
        }];
        // As its next request would find it.
        let may_be_banned = plan.behavior.action == Action::Ban;
        if !is_usual {
            probe.conduct.believe_hearsay();
        }
        let ban = probe.conduct.ban(now).filter(|_| may_be_banned);
        let is_judged = self.pressure.is_on(now) && plan.behavior.action != Action::Disabled;
        let traits = match ban.is_some() || is_judged && !is_usual {
            true => history.conduct.last_judged(),
            false => Traits::default(),
        };
        reasons.extend(traits.described().map(String::from));
        if ban.is_some() && traits.count() == 0 {
            reasons.push("another pod has banned it".into());
        } else if ban.is_none() && may_be_banned && probe.conduct.is_accused(now) {
            reasons.push("another pod has banned it, which holds here if it asks for more".into());
        }
        let class = match earned {
            _ if ban.is_some() || traits.count() > 0 => Class::Suspect,
            Some(_) => Class::Known,
            None => Class::Unknown,
        };
        Explanation {
            class: class.as_str().into(),
            reasons,
            banned_for_seconds: ban.map(|left| left.as_secs()),
            ..Explanation::default()
        }
    }

    /// At the 90th percentile, so that it is a busy user but not a machine.
    pub(crate) fn normal_user(&mut self, now: Moment) -> Option<NormalUser> {
        let calm = self.pressure.calm_time(now);
        let earned =
            self.clients.iter().take(SAMPLE).filter_map(|(_, history)| history.earned(calm));
        let users = earned.filter(|earned| earned.age >= SHORTEST_VISIT && earned.served >= 2.0);
        let (rates, peaks): (Vec<_>, Vec<_>) =
            users.map(|earned| (earned.rate, earned.peak)).unzip();
        let high = |mut values: Vec<f64>| {
            values.sort_by(f64::total_cmp);
            values.get(values.len() * 9 / 10).copied().filter(|_| values.len() >= FEWEST_USERS)
        };
        Some(NormalUser { rate: high(rates)?, burst: high(peaks)? })
    }
}
