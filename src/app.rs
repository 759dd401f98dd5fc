//! The wiring: from the command line to a command, and from the configuration to a running gateway.

use std::{collections::BTreeMap, pin::pin, process::ExitCode, sync::Arc, time::Duration};

use clap::FromArgMatches;
use futures_util::FutureExt;
use tokio::time::sleep;

use crate::config::{Config, ConfigError, schema_text};
use crate::domain::{Draft, Problem, policy::SELFTEST_AGENT, sha256};
use crate::gate::{Gate, Setup};
use crate::inbound::{
    chat,
    cli::{
        Cli, Command, Context, Serve,
        arguments::DEFAULT_AGENT,
        go_live, help, keys,
        service::{Signals, console_on, listen},
        terminal::{self, say},
        usage_error,
    },
    http::{Gateway, Site, connection_limit},
    logging, mcp, reload,
    wire::Hosts,
};
use crate::ledger::{KeyHolder, Ledger, LedgerError, Location};
use crate::outbound::{channels, mcp::Children, plans::Plan};

/// This gives the last answers time to leave, once their calls have settled.
const LAST_ANSWERS: Duration = Duration::from_millis(200);

pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|it| it.exit());
    // This comes before any other thread starts, since only the calling thread is confined.
    if let Command::Confine { program, script } = &cli.command {
        terminal::warn(&format!("{:#}", crate::system::confine::run(program, script)));
        return ExitCode::FAILURE;
    }
    let log = logging::start(
        cli.context.log_format,
        matches!(cli.command, Command::Serve(_) | Command::Worker | Command::Console(_)),
    );
    // Unless a backend is chosen, rustls can panic at the first TLS connection.
    let _ = crate::system::http::tls_backend().install_default();
    // One thread runs beside the ledger's, since handing calls between threads costs more than it gains.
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
        logging::Format::Text => {
            // The error comes last, after whatever the log has queued.
            drop(log);
            terminal::warn(&cli.context.zone().localize(&format!("error: {error:#}")));
        }
    }
    let is_configuration = error.is::<ConfigError>()
        || error.downcast_ref().is_some_and(LedgerError::is_about_the_configuration);
    ExitCode::from(if is_configuration { 2 } else { 1 })
}

async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    match command {
        Command::Demo(demo) => demo.run(context).await,
        Command::Init(init) => init.run(context).await,
        Command::Selftest(selftest) => selftest.run(context).await,
        Command::Check(check) => check.run(context).await,
        Command::GoLive(go_live) => go_live.run(context).await,
        Command::InstallService => go_live::install::run().await,
        Command::Serve(options) => serve(options, context).await,
        Command::Worker => worker(context).await,
        Command::Confine { .. } => Ok(()),
        Command::Pending(pending) => pending.run(context).await,
        Command::Find(find) => find.run(context).await,
        Command::Report(report) => report.run(context).await,
        Command::Show(show) => show.run(context).await,
        Command::Approve(approve) => approve.run(context).await,
        Command::Deny(deny) => deny.run(context).await,
        Command::AskAgain(ask) => ask.run(context).await,
        Command::Resolve(resolve) => resolve.run(context).await,
        Command::Log(log) => log.run(context).await,
        Command::VerifyLog(verify) => verify.run(context).await,
        Command::Halt(halt) => halt.run(context).await,
        Command::Resume(resume) => resume.run(context).await,
        Command::ClearBreaker(clear) => clear.run(context).await,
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
        Command::Erase(erase) => erase.run(context).await,
        Command::Schema => terminal::stream(&schema_text()),
        Command::Man { dir } => help::write_man_pages(&dir),
        Command::Backup(backup) => backup.run(context).await,
        Command::MigrateStore(migrate) => migrate.run(context).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut help::command(), "countersign", &mut script);
            terminal::stream(&String::from_utf8_lossy(&script))
        }
        Command::Simulate(simulate) => simulate.run(context).await,
    }
}

async fn serve(options: Serve, context: &Context) -> anyhow::Result<()> {
    let config = context.load()?;
    let Some(address) = &options.http else {
        config.check_for_live()?;
        config.check_for_stdio(options.no_shell)?;
        let agent = options.agent.unwrap_or_else(|| {
            if options.selftest { SELFTEST_AGENT } else { DEFAULT_AGENT }.to_owned()
        });
        return run_gateway(context, config, Some(agent.clone()), async |server, _, _, _| {
            server
                .serve_stdio(KeyHolder {
                    orders: options.order,
                    ..KeyHolder::new(agent, options.customer)
                })
                .await
        })
        .await;
    };
    serve_http(&address.clone(), options, context, config).await
}

