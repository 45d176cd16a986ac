//! Requests and limits that keep a pod in its QoS class, and within its namespace's LimitRanges and quotas.
//!
//! Amounts are in millicores and in bytes.

use serde_json::{Value, json};

use super::quota::{Headroom, headroom};
use super::{Surroundings, annotation, items, quantity};

const MEBIBYTE: i64 = 1 << 20;
/// Unasked, a sidecar takes nothing of the last half of a quota.
const FREE_HALF: &str = "first half of the ResourceQuota";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Cpu,
    Memory,
    /// The sidecar asks for none, but a LimitRange may give it some.
    Storage,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Storage => "ephemeral-storage",
        }
    }

    fn of_text(self, text: &str) -> Option<i64> {
        Some((quantity::parse(text)? * if self == Self::Cpu { 1e3 } else { 1.0 }).round().min(1e15)
            as i64)
    }

    pub fn amount(self, quantity: &Value) -> Option<i64> {
        match quantity {
            Value::Number(number) => self.of_text(&number.to_string()),
            other => self.of_text(other.as_str()?),
        }
    }

    /// From a map such as `limits`.
    fn among(self, amounts: &Value) -> Option<i64> {
        self.amount(&amounts[self.name()])
    }

    pub fn text(self, amount: i64) -> String {
        match self {
            _ if amount == 0 => "0".into(),
            Self::Cpu if amount % 1000 == 0 => (amount / 1000).to_string(),
            Self::Cpu => format!("{amount}m"),
            _ if amount % MEBIBYTE == 0 => format!("{}Mi", amount / MEBIBYTE),
            _ => amount.to_string(),
        }
    }

    /// With a lower limit, the sidecar would hold up the traffic that it is to protect.
    fn least_limit(self) -> i64 {
        if self == Self::Cpu { 100 } else { 32 * MEBIBYTE }
    }

    /// For where a limit is also a request, or adds to the pod's.
    fn modest_limit(self) -> i64 {
        if self == Self::Cpu { 250 } else { 128 * MEBIBYTE }
    }
}

/// What one container should have of one resource.
#[derive(Clone, Copy, Default)]
struct Wish {
    request: Option<i64>,
    limit: Option<i64>,
    /// The pod's annotations name it.
    is_written: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Wishes([Wish; 2]);

impl Wishes {
    /// `defaults` has `requests` and `limits`. With a pod, its annotations go over them, and one drops no other.
    pub(super) fn read(defaults: &Value, pod: &Value) -> Result<Self, String> {
        let wish = |resource: Resource| {
            let read = |bound: &str| {
                let name = format!("sidecar-{}-{bound}", resource.name());
                let written = annotation(pod, &name).map(|text| {
                    resource.of_text(text).ok_or_else(|| {
                        format!("weir.dev/{name} is {text:?}, which is not a quantity")
                    })
                });
                Ok::<_, String>((
                    written.transpose()?,
                    resource.among(&defaults[format!("{bound}s")]),
                ))
            };
            let ((own_request, request), (own_limit, limit)) = (read("request")?, read("limit")?);
            if own_request.zip(own_limit).is_some_and(|(request, limit)| request > limit) {
                return Err(format!(
                    "weir.dev/sidecar-{}-request is above its limit",
                    resource.name()
                ));
            }
            let limit = own_limit.or(limit.map(|limit| limit.max(own_request.unwrap_or(0))));
            Ok(Wish {
                request: own_request.or(request),
                limit,
                is_written: own_request.or(own_limit).is_some(),
            })
        };
        Ok(Self([wish(Resource::Cpu)?, wish(Resource::Memory)?]))
    }

