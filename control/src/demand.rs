//! How many pods the demand of real users would fill.

use weir_limiter::fleet::Demand;

/// Pods that strangers can add under pressure, however many they are. With a target of 60% or
/// more that is one pod, which ends the pressure if they are a few real users.
const BENEFIT_OF_DOUBT: f64 = 0.6;
/// Pods' worth that one pod is believed to be asked for by real users.
const MOST_PER_POD: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub struct PodDemand {
    pub demand: Demand,
    /// What the pod could have served in the same time.
    pub capacity: f64,
    pub is_pressed: bool,
}

/// Demand, in the pods that it would fill.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DemandPods {
    pub counted: f64,
    /// All that strangers ask for under pressure, and the part of it that is not counted.
    pub strangers: f64,
    pub left_out: f64,
}

impl DemandPods {
    /// In calm times all demand is real. Under pressure, strangers who keep cookies can at most
    /// double the usual demand, and others add `stranger_pods`, which by default is less than one.
    pub fn of(pods: impl IntoIterator<Item = PodDemand>, stranger_pods: Option<u32>) -> Self {
        let (mut real, mut returning, mut believed, mut strangers) = (0.0, 0.0, 0.0, 0.0);
        for PodDemand { demand, capacity, is_pressed } in pods {
            // A flood's first second passes for a burst, and is no pressure yet.
            let is_pressed = is_pressed || demand.all() > capacity;
            let pods = |requests: f64| (requests / capacity).min(MOST_PER_POD);
            real += pods(if is_pressed { demand.usual } else { demand.all() });
            if is_pressed {
                returning += pods(demand.returning);
                believed += pods(demand.returning + demand.other);
                strangers += (demand.returning + demand.other) / capacity;
            }
        }
        let doubt = stranger_pods.map_or(BENEFIT_OF_DOUBT, f64::from);
        let added = f64::max(returning.min(real), believed.min(doubt));
        Self {
            counted: real + added,
            strangers,
            left_out: strangers - added.max(strangers.min(doubt)),
        }
    }
}

/// [`DemandPods::counted`], by default.
pub fn demand_pods(pods: impl IntoIterator<Item = PodDemand>) -> f64 {
    DemandPods::of(pods, None).counted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_counts_for_no_more_before_its_pressure_than_during_it() {
        let demand = Demand { usual: 50.0, other: 300.0, ..Demand::default() };
        for is_pressed in [false, true] {
            assert_eq!(demand_pods([PodDemand { demand, capacity: 100.0, is_pressed }]), 1.1);
        }
    }
}
