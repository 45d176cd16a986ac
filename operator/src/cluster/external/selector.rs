//! A label selector, as it is written in a URL.

use std::collections::BTreeMap;

/// `None` if `selector` is malformed. An empty one matches everything.
pub(super) fn matches(selector: &str, labels: &BTreeMap<&str, &str>) -> Option<bool> {
    let mut depth = 0;
    let requirements = selector.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let mut requirements = requirements.map(str::trim).filter(|text| !text.is_empty());
    requirements.try_fold(true, |all, text| Some(holds(text, labels)? && all))
}

fn holds(requirement: &str, labels: &BTreeMap<&str, &str>) -> Option<bool> {
    let value = |key: &str| labels.get(key.trim()).copied();
    if let Some((head, list)) = requirement.split_once('(') {
        let (key, operator) = head.trim().split_once(' ')?;
        let is_listed =
            list.strip_suffix(')')?.split(',').any(|one| Some(one.trim()) == value(key));
        return match operator.trim() {
            "in" => Some(is_listed),
            "notin" => Some(!is_listed),
            _ => None,
        };
    }
    Some(match requirement.split_once('=') {
        Some((key, wanted)) => {
            let is_equal =
                value(key.trim_end_matches('!')) == Some(wanted.trim_start_matches('=').trim());
            is_equal != key.ends_with('!')
        }
        None if requirement.contains([' ', '<', '>']) => return None,
        None => {
            value(requirement.trim_start_matches('!')).is_some() != requirement.starts_with('!')
        }
    })
}

#[test]
fn every_form_of_requirement_is_understood() {
    let labels = BTreeMap::from([("policy", "shop")]);
    for yes in
        ["", "policy=shop", "policy == shop,!app", "policy in (api,shop),policy", "a notin (b)"]
    {
        assert_eq!(matches(yes, &labels), Some(true), "{yes}");
    }
    for no in ["policy!=shop", "policy=shop,app", "!policy", "policy notin (a, shop)", "app=shop"] {
        assert_eq!(matches(no, &labels), Some(false), "{no}");
    }
    for bad in ["policy in (shop", "policy near (shop)", "policy>1"] {
        assert_eq!(matches(bad, &labels), None, "{bad}");
    }
}
