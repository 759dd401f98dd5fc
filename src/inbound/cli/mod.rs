//! Defines the command line, and opens the configuration and the ledger for its commands.

pub mod agents;
pub mod arguments;
pub mod books;
mod bundle;
pub mod check;
mod client;
pub mod console;
pub mod decide;
pub mod demo;
pub mod erase;
pub mod evidence;
pub mod go_live;
pub mod help;
pub mod init;
pub mod keys;
pub mod log;
mod log_file;
pub mod pin;
pub mod policy;
mod progress;
pub mod reconcile;
pub mod selftest;
pub mod service;
mod setup;
pub mod show;
pub mod simulate;
mod stopping;
mod table;
pub mod terminal;
pub mod upkeep;
pub mod verify;

use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::Context as _;
use clap::{Parser, Subcommand};

use self::arguments::agent_name;
use crate::config::{Config, ConfigError};
use crate::domain::{AuditKey, Head, Problem, Zone};
use crate::gate::Refresher;
use crate::inbound::{lock, logging};
use crate::ledger::{KeptHead, Ledger, Location, Opening, WriterThread};
use crate::outbound::plans::{Plan, node::Toolchain};

/// An MCP gateway that puts rules, human approval and an audit chain in front of payment tools.
#[derive(Parser)]
#[command(name = "countersign", version)]
pub struct Cli {
    #[command(flatten, next_help_heading = "Global options")]
    pub context: Context,
    #[command(subcommand, next_help_heading = None)]
    pub command: Command,
}

