//! Puts the gateway into Codex's `config.toml`, and keeps the rest as it was written.

use anyhow::{Context, anyhow};
use serde_json::Value;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

use super::entry::{Edit, RESTRICTIONS, Server, free_name, is_for_shop};
use crate::domain::quoted;

const LIST: &str = "mcp_servers";

/// Takes the providers' own servers out. `server` goes in if this is the user's own file, and not one
/// that only adds to that.
pub fn edit(text: &str, server: &Server, is_own: bool) -> anyhow::Result<Edit> {
    // The parser's own message would quote the line, which can hold a token.
    let mut file: DocumentMut = text.parse().map_err(|_| anyhow!("it is not valid TOML"))?;
    let read: Value = toml::from_str(text).map_err(|_| anyhow!("it is not valid TOML"))?;
    let mut list = Table::new();
    list.set_implicit(true);
    let servers = file.entry(LIST).or_insert(list.into()).as_table_like_mut();
    let servers = servers.with_context(|| format!("its {LIST} is not a table"))?;
    let mut edit = Edit::default();
    let (mut ours, mut replaced) = (None, None);
    for (name, entry) in read[LIST].as_object().into_iter().flatten() {
        if edit.takes_out(&quoted(name), entry, server) {
            let removed = servers.remove(name);
            replaced = replaced.or(removed);
        } else if is_for_shop(entry, server) {
            ours = Some(name.clone());
            edit.old_entry = Some(entry.clone());
        }
    }
    if is_own {
        let old = ours.as_ref().map_or(&Value::Null, |name| &read[LIST][name]);
        let name = ours.unwrap_or_else(|| free_name(server, |name| !servers.contains_key(name)));
        let kept = RESTRICTIONS
            .iter()
            .filter_map(|key| Some((*key, replaced.as_ref()?.get(key)?.clone())));
        let entry =
            servers.entry(&name).or_insert(Table::from_iter(kept).into()).as_table_like_mut();
        let entry = entry.context("its entry is not a table")?;
        if server.is_bridge() {
            entry.remove("env");
        }
        let written = fill_in(entry, old, &server.in_place_of(old));
        if !written.is_empty() {
            edit.changes.push(format!("+ {}: {}", quoted(&name), written.join(", ")));
        }
    }
    edit.text = file.to_string();
    Ok(edit)
}

/// Returns the settings that it has written. A setting that a person has made is kept.
fn fill_in(entry: &mut dyn TableLike, old: &Value, new: &Value) -> Vec<String> {
    let args = new["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let paths = [
        ("command", value(new["command"].as_str().unwrap_or_default())),
        ("args", value(Array::from_iter(args))),
    ];
    let settings = [
        // Without this, the first turn starts before the tools have been listed.
        ("required", value(true)),
        ("startup_timeout_sec", value(60)),
        // The gateway asks a person where its rules say so. `codex exec` would cancel every write.
        ("default_tools_approval_mode", value("approve")),
        ("tool_timeout_sec", value(120)),
    ];
    let changed = paths.into_iter().filter(|(key, _)| old[key] != new[key]);
    let changed: Vec<(&str, Item)> =
        changed.chain(settings.into_iter().filter(|(key, _)| !entry.contains_key(key))).collect();
    for (key, item) in &changed {
        entry.insert(key, item.clone());
    }
    changed.iter().map(|(key, item)| format!("{key} = {item}")).collect()
}
