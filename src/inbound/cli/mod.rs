//! The command line.

mod agents;
mod arguments;
mod bundle;
mod check;
mod console;
mod csv;
mod decide;
mod demo;
mod evidence;
mod init;
mod keys;
mod log;
mod logging;
mod pin;
mod policy;
mod progress;
mod reconcile;
mod reload;
mod serve;
mod service;
mod show;
mod simulate;
mod terminal;
mod upkeep;
mod verify;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{Config, ConfigError};
use crate::ledger::{Ledger, LedgerError};
use crate::outbound::providers::node::Toolchain;

/// An MCP gateway that puts rules, human approval and an audit chain in front of payment tools.
#[derive(Parser)]
#[command(name = "countersign", version)]
struct Cli {
    #[command(flatten, next_help_heading = "Global options")]
    context: Context,
    #[command(subcommand, next_help_heading = None)]
    command: Command,
}

/// What every command can be told.
#[derive(clap::Args)]
struct Context {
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
    log_format: logging::Format,
    #[command(flatten)]
    toolchain: Toolchain,
}

#[derive(Subcommand)]
enum Command {
    /// Watch refunds pass, wait and be refused, on the simulator, in a scratch folder
    Demo(demo::Demo),
    /// Write a gateway.toml, install PayPal's server, and print how to connect an agent
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Validate the configuration, start the upstreams, and show what happens to each tool
    Check(check::Check),
    /// Serve an agent over standard input and output, or agents over HTTP
    Serve(serve::Serve),
    /// Send notices and run approved calls, with no agent connected
    Worker,
    /// Serve the web console by itself, and print a read-only sign-in link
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
    /// Approve a held call
    Approve(decide::Approve),
    /// Deny a held call
    Deny(decide::Deny),
    /// Say what became of a call whose outcome is unknown
    Resolve(decide::Resolve),
    /// Stop writes at once, in every gateway on this ledger
    Halt(decide::Halt),
    /// Lift a halt
    Resume(decide::Resume),
    /// Print the audit log
    Log(log::Log),
    /// Verify the audit chain in the ledger, an export of it, or an evidence bundle
    VerifyLog(verify::VerifyLog),
    /// Print an evidence bundle for one intent or a period, which verifies offline
    Evidence(evidence::Evidence),
    /// Make a key for signing checkpoints, and print its public half
    Keygen(keys::Keygen),
    /// Sign the chain's head now, and print the checkpoint
    Checkpoint,
    /// Put the ledger under a first, or a new, audit key
    Seal,
    /// Erase the arguments and results of old calls, keeping the chain valid
    Prune(upkeep::Prune),
    /// Write a consistent copy of the ledger, even while gateways run
    Backup(upkeep::Backup),
    /// Move a SQLite ledger into the configured store, such as PostgreSQL
    MigrateStore(upkeep::MigrateStore),
    /// Compare the ledger's refunds with the provider's, both ways
    Reconcile(reconcile::Reconcile),
    /// Try rules out before relying on them
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Run a simulator by itself, or swipe a simulated card
    #[command(subcommand)]
    Simulate(simulate::Simulate),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::start(
        cli.context.log_format,
        matches!(cli.command, Command::Serve(_) | Command::Worker | Command::Console(_)),
    );
    // Unless a backend is chosen, rustls can panic at the first TLS connection.
    let _ = crate::system::http::tls_backend().install_default();
    // One thread beside the ledger's. Handing a call from thread to thread costs more than it gains.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(cli.command, &cli.context));
        // A thread may still be blocked on standard input.
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.is::<terminal::ReaderLeft>() {
        return ExitCode::SUCCESS;
    }
    match cli.context.log_format {
        logging::Format::Json => tracing::error!("{error:#}"),
        logging::Format::Text => terminal::warn(&format!("error: {error:#}")),
    }
    let is_configuration = error.is::<ConfigError>()
        || error.downcast_ref().is_some_and(LedgerError::is_about_the_key);
    ExitCode::from(if is_configuration { 2 } else { 1 })
}

async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    match command {
        Command::Demo(demo) => demo.run(context).await,
        Command::Init { dir } => init::run(context, &dir).await,
        Command::Check(check) => check.run(context).await,
        Command::Serve(serve) => serve.run(context).await,
        Command::Worker => serve::worker(context).await,
        Command::Pending(pending) => pending.run(context).await,
        Command::Show(show) => show.run(context).await,
        Command::Approve(approve) => approve.run(context).await,
        Command::Deny(deny) => deny.run(context).await,
        Command::Resolve(resolve) => resolve.run(context).await,
        Command::Log(log) => log.run(context).await,
        Command::VerifyLog(verify) => verify.run(context).await,
        Command::Halt(halt) => halt.run(context).await,
        Command::Resume(resume) => resume.run(context).await,
        Command::Reconcile(reconcile) => reconcile.run(context).await,
        Command::Policy(policy) => policy.run(context).await,
        Command::Connect(connect) => connect.run().await,
        Command::Agent(agent) => agent.run(context).await,
        Command::Pin(pin) => pin.run(context).await,
        Command::Console(console) => console.run(context).await,
        Command::Evidence(evidence) => evidence.run(context).await,
        Command::Keygen(keygen) => keygen.run(),
        Command::Checkpoint => keys::checkpoint(context).await,
        Command::Seal => keys::seal(context).await,
        Command::Prune(prune) => prune.run(context).await,
        Command::Backup(backup) => backup.run(context).await,
        Command::MigrateStore(migrate) => migrate.run(context).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "countersign", &mut script);
            terminal::stream(&String::from_utf8_lossy(&script))
        }
        Command::Simulate(simulate) => simulate.run(context).await,
    }
}

impl Context {
    fn load(&self) -> Result<Config, ConfigError> {
        Config::load(&self.config)
    }

    /// Reading takes no audit key.
    fn ledger_to_read(&self) -> anyhow::Result<Ledger> {
        self.load()?.open_ledger(None)
    }

    /// For stopping something. Gateways run on after a broken edit, so that must work then too.
    async fn ledger_to_stop(&self) -> anyhow::Result<(Config, Ledger)> {
        let broken = match self.load() {
            Ok(config) => return with_ledger(config),
            Err(broken) => broken,
        };
        let (config, ledger) = with_ledger(Config::load_ledger_tables(&self.config)?)?;
        // What could be read of the file may have led to another ledger than the gateways'.
        if ledger.head().await?.seq == 0 {
            return Err(broken.into());
        }
        terminal::warn(&format!("warning: the channels are not told, because of {broken}"));
        Ok((config, ledger))
    }

    fn ledger_to_write(&self) -> anyhow::Result<(Config, Ledger)> {
        with_ledger(self.load()?)
    }
}

fn with_ledger(config: Config) -> anyhow::Result<(Config, Ledger)> {
    let ledger = config.open_ledger(config.audit_key()?)?;
    Ok((config, ledger))
}
