//! The Kubernetes edge: wires the fleet to watches, the webhook, the Lease and status.

mod admin;
mod certificates;
mod cpu;
mod demand;
mod external;
mod lease;
mod namespaces;
mod objects;
mod publish;
mod reply;
mod review;
mod watch;
mod webhook;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Client;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::info;

use self::admin::Admin;
use self::certificates::Certificates;
use self::demand::Demands;
use self::lease::Elector;
use self::publish::Publisher;
use self::review::TokenReviewer;
use self::webhook::Webhook;
use crate::command::Options;
use crate::control::Server;
use crate::download::keep_lists_fresh;
use crate::fleet::Fleet;
use crate::tls::Identity;

/// The API server may go on sending admission requests here until endpoints have caught up.
const LINGER: Duration = Duration::from_secs(3);
/// For any one call to the API server.
const API_TIMEOUT: Duration = Duration::from_secs(5);

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(API_TIMEOUT, request).await.context("the API server is silent")??)
}

async fn listen(port: u16) -> Result<TcpListener> {
    let either_family =
        [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind::<&[SocketAddr]>(&either_family).await.with_context(|| format!("port {port}"))
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let client = Client::try_default().await.context("connecting to the API server")?;
    let options = Arc::new(options);
    let elector = Elector::new(&client, &options);
    let mut tasks = JoinSet::new();
    tokio::select! {
        result = serve(client, options, elector.clone(), &mut tasks) => return result,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping");
    elector.resign().await;
    tokio::time::sleep(LINGER).await;
    Ok(())
}

async fn serve(
    client: Client,
    options: Arc<Options>,
    elector: Arc<Elector>,
    tasks: &mut JoinSet<()>,
) -> Result<()> {
    let fleet = Arc::new(Mutex::new(Fleet::default()));
    let identity = Arc::new(Identity::default());
    let server_name = format!("{}.{}.svc", options.name, options.namespace);
    let role = elector.role();
    let demands =
        Demands { fleet: fleet.clone(), role: role.clone(), admin_port: options.admin_port };
    let admin = Arc::new(Admin::new(demands.clone()));
    tasks.spawn(admin.clone().serve(listen(options.admin_port).await?));

    // A fleet that knows half of the policies would lift the other half's limits.
    admin.set_pending(Some("listing policies, pods and Services"));
    watch::start(&client, &fleet, tasks).await;

    let webhook = Webhook::new(&client, &fleet, &identity, &options, &server_name);
    tasks.spawn(webhook.serve(listen(options.webhook_port).await?));
    let authenticator = Arc::new(TokenReviewer::new(&client));
    let control = Server {
        fleet: fleet.clone(),
        authenticator,
        role: role.clone(),
        identity: identity.clone(),
    };
    tasks.spawn(control.serve(listen(options.control_port).await?));

    if let Some(port) = options.external_metrics_port {
        tasks.spawn(external::serve(
            listen(port).await?,
            client.clone(),
            identity.clone(),
            demands,
        ));
    }

    admin.set_pending(Some("setting up certificates"));
    let mut certificates = Certificates::new(&client, &options, identity, server_name);
    certificates.establish().await;
    tasks.spawn(certificates.maintain());
    tasks.spawn(elector.campaign());
    tasks.spawn(keep_lists_fresh(fleet.clone(), role.clone()));
    tasks.spawn(cpu::follow(client.clone(), fleet.clone(), role.clone()));
    tasks.spawn(Publisher::new(client, fleet, &options, admin.retunes()).run(role));
    admin.set_pending(None);
    info!(version = env!("CARGO_PKG_VERSION"), "ready");
    bail!("a task ended: {:?}", tasks.join_next().await)
}
