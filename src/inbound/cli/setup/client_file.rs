//! Puts the gateway into the text of a client's JSON configuration, and keeps the rest byte for byte.

use anyhow::{Context, ensure};
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode},
};
use serde_json::Value;

use super::entry::{Edit, RESTRICTIONS, Server, free_name, is_for_shop};
use crate::domain::quoted;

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

/// How one client keeps its servers.
#[derive(Clone, Copy)]
pub struct Layout {
    pub list: &'static str,
    /// The key that it needs beside the command. One that a person has set is kept.
    pub setting: Option<(&'static str, Setting)>,
}

#[derive(Clone, Copy)]
pub enum Setting {
    On,
    Text(&'static str),
}

/// Takes the providers' own servers out. `server` goes in if this is the user's own file, and not one
/// that only adds to that.
pub fn edit(text: &str, server: &Server, is_own: bool, layout: Layout) -> anyhow::Result<Edit> {
    let list = layout.list;
    let body = text.trim_start_matches('\u{feff}');
    let root = CstRootNode::parse(body, &COMMENTS_ONLY).context("it is not valid JSON")?;
    let top = root.object_value_or_create().context("it does not hold a JSON object")?;
    let (mut edit, mut freed) = (Edit::default(), None);
    edit.old_entry = entries(&top, list)?.iter().map(value_of).find(|it| is_for_shop(it, server));
    let needs_place = is_own && edit.old_entry.is_none();
    // Claude Code also keeps servers for each project.
    let projects = top.object_value("projects").map(|it| it.properties()).unwrap_or_default();
    for (depth, holder) in [top.clone()]
        .into_iter()
        .chain(projects.iter().filter_map(CstObjectProp::object_value))
        .enumerate()
    {
        for entry in entries(&holder, list)? {
            let (name, value) =
                (quoted(&entry.decoded_name().unwrap_or_default()), value_of(&entry));
            if !edit.takes_out(&name, &value, server) {
                continue;
            }
            if needs_place && depth == 0 && freed.is_none() {
                let kept = RESTRICTIONS
                    .iter()
                    .filter_map(|key| Some(((*key).to_owned(), input(value.get(key)?))));
                entry.set_value(CstInputValue::Object(kept.collect()));
                freed = Some(entry);
            } else {
                entry.remove();
            }
        }
    }
    if is_own {
        let servers = top
            .object_value_or_create(list)
            .with_context(|| format!("its {list} is not an object"))?;
        edit.changes.extend(place(server, &servers, freed, layout));
    }
    edit.text = format!("{}{root}", &text[..text.len() - body.len()]);
    Ok(edit)
}

/// An entry for the same shop keeps its name and its other keys.
fn place(
    server: &Server,
    servers: &CstObject,
    freed: Option<CstObjectProp>,
    layout: Layout,
) -> Option<String> {
    let ours = servers.properties().into_iter().find(|it| is_for_shop(&value_of(it), server));
    let old = ours.as_ref().or(freed.as_ref()).map(value_of).unwrap_or_default();
    let mut new = server.in_place_of(&old);
    match layout.setting.filter(|(key, _)| old[key].is_null()) {
        Some((key, Setting::On)) => new[key] = true.into(),
        Some((key, Setting::Text(text))) => new[key] = text.into(),
        None => {}
    }
    let entry = ours.or(freed).unwrap_or_else(|| {
        servers.append(
            &free_name(server, |name| servers.get(name).is_none()),
            CstInputValue::Object(Vec::new()),
        )
    });
    let (object, mut change) = (entry.object_value_or_set(), None);
    if let Some(variables) = object.get("env").filter(|_| server.is_bridge()) {
        variables.remove();
    }
    for (key, value) in new.as_object()?.iter().filter(|(key, value)| old[key] != **value) {
        match object.get(key) {
            Some(field) => field.set_value(input(value)),
            None => drop(object.append(key, input(value))),
        }
        change = Some(format!("+ {}: {new}", quoted(&entry.decoded_name()?)));
    }
    change
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        text => text.as_str().unwrap_or_default().into(),
    }
}

fn entries(holder: &CstObject, list: &str) -> anyhow::Result<Vec<CstObjectProp>> {
    let lists =
        holder.properties().into_iter().filter(|it| it.decoded_name().as_deref() == Some(list));
    ensure!(lists.count() <= 1, "it has {list} twice");
    Ok(holder.object_value(list).map(|it| it.properties()).unwrap_or_default())
}

fn value_of(entry: &CstObjectProp) -> Value {
    entry.value().and_then(|it| it.to_serde_value()).unwrap_or_default()
}
