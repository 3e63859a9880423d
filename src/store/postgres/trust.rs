//! `sslmode` and `sslrootcert`, with the meanings that libpq gives them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

use crate::store::tls;

const OPTION: &str = "sslrootcert";

pub fn settings(mode: Option<&str>, ca: Option<&str>) -> Result<(SslMode, ClientConfig)> {
    let is_system = ca == Some("system");
    let mode = mode.unwrap_or(if is_system { "verify-full" } else { "prefer" });
    // Anyone can have a certificate from a public root, so there only the name tells.
    ensure!(!is_system || mode == "verify-full", "sslrootcert=system needs sslmode=verify-full");
    let ca = ca.filter(|_| !is_system).map(Path::new);
    let (mode, ca) = match mode {
        "verify-full" => return Ok((SslMode::Require, with_protocol(tls::client(ca, true, OPTION)?))),
        "verify-ca" if ca.is_none() => bail!("sslmode=verify-ca needs sslrootcert"),
        "verify-ca" | "require" => (SslMode::Require, ca),
        "prefer" | "allow" => (SslMode::Prefer, ca),
        "disable" => (SslMode::Disable, None),
        _ => bail!("sslmode is one of disable, allow, prefer, require, verify-ca and verify-full"),
    };
    let roots = ca.map(|ca| tls::roots(Some(ca), OPTION)).transpose()?;
    let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
    let mut config = tls::client(None, false, OPTION)?;
    config.dangerous().set_certificate_verifier(Arc::new(AnyName { roots, algorithms }));
    Ok((mode, with_protocol(config)))
}

/// Says what to do about the certificates that libpq takes and rustls does not.
pub fn explained(error: tokio_postgres::Error) -> anyhow::Error {
    let remedy = [
        (
            "UnsupportedCertVersion",
            "the server's certificate is of X.509 version 1; issue it again with a subjectAltName",
        ),
        ("CaUsedAsEndEntity", "the server's certificate is a CA's; issue it again with basicConstraints=CA:FALSE"),
    ];
    let error = anyhow::Error::from(error);
    match remedy.into_iter().find(|(cause, _)| format!("{error:#}").contains(cause)) {
        Some((_, remedy)) => error.context(remedy),
        None => error,
    }
}

/// A server demands this of a client with `sslnegotiation=direct`.
fn with_protocol(mut config: ClientConfig) -> ClientConfig {
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    config
}

/// Takes a certificate for any name, and from any issuer if there are no roots.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            rustls::client::verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
