//! `init` writes a first configuration, and connects a client to it.

mod client_file;
mod clients;
mod codex_file;
mod currencies;
mod entry;
mod questions;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use serde_json::json;

use self::{
    clients::ClientName,
    entry::{NO_SHELL, Server},
};
use super::{
    Context,
    terminal::{indented, say},
    usage_error,
};
use crate::config::{Config, STARTER};
use crate::domain::{Currency, List};
use crate::ledger::Opening;
use crate::outbound::paypal;

#[derive(clap::Args)]
pub struct Init {
    /// The folder for gateway.toml and the ledger
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Put the gateway in this client's configuration, in place of PayPal's server
    #[arg(long, ignore_case = true)]
    client: Option<ClientName>,
    /// Write the rules and budgets in these currencies, such as USD,EUR [default: USD]
    #[arg(long, value_name = "CODES", value_parser = currencies::parse)]
    currency: Option<List<Currency>>,
    /// Show what would change, and write nothing
    #[arg(long, conflicts_with = "ask")]
    dry_run: bool,
    /// Ask for the environment and the chat's tokens, check them, and store them as key files
    #[arg(long)]
    ask: bool,
    /// Only make an empty ledger where the configuration says, for a shop that has never had one
    #[arg(long, conflicts_with_all = ["dir", "client", "currency", "dry_run", "ask"])]
    ledger: bool,
}

impl Init {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        if self.ledger {
            let config = context.load()?;
            make_ledger(context, &config)?;
            say!("The ledger is at {}.", config.location()?);
            return Ok(());
        }
        let node = context.toolchain.node()?;
        let path = self.write_configuration(context)?;
        if !self.dry_run {
            say!(
                "PayPal's server is in {}.",
                context.toolchain.install(&paypal::PACKAGE).await?.display()
            );
        }
        if self.ask {
            questions::ask(&path).await?;
        }
        // Desktop clients start programs in another folder and with no PATH, so every path is absolute.
        let text = |path: &Path| path.display().to_string();
        let (config, cache) = (text(&path), text(&context.toolchain.cache()?));
        let args = ["--config", &config, "--node", &text(&node), "--cache", &cache, "serve"]
            .map(str::to_owned)
            .into();
        let mut server = Server { command: text(&lasting_program(self.dry_run)?), args };
        if matches!(self.client, Some(ClientName::ClaudeDesktop)) {
            server.args.push(NO_SHELL.to_owned());
        }
        match self.client {
            Some(client) => client
                .connect(&server, self.dry_run)
                .or_else(|error| print_lines(&server).and(Err(error)))?,
            None => print_lines(&server)?,
        }
        if self.dry_run {
            return Ok(());
        }
        let command = format!("countersign --config {}", shlex::try_quote(&config)?);
        if self.currency.as_ref().is_some_and(|it| it.iter().all(|it| it.code() != "USD")) {
            say!(
                "\nThe amounts are only a start, so edit them. `{command} check` shows their effect."
            );
            return Ok(());
        }
        say!("\nThen try this prompt, which fits the simulator:\n");
        say!("  Look up PayPal order ORDER000000000002. Refund 15.00 USD of it for late delivery,");
        say!("  then 80.00 USD for a damaged part.");
        say!("\nThe first refund passes, and the second waits for you:\n");
        say!("  {command} pending\n  {command} approve ID");
        say!("\nTo prove the whole set-up first: {command} selftest");
        Ok(())
    }

    fn write_configuration(&self, context: &Context) -> anyhow::Result<PathBuf> {
        if !self.dry_run {
            fs::create_dir_all(&self.dir)
                .with_context(|| format!("cannot create {}", self.dir.display()))?;
        }
        let path = fs::canonicalize(&self.dir)
            .or_else(|_| std::path::absolute(&self.dir))?
            .join("gateway.toml");
        if path.exists() {
            let fix = "edit its amounts, as in [\"25.00 USD\", \"25.00 EUR\"], and run `countersign check`";
            let cause = "--currency is for a new file, and gateway.toml is there already";
            anyhow::ensure!(self.currency.is_none(), usage_error(cause, fix));
            say!("Kept {}, which was already there.", path.display());
        } else if self.dry_run {
            say!("Would write {}.", path.display());
        } else {
            let text = self.currency.as_ref().map_or(STARTER.into(), |it| currencies::starter(it));
            let written =
                fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
            make_ledger(context, &Config::load(&path)?)?;
            say!(
                "Wrote {}. It uses the PayPal simulator, so no account is needed.",
                path.display()
            );
        }
        Ok(path)
    }
}

/// A ledger that is there already is left as it is.
fn make_ledger(context: &Context, config: &Config) -> anyhow::Result<()> {
    context.open(config, Opening::default()).map(drop)
}

/// npx runs us from a cache that it may empty, so a client is then given a copy.
fn lasting_program(is_dry_run: bool) -> anyhow::Result<PathBuf> {
    let program = std::env::current_exe()?;
    let folder = dirs::data_local_dir().filter(|_| program.iter().any(|it| it == "_npx"));
    let Some(folder) = folder.map(|it| it.join("countersign")) else { return Ok(program) };
    let copy = folder.join("countersign");
    if !is_dry_run {
        fs::create_dir_all(&folder)?;
        let draft = tempfile::NamedTempFile::new_in(&folder)?.into_temp_path();
        fs::copy(&program, &draft)?;
        draft.persist(&copy)?;
    }
    Ok(copy)
}

fn print_lines(server: &Server) -> anyhow::Result<()> {
    let words =
        shlex::try_join(std::iter::once(&server.command).chain(&server.args).map(String::as_str))?;
    say!("\nClaude Code: run\n\n  claude mcp add paypal -- {words}");
    say!("\nClaude Desktop (claude_desktop_config.json) and Cursor (~/.cursor/mcp.json): add\n");
    say!(
        "{}",
        indented(&serde_json::to_string_pretty(&json!({"mcpServers": {"paypal": server}}))?, 2)
    );
    Ok(())
}
