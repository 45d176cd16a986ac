//! The operator's own CA, the leaf that it serves, and listeners that use it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use futures::TryFutureExt;
use futures::future::BoxFuture;
use hyper::body::{Body, Incoming};
use hyper::service::Service;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa};
use rcgen::{Issuer, KeyPair, KeyUsagePurpose};
use ring::hmac;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use time::OffsetDateTime;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};
use weir_protocol::SigningKey;

use crate::room::Room;

/// Pods hold the CA for as long as they live, so it must outlive them all.
const CA_LIFETIME: time::Duration = time::Duration::days(20 * 365);
const LEAF_LIFETIME: time::Duration = time::Duration::days(30);
const CLOCK_SKEW: time::Duration = time::Duration::hours(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(10);
/// On the control port, and on each that only the API server needs.
const MAX_CONNECTIONS: usize = 30_000;
pub(crate) const MAX_API_CONNECTIONS: usize = 1024;

/// Both parts are PEM.
#[derive(Clone, PartialEq)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

fn parameters(names: Vec<String>, lifetime: time::Duration) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.not_before = OffsetDateTime::now_utc() - CLOCK_SKEW;
    parameters.not_after = OffsetDateTime::now_utc() + lifetime;
    Ok(parameters)
}

impl Authority {
    pub fn generate() -> Result<Self> {
        let mut parameters = parameters(Vec::new(), CA_LIFETIME)?;
        parameters.distinguished_name.push(DnType::CommonName, "Weir CA");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        Ok(Self { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    fn issue(&self, server_name: &str) -> Result<CertifiedKey> {
        let key = KeyPair::from_pem(&self.key).context("reading the CA's key")?;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, key).context("reading the CA")?;
        let mut parameters = parameters(vec![server_name.into()], LEAF_LIFETIME)?;
        parameters.distinguished_name.push(DnType::CommonName, "Weir operator");
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let leaf = parameters.signed_by(&key, &issuer)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        Ok(CertifiedKey::from_der(vec![leaf.der().clone()], key.into(), &provider())?)
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is what kube uses")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn config(
    leaf: &Arc<CertifiedKey>,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(leaf.clone())));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// What new handshakes are served with. A leaf's key never leaves the process.
#[derive(Default)]
pub struct Identity {
    issued: ArcSwapOption<Issued>,
    ca: watch::Sender<String>,
}

struct Issued {
    ca: String,
    leaf: Arc<CertifiedKey>,
    config: Arc<ServerConfig>,
    root_key: hmac::Key,
}

impl Identity {
    pub fn renew(&self, authority: &Authority, server_name: &str) -> Result<()> {
        let leaf = Arc::new(authority.issue(server_name)?);
        let config = config(&leaf, WebPkiClientVerifier::no_client_auth())?;
        let root_key = hmac::Key::new(hmac::HMAC_SHA256, authority.key.trim().as_bytes());
        self.issued.store(Some(Arc::new(Issued {
            ca: authority.certificate.clone(),
            leaf,
            config,
            root_key,
        })));
        self.ca.send_if_modified(|ca| std::mem::replace(ca, authority.certificate.clone()) != *ca);
        Ok(())
    }

    pub(crate) fn config(&self) -> Option<Arc<ServerConfig>> {
        self.issued.load().as_ref().map(|issued| issued.config.clone())
    }

    /// For a port whose clients show certificates.
    pub(crate) fn config_for(
        &self,
        clients: Arc<dyn ClientCertVerifier>,
    ) -> Option<Arc<ServerConfig>> {
        config(&self.issued.load().as_ref()?.leaf, clients).ok()
    }

    pub(crate) fn watch_ca(&self) -> watch::Receiver<String> {
        self.ca.subscribe()
    }

    /// From the CA's key, so that every replica agrees on it and nothing more is stored.
    fn derive(&self, purpose: &str) -> Option<String> {
        let tag = hmac::sign(&self.issued.load().as_ref()?.root_key, purpose.as_bytes());
        Some(tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn signing_key(&self, policy_uid: &str) -> Option<SigningKey> {
        self.derive(&format!("cookies {policy_uid}")).map(SigningKey)
    }

    /// The API server shows a webhook no certificate, so a path that only it is told stands for one.
    pub(crate) fn webhook_path(&self) -> Option<String> {
        Some(format!("/admit/{}", &self.derive("webhook")?[..32]))
    }

    pub(crate) fn is_webhook_path(&self, path: &str) -> bool {
        // Comparing their tags takes a time that says nothing of the paths.
        self.webhook_path().is_some_and(|own| self.derive(&own) == self.derive(path))
    }

    /// The PEM that a client must trust.
    pub fn ca(&self) -> Option<String> {
        self.issued.load().as_ref().map(|issued| issued.ca.clone())
    }
}

/// Waits out errors, which on a listening socket mean a shortage of descriptors.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// Serves HTTP/1 and HTTP/2 over TLS, for ever.
pub(crate) async fn serve<S, B>(listener: TcpListener, identity: Arc<Identity>, service: S)
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
    B: Body<Data: Send> + Send + 'static,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    serve_each((listener, MAX_CONNECTIONS), || identity.config(), move |_, _| service.clone())
        .await;
}

/// `service` gets the address of each connection's client, and its certificate if it showed a good one.
pub(crate) async fn serve_each<S, B>(
    (listener, most): (TcpListener, usize),
    config: impl Fn() -> Option<Arc<ServerConfig>>,
    service: impl Fn(IpAddr, Option<CertificateDer<'static>>) -> S + Clone + Send + 'static,
) where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
    B: Body<Data: Send> + Send + 'static,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let mut http = Builder::new(TokioExecutor::new());
    http.http1()
        .max_buf_size(64 << 10)
        .timer(TokioTimer::new())
        .header_read_timeout(Duration::from_secs(120));
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_EVERY);
    let (http, room) = (Arc::new(http), Room::new(most));
    loop {
        let (socket, peer) = accept(&listener).await;
        let Some(config) = config() else { continue };
        let place = room.enter(peer.ip(), 1);
        let (http, service) = (http.clone(), service.clone());
        let converse = async move {
            socket.set_nodelay(true)?;
            let handshake = Box::pin(TlsAcceptor::from(config).accept(socket));
            // Boxed, since the connection's future has room for it several times over.
            let socket = Box::new(tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??);
            let certificate =
                socket.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
            let service = service(peer.ip(), certificate);
            http.serve_connection(TokioIo::new(socket), service).await
        };
        let converse = converse.map_err(move |error| debug!(%error, %peer, "connection ended"));
        // Boxed, or the task would have room for it twice.
        let converse: BoxFuture<_> = Box::pin(converse);
        tokio::spawn(async move {
            let place = place;
            place.eviction.run_until_cancelled(converse).await
        });
    }
}
