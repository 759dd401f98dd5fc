//! `demo` runs a real MCP client, this binary as the gateway, and PayPal's server on the simulator.

mod story;
mod web;

use std::{path::PathBuf, process::Stdio};

use anyhow::Context as _;
use axum::{Router, routing::post};
use rmcp::{RoleClient, ServiceExt, model::CallToolRequestParams, service::RunningService};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    net::TcpListener,
    process::{Child, Command},
    sync::mpsc,
};

use super::Context;
use crate::config::STARTER;
use crate::domain::Signer;
use crate::outbound::providers::paypal;
use crate::system::random;

#[derive(clap::Args)]
pub struct Demo {
    /// Play the approver in the web console, while a scripted agent works through its inbox
    #[arg(long)]
    web: bool,
    /// Where the console listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", requires = "web")]
    http: String,
}

impl Demo {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (shop, notices) = Shop::open(context).await?;
        let result = if self.web {
            web::run(&shop, notices, &self.http).await
        } else {
            story::tell(&shop, notices).await
        };
        shop.close().await.and(result)
    }
}

/// The demo runs in a scratch folder, with the starter rules, a gateway and a connected agent.
struct Shop<'a> {
    context: &'a Context,
    folder: TempDir,
    gateway: Child,
    agent: RunningService<RoleClient, ()>,
}

struct AgentAnswer {
    id: String,
    status: String,
    text: String,
}

impl<'a> Shop<'a> {
    /// Starts the gateway and the agent. The receiver gets the notices that are sent to approvers.
    async fn open(context: &'a Context) -> anyhow::Result<(Self, mpsc::Receiver<Value>)> {
        context.toolchain.install(&paypal::PACKAGE).await?;
        let folder = tempfile::tempdir()?;
        let (url, notices) = listen_for_notices().await?;
        let keys = "[audit]\nkey = { file = \"audit.key\" }\nsigning_key = { file = \"signing.key\" }\ncheckpoint_every = \"1m\"";
        std::fs::write(folder.path().join("audit.key"), random::token())?;
        std::fs::write(folder.path().join("signing.key"), Signer::secret_text(random::bytes()))?;
        let config = format!("{STARTER}\n{keys}\n[channels.webhook]\nurl = \"{url}\"\n");
        std::fs::write(config_in(&folder), config)?;
        let mut serve = countersign(context, &folder)?;
        // With its own process group it misses Ctrl-C, so that we can stop it cleanly.
        serve.args(["serve", "--agent", "support-agent"]).process_group(0);
        let mut gateway = serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let pipes =
            gateway.stdout.take().zip(gateway.stdin.take()).context("the gateway has no pipes")?;
        Ok((Self { context, folder, gateway, agent: ().serve(pipes).await? }, notices))
    }

    async fn close(mut self) -> anyhow::Result<()> {
        self.agent.cancel().await?;
        Ok(self.gateway.wait().await.map(drop)?)
    }

    async fn refund(
        &self,
        capture: &str,
        value: &str,
        reason: &str,
    ) -> anyhow::Result<AgentAnswer> {
        let amount = json!({"currency_code": "USD", "value": value});
        let arguments = json!({"capture_id": capture, "amount": amount, "reason": reason});
        self.call("create_refund", arguments).await
    }

    async fn await_decision(&self, id: &str) -> anyhow::Result<AgentAnswer> {
        self.call("countersign_status", json!({"id": id, "wait_seconds": 30})).await
    }

    async fn call(&self, tool: &'static str, arguments: Value) -> anyhow::Result<AgentAnswer> {
        let call =
            CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(arguments)?);
        let result = json!(self.agent.call_tool(call).await?);
        let blocks = result["content"].as_array().into_iter().flatten();
        let last = blocks.filter_map(|block| block["text"].as_str()).next_back();
        let text = last.unwrap_or_default().to_owned();
        let [id, status] = ["id", "status"].map(|name| {
            result["_meta"]["countersign/intent"][name].as_str().unwrap_or_default().to_owned()
        });
        Ok(AgentAnswer { id, status, text })
    }
}

fn config_in(folder: &TempDir) -> PathBuf {
    folder.path().join("gateway.toml")
}

fn countersign(context: &Context, folder: &TempDir) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--config").arg(config_in(folder)).env("COUNTERSIGN_LOG", "warn");
    command.arg("--node").arg(context.toolchain.node()?);
    command.arg("--cache").arg(context.toolchain.cache()?);
    command.kill_on_drop(true);
    Ok(command)
}

/// Serves a webhook that stands in for the approvers' chat.
async fn listen_for_notices() -> anyhow::Result<(String, mpsc::Receiver<Value>)> {
    let (sender, receiver) = mpsc::channel(64);
    let receive = move |notice: String| async move {
        drop(serde_json::from_str(&notice).map(|it| sender.try_send(it)))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());
    Ok((url, receiver))
}
