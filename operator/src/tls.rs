//! The operator's own CA, the leaf that it serves, and listeners that use it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use hyper::body::{Body, Incoming};
use hyper::service::Service;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa};
use rcgen::{Issuer, KeyPair, KeyUsagePurpose};
use ring::hmac;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use time::OffsetDateTime;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};
use weir_protocol::SigningKey;

/// Pods hold the CA for as long as they live, so it must outlive them all.
const CA_LIFETIME: time::Duration = time::Duration::days(20 * 365);
const LEAF_LIFETIME: time::Duration = time::Duration::days(30);
const CLOCK_SKEW: time::Duration = time::Duration::hours(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(10);
/// On each port.
const MAX_CONNECTIONS: usize = 30_000;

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

    fn issue(&self, server_name: &str) -> Result<ServerConfig> {
        let key = KeyPair::from_pem(&self.key).context("reading the CA's key")?;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, key).context("reading the CA")?;
        let mut parameters = parameters(vec![server_name.into()], LEAF_LIFETIME)?;
        parameters.distinguished_name.push(DnType::CommonName, "Weir operator");
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let leaf = parameters.signed_by(&key, &issuer)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is what kube uses"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }
}

/// What new handshakes are served with. A leaf's key never leaves the process.
#[derive(Default)]
pub struct Identity(ArcSwapOption<Issued>);

struct Issued {
    ca: String,
    config: Arc<ServerConfig>,
    root_key: hmac::Key,
}

impl Identity {
    pub fn renew(&self, authority: &Authority, server_name: &str) -> Result<()> {
        let config = Arc::new(authority.issue(server_name)?);
        let root_key = hmac::Key::new(hmac::HMAC_SHA256, authority.key.trim().as_bytes());
        self.0.store(Some(Arc::new(Issued {
            ca: authority.certificate.clone(),
            config,
            root_key,
        })));
        Ok(())
    }

    /// Derived from the CA's key, so that every replica agrees on it and nothing more is stored.
    pub fn signing_key(&self, policy_uid: &str) -> Option<SigningKey> {
        let tag = hmac::sign(
            &self.0.load().as_ref()?.root_key,
            format!("cookies {policy_uid}").as_bytes(),
        );
        Some(SigningKey(tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()))
    }

    /// The PEM that a client must trust.
    pub fn ca(&self) -> Option<String> {
        self.0.load().as_ref().map(|issued| issued.ca.clone())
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
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(120));
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_EVERY);
    let (http, room) = (Arc::new(http), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    loop {
        let (socket, peer) = accept(&listener).await;
        let (Some(issued), Ok(place)) = (identity.0.load_full(), room.clone().try_acquire_owned())
        else {
            continue;
        };
        let (http, service) = (http.clone(), service.clone());
        let converse = async move {
            let _place = place;
            socket.set_nodelay(true)?;
            let handshake = TlsAcceptor::from(issued.config.clone()).accept(socket);
            let socket = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
            http.serve_connection(TokioIo::new(socket), service).await
        };
        tokio::spawn(async move {
            if let Err(error) = converse.await {
                debug!(%error, %peer, "connection ended");
            }
        });
    }
}