async fn serve_http(
    address: &str,
    options: Serve,
    context: &Context,
    config: Config,
) -> anyhow::Result<()> {
    let fix = "add --agent, or make a key for each customer with `countersign agent add NAME --customer WHO`";
    anyhow::ensure!(
        options.agent.is_some() || options.customer.is_none(),
        usage_error("over HTTP, --customer needs --agent", fix)
    );
    if options.agent.is_some() && config.http.is_public() {
        let cause = "with --agent there are no keys, and [http] names a public address, so anyone who comes through the proxy could pay";
        anyhow::bail!(usage_error(
            cause,
            "drop --agent, and make keys with `countersign agent add`"
        ));
    }
    let listener = listen(address, options.agent.is_some()).await?;
    run_gateway(context, config, options.agent.clone(), async |server, gate, ledger, config| {
        let (address, table) = (listener.local_addr()?, &config.http);
        let metrics_token = config.metrics_token()?;
        if table.oauth && table.url.is_none() && !address.ip().is_loopback() {
            let problem = Problem::new(
                "clients must be told where to sign in",
                "set url under [http] to the gateway's public address",
            );
            return Err(config.source.error_at(&["http", "oauth"], &problem).into());
        }
        let console =
            console_on(&listener, ledger, config, gate.refresher.clone(), gate.monitor.clone())?
                .open()
                .await?;
        let hosts = Hosts::new(address, table);
        // Agents' open requests leave an eighth of the connections for the console and the probes.
        let mcp = mcp::http::Front::new(
            server,
            options.agent.map(|agent| KeyHolder {
                orders: options.order,
                ..KeyHolder::new(agent, options.customer)
            }),
            hosts.clone(),
            &table.origins,
            connection_limit() / 8 * 7,
            table.oauth.then(|| table.origin(address)),
        );
        say!("http://{address}/mcp");
        tracing::info!("the console is at /console; `countersign console --link` prints a way in");
        let gateway = Gateway {
            gate,
            mcp,
            hosts,
            origins: table.origins.clone(),
            metrics_token,
            is_public: table.is_public(),
        };
        Site { console, gateway: Some(gateway) }.serve(listener).await
    })
    .await
}

async fn worker(context: &Context) -> anyhow::Result<()> {
    run_gateway(context, context.load()?, None, async |_, _, _, _| {
        tracing::info!("sending notices and running approved calls; stop with Ctrl-C");
        std::future::pending().await
    })
    .await
}

/// Runs a gateway until `front` ends or a signal comes, then lets calls in flight settle.
async fn run_gateway(
    context: &Context,
    config: Config,
    agent: Option<String>,
    front: impl AsyncFnOnce(Arc<mcp::Server>, Arc<Gate>, &Ledger, &Config) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let signals = Signals::listen()?;
    config.check_for_live()?;
    let (key, checkpoint_signer) = (config.audit_key()?, config.checkpoint_signer()?);
    context.demand_kept_head(&config)?;
    let ledger = context.open_ledger(&config, key)?;
    context.keep_serving(&config, &ledger)?;
    if let Err(error) = context.note_ledger_in_use(&config) {
        tracing::warn!("`halt` will miss this ledger if [store] is edited: {error:#}");
    }
    let (plans, channels) =
        (Plan::all(&config, &context.toolchain, &ledger)?, channels::configured(&config)?);

    let refresher = Plan::refresher(&plans, &ledger);
    let children = Children::default();
    let upstreams = plans.into_iter().map(|plan| plan.start(&children)).collect();
    let profiles: BTreeMap<_, _> =
        config.upstreams.iter().map(|it| (&it.name, sha256(it.profile_text.as_bytes()))).collect();
    let started = Draft::of("version", env!("CARGO_PKG_VERSION")).with("profiles", profiles);
    let (changes, lease) = (children.changes.clone(), config.store.lease);
    let spool = match config.location()? {
        Location::File(path) => Some(format!("{}-answers", path.display()).into()),
        Location::Postgres(_) => context.toolchain.cache().ok().map(|cache| cache.join("answers")),
    };
    let has_one_agent = agent.is_some();
    let gate = Gate::open(
        ledger.clone(),
        Setup {
            upstreams,
            channels,
            listeners: chat::listeners(&config)?,
            refresher,
            changes,
            lease,
            checkpoint_signer,
            started,
            agent,
            spool,
        },
    )
    .await?;
    gate.start_workers(config.audit.checkpoint_every);
    config.digest.iter().for_each(|digest| gate.start_digest(digest.at));
    gate.in_background(reload::watch(
        ledger.clone(),
        Some(gate.clone()),
        gate.monitor.clone(),
        config.clone(),
    ));

    gate.in_background(logging::report_dropped_lines());
    let server = mcp::Server::new(gate.clone(), children.announcements.clone(), has_one_agent);
    until_stopped(front(server, gate.clone(), &ledger, &config), &gate, children, signals).await
}

async fn until_stopped(
    front: impl Future<Output = anyhow::Result<()>>,
    gate: &Gate,
    children: Children,
    mut signals: Signals,
) -> anyhow::Result<()> {
    let mut front = pin!(front);
    let stop = async {
        gate.close().await;
        children.stop().await;
    };
    tokio::select! {
        result = &mut front => {
            stop.await;
            return result;
        }
        () = signals.stop_requested() => {}
    }
    // The front goes on meanwhile: it answers the calls in flight, and turns new ones away.
    let answering = async {
        let _ = front.await;
        std::future::pending().await
    };
    tokio::select! {
        () = answering => {}
        () = stop.then(|()| sleep(LAST_ANSWERS)) => {}
    }
    Ok(())
}
