//! What a server's entry in a client's configuration is, whatever the file's format.

use serde::Serialize;
use serde_json::{Value, json};

pub const NO_SHELL: &str = "--no-shell";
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
const PAYPAL_HOSTS: [&str; 2] = ["mcp.paypal.com", "mcp.sandbox.paypal.com"];

#[derive(Serialize)]
pub struct Server {
    pub command: String,
    pub args: Vec<String>,
}

#[derive(Default)]
pub struct Edit {
    pub text: String,
    /// These name entries and never quote them, since PayPal's holds a token.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Server {
    /// An entry for the same shop keeps its other arguments. Only its paths are brought up to date.
    pub fn in_place_of(&self, old: &Value) -> Value {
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
    pub fn takes_out(&mut self, name: &str, entry: &Value, server: Option<&Server>) -> bool {
        if is_paypals(entry) {
            self.changes.push(format!("- {name}, which is PayPal's own server"));
            return true;
        }
        if is_gateway(entry) {
            let is_another = server.is_some_and(|it| !is_for_shop(entry, it));
            self.warnings.extend(
                is_another.then(|| format!("{name} is another Countersign gateway, and is kept.")),
            );
        } else if format!("{name}{entry}").to_lowercase().contains("paypal") {
            self.warnings.push(format!("{name} is kept, but mentions PayPal. If it can pay, remove it: it goes round the gateway."));
        }
        false
    }
}

/// The name for a new entry.
pub fn free_name(is_free: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|n| format!("countersign-{n}"));
    let mut names = ["paypal", "countersign"].map(str::to_owned).into_iter().chain(numbered);
    names.find(|name| is_free(name)).unwrap_or_default()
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
    is_gateway(entry) && server.args.iter().take(2).all(|word| args_of(entry).any(|it| it == word))
}

/// Whether it runs PayPal's package, or leads to PayPal's hosted server. A mere mention does neither.
fn is_paypals(entry: &Value) -> bool {
    let leads_there = |word: &str| {
        let is_package = word == "@paypal/mcp" || word.starts_with("@paypal/mcp@");
        let is_script = word.contains("/@paypal/mcp/") && word.ends_with("js");
        is_package
            || is_script
            || url::Url::parse(word)
                .is_ok_and(|it| it.host_str().is_some_and(|host| PAYPAL_HOSTS.contains(&host)))
    };
    let words = args_of(entry)
        .chain(["command", "url", "httpUrl"].into_iter().filter_map(|key| entry[key].as_str()));
    program_of(entry) == "paypal-mcp" || words.flat_map(str::split_whitespace).any(leads_there)
}
