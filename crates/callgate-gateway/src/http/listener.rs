//! What the listeners share: accepting a bounded number of connections, and TLS with a certificate that may change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::stall::Watched;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How often, at most, the certificate's files are read again.
const REREAD: Duration = Duration::from_secs(1);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Tls>,
}

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

#[derive(Debug)]
struct Certificate {
    files: [PathBuf; 2],
    /// With when the files were last read, and what was wrong with them.
    current: Mutex<(Arc<CertifiedKey>, Instant, Option<String>)>,
}

impl Listener {
    /// Where a client finds it.
    pub fn url(&self) -> std::io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.socket.local_addr()?))
    }

    /// Never ends. Connections beyond `most` wait in the system's backlog.
    pub async fn accept<F>(
        &self,
        most: usize,
        tasks: &mut JoinSet<()>,
        serve: impl Fn(Box<dyn Stream>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        let places = Arc::new(Semaphore::new(most));
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            while tasks.try_join_next().is_some() {}
            let stream = match self.socket.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!("a connection could not be accepted: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            drop(stream.set_nodelay(true));
            let (stream, tls, serve) = (Watched::new(stream), self.tls.clone(), serve.clone());
            tasks.spawn(async move {
                let stream: Box<dyn Stream> = match tls {
                    None => Box::new(stream),
                    Some(Tls(tls)) => match Box::pin(tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream))).await
                    {
                        Ok(Ok(stream)) => Box::new(stream),
                        _ => return,
                    },
                };
                serve(stream).await;
                drop(place);
            });
        }
    }
}

impl Tls {
    pub fn new(chain: &Path, key: &Path) -> Result<Self, String> {
        let files = [chain.to_owned(), key.to_owned()];
        let certificate = Certificate { current: Mutex::new((read(&files)?, Instant::now(), None)), files };
        let builder =
            rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(certificate));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

impl ResolvesServerCert for Certificate {
    /// A pair that is half-written, or does not match, leaves the last good one in use.
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (key, read_at, known) = &mut *self.current.lock();
        if read_at.elapsed() > REREAD {
            let fault = read(&self.files).map(|fresh| *key = fresh).err();
            if let Some(fault) = fault.as_ref().filter(|_| fault != *known) {
                tracing::warn!("the old certificate stays in use: {fault}");
            }
            (*read_at, *known) = (Instant::now(), fault);
        }
        Some(Arc::clone(key))
    }
}

fn read([chain, key]: &[PathBuf; 2]) -> Result<Arc<CertifiedKey>, String> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.map_err(|error| format!("cannot read {}: {error}", chain.display()))?;
    if certificates.is_empty() {
        return Err(format!("{} holds no certificate in PEM form", chain.display()));
    }
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("cannot read a key from {}: {error}", key.display()))?;
    let pair = CertifiedKey::from_der(certificates, secret, &rustls::crypto::aws_lc_rs::default_provider());
    pair.map(Arc::new).map_err(|error| format!("{} is not the key of {}: {error}", key.display(), chain.display()))
}
