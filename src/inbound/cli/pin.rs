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
                let change = if drift.pinned.is_null() { "is new" } else { "has changed" };
                say!("{name} {change}:\n{}", difference(&drift));
            }
            if !self.dry_run && is_accepted().await? {
                let is_pinned = ledger.accept_drift(drift, operator()).await?;
                ensure!(is_pinned, "{name} has changed again; run this once more");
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
    terminal::confirm("Accept it?").await
}
