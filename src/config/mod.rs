//! Reads `gateway.toml`.

mod channels;
mod secret;
mod source;
mod upstream;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

pub use self::{
    channels::{ChannelTables, ChatTable, WebhookTable},
    secret::{Secret, Setting},
    source::{ConfigError, Source},
    upstream::{UpstreamConfig, is_plain_name},
};
use crate::{
    audit::AuditKey,
    call::Environment,
    policy::{
        ApprovalSettings, Approver, Budget, Inventory, Limits, Lint, Payee, Policy, Rule, Verdict,
    },
    problem::Problem,
    written::Period,
};

/// What `init` writes.
pub const STARTER: &str = include_str!("../../gateway.toml");
const KEY_VARIABLE: &str = "COUNTERSIGN_AUDIT_KEY";
const MIN_KEY_BYTES: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    store: StoreTable,
    audit: AuditTable,
    http: HttpTable,
    upstreams: BTreeMap<String, upstream::UpstreamTable>,
    rules: Vec<Rule>,
    budgets: Vec<Budget>,
    limits: Limits,
    approval: ApprovalSettings,
    approvers: Vec<Approver>,
    payees: Vec<Payee>,
    channels: ChannelTables,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreTable {
    url: String,
    /// How long a silent gateway is still taken to be alive.
    pub lease: Period,
}

impl Default for StoreTable {
    fn default() -> Self {
        Self { url: "countersign.db".to_owned(), lease: Period::seconds(15) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AuditTable {
    key: Option<Secret>,
}

/// What `serve --http` accepts besides loopback.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpTable {
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub source: Source,
    /// Where relative paths start.
    pub folder: PathBuf,
    pub store: StoreTable,
    audit: AuditTable,
    pub http: HttpTable,
    pub upstreams: Vec<UpstreamConfig>,
    pub channels: ChannelTables,
    pub policy: Arc<Policy>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        if !path.exists() {
            let fix = "run `countersign init` to write one, or name yours with --config";
            return Err(Problem::new(format!("there is no {}", path.display()), fix).into());
        }
        Self::from_source(Source::read(path)?)
    }

    /// Only what it takes to reach the ledger, from a file that may be broken elsewhere.
    pub fn load_ledger_tables(path: &Path) -> Result<Self, ConfigError> {
        let (source, mut is_wanted) = (Source::read(path)?, false);
        let wanted_or_blank = |line| {
            if let Some(table) = str::trim_start(line).strip_prefix('[') {
                is_wanted =
                    ["store", "audit"].iter().any(|name| table.trim_start().starts_with(name));
            }
            if is_wanted { line } else { "" }
        };
        let text = source.text.lines().map(wanted_or_blank).collect::<Vec<_>>().join("\n");
        Self::unchecked(Source { text, ..source })
    }

    pub fn from_source(source: Source) -> Result<Self, ConfigError> {
        let config = Self::unchecked(source)?;
        config.validate().map(|()| config)
    }

    fn unchecked(source: Source) -> Result<Self, ConfigError> {
        let file: File = source.parse()?;
        let path = std::path::absolute(&source.path).unwrap_or_else(|_| source.path.clone());
        let folder = path.parent().map(Path::to_owned).unwrap_or_default();
        let upstreams = file
            .upstreams
            .into_iter()
            .map(|(name, table)| UpstreamConfig::new(name, table, &source, &folder));
        let upstreams = upstreams.collect::<Result<Vec<_>, _>>()?;
        let strict = upstreams.iter().filter(|it| it.table.unmatched == Some(Verdict::Refuse));
        let policy = Arc::new(Policy {
            limits: file.limits,
            approval: file.approval,
            channels: file.channels.names(),
            bots: file.channels.bots(),
            approvers: file.approvers,
            payees: file.payees,
            strict_upstreams: strict.map(|it| it.name.clone()).collect(),
            ..Policy::new(source.text.clone(), file.rules, file.budgets)
        });
        let (store, audit, channels) = (file.store, file.audit, file.channels);
        Ok(Self { source, folder, store, audit, http: file.http, upstreams, channels, policy })
    }

    pub fn ledger_path(&self) -> PathBuf {
        self.folder.join(&self.store.url)
    }

    /// Reads the setting that stands at `keys`.
    pub fn read(&self, keys: &[&str], setting: &Setting) -> Result<SecretString, ConfigError> {
        setting.read(&self.folder).map_err(|problem| self.source.error_at(keys, &problem))
    }

    pub fn audit_key(&self) -> Result<Option<AuditKey>, ConfigError> {
        match &self.audit.key {
            Some(Secret(setting)) => checked_key(self.read(&["audit", "key"], setting)?).map(Some),
            None => audit_key_from_environment(),
        }
    }

    /// The key that a gateway runs with. Real money is not moved without one.
    pub fn gateway_audit_key(&self) -> Result<Option<AuditKey>, ConfigError> {
        let key = self.audit_key()?;
        let live = self.upstreams.iter().find(|it| it.table.environment == Some(Environment::Live));
        if let (None, Some(live)) = (&key, live) {
            let fix = format!(
                "run `openssl rand -hex 32 > audit.key` and add key = {{ file = \"audit.key\" }} \
                 under [audit], or set {KEY_VARIABLE}"
            );
            let problem = Problem::new("a live upstream needs an audit key", fix);
            return Err(self.source.error_at(&["upstreams", &live.name, "environment"], &problem));
        }
        Ok(key)
    }

    /// The edited policy, on the channels that are running. Otherwise an edit could switch codes
    /// off, and silence its own announcement.
    pub fn policy_after_edit(&self, edited: &Self) -> Policy {
        Policy {
            channels: self.policy.channels.clone(),
            bots: self.policy.bots.clone(),
            ..Policy::clone(&edited.policy)
        }
    }

    /// The tables that an edit changes, and that a running gateway does not pick up.
    pub fn needs_restart(&self, edited: &Self) -> Vec<&'static str> {
        let upstreams = |config: &Self| {
            let settings = |it: &UpstreamConfig| {
                let mut table = it.table.clone();
                table.unmatched = None;
                (it.name.clone(), table, it.profile_text.clone())
            };
            config.upstreams.iter().map(settings).collect::<Vec<_>>()
        };
        let tables = [
            ("store", self.store != edited.store),
            ("http", self.http != edited.http),
            ("audit", self.audit != edited.audit),
            ("upstreams", upstreams(self) != upstreams(edited)),
            ("channels", self.channels != edited.channels),
        ];
        tables.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
    }

