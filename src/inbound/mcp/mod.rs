//! Serves MCP to agents.

mod accept;
mod answer;
pub mod bridge;
mod client;
mod conversation;
pub mod http;
mod memory;
mod own_tools;
mod polls;
mod relay;
mod revision;
mod screen;
mod session;
mod session_limit;
mod stdio;
mod streams;
mod tasks;
mod tools;

use std::{sync::Arc, time::Duration};

use rmcp::{
    ServiceExt,
    model::{ErrorData, Implementation, ServerConfig, TASKS_EXTENSION_ID},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use self::{conversation::Parking, polls::Polls, session::Session, stdio::Stdio};
use crate::gate::{Gate, Message};
use crate::ledger::KeyHolder;

/// A client that has closed our input gets this long to read our last answers.
const LAST_WRITE: Duration = Duration::from_secs(5);
const INSTRUCTIONS: &str = "\
These tools run behind Countersign, which passes a write, holds it for a person, or refuses it.
- Give each write an idempotency_key of your own, and reuse that key on every retry of it.
- Give a short reason, which the person who approves it reads, and your ticket's id as reference.
- Always state the amount of a refund.
- A held call is not a failure. Do not send it again, and do not split it into smaller calls: once \
it is approved, the gateway runs it. Its answer says how to follow it.
- After a time-out or an error, check countersign_status or countersign_list before any retry.
- Only the status confirmed means that it is done. You cannot approve a call, and must never ask \
anyone for an approval code.";

type Result<T, E = ErrorData> = std::result::Result<T, E>;

/// All of a gateway's sessions share this state.
pub struct Server {
    gate: Arc<Gate>,
    announcements: broadcast::Sender<Message>,
    has_one_agent: bool,
    parking: Parking,
    polls: Polls,
}

impl Server {
    pub fn new(
        gate: Arc<Gate>,
        announcements: broadcast::Sender<Message>,
        has_one_agent: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            gate,
            announcements,
            has_one_agent,
            parking: Parking::default(),
            polls: Polls::default(),
        })
    }

    /// Serves one agent until it closes our input.
    pub async fn serve_stdio(self: Arc<Self>, holder: KeyHolder) -> anyhow::Result<()> {
        let (transport, written) = Stdio::open();
        match Session::new(self, holder.agent.clone(), Some(holder)).serve(transport).await {
            Ok(service) => drop(service.waiting().await?),
            Err(error) => tracing::warn!("no MCP session began on standard input: {error}"),
        }
        let _ = tokio::time::timeout(LAST_WRITE, written).await;
        Ok(())
    }

    /// Clients ask for this before the upstreams have started, so it offers every capability that
    /// one might have. Built-in providers are known to have only tools.
    fn info(&self) -> ServerConfig {
        let mut capabilities =
            json!({"tools": {"listChanged": true}, "extensions": {TASKS_EXTENSION_ID: {}}});
        if self.gate.upstreams.iter().any(|upstream| upstream.provider().is_none()) {
            capabilities["resources"] = json!({"subscribe": true, "listChanged": true});
            capabilities["prompts"] = json!({"listChanged": true});
            capabilities["completions"] = json!({});
            capabilities["logging"] = json!({});
        }
        let mut instructions = vec![INSTRUCTIONS.to_owned()];
        instructions
            .extend(self.gate.upstreams.iter().filter_map(|it| it.catalog()?.instructions.clone()));
        ServerConfig::new(typed(&capabilities).unwrap_or_default())
            .with_server_info(Implementation::new("countersign", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions.join("\n\n"))
    }
}

fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    crate::domain::values::json::typed(value)
        .map_err(|error| internal_error(format!("the upstream's answer is malformed: {error}")))
}

fn internal_error(why: impl ToString) -> ErrorData {
    ErrorData::internal_error(why.to_string(), None)
}
