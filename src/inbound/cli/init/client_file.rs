//! Puts the gateway into the text of a client's configuration, and keeps the rest byte for byte.

use anyhow::Context;
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::quoted;

/// An entry that holds one of these leads to PayPal's own server.
const PAYPAL: [&str; 5] = [
    "@paypal/mcp",
    "@paypal/agent-toolkit",
    "paypal-mcp",
    "mcp.paypal.com",
    "mcp.sandbox.paypal.com",
];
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
    // Claude Code also keeps servers for each project.
    let projects = top.object_value("projects").map(|it| it.properties()).unwrap_or_default();
    let (mut edit, mut freed) = (Edit::default(), None);
    for entry in [top.clone()]
        .into_iter()
        .chain(projects.iter().filter_map(CstObjectProp::object_value))
        .flat_map(|it| entries(&it))
    {
        let (name, value) = (entry.decoded_name().unwrap_or_default(), value_of(&entry));
        let way = json!([value["command"], value["args"], value["url"]]).to_string().to_lowercase();
        if is_ours(&value) {
            continue;
        } else if PAYPAL.iter().any(|it| way.contains(it)) {
            edit.changes.push(format!("- {}, which is PayPal's own server", quoted(&name)));
            freed.get_or_insert(name);
            entry.remove();
        } else if format!("{name}{way}{}", value["env"]).to_lowercase().contains("paypal") {
            edit.warnings.push(format!("{} is kept, but mentions PayPal. If it can pay, remove it: it goes round the gateway.", quoted(&name)));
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

/// An entry of ours keeps its name and its other keys, and its arguments too if they name this configuration.
fn place(server: &Server, servers: &CstObject, freed: Option<String>) -> Option<String> {
    let ours = servers.properties().into_iter().find(|it| is_ours(&value_of(it)));
    let old = ours.as_ref().map(value_of).unwrap_or_default();
    let is_same_shop = old["args"].as_array().is_some_and(|args| {
        server.args.iter().take(2).all(|word| args.iter().any(|it| it == word))
    });
    if is_same_shop && old["command"] == server.command {
        return None;
    }
    let entry = ours.unwrap_or_else(|| {
        let numbered = (2..).map(|n| format!("countersign-{n}"));
        let mut names =
            freed.into_iter().chain(["paypal", "countersign"].map(str::to_owned)).chain(numbered);
        servers.append(
            &names.find(|it| servers.get(it).is_none()).unwrap_or_default(),
            CstInputValue::Object(Vec::new()),
        )
    });
    let fields = entry.object_value_or_set();
    let args = (!is_same_shop).then(|| ("args", server.args.clone().into()));
    for (name, value) in [("command", CstInputValue::from(&server.command))].into_iter().chain(args)
    {
        match fields.get(name) {
            Some(field) => field.set_value(value),
            None => drop(fields.append(name, value)),
        }
    }
    let new = value_of(&entry);
    Some(format!(
        "+ {}: {}",
        quoted(&entry.decoded_name()?),
        json!({"command": new["command"], "args": new["args"]})
    ))
}

/// JSON lets a key come twice, and a client may read either.
fn entries(holder: &CstObject) -> Vec<CstObjectProp> {
    let lists = holder
        .properties()
        .into_iter()
        .filter(|it| it.decoded_name().as_deref() == Some("mcpServers"));
    lists.filter_map(|it| it.object_value()).flat_map(|it| it.properties()).collect()
}

fn value_of(entry: &CstObjectProp) -> Value {
    entry.value().and_then(|it| it.to_serde_value()).unwrap_or_default()
}

fn is_ours(entry: &Value) -> bool {
    let program = entry["command"].as_str().and_then(|it| it.rsplit('/').next());
    program == Some("countersign")
        && entry["args"].as_array().is_some_and(|args| args.contains(&json!("serve")))
}