    pub fn locate(&self, lint: &Lint) -> ConfigError {
        self.source.error_at(&[lint.table, &lint.index.to_string(), lint.key], &lint.problem)
    }

    fn validate(&self) -> Result<(), ConfigError> {
        let wrong = |keys: &[&str], cause: &str, fix: &str| {
            Err(self.source.error_at(keys, &Problem::new(cause, fix)))
        };
        if self.upstreams.is_empty() {
            return wrong(
                &[],
                "there is no upstream",
                "add [upstreams.paypal] with profile = \"paypal\"",
            );
        }
        if self.store.url.contains("://") || self.store.url.trim().is_empty() {
            return wrong(
                &["store", "url"],
                "the ledger must be a SQLite file",
                "write url = \"countersign.db\"",
            );
        }
        if self.store.lease < Period::seconds(1) {
            return wrong(
                &["store", "lease"],
                "a lease this short would lapse by itself",
                "use \"1s\" or more",
            );
        }
        self.channels.validate(&self.policy.approvers, &self.source)?;
        let inventories = self
            .upstreams
            .iter()
            .map(|it| Inventory { upstream: &it.name, tools: it.known_tools() });
        self.policy.lint(&inventories.collect::<Vec<_>>()).map_err(|lint| self.locate(&lint))
    }
}

pub fn audit_key_from_environment() -> Result<Option<AuditKey>, ConfigError> {
    let value = std::env::var(KEY_VARIABLE).ok().filter(|value| !value.trim().is_empty());
    value.map(|value| checked_key(value.trim().into())).transpose()
}

fn checked_key(key: SecretString) -> Result<AuditKey, ConfigError> {
    if key.expose_secret().len() < MIN_KEY_BYTES {
        let cause = format!(
            "the audit key is shorter than {MIN_KEY_BYTES} characters, so it could be guessed"
        );
        return Err(Problem::new(cause, "make one with `openssl rand -hex 32`").into());
    }
    Ok(AuditKey(key))
}
