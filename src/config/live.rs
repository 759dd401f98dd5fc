//! What a gateway must have before it touches real money.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use toml::{Table, Value};

use super::{Config, ConfigError};
use crate::domain::Problem;

const READABLE_BY_ALL: u32 = 0o004;
const WRITABLE_BY_ALL: u32 = 0o002;

impl Config {
    /// Does nothing unless an upstream is live.
    pub fn check_for_live(&self) -> Result<(), ConfigError> {
        if self.live_upstream().is_none() {
            return Ok(());
        }
        if self.audit_key()?.is_none() {
            return Err(self.not_fit_for_live(
                "needs an audit key, or its log could be rewritten",
                "run `countersign keygen --audit`, and add the line that it prints",
            ));
        }
        if self.policy.channels.is_empty() {
            return Err(self.not_fit_for_live(
                "needs a channel, or an agent with a shell could approve its own calls",
                "set up Slack or Discord with `countersign init --ask`, or add [channels.webhook]",
            ));
        }
        if has_mode(&self.source.path, WRITABLE_BY_ALL) {
            return Err(self.not_fit_for_live(
                "needs rules that not every user of this machine can edit",
                &format!("run chmod o-w on {}", self.source.path.display()),
            ));
        }
        let file: Table = self.source.parse()?;
        self.check_secret_files(&Value::Table(file), &[])
    }

    /// Over stdio the gateway runs as the agent's user, who can read its keys and edit its rules.
    pub fn check_for_stdio(&self, has_no_shell: bool) -> Result<(), ConfigError> {
        if has_no_shell || self.live_upstream().is_none() {
            return Ok(());
        }
        Err(self.not_fit_for_live(
            "is not served over stdio, where an agent with a shell could read its keys and edit its rules",
            "run `countersign go-live`, which installs it as a service and connects the client.\n\
             If this client gives its agent no shell and no access to files, add --no-shell",
        ))
    }

    fn not_fit_for_live(&self, cause: &str, fix: &str) -> ConfigError {
        let Some(live) = self.live_upstream() else { return Problem::new(cause, fix).into() };
        let or_else = match live.table.environment {
            Some(_) => "",
            None => {
                ".\nIt counts as live because it names no environment. If its money is not real, add environment = \"sandbox\""
            }
        };
        let problem = Problem::new(format!("a live upstream {cause}"), format!("{fix}{or_else}"));
        self.source.error_at(&["upstreams", &live.name, "environment"], &problem)
    }

    /// Looks at each `{ file = "…" }` under `keys`. A client id is no secret.
    fn check_secret_files(&self, value: &Value, keys: &[&str]) -> Result<(), ConfigError> {
        if let Some(Value::String(name)) =
            value.get("file").filter(|_| !keys.contains(&"client_id"))
            && has_mode(&self.folder.join(name), READABLE_BY_ALL | WRITABLE_BY_ALL)
        {
            let cause = format!(
                "every user of this machine can read or change {name}, which holds a secret"
            );
            let fix = "run chmod 600 on it, and replace the secret if others use this machine";
            return Err(self.source.error_at(keys, &Problem::new(cause, fix)));
        }
        match value {
            Value::Table(table) => table.iter().try_for_each(|(key, inner)| {
                self.check_secret_files(inner, &[keys, &[key]].concat())
            }),
            Value::Array(items) => {
                items.iter().try_for_each(|it| self.check_secret_files(it, keys))
            }
            _ => Ok(()),
        }
    }
}

fn has_mode(path: &Path, any_of: u32) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & any_of != 0)
}
