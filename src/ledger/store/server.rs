//! A PostgreSQL server's address, as libpq and the managed services write it.

use std::{fmt, net::IpAddr, path::Path, sync::Arc};

use secrecy::{ExposeSecret, SecretString};
use tokio_postgres::config::{ChannelBinding, Config, Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{Files, Verify, connector};
use crate::domain::Problem;

const FORM: &str = "write postgres://USER@HOST:5432/DATABASE";
/// The driver does not know these. The first five are read here, and the rest are for other drivers.
const NOT_FOR_THE_DRIVER: [&str; 13] = [
    "sslmode",
    "ssl",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "sslsni",
    "sslaccept",
    "gssencmode",
    "uselibpqcompat",
    "pgbouncer",
    "supa",
    "connection_limit",
    "pool_timeout",
];

#[derive(Clone)]
pub struct Server {
    /// One for each host in the URL, so that each gets its own time to answer.
    pub(super) hosts: Vec<Config>,
    pub(super) tls: MakeRustlsConnect,
    /// This checks no certificate. It is for a URL that does not ask for that, and names no issuer.
    unverified: Option<MakeRustlsConnect>,
    /// Reads the URL again, if it comes from a file.
    pub current_url: Option<Arc<dyn Fn() -> SecretString + Send + Sync>>,
}

impl Server {
    /// Reads a URL, which is never quoted back. Relative paths in it start at `folder`.
    pub fn from_url(url: &str, folder: &Path) -> Result<Self, Problem> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let setting = |name: &str| {
            let mut pairs = url::form_urlencoded::parse(query.as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let known = query
            .split('&')
            .filter(|pair| !NOT_FOR_THE_DRIVER.contains(&pair.split('=').next().unwrap_or(pair)));
        let mut hosts = each_host(address, &Vec::from_iter(known).join("&"))?;
        let files = Files {
            folder,
            root: setting("sslrootcert"),
            identity: setting("sslcert").zip(setting("sslkey")),
        };
        let is_remote = !hosts.iter().flat_map(Config::get_hosts).all(is_local);
        let mode = setting("sslmode")
            .or(setting("ssl").filter(|it| it == "true").map(|_| "require".to_owned()));
        let verify = match mode.as_deref() {
            Some("disable") => Verify::Nothing,
            None | Some("allow" | "prefer") if !is_remote && files.root.is_none() => {
                Verify::Nothing
            }
            Some("verify-ca") if files.root.as_ref().is_some_and(|it| it != "system") => {
                Verify::Issuer
            }
            None
            | Some("allow" | "prefer" | "require" | "no-verify" | "verify-ca" | "verify-full") => {
                Verify::IssuerAndName
            }
            Some(_) => {
                return Err(Problem::new(
                    "this sslmode is not known",
                    "write verify-full, or disable",
                ));
            }
        };
        let has_standbys = hosts.len() > 1;
        for host in &mut hosts {
            host.ssl_mode(if verify == Verify::Nothing {
                SslMode::Disable
            } else {
                SslMode::Require
            });
            host.application_name("countersign");
            if has_standbys {
                host.target_session_attrs(TargetSessionAttrs::ReadWrite);
            }
        }
        let may_bind = verify != Verify::Nothing
            && files.root.is_none()
            && !mode.is_some_and(|it| it.starts_with("verify"));
        let unverified = may_bind.then(|| connector(Verify::Nothing, &files)).transpose()?;
        Ok(Self { hosts, tls: connector(verify, &files)?, unverified, current_url: None })
    }

    /// The way to a host whose certificate has an issuer that we do not know. With channel binding,
    /// the server proves that it has our password and is the one that showed the certificate.
    pub(super) fn by_password(&self, host: &Config) -> Option<(Config, MakeRustlsConnect)> {
        Some((
            host.clone().channel_binding(ChannelBinding::Require).clone(),
            self.unverified.clone()?,
        ))
    }

    pub(super) fn identity(&self) -> String {
        let describe = |host: &Config| {
            let database = host.get_dbname().or(host.get_user());
            let options = host.get_options();
            format!("{:?} {:?} {database:?} {options:?}", host.get_hosts(), host.get_ports())
        };
        self.hosts.iter().map(describe).collect()
    }

    /// Takes up a rotated password. The rest stays, since another database would be another ledger.
    pub(super) fn renew_password(&mut self) {
        let Some(url) = self.current_url.as_ref().map(|read| read()) else { return };
        let address = url.expose_secret().split('?').next().unwrap_or_default();
        if let Some(password) =
            address.parse::<Config>().ok().as_ref().and_then(Config::get_password)
        {
            self.hosts.iter_mut().for_each(|host| _ = host.password(password));
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.hosts.first();
        let database = first.and_then(|it| it.get_dbname().or(it.get_user())).unwrap_or_default();
        match first.and_then(|it| it.get_hosts().first()) {
            Some(Host::Tcp(host)) => write!(f, "the PostgreSQL database {database} on {host}"),
            _ => write!(f, "the PostgreSQL database {database}"),
        }
    }
}

fn each_host(address: &str, query: &str) -> Result<Vec<Config>, Problem> {
    let (start, rest) = address
        .split_at(address.find('@').or(address.find("//").map(|at| at + 1)).map_or(0, |at| at + 1));
    let (hosts, database) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let parse = |host| match format!("{start}{host}{database}?{query}").parse::<Config>() {
        Ok(config) if config.get_hosts().is_empty() => {
            Err(Problem::new("this URL names no host", FORM))
        }
        parsed => parsed.map_err(|it| {
            Problem::new(format!("this is not a PostgreSQL URL: {}", causes(&it)), FORM)
        }),
    };
    hosts.split(',').map(parse).collect()
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

/// The driver's own message names only the kind of error.
pub(super) fn causes(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
