//! Reads `[store]`, which says where the ledger is.

use std::sync::Arc;

use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{Config, ConfigError, Setting, UpstreamConfig};
use crate::domain::{Environment, Period, Problem, call::account::SIMULATOR_FILES};
use crate::ledger::{Location, Server};

const URL: [&str; 2] = ["store", "url"];

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StoreTable {
    /// A SQLite file, or a PostgreSQL URL.
    url: Setting,
    /// How long a silent gateway is still taken to be alive.
    pub lease: Period,
}

impl Default for StoreTable {
    fn default() -> Self {
        Self { url: Setting::Literal("countersign.db".to_owned()), lease: Period::seconds(15) }
    }
}

impl StoreTable {
    pub fn is_secret(&self) -> bool {
        self.url.is_secret()
    }
}

impl Config {
    pub fn location(&self) -> Result<Location, ConfigError> {
        let wrong = |problem| self.source.error_at(&URL, &problem);
        let url = self.read(&URL, &self.store.url)?;
        let url = url.expose_secret().trim();
        // A mistyped address must not become an empty ledger of its own, with no budget spent.
        let is_a_path = !url.is_empty()
            && !url.contains(['=', '@'])
            && !url.to_ascii_lowercase().starts_with("postgres:");
        let is_postgres =
            |scheme: &str| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql");
        match url.split_once("://") {
            None if is_a_path && !self.store.url.is_secret() => {
                Ok(Location::File(self.folder.join(url)))
            }
            Some((scheme, rest)) if is_postgres(scheme) => {
                let url = format!("postgres://{rest}");
                let mut server = Server::from_url(&url, &self.folder).map_err(wrong)?;
                if let Setting::File { .. } = self.store.url {
                    let url = self.secret(&URL, &self.store.url)?;
                    server.current_url = Some(Arc::new(move || url.get()));
                }
                Ok(Location::Postgres(server.into()))
            }
            _ => Err(wrong(Problem::new(
                "the ledger must be a SQLite file that is named here, or a PostgreSQL URL",
                "write \"countersign.db\", or \"postgres://USER@HOST/DATABASE\"",
            ))),
        }
    }

    pub fn live_upstream(&self) -> Option<&UpstreamConfig> {
        self.upstreams.iter().find(|upstream| upstream.environment() == Environment::Live)
    }

    /// It has no upstreams when only its ledger's tables were loaded, and may then be live.
    pub fn must_have_a_ledger(&self) -> bool {
        self.live_upstream().is_some() || self.upstreams.is_empty()
    }

    /// Whether every upstream is a built-in simulator that has no books yet.
    pub fn has_never_paid(&self) -> bool {
        let is_built_in = |upstream: &UpstreamConfig| {
            upstream.environment() == Environment::Simulator
                && upstream.profile.provider.is_some()
                && upstream.table.api_url.is_none()
                && upstream.table.url.is_none()
        };
        !self.upstreams.is_empty()
            && self.upstreams.iter().all(is_built_in)
            && SIMULATOR_FILES.iter().all(|name| !self.folder.join(name).exists())
    }

    pub(super) fn validate_store(&self) -> Result<(), ConfigError> {
        if self.store.lease < Period::seconds(1) {
            let problem =
                Problem::new("a lease this short would lapse by itself", "use \"1s\" or more");
            return Err(self.source.error_at(&["store", "lease"], &problem));
        }
        if self.store.url.is_secret() { Ok(()) } else { self.location().map(drop) }
    }
}
