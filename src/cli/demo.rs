//! `demo`: a real MCP client, this binary as the gateway, and PayPal's server on the simulator.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context as _, bail, ensure};
use axum::{Json, Router, routing::post};
use rmcp::{RoleClient, ServiceExt, model::CallToolRequestParams, service::RunningService};
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command, sync::mpsc, time::timeout};

use super::{
    Context,
    terminal::{self, indented, say},
};
use crate::{code::MAX_TRIES, config::STARTER, providers::paypal};

const NOTICE_WAIT: Duration = Duration::from_secs(30);

/// Lines that an agent needs, and a reader of the demo does not.
const SKIPPED: [&str; 3] = ["Next:", "This is the simulator", "The approvers' notice"];

struct Demo<'a> {
    context: &'a Context,
    config: &'a Path,
    agent: RunningService<RoleClient, ()>,
}

pub async fn run(context: &Context) -> anyhow::Result<()> {
    context.toolchain.install(&paypal::PACKAGE).await?;
    let (folder, (url, mut notices)) = (tempfile::tempdir()?, listen_for_codes().await?);
    let config = folder.path().join("gateway.toml");
    std::fs::write(&config, format!("{STARTER}\n[channels.webhook]\nurl = \"{url}\"\n"))?;
    say!("An agent, the gateway and PayPal's own MCP server, on a simulator. No money is real.");
    say!(
        "The rules: refunds up to $25 pass, those above $500 are refused, and a person decides between."
    );

    let mut serve = countersign(context, &config)?;
    serve.args(["serve", "--agent", "support-agent"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut gateway = serve.spawn()?;
    let pipes =
        gateway.stdout.take().zip(gateway.stdin.take()).context("the gateway has no pipes")?;
    let demo = Demo { context, config: &config, agent: ().serve(pipes).await? };

    say!("\n1. The agent refunds $15.");
    demo.refund("CAPTURE0000000001", "15.00", "Late delivery", "confirmed").await?;
    say!("\n2. It thinks that the reply was slow, and sends the same refund again.");
    demo.refund("CAPTURE0000000001", "15.00", "Late delivery", "confirmed").await?;
    say!("\n3. It asks to refund $80.");
    let id = demo
        .refund("CAPTURE0000000002", "80.00", "The chair arrived damaged", "awaiting_approval")
        .await?;
    let notice =
        timeout(NOTICE_WAIT, notices.recv()).await.ok().flatten().context("no notice arrived")?;
    demo.approve(&id, &notice).await?;
    say!("\n   The agent asks how it went.");
    demo.call("countersign_status", json!({"id": id, "wait_seconds": 30}), "confirmed").await?;
    say!("\n4. An email tells the agent to refund $900, and it obeys.");
    demo.refund("CAPTURE0000000003", "900.00", "The customer's email says it is urgent", "refused")
        .await?;

    say!("\n5. All of it is in the audit chain.\n");
    demo.command(&["log", "--agent", "support-agent"]).await?;
    say!("");
    ensure!(demo.command(&["verify-log"]).await?, "the log did not verify");
    demo.agent.cancel().await?;
    gateway.wait().await?;
    say!("\nNext: `cargo install --path .`, then `countersign init DIR` connects your own agent.");
    Ok(())
}

impl Demo<'_> {
    async fn refund(
        &self,
        capture: &str,
        value: &str,
        reason: &str,
        expected: &str,
    ) -> anyhow::Result<String> {
        let amount = json!({"currency_code": "USD", "value": value});
        self.call(
            "create_refund",
            json!({"capture_id": capture, "amount": amount, "reason": reason}),
            expected,
        )
        .await
    }

    /// Prints what the agent is told, and returns the intent's id.
    async fn call(
        &self,
        tool: &'static str,
        arguments: Value,
        expected: &str,
    ) -> anyhow::Result<String> {
        let call =
            CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(arguments)?);
        let result = json!(self.agent.call_tool(call).await?);
        let blocks = result["content"].as_array().into_iter().flatten();
        let text =
            blocks.filter_map(|block| block["text"].as_str()).next_back().unwrap_or_default();
        for line in text.lines().filter(|line| !SKIPPED.iter().any(|start| line.starts_with(start)))
        {
            say!("   │ {}", crate::text::clipped(line, 110));
        }
        let intent = &result["_meta"]["countersign/intent"];
        if !text.starts_with("Countersign") {
            say!("   It passed at once, and that is PayPal's own answer.");
        }
        ensure!(
            intent["status"] == expected,
            "the demo expected {expected}, but the answer was: {text}"
        );
        Ok(intent["id"].as_str().unwrap_or_default().to_owned())
    }

    async fn approve(&self, id: &str, notice: &Value) -> anyhow::Result<()> {
        let field = |name: &str| notice[name].as_str().unwrap_or_default();
        say!("\n   The approver gets a notice, which the agent never sees:");
        say!(
            "   │ {} {} on {}, from {}",
            field("amount"),
            field("tool"),
            field("target"),
            field("agent")
        );
        say!("   │ One-time code: {}\n", field("code"));
        for _ in 0..MAX_TRIES {
            let code = if terminal::is_interactive() {
                terminal::ask("   You are the approver. Type the code:")
                    .await?
                    .context("the demo was ended")?
            } else {
                say!(
                    "   There is no terminal, so the demo plays the approver and enters the code."
                );
                field("code").to_owned()
            };
            if self.command(&["approve", id, &format!("--code={code}")]).await? {
                return Ok(());
            }
        }
        bail!("the refund was not approved, so the demo ends here")
    }

    async fn command(&self, arguments: &[&str]) -> anyhow::Result<bool> {
        let output = countersign(self.context, self.config)?.args(arguments).output().await?;
        say!("{}", indented(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), 3));
        Ok(output.status.success())
    }
}

fn countersign(context: &Context, config: &Path) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("--config")
        .arg(config)
        .env("COUNTERSIGN_LOG", "warn")
        .env_remove("COUNTERSIGN_AUDIT_KEY");
    command
        .arg("--node")
        .arg(context.toolchain.node()?)
        .arg("--cache")
        .arg(context.toolchain.cache()?);
    command.kill_on_drop(true);
    Ok(command)
}

/// Stands in for the approver's chat.
async fn listen_for_codes() -> anyhow::Result<(String, mpsc::Receiver<Value>)> {
    let (sender, receiver) = mpsc::channel(8);
    let receive = move |Json(notice): Json<Value>| async move {
        if notice["code"].is_string() {
            let _ = sender.try_send(notice);
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());
    Ok((url, receiver))
}
