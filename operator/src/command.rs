//! The `weir-operator` command line. The chart sets all of it.

use std::net::IpAddr;
use std::process::ExitCode;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::inject::Defaults;

/// Watches RateLimitPolicy objects, injects sidecars, and retunes them.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The name of the operator's Service, Secret, Lease and webhook configuration
    #[arg(long)]
    pub(crate) name: String,
    #[arg(long, env = "WEIR_NAMESPACE")]
    pub(crate) namespace: String,
    #[arg(long, env = "WEIR_POD_NAME")]
    pub(crate) pod_name: String,
    #[arg(long, env = "WEIR_POD_IP")]
    pub(crate) pod_ip: IpAddr,
    /// For admission requests from the API server
    #[arg(long, default_value_t = 9443)]
    pub(crate) webhook_port: u16,
    /// For sidecars. The Service must use the same number
    #[arg(long, default_value_t = 9444)]
    pub(crate) control_port: u16,
    /// Serves /metrics, /ready and /live
    #[arg(long, default_value_t = 9090)]
    pub(crate) admin_port: u16,
    /// Serves external.metrics.k8s.io to the API server. Off when absent
    #[arg(long)]
    pub(crate) external_metrics_port: Option<u16>,
    /// The chart's settings for injected sidecars, as JSON
    #[arg(long, env = "WEIR_SIDECAR", value_parser = |text: &str| serde_json::from_str::<Defaults>(text))]
    pub(crate) sidecar: Defaults,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info", env = "WEIR_LOG")]
    log_level: Level,
}

pub fn main() -> ExitCode {
    let options = Options::parse();
    let ours = Targets::new().with_default(Level::WARN).with_target("weir", options.log_level);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(ours)
        .init();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    match runtime.map_err(Into::into).and_then(|rt| rt.block_on(crate::cluster::run(options))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
