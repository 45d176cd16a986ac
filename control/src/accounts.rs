//! The operator's side of the limits that a fleet shares: what each key has spent on all pods.
//!
//! Pods hear of a pause late, and admit too much meanwhile. That is kept as a debt, so over time
//! the fleet admits the limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weir_limiter::counting::Fading;
use weir_limiter::counting::Refill;
use weir_limiter::counting::Table;
use weir_limiter::counting::is_quota;
use weir_limiter::counting::{Log, Window};
use weir_limiter::fleet::{Pause, Spend};
use weir_limiter::{Cost, Moment, Plan, Seed};
use weir_plan::{Algorithm, Limit};

/// For each limit, at about 100 bytes each.
const MAX_ACCOUNTS: usize = 1 << 15;
/// Long logs lower that number, so that a limit's entries take about 4 MiB.
const MAX_ENTRIES: usize = 1 << 18;
/// Debt stops at this many bursts or periods. One pod alone cannot overshoot, so on its word there is none.
const DEEPEST: u32 = 10;
/// Seconds.
const MEMORY: f64 = 2.0;
const REMIND_EVERY: Duration = Duration::from_secs(1);
/// A pause that moves by less is not sent again.
const SLACK: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default)]
struct Account {
    mark: u64,
    log: Log,
    recent: Fading,
    /// The pod that last spent, and whether another had before.
    witness: u64,
    is_corroborated: bool,
    /// What the pods were last told, and when.
    paused_until: Moment,
    told_at: Moment,
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Bucket(Refill),
    Window(Window),
}

#[derive(Debug)]
struct Book {
    /// All of its pauses share it, so that they can be grouped by its address.
    name: Arc<str>,
    limit: Limit,
    rule: Rule,
    accounts: Table<Account>,
}

pub struct Accounts {
    seed: Seed,
    books: BTreeMap<Arc<str>, Book>,
}

/// Spends come in batches, so the fleet's bucket must hold a second's worth.
fn burst(limit: &Limit) -> f64 {
    limit.burst.max(limit.per_second()).max(1.0)
}

impl Rule {
    fn new(limit: &Limit, now: Moment) -> Self {
        let sliding = limit.algorithm == Algorithm::SlidingWindow;
        match is_quota(limit) {
            true => Self::Window(Window::new(limit.count, limit.period, sliding)),
            false => Self::Bucket(Refill::new(limit.per_second(), burst(limit), now)),
        }
    }

    fn table(&self) -> Table<Account> {
        let longest_log = if let Self::Window(window) = self { window.longest_log() } else { 1 };
        Table::new(MAX_ACCOUNTS.min(MAX_ENTRIES / longest_log.next_power_of_two()))
    }

    fn wait(&self, account: &mut Account, now: Moment) -> Duration {
        match self {
            Self::Bucket(refill) => refill.at(now).spend(account.mark, Cost::ONE).err(),
            Self::Window(window) => account.log.wait(window, 1, now),
        }
        .unwrap_or_default()
    }

    fn spent(&self, account: &Account, now: Moment) -> f64 {
        match self {
            Self::Bucket(refill) => refill.at(now).spent(account.mark).requests(),
            Self::Window(window) => account.log.counted(window, now) as f64,
        }
    }

    fn record(&self, account: &mut Account, thousandths: i64, age: Duration, now: Moment) {
        let cost = Cost::from_thousandths(thousandths.unsigned_abs());
        match (self, thousandths < 0) {
            (Self::Bucket(refill), false) => {
                let level = refill.at(now);
                let mark = account.mark;
                account.mark = if account.is_corroborated {
                    level.charge(mark, cost)
                } else {
                    level.drain(mark, cost)
                };
            }
            (Self::Bucket(_), true) => {
                account.mark = account.mark.saturating_sub(cost.thousandths())
            }
            (Self::Window(window), false) => {
                account.log.owe(
                    window,
                    cost.rounded_up(),
                    now - age,
                    DEEPEST * u32::from(account.is_corroborated),
                    now,
                );
            }
            (Self::Window(_), true) => account.log.forgive(cost.rounded_up()),
        }
    }
}