    pub(super) fn memory_limit(&self) -> Option<i64> {
        self.0[1].limit
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Guaranteed,
    Burstable,
    BestEffort,
}

fn has_own_resources(spec: &Value) -> bool {
    ["requests", "limits"]
        .iter()
        .any(|bound| Resource::ALL.iter().any(|it| it.among(&spec["resources"][bound]).is_some()))
}

pub(super) fn class(spec: &Value) -> Class {
    let containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
    let holders = if has_own_resources(spec) { vec![spec] } else { containers.collect() };
    let amounts = |holder: &Value| {
        Resource::ALL.map(|it| {
            ["requests", "limits"]
                .map(|bound| it.among(&holder["resources"][bound]).filter(|amount| *amount > 0))
        })
    };
    let all = Vec::from_iter(holders.into_iter().flat_map(amounts));
    if all.iter().all(|it| *it == [None, None]) {
        Class::BestEffort
    } else if all.iter().all(|[request, limit]| limit.is_some() && request.or(*limit) == *limit) {
        Class::Guaranteed
    } else {
        Class::Burstable
    }
}

/// Whether a limit is also a request, or adds to the pod's.
fn is_dear(spec: &Value) -> bool {
    class(spec) == Class::Guaranteed || has_own_resources(spec)
}

/// As quotas count a pod. `bound` is `requests` or `limits`.
pub fn total(spec: &Value, bound: &str, resource: Resource) -> i64 {
    let of = |holder: &Value| resource.among(&holder["resources"][bound]);
    let (mut beside, mut starting) = (0, 0);
    for container in items(&spec["initContainers"]) {
        starting = starting.max(beside + of(container).unwrap_or(0));
        beside += of(container).filter(|_| container["restartPolicy"] == "Always").unwrap_or(0);
    }
    let running = beside + items(&spec["containers"]).filter_map(of).sum::<i64>();
    of(spec).unwrap_or(running.max(starting)) + resource.among(&spec["overhead"]).unwrap_or(0)
}

/// The tightest of several ceilings, with the rule that sets it.
#[derive(Default)]
struct Ceiling(Option<(i64, String)>);

impl Ceiling {
    fn lower(&mut self, amount: Option<i64>, kind: &str, object: &Value) {
        if let Some(amount) =
            amount.filter(|amount| self.0.as_ref().is_none_or(|(most, _)| amount < most))
        {
            self.0 = Some((
                amount,
                format!("the {kind} {}", object["metadata"]["name"].as_str().unwrap_or_default()),
            ));
        }
    }

    fn most(&self) -> i64 {
        self.0.as_ref().map_or(i64::MAX, |(most, _)| *most)
    }
}

/// What the namespace allows one more container.
#[derive(Default)]
struct Room {
    least: i64,
    request: Ceiling,
    limit: Ceiling,
    ratio: Option<f64>,
    /// What a request and a limit that are left out would be filled in with.
    defaults: [Option<i64>; 2],
    /// Whether a quota counts a request, and a limit, that can be zero.
    is_waived: [bool; 2],
}

impl Room {
    fn of(spec: &Value, resource: Resource, wish: Wish, surroundings: &Surroundings) -> Self {
        let mut room = Self::default();
        let [requests, limits] = ["requests", "limits"].map(|bound| total(spec, bound, resource));
        for range in &surroundings.limit_ranges {
            for rule in items(&range["spec"]["limits"])
                .filter(|it| it["type"] == "Container" || it["type"] == "Pod")
            {
                let is_own = rule["type"] == "Container";
                room.limit.lower(
                    resource.among(&rule["max"]).map(|most| most - if is_own { 0 } else { limits }),
                    "LimitRange",
                    range,
                );
                room.request.lower(
                    resource.among(&rule["max"]).filter(|_| !is_own).map(|most| most - requests),
                    "LimitRange",
                    range,
                );
                room.least =
                    room.least.max(resource.among(&rule["min"]).filter(|_| is_own).unwrap_or(0));
                let ratio = rule["maxLimitRequestRatio"][resource.name()]
                    .as_str()
                    .and_then(quantity::parse);
                room.ratio = room.ratio.into_iter().chain(ratio).reduce(f64::min);
                let given = ["defaultRequest", "default"].map(|bound| resource.among(&rule[bound]));
                room.defaults = [0, 1].map(|index| room.defaults[index].max(given[index]));
            }
        }
        // What a sidecar takes of a quota is missing when the namespace's last pod comes.
        let is_dear = resource != Resource::Storage && is_dear(spec);
        let must_pay = wish.is_written || is_dear || room.least > 0 || room.ratio.is_some();
        for quota in &surroundings.quotas {
            let bounds =
                [("requests", requests, &mut room.request), ("limits", limits, &mut room.limit)];
            for ((bound, own, ceiling), is_waived) in bounds.into_iter().zip(&mut room.is_waived) {
                let Some(Headroom { hard, left }) = headroom(quota, spec, bound, resource) else {
                    continue;
                };
                match must_pay {
                    true if wish.is_written => {
                        ceiling.lower(Some(left - own), "ResourceQuota", quota)
                    }
                    true => ceiling.lower(Some(left - own - hard / 2), FREE_HALF, quota),
                    false => *is_waived = true,
                }
            }
        }
        room
    }

