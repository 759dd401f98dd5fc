//! Edits `gateway.toml` and keeps its comments. Nothing is stored until the edit has been tried.

use std::{io::Write, path::Path};

use anyhow::Context;
use tempfile::NamedTempFile;
use toml_edit::{DocumentMut, InlineTable, Item, Table, value};

use crate::config::{Config, Source};

/// An edit of `gateway.toml`, and the secrets that it names, in temporary files beside it.
pub struct Draft<'a> {
    path: &'a Path,
    pub document: DocumentMut,
    /// Each has its table, its key, and the name that its file will get.
    secrets: Vec<(Vec<String>, &'static str, String, NamedTempFile)>,
}

impl<'a> Draft<'a> {
    pub fn of(path: &'a Path) -> anyhow::Result<Self> {
        Ok(Self { path, document: Source::read(path)?.text.parse()?, secrets: Vec::new() })
    }

    pub fn table(&mut self, keys: &[impl AsRef<str>]) -> anyhow::Result<&mut Table> {
        keys.iter().try_fold(self.document.as_table_mut(), |table, key| {
            let mut new = Table::new();
            new.set_implicit(true);
            let found = table.entry(key.as_ref()).or_insert(Item::Table(new)).as_table_mut();
            found.with_context(|| {
                format!("{} is not written as a table with a [header]", key.as_ref())
            })
        })
    }

    pub fn name_file(
        &mut self,
        table: &[impl AsRef<str>],
        key: &str,
        file: &str,
    ) -> anyhow::Result<()> {
        self.table(table)?[key] = value(InlineTable::from_iter([("file", file)]));
        Ok(())
    }

    pub fn add_secret(
        &mut self,
        table: &[&str],
        key: &'static str,
        name: &str,
        secret: &str,
    ) -> anyhow::Result<()> {
        let file = private_file(self.path, secret)?;
        self.name_file(table, key, &file.path().to_string_lossy())?;
        let table = table.iter().map(|it| (*it).to_owned()).collect();
        self.secrets.push((table, key, format!("{}.key", name.replace('_', "-")), file));
        Ok(())
    }

    pub fn config(&self) -> anyhow::Result<Config> {
        Ok(Config::from_source(Source {
            path: self.path.to_owned(),
            text: self.document.to_string(),
        })?)
    }

    /// Returns the names of the key files that it has stored.
    pub fn save(mut self) -> anyhow::Result<Vec<String>> {
        let mut names = Vec::new();
        for (table, key, name, file) in std::mem::take(&mut self.secrets) {
            file.persist(self.path.with_file_name(&name))?;
            self.name_file(&table, key, &name)?;
            names.push(name);
        }
        std::fs::write(self.path, self.document.to_string())?;
        Ok(names)
    }
}

fn private_file(beside: &Path, text: &str) -> anyhow::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(beside.parent().context("gateway.toml is in no folder")?)?;
    writeln!(file, "{text}")?;
    Ok(file)
}
