//! Secures the way to PostgreSQL. Whoever sat between could approve, so unless the URL turns TLS
//! off, the server has to prove who it is: by its certificate, or else by knowing our password.

use std::{path::Path, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::domain::Problem;
use crate::system::http::tls_backend;

/// What is asked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Verify {
    /// The caller must demand channel binding instead.
    Nothing,
    Issuer,
    IssuerAndName,
}

/// The files that a URL's `sslrootcert`, `sslcert` and `sslkey` name.
pub struct Files<'a> {
    pub folder: &'a Path,
    pub root: Option<String>,
    pub identity: Option<(String, String)>,
}

#[derive(Debug)]
struct Verifier {
    verify: Verify,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn connector(verify: Verify, files: &Files) -> Result<MakeRustlsConnect, Problem> {
    let (backend, mut roots) = (tls_backend(), RootCertStore::empty());
    roots.add_parsable_certificates(match files.root.as_deref() {
        _ if verify == Verify::Nothing => Vec::new(),
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(file) => files.certificates("sslrootcert", file)?,
    });
    let verifier =
        Verifier { verify, roots, algorithms: backend.signature_verification_algorithms };
    let config =
        ClientConfig::builder_with_provider(backend.into()).with_safe_default_protocol_versions();
    let config = config.map_err(|error| Problem::new(error.to_string(), "report this as a bug"))?;
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = &files.identity else {
        return Ok(MakeRustlsConnect::new(config.with_no_client_auth()));
    };
    let key = PrivateKeyDer::from_pem_file(files.folder.join(key))
        .map_err(|it| unusable("sslkey", it))?;
    let config = config.with_client_auth_cert(files.certificates("sslcert", certificate)?, key);
    config.map(MakeRustlsConnect::new).map_err(|error| unusable("sslkey", error))
}

impl Files<'_> {
    fn certificates(
        &self,
        setting: &str,
        file: &str,
    ) -> Result<Vec<CertificateDer<'static>>, Problem> {
        let certificates =
            CertificateDer::pem_file_iter(self.folder.join(file)).and_then(Iterator::collect);
        certificates.map_err(|error| unusable(setting, error))
    }
}

fn unusable(setting: &str, error: impl std::fmt::Display) -> Problem {
    Problem::new(
        format!("the file in {setting} cannot be used: {error}"),
        format!("set {setting} to a PEM file"),
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let own = ParsedCertificate::try_from(own).map_err(|_| CertificateError::BadEncoding)?;
        if self.verify >= Verify::Issuer {
            verify_server_cert_signed_by_trust_anchor(
                &own,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.verify == Verify::IssuerAndName {
            verify_server_name(&own, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
