//! Many runs, each beside the same calls with no Weir.

use std::fmt;

use serde::Serialize;

use crate::figure::{Bound, Figure};
use crate::services::median;

/// The short runs that a line of the table names.
const NAMED: usize = 4;

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub case: String,
    pub seed: u64,
    pub direct: Vec<Figure>,
    pub weir: Vec<Figure>,
}

/// As the command line has it.
pub(crate) fn name_of(case: &impl clap::ValueEnum) -> String {
    case.to_possible_value().map(|it| it.get_name().into()).unwrap_or_default()
}

/// One figure of one case.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub case: String,
    pub figure: &'static str,
    pub bound: Bound,
    pub runs: usize,
    /// The medians.
    pub direct: f64,
    pub weir: f64,
    /// Each run that misses the bound, the worst first: its seed, and its value with Weir and without.
    pub short: Vec<(u64, f64, f64)>,
}

impl Row {
    fn of(runs: &[&Comparison], index: usize) -> Self {
        let median_of = |value: &dyn Fn(&Comparison) -> f64| {
            median(&mut Vec::from_iter(runs.iter().map(|run| value(run)))).unwrap_or_default()
        };
        let mut short = Vec::from_iter(runs.iter().filter(|run| run.weir[index].shortfall() > 0.0));
        short.sort_by(|a, b| b.weir[index].shortfall().total_cmp(&a.weir[index].shortfall()));
        let named = |run: &&Comparison| (run.seed, run.weir[index].value, run.direct[index].value);
        Self {
            case: runs[0].case.clone(),
            figure: runs[0].weir[index].name,
            bound: runs[0].weir[index].bound,
            runs: runs.len(),
            direct: median_of(&|run| run.direct[index].value),
            weir: median_of(&|run| run.weir[index].value),
            short: short.into_iter().map(named).collect(),
        }
    }

    pub fn short_percent(&self) -> f64 {
        100.0 * self.short.len() as f64 / self.runs as f64
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Table {
    pub rows: Vec<Row>,
}

impl Table {
    pub fn of(runs: &[Comparison]) -> Self {
        let mut rows = Vec::<Row>::new();
        for Comparison { case, weir, .. } in runs {
            if rows.iter().all(|row| row.case != *case) {
                let runs = Vec::from_iter(runs.iter().filter(|run| run.case == *case));
                rows.extend((0..weir.len()).map(|index| Row::of(&runs, index)));
            }
        }
        Self { rows }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::AtLeast(least) => format!(">= {least}"),
            Self::AtMost(most) => format!("<= {most}"),
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:19}{:30}  BOUND  NO WEIR   WEIR   SHORT  WORST (seed: Weir/no Weir)",
            "CASE", "FIGURE, AT THE MEDIAN"
        )?;
        for row @ Row { case, figure, bound, direct, weir, short, .. } in &self.rows {
            let percent = row.short_percent();
            write!(f, "{case:19}{figure:30}{bound:>7} {direct:8.1} {weir:6.1} {percent:6.1}%")?;
            for (seed, weir, direct) in short.iter().take(NAMED) {
                write!(f, "  {seed}: {weir:.1}/{direct:.1}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
