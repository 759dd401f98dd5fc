//! Puts the gateway into the text of a client's configuration, and keeps the rest byte for byte.

use anyhow::{Context, ensure};
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::quoted;

pub const NO_SHELL: &str = "--no-shell";
const PAYPAL_HOSTS: [&str; 2] = ["mcp.paypal.com", "mcp.sandbox.paypal.com"];
/// What the clients themselves cannot read is not guessed at.
const COMMENTS_ONLY: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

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

/// Takes every PayPal server out. `server` goes in, unless the file is one that only adds to another.
pub fn edit(text: &str, server: Option<&Server>) -> anyhow::Result<Edit> {
    let body = text.trim_start_matches('\u{feff}');
    let root = CstRootNode::parse(body, &COMMENTS_ONLY).context("it is not valid JSON")?;
    let top = root.object_value_or_create().context("it does not hold a JSON object")?;
    let (mut edit, mut freed) = (Edit::default(), None);
    let has_ours = |server| {
        entries(&top).is_ok_and(|all| all.iter().any(|it| is_for_shop(&value_of(it), server)))
    };
    let needs_place = server.is_some_and(|it| !has_ours(it));
    // Claude Code also keeps servers for each project.
    let projects = top.object_value("projects").map(|it| it.properties()).unwrap_or_default();
    for (depth, holder) in [top.clone()]
        .into_iter()
        .chain(projects.iter().filter_map(CstObjectProp::object_value))
        .enumerate()
    {
        for entry in entries(&holder)? {
            let (name, value) =
                (quoted(&entry.decoded_name().unwrap_or_default()), value_of(&entry));
            if is_paypals(&value) {
                edit.changes.push(format!("- {name}, which is PayPal's own server"));
                if needs_place && depth == 0 && freed.is_none() {
                    entry.set_value(CstInputValue::Object(Vec::new()));
                    freed = Some(entry);
                } else {
                    entry.remove();
                }
            } else if is_gateway(&value) {
                let is_another = server.is_some_and(|it| !is_for_shop(&value, it));
                edit.warnings.extend(
                    is_another
                        .then(|| format!("{name} is another Countersign gateway, and is kept.")),
                );
            } else if format!("{name}{value}").to_lowercase().contains("paypal") {
                edit.warnings.push(format!("{name} is kept, but mentions PayPal. If it can pay, remove it: it goes round the gateway."));
            }
        }
    }
    if let Some(server) = server {
        let servers =
            top.object_value_or_create("mcpServers").context("its mcpServers is not an object")?;
        edit.changes.extend(place(server, &servers, freed));
    }
    edit.text = format!("{}{root}", &text[..text.len() - body.len()]);
    Ok(edit)
}

/// An entry for the same shop keeps its name, its other keys and its other arguments. Only its
/// paths are brought up to date.
fn place(server: &Server, servers: &CstObject, freed: Option<CstObjectProp>) -> Option<String> {
    let ours = servers.properties().into_iter().find(|it| is_for_shop(&value_of(it), server));
    let old = ours.as_ref().map(value_of).unwrap_or_default();
    let mut args: Vec<String> =
        serde_json::from_value(old["args"].clone()).unwrap_or(server.args.clone());
    for pair in server.args.chunks_exact(2).filter(|pair| pair[0].starts_with("--")) {
        let value = args.iter().position(|it| *it == pair[0]).and_then(|at| args.get_mut(at + 1));
        value.into_iter().for_each(|it| it.clone_from(&pair[1]));
    }
    let says_no_shell = |args: &[String]| args.iter().any(|it| it == NO_SHELL);
    if says_no_shell(&server.args) && !says_no_shell(&args) && args.iter().any(|it| it == "serve") {
        args.push(NO_SHELL.to_owned());
    }
    let entry = ours.or(freed).unwrap_or_else(|| {
        let numbered = (2..).map(|n| format!("countersign-{n}"));
        let mut names = ["paypal", "countersign"].map(str::to_owned).into_iter().chain(numbered);
        servers.append(
            &names.find(|it| servers.get(it).is_none()).unwrap_or_default(),
            CstInputValue::Object(Vec::new()),
        )
    });
    let new = json!({"command": server.command, "args": args});
    let fields = [("command", CstInputValue::from(&server.command)), ("args", args.into())];
    let (object, mut change) = (entry.object_value_or_set(), None);
    for (name, value) in fields.into_iter().filter(|(name, _)| old[name] != new[name]) {
        match object.get(name) {
            Some(field) => field.set_value(value),
            None => drop(object.append(name, value)),
        }
        change = Some(format!("+ {}: {new}", quoted(&entry.decoded_name()?)));
    }
    change
}

fn entries(holder: &CstObject) -> anyhow::Result<Vec<CstObjectProp>> {
    let lists = holder
        .properties()
        .into_iter()
        .filter(|it| it.decoded_name().as_deref() == Some("mcpServers"));
    ensure!(lists.count() <= 1, "it has mcpServers twice");
    Ok(holder.object_value("mcpServers").map(|it| it.properties()).unwrap_or_default())
}

fn value_of(entry: &CstObjectProp) -> Value {
    entry.value().and_then(|it| it.to_serde_value()).unwrap_or_default()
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

fn is_for_shop(entry: &Value, server: &Server) -> bool {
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
    let words = args_of(entry).chain(entry["command"].as_str()).chain(entry["url"].as_str());
    program_of(entry) == "paypal-mcp" || words.flat_map(str::split_whitespace).any(leads_there)
}
