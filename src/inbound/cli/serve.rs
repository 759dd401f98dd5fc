//! `serve` and `worker`: a running gateway, with an agent or without.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::sleep;

use super::{
    Context,
    arguments::{DEFAULT_AGENT, agent_name},
    reload,
    service::{Signals, listen},
    terminal::say,
};
use crate::config::Config;
use crate::domain::audit::{Draft, sha256};
use crate::gate::{Gate, Setup};
use crate::inbound::{
    console::Console,
    http::{Gateway, Site},
    mcp,
    wire::Hosts,
};
use crate::outbound::{channels, providers::Plan, upstream::Children};

/// Time for the last answers to leave, once their calls have settled.
const LAST_WORDS: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Serve {
    /// The agent's name in rules, budgets and the log [default: agent; over HTTP, its key's]
    #[arg(long, value_name = "NAME", value_parser = agent_name)]
    agent: Option<String>,
    /// Serve Streamable HTTP at /mcp, and the console, on this address, such as 127.0.0.1:8700
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
}

impl Serve {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let Some(address) = &self.http else {
            let agent = self.agent.unwrap_or_else(|| DEFAULT_AGENT.to_owned());
            return run_gateway(context, true, async |server, _, _| {
                server.serve_stdio(agent).await
            })
            .await;
        };
        let listener = listen(address, self.agent.is_some()).await?;
        run_gateway(context, self.agent.is_some(), async |server, gate, config| {
            let (address, table) = (listener.local_addr()?, &config.http);
            let metrics_token = config.metrics_token()?;
            let console = Console::new(gate.ledger.clone(), address, table).open().await?;
            let hosts = Hosts::new(address, table);
            let mcp = mcp::http::Front::new(server, self.agent, hosts.clone(), &table.origins);
            say!("http://{address}/mcp");
            tracing::info!(
                "the console is at /console; `countersign console --link` prints a way in"
            );
            let gateway = Gateway { gate, mcp, hosts, probe: Default::default(), metrics_token };
            Site { console, gateway: Some(gateway) }.serve(listener).await
        })
        .await
    }
}

pub async fn worker(context: &Context) -> anyhow::Result<()> {
    run_gateway(context, false, async |_, _, _| {
        tracing::info!("sending notices and running approved calls; stop with Ctrl-C");
        std::future::pending().await
    })
    .await
}

/// Runs a gateway until `front` ends or a signal comes, then lets calls in flight settle.
async fn run_gateway(
    context: &Context,
    has_one_agent: bool,
    front: impl AsyncFnOnce(Arc<mcp::Server>, Arc<Gate>, &Config) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let config = context.load()?;
    let (key, notary) = (config.gateway_audit_key()?, config.notary()?);
    let ledger = config.open_ledger(key)?;
    let (plans, channels) =
        (Plan::all(&config, &context.toolchain, &ledger)?, channels::configured(&config)?);

    let children = Children::default();
    let upstreams = plans.into_iter().map(|plan| plan.start(&children)).collect();
    let profiles: BTreeMap<_, _> =
        config.upstreams.iter().map(|it| (&it.name, sha256(it.profile_text.as_bytes()))).collect();
    let started =
        Draft::default().with("version", env!("CARGO_PKG_VERSION")).with("profiles", profiles);
    let (changes, lease, checkpoint_every) =
        (children.changes.clone(), config.store.lease, config.audit.checkpoint_every);
    let gate = Gate::open(
        ledger,
        Setup { upstreams, channels, changes, lease, notary, checkpoint_every, started },
    )
    .await?;
    gate.in_background(reload::watch(gate.ledger.clone(), Some(gate.clone()), config.clone()));

    let server = mcp::Server::new(gate.clone(), children.announcements.clone(), has_one_agent);
    let mut front = pin!(front(server, gate.clone(), &config));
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
        () = stop.then(|()| sleep(LAST_WORDS)) => {}
    }
    Ok(())
}
