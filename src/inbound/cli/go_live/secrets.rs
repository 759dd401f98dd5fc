//! Finds each place at which `gateway.toml` names a secret.

use toml_edit::{DocumentMut, InlineTable, Item, TableLike, Value};

use crate::config::Setting;

/// These tables of an upstream have keys that the user chose, which may happen to be `env` or `file`.
const FREE_TABLES: [&str; 3] = ["env", "headers", "descriptors"];

type Visit<'a> = dyn FnMut(&[String], &Setting) -> Option<String> + 'a;

/// Gives `visit` the keys that lead to each secret. If it returns a file's name, that takes the secret's place.
pub fn each_secret(document: &mut DocumentMut, visit: &mut Visit) {
    in_table(document.as_table_mut(), &[], visit);
}

fn in_table(table: &mut dyn TableLike, keys: &[String], visit: &mut Visit) {
    if let Some(setting) = setting_in(table, keys) {
        if let Some(file) = visit(keys, &setting) {
            table.clear();
            table.insert("file", Item::Value(file.into()));
        }
        return;
    }
    for (key, item) in table.iter_mut() {
        let keys = [keys, &[key.to_string()]].concat();
        if let Some(inner) = item.as_table_like_mut() {
            in_table(inner, &keys, visit);
        } else if let Some(list) = item.as_array_mut() {
            for (index, value) in list.iter_mut().enumerate() {
                let keys = [&keys[..], &[index.to_string()]].concat();
                Value::as_inline_table_mut(value)
                    .into_iter()
                    .for_each(|inner: &mut InlineTable| in_table(inner, &keys, visit));
            }
        }
    }
}

fn setting_in(table: &dyn TableLike, keys: &[String]) -> Option<Setting> {
    let is_free = matches!(keys, [_, _, last] if FREE_TABLES.contains(&last.as_str()));
    let text = |key| table.get(key)?.as_str().filter(|_| table.len() == 1 && !is_free);
    let variable = text("env").map(|env| Setting::Env { env: env.to_owned() });
    variable.or(text("file").map(|file| Setting::File { file: file.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_it_is_written() {
        let cases = [
            ("[audit]\nkey = { env = \"A\" }", "audit.key"),
            ("[audit.key]\nfile = \"a\"", "audit.key"),
            ("audit.key.file = \"a\"", "audit.key"),
            ("[upstreams.a]\ncommand = [\"x\", { file = \"a\" }]", "upstreams.a.command.1"),
            ("[upstreams.a]\nenv = { env = { env = \"A\" } }", "upstreams.a.env.env"),
            ("[upstreams.a]\nenv = { file = \"plain\" }", ""),
        ];
        for (text, expected) in cases {
            let mut document: DocumentMut = text.parse().unwrap();
            let mut found = String::new();
            each_secret(&mut document, &mut |keys, _| {
                found += &keys.join(".");
                Some("moved.key".to_owned())
            });
            assert_eq!(found, expected);
            let written = document.to_string().parse::<DocumentMut>().unwrap().to_string();
            assert_eq!(written.contains("moved.key"), !expected.is_empty(), "{written}");
        }
    }
}
