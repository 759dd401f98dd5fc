//! Tells `check` what an upgrade would change, and what it offers.

use toml_edit::{DocumentMut, Item};

use crate::config::{Config, STARTER};

pub const MIGRATION_NOTE: &str = "The ledger is in format 1, and `check` has left it so. Any command but this and `backup` migrates it \
    to format 2, which older versions cannot open. Take a `backup`, and stop the old gateways, first.";

/// A new default arrives as a key that the shipped file sets, so an older file keeps its old meaning.
pub fn new_keys_note(config: &Config) -> Option<String> {
    let (shipped, ours): (DocumentMut, DocumentMut) =
        (STARTER.parse().ok()?, config.source.text.parse().ok()?);
    let mut lacking = Vec::new();
    for table in [None, Some("limits"), Some("approval")] {
        let [shipped, ours] =
            [&shipped, &ours].map(|it| table.map_or(Some(it.as_item()), |name| it.get(name)));
        let keys = shipped
            .and_then(Item::as_table)
            .into_iter()
            .flatten()
            .filter_map(|(key, it)| Some((key, it.as_value()?)));
        for (key, value) in keys.filter(|(key, _)| ours.and_then(|it| it.get(key)).is_none()) {
            let place = table.map_or("at the top".to_owned(), |name| format!("under [{name}]"));
            lacking.push(format!("\n  {key} = {}  ({place})", value.clone().decorated("", "")));
        }
    }
    (!lacking.is_empty()).then(|| {
        format!(
            "The shipped gateway.toml sets these keys, which this one lacks:{}",
            lacking.concat()
        )
    })
}

pub fn rotation_note(entries: &[i64]) -> Option<String> {
    let (first, count) = (entries.first()?, entries.len());
    Some(format!(
        "An earlier version put the whole text of gateway.toml into the audit log (entries: {count}, from number {first}). \
         If a secret was ever written in that file, even in a comment, rotate it. `countersign log --event policy --json` shows them."
    ))
}
