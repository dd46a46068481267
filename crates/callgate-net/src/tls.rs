//! Which certificates a server may present.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

pub fn connector(ca: Option<&Path>, with_system: bool) -> Result<TlsConnector, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted(ca, with_system)?);
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

/// A private CA takes the place of the system's, unless `with_system` is set.
pub fn trusted(ca: Option<&Path>, with_system: bool) -> Result<Vec<CertificateDer<'static>>, String> {
    let is_usable = |certificate: &CertificateDer<'_>| RootCertStore::empty().add(certificate.clone()).is_ok();
    let mut roots = Vec::new();
    if let Some(path) = ca {
        let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let certificates = certificates.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        roots.extend(certificates.into_iter().filter(is_usable));
        if roots.is_empty() {
            return Err(format!("{} holds no certificate in PEM form", path.display()));
        }
    }
    if ca.is_none() || with_system {
        // Every webhook and token request makes a client, and reading these takes milliseconds.
        static SYSTEM: OnceLock<Vec<CertificateDer<'static>>> = OnceLock::new();
        roots
            .extend_from_slice(SYSTEM.get_or_init(|| {
                rustls_native_certs::load_native_certs().certs.into_iter().filter(is_usable).collect()
            }));
    }
    if roots.is_empty() {
        return Err("this system has no trusted certificates; install its `ca-certificates` package".to_owned());
    }
    Ok(roots)
}
