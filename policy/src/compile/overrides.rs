//! From an override to an amendment of a plan.

use serde_json::Value;
use weir_limiter::Plan;
use weir_limiter::plan::{Amendment, Client, Membership, Session, Tier};

use super::check::{Result, at_most, networks, require};
use super::limits::limits;
use crate::FieldError;
use crate::spec::{MAX_ENTRIES, NOTHING_TO_CHANGE, RateLimitOverrideSpec};

/// For all of one policy's overrides together.
const MAX_OVERRIDES: usize = 1000;
const MAX_NETWORKS: usize = 50_000;

/// Reads the spec, and checks all that does not depend on the policy.
pub fn read_override(spec: &Value) -> Result<RateLimitOverrideSpec> {
    let spec: RateLimitOverrideSpec = serde_path_to_error::deserialize(spec)
        .map_err(|error| FieldError::from_serde(&error).within("spec"))?;
    let named = spec.limits.iter().flat_map(|limit| &limit.r#match).flat_map(|m| &m.tiers);
    let tier = |name: &String| Tier {
        name: name.clone(),
        membership: Membership::KeysFrom(String::new()),
    };
    let session = Some(Session::Header(String::new()));
    amendment(&spec, &Client { session, tiers: named.map(tier).collect(), ..Client::default() })?;
    Ok(spec)
}

/// On an error the plan is left as it was.
pub fn amend(plan: &mut Plan, spec: &RateLimitOverrideSpec) -> Result<()> {
    let new = amendment(spec, &plan.client)?;
    let all = || plan.amendments.iter().chain([&new]);
    let listed =
        all().map(|one| one.deny.len() + one.exempt.len() + one.pardon.len()).sum::<usize>();
    let fits = plan.amendments.len() < MAX_OVERRIDES
        && listed <= MAX_NETWORKS
        && all().map(|one| one.limits.len()).sum::<usize>() <= MAX_ENTRIES;
    let message = format!(
        "a policy takes up to {MAX_OVERRIDES} overrides, with {MAX_NETWORKS} networks and {MAX_ENTRIES} limits in all"
    );
    require(fits, "spec", message)?;
    plan.amendments.push(new);
    Ok(())
}

fn amendment(spec: &RateLimitOverrideSpec, client: &Client) -> Result<Amendment> {
    let compile = || {
        at_most("pardon", spec.pardon.len(), MAX_ENTRIES)?;
        let changes = Amendment {
            until: 0,
            mode: spec.mode,
            deny: networks("deny", &spec.deny)?,
            exempt: networks("exempt", &spec.exempt)?,
            pardon: networks("pardon", &spec.pardon)?,
            limits: limits(&spec.limits, client)?,
        };
        require(changes != Amendment::default(), "", NOTHING_TO_CHANGE)?;
        Ok(Amendment { until: spec.expires_at.0.as_second().try_into().unwrap_or(0), ..changes })
    };
    compile().map_err(|error: FieldError| error.within("spec"))
}
