//! A plan as a JSON document: one format for the stream, the pod spec and the sidecar's cache.

use weir_limiter::Plan;

use crate::Malformed;

pub fn encode_plan(plan: &Plan) -> String {
    // A plan has only string keys, so this cannot fail; an empty document would be rejected.
    serde_json::to_string(plan).unwrap_or_default()
}

/// Refuses a field that it does not know, rather than enforce part of a plan.
pub fn decode_plan(document: &str) -> Result<Plan, Malformed> {
    serde_json::from_str(document).map_err(|error| Malformed(format!("unreadable plan: {error}")))
}
