//! The ways in which a request can reach an app's handler and not match the rule that guards it.

use weir_plan::Plan;
use weir_plan::{Match, RouteAction, When};

#[derive(Default)]
pub(super) struct Escapes {
    pub(super) likely: Vec<String>,
    pub(super) possible: Vec<String>,
}

pub(super) fn of(plan: &Plan) -> Escapes {
    let mut escapes = Escapes::default();
    for limit in &plan.limits {
        escapes.note(&format!("limit {:?}", limit.name), &limit.r#match);
    }
    let guards = plan
        .routes
        .iter()
        .filter(|it| it.action == RouteAction::Deny || it.challenge == Some(When::Always));
    guards.for_each(|route| escapes.note(&format!("route {:?}", route.name), &route.r#match));
    escapes
}

/// Rails, among others, routes `/login.json` as `/login`.
fn suffixed(rule: &str, path: Option<&str>, end: &str) -> Option<String> {
    let path = path?.trim_end_matches('/');
    let takes_suffix =
        path.rsplit('/').next().is_some_and(|last| !last.is_empty() && !last.contains('.'));
    let escaped = |c: char| if r"\.+?()|[]{}^$".contains(c) { format!(r"\{c}") } else { c.into() };
    let pattern: String = path.chars().map(escaped).collect();
    takes_suffix.then(|| {
        format!(
            "{path}.json escapes {rule}, and some apps serve it as {path}: to cover it, use \
         match.pathRegex: '^{pattern}{end}'"
        )
    })
}

impl Escapes {
    fn note(&mut self, rule: &str, wanted: &Match) {
        self.likely.extend(suffixed(rule, wanted.path.as_deref(), r"(\.[^/]*)?$"));
        self.possible.extend(suffixed(rule, wanted.path_prefix.as_deref(), "([./]|$)"));
        let has = |method: &str| wanted.methods.iter().any(|it| it.eq_ignore_ascii_case(method));
        if ["PUT", "PATCH", "DELETE"].into_iter().any(has) && !has("POST") {
            self.likely.push(format!(
                "a POST with _method or X-HTTP-Method-Override escapes {rule}, and some apps take it \
                 for that method: add POST to match.methods"
            ));
        } else if !wanted.methods.is_empty() && !has("GET") {
            self.possible.push(format!(
                "other methods escape {rule}: if its handler takes any, leave match.methods out"
            ));
        }
        if !wanted.hosts.is_empty() {
            self.possible.push(format!(
                "another Host escapes {rule}: if the app answers to any, leave match.hosts out"
            ));
        }
    }
}
