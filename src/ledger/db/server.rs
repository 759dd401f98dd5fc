//! A PostgreSQL server's address, and how the way to it is secured.

use std::{fmt, net::IpAddr, path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::{ExposeSecret, SecretString};
use tokio_postgres::config::{Config, Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::domain::Problem;

const FORM: &str = "write postgres://USER@HOST:5432/DATABASE";

#[derive(Clone)]
pub struct Server {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// Reads the URL again, if it comes from a file.
    pub current_url: Option<Arc<dyn Fn() -> SecretString + Send + Sync>>,
}

impl Server {
    /// Reads a libpq URL, which is never quoted back. A relative `sslrootcert` starts at `folder`.
    pub fn from_url(url: &str, folder: &Path, backend: CryptoProvider) -> Result<Self, Problem> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let is_about_tls =
            |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let (ours, theirs): (Vec<&str>, Vec<&str>) = query.split('&').partition(is_about_tls);
        let setting = |name: &str| {
            let mut pairs =
                ours.iter().flat_map(|pair| url::form_urlencoded::parse(pair.as_bytes()));
            pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let parsed = format!("{address}?{}", theirs.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| {
            Problem::new(format!("this is not a PostgreSQL URL: {}", causes(&error)), FORM)
        })?;
        if config.get_hosts().is_empty() {
            return Err(Problem::new("this URL names no host", FORM));
        }
        // TLS is never optional and never unverified, or whoever sits between could approve.
        let root = setting("sslrootcert");
        let uses_tls = match setting("sslmode").as_deref() {
            Some("disable") => false,
            None | Some("allow" | "prefer") => {
                root.is_some() || !config.get_hosts().iter().all(is_local)
            }
            Some("require" | "verify-ca" | "verify-full") => true,
            Some(_) => {
                return Err(Problem::new(
                    "this sslmode is not known",
                    "write verify-full, or disable",
                ));
            }
        };
        config.ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
        config.application_name("countersign");
        let roots = if uses_tls { roots(root.as_deref(), folder)? } else { RootCertStore::empty() };
        let tls = ClientConfig::builder_with_provider(backend.into())
            .with_safe_default_protocol_versions();
        let tls = tls.map_err(|error| Problem::new(error.to_string(), "report this as a bug"))?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls), current_url: None })
    }

    /// Takes up a rotated password. The rest stays, since another database would be another ledger.
    pub(super) fn renew_password(&mut self) {
        let Some(url) = self.current_url.as_ref().map(|read| read()) else { return };
        let address = url.expose_secret().split('?').next().unwrap_or_default();
        if let Some(password) =
            address.parse::<Config>().ok().as_ref().and_then(Config::get_password)
        {
            self.config.password(password);
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => write!(f, "the PostgreSQL database {database} on {host}"),
            _ => write!(f, "the PostgreSQL database {database}"),
        }
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

fn roots(file: Option<&str>, folder: &Path) -> Result<RootCertStore, Problem> {
    let certificates = match file.filter(|file| *file != "system") {
        None => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(folder.join(file))
            .and_then(Iterator::collect)
            .map_err(|error| {
                Problem::new(
                    format!("{file} cannot be read: {error}"),
                    "set sslrootcert to a PEM file of the server's CA",
                )
            })?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

/// The driver's own message names only the kind of error.
pub(super) fn causes(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
