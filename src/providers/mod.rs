//! Builds each configured upstream. Providers' names appear here and below, never in the gate.

pub mod node;
pub mod paypal;

use std::{collections::HashMap, sync::Arc};

use reqwest::header::{HeaderName, HeaderValue};
use secrecy::ExposeSecret;

use self::node::Toolchain;
use crate::{
    call::Realm,
    config::{Config, ConfigError, UpstreamConfig},
    gate::{Provider, Upstream, UpstreamSettings},
    problem::Problem,
    upstream::{Children, Endpoint, Launcher, McpUpstream, Program},
    written::Period,
};

const DEFAULT_TIMEOUT: Period = Period::seconds(30);

/// An upstream whose secrets have been read, and which has not been started.
pub struct Plan {
    pub settings: UpstreamSettings,
    pub provider: Option<Arc<dyn Provider>>,
    launcher: Arc<dyn Launcher>,
}

impl Plan {
    pub fn all(config: &Config, toolchain: &Toolchain) -> Result<Vec<Self>, ConfigError> {
        config.upstreams.iter().map(|upstream| Self::new(config, upstream, toolchain)).collect()
    }

    pub fn start(self, children: &Children) -> Arc<dyn Upstream> {
        McpUpstream::spawn(self.settings, self.launcher, self.provider, children)
    }

    fn new(
        config: &Config,
        upstream: &UpstreamConfig,
        toolchain: &Toolchain,
    ) -> Result<Self, ConfigError> {
        let table = &upstream.table;
        let program = program(config, upstream, toolchain)?;
        let mut settings = UpstreamSettings {
            name: upstream.name.clone(),
            prefix: table.prefix.clone(),
            profile: upstream.profile.clone(),
            realm: Realm {
                environment: upstream.environment(),
                account: table.account.clone().unwrap_or_default(),
            },
            timeout: table.timeout.unwrap_or(DEFAULT_TIMEOUT),
            keyed: false,
            pins: table.pins.unwrap_or(true),
            require_idempotency_key: table.require_idempotency_key,
        };
        if upstream.profile.provider.is_none() {
            let endpoint = match &table.url {
                Some(url) => Endpoint::Http(url.clone(), headers(config, upstream)?),
                None => Endpoint::Program(program),
            };
            return Ok(Self { settings, provider: None, launcher: Arc::new(endpoint) });
        }
        let api = Arc::new(paypal::Api::new(config, upstream)?);
        settings.realm.account = api.account();
        settings.keyed = table.command.is_none();
        let bundled = settings.keyed.then(|| toolchain.clone());
        Ok(Self {
            settings,
            provider: Some(api.clone()),
            launcher: Arc::new(paypal::Server { api, program, bundled }),
        })
    }
}

/// The configured command and environment. The command is empty where a provider brings its own.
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
    let bearer = table.bearer_token.iter().map(|token| ("authorization", "Bearer ", &token.0));
    let mut headers = HashMap::new();
    for (name, scheme, setting) in
        table.headers.iter().map(|(name, setting)| (name.as_str(), "", setting)).chain(bearer)
    {
        let keys = [
            "upstreams",
            &upstream.name,
            if scheme.is_empty() { "headers" } else { "bearer_token" },
            name,
        ];
        let value = HeaderValue::from_str(&format!(
            "{scheme}{}",
            config.read(&keys, setting)?.expose_secret()
        ));
        let (Ok(name), Ok(mut value)) = (name.parse::<HeaderName>(), value) else {
            return Err(config.source.error_at(
                &keys,
                &Problem::new("this is not a valid HTTP header", "use one line of ASCII"),
            ));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}
