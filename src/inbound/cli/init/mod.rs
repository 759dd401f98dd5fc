//! `init` writes a first configuration, and connects a client to it.

mod ask;
mod currencies;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use clap::ValueEnum;

use super::{
    Context,
    setup::clients::print_lines,
    setup::{
        clients::ClientName,
        entry::{NO_SHELL, Server},
        provider::ProviderName,
    },
    terminal::say,
    usage_error,
};
use crate::config::{Config, schema_text};
use crate::domain::{Currency, List};
use crate::ledger::Opening;
use crate::outbound::paypal;

const SCHEMA_FILE: &str = "gateway.schema.json";

#[derive(clap::Args)]
pub struct Init {
    /// The folder for gateway.toml and the ledger
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The provider that a new gateway.toml is for [default: paypal]
    #[arg(long, ignore_case = true)]
    provider: Option<ProviderName>,
    /// Put the gateway in this client's configuration, in place of the provider's own server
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
    #[arg(long, conflicts_with_all = ["dir", "provider", "client", "currency", "dry_run", "ask"])]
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
        let providers = self.providers()?;
        // Only PayPal's server is a program on this machine.
        let node = providers
            .contains(&ProviderName::Paypal)
            .then(|| context.toolchain.node())
            .transpose()?;
        let path = self.write_configuration(context, providers[0])?;
        if node.is_some() && !self.dry_run {
            say!(
                "PayPal's server is in {}.",
                context.toolchain.install(&paypal::PACKAGE).await?.display()
            );
        }
        if self.ask {
            ask::ask(&path, providers[0]).await?;
        }
        // Desktop clients start programs in another folder and with no PATH, so every path is absolute.
        let text = |path: &Path| path.display().to_string();
        let (config, cache) = (text(&path), text(&context.toolchain.cache()?));
        let mut args = vec!["--config".to_owned(), config.clone()];
        args.extend(node.into_iter().flat_map(|node| ["--node".to_owned(), text(&node)]));
        args.extend(["--cache", &cache, "serve"].map(str::to_owned));
        let command = text(&lasting_program(self.dry_run)?);
        let mut server = Server { command, args, providers, config: path };
        if matches!(self.client, Some(ClientName::ClaudeDesktop)) {
            server.args.push(NO_SHELL.to_owned());
        }
        match self.client {
            Some(client) => client
                .connect(&server, self.dry_run)
                .or_else(|error| print_lines(&server).and(Err(error)))?,
            None => {
                print_lines(&server)?;
                say!("\nOr let `init --client NAME` do it, also for codex, gemini and vscode.");
            }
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
        let sample = server.providers[0].sample();
        say!("  Look up {sample}. Refund 15.00 USD of it for late delivery,");
        say!("  then 80.00 USD for a damaged part.");
        say!("\nThe first refund passes, and the second waits for you:\n");
        say!("  {command} pending\n  {command} approve ID");
        say!("\nTo prove the whole set-up first: {command} selftest");
        say!("When the rules fit: {command} go-live");
        Ok(())
    }

    /// The providers of the file that is there, or the one that a new file will have. There is at least one.
    fn providers(&self) -> anyhow::Result<Vec<ProviderName>> {
        let path = self.dir.join("gateway.toml");
        if path.is_symlink() && !path.exists() {
            Config::load(&path)?;
        }
        let upstreams = Config::load(&path).map(|config| config.upstreams).unwrap_or_default();
        let mut found = ProviderName::value_variants().to_vec();
        found.retain(|name| upstreams.iter().any(|it| it.provider() == Some(name.word())));
        if let Some(wanted) = self.provider {
            let cause = format!(
                "gateway.toml is there already, and has no upstream for {}",
                wanted.title()
            );
            let fix = format!("add [upstreams.{0}] to it, with profile = \"{0}\"", wanted.word());
            anyhow::ensure!(!path.exists() || found.contains(&wanted), usage_error(&cause, &fix));
            found.sort_by_key(|name| *name != wanted);
        }
        Ok(if found.is_empty() {
            vec![self.provider.unwrap_or(ProviderName::Paypal)]
        } else {
            found
        })
    }

    fn write_configuration(
        &self,
        context: &Context,
        provider: ProviderName,
    ) -> anyhow::Result<PathBuf> {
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
            let text = match &self.currency {
                Some(currencies) => currencies::starter(provider, currencies)?,
                None => provider.starter(),
            };
            let written = fs::File::create_new(&path)
                .and_then(|mut file| write!(file, "#:schema ./{SCHEMA_FILE}\n{text}"));
            written.with_context(|| format!("cannot write {}", path.display()))?;
            make_ledger(context, &Config::load(&path)?)?;
            say!(
                "Wrote {}. It uses the {} simulator, so no account is needed.",
                path.display(),
                provider.title()
            );
        }
        if !self.dry_run {
            // An editor does without it, so a folder that cannot be written is no fault.
            let _ = fs::write(path.with_file_name(SCHEMA_FILE), schema_text());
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
