//! The app's CPU time, from `/proc`. The sidecar's cgroup shows only the sidecar.

use std::collections::HashMap;
use std::fs;

use crate::AppProcesses;

/// Deeper than any real process tree; it also ends a walk through a reused id.
const MAX_DEPTH: usize = 64;

/// Times are in clock ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Process {
    parent: u32,
    started: u64,
    own: u64,
    /// Of the children that it has reaped.
    reaped: u64,
}

#[derive(Debug, Default)]
pub(super) struct Processes(HashMap<u32, Process>);

fn parse_stat(stat: &[u8]) -> Option<Process> {
    // The command's name comes first, in brackets, and may hold anything.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    let fields: Vec<&str> = std::str::from_utf8(after_name).ok()?.split_whitespace().collect();
    // By their numbers in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Process {
        parent: field(4)?.try_into().ok()?,
        own: field(14)? + field(15)?,
        reaped: field(16)? + field(17)?,
        started: field(22)?,
    })
}

impl Processes {
    /// `None` when no process of the app is in sight.
    pub(super) fn read(app: AppProcesses) -> Option<Self> {
        let read = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            Some((pid, parse_stat(&fs::read(entry.path().join("stat")).ok()?)?))
        };
        let all = Self(fs::read_dir("/proc").ok()?.flatten().filter_map(read).collect());
        let is_app = |pid: u32| match app {
            AppProcesses::AllOthers => pid != std::process::id(),
            AppProcesses::Tree(root) => all.lineage(pid).any(|ancestor| ancestor == root),
        };
        let ours = all.0.iter().filter(|(pid, _)| is_app(**pid)).map(|(pid, p)| (*pid, *p));
        Some(Self(ours.collect())).filter(|ours| !ours.0.is_empty())
    }

    /// A process, its parent, and so on.
    fn lineage(&self, pid: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(pid), |pid| Some(self.0.get(pid)?.parent)).take(MAX_DEPTH)
    }

    /// The entry here for the same process as `pid` in `other`; ids are reused.
    fn same(&self, pid: u32, other: &Self) -> Option<&Process> {
        self.0.get(&pid).filter(|p| other.0.get(&pid).is_some_and(|o| o.started == p.started))
    }

    fn ticks_since(&self, earlier: &Self) -> u64 {
        // A child that ends hands its whole time to its parent, and part of that is counted already.
        let mut counted: HashMap<u32, u64> = HashMap::new();
        for (pid, gone) in earlier.0.iter().filter(|(pid, _)| self.same(**pid, earlier).is_none()) {
            if let Some(heir) = earlier.lineage(*pid).find(|pid| self.same(*pid, earlier).is_some())
            {
                *counted.entry(heir).or_default() += gone.own + gone.reaped;
            }
        }
        let used = |(pid, now): (&u32, &Process)| {
            let then = earlier.same(*pid, self).copied().unwrap_or_default();
            let counted = counted.get(pid).copied().unwrap_or_default();
            now.own.saturating_sub(then.own) + now.reaped.saturating_sub(then.reaped + counted)
        };
        self.0.iter().map(used).sum()
    }

    pub(super) fn seconds_since(&self, earlier: &Self) -> f64 {
        self.ticks_since(earlier) as f64 / rustix::param::clock_ticks_per_second() as f64
    }
}

/// Not `available_parallelism`, which heeds the sidecar's own CPU limit.
pub(super) fn node_cores() -> u32 {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let is_core = |line: &&str| line.starts_with("cpu") && !line.starts_with("cpu ");
    (stat.lines().filter(is_core).count() as u32).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is an id, its parent, its own ticks and those of its reaped children.
    fn table(rows: &[(u32, u32, u64, u64)]) -> Processes {
        let row = |&(pid, parent, own, reaped)| (pid, Process { parent, started: 0, own, reaped });
        Processes(rows.iter().map(row).collect())
    }

    #[test]
    fn a_name_with_brackets_and_spaces_does_not_shift_the_fields() {
        let stat = b"7 (a) \xff 1) S 3 7 7 0 -1 0 0 0 0 0 10 20 1 2 20 0 1 0 555 0";
        assert_eq!(parse_stat(stat), Some(Process { parent: 3, started: 555, own: 30, reaped: 3 }));
    }

    #[test]
    fn short_lived_children_count_once() {
        let before = table(&[(7, 0, 100, 0), (8, 7, 40, 0), (9, 8, 5, 0)]);
        // 8 ran 10 more and ended with its child; another child came and went with 15.
        let after = table(&[(7, 0, 100, 70)]);
        assert_eq!(after.ticks_since(&before), 25);
    }

    #[test]
    fn a_restarted_container_does_not_hide_the_others() {
        let before = table(&[(7, 0, 9000, 0), (8, 0, 10, 0)]);
        let after = table(&[(8, 0, 30, 0), (20, 0, 5, 0)]);
        assert_eq!(after.ticks_since(&before), 25);
    }
}