impl Accounts {
    pub fn new(seed: Seed) -> Self {
        Self { seed, books: BTreeMap::new() }
    }

    /// Accounts carry over by the limit's name.
    pub fn replan(&mut self, plan: &Plan, now: Moment) {
        let mut old = std::mem::take(&mut self.books);
        for limit in plan.shared_limits() {
            let (mut rule, mut old) = (Rule::new(limit, now), old.remove(limit.name.as_str()));
            match (rule, old.as_ref().map(|old| old.rule)) {
                (Rule::Bucket(new), Some(Rule::Bucket(old))) => {
                    rule = Rule::Bucket(new.continuing(&old))
                }
                (Rule::Window(_), Some(Rule::Window(_))) => {}
                // A mark means nothing to another odometer.
                _ => old = None,
            }
            let book = old.take_if(|old| old.limit == *limit).unwrap_or_else(|| {
                let mut accounts = rule.table();
                for (slot, account) in old.iter().flat_map(|old| old.accounts.iter()) {
                    // Pods drop their pauses with the old numbers.
                    *accounts.entry(slot, |kept| rule.spent(kept, now)) =
                        Account { paused_until: Moment::default(), ..account.clone() };
                }
                Book { name: limit.name.as_str().into(), limit: limit.clone(), rule, accounts }
            });
            self.books.insert(book.name.clone(), book);
        }
    }

    /// `witness` numbers the pod, from 1. Returns what the pods must be told of this key, if anything.
    pub fn record(&mut self, spend: &Spend, witness: u64, now: Moment) -> Option<Pause> {
        let Book { name, limit, rule, accounts } = self.books.get_mut(&spend.limit)?;
        // No pod that keeps the limit itself can have spent more since it last spoke.
        let most = Cost::of(2.0 * burst(limit)).thousandths().min(i64::MAX as u64) as i64;
        let thousandths = spend.thousandths.clamp(-most, most);
        let account = accounts.entry(self.seed.slot(spend.key), |account| {
            rule.spent(account, now) + (account.recent.sum(MEMORY, now) - 0.5).max(0.0)
        });
        account.is_corroborated |=
            ![0, witness].contains(&std::mem::replace(&mut account.witness, witness));
        rule.record(account, thousandths, spend.age, now);
        let rate = account.recent.add(thousandths as f64 / 1e3, MEMORY, now) / MEMORY;
        let load = rate / limit.per_second();

        let wait = rule.wait(account, now);
        let told = account.paused_until.since(now);
        // Pods that have a key under its floor say nothing of it, and may hide up to half.
        let is_near = match limit.is_keyed() {
            true => load > 0.4 && limit.per_second() >= 0.4,
            false => {
                load > 0.8 && burst(limit) - rule.spent(account, now) < limit.per_second() / 2.0
            }
        };
        let is_due = (is_near || !wait.is_zero()) && now.since(account.told_at) >= REMIND_EVERY;
        (wait.abs_diff(told) > SLACK || is_due).then(|| {
            (account.paused_until, account.told_at) = (now + wait, now);
            Pause { limit: name.clone(), key: spend.key, wait }
        })
    }

    /// Those in force, for a pod that has missed them.
    pub fn pauses(&self, now: Moment) -> impl Iterator<Item = Pause> {
        self.books.iter().flat_map(move |(name, book)| {
            let paused =
                book.accounts.iter().filter(move |(_, account)| account.paused_until > now);
            paused.map(move |(slot, account)| Pause {
                limit: name.clone(),
                key: self.seed.tag(slot),
                wait: account.paused_until.since(now),
            })
        })
    }
}

impl std::fmt::Debug for Accounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.books.keys()).finish()
    }
}
