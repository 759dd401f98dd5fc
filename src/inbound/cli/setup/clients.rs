//! Finds a client's configuration files, and changes them with a backup.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use tempfile::{Builder, NamedTempFile};
use wildmatch::WildMatch;

use super::{
    client_file::{self, Layout, Setting},
    codex_file,
    entry::{Edit, Server},
};
use crate::inbound::cli::terminal::{indented, say, warn};

/// Claude Code keeps its history in the same file.
const MAX_FILE_BYTES: u64 = 64 << 20;
const BACKUP_SUFFIX: &str = ".backup";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ClientName {
    ClaudeDesktop,
    ClaudeCode,
    Codex,
    Cursor,
    Gemini,
    Vscode,
}

impl ClientName {
    pub fn word(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn own_file(self) -> Option<PathBuf> {
        self.files().map(|(own, _)| own)
    }

    /// The entry that its own file has for this shop.
    pub fn entry_for(self, server: &Server) -> anyhow::Result<Option<Value>> {
        let Some(path) = self.own_file() else { return Ok(None) };
        let text = fs::read_to_string(&path).unwrap_or_default();
        if !text.contains("countersign") {
            return Ok(None);
        }
        let edit = read(&path).and_then(|_| self.edit(&text, server, true));
        Ok(edit.with_context(|| format!("cannot edit {}", path.display()))?.old_entry)
    }

    /// The copies of its own file that `connect` has left.
    pub fn backups(self) -> Vec<PathBuf> {
        let Some(own) = self.own_file() else { return Vec::new() };
        let pattern = WildMatch::new(&format!("{}.??????{BACKUP_SUFFIX}", own.display()));
        let beside = fs::read_dir(own.with_file_name("")).into_iter().flatten().flatten();
        beside.map(|file| file.path()).filter(|it| pattern.matches(&it.to_string_lossy())).collect()
    }

    /// No file is changed unless all of them can be read. A bridge leaves no backup, since the old
    /// file may hold a secret.
    pub fn connect(self, server: &Server, is_dry_run: bool) -> anyhow::Result<()> {
        let (own, project) = self.files().context("there is no home folder; set HOME")?;
        let project = project
            .filter(|it| it.exists() && fs::canonicalize(it).ok() != fs::canonicalize(&own).ok());
        let mut edits = Vec::new();
        for (path, is_own) in [(own, true)].into_iter().chain(project.map(|it| (it, false))) {
            let planned = read(&path)
                .and_then(|old| self.edit(old.as_deref().unwrap_or_default(), server, is_own));
            let fix = "mend it and run this again, or paste the lines above in place of the provider's server";
            edits.push((
                planned.map_err(|why| {
                    anyhow::anyhow!(
                        "{} was left untouched, because {why:#}\nhelp: {fix}",
                        path.display()
                    )
                })?,
                path,
            ));
        }
        for (Edit { text, changes, warnings, .. }, path) in edits {
            warnings.iter().for_each(|it| warn(&format!("warning: in {}, {it}", path.display())));
            if changes.is_empty() {
                say!("{} needs no change.", path.display());
                continue;
            }
            let backup =
                (!is_dry_run).then(|| replace(&path, &text, !server.is_bridge())).transpose();
            let backup =
                backup.with_context(|| format!("cannot write {}", path.display()))?.flatten();
            say!(
                "\n{} {}:\n  {}",
                if is_dry_run { "Would change" } else { "Changed" },
                path.display(),
                changes.join("\n  ")
            );
            if let Some(backup) = backup {
                say!(
                    "The old file is {}. If it holds a provider's token, delete it once all works.",
                    backup.display()
                );
            }
            if !is_dry_run {
                say!("Restart the client to load the change.");
            }
        }
        Ok(())
    }

    fn edit(self, text: &str, server: &Server, is_own: bool) -> anyhow::Result<Edit> {
        let layout = match self {
            Self::Codex => return codex_file::edit(text, server, is_own),
            // The gateway asks a person where its rules say so. Unattended, Gemini would offer no write.
            Self::Gemini => Layout { list: "mcpServers", setting: Some(("trust", Setting::On)) },
            Self::Vscode => {
                Layout { list: "servers", setting: Some(("type", Setting::Text("stdio"))) }
            }
            Self::ClaudeDesktop | Self::ClaudeCode | Self::Cursor => {
                Layout { list: "mcpServers", setting: None }
            }
        };
        client_file::edit(text, server, is_own, layout)
    }

    /// The user's own file, and that of the project in the current folder.
    fn files(self) -> Option<(PathBuf, Option<PathBuf>)> {
        let here = |name| std::path::absolute(name).ok();
        let chosen =
            |variable| std::env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
        Some(match self {
            Self::ClaudeDesktop => {
                (dirs::config_dir()?.join("Claude/claude_desktop_config.json"), None)
            }
            Self::ClaudeCode => {
                let folder = chosen("CLAUDE_CONFIG_DIR").or_else(dirs::home_dir)?;
                (folder.join(".claude.json"), here(".mcp.json"))
            }
            Self::Codex => {
                let folder =
                    chosen("CODEX_HOME").or_else(|| Some(dirs::home_dir()?.join(".codex")))?;
                (folder.join("config.toml"), here(".codex/config.toml"))
            }
            Self::Gemini => {
                let home = chosen("GEMINI_CLI_HOME").or_else(dirs::home_dir)?;
                (home.join(".gemini/settings.json"), here(".gemini/settings.json"))
            }
            Self::Vscode => {
                (dirs::config_dir()?.join("Code/User/mcp.json"), here(".vscode/mcp.json"))
            }
            Self::Cursor => (dirs::home_dir()?.join(".cursor/mcp.json"), here(".cursor/mcp.json")),
        })
    }
}

fn read(path: &Path) -> anyhow::Result<Option<String>> {
    if !path.exists() {
        ensure!(!path.is_symlink(), "it is a link that leads nowhere");
        return Ok(None);
    }
    let file = fs::metadata(path)?;
    ensure!(file.is_file() && file.len() <= MAX_FILE_BYTES, "it is not a file of up to 64 MiB");
    ensure!(!file.permissions().readonly(), "it is read-only");
    Ok(Some(fs::read_to_string(path).context("it cannot be read as UTF-8")?))
}

/// Replaces the file that `path` leads to in one step, and returns its backup. A temporary file
/// can be read only by its owner.
fn replace(path: &Path, text: &str, wants_backup: bool) -> anyhow::Result<Option<PathBuf>> {
    let target = fs::canonicalize(path).unwrap_or(path.to_owned());
    let (folder, name) = target.parent().zip(path.file_name()).context("it is in no folder")?;
    fs::create_dir_all(folder)?;
    let (mut new, mut backup) = (NamedTempFile::new_in(folder)?, None);
    if let Ok(old) = fs::metadata(&target) {
        new.as_file().set_permissions(old.permissions())?;
    }
    if target.exists() && wants_backup {
        // A link's target may be in a repository, where a copy of a token must not appear.
        let mut copy = Builder::new()
            .prefix(&format!("{}.", name.display()))
            .suffix(BACKUP_SUFFIX)
            .tempfile_in(path.parent().unwrap_or(folder))?;
        copy.write_all(&fs::read(&target)?)?;
        backup = Some(copy.keep()?.1);
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&target)?;
    Ok(backup)
}

/// For a client that is set up by hand.
pub fn print_lines(server: &Server) -> anyhow::Result<()> {
    let words =
        shlex::try_join(std::iter::once(&server.command).chain(&server.args).map(String::as_str))?;
    let name = server.providers.first().map_or("countersign", |provider| provider.word());
    say!("\nClaude Code: run\n\n  claude mcp add {name} -- {words}");
    say!("\nClaude Desktop (claude_desktop_config.json) and Cursor (~/.cursor/mcp.json): add\n");
    say!("{}", indented(&serde_json::to_string_pretty(&json!({"mcpServers": {name: server}}))?, 2));
    Ok(())
}
