//! Runs this binary as a gateway, with a real MCP client as its agent, for `demo` and `selftest`.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::Context as _;
use rmcp::{RoleClient, ServiceExt, model::CallToolRequestParams, service::RunningService};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::Context;

pub struct Client<'a> {
    context: &'a Context,
    pub config: PathBuf,
    gateway: Child,
    agent: RunningService<RoleClient, ()>,
}

pub struct AgentAnswer {
    pub id: String,
    pub status: String,
    pub is_replay: bool,
    pub text: String,
}

impl<'a> Client<'a> {
    /// `arguments` are for `serve`.
    pub async fn start(
        context: &'a Context,
        config: PathBuf,
        arguments: &[&str],
    ) -> anyhow::Result<Self> {
        let mut serve = countersign(context, &config)?;
        // With its own process group it misses Ctrl-C, so that we can stop it cleanly.
        serve.arg("serve").args(arguments).process_group(0);
        let mut gateway = serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let pipes =
            gateway.stdout.take().zip(gateway.stdin.take()).context("the gateway has no pipes")?;
        Ok(Self { context, config, gateway, agent: ().serve(pipes).await? })
    }

    pub async fn close(mut self) -> anyhow::Result<()> {
        self.agent.cancel().await?;
        Ok(self.gateway.wait().await.map(drop)?)
    }

    /// Runs another command on the same configuration. Returns whether it worked, and what it printed.
    pub async fn command(&self, arguments: &[&str]) -> anyhow::Result<(bool, String)> {
        let output = countersign(self.context, &self.config)?.args(arguments).output().await?;
        Ok((
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        ))
    }

    pub async fn await_decision(&self, id: &str) -> anyhow::Result<AgentAnswer> {
        self.call("countersign_status", json!({"id": id, "wait_seconds": 30})).await
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> anyhow::Result<AgentAnswer> {
        let call = CallToolRequestParams::new(tool.to_owned())
            .with_arguments(serde_json::from_value(arguments)?);
        let result = json!(self.agent.call_tool(call).await?);
        let blocks = result["content"].as_array().into_iter().flatten();
        let text = blocks
            .filter_map(|block| block["text"].as_str())
            .next_back()
            .unwrap_or_default()
            .to_owned();
        let intent = &result["_meta"]["countersign/intent"];
        let [id, status] =
            ["id", "status"].map(|name| intent[name].as_str().unwrap_or_default().to_owned());
        Ok(AgentAnswer { id, status, is_replay: intent["replayed"] == true, text })
    }
}

fn countersign(context: &Context, config: &Path) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--config").arg(config).env("COUNTERSIGN_LOG", "warn");
    command.arg("--node").arg(context.toolchain.node()?);
    command.arg("--cache").arg(context.toolchain.cache()?);
    command
        .args(context.state_folder().iter().flat_map(|folder| [Path::new("--state-dir"), folder]));
    command.kill_on_drop(true);
    Ok(command)
}
