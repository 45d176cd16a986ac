//! Where load may be sent, and the client that sends it.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::Uri;
use http_body_util::Empty;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

/// Requests a second, for any command.
pub(crate) const MAX_RATE: f64 = 50_000.0;

pub(crate) type Client = hyper_util::client::legacy::Client<HttpConnector, Empty<Bytes>>;

pub(crate) fn client() -> Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    builder.pool_max_idle_per_host(512).build(connector)
}

pub(crate) fn host_and_port(url: &Uri) -> (&str, u16) {
    (url.host().unwrap_or_default().trim_matches(['[', ']']), url.port_u16().unwrap_or(80))
}

/// Anything but loopback needs the user's word that it is theirs.
pub(crate) fn check(url: &Uri, is_owned: bool) -> Result<()> {
    ensure!(url.scheme_str() == Some("http"), "{url} is not an http:// URL");
    let (host, _) = host_and_port(url);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    ensure!(
        is_loopback || is_owned,
        "{host} is not loopback; if it is yours to flood, add --i-own-the-target"
    );
    Ok(())
}
