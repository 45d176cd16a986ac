//! From an override to an amendment of a plan.

use serde_json::Value;
use weir_plan::Plan;
use weir_plan::{Amendment, Client, Membership, Overlay, Session, Tier};

use super::check::{Result, at_most, networks, require};
use super::flood::{challenge, check_reserves, routes};
use super::limits::limits;
use crate::FieldError;
use crate::spec::{MAX_ENTRIES, NOTHING_TO_CHANGE, RateLimitOverrideSpec};

/// For all of one policy's overrides together.
const MAX_OVERRIDES: usize = 1000;
const MAX_NETWORKS: usize = 50_000;

/// Reads the spec, and checks all that does not depend on the policy.
pub fn read_override(spec: &Value) -> Result<RateLimitOverrideSpec> {
    let spec = RateLimitOverrideSpec::read(spec.clone()).map_err(|error| error.within("spec"))?;
    let matches = spec
        .limits
        .iter()
        .flat_map(|it| &it.r#match)
        .chain(spec.routes.iter().flat_map(|it| &it.r#match));
    let named = matches.flat_map(|it| it.except.iter().chain([it])).flat_map(|it| &it.tiers);
    let tier = |name: &String| Tier {
        name: name.clone(),
        membership: Membership::KeysFrom(String::new()),
    };
    let session = Some(Session::Header(String::new()));
    // It must fit a policy that has all that it names.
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
        && all().map(|one| one.limits.len()).sum::<usize>() <= MAX_ENTRIES
        && all().map(|one| one.routes.len()).sum::<usize>() <= MAX_ENTRIES;
    let message = format!(
        "a policy takes up to {MAX_OVERRIDES} overrides, with {MAX_NETWORKS} networks, {MAX_ENTRIES} limits and {MAX_ENTRIES} routes in all"
    );
    require(fits, "spec", message)?;
    check_reserves(all().rev().flat_map(|one| &one.routes).chain(&plan.routes))
        .map_err(|error| error.within("spec"))?;
    plan.amendments.push(new);
    Ok(())
}

fn amendment(spec: &RateLimitOverrideSpec, client: &Client) -> Result<Amendment> {
    let compile = || {
        at_most("pardon", spec.pardon.len(), MAX_ENTRIES)?;
        let mut routes = routes(&spec.routes, client)?;
        for (route, written) in routes.iter_mut().zip(&spec.routes) {
            route.overlay = Some(Overlay {
                r#match: written.r#match.is_some(),
                priority: written.priority.is_some(),
                long_lived: written.long_lived.is_some(),
                action: written.action.is_some(),
            });
        }
        challenge(&spec.challenge)?;
        let challenge = spec.challenge.clone().unwrap_or_default();
        let changes = Amendment {
            routes,
            listed: spec.listed.clone(),
            challenge: challenge.when,
            challenge_valid_for: challenge.valid_for.map(|span| span.0),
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
