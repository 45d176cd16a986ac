//! The parts of a plan that the proxy enforces on sockets, before there is a request to judge.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Connections {
    pub max: u32,
    pub per_ip: Option<u32>,
    /// New connections from one client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_per_ip: Option<super::TokenBucket>,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub response_timeout: Duration,
    /// Bytes a second. Zero turns it off.
    pub min_body_rate: f64,
}

impl Default for Connections {
    fn default() -> Self {
        Self {
            max: 10_000,
            // With no trusted proxy named, an ingress would be capped as if it were one client.
            per_ip: None,
            rate_per_ip: None,
            header_timeout: Duration::from_secs(10),
            // Envoy keeps an idle connection for an hour. Closing first would race it into 502s.
            idle_timeout: Duration::from_secs(65 * 60),
            response_timeout: Duration::from_secs(300),
            min_body_rate: 500.0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProxyProtocol {
    #[default]
    Disabled,
    Required,
}
