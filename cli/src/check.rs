//! `weir check`: a policy's parameters and warnings, or its first mistake.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use weir_limiter::Tuning;
use weir_limiter::plan::{Algorithm, Limit, RouteCost};
use weir_policy::status::Parameters;
use weir_policy::{Compiled, Rate, read_file, read_policies};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// YAML or JSON; other kinds of object in it are passed over. `-` is standard input
    file: PathBuf,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let policies = read_policies(&read_file(&options.file)?)?;
    let mut out = std::io::stdout().lock();
    policies.iter().try_for_each(|policy| describe(policy, &mut out))
}

fn describe(Compiled { plan, warnings, .. }: &Compiled, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{}: usable, mode {:?}", plan.policy.escape_debug(), plan.mode)?;
    let pod = Parameters::of(plan, Tuning::NONE).unwrap_or_default();
    if let (Some(rate), Some(burst)) = (pod.token_rate, pod.burst) {
        writeln!(out, "  token bucket  {rate}, burst {burst}")?;
    }
    if let (Some(rate), Some(room), Some(wait)) = (pod.leak_rate, pod.queue_capacity, pod.max_wait)
    {
        writeln!(out, "  leaky queue   {rate}, {room} waiting, for at most {wait}")?;
    }
    if let Some(rate) = pod.total_rate {
        writeln!(out, "  all pods      {rate}, divided by demand")?;
    }
    for limit in &plan.limits {
        writeln!(out, "  limit         {}: {}", limit.name, allowance(limit))?;
    }
    for route in &plan.routes {
        let cost = route.cost.as_ref().map_or("learned".into(), cost);
        let lifetime = if route.long_lived { ", long-lived" } else { "" };
        writeln!(
            out,
            "  route         {}: cost {cost}, priority {:?}{lifetime}",
            route.name, route.priority
        )?;
    }
    for warning in warnings {
        writeln!(out, "  warning: {warning}")?;
    }
    Ok(())
}

fn cost(cost: &RouteCost) -> String {
    let rates = [(cost.per_kib, "KiB"), (cost.per_second, "s")];
    let rates = rates
        .into_iter()
        .filter(|(rate, _)| *rate > 0.0)
        .map(|(rate, unit)| format!("{rate}/{unit}"));
    let parts: Vec<_> =
        [cost.base.to_string()].into_iter().chain(rates).chain(cost.from_header.clone()).collect();
    parts.join(" + ")
}

fn allowance(limit: &Limit) -> String {
    let rate = Rate { count: limit.count, period: limit.period };
    match limit.algorithm {
        Algorithm::TokenBucket => format!("{rate}, burst {}", limit.burst),
        window => format!("{rate}, {window:?}"),
    }
}
