//! libpq's TLS parameters, which the PostgreSQL client leaves to its caller.
//!
//! Unlike libpq, any mode that demands TLS also checks the certificate and the host name.

use std::sync::Arc;

use postgres::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use x509_cert::der::Decode;

use crate::{Error, Result};

pub struct Tls {
    mode: Option<String>,
    root_certificate: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Tls {
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(name).ok();
        Self {
            mode: variable("PGSSLMODE"),
            root_certificate: variable("PGSSLROOTCERT"),
            certificate: variable("PGSSLCERT"),
            key: variable("PGSSLKEY"),
        }
    }

    /// Takes a parameter of the URL, if it is about TLS.
    pub fn set(&mut self, key: &str, value: &str) -> bool {
        let slot = match key {
            "sslmode" => &mut self.mode,
            "sslrootcert" => &mut self.root_certificate,
            "sslcert" => &mut self.certificate,
            "sslkey" => &mut self.key,
            _ => return false,
        };
        *slot = Some(value.to_owned());
        true
    }

    pub fn configure(&self) -> Result<(SslMode, ClientConfig)> {
        let mode = match self.mode.as_deref() {
            Some("disable") => SslMode::Disable,
            None if self.root_certificate.is_some() => SslMode::Require,
            None | Some("allow" | "prefer") => SslMode::Prefer,
            Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(other) => {
                return Err(Error::Argument(format!(
                    "sslmode={other} is unknown; use disable, prefer, require or verify-full"
                )));
            }
        };
        crate::storage::install_tls();
        let provider = CryptoProvider::get_default()
            .expect("a provider was just installed")
            .clone();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Internal(error.to_string()))?;
        let builder = if mode == SslMode::Require {
            builder.with_root_certificates(self.roots()?)
        } else {
            let verifier = Arc::new(Opportunistic(algorithms));
            builder
                .dangerous()
                .with_custom_certificate_verifier(verifier)
        };
        let config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let secret = PrivateKeyDer::from_pem_file(key).map_err(|e| unusable(key, e))?;
                builder
                    .with_client_auth_cert(certificates(certificate)?, secret)
                    .map_err(|error| unusable(key, error))?
            }
            _ => {
                return Err(Error::Argument(
                    "give both sslcert and sslkey, or neither".into(),
                ));
            }
        };
        Ok((mode, config))
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.root_certificate.as_deref() {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => certificates(path)?,
        });
        Ok(roots)
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(path, error))
}

fn unusable(path: &str, error: impl std::fmt::Display) -> Error {
    Error::Argument(format!(
        "cannot use {path} for the metastore's TLS: {error}"
    ))
}

/// For `sslmode=prefer`, which would also accept plain text: refusing an unknown certificate there
/// would protect nothing, and would lock out every server that has a self-signed one.
#[derive(Debug)]
struct Opportunistic(WebPkiSupportedAlgorithms);

impl Opportunistic {
    /// Checks that the server has the certificate's key, which channel binding relies on. rustls's
    /// own check cannot read version 1 certificates, which PostgreSQL's manual has users make.
    fn verify_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let certificate = x509_cert::Certificate::from_der(certificate)
            .map_err(|_| CertificateError::BadEncoding)?;
        let key = certificate
            .tbs_certificate
            .subject_public_key_info
            .subject_public_key;
        let is_valid = (self.0.mapping.iter())
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|one| {
                one.verify_signature(key.raw_bytes(), message, signed.signature())
                    .is_ok()
            });
        match is_valid {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }
}

impl ServerCertVerifier for Opportunistic {
    fn verify_server_cert(
        &self,
        _end_entity: &CertificateDer,
        _intermediates: &[CertificateDer],
        _server_name: &ServerName,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
