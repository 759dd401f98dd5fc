//! Reads `gateway.toml`.

mod audit;
mod channels;
mod live;
mod schema;
mod secret;
mod source;
mod store;
mod upstream;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use self::{audit::AuditTable, store::StoreTable};
pub use self::{
    audit::audit_key_from_environment,
    channels::{ChannelTables, ChatTable, WebhookTable},
    schema::schema_text,
    secret::{Reloadable, Secret, Setting},
    source::{ConfigError, Source},
    upstream::{UpstreamConfig, is_plain_name, paypal_currencies},
};
use crate::domain::{
    ApprovalSettings, Approver, Budget, Inventory, Limits, Lint, Payee, Policy, Problem, Rule,
    Verdict, Zone, oauth, policy::TaskSettings, values::calendar::TimeOfDay,
};
use crate::system::http::Address;

/// `countersign init` writes this file.
pub const STARTER: &str = include_str!("../../gateway.toml");

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct File {
    /// The shop's clock, such as "Europe/Berlin".
    time_zone: Zone,
    /// Where the shop's own systems are told what becomes of each write.
    events: Option<WebhookTable>,
    /// A daily message with the figures of the day before.
    digest: Option<DigestTable>,
    /// Where the ledger is.
    store: StoreTable,
    /// The keys of the audit log.
    audit: AuditTable,
    /// How the gateway is reached over HTTP, besides on loopback.
    http: HttpTable,
    /// The identity provider through which approvers sign in to the console.
    oidc: Option<OidcTable>,
    /// The servers behind the gateway, by name.
    upstreams: BTreeMap<String, upstream::UpstreamTable>,
    /// Every rule that matches is evaluated, and the strictest wins.
    rules: Vec<Rule>,
    /// Limits on what can leave within a rolling window.
    budgets: Vec<Budget>,
    /// Limits on each agent. "off" turns one off.
    limits: Limits,
    /// How held calls are approved, and how long they wait.
    approval: ApprovalSettings,
    /// Which agents follow a held call as an MCP task.
    tasks: TaskSettings,
    /// The people who can decide.
    approvers: Vec<Approver>,
    /// The only people whom an agent can send a payout.
    payees: Vec<Payee>,
    /// Where approvers get their codes.
    channels: ChannelTables,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DigestTable {
    /// The time of day at which it is sent, on the shop's clock.
    pub at: TimeOfDay,
}

/// The identity provider through which approvers sign in to the console.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcTable {
    /// The identity provider's address.
    pub issuer: Address,
    /// The gateway's id there.
    pub client_id: String,
    /// A public client has none, and rests on PKCE alone.
    pub client_secret: Option<Secret>,
    /// The claim that lists a person's groups, if it is not `groups`.
    pub groups_claim: Option<String>,
    /// Scopes that the provider wants before it names the groups.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// How the gateway is reached over HTTP, besides on loopback.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpTable {
    /// The address at which people reach it, for the console's links.
    pub url: Option<Address>,
    /// Further names that a request's `Host` may have.
    pub hosts: Vec<String>,
    /// The web pages that may call `/mcp`.
    pub origins: Vec<String>,
    /// The bearer token that `/metrics` asks for.
    pub metrics_token: Option<Secret>,
    /// Hosted clients can sign in, with an approver's consent.
    pub oauth: bool,
    /// The hosts from which clients' metadata documents are fetched.
    pub oauth_hosts: Option<Vec<String>>,
}

impl HttpTable {
    /// Whether requests can come from other machines, through a proxy that makes them look local.
    pub fn is_public(&self) -> bool {
        let is_local = |host: &str| {
            url::Url::parse(&format!("http://{host}")).is_ok_and(|url| oauth::is_loopback(&url))
        };
        let own = self.url.as_ref().and_then(|address| address.url().host_str());
        !own.into_iter().chain(self.hosts.iter().map(String::as_str)).all(is_local)
    }

