//! A gRPC channel to the operator, over TLS that trusts only the operator's own CA.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::BoxFuture;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::body::Body;
use tonic::codegen::Service;
use weir_protocol::MAX_PUSH_BYTES;
use weir_protocol::bootstrap::Operator;
use weir_protocol::wire::control_client::ControlClient;

/// A silent operator is given up after twice this.
const PING_EVERY: Duration = Duration::from_secs(4);
/// A replica that is cut off stays in the Service, and the next try may well reach the other.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(800);

pub struct Connector {
    tls: TlsConnector,
    server_name: ServerName<'static>,
}

pub struct Channel(http2::SendRequest<Body>);

impl Connector {
    pub fn new(operator: &Operator) -> Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(operator.ca.as_bytes()) {
            roots.add(certificate.context("reading the operator's CA")?)?;
        }
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is what kube uses"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = rustls::ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self {
            tls: Arc::new(config).into(),
            server_name: operator.server_name.clone().try_into()?,
        })
    }

    pub async fn connect(&self, address: &str) -> Result<ControlClient<Channel>> {
        let addresses: Vec<_> = lookup_host(address).await?.collect();
        let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(&*addresses))
            .await
            .context("connecting")??;
        socket.set_nodelay(true)?;
        let socket = self.tls.connect(self.server_name.clone(), socket).await?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY)
            .handshake(TokioIo::new(socket))
            .await?;
        tokio::spawn(connection);
        let origin = format!("https://{}", self.server_name.to_str()).parse()?;
        let client = ControlClient::with_origin(Channel(sender), origin);
        Ok(client.max_decoding_message_size(MAX_PUSH_BYTES))
    }
}

impl Service<http::Request<Body>> for Channel {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}