/// What every command can be told.
#[derive(clap::Args)]
pub struct Context {
    /// The configuration file
    #[arg(
        long,
        global = true,
        env = "COUNTERSIGN_CONFIG",
        default_value = "gateway.toml",
        value_name = "PATH"
    )]
    config: PathBuf,
    /// How the process's own log is written to stderr
    #[arg(
        long,
        global = true,
        env = "COUNTERSIGN_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub log_format: logging::Format,
    /// Where each ledger's latest head is kept [default: countersign in your state folder]
    #[arg(long, global = true, env = "COUNTERSIGN_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub toolchain: Toolchain,
    /// The ledgers that the command has opened. They are closed when it ends.
    #[arg(skip)]
    open_ledgers: Mutex<Vec<WriterThread>>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch refunds pass, wait and be refused, on a simulator
    Demo(demo::Demo),
    /// Write a gateway.toml for PayPal or Stripe, and connect a client
    Init(init::Init),
    /// Prove this set-up end to end, on the simulator or the sandbox
    Selftest(selftest::Selftest),
    /// Try the configuration, and show what happens to each tool
    Check(check::Check),
    /// Go live, as a service that the agent cannot reach
    GoLive(Box<go_live::GoLive>),
    /// Carry out the order on standard input. `go-live` runs this as root
    #[command(hide = true)]
    InstallService,
    /// Serve one agent over stdio, or many over HTTP
    Serve(Serve),
    /// Send notices and run approved calls, with no agent connected
    Worker,
    /// Serve the web console by itself, or print a link to it
    Console(console::Console),
    /// Bridge a client that only speaks stdio to a running gateway
    Connect(agents::Connect),
    /// Manage the keys by which agents connect over HTTP
    #[command(subcommand)]
    Agent(agents::AgentCommand),
    /// Show how upstreams' tools have changed, and accept the change
    Pin(pin::Pin),
    /// List the calls that wait for a person
    Pending(show::Pending),
    /// Tell one intent's whole story
    Show(show::Show),
    /// Find calls and payments by an id, a name or an amount
    Find(books::Find),
    /// Add up what was paid, stopped and left open in a period
    Report(books::Report),
    /// Approve a held call
    Approve(decide::Approve),
    /// Deny a held call
    Deny(decide::Deny),
    /// Have a call that expired put to the approvers again
    AskAgain(decide::AskAgain),
    /// Say what became of a call whose outcome is unknown
    Resolve(decide::Resolve),
    /// Stop writes at once, in every gateway on this ledger
    Halt(decide::Halt),
    /// Lift a halt
    Resume(decide::Resume),
    /// Let an agent whose breaker has tripped pay again
    ClearBreaker(decide::ClearBreaker),
    /// Print the audit log
    Log(log::Log),
    /// Verify the audit log, an export of it, or a bundle
    VerifyLog(verify::VerifyLog),
    /// Print a bundle that proves one call or one period
    Evidence(evidence::Evidence),
    /// Make a signing key, an audit key or a webhook's secret
    Keygen(keys::Keygen),
    /// Sign the chain's head now, and print the checkpoint
    Checkpoint,
    /// Put the ledger under a first, or a new, audit key
    Seal,
    /// Erase the arguments and results of old calls
    Prune(upkeep::Prune),
    /// Erase one customer's personal data
    Erase(erase::Erase),
    /// Write a consistent copy of the ledger, even while gateways run
    Backup(upkeep::Backup),
    /// Move a SQLite ledger, or a backup, into the configured store
    MigrateStore(upkeep::MigrateStore),
    /// Compare the ledger's refunds and payouts with the provider's
    Reconcile(reconcile::Reconcile),
    /// Try rules out before relying on them
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Run a simulator by itself, or swipe a simulated card
    #[command(subcommand)]
    Simulate(simulate::Simulate),
    /// Run a package's script under Node, confined. The gateway starts its own child with this
    #[command(hide = true)]
    Confine { program: PathBuf, script: PathBuf },
    /// Print a shell's completion script
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
    /// Print a JSON Schema for gateway.toml, for editors
    Schema,
    /// Write the man pages
    Man {
        /// The folder that they go into
        dir: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Serve {
    /// The agent's name in rules, budgets and the log [default: agent; over HTTP, its key's]
    #[arg(long, value_name = "NAME", value_parser = agent_name)]
    pub agent: Option<String>,
    /// Let the agent see and refund only this customer: an email address or a payer id
    #[arg(long, value_name = "WHO", value_parser = arguments::customer)]
    pub customer: Option<String>,
    /// Also give it these orders, by the provider's ids and not your own numbers, for payments whose buyer the provider does not name
    #[arg(long, value_name = "ID", value_parser = arguments::order, num_args = 1.., value_delimiter = ',', requires = "customer")]
    pub order: Vec<String>,
    /// Serve Streamable HTTP at /mcp, and the console, on this address, such as 127.0.0.1:8700
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
    /// State that this client gives its agent no shell and no access to files. Live over stdio needs it
    #[arg(long, env = "COUNTERSIGN_NO_SHELL", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_shell: bool,
    /// Serve the self-test's own agent, which can make only small refunds, and never live
    #[arg(long, hide = true, conflicts_with_all = ["agent", "http"])]
    pub selftest: bool,
}

impl Context {
    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::load(&self.config)
    }

    /// The shop's clock. It is UTC where there is no configuration, as for an auditor.
    pub fn zone(&self) -> Zone {
        let config = self.config.is_file().then(|| self.load().ok()).flatten();
        config.map(|config| config.policy.time_zone.clone()).unwrap_or_default()
    }

    /// Opens the ledger to write to it. One that is behind its kept head is halted first.
    pub fn open_ledger(&self, config: &Config, key: Option<AuditKey>) -> anyhow::Result<Ledger> {
        let opening = Opening {
            key,
            must_exist: config.must_have_a_ledger(),
            kept: self.kept_head(&config.location()?).ok(),
            may_start_afresh: config.has_never_paid(),
        };
        self.open(config, opening)
    }

    fn open(&self, config: &Config, opening: Opening) -> anyhow::Result<Ledger> {
        let (ledger, thread) = Ledger::open(config.location()?, opening, config.policy.clone())?;
        lock(&self.open_ledgers).push(thread);
        Ok(ledger)
    }

    /// For a scratch shop, which must leave nothing in the user's state folder.
    fn with_state_in(&self, folder: &Path) -> Self {
        Self {
            config: self.config.clone(),
            log_format: self.log_format,
            state_dir: Some(folder.to_owned()),
            toolchain: self.toolchain.clone(),
            open_ledgers: Mutex::default(),
        }
    }

    pub fn state_folder(&self) -> anyhow::Result<PathBuf> {
        let usual =
            dirs::state_dir().or_else(dirs::data_local_dir).map(|it| it.join("countersign"));
        let folder = self.state_dir.clone().or(usual);
        Ok(std::path::absolute(
            folder.context("there is no state folder; name one with --state-dir")?,
        )?)
    }

    /// It fails unless the head can be written.
    fn kept_head(&self, location: &Location) -> anyhow::Result<KeptHead> {
        let folder = self.state_folder()?;
        let kept = KeptHead::of(location, &folder);
        kept.open().with_context(|| {
            format!(
                "cannot keep the ledger's head in {}, so a rollback would go unseen; name a folder \
                 outside the ledger's own with --state-dir",
                folder.display()
            )
        })?;
        Ok(kept)
    }

    /// A live gateway does not run unless it would notice a rollback.
    pub fn demand_kept_head(&self, config: &Config) -> anyhow::Result<()> {
        match self.kept_head(&config.location()?) {
            Err(error) if config.live_upstream().is_some() => {
                Err(ConfigError(format!("{error:#}")).into())
            }
            Err(error) => {
                tracing::warn!("{error:#}");
                Ok(())
            }
            Ok(_) => Ok(()),
        }
    }

    /// The head that this machine has kept for a place, if `ledger` lacks it.
    async fn lost_head(
        &self,
        location: &Location,
        ledger: &Ledger,
    ) -> anyhow::Result<Option<Head>> {
        let Ok(folder) = self.state_folder() else { return Ok(None) };
        Ok(ledger.queries.lost_head(KeptHead::of(location, &folder)).await?)
    }

    /// Readies a ledger for a command that keeps running.
    pub fn keep_serving(&self, config: &Config, ledger: &Ledger) -> anyhow::Result<()> {
        let thread = ledger.serve(config.location()?)?;
        // It closes first, so that the writer's connection is the last and tidies the files.
        lock(&self.open_ledgers).insert(0, thread);
        Ok(())
    }

    /// A process that cannot read the provider's secrets shows the stored facts, with their time.
    pub fn refresher(&self, config: &Config, ledger: &Ledger) -> Refresher {
        Plan::refresher(&Plan::all(config, &self.toolchain, ledger).unwrap_or_default(), ledger)
    }

    fn with_ledger(&self, config: Config) -> anyhow::Result<(Config, Ledger)> {
        let ledger = self.open_ledger(&config, config.audit_key()?)?;
        Ok((config, ledger))
    }

    /// A reader can do without the audit key. With it, the index can be searched too.
    async fn ledger_to_read(&self) -> anyhow::Result<Ledger> {
        let config = self.load()?;
        let key = config.audit_key().unwrap_or_default();
        let opening =
            Opening { key, must_exist: config.must_have_a_ledger(), ..Opening::default() };
        let ledger = self.open(&config, opening)?;
        if !config.has_never_paid() && self.lost_head(&config.location()?, &ledger).await?.is_some()
        {
            terminal::warn(
                "warning: this ledger lacks entries that this machine has seen, so what it shows may be out of date",
            );
        }
        Ok(ledger)
    }

    fn ledger_to_write(&self) -> anyhow::Result<(Config, Ledger)> {
        self.with_ledger(self.load()?)
    }
}

/// Reports a mistake in how a command was used. The process then exits with status 2.
pub fn usage_error(cause: &str, fix: &str) -> ConfigError {
    Problem::new(cause, fix).into()
}
