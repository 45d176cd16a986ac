//! A configured route: what its requests cost, and where they stand in the queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName};

use crate::plan::{self, Plan, Priority, RouteAction, RouteCost, When};
use crate::request::Request;
use crate::request::client::header_name;
use crate::request::matcher::{InDoubt, Matcher};
use crate::{Cost, PlanError};

const DEAREST: f64 = 1e6;

/// What all routes together say of one request. An index is into the plan's routes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Treatment {
    /// The first that matches.
    pub(crate) route: Option<usize>,
    pub(crate) denied_by: Option<usize>,
    pub(crate) priced_by: Option<usize>,
    /// With its share.
    pub(crate) reserved_by: Option<(usize, f64)>,
    pub(crate) priority: Option<Priority>,
    pub(crate) long_lived: Option<bool>,
    pub(crate) challenge: Option<When>,
}

impl Treatment {
    /// The policy's first route that matches applies, under any of an override. Every denial does.
    pub(crate) fn of(request: &Request, routes: &[Route]) -> Self {
        let (mut it, mut is_settled) = (Self::default(), false);
        let has_reserve =
            |route: &Route| route.plan.reserve.is_some() && route.matcher.matches(request);
        let is_trusted = || request.verified.is_some() || routes.iter().any(has_reserve);
        for (index, Route { plan, matcher, .. }) in routes.iter().enumerate() {
            let denies = plan.action == RouteAction::Deny;
            if is_settled && !denies
                || !matcher.matches(request)
                || plan.spare_trusted && is_trusted()
            {
                continue;
            } else if denies {
                return Self { route: Some(index), denied_by: Some(index), ..it };
            }
            is_settled = plan.overlay.is_none();
            let names = plan.overlay.unwrap_or_default();
            it.route = it.route.or(Some(index));
            it.priced_by = it.priced_by.or(plan.cost.as_ref().map(|_| index));
            it.reserved_by = it.reserved_by.or(plan.reserve.map(|share| (index, share)));
            it.priority = it.priority.or((is_settled || names.priority).then_some(plan.priority));
            it.long_lived =
                it.long_lived.or((is_settled || names.long_lived).then_some(plan.long_lived));
            it.challenge = it.challenge.or(plan.challenge);
        }
        it
    }
}

/// Whether a request could want to be on it.
fn is_favour(route: &plan::Route) -> bool {
    route.reserve.is_some()
        || route.long_lived
        || route.priority == Priority::High
        || route.challenge == Some(When::Never)
        || route.cost.as_ref().is_some_and(|cost| cost.base < 1.0)
}

pub(crate) struct Route {
    pub(crate) name: Arc<str>,
    pub(crate) plan: plan::Route,
    pub(crate) matcher: Matcher,
    cost_header: Option<HeaderName>,
    /// The recent mean of what its requests were charged afterwards, in thousandths.
    usual_extra: AtomicU64,
}

fn bounded(requests: f64) -> Cost {
    Cost::of(requests.clamp(0.0, DEAREST))
}

fn number(value: Option<&[u8]>) -> Option<f64> {
    let text = str::from_utf8(value?).ok()?;
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

pub(crate) fn declared_length(request: &Request) -> u64 {
    number(request.header(&CONTENT_LENGTH)).unwrap_or_default() as u64
}

impl Route {
    pub(crate) fn new(plan: &plan::Route, whole: &Plan) -> Result<Self, PlanError> {
        let cost_header = plan.cost.as_ref().and_then(|cost| cost.from_header.as_deref());
        plan.reserve.map(|share| PlanError::unless_positive("a reserve", share)).transpose()?;
        let in_doubt = if is_favour(plan) { InDoubt::Fails } else { InDoubt::Holds };
        Ok(Self {
            name: plan.name.as_str().into(),
            matcher: Matcher::new(&plan.r#match, whole, in_doubt)?,
            cost_header: cost_header.map(header_name).transpose()?,
            plan: plan.clone(),
            usual_extra: AtomicU64::new(0),
        })
    }

    pub(crate) fn cost_header(&self) -> Option<&HeaderName> {
        self.cost_header.as_ref()
    }

    /// What is known of a request's cost before it is sent. `None` leaves the cost to be learned.
    pub(crate) fn cost(&self, request: &Request) -> Option<Cost> {
        let cost = self.plan.cost.as_ref()?;
        Some(bounded(cost.base + cost.per_kib * declared_length(request) as f64 / 1024.0))
    }

    /// Whether part of the cost is known only afterwards.
    pub(crate) fn is_metered(&self) -> bool {
        let is_metered = |cost: &RouteCost| {
            cost.per_kib > 0.0 || cost.per_second > 0.0 || cost.from_header.is_some()
        };
        self.plan.cost.as_ref().is_some_and(is_metered)
    }

    pub(crate) fn usual_extra(&self) -> Cost {
        Cost::from_thousandths(self.usual_extra.load(Relaxed))
    }

    /// What the app says that a request cost.
    pub(crate) fn stated_cost(&self, response: &HeaderMap) -> Cost {
        bounded(
            self.cost_header
                .as_ref()
                .and_then(|name| number(response.get(name).map(|value| value.as_bytes())))
                .unwrap_or_default(),
        )
    }

    /// The rest of a finished request's cost.
    pub(crate) fn extra(&self, stated: Cost, undeclared_bytes: u64, held: Duration) -> Cost {
        let Some(cost) = &self.plan.cost else { return Cost::default() };
        let body = cost.per_kib * undeclared_bytes as f64 / 1024.0;
        let extra = bounded(stated.requests() + body + cost.per_second * held.as_secs_f64());
        // One outlier must not price the calls that follow it.
        let sample = |usual: u64| extra.thousandths().min(4 * usual + 32 * Cost::ONE.thousandths());
        self.usual_extra.update(Relaxed, Relaxed, |usual| (usual * 7 + sample(usual)) / 8);
        extra
    }
}
