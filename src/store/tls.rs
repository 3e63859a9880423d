//! Whom to trust over TLS, for the stores and for the upstream.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

/// Those in the CA file or, failing that, the system's. `option` is how the user names such a file.
pub fn roots(ca: Option<&Path>, option: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(ca) = ca {
        certificates(ca)?
            .into_iter()
            .try_for_each(|it| roots.add(it))
            .with_context(|| format!("bad certificate in {}", ca.display()))?;
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "this system has no root certificates; name a file of them with {option}");
    }
    Ok(roots)
}

/// Trusts the CA file or, failing that and only if they are `needed`, the system's roots.
pub fn client(ca: Option<&Path>, needed: bool, option: &str) -> Result<ClientConfig> {
    let roots = if ca.is_some() || needed { roots(ca, option)? } else { RootCertStore::empty() };
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    Ok(config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}
