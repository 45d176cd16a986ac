//! What a ResourceQuota allows of a pod.

use serde_json::Value;

use super::items;
use super::resources::{Class, Resource, class};

/// A quota's limit on one amount.
#[derive(Clone, Copy)]
pub struct Headroom {
    pub hard: i64,
    pub left: i64,
}

/// `None` unless the quota counts this of such a pod. `bound` is `requests` or `limits`.
pub fn headroom(quota: &Value, spec: &Value, bound: &str, resource: Resource) -> Option<Headroom> {
    let is_in = |scope: &Value, rule: &Value| match scope.as_str().unwrap_or_default() {
        "Terminating" => spec["activeDeadlineSeconds"].is_number(),
        "NotTerminating" => spec["activeDeadlineSeconds"].is_null(),
        "BestEffort" => class(spec) == Class::BestEffort,
        "NotBestEffort" => class(spec) != Class::BestEffort,
        "PriorityClass" => {
            let (own, operator) =
                (&spec["priorityClassName"], rule["operator"].as_str().unwrap_or("Exists"));
            let is_listed = if operator.ends_with("In") {
                items(&rule["values"]).any(|it| it == own)
            } else {
                own.is_string()
            };
            is_listed == matches!(operator, "In" | "Exists")
        }
        _ => true,
    };
    let applies = items(&quota["spec"]["scopes"]).all(|scope| is_in(scope, &Value::Null))
        && items(&quota["spec"]["scopeSelector"]["matchExpressions"])
            .all(|rule| is_in(&rule["scopeName"], rule));
    let keys = [
        Some(format!("{bound}.{}", resource.name())),
        (bound == "requests").then(|| resource.name().into()),
    ];
    let read = |key: String| {
        let hard = resource.amount(&quota["spec"]["hard"][&key])?;
        Some(Headroom {
            hard,
            left: hard - resource.amount(&quota["status"]["used"][&key]).unwrap_or(0),
        })
    };
    keys.into_iter().flatten().filter_map(read).min_by_key(|it| it.left).filter(|_| applies)
}
