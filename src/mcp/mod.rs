//! The MCP server that agents connect to.

mod answer;
mod depth;
mod own_tools;
mod tools;

use std::sync::Arc;

use rmcp::{
    RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, ErrorData, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::{NotificationContext, RequestContext},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use self::depth::{Trimmed, Trimmer};
use crate::gate::Gate;

const INSTRUCTIONS: &str = "\
These tools run behind Countersign, which passes a write, holds it for a person, or refuses it.
- Give each write an idempotency_key of your own, and reuse that key on every retry of it.
- Give a short reason. The person who approves it reads that.
- Always state the amount of a refund.
- A held call is not a failure. Do not send it again or split it up: once it is approved, the \
gateway runs it. Follow it with countersign_status.
- After a time-out or an error, check countersign_status or countersign_list before any retry.
- Only the status confirmed means that it is done. You cannot approve a call, and must never ask \
anyone for an approval code.";

struct Session {
    gate: Arc<Gate>,
    agent: String,
    /// The tools that this client was last shown.
    listed: watch::Sender<Option<Vec<Value>>>,
}

/// Serves one agent until it closes our input.
pub async fn serve_stdio(gate: Arc<Gate>, agent: String) -> anyhow::Result<()> {
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let session = Session { gate, agent, listed: watch::Sender::new(None) };
    match session.serve((Trimmed(input, Trimmer::default()), output)).await {
        Ok(service) => drop(service.waiting().await?),
        Err(error) => tracing::warn!("no MCP session began on standard input: {error}"),
    }
    Ok(())
}

impl ServerHandler for Session {
    fn get_info(&self) -> ServerConfig {
        let capabilities =
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("countersign", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let (gate, agent, listed) =
            (self.gate.clone(), self.agent.clone(), self.listed.subscribe());
        self.gate.in_background(async move {
            let mut changes = gate.changes.subscribe();
            while changes.changed().await.is_ok() {
                let now = tools::list(&gate, &agent).await.ok();
                let is_outdated = listed.borrow().is_some() && *listed.borrow() != now;
                if is_outdated && context.peer.notify_tool_list_changed().await.is_err() {
                    break;
                }
            }
        });
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = tools::list(&self.gate, &self.agent).await?;
        self.listed.send_replace(Some(tools.clone()));
        Ok(ListToolsResult::with_all_items(typed(&tools.into())?))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result =
            tools::call(&self.gate, &self.agent, &call.name, call.arguments.unwrap_or_default())
                .await?;
        Ok(CallToolResponse::Complete(typed(&result)?))
    }
}

/// Through text, because that is the only way in which serde keeps every number's digits.
fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, ErrorData> {
    serde_json::from_str(&value.to_string())
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
}