    /// A limit of zero is none, and takes a request of zero.
    fn waive(&self, [request, limit]: [Option<i64>; 2]) -> [Option<i64>; 2] {
        match self.is_waived {
            [_, true] => [Some(0); 2],
            [true, _] => [Some(0), limit],
            _ => [request, limit],
        }
    }

    fn demands_both(&self) -> bool {
        self.least > 0
            || self.defaults != [None; 2]
            || self.ratio.is_some()
            || self.request.0.is_some()
            || self.limit.0.is_some()
    }
}

/// The request and the limit.
fn fit_one(
    spec: &Value,
    resource: Resource,
    wish: Wish,
    surroundings: &Surroundings,
) -> Result<[Option<i64>; 2], String> {
    let (room, is_equal, modest) = (
        Room::of(spec, resource, wish, surroundings),
        class(spec) == Class::Guaranteed,
        resource.modest_limit(),
    );
    let is_dear = is_dear(spec) || room.ratio.is_some();
    if !is_dear && !room.demands_both() {
        let request = wish.request.map(|request| request.min(wish.limit.unwrap_or(request)));
        return Ok(room.waive([request, wish.limit]));
    }
    let wished = match wish.limit.unwrap_or(modest.max(wish.request.unwrap_or(0))) {
        limit if is_dear && resource == Resource::Cpu && !wish.is_written => {
            limit.min(modest.max(wish.request.unwrap_or(0)))
        }
        limit => limit,
    };
    let ratio = if is_equal { 1.0 } else { room.ratio.unwrap_or(1e9).max(1.0) };
    let limit = wished
        .max(room.least)
        .min(room.limit.most())
        .min((room.request.most() as f64 * ratio) as i64);
    let request = wish
        .request
        .unwrap_or(modest / 4)
        .max(room.least)
        .max((limit as f64 / ratio).ceil() as i64);
    let request = request.min(limit).min(room.request.most());
    if limit < resource.least_limit().min(wished) || request < room.least.max(1) {
        let tightest = if limit == room.limit.most() { room.limit } else { room.request };
        let (rule, name) = (tightest.0.unwrap_or_default().1, resource.name());
        let remedy = rule
            .contains(FREE_HALF)
            .then(|| format!("; to take from the rest, set weir.dev/sidecar-{name}-limit"));
        return Err(format!("{rule} leaves it too little {name}{}", remedy.unwrap_or_default()));
    }
    Ok(room.waive([Some(request), Some(limit)]))
}

/// The `resources` of one more container that runs beside the app. A pod that has resources of its own gets that much more.
pub(super) fn fit(
    spec: &mut Value,
    Wishes(wishes): Wishes,
    surroundings: &Surroundings,
) -> Result<Value, String> {
    let mut resources = json!({});
    let room = Room::of(spec, Resource::Storage, Wish::default(), surroundings);
    // The kubelet takes a pod whose only limit of storage is zero to be over it.
    let waived = room.waive(room.defaults);
    let [request, limit] = [0, 1].map(|at| room.defaults[at].and(waived[at]));
    for (bound, given, ceiling) in
        [("requests", request, room.request), ("limits", limit, room.limit)]
    {
        let (Some(given), name) = (given, Resource::Storage.name()) else { continue };
        if given > ceiling.most() {
            return Err(format!("{} leaves it too little {name}", ceiling.0.unwrap_or_default().1));
        }
        // Written out, so that it counts when the next container is fitted.
        resources[bound][name] = Resource::Storage.text(given).into();
    }
    // Another class could bring the pod under another quota.
    let may_change = surroundings.quotas.is_empty() && wishes.iter().any(|wish| wish.is_written);
    if class(spec) == Class::BestEffort && !may_change {
        return Ok(resources);
    }
    let [cpu, memory] =
        [0, 1].map(|index| fit_one(spec, Resource::ALL[index], wishes[index], surroundings));
    for (resource, amounts) in Resource::ALL.into_iter().zip([cpu?, memory?]) {
        for (bound, amount) in ["requests", "limits"].into_iter().zip(amounts) {
            let Some(amount) = amount else { continue };
            resources[bound][resource.name()] = resource.text(amount).into();
            if let Some(own) = resource.among(&spec["resources"][bound]) {
                spec["resources"][bound][resource.name()] = resource.text(own + amount).into();
            }
        }
    }
    Ok(resources)
}
