//! `pin` shows how upstreams' tools have changed, and accepts the change.

use std::io::{IsTerminal, stdin};

use anyhow::ensure;
use similar::TextDiff;

use super::{
    Context,
    terminal::{self, json_line, operator, say},
};
use crate::domain::{Glob, pretty_json, visible};
use crate::ledger::Drift;

#[derive(clap::Args)]
pub struct Pin {
    /// Only these tools
    #[arg(default_value = "*")]
    tool: Glob,
    /// Show the differences, and accept nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the differences as JSON
    #[arg(long)]
    json: bool,
}

impl Pin {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (_, ledger) = context.ledger_to_write()?;
        let mut drifts = ledger.queries.drifts().await?;
        drifts.retain(|drift| self.tool.matches(&drift.tool));
        if self.json {
            say!("{}", json_line(&drifts));
        } else if drifts.is_empty() {
            say!("Every tool that a gateway has seen is as it was pinned.");
        }
        for drift in drifts {
            let name = format!("{} on {}", visible(&drift.tool), drift.upstream);
            if !self.json {
                say!(
                    "{name} {}:\n{}",
                    if drift.pinned.is_null() { "is new" } else { "has changed" },
                    difference(&drift)
                );
            }
            if !self.dry_run && is_accepted().await? {
                ensure!(
                    ledger.accept_drift(drift, operator()).await?,
                    "{name} has changed again; run this once more"
                );
                terminal::warn(&format!("Pinned {name}."));
            }
        }
        Ok(())
    }
}

fn difference(drift: &Drift) -> String {
    let [old, new] = [&drift.pinned, &drift.seen]
        .map(|it| if it.is_null() { String::new() } else { pretty_json(it) + "\n" });
    TextDiff::from_lines(&old, &new).unified_diff().to_string()
}

/// A script accepts just by running the command. A person at a terminal must be asked, so nothing
/// is accepted if a pipe would hide the question.
async fn is_accepted() -> anyhow::Result<bool> {
    if !stdin().is_terminal() {
        return Ok(true);
    }
    if !terminal::is_interactive() {
        terminal::warn("Not pinned: to be asked, run this without a pipe.");
        return Ok(false);
    }
    let answer = terminal::ask("Accept it? Type yes:").await?;
    Ok(answer.is_some_and(|it| it.eq_ignore_ascii_case("yes")))
}