    /// The address at which people and clients reach a listener, with no trailing slash.
    pub fn origin(&self, mut listening: SocketAddr) -> String {
        if listening.ip().is_unspecified() {
            listening.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        self.url
            .as_ref()
            .map_or(format!("http://{listening}"), |it| it.url().origin().ascii_serialization())
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub source: Source,
    /// Relative paths start from this folder.
    pub folder: PathBuf,
    pub store: StoreTable,
    pub audit: AuditTable,
    pub http: HttpTable,
    pub oidc: Option<OidcTable>,
    pub upstreams: Vec<UpstreamConfig>,
    pub channels: ChannelTables,
    pub events: Option<WebhookTable>,
    pub digest: Option<DigestTable>,
    pub policy: Arc<Policy>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        if let (false, Ok(target)) = (path.exists(), std::fs::read_link(path)) {
            let cause =
                format!("{} leads to {}, which you cannot read", path.display(), target.display());
            let service = target.parent().and_then(Path::file_name).unwrap_or_default().display();
            let fix = format!(
                "if this shop has gone live, run `{service}-admin` in place of `countersign`"
            );
            return Err(Problem::new(cause, fix).into());
        }
        if !path.exists() {
            let fix = "run `countersign init` to write one, or name yours with --config";
            return Err(Problem::new(format!("there is no {}", path.display()), fix).into());
        }
        Self::from_source(Source::read(path)?)
    }

    /// Loads only `[store]` and `[audit]`, so that a fault elsewhere does not block the ledger.
    pub fn from_ledger_tables(source: &Source) -> Result<Self, ConfigError> {
        Self::unchecked(source.ledger_tables())
    }

    pub fn from_source(source: Source) -> Result<Self, ConfigError> {
        source.check_for_passwords()?;
        let config = Self::unchecked(source)?;
        config.validate().map(|()| config)
    }

    fn unchecked(source: Source) -> Result<Self, ConfigError> {
        let file: File = source.parse()?;
        let path = std::path::absolute(&source.path).unwrap_or_else(|_| source.path.clone());
        let folder = path.parent().map(Path::to_owned).unwrap_or_default();
        let upstream = |(name, table)| UpstreamConfig::new(name, table, &source, &folder);
        let upstreams = file.upstreams.into_iter().map(upstream).collect::<Result<Vec<_>, _>>()?;
        let strict = upstreams.iter().filter(|it| it.table.unmatched == Some(Verdict::Refuse));
        let policy = Policy {
            limits: file.limits,
            time_zone: file.time_zone,
            has_events: file.events.is_some(),
            approval: file.approval,
            tasks: file.tasks,
            channels: file.channels.names(),
            bots: file.channels.bots(),
            approvers: file.approvers,
            origin: file.http.url.as_ref().map(|it| it.url().origin().ascii_serialization()),
            issuer: file.oidc.as_ref().map(|table| table.issuer.to_string()),
            payees: file.payees,
            routes: file
                .channels
                .chats()
                .flat_map(|(_, it)| &it.routes)
                .map(|it| it.above.clone())
                .collect(),
            profiles: upstreams.iter().map(|it| (it.name.clone(), it.profile.clone())).collect(),
            strict_upstreams: strict.map(|it| it.name.clone()).collect(),
            upstreams: upstreams.iter().map(|it| (it.name.clone(), it.terms())).collect(),
            ..Policy::new(file.rules, file.budgets)
        };
        let policy = Arc::new(policy.recorded());
        let (store, audit, channels) = (file.store, file.audit, file.channels);
        let (http, oidc, events, digest) = (file.http, file.oidc, file.events, file.digest);
        Ok(Self {
            source,
            folder,
            store,
            audit,
            http,
            oidc,
            upstreams,
            channels,
            events,
            digest,
            policy,
        })
    }

    /// Reads the setting at `keys`.
    pub fn read(&self, keys: &[&str], setting: &Setting) -> Result<SecretString, ConfigError> {
        setting.read(&self.folder).map_err(|problem| self.source.error_at(keys, &problem))
    }

    /// Reads and parses the setting at `keys`, so that either error points at its line.
    pub fn read_as<T>(
        &self,
        keys: &[&str],
        setting: &Setting,
        parse: impl FnOnce(&str) -> Result<T, Problem>,
    ) -> Result<T, ConfigError> {
        let text = self.read(keys, setting)?;
        parse(text.expose_secret()).map_err(|problem| self.source.error_at(keys, &problem))
    }

    /// Like `read_as`, for a value that is used for as long as the gateway runs.
    pub fn reloadable<T: Clone>(
        &self,
        keys: &[&str],
        setting: &Setting,
        parse: impl Fn(&str) -> Result<T, Problem> + Send + Sync + 'static,
    ) -> Result<Reloadable<T>, ConfigError> {
        Reloadable::read(setting, &self.folder, parse).map_err(|it| self.source.error_at(keys, &it))
    }

    pub fn secret(
        &self,
        keys: &[&str],
        setting: &Setting,
    ) -> Result<Reloadable<SecretString>, ConfigError> {
        self.reloadable(keys, setting, |text| Ok(text.into()))
    }

    pub fn metrics_token(&self) -> Result<Option<Reloadable<SecretString>>, ConfigError> {
        let Some(Secret(setting)) = &self.http.metrics_token else { return Ok(None) };
        self.secret(&["http", "metrics_token"], setting).map(Some)
    }

    /// Returns the edited policy with the running upstreams and channels. Otherwise an edit could
    /// switch codes off, and silence its own announcement.
    pub fn policy_after_edit(&self, edited: &Self) -> Policy {
        let Policy {
            channels, bots, origin, issuer, upstreams, profiles, routes, has_events, ..
        } = Policy::clone(&self.policy);
        Policy {
            channels,
            bots,
            origin,
            issuer,
            upstreams,
            profiles,
            routes,
            has_events,
            ..Policy::clone(&edited.policy)
        }
        .recorded()
    }

    /// Lists the edited tables that a running gateway does not pick up.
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
            ("oidc", self.oidc != edited.oidc),
            ("audit", self.audit != edited.audit),
            ("upstreams", upstreams(self) != upstreams(edited)),
            ("channels", self.channels != edited.channels),
            ("events", self.events != edited.events),
            ("digest", self.digest != edited.digest),
        ];
        tables.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
    }

    pub fn locate(&self, lint: &Lint) -> ConfigError {
        self.source.error_at(&[lint.table, &lint.index.to_string(), lint.key], &lint.problem)
    }

    fn validate(&self) -> Result<(), ConfigError> {
        if self.upstreams.is_empty() {
            let fix = "add [upstreams.paypal] with profile = \"paypal\"";
            return Err(self.source.error_at(&[], &Problem::new("there is no upstream", fix)));
        }
        if self.events.as_ref().is_some_and(|it| it.secret.is_none()) {
            let problem = Problem::new(
                "events are always signed",
                "add secret = { env = \"EVENTS_SECRET\" }",
            );
            return Err(self.source.error_at(&["events"], &problem));
        }
        if self.digest.is_some() && self.policy.channels.is_empty() {
            let problem = Problem::new(
                "the digest has nowhere to go",
                "set up a channel, or remove [digest]",
            );
            return Err(self.source.error_at(&["digest"], &problem));
        }
        if self.http.url.as_ref().is_some_and(|address| address.url().path() != "/") {
            let problem = Problem::new(
                "the gateway cannot be served under a path",
                "give it a host name of its own, as in \"https://countersign.example.com\"",
            );
            return Err(self.source.error_at(&["http", "url"], &problem));
        }
        if self.oidc.is_some() && self.http.url.is_none() {
            let problem = Problem::new(
                "the provider must be told where to send people back to",
                "set url under [http] to the console's address, and register URL/console/oidc there",
            );
            return Err(self.source.error_at(&["oidc"], &problem));
        }
        self.validate_store()?;
        self.channels.validate(&self.policy.approvers, &self.source)?;
        let upstreams = self.upstreams.iter();
        let inventories =
            upstreams.map(|it| Inventory { upstream: &it.name, tools: it.known_tools() });
        self.policy.lint(&inventories.collect::<Vec<_>>()).map_err(|lint| self.locate(&lint))
    }
}
