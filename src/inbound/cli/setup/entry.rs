//! What a server's entry in a client's configuration is, whatever the file's format.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::provider::ProviderName;

pub const NO_SHELL: &str = "--no-shell";
/// The name of a file with an agent's key starts with this. It lies in the shop's folder.
pub const KEY_FILE_PREFIX: &str = "agent-";
/// The settings by which a user has limited a server. The entry that takes its place gets them too.
pub const RESTRICTIONS: [&str; 8] = [
    "disabled",
    "enabled",
    "trust",
    "excludeTools",
    "includeTools",
    "disabled_tools",
    "enabled_tools",
    "default_tools_approval_mode",
];

#[derive(Serialize)]
pub struct Server {
    pub command: String,
    pub args: Vec<String>,
    /// It takes the place of these providers' own servers, and is named after the first.
    #[serde(skip)]
    pub providers: Vec<ProviderName>,
    /// The shop's `gateway.toml`, by which its entries are known.
    #[serde(skip)]
    pub config: PathBuf,
}

#[derive(Default)]
pub struct Edit {
    pub text: String,
    /// These name entries and never quote them, since a provider's holds a token.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
    /// The entry that the file had for the same shop.
    pub old_entry: Option<Value>,
}

impl Server {
    /// Whether it only leads to a gateway that runs as a service, and so needs no secret but its key.
    pub fn is_bridge(&self) -> bool {
        self.args.first().is_some_and(|word| word == "connect")
    }

    /// An entry for the same shop keeps its other arguments. Only its paths are brought up to date.
    pub fn in_place_of(&self, old: &Value) -> Value {
        if self.is_bridge() {
            return json!(self);
        }
        let mut args: Vec<String> =
            serde_json::from_value(old["args"].clone()).unwrap_or(self.args.clone());
        for pair in self.args.chunks_exact(2).filter(|pair| pair[0].starts_with("--")) {
            let value =
                args.iter().position(|it| *it == pair[0]).and_then(|at| args.get_mut(at + 1));
            value.into_iter().for_each(|it| it.clone_from(&pair[1]));
        }
        let says_no_shell = |args: &[String]| args.iter().any(|it| it == NO_SHELL);
        if says_no_shell(&self.args) && !says_no_shell(&args) && args.iter().any(|it| it == "serve")
        {
            args.push(NO_SHELL.to_owned());
        }
        json!({"command": self.command, "args": args})
    }
}

impl Edit {
    /// Notes what becomes of an entry that is there, and says whether it is to go.
    pub fn takes_out(&mut self, name: &str, entry: &Value, server: &Server) -> bool {
        let mut providers = server.providers.iter();
        if let Some(provider) = providers.clone().find(|it| is_own_server(**it, entry)) {
            self.changes.push(format!("- {name}, which is {}'s own server", provider.title()));
            return true;
        }
        let words = format!("{name}{entry}").to_lowercase();
        if is_gateway(entry) {
            let warning = format!("{name} is another Countersign gateway, and is kept.");
            self.warnings.extend((!is_for_shop(entry, server)).then_some(warning));
        } else if let Some(provider) = providers.find(|it| words.contains(it.word())) {
            self.warnings.push(format!(
                "{name} is kept, but mentions {}. If it can pay, remove it: it goes round the gateway.",
                provider.title()
            ));
        }
        false
    }
}

/// The name for a new entry.
pub fn free_name(server: &Server, is_free: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|n| format!("countersign-{n}"));
    let plain = server.providers.iter().take(1).map(|it| it.word()).chain(["countersign"]);
    plain.map(str::to_owned).chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}

/// The value of one of an entry's options.
pub fn option_of<'a>(entry: &'a Value, flag: &str) -> Option<&'a str> {
    let joined = args_of(entry).find_map(|word| word.strip_prefix(flag)?.strip_prefix('='));
    joined.or_else(|| args_of(entry).skip_while(|word| *word != flag).nth(1))
}

fn args_of(entry: &Value) -> impl Iterator<Item = &str> {
    entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn program_of(entry: &Value) -> &str {
    entry["command"].as_str().and_then(|it| it.rsplit('/').next()).unwrap_or_default()
}

fn is_gateway(entry: &Value) -> bool {
    program_of(entry) == "countersign"
}

pub fn is_for_shop(entry: &Value, server: &Server) -> bool {
    let is_its_key = |file: &Path| {
        file.parent() == server.config.parent()
            && file.file_name().is_some_and(|it| it.to_string_lossy().starts_with(KEY_FILE_PREFIX))
    };
    is_gateway(entry)
        && (option_of(entry, "--config").map(Path::new) == Some(&server.config)
            || option_of(entry, "--key-file").map(Path::new).is_some_and(is_its_key))
}

/// Whether it runs the provider's package, or leads to its hosted server. A mere mention does neither.
fn is_own_server(provider: ProviderName, entry: &Value) -> bool {
    let package = format!("@{}/mcp", provider.word());
    let leads_there = |word: &str| {
        let is_package = word == package || word.starts_with(&format!("{package}@"));
        let is_script = word.contains(&format!("/{package}/")) && word.ends_with("js");
        is_package
            || is_script
            || url::Url::parse(word)
                .is_ok_and(|it| it.host_str().is_some_and(|host| provider.hosts().contains(&host)))
    };
    let words = args_of(entry)
        .chain(["command", "url", "httpUrl"].into_iter().filter_map(|key| entry[key].as_str()));
    program_of(entry) == format!("{}-mcp", provider.word())
        || words.flat_map(str::split_whitespace).any(leads_there)
}
