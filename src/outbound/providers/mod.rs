//! Builds each configured upstream. Providers' names appear here and below, never in the gate.

mod built_in;
mod lithic;
pub mod node;
pub mod paypal;
mod rest;

use std::{collections::HashMap, sync::Arc};

use reqwest::header::{HeaderName, HeaderValue};
use secrecy::ExposeSecret;

use self::{built_in::BuiltIn, node::Toolchain, paypal::payouts};
use crate::config::{Config, ConfigError, Setting, UpstreamConfig};
use crate::domain::{Account, Period, Problem};
use crate::gate::{Provider, Upstream, UpstreamSettings};
use crate::ledger::Ledger;
use crate::outbound::upstream::{Children, Endpoint, Launcher, McpUpstream, Program};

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
        let program = program(config, upstream, toolchain)?;
        Ok(match upstream.profile.provider.as_deref() {
            None => {
                let endpoint = match &table.url {
                    Some(url) => Endpoint::Http(url.clone(), headers(config, upstream)?),
                    None => Endpoint::Program(program),
                };
                Self::Server { settings, provider: None, launcher: Arc::new(endpoint) }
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
                let api = Arc::new(paypal::Api::new(config, upstream)?);
                settings.account.id = api.account();
                settings.keyed = table.command.is_none();
                let bundled = settings.keyed.then(|| toolchain.clone());
                let launcher = Arc::new(paypal::Server { api: api.clone(), program, bundled });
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
        require_idempotency_key: table.require_idempotency_key,
    }
}

/// Reads the command and its environment. The command is empty if the provider brings its own.
fn program(
    config: &Config,
    upstream: &UpstreamConfig,
    toolchain: &Toolchain,
) -> Result<Program, ConfigError> {
    let mut words = upstream.table.command.iter().flatten();
    let path = match words.next() {
        Some(path) if path.contains('/') => config.folder.join(path).into(),
        path => path.cloned().unwrap_or_default().into(),
    };
    let (arguments, folder) = (words.map(Into::into).collect(), config.folder.clone());
    let mut program =
        Program { path, arguments, folder, env: toolchain.path_variable(), secrets: Vec::new() };
    for (name, setting) in &upstream.table.env {
        let value = config.read(&["upstreams", &upstream.name, "env", name], setting)?;
        if setting.is_secret() {
            program.secrets.push((name.clone(), value));
        } else {
            program.env.push((name.clone(), value.expose_secret().into()));
        }
    }
    Ok(program)
}

fn headers(
    config: &Config,
    upstream: &UpstreamConfig,
) -> Result<HashMap<HeaderName, HeaderValue>, ConfigError> {
    let table = &upstream.table;
    let mut headers = HashMap::new();
    let mut add = |keys: &[&str], name: &str, scheme: &str, setting: &Setting| {
        let keys = [&["upstreams", &upstream.name], keys].concat();
        let value = format!("{scheme}{}", config.read(&keys, setting)?.expose_secret());
        let (Ok(name), Ok(mut value)) = (name.parse::<HeaderName>(), HeaderValue::from_str(&value))
        else {
            let problem = Problem::new("this is not a valid HTTP header", "use one line of ASCII");
            return Err(config.source.error_at(&keys, &problem));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
        Ok(())
    };
    for (name, setting) in &table.headers {
        add(&["headers", name], name, "", setting)?;
    }
    if let Some(token) = &table.bearer_token {
        add(&["bearer_token"], "authorization", "Bearer ", &token.0)?;
    }
    Ok(headers)
}
