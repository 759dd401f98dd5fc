//! Finds a client's configuration files, and changes them with a backup.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use tempfile::{Builder, NamedTempFile};

use super::{
    client_file::{self, Layout, Setting},
    codex_file,
    entry::{Edit, Server},
};
use crate::inbound::cli::terminal::{say, warn};

/// Claude Code keeps its history in the same file.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ClientName {
    ClaudeDesktop,
    ClaudeCode,
    Codex,
    Cursor,
    Gemini,
    Vscode,
}

impl ClientName {
    /// No file is changed unless all of them can be read.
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
        for (Edit { text, changes, warnings }, path) in edits {
            warnings.iter().for_each(|it| warn(&format!("warning: in {}, {it}", path.display())));
            if changes.is_empty() {
                say!("{} needs no change.", path.display());
                continue;
            }
            let backup = (!is_dry_run).then(|| replace(&path, &text)).transpose();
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
fn replace(path: &Path, text: &str) -> anyhow::Result<Option<PathBuf>> {
    let target = fs::canonicalize(path).unwrap_or(path.to_owned());
    let (folder, name) = target.parent().zip(path.file_name()).context("it is in no folder")?;
    fs::create_dir_all(folder)?;
    let (mut new, mut backup) = (NamedTempFile::new_in(folder)?, None);
    if target.exists() {
        // A link's target may be in a repository, where a copy of a token must not appear.
        let mut copy = Builder::new()
            .prefix(&format!("{}.", name.display()))
            .suffix(".backup")
            .tempfile_in(path.parent().unwrap_or(folder))?;
        copy.write_all(&fs::read(&target)?)?;
        backup = Some(copy.keep()?.1);
        new.as_file().set_permissions(fs::metadata(&target)?.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&target)?;
    Ok(backup)
}
