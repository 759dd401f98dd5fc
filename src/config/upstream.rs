//! Reads and validates `[upstreams.NAME]`, and the profile that it names.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ConfigError, Secret, Setting, Source};
use crate::domain::{
    Currency, Environment, Glob, List, Period, Problem, Profile, ToolTraits, Verdict,
    index::FIND_TOOL, sha256,
};
use crate::system::http::Address;

const BUILT_IN_PROFILES: &[(&str, &str)] = &[
    ("paypal", include_str!("../../upstreams/paypal/profile.toml")),
    ("paypal-payouts", include_str!("../../upstreams/paypal-payouts/profile.toml")),
    ("lithic", include_str!("../../upstreams/lithic/profile.toml")),
    ("square", include_str!("../../upstreams/square/profile.toml")),
    ("stripe", include_str!("../../upstreams/stripe/profile.toml")),
];
const PROVIDERS: &[&str] = &["paypal", "paypal-payouts", "lithic", "stripe"];
const STRIPE_SERVER: &str = "https://mcp.stripe.com";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamTable {
    /// A built-in profile, such as "paypal" or "stripe", or the path of one.
    profile: Option<String>,
    /// Whether its money is real.
    pub environment: Option<Environment>,
    /// The id of a PayPal app.
    pub client_id: Option<Setting>,
    /// The secret of a PayPal app.
    pub client_secret: Option<Secret>,
    /// Lithic's API key.
    pub api_key: Option<Secret>,
    /// The Lithic account under which cards are opened.
    pub account_token: Option<String>,
    /// The secret with which Lithic signs its authorization requests.
    pub asa_secret: Option<Secret>,
    /// The secret with which Lithic signs its events.
    pub webhook_secret: Option<Secret>,
    /// For each vendor, the names that its charges come under.
    pub descriptors: BTreeMap<String, List<Glob>>,
    /// How long a card stays open.
    pub card_lifetime: Option<Period>,
    /// Another address for the provider's REST API.
    pub api_url: Option<Address>,
    /// The server's program and its arguments.
    pub command: Option<Vec<Setting>>,
    /// The folder in which the command starts.
    pub cwd: Option<PathBuf>,
    /// The server's variables.
    pub env: BTreeMap<String, Setting>,
    /// A Streamable HTTP server, in place of a command.
    pub url: Option<Setting>,
    /// Headers for that server.
    pub headers: BTreeMap<String, Setting>,
    /// The token for that server's `Authorization`.
    pub bearer_token: Option<Secret>,
    /// Whether calls of new and changed tools are held.
    pub pins: Option<bool>,
    /// Whether PayPal's bundled server is confined, on Linux.
    pub confine: Option<bool>,
    /// The currency of amounts that name none.
    pub currency: Option<Currency>,
    /// Tells two accounts apart on an upstream whose credentials the gateway does not hold.
    pub account: Option<String>,
    /// After this long with no answer, a write's outcome is unknown.
    pub timeout: Option<Period>,
    /// How long the provider has to give the facts.
    pub facts_timeout: Option<Period>,
    /// This is put before the names of its tools.
    pub prefix: String,
    /// The tools that only read. Any other that no profile knows is a write.
    reads: List<Glob>,
    /// The tools that agents are offered, by name or by the name of one of the profile's sets.
    tools: List<Glob>,
    /// What happens to a write that no rule matches.
    pub unmatched: Option<Verdict>,
    /// Whether a write with no key is refused.
    pub require_idempotency_key: bool,
    /// Arguments that a client adds by itself, and that are dropped.
    pub ignore_arguments: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct UpstreamConfig {
    pub name: String,
    pub table: UpstreamTable,
    pub profile: Arc<Profile>,
    pub profile_text: String,
}

impl UpstreamConfig {
    pub(super) fn new(
        name: String,
        table: UpstreamTable,
        source: &Source,
        folder: &Path,
    ) -> Result<Self, ConfigError> {
        let at = |key, problem| source.error_at(&["upstreams", &name, key], &problem);
        let file =
            profile_source(table.profile.as_deref(), folder).map_err(|it| at("profile", it))?;
        let mut profile: Profile = file.parse()?;
        if let Some(provider) = profile.provider.as_deref().filter(|it| !PROVIDERS.contains(it)) {
            let cause = format!("\"{provider}\" is not a built-in provider");
            let problem = Problem::unknown_word(cause, provider, PROVIDERS.iter().copied());
            return Err(file.error_at(&["provider"], &problem));
        }
        profile.extra_reads = table.reads.clone();
        profile.currency = table.currency;
        profile.offered = offered_tools(&table.tools, &profile).map_err(|it| at("tools", it))?;
        let mut config =
            Self { name: name.clone(), table, profile: Arc::new(profile), profile_text: file.text };
        if config.provider() == Some("stripe")
            && config.environment() != Environment::Simulator
            && !config.names_its_server()
        {
            config.table.url = Some(Setting::Literal(STRIPE_SERVER.to_owned()));
        }
        let checks = [Self::fault, Self::stray_key, Self::fault_in_server, Self::fault_in_profile];
        let found = checks.iter().find_map(|check| check(&config));
        found.map_or(Ok(config), |(key, problem)| Err(at(key, problem)))
    }

    pub fn provider(&self) -> Option<&str> {
        self.profile.provider.as_deref()
    }

    pub fn names_its_server(&self) -> bool {
        self.table.url.is_some() || self.table.command.is_some()
    }

    /// A built-in provider defaults to its simulator. Any other server is taken to move real money,
    /// and so is one that is named for Stripe, since only its key says which money that is.
    pub fn environment(&self) -> Environment {
        let otherwise = match self.provider() {
            Some("stripe") if self.names_its_server() => Environment::Live,
            Some(_) => Environment::Simulator,
            None => Environment::Live,
        };
        self.table.environment.unwrap_or(otherwise)
    }

    /// The settings that bear on a decision. How the server is reached can hold a secret, and is not among them.
    pub fn terms(&self) -> Value {
        let table = &self.table;
        json!({
            "profile": sha256(self.profile_text.as_bytes()),
            "environment": self.environment(),
            "account": table.account,
            "prefix": Some(&table.prefix).filter(|it| !it.is_empty()),
            "reads": table.reads,
            "tools": table.tools,
            "currency": table.currency,
            "pins": table.pins,
            "require_idempotency_key": table.require_idempotency_key,
            "ignore_arguments": table.ignore_arguments,
            "descriptors": table.descriptors,
            "card_lifetime": table.card_lifetime,
        })
    }

    /// Lists a built-in provider's tools. Other servers' are known only once they have started.
    pub fn known_tools(&self) -> Option<Vec<ToolTraits>> {
        let mut tools = all_tools(&self.profile)?;
        if self.provider() == Some("paypal") {
            tools.extend(self.profile.variants(FIND_TOOL));
        }
        Some(tools)
    }

    fn fault(&self) -> Option<(&'static str, Problem)> {
        let table = &self.table;
        if self.name.is_empty() || !is_plain_name(&self.name) {
            return fault("", "this is not a name for an upstream", "use letters, digits, _ and -");
        }
        if !is_plain_name(&table.prefix) {
            let fix = "use letters, digits, _ and -";
            return fault("prefix", "clients would reject tools with this prefix", fix);
        }
        if table.unmatched == Some(Verdict::Allow) {
            let fix = "add a rule with action = \"allow\"";
            return fault("unmatched", "a write cannot pass without a rule", fix);
        }
        None
    }

    /// Checks the keys that say how the server is started or reached.
    fn fault_in_server(&self) -> Option<(&'static str, Problem)> {
        let table = &self.table;
        if let Some(Setting::Literal(url)) = &table.url
            && let Err(problem) = url.parse::<Address>()
        {
            return Some(("url", problem));
        }
        let is_blank = |word: &Setting| *word == Setting::Literal(String::new());
        if table.command.as_ref().is_some_and(|words| words.first().is_none_or(is_blank)) {
            let fix = "write command = [\"program\", \"argument\"]";
            return fault("command", "the command is empty", fix);
        }
        let is_stripe = self.provider() == Some("stripe");
        let is_started = table.command.is_some()
            || !table.env.is_empty()
            || (self.provider().is_some() && !is_stripe);
        if table.url.is_some() && is_started {
            let cause = "a server is either reached by url or started as a program";
            return fault("url", cause, "keep one of the two");
        }
        if table.url.is_none()
            && !is_stripe
            && (!table.headers.is_empty() || table.bearer_token.is_some())
        {
            let fix = "for a command, use env";
            return fault("", "headers and bearer_token need a url to go to", fix);
        }
        let mut literal_headers = table.headers.iter().filter(|(_, value)| !value.is_secret());
        if literal_headers.any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
            let fix = "write bearer_token = { env = \"NAME\" }";
            return fault("headers", "a secret cannot be written in this file", fix);
        }
        let (has_credentials, keys) = match self.provider() {
            Some("stripe") => (table.bearer_token.is_some(), "bearer_token"),
            Some("lithic") => (table.api_key.is_some(), "api_key"),
            Some(_) => (
                table.client_id.is_some() && table.client_secret.is_some(),
                "client_id and client_secret",
            ),
            None if table.command.is_some() || table.url.is_some() => return None,
            None => {
                let fix = "add command = [\"program\", \"argument\"], or url = \"https://…\"";
                return fault("", "this upstream has nothing to start", fix);
            }
        };
        let fix = format!("set {keys}, as {{ env = \"NAME\" }} or {{ file = \"path\" }}");
        fault("environment", "only the simulator works without credentials", &fix)
            .filter(|_| self.environment() != Environment::Simulator && !has_credentials)
    }

    /// The variables that tell the server its environment.
    pub fn variables(&self) -> impl Iterator<Item = (&String, &String)> {
        self.profile.variables.get(&self.environment()).into_iter().flatten()
    }

    fn fault_in_profile(&self) -> Option<(&'static str, Problem)> {
        let is_bundled = self.provider() == Some("paypal") && self.table.command.is_none();
        if is_bundled && !self.profile.has_requests() {
            let fix = "copy [requests] from the built-in profile, or use profile = \"paypal\"";
            return fault("profile", "this profile permits PayPal's server no requests", fix);
        }
        let differs = |(name, value): &(&String, &String)| {
            self.table.env.get(*name).is_some_and(|own| *own != Setting::Literal((*value).clone()))
        };
        let (name, _) = self.variables().find(differs)?;
        let cause =
            format!("{name} may contradict the environment, which is {}", self.environment());
        fault("env", &cause, &format!("remove {name}, and set environment"))
    }

    /// Finds a key that this kind of upstream would silently ignore.
    fn stray_key(&self) -> Option<(&'static str, Problem)> {
        let (table, provider) = (&self.table, self.provider());
        let is_paypal = provider.is_some_and(|it| it.starts_with("paypal"));
        let is_lithic = provider == Some("lithic");
        let has_child = matches!(provider, None | Some("paypal" | "stripe"));
        let keys = [
            ("client_id", table.client_id.is_some(), is_paypal),
            ("client_secret", table.client_secret.is_some(), is_paypal),
            (
                "facts_timeout",
                table.facts_timeout.is_some(),
                is_paypal || provider == Some("stripe"),
            ),
            ("account", table.account.is_some(), !is_paypal),
            ("api_url", table.api_url.is_some(), provider.is_some()),
            ("command", table.command.is_some(), has_child),
            ("env", !table.env.is_empty(), has_child),
            ("cwd", table.cwd.is_some(), table.command.is_some()),
            ("api_key", table.api_key.is_some(), is_lithic),
            ("account_token", table.account_token.is_some(), is_lithic),
            ("asa_secret", table.asa_secret.is_some(), is_lithic),
            ("webhook_secret", table.webhook_secret.is_some(), is_lithic),
            ("descriptors", !table.descriptors.is_empty(), is_lithic),
            ("card_lifetime", table.card_lifetime.is_some(), is_lithic),
        ];
        let (key, ..) = keys.into_iter().find(|(_, is_set, is_used)| *is_set && !is_used)?;
        let fix = "remove it; another server gets its secrets through env or headers";
        fault(key, "this kind of upstream does not use this key", fix)
    }
}

