//! Builds each configured upstream. Providers' names appear here and below, never in the gate.

pub mod configured;
pub mod node;

use std::sync::Arc;

use self::{configured::ConfiguredServer, node::Toolchain};
use crate::config::{Config, ConfigError, UpstreamConfig};
use crate::domain::{Account, Period};
use crate::gate::{Provider, Refresher, Upstream, UpstreamSettings, inspect::CLIENT_ARGUMENTS};
use crate::ledger::Ledger;
use crate::outbound::mcp::{Children, Launcher, McpUpstream};
use crate::outbound::{
    built_in::BuiltIn,
    lithic,
    paypal::{self, payouts},
    stripe,
};

const DEFAULT_TIMEOUT: Period = Period::seconds(30);

/// An upstream whose secrets have been read, and which has not been started.
pub enum Plan {
    Server {
        settings: UpstreamSettings,
        launcher: Arc<dyn Launcher>,
        provider: Option<Arc<dyn Provider>>,
    },
    BuiltIn(Arc<dyn Upstream>),
}

impl Plan {
    pub fn all(
        config: &Config,
        toolchain: &Toolchain,
        ledger: &Ledger,
    ) -> Result<Vec<Self>, ConfigError> {
        let plan = |upstream| Self::new(config, upstream, toolchain, ledger);
        config.upstreams.iter().map(plan).collect()
    }

    pub fn refresher(plans: &[Self], ledger: &Ledger) -> Refresher {
        let providers = plans.iter().filter_map(|plan| match plan {
            Self::Server { settings, provider, .. } => Some((settings.clone(), provider.clone()?)),
            Self::BuiltIn(_) => None,
        });
        Refresher::new(ledger, providers.collect())
    }

    pub fn start(self, children: &Children) -> Arc<dyn Upstream> {
        match self {
            Self::Server { settings, launcher, provider } => {
                McpUpstream::spawn(settings, launcher, provider, children)
            }
            Self::BuiltIn(upstream) => upstream,
        }
    }

    /// Returns the provider, which can be queried without starting the upstream.
    pub fn provider(&self) -> Option<(&UpstreamSettings, &dyn Provider)> {
        match self {
            Self::Server { settings, provider, .. } => Some((settings, provider.as_deref()?)),
            Self::BuiltIn(upstream) => Some((upstream.settings(), upstream.provider()?)),
        }
    }

    fn new(
        config: &Config,
        upstream: &UpstreamConfig,
        toolchain: &Toolchain,
        ledger: &Ledger,
    ) -> Result<Self, ConfigError> {
        let (table, mut settings) = (&upstream.table, settings(upstream));
        let configured = || ConfiguredServer::new(config, upstream, toolchain);
        Ok(match upstream.provider() {
            None => Self::Server { settings, provider: None, launcher: Arc::new(configured()?) },
            Some("stripe") => {
                let api = Arc::new(stripe::Api::new(config, upstream)?);
                let launcher: Arc<dyn Launcher> = match upstream.names_its_server() {
                    true => Arc::new(configured()?),
                    false => Arc::new(stripe::SimulatedServer(api.clone())),
                };
                Self::Server { settings, provider: Some(api), launcher }
            }
            Some("lithic") => {
                let cards = lithic::Lithic::new(config, upstream, ledger)?;
                settings.account = cards.account.clone();
                Self::BuiltIn(BuiltIn::upstream(settings, lithic::TOOLS, cards))
            }
            Some("paypal-payouts") => {
                let api = paypal::Api::new(config, upstream)?;
                settings.account.id = api.account();
                let tools = payouts::Payouts { api, queries: ledger.queries.clone() };
                Self::BuiltIn(BuiltIn::upstream(settings, payouts::TOOLS, tools))
            }
            Some(_) => {
                let api = Arc::new(
                    paypal::Api::new(config, upstream)?.with_index(ledger.queries.clone()),
                );
                settings.account.id = api.account();
                settings.keyed = table.command.is_none();
                let bundled =
                    settings.keyed.then(|| paypal::Bundled::new(upstream, &api, toolchain, ledger));
                let launcher = Arc::new(paypal::Server {
                    api: api.clone(),
                    configured: configured()?,
                    bundled,
                });
                Self::Server { settings, provider: Some(api), launcher }
            }
        })
    }
}

fn settings(upstream: &UpstreamConfig) -> UpstreamSettings {
    let table = &upstream.table;
    let id = table.account.clone().unwrap_or_default();
    UpstreamSettings {
        name: upstream.name.clone(),
        prefix: table.prefix.clone(),
        profile: upstream.profile.clone(),
        account: Account { environment: upstream.environment(), id },
        timeout: table.timeout.unwrap_or(DEFAULT_TIMEOUT),
        keyed: false,
        pins: table.pins.unwrap_or(true),
        ignored_arguments: table
            .ignore_arguments
            .clone()
            .unwrap_or(CLIENT_ARGUMENTS.map(str::to_owned).into()),
        require_idempotency_key: table.require_idempotency_key,
    }
}
