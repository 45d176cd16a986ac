//! Address lists: what a spec asks for, how a fetched one is stored, and how they join a plan.

mod formats;

use std::time::Duration;

use http::Uri;
use ipnet::IpNet;
use serde_json::Value;
use weir_plan::NetworkList;
use weir_plan::Plan;

use crate::compile::check::{at_most, require};
use crate::spec::{AddressListSpec, MAX_LISTED, ONE_ORIGIN};
use crate::{FieldError, Span, packed};

const USUAL_REFRESH: Duration = Duration::from_secs(24 * 3600);
/// An object in the cluster holds about 1.5 MiB.
const MAX_STORED_BYTES: usize = 1280 << 10;
/// In all of one plan's lists, so that it fits in one push.
pub const MAX_LISTED_IN_PLAN: usize = 250_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Written(NetworkList),
    Fetched(Download),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Download {
    pub url: Uri,
    pub refresh: Duration,
    pub ca_bundle: Option<String>,
    select: Vec<String>,
    allows_wide: bool,
}

pub fn read_list(spec: &Value) -> Result<Origin, FieldError> {
    let spec =
        serde_path_to_error::deserialize(spec).map_err(|error| FieldError::from_serde(&error));
    spec.and_then(origin).map_err(|error| error.within("spec"))
}

fn origin(spec: AddressListSpec) -> Result<Origin, FieldError> {
    let AddressListSpec { url, refresh, select, allow_wide, ca_bundle, networks } = spec;
    match (url, networks) {
        (None, Some(networks)) => {
            let unused = [
                ("refresh", refresh.is_some()),
                ("select", !select.is_empty()),
                ("caBundle", ca_bundle.is_some()),
            ];
            unused
                .into_iter()
                .try_for_each(|(field, is_set)| require(!is_set, field, "is only for a url"))?;
            at_most("networks", networks.len(), MAX_LISTED)?;
            Ok(Origin::Written(networks.iter().map(|network| network.0).collect()))
        }
        (Some(url), None) => {
            let is_plain = |url: &Uri| {
                url.scheme_str() == Some("https")
                    && url.authority().is_some_and(|it| !it.as_str().contains('@'))
            };
            let url = url.trim().parse().ok().filter(is_plain);
            let url = url.ok_or_else(|| {
                FieldError::new("url", "must be an https:// URL, with no user or password")
            })?;
            let refresh = refresh.map_or(USUAL_REFRESH, |Span(time)| time);
            require(refresh >= Duration::from_secs(1), "refresh", "must be at least 1s")?;
            let is_pem =
                ca_bundle.as_ref().is_none_or(|pem| pem.contains("-----BEGIN CERTIFICATE-----"));
            require(is_pem, "caBundle", "must be certificates as PEM text")?;
            Ok(Origin::Fetched(Download {
                url,
                refresh,
                ca_bundle,
                select,
                allows_wide: allow_wide == Some(true),
            }))
        }
        _ => Err(FieldError::new("", ONE_ORIGIN)),
    }
}

/// More than a /8 of IPv4, or a /16 of IPv6.
fn is_wide(networks: &[IpNet]) -> bool {
    let mut sums = [0.0; 2];
    for network in IpNet::aggregate(&networks.to_vec()) {
        let (family, widest) = if network.addr().is_ipv4() { (0, 8) } else { (1, 16) };
        sums[family] += 2f64.powi(widest - i32::from(network.prefix_len()));
    }
    sums.iter().any(|sum| *sum > 1.0)
}

impl Download {
    /// The list in an answer, and its stored form. An error never quotes the answer.
    pub fn accept(&self, body: &[u8]) -> Result<(NetworkList, String), String> {
        let list = NetworkList::from_iter(formats::networks(body, &self.select)?);
        if list.is_empty() {
            return Err("the answer holds no network".into());
        } else if list.len() > MAX_LISTED {
            return Err(format!("the list has {} networks; the most is {MAX_LISTED}", list.len()));
        } else if !self.allows_wide && is_wide(&list) {
            return Err("the list is wider than a /8 of IPv4 or a /16 of IPv6; if that is meant, set allowWide: true".into());
        }
        let stored = packed::pack(&list.pack()).filter(|stored| stored.len() <= MAX_STORED_BYTES);
        Ok((list, stored.ok_or("the list is too large to store in the cluster")?))
    }
}

/// Reads `status.data`.
pub fn restore(stored: &str) -> Option<NetworkList> {
    let packed = packed::unpack(stored, 17 * MAX_LISTED)?;
    NetworkList::unpack(&packed).filter(|list| list.len() <= MAX_LISTED)
}

/// Gives a plan the lists that it names, as far as `find` has them and they fit.
pub fn attach<'a>(plan: &mut Plan, find: impl Fn(&str) -> Option<&'a NetworkList>) {
    let found = plan
        .list_names()
        .into_iter()
        .filter_map(|name| Some((name.to_string(), find(name)?.clone())));
    let (mut found, mut total) = (Vec::from_iter(found), 0);
    found.sort_by_key(|(_, list)| list.len());
    found.retain(|(_, list)| {
        total += list.len();
        total <= MAX_LISTED_IN_PLAN
    });
    plan.lists = found.into_iter().collect();
}
