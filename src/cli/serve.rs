//! `serve` and `worker`: a running gateway, with an agent or without.

use std::{collections::BTreeMap, sync::Arc};

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Context, reload};
use crate::{
    audit::{Draft, sha256},
    channels,
    config::is_plain_name,
    gate::Gate,
    ledger::Ledger,
    mcp,
    problem::Problem,
    providers::Plan,
    upstream::Children,
};

pub const DEFAULT_AGENT: &str = "agent";

#[derive(clap::Args)]
pub struct Serve {
    /// The agent's name in rules, budgets and the log
    #[arg(long, default_value = DEFAULT_AGENT, value_name = "NAME", value_parser = agent_name)]
    agent: String,
}

pub fn agent_name(name: &str) -> Result<String, Problem> {
    if name.is_empty() || !is_plain_name(name) {
        return Err(Problem::new(
            "this is not a name for an agent",
            "use up to 64 letters, digits, _ and -",
        ));
    }
    Ok(name.to_owned())
}

impl Serve {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        run_gateway(context, async |gate| mcp::serve_stdio(gate, self.agent).await).await
    }
}

pub async fn worker(context: &Context) -> anyhow::Result<()> {
    run_gateway(context, async |_| {
        tracing::info!("sending notices and running approved calls; stop with Ctrl-C");
        std::future::pending().await
    })
    .await
}

/// Runs a gateway until `front` ends or a signal comes, then lets calls in flight settle.
async fn run_gateway(
    context: &Context,
    front: impl AsyncFnOnce(Arc<Gate>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let config = context.load()?;
    let key = config.gateway_audit_key()?;
    let (plans, channels) =
        (Plan::all(&config, &context.toolchain)?, channels::configured(&config)?);
    let ledger = Ledger::open(&config.ledger_path(), key, config.policy.clone())?;

    let children = Children::default();
    let upstreams = plans.into_iter().map(|plan| plan.start(&children)).collect();
    let profiles: BTreeMap<_, _> =
        config.upstreams.iter().map(|it| (&it.name, sha256(it.profile_text.as_bytes()))).collect();
    let started =
        Draft::default().with("version", env!("CARGO_PKG_VERSION")).with("profiles", profiles);
    let gate = Gate::open(
        ledger,
        upstreams,
        channels,
        children.changes.clone(),
        config.store.lease,
        started,
    )
    .await?;

    gate.in_background(reload::watch(gate.clone(), config));

    let result = tokio::select! {
        result = front(gate.clone()) => result,
        () = signals.stop_requested() => Ok(()),
    };
    gate.close().await;
    children.stop().await;
    result
}

pub struct Signals([Signal; 3]);

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn stop_requested(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}