/// A hosted server can have tools that its profile does not name.
fn all_tools(profile: &Profile) -> Option<Vec<ToolTraits>> {
    profile.provider.as_ref().filter(|it| *it != "stripe").and(profile.named_tools())
}

/// Puts each set's tools in the place of its name. A mistyped name would hide a tool in silence.
fn offered_tools(named: &[Glob], profile: &Profile) -> Result<List<Glob>, Problem> {
    let known = all_tools(profile);
    let mut offered = Vec::new();
    for name in named {
        let word = name.to_string();
        if let Some(set) = profile.sets.get(&word.trim().to_lowercase()) {
            offered.extend(set.iter().cloned());
        } else if let Some(known) =
            known.as_ref().filter(|all| all.iter().all(|tool| !name.matches(&tool.name)))
        {
            let names = profile.sets.keys().chain(known.iter().map(|tool| &tool.name));
            let cause = format!("\"{word}\" is neither a tool nor a set of tools");
            return Err(Problem::unknown_word(cause, &word, names.map(String::as_str)));
        } else {
            offered.push(name.clone());
        }
    }
    Ok(List(offered))
}

fn fault(key: &'static str, cause: &str, fix: &str) -> Option<(&'static str, Problem)> {
    Some((key, Problem::new(cause, fix)))
}

/// Whether a name is safe in tool names, chat and file names.
pub fn is_plain_name(name: &str) -> bool {
    name.len() <= 64
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub fn paypal_currencies() -> Vec<Currency> {
    let profile = profile_source(Some("paypal"), Path::new("")).ok().and_then(|it| it.parse().ok());
    profile.map_or(Vec::new(), |profile: Profile| profile.currencies.0)
}

fn profile_source(name: Option<&str>, folder: &Path) -> Result<Source, Problem> {
    let built_in =
        |text: &str| Ok(Source { path: "built-in profile".into(), text: text.to_owned() });
    let Some(name) = name.map(str::trim) else { return built_in("") };
    if let Some((_, text)) =
        BUILT_IN_PROFILES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
    {
        return built_in(text);
    }
    if name.contains(['/', '.']) {
        return Source::read(&folder.join(name));
    }
    let cause = format!("\"{name}\" is neither a built-in profile nor a path");
    Err(Problem::unknown_word(cause, name, BUILT_IN_PROFILES.iter().map(|(known, _)| *known)))
}
